"""Tests of `--help`, `--version` and the modules that the CLI imports at startup."""

import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from nanproof.cli.main import app


def get_cli_output(*arguments):
    result = CliRunner().invoke(app, arguments, prog_name="nanproof")
    assert result.exit_code == 0, result.output
    return result.output


def test_version_flag_prints_package_version():
    assert get_cli_output("--version") == f"nanproof {version('nanproof')}\n"


def test_command_summaries_are_not_truncated():
    summaries = get_cli_output("--help").partition("Commands:")[2]
    assert "appears or is lost." in " ".join(summaries.split())
    assert "..." not in summaries


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("accept", "REPORT..."),
        ("diff", "OLD NEW"),
        ("run", "[CASES.toml|CASE_ID]..."),
        ("sweep", "[OP|CASE_ID]..."),
        ("triage", "CASE_ID"),
    ],
)
def test_usage_line_shows_positional_arguments(command, arguments):
    assert get_cli_output(command, "--help").splitlines()[0] == f"Usage: nanproof {command} [OPTIONS] {arguments}"


@pytest.mark.subprocess
def test_importing_cli_does_not_import_heavy_modules():
    code = "import sys, nanproof.cli.main; print(*sys.modules)"
    module_names = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pytest", "wgpu", "moderngl"} & set(module_names.split())
