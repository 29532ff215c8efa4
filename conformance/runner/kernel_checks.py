"""The checks that follow the uninstrumented run of a user's kernel. Most of them rerun it on the same device.

A result starts with every check pending, in `Result.unchecked`. A check is removed from there only when it completes,
so no timeout, exception or early return can produce a pass.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from ...backends.drivers.pool import DeviceLostError
from ...backends.errors import InputError
from ...backends.job import UNWRITTEN_SENTINEL, Job, Reply
from ...reports.compare.unchecked import get_blocking_checks
from ...reports.formatting import format_example_inputs
from ...reports.records import (
    EXPECT_MISMATCH,
    FORBIDDEN_CONSTANT,
    INPUT_DEPENDENCE,
    LOOPS,
    PORTABILITY,
    UNCOVERED_OUTPUTS,
    UNDEFINED_VALUE,
    UNDEFINED_VALUES,
    UNWRITTEN_OUTPUT,
    Mismatch,
    Result,
)
from ..cases.compiled import CompiledCase
from ..diagnosis.dependence import has_exempt_outputs, narrow_exemptions
from ..diagnosis.portability.prediction import predict_device_failures
from ..diagnosis.probes.loop_limit import has_exceeded_loop_limit, may_hit_loop_limit
from ..diagnosis.probes.undefined_values import find_undefined_dependencies
from ..diagnosis.rerunner import CaseRerunner, RerunError, are_equal_or_nan
from ..oracle.mismatches import format_index_ranges
from ..shaders.comparison import compare_launches
from ..shaders.uncovered_outputs import iter_uncovered_output_cases
from .devices import DeviceHandle
from .localization import Localizer
from .results import build_result, format_loop_limit_message, mark_unsupported, record_comparisons

_ACCEPTABLE_OUTCOMES = ("pass", "diverges")
_CAUSES_WITHOUT_LOCATION = (UNWRITTEN_OUTPUT, EXPECT_MISMATCH)
_CHECK_ERRORS = (RerunError, DeviceLostError, InputError, RecursionError)  # the last two are limits of the front end
_NO_DEVICE_MESSAGE = "a page's results cannot be run again. Use `nanproof run` or `nanproof check` on a device."


class KernelChecker:
    """Runs the checks of one result, and updates `result` in place."""

    def __init__(self, result: Result, compiled: CompiledCase, outputs: Sequence[bytes], device: DeviceHandle) -> None:
        self._result, self._outputs, self._device = result, outputs, device
        self._rerunner = CaseRerunner(compiled, device.device, self._run_job) if outputs else None
        self._incomplete_checks: set[str] = set()  # the checks that started but did not complete
        self.listings: dict[str, str] = {}  # the source of each function that has a diagnostic, by shader key

    def check_values(self) -> None:
        """Complete the comparison, which is all that shrinking a failure needs."""
        if self._result.checked:
            self._run_check(INPUT_DEPENDENCE, self._check_input_dependence)

    def check_all(self) -> None:
        self._check_correctness()
        if self._result.outcome in _ACCEPTABLE_OUTCOMES:
            self._run_check(PORTABILITY, self._check_portability)

    def _check_correctness(self) -> None:
        result = self._result
        self.check_values()
        if result.checked and FORBIDDEN_CONSTANT not in result.causes:
            self._run_check(LOOPS, self._check_loops)
        if result.outcome == "fail" and result.checked:
            self._localize_failure()
        for name, check in [
            (UNDEFINED_VALUES, self._check_undefined_values),
            (UNCOVERED_OUTPUTS, self._check_uncovered_outputs),
        ]:
            if result.outcome in _ACCEPTABLE_OUTCOMES:
                self._run_check(name, check)
        if result.outcome not in _ACCEPTABLE_OUTCOMES:  # pending checks matter only to an acceptable outcome
            result.unchecked = {
                name: reason for name, reason in result.unchecked.items() if name in self._incomplete_checks
            }

    def _run_check(self, name: str, check: Callable[[CaseRerunner], None]) -> None:
        assert self._rerunner
        result = self._result
        try:
            check(self._rerunner)
        except _CHECK_ERRORS as error:
            result.unchecked = result.unchecked | {name: str(error).partition("\n")[0]}
            self._incomplete_checks.add(name)
        else:
            result.unchecked = {
                other_name: reason for other_name, reason in result.unchecked.items() if other_name != name
            }
            result.checks = [*result.checks, name]

    def _run_job(self, job: Job) -> Reply:
        assert self._rerunner
        if not self._device.can_repeat:
            raise RerunError(_NO_DEVICE_MESSAGE)
        return self._device.submit(dataclasses.replace(self._rerunner.compiled, job=job))()

    def _check_input_dependence(self, rerunner: CaseRerunner) -> None:
        if has_exempt_outputs(rerunner.invocations):
            case = narrow_exemptions(rerunner, rerunner.unpack_outputs(self._outputs))
            self._rerunner = rerunner.with_case(case)
            if FORBIDDEN_CONSTANT not in self._result.causes:
                record_comparisons(self._result, [compare_launches(case, self._outputs)])

    def _check_loops(self, rerunner: CaseRerunner) -> None:
        if (
            may_hit_loop_limit(rerunner.compiled, rerunner.device)
            and has_exceeded_loop_limit(rerunner)
            and not self._is_reproduced_in_isolation(rerunner)
        ):
            mark_unsupported(self._result, format_loop_limit_message())

    def _is_reproduced_in_isolation(self, rerunner: CaseRerunner) -> bool:
        """Return whether a mismatched output keeps its value when it is computed alone, within the loop limit."""
        if self._result.outcome != "fail":
            return False
        localizer = self._create_localizer(rerunner)
        for output in localizer.list_mismatched_outputs():
            isolated, flat_index = rerunner.isolate_output(output)
            if not has_exceeded_loop_limit(isolated) and are_equal_or_nan(
                isolated.run_and_unpack(isolated.job)[0][flat_index], localizer.get_value(output)
            ):
                return True
        return False

    def _create_localizer(self, rerunner: CaseRerunner) -> Localizer:
        return Localizer(self._result, rerunner, rerunner.unpack_outputs(self._outputs), self._device, self.listings)

    def _localize_failure(self) -> None:
        assert self._rerunner
        if {FORBIDDEN_CONSTANT, *_CAUSES_WITHOUT_LOCATION}.isdisjoint(self._result.causes):
            self._try_to_localize(self._create_localizer(self._rerunner).diagnose)

    def _try_to_localize(self, localize: Callable[[], None]) -> None:
        """Call `localize`. If it raises, record the reason: the failure is still reported, without a location."""
        try:
            localize()
        except _CHECK_ERRORS as error:
            self._result.unexamined = "no source location was found: " + str(error).partition("\n")[0]

    def _check_undefined_values(self, rerunner: CaseRerunner) -> None:
        affected = find_undefined_dependencies(rerunner)
        if not any(mask.any() for mask in affected):
            return
        result = self._result
        output = rerunner.select_simplest_output(affected)
        indices = np.flatnonzero(np.concatenate(affected))
        result.outcome, result.causes, result.wrong = "fail", [UNDEFINED_VALUE], indices.size
        result.mistakes = [
            Mismatch(expected="finite", actual="undefined", count=indices.size, where=format_index_ranges(indices))
        ]
        result.examples = [rerunner.build_example(output, rerunner.unpack_outputs(self._outputs))]
        self._try_to_localize(lambda: self._create_localizer(rerunner).locate_undefined_value(output))

    def _check_uncovered_outputs(self, rerunner: CaseRerunner) -> None:
        for uncovered_case, location in iter_uncovered_output_cases(rerunner.compiled.case):
            compiled = uncovered_case.compile()
            outputs = rerunner.run_raw(compiled.job)
            is_written = any((values != UNWRITTEN_SENTINEL).any() for values in compiled.unpack(outputs))
            if not is_written:
                continue
            uncovered_result = build_result(compiled, Reply("ok", outputs))
            checker = KernelChecker(uncovered_result, compiled, outputs, self._device)
            checker._check_correctness()
            if uncovered_result.outcome == "fail":
                self.listings |= checker.listings
                self._copy_failure(uncovered_result, location)
                return
            if uncovered_result.outcome == "unsupported":
                raise RerunError(f"it {uncovered_result.detail}")
            for reason in get_blocking_checks(uncovered_result).values():
                raise RerunError(reason)

    def _copy_failure(self, failure: Result, location: str) -> None:
        """Copy `failure` into the result. Its examples index a different invocation, so they become `detail` text."""
        result = self._result
        result.outcome, result.wrong, result.mistakes = "fail", failure.wrong, failure.mistakes
        result.causes = failure.causes
        result.sites = failure.sites
        result.unexamined = failure.unexamined
        result.examples = []
        example_lines = [
            f"{format_example_inputs(example)}  ->  {example.actual}".strip() for example in failure.examples[:2]
        ]
        result.detail = "\n".join([f"the shader writes a value that is not finite {location}.", *example_lines])

    def _check_portability(self, rerunner: CaseRerunner) -> None:
        if not rerunner.compiled.case.is_random:
            self._result.elsewhere = predict_device_failures(rerunner, rerunner.unpack_outputs(self._outputs))
