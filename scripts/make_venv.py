"""Create .venv with nanproof installed and, with apt and no GPU, install Mesa's software drivers. Idempotent.

usage: python scripts/make_venv.py [dev]      dev adds the test tools and Chromium

This file uses only Python 3.7 syntax, so that an unsupported Python can reach the version error.
"""

from __future__ import annotations

import glob
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

MIN_PYTHON_VERSION = (3, 12)
ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
VENV_PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
SOFTWARE_DRIVERS = ["libvulkan1", "mesa-vulkan-drivers", "libegl1", "libgl1", "libgl1-mesa-dri"]


def print_status(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_command(*command: str | Path) -> None:
    arguments = [str(argument) for argument in command]
    if subprocess.run(arguments, stdout=sys.stderr, cwd=ROOT).returncode:
        raise SystemExit(f"error: this command failed, with the output above: {' '.join(arguments)}")


def get_venv_version() -> tuple[int, ...] | None:
    """Return the (major, minor) version of .venv, or None if it is missing, does not start or has no pip."""
    if not VENV_PYTHON.exists():
        return None
    command = [str(VENV_PYTHON), "-c", "import pip, sys; print(*sys.version_info[:2])"]
    probe = subprocess.run(command, capture_output=True)
    return None if probe.returncode else tuple(map(int, probe.stdout.split()))


def can_reuse_venv(venv_version: tuple[int, ...] | None, is_dev: bool) -> bool:
    """Any supported version is reused, unless PYTHON, or .python-version for `dev`, selected this interpreter."""
    if venv_version is None or venv_version < MIN_PYTHON_VERSION:
        return False
    pinned_version = tuple(map(int, (ROOT / ".python-version").read_text(encoding="utf-8-sig").split(".")))
    running_version = sys.version_info[:2]
    is_selected = os.environ.get("PYTHON") or (is_dev and running_version == pinned_version)
    return venv_version == running_version or not is_selected


def install_system_packages(is_dev: bool) -> None:
    packages = []
    if not glob.glob("/dev/dri/renderD*") and not glob.glob("/dev/nvidia[0-9]*"):
        packages += SOFTWARE_DRIVERS
    if not importlib.util.find_spec("ensurepip"):
        packages.append(f"python3.{sys.version_info.minor}-venv")
    if is_dev and not shutil.which("chromium"):
        packages.append("chromium")
    run_command(ROOT / "scripts" / "apt-install", *packages)


def main(arguments: list[str]) -> None:
    if arguments not in ([], ["dev"]):
        raise SystemExit("usage: scripts/setup [dev]")
    is_dev, venv_version = bool(arguments), get_venv_version()
    has_venv = can_reuse_venv(venv_version, is_dev)
    if not has_venv and sys.version_info < MIN_PYTHON_VERSION:
        raise SystemExit(
            f"error: nanproof needs Python {'.'.join(map(str, MIN_PYTHON_VERSION))} or later, and {sys.executable} is "
            f"{sys.version.split()[0]}. Install a newer one, or set PYTHON to its path."
        )
    if sys.platform == "linux" and shutil.which("apt-get"):
        install_system_packages(is_dev)
    if not has_venv:
        if venv_version:
            print_status(
                f"Replacing .venv, which has Python {venv_version[0]}.{venv_version[1]}, with {sys.version.split()[0]}"
            )
        run_command(sys.executable, "-m", "venv", "--clear", VENV)
    stamp = VENV / ("installed-dev" if is_dev else "installed-base")
    if not stamp.exists() or stamp.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime:
        print_status("Installing nanproof into .venv")
        project = ".[dev]" if is_dev else "."
        run_command(
            VENV_PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", project
        )
        # pip skips this for an editable install. With PYTHONDONTWRITEBYTECODE, every command would recompile.
        run_command(VENV_PYTHON, "-m", "compileall", "-q", "backends", "cli", "conformance", "reports")
        stamp.touch()
        (VENV / "installed-base").touch()


if __name__ == "__main__":
    main(sys.argv[1:])
