"""Triage without a device, using only the values recorded in a report."""

from collections.abc import Mapping
from dataclasses import replace
from math import nan, prod

import msgspec
import numpy as np

from ....backends.codegen.layout import TARGETS
from ....backends.errors import InputError
from ....backends.ir.arrays import NUMPY_TYPES, Array, Dtype, as_bits, cast_to_dtype
from ....backends.ir.gather import split_into_batches
from ....reports.records import CHAIN, NOT_ANALYZED, PADDING_LEAK, UNEXPLAINED, Example, Report, Result
from ....reports.render.overview import AlternativeKernels
from ...cases.case import Case
from ...cases.invocation import OpInvocation, create_invocation, resolve_last_step
from ...diagnosis.causes import CAUSE_TEXTS
from ...ops.table import OPS
from ...oracle.acceptance import get_acceptance_interval
from ...oracle.examples import build_examples
from ...search.shrink import Shrinker, replace_operands, with_invocation
from .investigation import MinimizedCase, TriageResult, isolate_step, needs_every_step

_MAX_TERMS_COMPARED = 2**22  # per trial; reaching the limit only makes shrinking less effective


def triage_recorded(report: Report, result: Result, case: Case | None, reason: str) -> TriageResult:
    """Triage `result` from `report` without running it.

    `case` is the local case with the same id, if any. `reason` says why the case was not rerun on the device.
    """
    triage = TriageResult(
        report.device,
        result,
        report.causes | CAUSE_TEXTS,
        passing_kernels=AlternativeKernels(report).list_passing_kernels(result),
    )
    triage.notes.append(f"Nothing was rerun, because {reason}. The values and the cause are from the report.")
    try:
        triage.minimized = _minimize_recorded_case(triage, case)
    except (InputError, LookupError, ValueError, OverflowError):  # the recorded values fit no valid case
        triage.minimized = None
    if triage.minimized is None:
        triage.shaders = [report.shaders[key] for key in result.shaders if key in report.shaders]
        source = "this version of nanproof has different inputs" if case else f"{result.suite} is not available"
        triage.notes.append(f"No reproducer was generated, because {source}. Pass the case file with another --from.")
    else:
        triage.notes.append(
            "The reproducer has not been run on that device, and only the kernels in the report were compared. "
            "Run triage on that machine to verify it, compare every kernel, and possibly find a smaller input."
        )
        if result.step:
            triage.passing_kernels = _list_passing_step_kernels(report, result, triage.minimized.case)
        triage.annotate_origin()
    return triage


def _list_passing_step_kernels(report: Report, chain: Result, step: Case) -> list[str]:
    """Return the names of the kernels that pass the whole `chain` and that the op of `step` also has."""
    return [
        name
        for name in AlternativeKernels(report).list_passing_kernels(chain)
        if name in step.get_invocations()[0].op.kernels
    ]


def _minimize_recorded_case(triage: TriageResult, case: Case | None) -> MinimizedCase | None:
    result = triage.result
    if case and result.fingerprint and result.fingerprint != case.compile().fingerprint:
        triage.notes.append("The case's inputs or shader have changed since the report was written.")
    if result.wrong and not result.examples:
        triage.notes.append("The values outside the case's shape are not recorded, so a reproducer needs the device.")
        return None
    if not result.examples:
        return MinimizedCase(case, case.get_invocations()[-1], []) if case else None
    example = result.examples[0]
    if case is None:
        return _rebuild_from_bits(_build_placeholder_case(result), example) if result.op in OPS else None
    if not case.uses_generated_shader:
        isolated, index = case.isolate_output(*case.locate_example(example))
        output_index = np.unravel_index(index, isolated.get_invocations()[0].indexing.shape)
        return MinimizedCase(
            isolated, isolated.get_invocations()[0], [msgspec.structs.replace(example, at=list(map(int, output_index)))]
        )
    if needs_every_step(result):
        return MinimizedCase(case, resolve_last_step(case.get_invocations()), result.examples)
    if case.op == CHAIN:
        case = _isolate_failing_step(triage, case)
    invocation = case.get_invocations()[0]
    is_explained = bool(result.causes) and not {UNEXPLAINED, NOT_ANALYZED} & set(result.causes)
    matches_recording = _matches_recorded_example(invocation, example)
    if invocation.op.elementwise and (is_explained or not matches_recording):
        return _rebuild_from_bits(case, example)
    if not matches_recording and not result.step:
        return None
    if not is_explained:  # the failure may depend on neighboring values, so do not shrink
        return MinimizedCase(case, invocation, result.examples)
    dependencies = _OutputDependencies(invocation, invocation.flatten_index(example.at))
    shrinker = Shrinker(case, lambda trial: dependencies.find_matching_output(trial.get_invocations()[0]) is not None)
    shrinker.shrink([])
    if shrinker.case is case:
        return MinimizedCase(case, invocation, [example])
    output_index = np.unravel_index(
        dependencies.find_matching_output(shrinker.invocation) or 0, shrinker.invocation.indexing.shape
    )
    return MinimizedCase(
        shrinker.case, shrinker.invocation, [msgspec.structs.replace(example, at=list(map(int, output_index)))]
    )


def _build_placeholder_case(result: Result) -> Case:
    """Return a one-element case for `result`, whose case file is unavailable.

    Cases from case files always have the default codegen options.
    """
    op = OPS[result.op]
    dtype: Dtype = "f16" if result.dtype == "f16" else "f32"
    if not op.elementwise or result.kernel not in op.kernels:
        raise LookupError(result.id)
    invocation = create_invocation(op, [np.zeros(1, NUMPY_TYPES[dtype])] * len(op.operands), {}, dtype)
    return Case(op.name, result.kernel, TARGETS[result.target], dtype, result.scenario, lambda: (invocation,))


def _isolate_failing_step(triage: TriageResult, chain: Case) -> Case:
    step = triage.result.step
    if not step or step.number < 1:
        raise LookupError(chain.id)
    invocations = chain.get_invocations()[: step.number]
    case, has_previous_step = isolate_step(chain, resolve_last_step(invocations)), len(invocations) > 1
    if has_previous_step:
        triage.notes.append(f"The result of step {step.number - 1} is not recorded, so numpy's result is used.")
    if has_previous_step and PADDING_LEAK in triage.result.causes:
        triage.notes.append("The values of the padding lanes are not recorded, so NaN is used.")
        case = replace(case, codegen_options=replace(case.codegen_options, padding=nan))
    return case


def _matches_recorded_example(invocation: OpInvocation, example: Example) -> bool:
    try:
        (recomputed,) = build_examples(invocation, invocation.expected, [invocation.flatten_index(example.at)])
    except ValueError:
        return False
    return recomputed.expected == example.expected and all(
        example.bits.get(name) == recomputed.bits.get(name) for name in recomputed.inputs
    )


def _rebuild_from_bits(case: Case, example: Example) -> MinimizedCase:
    """Return a one-element version of the elementwise `case`, with the input bit patterns of `example`."""
    original = case.get_invocations()[0]

    def decode_value(name: str, template: Array) -> Array:
        if name in original.op.flags:
            return np.array([example.inputs[name] == "true"], template.dtype)
        return np.array([int(example.bits[name], 16)], f"u{template.itemsize}").view(template.dtype)

    operands = [
        decode_value(name, operand).reshape((1,) if operand.ndim else ())
        for name, operand in zip(original.op.operands, original.operands, strict=True)
    ]
    invocation = replace_operands(original, operands)
    expected = decode_value("expected", cast_to_dtype(invocation.expected, invocation.result_dtype))
    if not get_acceptance_interval(invocation).contains(expected).all():
        invocation = replace(invocation, expect=expected.reshape(invocation.indexing.shape))
    output_index = [0] * len(invocation.indexing.shape)
    return MinimizedCase(
        with_invocation(case, invocation), invocation, [msgspec.structs.replace(example, at=output_index)]
    )


class _OutputDependencies:
    """The input values that one output reads.

    The device model of a cause predicts the same incorrect result for every output that reads the same values.
    """

    def __init__(self, invocation: OpInvocation, index: int) -> None:
        self._window, self._expected = invocation.indexing.window, invocation.expected[index : index + 1]
        inputs = invocation.gather_operands(np.array([index]))
        self._values, self._terms = inputs.read_values(), inputs.read_terms()
        if invocation.op.result != "index":
            self._terms.pop("index", None)

    def find_matching_output(self, invocation: OpInvocation) -> int | None:
        if invocation.indexing.window != self._window:
            return None
        outputs = np.flatnonzero(get_acceptance_interval(invocation).contains(self._expected))
        outputs = outputs[_compare_bitwise(self._values, invocation.gather_operands(outputs).read_values(), outputs)]
        for chunk in split_into_batches(invocation.indexing, outputs[: _MAX_TERMS_COMPARED // prod(self._window)]):
            matches = chunk[_compare_bitwise(self._terms, invocation.gather_operands(chunk).read_terms(), chunk)]
            if matches.size:
                return int(matches[0])
        return None


def _compare_bitwise(expected: Mapping[str, Array], actual: Mapping[str, Array], outputs: Array) -> Array:
    """Return a mask over `outputs` that is true where every array of `actual` is bitwise equal to `expected`."""
    is_same = np.ones(outputs.shape, bool)
    for name, array in expected.items():
        is_same &= np.atleast_2d(as_bits(array) == as_bits(actual[name])).all(axis=0)
    return is_same
