"""The loop that runs cases and produces results. It does not depend on pytest."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...backends.drivers.pool import DeviceLostError
from ...backends.job import Reply
from ...reports.compare.baseline import load_baseline
from ...reports.compare.verdict import is_expected
from ...reports.device import Device
from ...reports.records import LARGE_SUITE, Result
from ..cases.case import Case
from ..cases.compiled import CompiledCase, PreparedCase
from ..cases.invocation import OpInvocation
from ..cases.library import PreparedLibraryCase
from ..oracle.outcome import merge_repeated_results
from .devices import DeviceHandle
from .kernel_checks import KernelChecker
from .library_results import build_library_result, collect_library_shaders
from .results import build_result, collect_job_shaders

_MAX_PENDING_CASES = 8000  # the whole built-in suite, so that no driver is ever idle
_MAX_PENDING_BYTES = 64 * 2**20
_MAX_CACHED_WORK = 2**16


@dataclass(frozen=True)
class CaseRun:
    """The results of one case on each device that has its backend."""

    results: list[tuple[Device, Result]]
    shaders: dict[str, str]
    lost_devices: list[tuple[Device, str]]  # each lost device, with the reason


@dataclass(frozen=True)
class _PendingCase:
    prepared: PreparedCase
    submissions: list[tuple[DeviceHandle, Callable[[], Reply]]]


class Runner:
    """Runs cases on `devices`. A case whose result would fail the run is repeated, to detect flakiness."""

    def __init__(
        self,
        devices: Sequence[DeviceHandle],
        *,
        strict: bool = False,
        baseline: Path | None = None,
        run_all_checks: bool = True,
    ) -> None:
        """If `run_all_checks` is false, a user's kernel only has its values compared; other checks stay pending."""
        self._runs_all_checks = run_all_checks
        self.devices, self._strict = [handle.device for handle in devices], strict
        self._handles = devices
        self._baselines = {device.id: load_baseline(baseline, device) for device in self.devices} if baseline else {}
        self._queued: OrderedDict[Case, None] = OrderedDict()
        self._pending: dict[Case, _PendingCase] = {}
        self._pending_bytes = 0
        self._current_invocation: OpInvocation | None = None

    def is_expected(self, device: Device, result: Result) -> bool:
        return is_expected(result, self._baselines.get(device.id), self._strict)

    def can_run(self, case: Case) -> bool:
        return any(device.backend == case.required_backend for device in self.devices)

    def run_all(self, cases: Sequence[Case]) -> Iterator[CaseRun]:
        self.enqueue(cases)
        return map(self.run, cases)

    def collect_results(self, cases: Sequence[Case]) -> list[tuple[Device, Result]]:
        return [pair for run in self.run_all(cases) for pair in run.results]

    def enqueue(self, cases: Iterable[Case]) -> None:
        """Queue `cases`, so that the drivers work ahead of `run`."""
        self._queued |= {case: None for case in cases if case not in self._pending}
        self._submit_queued()

    def run(self, case: Case) -> CaseRun:
        self._queued.pop(case, None)
        self._submit_case(case)
        pending = self._pending.pop(case)
        prepared = pending.prepared
        self._pending_bytes -= prepared.input_byte_count
        self._submit_queued()
        self._set_current_invocation(prepared.first_invocation)
        run = CaseRun(results=[], shaders={}, lost_devices=[])
        for handle, wait_for_reply in pending.submissions:
            result = None
            try:
                reply = wait_for_reply()
                result = first_result = _evaluate_reply(prepared, reply, run.shaders)
                if handle.can_repeat and not self.is_expected(handle.device, result):
                    retry_reply = handle.submit(prepared)()
                    result = merge_repeated_results(first_result, _evaluate_reply(prepared, retry_reply, run.shaders))
                    reply = reply if result is first_result else retry_reply
                if isinstance(prepared, CompiledCase) and prepared.code:
                    checker = KernelChecker(result, prepared, reply.outputs, handle)
                    if self._runs_all_checks:
                        checker.check_all()
                    else:
                        checker.check_values()
                    run.shaders.update(checker.listings)
            except DeviceLostError as error:
                run.lost_devices.append((handle.device, str(error)))
            if result:
                run.results.append((handle.device, result))
        return run

    def _set_current_invocation(self, invocation: OpInvocation | None) -> None:
        """Clear the cache of the previous invocation, if it is large.

        A case file keeps its invocations alive for the whole run, and the cases of one invocation are consecutive.
        """
        previous, self._current_invocation = self._current_invocation, invocation
        if previous and previous is not invocation and previous.total_term_count > _MAX_CACHED_WORK:
            previous.clear_cache()

    def _submit_queued(self) -> None:
        while self._queued and len(self._pending) < _MAX_PENDING_CASES and self._pending_bytes < _MAX_PENDING_BYTES:
            if next(iter(self._queued)).suite == LARGE_SUITE:  # run one at a time, to limit memory use
                return
            with suppress(Exception):  # `run` raises it again for that case
                self._submit_case(self._queued.popitem(last=False)[0])

    def _submit_case(self, case: Case) -> None:
        if case not in self._pending:
            prepared = case.prepare()
            handles = [handle for handle in self._handles if handle.device.backend == case.required_backend]
            self._pending[case] = _PendingCase(prepared, [(handle, handle.submit(prepared)) for handle in handles])
            self._pending_bytes += prepared.input_byte_count


def _evaluate_reply(prepared: PreparedCase, reply: Reply, shaders: dict[str, str]) -> Result:
    """Compare `reply` with the reference, and add the shaders that the result refers to to `shaders`."""
    if isinstance(prepared, PreparedLibraryCase):
        shaders |= collect_library_shaders(reply)
        return build_library_result(prepared, reply)
    assert isinstance(prepared, CompiledCase)
    shaders |= collect_job_shaders(prepared.job)
    return build_result(prepared, reply)
