"""Tests of interpreter selection in the setup scripts, and of the security of the example CI recipes."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib

import pytest
from support.devices import REPOSITORY_ROOT
from support.markers import needs_posix

MAKE_VENV_SOURCE = (REPOSITORY_ROOT / "scripts/make_venv.py").read_text(encoding="utf-8")


def test_make_venv_matches_requires_python_and_parses_on_python_3_7():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    major, minor = project["requires-python"].removeprefix(">=").split(".")
    assert f"MIN_PYTHON_VERSION = ({major}, {minor})" in ast.unparse(
        ast.parse(MAKE_VENV_SOURCE, feature_version=(3, 7))
    )


@pytest.fixture
def checkout(tmp_path):
    """A directory with a copy of scripts/ and a .python-version that pins the running Python version."""
    shutil.copytree(REPOSITORY_ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".python-version").write_bytes(b"3.%d\r\n" % sys.version_info.minor)
    return tmp_path


@pytest.mark.subprocess
def test_unsupported_python_exits_1_without_creating_venv(checkout):
    script = checkout / "scripts/make_venv.py"
    script.write_text(
        MAKE_VENV_SOURCE.replace("MIN_PYTHON_VERSION = (3, ", "MIN_PYTHON_VERSION = (4, "), encoding="utf-8"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert process.returncode == 1 and "needs Python 4." in process.stderr
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(
    ("venv_version", "is_dev", "pinned_version", "python_variable", "expected"),
    [
        (None, False, None, "", False),
        ((3, 11), False, None, "", False),
        (sys.version_info[:2], True, None, "python", True),
        ((3, 99), False, None, "", True),  # a user's .venv is reused regardless of .python-version
        ((3, 99), True, None, "", False),
        ((3, 99), True, "3.98", "", True),  # the pinned version is not installed
        ((3, 99), False, "3.98", "python", False),
    ],
)
def test_venv_is_reused_unless_another_version_was_selected(
    checkout, monkeypatch, venv_version, is_dev, pinned_version, python_variable, expected
):
    if pinned_version:
        (checkout / ".python-version").write_text(pinned_version)
    monkeypatch.setenv("PYTHON", python_variable)
    can_reuse_venv = runpy.run_path(str(checkout / "scripts/make_venv.py"))["can_reuse_venv"]
    assert can_reuse_venv(venv_version, is_dev) == expected


def run_setup(checkout, commands, python_variable=""):
    """Run scripts/setup with only `commands` as the interpreters on PATH. make_venv.py prints the selected one."""
    (checkout / ".python-version").write_bytes(b"3.14\r\n")
    (checkout / "scripts/make_venv.py").write_text("import sys; print(sys.executable)")
    bin_directory = checkout / "bin with spaces"
    bin_directory.mkdir()
    for name in ("bash", "dirname", "tr"):
        (bin_directory / name).symlink_to(shutil.which(name))
    for name, condition in commands.items():
        executable = bin_directory / f"real-{name}"
        executable.symlink_to(os.path.realpath(sys.executable))
        (bin_directory / name).write_text(f'#!/bin/sh\n{condition} && exec "{executable}" "$@"\n')
        (bin_directory / name).chmod(0o755)
    environment = {"PATH": str(bin_directory), "PYTHON": python_variable}
    return subprocess.run(["scripts/setup"], cwd=checkout, env=environment, capture_output=True, text=True)


# Shell conditions under which a command starts. pyenv's shims start only for the selected version.
IF_3_12_IS_SELECTED = '[ "$PYENV_VERSION" = 3.12 ]'
IF_NO_VERSION_IS_PINNED = "[ ! -e .python-version ]"


@pytest.mark.subprocess
@needs_posix
@pytest.mark.parametrize(
    ("commands", "python_variable", "expected"),
    [
        ({"python3": "true", "python3.14": "true", "python3.15": "true"}, "", "python3.14"),
        ({"python3": "true", "python3.14": "false"}, "", "python3"),
        ({"python3": IF_NO_VERSION_IS_PINNED}, "", "python3"),
        ({"python3": "false", "python3.15": "true"}, "", "python3.15"),
        ({"python3": "false", "python3.12": IF_3_12_IS_SELECTED}, "", "python3.12"),
        ({"python3.14": "true", "python3.12": IF_3_12_IS_SELECTED}, "python3.12", "python3.12"),
        ({"python3.14": "true", "python": "true"}, "python", "python"),
        ({"python3.14": "true", "python": "true"}, "bin with spaces/python", "python"),
    ],
)
def test_setup_selects_interpreter(checkout, commands, python_variable, expected):
    result = run_setup(checkout, commands, python_variable)
    assert result.stdout.endswith(f"/real-{expected}\n"), result.stderr


@pytest.mark.subprocess
@needs_posix
@pytest.mark.parametrize(
    ("commands", "python_variable"),
    [({"python3": "false"}, ""), ({"python3.14": "true"}, "python3.12"), ({"python3.14": "true"}, "missing/python")],
)
def test_setup_fails_without_usable_interpreter(checkout, commands, python_variable):
    result = run_setup(checkout, commands, python_variable)
    assert (result.returncode, result.stdout) == (1, "")
    assert "needs Python 3.12 or later" in result.stderr and python_variable in result.stderr


def test_ci_recipes_have_install_url_and_no_self_hosted_pull_requests():
    recipes = [
        re.sub(" *#.*", "", path.read_text(encoding="utf-8"))
        for path in (REPOSITORY_ROOT / "examples/ci").glob("*.yml")
    ]
    assert sum("self-hosted" in recipe for recipe in recipes) == 1
    for recipe in recipes:
        assert not ("self-hosted" in recipe and "pull_request" in recipe)
        assert "NANPROOF: git+https://" in recipe and not re.search(r"\b(vars|secrets)\.", recipe)
