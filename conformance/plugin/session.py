"""Runs the suite through pytest, for `nanproof run`."""

import os

import pytest

from ...reports.render.output_directory import OutputDirectory
from ..runner.options import RunOptions
from . import hooks
from .worker_config import CASES_FILE, ISOLATED_PYTEST_ARGS

# nanproof prints its own output and writes no cache to the working directory. Loading the rest adds 45 ms to a run.
_UNUSED_PLUGINS = """cacheprovider capture doctest faulthandler junitxml legacypath logging pastebin stepwise subtests
terminal threadexception tmpdir unittest unraisableexception warnings"""


def run_pytest(run_options: RunOptions, output_directory: OutputDirectory, workers: str | None) -> int:
    """Run the suite and return the exit code. pytest configuration files and environment variables are ignored."""

    class OptionsPlugin:
        @pytest.hookimpl(tryfirst=True)
        def pytest_configure(self, config: pytest.Config) -> None:
            config.stash[hooks.OPTIONS_KEY] = run_options
            config.stash[hooks.OUTPUT_DIRECTORY_KEY] = output_directory

    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    root = CASES_FILE.parent
    arguments = [str(CASES_FILE), f"--rootdir={root}", f"--confcutdir={root}", *ISOLATED_PYTEST_ARGS]
    arguments += ["--assert=plain", *(f"-pno:{name}" for name in _UNUSED_PLUGINS.split())]
    if workers not in (None, "0"):
        arguments += ["-p", "xdist.plugin", "-n", str(workers)]
    return int(pytest.main(arguments, plugins=[OptionsPlugin()]))
