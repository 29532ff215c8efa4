"""Searches for the causes of a mismatch.

A cause is reported only if its device model, simulated on the host, reproduces the device's output.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import NamedTuple

from ...backends.ir.arrays import Array
from ...backends.ir.model import DeviceModel
from ...backends.ir.tree import Function
from ...backends.job import Language
from ...reports.records import KERNEL_LOGIC_ERROR, PADDING_LEAK, UNEXPLAINED
from ..cases.compiled import CompiledStep
from ..oracle.comparison import ElementwiseComparison
from .causes import CAUSE_BY_MODEL, MODELS
from .simulation import Observation, Simulation, get_sampled_simulation

_MAX_MODELS = 5
_SEARCH_COST_BUDGET = 2**31  # total `Simulation.cost` of one search: a few seconds


class SearchBudgetExceededError(Exception):
    """The simulations of one search exceeded _SEARCH_COST_BUDGET."""


class ModelFit(NamedTuple):
    causes: list[str]
    models: frozenset[DeviceModel] = frozenset()


def find_causes(
    step: CompiledStep, language: Language, comparison: ElementwiseComparison, padded_operands: Sequence[Array] | None
) -> ModelFit:
    simulation = get_sampled_simulation(step, comparison.invocation, comparison.mismatched)
    observation = Observation(comparison, simulation.indices)
    if not padded_operands:
        fit = _fit_causes(simulation, observation, language)
        return fit if fit and fit.causes else ModelFit([UNEXPLAINED])
    with suppress(SearchBudgetExceededError):
        if (fit := _fit_causes(simulation, observation, language)) and fit.causes:
            return fit
    padded_fit = _fit_causes(
        Simulation(step, comparison.invocation, simulation.indices, padded_operands), observation, language
    )
    if padded_fit is None:
        return ModelFit([UNEXPLAINED])
    return ModelFit(
        [PADDING_LEAK, *(cause for cause in padded_fit.causes if cause != KERNEL_LOGIC_ERROR)], padded_fit.models
    )


def _fit_causes(simulation: Simulation, observation: Observation, language: Language) -> ModelFit | None:
    models = _search_models(simulation, observation, language)
    if models is None:
        return None
    causes = list(dict.fromkeys(cause.name for model, cause in CAUSE_BY_MODEL.items() if model in models))
    fails_under_ieee = ~simulation.find_ieee_matches() & observation.match_prediction(simulation.predict())
    if (observation.mismatched & fails_under_ieee).any():
        causes.append(KERNEL_LOGIC_ERROR)
    return ModelFit(causes, models)


@cache
def _collect_float_ops(kernel: Function) -> frozenset[str]:
    return frozenset(node.op for node in kernel.iter_nodes() if node.args and node.args[-1].type == "float")


def _search_models(
    simulation: Simulation, observation: Observation, language: Language
) -> frozenset[DeviceModel] | None:
    """Return a small set of models that together reproduce `observation`, or None if none is found.

    The search is greedy, because a driver's deviations are mostly additive. It adds one model at a time, and tries
    pairs only if no single model helps.
    """
    program, tried_sets = simulation.program, set[frozenset[DeviceModel]]()
    float_ops = _collect_float_ops(program.kernel) | (
        _collect_float_ops(program.first_kernel) if program.first_kernel else set()
    )
    candidates = [model for model in MODELS if model.is_applicable(float_ops, program, language)]

    def count_unmatched(models: frozenset[DeviceModel]) -> int:
        tried_sets.add(models)
        if len(tried_sets) * simulation.cost > _SEARCH_COST_BUDGET:
            raise SearchBudgetExceededError
        return observation.count_unmatched(simulation.predict(models))

    def find_best_addition(additions: Sequence[tuple[DeviceModel, ...]]) -> tuple[int, frozenset[DeviceModel]]:
        best = (unmatched_count, selected)
        for added in additions:
            kept = (model for model in selected if not any(map(model.has_conflict_with, added)))
            trial = frozenset([*kept, *added])
            trial_count = count_unmatched(trial)
            if trial_count < best[0]:
                best = (trial_count, trial)
            if not trial_count:
                break
        return best

    selected: frozenset[DeviceModel] = frozenset()
    unmatched_count = count_unmatched(selected)
    while unmatched_count:
        unused_models = [model for model in candidates if model not in selected]
        best = find_best_addition([(model,) for model in unused_models])
        if best[0] == unmatched_count:
            best = find_best_addition(
                [pair for pair in combinations(unused_models, 2) if not pair[0].has_conflict_with(pair[1])]
            )
        if best[0] == unmatched_count or len(best[1]) > _MAX_MODELS:
            return None
        unmatched_count, selected = best
    for model in MODELS:
        if model in selected and len(selected) > 1 and not count_unmatched(selected - {model}):
            selected -= {model}
    return selected
