"""The part of the plugin that collects results from every worker, writes the reports and computes the verdict."""

import re
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ...backends.drivers.gpu_count import find_gpu_count_mismatches
from ...backends.errors import InputError
from ...reports.compare.verdict import Verdict, compute_verdict
from ...reports.device import Device
from ...reports.errors import ReportError
from ...reports.files import resolve_path
from ...reports.formatting import format_command
from ...reports.records import Report, Scope, get_worst_outcome
from ...reports.render.commands import CommandBuilder
from ...reports.render.console import write_stderr
from ...reports.render.output_directory import OutputDirectory
from ...reports.render.progress import ProgressBar, print_devices
from ...reports.render.terminal import print_summary
from ...reports.suites import has_known_path, record_case_file_paths
from ..runner.loop import CaseRun
from ..runner.options import RunOptions
from ..runner.report_builder import ReportBuilder
from ..suites.case_file import CaseFile
from ..suites.scope import build_scope
from ..suites.select import list_case_paths, read_case_files
from ..suites.selection import resolve_libraries
from ..suites.toml_writer import write_standalone_copy
from .worker_config import (
    CASES_FILE,
    CASES_MODULE,
    DEVICES_KEY,
    ERROR_KEY,
    REMOTE_PYTEST_ARGS,
    WORKER_CONFIG_KEY,
    encode_worker_config,
)

EXIT_BAD_INPUT = 2
_CASE_NODE_ID_MARKER = "::test_case["


class ResultCollector:
    def __init__(self, config: pytest.Config, options: RunOptions, output_directory: OutputDirectory) -> None:
        self._config, self._options, self._output_directory = config, options, output_directory
        # The plugin is also loaded for a checkout's other tests, which must not modify the output directory.
        self._owns_output_directory = False
        self.error = ""
        self._encoded_worker_config = b""
        self._builder_by_machine: dict[str, ReportBuilder] = defaultdict(ReportBuilder)
        self._has_devices = False
        self._internal_errors: dict[str, None] = {}
        self._progress: ProgressBar | None = None
        self._summary: tuple[list[Report], Verdict, CommandBuilder] | None = None
        self._has_terminal = config.pluginmanager.has_plugin("terminal")

    @cached_property
    def files(self) -> list[CaseFile]:
        return read_case_files(self._options.selection)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if any(map(contains_suite, self._config.args)) and not self._config.option.collectonly:
            self._owns_output_directory = True
            try:
                self._output_directory.begin_run()
            except ReportError as error:
                self._abort_session(error)

    def begin_run(self, devices: Sequence[Device], case_count: int, machine_id: str = "") -> None:
        self._builder_by_machine[machine_id].total_count = case_count
        self._register_devices(devices, machine_id)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a cancelled job still writes a report

    def _register_devices(self, devices: Sequence[Device], machine_id: str) -> None:
        if new_devices := self._builder_by_machine[machine_id].register_devices(devices):
            print_devices(new_devices, is_first_batch=not self._has_devices)
            self._has_devices = True

    def _get_machine_id(self, node: Any) -> str:
        """Return the machine id of `node`. Workers share this machine's devices, except with `--dist each`."""
        return node.gateway.id if node and self._config.getoption("dist", "no") == "each" else ""

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Any]) -> None:
        try:
            worker_count = len(specs) if all(spec.popen for spec in specs) else 1
            self._encoded_worker_config = encode_worker_config(self._options, self.files, worker_count)
        except (InputError, OSError) as error:
            self._abort_session(error)
        if not all(spec.popen for spec in specs) and any("conformance" in arg for arg in config.args):
            # xdist would forward our arguments, and it rejects paths that it has not copied to the remote machine.
            arguments = (*REMOTE_PYTEST_ARGS, f"-k={config.option.keyword}")
            config.invocation_params = replace(config.invocation_params, args=arguments)

    def _abort_session(self, error: Exception) -> None:
        self.error = str(error)
        pytest.exit("", EXIT_BAD_INPUT)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[WORKER_CONFIG_KEY] = self._encoded_worker_config

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        if case_count := sum(_CASE_NODE_ID_MARKER in nodeid for nodeid in ids):
            self.begin_run([], case_count, self._get_machine_id(node))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        output = getattr(node, "workeroutput", {})
        self.error = output.get(ERROR_KEY, self.error)
        if DEVICES_KEY in output and not self.error:  # a shard may have had no case for some device
            self._register_devices(
                msgspec.msgpack.decode(output[DEVICES_KEY], type=list[Device]), self._get_machine_id(node)
            )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and not self._has_terminal:
            self.error = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        run = getattr(report, "nanproof", None)
        if run is None:
            if report.failed and _CASE_NODE_ID_MARKER in report.nodeid:
                self._internal_errors[f"nanproof itself failed on a case:\n{report.longreprtext}"] = None
            return
        if isinstance(run, bytes):
            run = report.nanproof = msgspec.msgpack.decode(run, type=CaseRun)  # type: ignore[attr-defined]
        machine_id = self._get_machine_id(getattr(report, "node", None))
        self._register_devices([device for device, _ in (*run.results, *run.lost_devices)], machine_id)
        self._builder_by_machine[machine_id].add_run(run)
        if not self._has_terminal:
            builders = self._builder_by_machine.values()
            self._progress = self._progress or ProgressBar("cases")
            self._progress.update(
                sum(builder.completed_count for builder in builders), sum(builder.total_count for builder in builders)
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        run = getattr(report, "nanproof", None)
        if not isinstance(run, CaseRun) or not report.passed:
            return None
        outcome = get_worst_outcome(*(result.outcome for _, result in run.results)) if run.results else "not run"
        return None if outcome == "pass" else (outcome, outcome[0], outcome.upper())

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._progress:
            self._progress.close()
        if self._has_devices:
            self._summary = self._publish_reports()
            if not self._summary[1].ok:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self.error:
            session.exitstatus = EXIT_BAD_INPUT

    def _publish_reports(self) -> tuple[list[Report], Verdict, CommandBuilder]:
        options = self._options
        reports, errors = self._build_reports()
        try:
            commands = self._save_reports(reports)  # first, so that an invalid baseline cannot lose the results
            verdict = compute_verdict(
                reports, strict=options.strict, baseline_directory=options.baseline, problems=errors
            )
            self._output_directory.write_pages(reports, verdict, commands)
        except ReportError as error:  # for example, a full disk: still print the results
            self.error = str(error)
            verdict = compute_verdict(reports, strict=options.strict, problems=[*errors, self.error])
            return reports, verdict, CommandBuilder()
        return reports, verdict, commands

    def _build_reports(self) -> tuple[list[Report], list[str]]:
        reports, errors = [], [*filter(None, [self.error]), *self._internal_errors]
        for _, builder in sorted(self._builder_by_machine.items()):
            reports += sorted(
                builder.build_reports(Scope()), key=lambda report: (report.device.id, report.device.ordinal)
            )
            errors += builder.errors
        reports.sort(key=lambda report: report.device.backend != "wgsl")
        scope = self._compute_scope({report.device.language for report in reports})
        for report in reports:
            report.scope = scope
        return reports, [*errors, *_iter_gpu_requirement_errors(reports, self._options)]

    def _save_reports(self, reports: list[Report]) -> CommandBuilder:
        """Save `reports`, and a copy of each case file that was a pipe or whose path the reports cannot record."""
        self._owns_output_directory = True
        self._output_directory.begin_run()
        report_paths: dict[str, Path] = {}
        terminal_paths: dict[str, Path] = {}
        for file, path in zip(self.files, list_case_paths(self._options.selection), strict=True):
            has_usable_path = path.is_file() and has_known_path(file.name)
            report_paths[file.name] = (
                Path(file.name) if has_usable_path else write_standalone_copy(file, self._output_directory.path)
            )
            terminal_paths[file.name] = path if path.is_file() else report_paths[file.name]
        record_case_file_paths(reports, report_paths)
        adapters = {
            library.name: library.path for library in resolve_libraries(self._options.selection) if library.path
        }
        return replace(self._output_directory.save_reports(reports, terminal_paths), adapter_paths=adapters)

    def _compute_scope(self, languages: set[str]) -> Scope:
        selection, pytest_options = self._options.selection, self._config.option
        has_node_ids = any(_CASE_NODE_ID_MARKER in argument for argument in self._config.args)
        is_filtered = (
            has_node_ids or pytest_options.markexpr or pytest_options.deselect or getattr(pytest_options, "lf", False)
        )
        if not is_filtered and self._matches_only_case_ids(pytest_options.keyword):
            keyword = pytest_options.keyword.strip() or selection.keyword
            return build_scope(replace(selection, keyword=keyword), self.files, languages)
        scope = build_scope(selection, self.files, languages)
        return Scope(shard=scope.shard, selection=scope.selection)

    def _matches_only_case_ids(self, keyword: str) -> bool:
        """Return whether `keyword` can match only case ids. pytest's -k also matches the enclosing nodes' names."""
        enclosing_names = (
            f"{self._config.rootpath.name} conformance test_cases.py test_case[ ] parametrize pytestmark".lower()
        )
        words = set(re.findall(r"[^\s()]+", keyword.lower())) - {"and", "or", "not"}
        return not any(word in enclosing_names or "[" in word or "]" in word for word in words)

    def pytest_unconfigure(self) -> None:
        """Print the summary last, so that it follows pytest's own list of failures."""
        if self._owns_output_directory:
            self._output_directory.abort_run(self.error or "no case was run.")
        if self._summary:
            print_summary(*self._summary)
        if self.error:
            write_stderr(f"error: {self.error}\n")


def contains_suite(argument: str) -> bool:
    """Return whether pytest collects the suite from `argument`, which is a path or a module name."""
    path_or_module = argument.partition("::")[0]
    is_parent_path = CASES_FILE.is_relative_to(resolve_path(Path(path_or_module)))
    return is_parent_path or f"{CASES_MODULE}.".startswith(f"{path_or_module}.")


def _iter_gpu_requirement_errors(reports: Sequence[Report], options: RunOptions) -> Iterator[str]:
    used_devices = [report.device for report in reports if report.results]
    libraries = {library.name: library for library in resolve_libraries(options.selection)}

    def format_error(flag: str, device_description: str, backend: str) -> str:
        if backend in libraries:
            command = format_command("devices", "--library", libraries[backend].argument)
            return f"{flag}: {device_description} ran {backend}. See `{command}`."
        return f"{flag}: {device_description} ran {backend.upper()}. See `nanproof devices`."

    for backend in dict.fromkeys(device.backend for device in used_devices):
        if options.require_gpu and all(device.software for device in used_devices if device.backend == backend):
            yield format_error("--require-gpu", "only software", backend)
    if options.expect_gpus is not None:
        for backend, gpu_count in find_gpu_count_mismatches(used_devices, options.expect_gpus):
            yield format_error(f"--expect-gpus {options.expect_gpus}", str(gpu_count), backend)
