"""Helpers for tests of the libraries that .ci/libraries installs. Outside CI, the tests skip if those are missing."""

import os
import shlex
import subprocess
import sys

import pytest

from nanproof.reports.files import read_reports
from support.commands import LIBRARIES_DIRECTORY, LIBRARY_ENVIRONMENT, run_nanproof

needs_libraries = pytest.mark.skipif(
    not (LIBRARIES_DIRECTORY / "installed").exists() and not os.environ.get("CI"), reason="run .ci/libraries first"
)


def create_project(directory):
    """Link the installed node_modules into `directory`, and return `directory`."""
    (directory / "node_modules").symlink_to(LIBRARIES_DIRECTORY / "node_modules", target_is_directory=True)
    return directory


def run_nanproof_with_libraries(*arguments, cwd, **environment):
    return run_nanproof(*arguments, cwd=cwd, **LIBRARY_ENVIRONMENT, **environment)


def run_python_script(script, cwd):
    return subprocess.run(
        [sys.executable, script], cwd=cwd, env=os.environ | LIBRARY_ENVIRONMENT, capture_output=True, text=True
    )


def build_repeated_options(flag, values):
    return [f"{flag}={value}" for value in values.split()]


def read_results_by_id(directory):
    return {result.id: result for report in read_reports([directory]) for result in report.results}


def get_mismatch_classes(result):
    return {(mismatch.expected, mismatch.actual) for mismatch in result.mistakes}


def parse_printed_command(output, label):
    """Return the arguments, without the program name, of the command that follows `label` in `output`."""
    line = next(line for line in output.splitlines() if label in line)
    return shlex.split(line.partition(label)[2])[1:]
