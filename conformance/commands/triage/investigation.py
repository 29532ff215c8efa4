"""Triage on a device: minimizes a failing case, and finds alternative kernels that pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from ....backends.drivers.pool import DeviceLostError
from ....backends.ir.arrays import STORAGE_TYPES, widen_to_f64
from ....reports.compare.inconclusive import is_conclusive
from ....reports.device import Device
from ....reports.formatting import format_device_label
from ....reports.records import (
    ABORTED_OUTCOMES,
    AMPLIFIED_IN_CHAIN,
    CHAIN,
    FAILURE_OUTCOMES,
    FLUSHED_SUBNORMAL,
    GENERATED_IN_CHAIN,
    KERNEL_LOGIC_ERROR,
    PADDING_LEAK,
    PORTABLE,
    UNDEFINED_VALUE,
    UNEXPLAINED,
    USER,
    CauseDescription,
    Diagnostic,
    Example,
    Result,
)
from ...cases.case import Case
from ...cases.compiled import CompiledCase
from ...cases.invocation import OpInvocation
from ...diagnosis.causes import CAUSE_TEXTS
from ...diagnosis.origin import annotate_causes_with_origin
from ...oracle.acceptance import get_acceptance_interval
from ...oracle.chain import bind_actual_operands
from ...runner.devices import DeviceHandle
from ...runner.loop import Runner
from ...search.shrink import Shrinker, with_invocation
from ...search.shrink_launch import LaunchShrinker
from ...shaders.launch_case import LaunchCase
from ...shaders.uncovered_outputs import iter_uncovered_output_cases
from ...suites.built_in import iter_op_cases

_MAX_PADDING_VALUES = 4
_MAX_FINITE_TRIALS = 8


@dataclass(frozen=True)
class MinimizedCase:
    """The case to put in a bug report."""

    case: Case
    invocation: OpInvocation  # the last step of `case`, with the operands that it received on the device
    examples: list[Example]  # mismatched outputs; empty if the shader never ran
    diagnostics: Sequence[Diagnostic] = ()


@dataclass
class TriageResult:
    device: Device
    result: Result  # of the unminimized case, whose larger sample is the evidence for the cause
    causes: Mapping[str, CauseDescription]
    minimized: MinimizedCase | None = None
    is_rerun: bool = False
    passing_kernels: list[str] = field(default_factory=list)  # pass this case and the op's built-in cases
    partially_passing_kernels: list[str] = field(default_factory=list)  # pass this case, but not every built-in case
    notes: list[str] = field(default_factory=list)
    shaders: list[str] = field(default_factory=list)  # shader sources from the report, or from the library

    def annotate_origin(self) -> None:
        if self.minimized and KERNEL_LOGIC_ERROR in self.result.causes and not self.result.sites:
            self.causes = annotate_causes_with_origin(self.causes, self.minimized.case)

    @property
    def workaround(self) -> Case | None:
        """The minimized case with the first passing kernel, if its op has that kernel."""
        if (
            not self.minimized
            or not self.passing_kernels
            or self.passing_kernels[0] not in self.minimized.invocation.op.kernels
        ):
            return None
        return replace(self.minimized.case, kernel=self.passing_kernels[0])


class TrialRunner:
    """Runs cases on the device under triage."""

    def __init__(self, device: DeviceHandle) -> None:
        self._device = device

    def run_case(self, case: Case, *, with_diagnostics: bool = False) -> Result:
        """Run `case`. `with_diagnostics` adds the instrumented reruns of a user kernel, which are much slower."""
        run = Runner([self._device], run_all_checks=with_diagnostics).run(case)
        if run.lost_devices:
            raise DeviceLostError(run.lost_devices[0][1])
        return run.results[0][1]

    def fetch_outputs(self, compiled: CompiledCase) -> list[bytes]:
        """Return the raw outputs of `compiled`, or an empty list if its shaders did not run."""
        return self._device.submit(compiled)().outputs


def triage_case(case: Case, device: DeviceHandle, result: Result) -> TriageResult:
    """Minimize `case`, which failed on `device` with `result`, and find kernels that pass instead."""
    triage = TriageResult(
        device.device,
        result,
        CAUSE_TEXTS,
        MinimizedCase(case, case.get_invocations()[-1], result.examples),
        is_rerun=True,
    )
    try:
        _minimize_case(triage, case, TrialRunner(device))
    except DeviceLostError as error:
        triage.notes.append(f"Triage stopped early: {format_device_label(triage.device)} was lost: {error}")
    triage.annotate_origin()
    return triage


def _minimize_case(triage: TriageResult, case: Case, runner: TrialRunner) -> None:
    result = triage.result
    if case.op == CHAIN:
        step = _isolate_failing_step(triage, case, runner)
        if not step:
            return
        case, result = step
    if result.outcome in ABORTED_OUTCOMES:
        triage.notes.append("The case was not shrunk, because every trial could crash the driver or time out.")
        smallest = case
    elif isinstance(case, LaunchCase):
        _shrink_launch(triage, case, runner)
    else:
        test = _InterestingnessTest(runner, result)
        shrinker = Shrinker(case, test.reproduces_failure)
        shrinker.shrink([*_find_finite_input_mismatches(case, runner), *(example.at for example in result.examples)])
        shrinker.simplify()
        smallest = shrinker.case
        triage.minimized = MinimizedCase(smallest, shrinker.invocation, test.result.examples, test.result.sites)
        if set() < set(test.result.causes) < set(result.causes):
            triage.notes.append(f"Of these causes, the smallest case shows {', '.join(test.result.causes)}.")
        if shrinker.invocation.expect is not None and any(x.size > 1 for x in shrinker.invocation.operands):
            triage.notes.append("The case was not shrunk, because its `expect` is valid only for these inputs.")
        if shrinker.exceeded_limit:
            triage.notes.append(f"Shrinking stopped at its limit of {shrinker.exceeded_limit}.")
        if not test.reproduces_failure(smallest):
            triage.notes.append("The failure is flaky: the smallest case failed once, and not when rerun.")
    if case.uses_generated_shader:
        _try_other_kernels(triage, case, smallest, runner)


def _shrink_launch(triage: TriageResult, case: LaunchCase, runner: TrialRunner) -> None:
    if triage.result.wrong and not triage.result.examples:  # the mismatches are outside the case's shape
        uncovered_runs = (
            (other, runner.run_case(other, with_diagnostics=True)) for other, _ in iter_uncovered_output_cases(case)
        )
        for uncovered_case, result in uncovered_runs:
            if result.outcome == "fail":
                triage.result = msgspec.structs.replace(triage.result, examples=result.examples)
                triage.minimized = MinimizedCase(uncovered_case, uncovered_case.get_invocations()[-1], result.examples)
                case = uncovered_case
                break
    examples = sorted(
        triage.result.examples, key=lambda example: ("nan" not in example.actual, "nan" not in example.expected)
    )
    if not examples:
        return
    test = _InterestingnessTest(runner, triage.result)
    launch_index, output_index = case.locate_example(examples[0])
    candidates = (
        case.isolate_output(launch_index, output_index)[0],
        case.with_launches([case.get_launch_inputs()[launch_index]]),
    )
    smallest = next(filter(test.reproduces_failure, candidates), None)
    if not smallest:
        triage.notes.append("The case was not shrunk, because the failing launch passes in isolation.")
        return
    shrinker = LaunchShrinker(smallest, test.reproduces_failure)
    shrinker.shrink()
    triage.minimized = MinimizedCase(
        shrinker.case, shrinker.case.get_invocations()[0], test.result.examples, test.result.sites
    )
    if shrinker.exceeded_limit:
        triage.notes.append(f"Shrinking stopped at its limit of {shrinker.exceeded_limit}.")


def _find_finite_input_mismatches(case: Case, runner: TrialRunner) -> list[Sequence[int]]:
    """Return the indices of mismatched outputs of an elementwise op whose inputs are finite, like real data.

    NaN and Inf outputs come first. Within each group, the order is by increasing input magnitude.
    """
    invocation = case.get_invocations()[0]
    compiled = case.compile()
    outputs = runner.fetch_outputs(compiled) if invocation.op.elementwise else []
    if not outputs:
        return []
    shape, actual = invocation.indexing.shape, compiled.unpack(outputs)[0].reshape(-1)
    mismatch_indices = np.flatnonzero(~get_acceptance_interval(invocation).contains(actual))
    magnitudes = np.max(
        [abs(widen_to_f64(np.broadcast_to(x, shape).flat[mismatch_indices])) for x in invocation.operands], axis=0
    )
    order = np.lexsort((magnitudes, np.isfinite(actual[mismatch_indices])))
    selected = mismatch_indices[order[np.isfinite(magnitudes[order])]][:_MAX_FINITE_TRIALS]
    return [tuple(map(int, np.unravel_index(index, shape))) for index in selected]


class _InterestingnessTest:
    """Tests whether a smaller case reproduces the original failure. `result` is from the last case that did."""

    def __init__(self, runner: TrialRunner, result: Result) -> None:
        self._runner, self._original, self.result = runner, result, result

    def reproduces_failure(self, case: Case) -> bool:
        uses_undefined_value = UNDEFINED_VALUE in self._original.causes
        trial = self._runner.run_case(case, with_diagnostics=uses_undefined_value)
        if trial.outcome != self._original.outcome or not _is_same_failure(self._original, self.result, trial):
            return False
        if self._original.sites:  # a simplified input could generate a different NaN, at another line
            trial = trial if uses_undefined_value else self._runner.run_case(case, with_diagnostics=True)
            if _get_diagnostic_lines(trial).isdisjoint(_get_diagnostic_lines(self._original)):
                return False
        self.result = trial
        return True


def _is_same_failure(original: Result, latest: Result, trial: Result) -> bool:
    """Return whether `trial` fails in the same way as `original` and `latest`, the last accepted trial.

    Several device models can fit a few values, so causes need not match, except for those that have no model.
    """
    shared_classes = _get_mismatch_classes(trial) & _get_mismatch_classes(latest) & _select_preserved_classes(original)
    if original.mistakes and not shared_classes:
        return False
    if any(cause in original.causes and cause not in trial.causes for cause in (PADDING_LEAK, UNEXPLAINED)):
        return False
    minor_causes = {KERNEL_LOGIC_ERROR, FLUSHED_SUBNORMAL}
    return set(original.causes) <= minor_causes or not set(trial.causes) <= minor_causes


def _get_diagnostic_lines(result: Result) -> set[tuple[str, int]]:
    return {(diagnostic.file, diagnostic.line) for diagnostic in result.sites}


def _get_mismatch_classes(result: Result) -> set[tuple[str, str]]:
    return {(mismatch.expected, mismatch.actual) for mismatch in result.mistakes}


def _select_preserved_classes(result: Result) -> set[tuple[str, str]]:
    """Return the mismatch classes of which shrinking must keep at least one.

    A NaN mismatch in a user kernel must not shrink to a less severe mismatch that the kernel also has.
    """
    classes = _get_mismatch_classes(result)
    if result.kernel != USER:
        return classes
    return {pair for pair in classes if pair[1] == "nan"} or {pair for pair in classes if pair[0] == "nan"} or classes


def needs_every_step(result: Result) -> bool:
    return bool({GENERATED_IN_CHAIN, AMPLIFIED_IN_CHAIN} & set(result.causes))


def isolate_step(chain: Case, invocation: OpInvocation) -> Case:
    kernel = chain.kernel if chain.kernel in invocation.op.kernels else PORTABLE
    return with_invocation(replace(chain, op=invocation.op.name, kernel=kernel), invocation)


def _isolate_failing_step(triage: TriageResult, chain: Case, runner: TrialRunner) -> tuple[Case, Result] | None:
    """Return the failing step of `chain` as a standalone case, with its operands from the device, and its result.

    If the step cannot be isolated, add a note to `triage` and return None.
    """
    result, compiled = triage.result, chain.compile()
    outputs = runner.fetch_outputs(compiled) if result.step else []
    if not result.step or not outputs:
        triage.notes.append("The chain was not shrunk: it produced no values, so no step can be isolated.")
        return None
    executed_steps = bind_actual_operands(chain.get_invocations(), compiled.unpack(outputs))
    step_number = result.step.number
    if needs_every_step(result):
        triage.minimized = MinimizedCase(chain, executed_steps[-1], result.examples)
        triage.notes.append("The chain was not shrunk: each step passes in isolation, and `expect` covers them all.")
        return None
    invocation = executed_steps[step_number - 1]
    isolated = isolate_step(chain, invocation)
    padding_values = _read_padding_values(compiled, outputs, step_number - 2) if step_number > 1 else []
    for padding in [isolated.codegen_options.padding, *padding_values]:
        case = replace(isolated, codegen_options=replace(isolated.codegen_options, padding=padding))
        trial = runner.run_case(case)
        if trial.outcome in FAILURE_OUTCOMES and _is_same_failure(result, result, trial):
            if padding is not isolated.codegen_options.padding:
                triage.notes.append(f"Step {step_number - 1} left {padding} in the padding lanes of its result.")
            triage.minimized = MinimizedCase(case, invocation, trial.examples)
            return case, trial
    steps = chain.get_invocations()[:step_number]
    triage.minimized = MinimizedCase(replace(chain, get_invocations=lambda: steps), invocation, result.examples)
    triage.notes.append(f"Step {step_number} passes in isolation, so the preceding steps were kept and not shrunk.")
    return None


def _read_padding_values(compiled: CompiledCase, outputs: Sequence[bytes], step_index: int) -> list[float]:
    """Return distinct values from the padding lanes of the result of step `step_index`, NaN and Inf first."""
    step, target = compiled.steps[step_index], compiled.case.target
    dtype = STORAGE_TYPES[step.program.output.dtype]
    is_padding = np.frombuffer(target.pack(np.zeros(step.program.output.shape, dtype), 1), dtype) == 1
    values = np.unique(widen_to_f64(np.frombuffer(outputs[step_index], dtype)[is_padding]))
    return [float(value) for value in values[np.argsort(np.isfinite(values), kind="stable")][:_MAX_PADDING_VALUES]]


def _try_other_kernels(triage: TriageResult, case: Case, smallest: Case, runner: TrialRunner) -> None:
    op, language = case.get_invocations()[0].op, case.target.language
    built_in_cases = [
        other_case
        for other_case in iter_op_cases(op)
        if (other_case.target, other_case.dtype) == (case.target, case.dtype)
    ]
    for name, kernel in sorted(op.kernels.items(), key=lambda item: item[0] != PORTABLE):
        is_usable = kernel.supports_target(case.target, case.dtype) and language not in kernel.forbidden_in
        if name == case.kernel or not is_usable or (kernel.accumulates_in_dtype and case.dtype == "f32"):
            continue
        if runner.run_case(replace(smallest, kernel=name)).outcome != "pass":
            continue
        full_result = runner.run_case(replace(case, kernel=name))
        if not (is_conclusive(full_result) and _is_acceptable_result(full_result)):
            continue
        passes_all_cases = all(
            _is_acceptable_result(runner.run_case(other_case))
            for other_case in built_in_cases
            if other_case.kernel == name
        )
        (triage.passing_kernels if passes_all_cases else triage.partially_passing_kernels).append(name)


def _is_acceptable_result(result: Result) -> bool:
    is_flush_only = result.outcome == "diverges" and result.causes == [FLUSHED_SUBNORMAL]
    return result.outcome in ("pass", "unsupported") or is_flush_only
