"""Tests that pyproject.toml declares every dependency and lists every package."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PACKAGE_DIRECTORIES = ("backends", "cli", "conformance", "reports")
SOURCE_PATHS = [path for directory in PACKAGE_DIRECTORIES for path in (ROOT / directory).rglob("*.py")]


def iter_imports(path):
    """Yield (module name, relative import level) for each import in the file at `path`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or "", node.level


def test_every_import_is_a_declared_dependency():
    project = PROJECT["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["browser"]
    declared = {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in requirements}
    imported = {name.partition(".")[0] for path in SOURCE_PATHS for name, level in iter_imports(path) if not level}
    assert imported - sys.stdlib_module_names - {"nanproof", "_cffi_backend"} <= declared


def test_package_list_match_source_directories():
    packages = {".".join(("nanproof", *path.parent.relative_to(ROOT).parts)) for path in SOURCE_PATHS}
    assert packages == set(PROJECT["tool"]["setuptools"]["packages"])
