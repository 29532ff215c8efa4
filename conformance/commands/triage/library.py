"""Triage of a library case. Every trial runs through the library, because nanproof does not model its shaders."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ....backends.drivers.pool import DeviceLostError
from ....backends.errors import InputError
from ....backends.libraries.job import LibraryReply
from ....reports.formatting import format_device_label
from ....reports.records import ABORTED_OUTCOMES, CHAIN, Example, Report, Result
from ...cases.case import Case
from ...cases.invocation import OpInvocation, create_chain_invocations, resolve_last_step
from ...cases.library import LibraryCase
from ...diagnosis.causes import CAUSE_TEXTS
from ...inputs.chains import Step
from ...oracle.chain import bind_actual_operands
from ...runner.devices import DeviceHandle
from ...runner.library_results import build_library_result, collect_library_shaders, extract_step_outputs
from ...search.shrink import BaseShrinker, Shrinker, collect_attrs, get_inputs, with_invocation
from .investigation import MinimizedCase, TriageResult, needs_every_step

_SMALL_SIZES = (1, 2, 3, 4, 5)


def triage_library(case: LibraryCase, device: DeviceHandle, result: Result) -> TriageResult:
    """Minimize `case`, which failed on `device` with `result`."""
    original_case = MinimizedCase(case, resolve_last_step(case.get_invocations()), result.examples)
    triage = TriageResult(device.device, result, CAUSE_TEXTS, original_case, is_rerun=True)
    if result.outcome in ABORTED_OUTCOMES:
        triage.notes.append("The case was not shrunk, because every trial could crash the library or time out.")
        return triage
    test = _InterestingnessTest(device, result)
    try:
        if not test.reproduces_failure(case):
            triage.notes.append("The failure is flaky: the case failed once, and not when rerun.")
        elif needs_every_step(result):
            triage.notes.append(
                "The chain was not shrunk: each step passes in isolation, and `expect` covers them all."
            )
        else:
            _shrink_library_case(triage, test)
    except DeviceLostError as error:
        triage.notes.append(f"Triage stopped early: {format_device_label(triage.device)} was lost: {error}")
    if test.case:
        triage.minimized = MinimizedCase(test.case, test.steps[-1], test.examples)
        triage.shaders = test.shaders
    return triage


def triage_recorded_library(report: Report, result: Result, case: Case | None, reason: str) -> TriageResult:
    """Triage `result` from `report` without a device. `reason` says why the case was not rerun.

    The case is not shrunk: a library's failure may depend on neighboring values, and no trial can be run.
    """
    triage = TriageResult(report.device, result, report.causes | CAUSE_TEXTS)
    triage.shaders = [report.shaders[key] for key in result.shaders if key in report.shaders]
    triage.notes.append(f"Nothing was rerun or shrunk, because {reason}. The values and the cause are from the report.")
    if not isinstance(case, LibraryCase):
        triage.notes.append(f"No reproducer was generated: it needs {result.suite}. Pass it with another --from.")
    elif case.prepare().fingerprint != result.fingerprint or not result.fingerprint:
        triage.notes.append("No reproducer was generated: the case's inputs or calls have changed since the report.")
    else:
        steps = case.get_invocations()[: max(1, result.step.number)] if result.step else case.get_invocations()
        triage.minimized = MinimizedCase(_with_steps(case, steps), resolve_last_step(steps), result.examples)
    return triage


class _InterestingnessTest:
    """Runs candidate cases, and keeps the latest one with the original outcome, cause and mismatch class."""

    def __init__(self, device: DeviceHandle, result: Result) -> None:
        self._device, self._original = device, result
        # Prefer a mismatch of class (NaN, Inf or finite), so that shrinking cannot replace it with a precision error.
        self._mismatch_class = max(
            map(_classify_example, result.examples), key=lambda classes: classes[0] != classes[1], default=None
        )
        self.case: LibraryCase | None = None
        self.steps: Sequence[OpInvocation] = ()  # with the operands that each step received on the device
        self.examples: list[Example] = []
        self.shaders: list[str] = []

    def reproduces_failure(self, case: Case) -> bool:
        assert isinstance(case, LibraryCase)
        compiled, original = case.prepare(), self._original
        reply = self._device.submit(compiled)()
        trial = build_library_result(compiled, reply)
        examples = [example for example in trial.examples if _classify_example(example) == self._mismatch_class]
        if (trial.outcome, trial.causes[:1]) != (original.outcome, original.causes[:1]) or (
            self._mismatch_class and not examples
        ):
            return False
        steps = compiled.invocations
        if isinstance(reply, LibraryReply) and trial.checked:
            steps = bind_actual_operands(steps, extract_step_outputs(compiled, reply.results))
        if trial.step and not needs_every_step(trial):
            steps = steps[: trial.step.number]
        self.case, self.steps = _with_steps(case, case.get_invocations()[: len(steps)]), steps
        self.examples, self.shaders = examples, list(collect_library_shaders(reply).values())
        return True


def _classify_example(example: Example) -> tuple[str, ...]:
    return tuple(text if text.endswith(("nan", "inf")) else "" for text in (example.expected, example.actual))


def _with_steps(case: LibraryCase, steps: Sequence[OpInvocation]) -> LibraryCase:
    return replace(case, get_invocations=lambda: tuple(steps))


def _shrink_library_case(triage: TriageResult, test: _InterestingnessTest) -> None:
    assert test.case
    last_step, step_number = test.steps[-1], len(test.steps)
    shrinker: BaseShrinker
    if test.case.op == CHAIN and not test.reproduces_failure(
        with_invocation(replace(test.case, op=last_step.op.name), last_step)
    ):
        triage.notes.append(f"Step {step_number} passes in isolation, and fails only after the preceding steps.")
        shrinker = _ChainShrinker(test.case, test.reproduces_failure)
        shrinker.shrink()
    else:
        shrinker = Shrinker(test.case, test.reproduces_failure)
        shrinker.shrink([example.at for example in test.examples])
        shrinker.simplify()
    if shrinker.exceeded_limit:
        triage.notes.append(f"Shrinking stopped at its limit of {shrinker.exceeded_limit}.")


class _ChainShrinker(BaseShrinker):
    """Truncates all equal-sized axes together across every step, then replaces the finite inputs with 1."""

    def shrink(self) -> None:
        axis_sizes = {size for step in self._iter_steps() for x in step.inputs for size in x.shape}
        for size in sorted(axis_sizes, reverse=True):
            for new_size in _SMALL_SIZES[: size - 1]:
                if self._try_steps([_truncate_axes(step, size, new_size) for step in self._iter_steps()]):
                    break
        self._try_steps(list(map(_replace_finite_with_ones, self._iter_steps())))

    def _iter_steps(self) -> Iterator[Step]:
        for index, invocation in enumerate(self.case.get_invocations()):
            yield Step(invocation.op.name, get_inputs(invocation)[1 if index else 0 :], collect_attrs(invocation))

    def _try_steps(self, steps: Sequence[Step]) -> bool:
        with suppress(InputError):
            invocations = create_chain_invocations(steps, self.case.dtype)
            return self._try_case(replace(self.case, get_invocations=lambda: invocations))
        return False


def _truncate_axes(step: Step, size: int, new_size: int) -> Step:
    inputs = [x[(*(slice(new_size if length == size else None) for length in x.shape), ...)] for x in step.inputs]
    return replace(step, inputs=inputs)


def _replace_finite_with_ones(step: Step) -> Step:
    return replace(step, inputs=[np.where(np.isfinite(x), 1, x) for x in step.inputs])
