"""The pytest plugin. A worker runs cases and a collector reports on them; without xdist, one process is both."""

import sys
from functools import partial

import pytest

from ...reports.render.output_directory import OutputDirectory, invalidate_verdict
from ...reports.shards import parse_shard
from ..runner.flags import FLAGS
from ..runner.options import DEFAULT_OUTPUT_DIRECTORY, RunOptions
from ..suites.selection import Selection
from .collector import ResultCollector, contains_suite
from .worker import Worker
from .worker_config import WORKER_CONFIG_KEY, WorkerConfig, load_worker_config

# `nanproof run` stashes these values, which take precedence over the flags.
OPTIONS_KEY = pytest.StashKey[RunOptions]()
OUTPUT_DIRECTORY_KEY = pytest.StashKey[OutputDirectory]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # This is the only hook that runs before pytest rejects a command line.
    config = pluginmanager.get_plugin("pytestconfig")
    assert isinstance(config, pytest.Config)
    config.add_cleanup(partial(_invalidate_verdict_on_usage_error, config))

    group = parser.getgroup("nanproof", "nanproof (pytest's own --strict fails divergences)")
    group.addoption("--cases", action="append", default=[], metavar="FILE", help="Run this case file's cases.")
    for flag in FLAGS.values():
        if flag.name == "strict":  # pytest already defines --strict
            continue
        if flag.type is bool:
            group.addoption(flag.option, action="store_true", help=flag.help)
        elif flag.type is list:
            group.addoption(flag.option, action="append", metavar=flag.metavar, help=flag.help)
        else:
            group.addoption(flag.option, type=flag.type, default=flag.default, metavar=flag.metavar, help=flag.help)


def _invalidate_verdict_on_usage_error(config: pytest.Config) -> None:
    error, arguments = sys.exception(), config.invocation_params.args
    if isinstance(error, pytest.UsageError) and OPTIONS_KEY not in config.stash and not hasattr(config, "workerinput"):
        # A checkout's other tests must not modify the default output directory.
        default_directory = DEFAULT_OUTPUT_DIRECTORY if any(map(contains_suite, filter(None, arguments))) else None
        invalidate_verdict(arguments, default_directory, str(error).rpartition("error: ")[2].partition("\n")[0])


def _parse_options(config: pytest.Config) -> RunOptions:
    if OPTIONS_KEY in config.stash:
        return config.stash[OPTIONS_KEY]
    flag_values = {name: config.getoption(name, None) for name in FLAGS}
    flag_values["strict"] = "--strict" in config.invocation_params.args
    selection_values = {name: flag_values.pop(name) for name in FLAGS.keys() & Selection.__dataclass_fields__.keys()}
    selection = Selection(config.option.cases, **{name: value for name, value in selection_values.items() if value})
    return RunOptions(selection, **flag_values)


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        worker_config, collector = load_worker_config(config, config.workerinput[WORKER_CONFIG_KEY]), None
    else:
        options = _parse_options(config)
        output_directory = config.stash.get(
            OUTPUT_DIRECTORY_KEY, OutputDirectory(options.out, shard=parse_shard(options.selection.shard))
        )
        worker_config, collector = WorkerConfig(options), ResultCollector(config, options, output_directory)
        config.pluginmanager.register(collector)
    config.pluginmanager.register(Worker(config, worker_config, collector))
