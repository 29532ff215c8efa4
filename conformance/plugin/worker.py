"""The part of the plugin that opens devices, creates a pytest item for each case, and runs it on every device."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import msgspec
import pytest

from ...backends.drivers.pool import DriverPool
from ...backends.errors import DeviceError, InputError
from ...reports.compare.unchecked import get_blocking_checks
from ...reports.errors import ReportError
from ...reports.render.case_text import describe_result
from ..cases.case import Case
from ..diagnosis.causes import CAUSE_TEXTS
from ..runner.devices import open_devices
from ..runner.loop import CaseRun, Runner
from ..runner.options import start_drivers
from ..runner.parallel import ParallelRunner, choose_worker_count
from ..runner.process_pool import acquire_process_pool
from ..suites.case_file import CaseFile
from ..suites.select import filter_by_shard, select_cases
from .collector import ResultCollector
from .worker_config import DEVICES_KEY, ERROR_KEY, WorkerConfig

CASE_PARAMETER = "nanproof_case"
USER_ERRORS = (InputError, DeviceError, ReportError, OSError)


@dataclass(frozen=True)
class CaseParameter:
    """A test's parameter: a case, and the worker that runs it."""

    case: Case
    worker: Worker

    def run(self) -> list[str]:
        return self.worker.check_case(self.case)


def _get_item_case(item: pytest.Item | None) -> Case | None:
    parameter = item.callspec.params.get(CASE_PARAMETER) if item and hasattr(item, "callspec") else None
    return parameter.case if isinstance(parameter, CaseParameter) else None


class Worker:
    def __init__(self, config: pytest.Config, worker_config: WorkerConfig, collector: ResultCollector | None) -> None:
        """`collector` is None in an xdist worker."""
        self._config, self._collector = config, collector
        self._worker_config, self._options = worker_config, worker_config.options
        self._runner: Runner | None = None
        self._parallel_runner: ParallelRunner | None = None
        self._pools: list[DriverPool] = []
        self._exit_stack = ExitStack()
        self._last_run: CaseRun | None = None
        self._required_backends: set[str] = set()

    def _record_error(self, error: Exception) -> None:
        if self._collector:
            self._collector.error = str(error)
        else:
            self._config.workeroutput[ERROR_KEY] = str(error)  # type: ignore[attr-defined]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if CASE_PARAMETER not in metafunc.fixturenames:
            return
        try:
            if not self._config.option.collectonly:
                start_drivers(self._options.selection)
            files = self._collector.files if self._collector else self._worker_config.files
            all_cases = select_cases(replace(self._options.selection, shard=""), files)
            cases = filter_by_shard(all_cases, self._options.selection.shard)
            if self._options.selection.shard:  # each shard reports on every device, or a merge would miss it
                self._required_backends = {case.required_backend for case in all_cases}
        except USER_ERRORS as error:
            self._record_error(error)
            cases = []
        metafunc.parametrize(
            CASE_PARAMETER, [CaseParameter(case, self) for case in cases], ids=[case.id for case in cases]
        )

    @pytest.hookimpl(trylast=True)  # after -k
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        case_by_item = {
            item: _get_item_case(item) for item in items if CASE_PARAMETER in getattr(item, "fixturenames", ())
        }
        cases = [case for case in case_by_item.values() if case]
        if not case_by_item or (cases and self._config.option.collectonly):
            return
        try:
            runnable = self._open_runner(cases) if cases or self._required_backends else []
        except USER_ERRORS as error:
            self._record_error(error)
            runnable = []
        runnable_set = set(runnable)
        items[:] = [item for item in items if item not in case_by_item or case_by_item[item] in runnable_set]
        if self._collector and self._runner and not self._collector.error:
            self._collector.begin_run(self._runner.devices, len(runnable))
            self._prefetch_cases(self._runner, runnable, self._collector.files)

    def _prefetch_cases(self, runner: Runner, cases: list[Case], files: list[CaseFile]) -> None:
        if process_pool := acquire_process_pool(choose_worker_count(cases, self._pools)):
            self._parallel_runner = self._exit_stack.enter_context(closing(ParallelRunner(runner, process_pool)))
            self._parallel_runner.start(cases, self._pools, self._options, files)
        else:
            runner.enqueue(cases)

    def _open_runner(self, cases: list[Case]) -> list[Case]:
        options = self._options
        required_backends = self._required_backends or {case.required_backend for case in cases}
        device_context = open_devices(
            options.selection, required_backends, timeout=options.timeout, worker_count=self._worker_config.worker_count
        )
        devices = self._exit_stack.enter_context(device_context)
        self._pools = [handle.pool for handle in devices]
        runner = self._runner = Runner(devices, strict=options.strict, baseline=options.baseline)
        return [case for case in cases if runner.can_run(case)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if self._runner and not self._collector:  # an xdist worker knows only the next item
            self._runner.enqueue(case for case in map(_get_item_case, (item, nextitem)) if case)

    def check_case(self, case: Case) -> list[str]:
        """Run a case, and describe each result that fails the run."""
        assert self._runner
        try:
            run = self._last_run = (self._parallel_runner or self._runner).run(case)
        except InputError as error:
            return [str(error)]
        unexpected = [
            (device, result)
            for device, result in run.results
            if not self._runner.is_expected(device, result) or get_blocking_checks(result, strict=self._options.strict)
        ]
        return [describe_result(result, device, CAUSE_TEXTS) for device, result in unexpected]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if run := self._last_run:
            self._last_run = None
            # xdist sends a report's extra attributes to the collector, even if this worker crashes later.
            report.nanproof = run if self._collector else msgspec.msgpack.encode(run)  # type: ignore[attr-defined]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        if self._runner and not self._collector:
            devices = msgspec.msgpack.encode(self._runner.devices)
            self._config.workeroutput[DEVICES_KEY] = devices  # type: ignore[attr-defined]
        with self._exit_stack:  # devices close after the reports are written, so a crash on close loses none
            return (yield)
