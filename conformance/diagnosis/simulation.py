"""Simulates a step's kernel on the host under device models, and compares the result with the device's output."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from math import ceil, prod
from typing import Any

import numpy as np

from ...backends.ir.arrays import Array, cast_to_dtype
from ...backends.ir.gather import compute_row_indices
from ...backends.ir.interpreter import Interpreter
from ...backends.ir.model import DeviceModel
from ...backends.ir.program_evaluator import ProgramEvaluator
from ...backends.ir.stages import build_stages
from ...backends.ir.tree import Function
from ..cases.compiled import CompiledStep
from ..cases.invocation import OpInvocation
from ..oracle.acceptance import get_acceptance_interval
from ..oracle.comparison import ElementwiseComparison
from .causes import MODELS

_MAX_SAMPLE_TERMS = 2**16  # applies separately to the samples of mismatched and matching outputs
_MAX_LONG_ROW_OUTPUTS = 2**12
# The unit is one node evaluated on one value. These are the costs of reading a value, and of Python's overhead for
# one iteration of a reduction.
_READ_COST, _ITERATION_COST = 20, 2000


class Simulation:
    """Runs the kernel of `step` on the host under any set of device models.

    `invocation` is the step's op invocation or a slice of it, and `indices` are flat indices into its outputs.
    `padded_operands` are the operands as stored on the device, so that reductions include their padding.
    """

    def __init__(
        self,
        step: CompiledStep,
        invocation: OpInvocation,
        indices: Array,
        padded_operands: Sequence[Array] | None = None,
    ) -> None:
        self.program, self.indices = replace(step.program, assumes_zero_padding=bool(padded_operands)), indices
        # Do not store `invocation`: it caches this simulation, and the reference cycle would delay freeing both.
        self._interval = get_acceptance_interval(invocation)
        self._operands, self._global_indices = padded_operands or step.operands, indices + invocation.output_offset
        self._predictions: dict[frozenset[DeviceModel], Array] = {}

    @cached_property
    def replay(self) -> ProgramEvaluator:
        return ProgramEvaluator(self.program, self._operands, self._global_indices)

    @cached_property
    def cost(self) -> float:
        """The approximate cost of one run, in node evaluations."""
        indexing, stages = self.program.indexing, build_stages(self.program)
        if len(stages) > 1:
            fraction = np.unique(compute_row_indices(indexing, self._global_indices)).size / indexing.row_count
        else:
            fraction = self.indices.size / prod(indexing.shape)
        cost = 0.0
        for stage in stages:
            output_count = fraction * prod(stage.program.indexing.shape)
            iteration_count = prod(stage.program.indexing.window)
            node_cost = _count_nodes(stage.program.kernel) + _READ_COST
            cost += node_cost * iteration_count * (output_count + _ITERATION_COST)
        return cost

    def predict(self, models: frozenset[DeviceModel] = frozenset()) -> Array:
        """Return the outputs under `models`, as row 0 of a 2-D array.

        A model with an envelope adds a row per bound, and the device's outputs must lie between the rows.
        """
        if models not in self._predictions:
            ordered = [model for model in MODELS if model in models]
            envelope_sets = [[*ordered, bound_model] for model in ordered for bound_model in model.envelope]
            self._predictions[models] = np.stack([self._run(model_set) for model_set in (ordered, *envelope_sets)])
        return self._predictions[models]

    def find_ieee_matches(self) -> Array:
        return self._interval.contains(self.predict()[0], self.indices)

    def _run(self, models: Sequence[DeviceModel]) -> Array:
        program = self.program
        is_half = program.precision == "f16" or any(model.uses_f16 for model in models)
        result = self.replay.run(Interpreter(models, use_f16=is_half))
        with np.errstate(invalid="ignore"):
            for model in models:
                if model.store_conversion:
                    result = model.store_conversion(result)
            return cast_to_dtype(result, program.output.dtype).astype(np.float64)


@cache
def _count_nodes(kernel: Function) -> int:
    return sum(1 for _ in kernel.iter_nodes())


class Observation:
    """The device's outputs at `indices`. A model must reproduce every mismatch, and predict no other mismatch."""

    def __init__(self, comparison: ElementwiseComparison, indices: Array) -> None:
        invocation = comparison.invocation
        self._interval, self._indices = get_acceptance_interval(invocation), indices
        self.mismatched, self._is_counted = comparison.mismatched[indices], ~comparison.flushed[indices]
        with np.errstate(invalid="ignore"):
            self._actual = comparison.actual[indices].astype(np.float64)
        self._is_nan = np.isnan(self._actual)
        self._abs_tolerance = self._compute_tolerance(invocation) if invocation.op.result == "float" else 0.0

    def _compute_tolerance(self, invocation: OpInvocation) -> Any:
        magnitude = np.where(np.isfinite(self._actual), abs(self._actual), 0)
        tolerance = np.minimum(self._interval.tolerance[self._indices], np.maximum(magnitude, 1))
        # The device's own built-ins differ from numpy's in their last bits.
        tolerance = tolerance + magnitude * (2**-7 if invocation.result_dtype == "f16" else 2**-13)
        tolerance = np.where(self._interval.excluded[self._indices], np.inf, tolerance)
        return np.fmax(np.minimum(tolerance, 1e300), float(np.finfo(invocation.expected.dtype).tiny))

    def match_prediction(self, predicted: Array) -> Array:
        low, high = np.fmin.reduce(predicted), np.fmax.reduce(predicted)
        with np.errstate(invalid="ignore"):
            is_in_range = (self._actual >= low - self._abs_tolerance) & (self._actual <= high + self._abs_tolerance)
        return np.asarray(is_in_range | (self._is_nan & np.isnan(predicted).any(axis=0)))

    def count_unmatched(self, predicted: Array) -> int:
        is_accepted, matched = self._interval.contains(predicted, self._indices), self.match_prediction(predicted)
        unmatched = np.where(self.mismatched, ~matched | is_accepted.all(axis=0), ~matched & ~is_accepted.any(axis=0))
        return int(np.count_nonzero(unmatched & self._is_counted))


def _compute_sample_limit(invocation: OpInvocation) -> int:
    return max(1, _MAX_SAMPLE_TERMS // prod(invocation.indexing.window))


def _sample_indices(failing: Array, passing: Array, limit: int) -> Array:
    """Return evenly spaced flat indices, at most `limit` from each of the masks `failing` and `passing`."""
    groups = [np.flatnonzero(failing), np.flatnonzero(passing)]
    return np.union1d(*(group[:: ceil(group.size / limit) or 1] for group in groups))


def get_sampled_simulation(step: CompiledStep, invocation: OpInvocation, mismatched: Array) -> Simulation:
    """Return a cached simulation of all outputs or, if there are too many, of a mismatched and a matching sample."""
    program, indices = step.program, np.arange(mismatched.size)
    if mismatched.size > _compute_sample_limit(invocation):
        sample = _sample_indices(mismatched, ~mismatched, _compute_sample_limit(invocation))
        if len(build_stages(program)) > 1:  # with several stages, the other outputs of a sampled row are free
            rows = compute_row_indices(invocation.indexing, indices)
            in_sampled_row = np.isin(rows, rows[sample])
            sample = _sample_indices(mismatched & in_sampled_row, ~mismatched & in_sampled_row, _MAX_LONG_ROW_OUTPUTS)
        indices = sample
    key = (Simulation, program.kernel, program.options, program.precision, indices.tobytes())
    return invocation.get_or_compute(key, lambda: Simulation(step, invocation, indices))


def get_covering_simulation(
    step: CompiledStep, invocation: OpInvocation, mask: Array, padded_operands: Sequence[Array] | None = None
) -> Simulation:
    """Return a simulation that covers at least every output in `mask`.

    A sample can suggest a cause, but a verdict needs every output.
    """
    if padded_operands or mask.size > _compute_sample_limit(invocation):
        return Simulation(step, invocation, np.flatnonzero(mask), padded_operands)
    return get_sampled_simulation(step, invocation, mask)
