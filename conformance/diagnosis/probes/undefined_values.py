"""Finds outputs that match a finite reference value but depend on an undefined value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....backends.ir.arrays import Array, is_subnormal
from ....backends.shader.frontend.syntax import Node
from ....backends.shader.transform.instrumenter import ShaderInstrumenter
from ....backends.shader.transform.operations import Operation, iter_operations
from ....backends.shader.types import Numeric
from ...cases.invocation import OpInvocation
from ...oracle.acceptance import get_acceptance_interval
from ...oracle.finite import check_all_inputs
from ..rerunner import CaseRerunner, RerunError, are_equal_or_nan
from .event_search import EventSearch, get_probed_shader
from .events import DOMAIN_ERROR_PREDICATES, ProbeEvent
from .loop_limit import has_exceeded_loop_limit
from .probed_shader import ProbeControls, ProbedShader, ProbeRecord

# Both runs replace each undefined value with NaN and stop built-ins from dropping it. The second run also inverts
# comparisons with NaN.
_POISON_CONTROLS = [
    ProbeControls(ProbeEvent.UNDEFINED | ProbeEvent.NAN_DROPPED),
    ProbeControls(ProbeEvent.UNDEFINED | ProbeEvent.NAN_DROPPED | ProbeEvent.NAN_COMPARED),
]
_DEVICE_DEPENDENT_NAN_OPS = ("tanh", "atan2", "inverse")  # for finite operands


def find_undefined_dependencies(rerunner: CaseRerunner) -> list[Array]:
    """Return, for each launch, a mask of the outputs that depend on an undefined value, or [] if none does.

    An explicit NaN test handles the injected NaN, so its output is correct in both runs.
    """
    operations = list(iter_operations(rerunner.instrumenter))
    if any(map(_can_be_undefined, operations)):
        probed = get_probed_shader(rerunner.instrumenter)
        masks = _find_poisoned_outputs(rerunner, probed)
        if any(mask.any() for mask in masks):
            return masks
        if has_exceeded_loop_limit(rerunner, probed):
            raise RerunError(
                "the driver abandoned a loop in the instrumented shader. Use shorter loops or another device."
            )
    _require_instrumented(rerunner.instrumenter, {operation.node for operation in operations})
    return []


def _require_instrumented(instrumenter: ShaderInstrumenter, instrumented: set[Node]) -> None:
    """Raise RerunError if an operation with a restricted domain is not in `instrumented`.

    An operation has no probe if a type is unknown, its assignment target has side effects, or it is outside a function.
    """
    for node in instrumenter.iter_user_nodes():
        name, operands = (node.first.text, node.children[1:]) if node.kind == "call" else ("", node.children)
        if node.kind in ("binary", "assign"):
            name = node.operator.removesuffix("=")
        if node in instrumented or node.is_constant or not operands or not _has_restricted_domain(name, operands[-1]):
            continue
        is_user_function = node.kind == "call" and node.children[0].symbol
        is_integer = any(
            isinstance(operand.type, Numeric) and operand.type.scalar in ("i32", "u32") for operand in operands
        )
        if not is_user_function and not is_integer:
            span = instrumenter.compute_span(node)
            line, column = span.source.locate_offset(span.start)
            raise RerunError(f"`{name}` at {span.source.name}:{line}:{column} cannot be instrumented.")


def _find_poisoned_outputs(rerunner: CaseRerunner, probed: ProbedShader) -> list[Array]:
    first_run, second_run = (
        rerunner.run_and_unpack(probed.build_job(rerunner.job, controls)) for controls in _POISON_CONTROLS
    )
    candidates = list(map(_find_candidates, rerunner.invocations, first_run, second_run))
    if not any(mask.any() for mask in candidates):
        return []
    # Exclude NaNs caused by overflow, which are not undefined values: they persist when all of those are repaired.
    repaired_runs = (
        rerunner.run_and_unpack(probed.build_job(rerunner.job, _build_repair_controls(controls)))
        for controls in _POISON_CONTROLS
    )
    return [
        mask & ~(are_equal_or_nan(first_values, first_repaired) & are_equal_or_nan(second_values, second_repaired))
        for mask, first_values, second_values, first_repaired, second_repaired in zip(
            candidates, first_run, second_run, *repaired_runs, strict=True
        )
    ]


def find_undefined_event(rerunner: CaseRerunner, flat_index: int) -> Sequence[ProbeRecord]:
    records = (
        EventSearch(rerunner, flat_index, controls).find_event(ProbeEvent.UNDEFINED) for controls in _POISON_CONTROLS
    )
    return [record] if (record := next(filter(None, records), None)) else []


def _build_repair_controls(controls: ProbeControls) -> ProbeControls:
    return replace(controls, watched=ProbeEvent.UNDEFINED, invocation=-1)


def _can_be_undefined(operation: Operation) -> bool:
    return _has_restricted_domain(operation.signature.name, operation.operands[-1])


def _has_restricted_domain(name: str, last_operand: Node) -> bool:
    if name in ("/", "%", "mod") and last_operand.value is not None:
        return not np.all(last_operand.value)
    return name in DOMAIN_ERROR_PREDICATES or name in _DEVICE_DEPENDENT_NAN_OPS


def _find_candidates(invocation: OpInvocation, first_values: Array, second_values: Array) -> Array:
    interval = get_acceptance_interval(invocation)
    candidates = ~interval.contains(first_values) | ~are_equal_or_nan(first_values, second_values)
    if candidates.any():
        candidates &= np.isfinite(invocation.expected) & ~interval.accepts_nan
    if candidates.any() and invocation.op.result != "finite":  # for a "finite" op, an Inf input does not permit a NaN
        candidates[candidates] = check_all_inputs(_is_normal_or_zero, invocation, np.flatnonzero(candidates))
    return np.asarray(candidates)


def _is_normal_or_zero(values: Array) -> Array:
    """Return a mask that excludes NaN, Inf and subnormals. A device may flush subnormals, with any consequence."""
    return np.isfinite(values) & ~is_subnormal(values) if values.dtype.kind == "f" else np.ones(values.shape, bool)
