"""Finds the outputs that depend on a non-finite input. Only those outputs are exempt from the finiteness check."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from ...backends.ir.arrays import Array
from ..cases.invocation import OpInvocation
from ..shaders.launch_case import LaunchCase
from ..shaders.plan import LaunchInputs
from .probes.event_search import get_probed_shader
from .probes.events import ProbeEvent
from .probes.probed_shader import ProbeControls
from .rerunner import CaseRerunner, are_equal_or_nan

Predicate = Callable[[Array], Array]
Substitute = Callable[[Array], float]  # returns a finite replacement, given the finite elements of the input

_SUBSTITUTES: list[Substitute] = [
    lambda finite: 1.0,
    lambda finite: finite.max() if finite.size else 2.0,
    lambda finite: finite.min() if finite.size else 0.0,
    lambda finite: 0.5,
    lambda finite: -0.75,
    lambda finite: 1e4,
    lambda finite: -1e4,
]
_REPAIR_GENERATED_VALUES = ProbeControls(watched=ProbeEvent.NAN_GENERATED | ProbeEvent.INF_GENERATED, invocation=-1)


def has_exempt_outputs(invocations: Sequence[OpInvocation]) -> bool:
    return any(
        invocation.op.result == "finite" and not np.isfinite(invocation.operands[0]).all() for invocation in invocations
    )


def narrow_exemptions(rerunner: CaseRerunner, original_values: Sequence[Array]) -> LaunchCase:
    """Return the case of `rerunner`, with each output exempted only by the inputs that it depends on.

    An output depends on the non-finite inputs if it changes when finite values replace them. An Inf output must become
    finite to count as changed.
    """
    case = rerunner.compiled.case
    assert isinstance(case, LaunchCase)
    invocations = list(case.get_invocations())
    launch_indices = [
        launch_index for launch_index, invocation in enumerate(invocations) if has_exempt_outputs([invocation])
    ]
    affected_case = case.with_launches([case.get_launch_inputs()[launch_index] for launch_index in launch_indices])
    actual = np.concatenate([original_values[launch_index] for launch_index in launch_indices])
    exemptions = np.concatenate([invocations[launch_index].operands[0].reshape(-1) for launch_index in launch_indices])

    narrowed = np.where(_find_dependents(rerunner, affected_case, actual, _is_non_finite), exemptions, 0)
    if (
        case.plan.bindings.op.result == "finite"
        and np.isnan(narrowed).any()
        and any(_list_infinite_inputs(affected_case))
    ):
        depends_on_nan = _find_dependents(rerunner, affected_case, actual, np.isnan)
        narrowed = np.where(np.isnan(narrowed) & ~depends_on_nan, inf, narrowed)
    newly_failing = _is_exempt(actual, exemptions) & ~_is_exempt(actual, narrowed)
    if newly_failing.any():
        narrowed = np.where(newly_failing & _find_propagated(rerunner, affected_case, actual), exemptions, narrowed)

    offset = 0
    for launch_index in launch_indices:
        shape, size = invocations[launch_index].indexing.shape, original_values[launch_index].size
        launch_exemptions = narrowed[offset : offset + size].astype(np.float32).reshape(shape)
        invocations[launch_index] = replace(invocations[launch_index], operands=(launch_exemptions,))
        offset += size
    return replace(case, get_invocations=lambda: tuple(invocations))


def _is_non_finite(values: Array) -> Array:
    return np.asarray(~np.isfinite(values))


def _is_exempt(actual: Array, exemptions: Array) -> Array:
    return np.asarray(np.isnan(exemptions) | np.isfinite(actual) | (np.isinf(actual) & np.isinf(exemptions)))


def _list_infinite_inputs(case: LaunchCase) -> Iterator[str]:
    for values in case.get_launch_inputs():
        yield from (name for name in case.plan.list_propagating_inputs(values) if np.isinf(values[name]).any())


def _find_dependents(rerunner: CaseRerunner, case: LaunchCase, actual: Array, is_replaced: Predicate) -> Array:
    is_changed = np.zeros(actual.shape, bool)
    for substitute in _SUBSTITUTES:
        trial_rerunner = rerunner.with_case(_substitute_inputs(case, is_replaced, substitute))
        values = np.concatenate(trial_rerunner.run_and_unpack(trial_rerunner.job))
        is_changed |= np.where(np.isinf(actual), np.isfinite(values), ~are_equal_or_nan(values, actual))
        if is_changed.all():
            break
    return is_changed


def _find_propagated(rerunner: CaseRerunner, case: LaunchCase, actual: Array) -> Array:
    """Return a mask of the outputs that propagate a NaN or Inf from an input.

    This covers code for which every substitute is out of domain. With each generated NaN and Inf repaired, such an
    output is non-finite on the original inputs, and not on the substituted ones.
    """

    def is_class_preserved(trial_case: LaunchCase) -> Array:
        trial_rerunner = rerunner.with_case(trial_case)
        job = get_probed_shader(trial_rerunner.instrumenter).build_job(trial_rerunner.job, _REPAIR_GENERATED_VALUES)
        repaired = np.concatenate(trial_rerunner.run_and_unpack(job))
        return np.asarray(np.where(np.isnan(actual), np.isnan(repaired), _is_non_finite(repaired)))

    return np.asarray(
        is_class_preserved(case) & ~is_class_preserved(_substitute_inputs(case, _is_non_finite, _SUBSTITUTES[0]))
    )


def _substitute_inputs(case: LaunchCase, is_replaced: Predicate, substitute: Substitute) -> LaunchCase:
    def substitute_launch(values: LaunchInputs) -> LaunchInputs:
        arrays = {name: np.asarray(values[name]) for name in case.plan.list_propagating_inputs(values)}
        return values | {
            name: np.where(is_replaced(array), array.dtype.type(substitute(array[np.isfinite(array)])), array)
            for name, array in arrays.items()
        }

    launches = list(map(substitute_launch, case.get_launch_inputs()))
    return replace(case, get_launch_inputs=lambda: launches)
