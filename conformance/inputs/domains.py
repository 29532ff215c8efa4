"""Input domains: the values that one input of a user's shader may take.

Generators return an array of rows, where each row is one value with the input's shape.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import frexp, prod
from typing import Any, override

import numpy as np

from ...backends.ir.arrays import Array, Shape, is_subnormal
from .seeded_random import SeededRandom

_MAX_CORNER_COMPONENTS = 4  # up to this many components, every combination of their bounds is generated


@dataclass(frozen=True, eq=False)
class InputDomain(ABC):
    dtype: type[np.generic]
    shape: Shape

    @abstractmethod
    def get_endpoints(self) -> Array:
        """Return the few highest-priority values, such as the bounds of an interval."""

    def get_boundary_values(self) -> Array:
        """Return the endpoints and the other values that commonly expose bugs."""
        return self.get_endpoints()

    def sample_boundary_values(self, random: SeededRandom, count: int) -> Array:
        return np.where(
            _reshape_row_mask(random.sample_integers(2, count), self.shape),
            random.sample_rows(self.get_endpoints(), count),
            random.sample_rows(self.get_boundary_values(), count),
        )

    def sample_values(self, random: SeededRandom, count: int) -> Array:
        return random.sample_rows(self.get_boundary_values(), count)

    def get_nearest_values(self, numbers: Sequence[float]) -> Array:
        """Return one row for each of `numbers`: the nearest value in an interval, or else the first endpoint."""
        return self.get_endpoints()[:1].repeat(len(numbers), axis=0)

    def contains_rows(self, rows: Array) -> Array:
        """Return a mask of the `rows` that are known to be in the domain."""
        return np.zeros(len(rows), bool)

    @property
    def is_fixed(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class EnumeratedDomain(InputDomain):
    rows: Array

    def get_endpoints(self) -> Array:
        return self.rows

    @property
    @override
    def is_fixed(self) -> bool:
        return len(self.rows) == 1


@dataclass(frozen=True, eq=False)
class IntervalDomain(InputDomain):
    """An interval for each component. A component whose bounds are equal is fixed, and may be NaN."""

    low: Array
    high: Array
    constants: Sequence[float] = ()  # numeric constants in the user's shader

    @property
    @override
    def is_fixed(self) -> bool:
        return not (self.low < self.high).any()

    @override
    def contains_rows(self, rows: Array) -> Array:
        return np.asarray(((rows >= self.low) & (rows <= self.high)).all(axis=tuple(range(1, rows.ndim))))

    def _clamp_values(self, values: Array) -> Array:
        """Return the values of `dtype` in low..high that are nearest to `values`, avoiding subnormals."""
        with np.errstate(over="ignore", invalid="ignore"):
            clamped = np.clip(values, self.low, self.high)
            if np.dtype(self.dtype).kind != "f":
                return np.asarray(np.round(clamped).astype(self.dtype))
            clamped = clamped.astype(self.dtype)
        subnormal_mask = is_subnormal(clamped) & (self.low < self.high)
        if subnormal_mask.any():
            smallest_normal = np.copysign(float(np.finfo(clamped.dtype).tiny), clamped)
            replacement = np.where((self.low <= 0) & (self.high >= 0), 0, smallest_normal)
            clamped = np.where(subnormal_mask, replacement, clamped).astype(self.dtype)
        return np.asarray(clamped)

    def _broadcast_and_clamp(self, values: Sequence[Any]) -> Array:
        return self._clamp_values(np.array([np.broadcast_to(value, self.shape) for value in values], np.float64))

    @override
    def get_nearest_values(self, numbers: Sequence[float]) -> Array:
        return self._broadcast_and_clamp(numbers)

    def get_endpoints(self) -> Array:
        """Return 0 (clamped), `low` and `high`, and for a vector also each bound in one component at a time."""
        base_rows = self._broadcast_and_clamp([0, self.low, self.high])
        component_count = prod(self.shape)
        if component_count == 1:
            return deduplicate_rows(base_rows)
        component_masks = np.eye(component_count, dtype=bool)[:64].reshape(-1, *self.shape)
        axis_rows = [np.where(component_masks, endpoint, base_rows[0]) for endpoint in base_rows[1:]]
        return deduplicate_rows(np.concatenate([base_rows, *axis_rows]))

    def _get_special_values(self) -> Array:
        numbers = [sign * number for number in (1, 0.5, 2, *self.constants) for sign in (1, -1)]
        with np.errstate(invalid="ignore"):
            midpoint = np.nan_to_num((self.low + self.high) / 2)
        values = self._broadcast_and_clamp([0, self.low, self.high, midpoint, *numbers]).astype(np.float64)
        if np.dtype(self.dtype).kind != "f":
            return deduplicate_rows(self._clamp_values(np.concatenate([values, values - 1, values + 1])))
        stored = values.astype(self.dtype)
        info = np.finfo(stored.dtype)
        with np.errstate(over="ignore"):
            neighbors = [np.nextafter(stored, np.array(direction, self.dtype)) for direction in (-np.inf, np.inf)]
        # Near zero: the smallest normal, a value whose square underflows, and a value that 1 + x absorbs.
        small_values = [
            sign * magnitude
            for magnitude in (float(info.tiny), float(info.tiny) ** 0.5 / 2, float(info.eps) / 4)
            for sign in (1, -1)
        ]
        return deduplicate_rows(
            np.concatenate([stored, *map(self._clamp_values, neighbors), self._broadcast_and_clamp(small_values)])
        )

    @override
    def get_boundary_values(self) -> Array:
        parts = [self.get_endpoints(), self._get_special_values()]
        if 1 < prod(self.shape) <= _MAX_CORNER_COMPONENTS:
            corners = np.array(list(product((False, True), repeat=prod(self.shape)))).reshape(-1, *self.shape)
            parts.append(self._clamp_values(np.where(corners, self.high, self.low)))
        return deduplicate_rows(np.concatenate(parts))

    @override
    def sample_boundary_values(self, random: SeededRandom, count: int) -> Array:
        """Sample `count` boundary values. In every second row, the components are sampled independently."""
        rows = super().sample_boundary_values(random, count)
        if prod(self.shape) > 1:
            for index in np.ndindex(self.shape):
                rows[(slice(0, None, 2), *index)] = random.sample_rows(
                    self.get_boundary_values()[(slice(None), *index)], len(rows[::2])
                )
        return rows

    @override
    def sample_values(self, random: SeededRandom, count: int) -> Array:
        rows, special_values = np.empty((count, *self.shape)), self._get_special_values()
        for index in np.ndindex(self.shape):
            column = (slice(None), *index)
            rows[column] = self._sample_component(
                float(self.low[index]), float(self.high[index]), special_values[column], random, count
            )
        return self._clamp_values(rows)

    def _sample_component(
        self, low: float, high: float, special_values: Array, random: SeededRandom, count: int
    ) -> Array:
        """Sample `count` values in low..high.

        The strategies are uniform, log-uniform, near a special value, at a special value, and at one of `_roots`.
        """
        if not low < high:
            return np.full(count, low)
        max_finite = float(np.finfo(np.float16 if self.dtype is np.float16 else np.float32).max)
        low, high = max(low, -max_finite), min(high, max_finite)
        samples = low + random.sample_uniform(count) * (high - low)
        strategies, max_exponent = random.sample_integers(16, count), frexp(max(abs(low), abs(high)))[1] - 1
        for strategy, min_exponent in enumerate((-126, max_exponent - 40, max_exponent - 12, max_exponent - 12)):
            indices = np.flatnonzero(strategies == strategy)
            candidates = random.sample_log_uniform(min(min_exponent, max_exponent), max_exponent, indices.size)
            candidates = np.where((candidates < low) | (candidates > high), -candidates, candidates)
            samples[indices] = np.where((candidates < low) | (candidates > high), samples[indices], candidates)
        for strategy, should_perturb in ((4, True), (5, True), (6, False)):
            indices = np.flatnonzero(strategies == strategy)
            centers = np.clip(random.sample_rows(special_values, indices.size).astype(np.float64), low, high)
            samples[indices] = (
                centers + centers * random.sample_log_uniform(-24, -4, indices.size) if should_perturb else centers
            )
        roots = self._roots[(self._roots >= low) & (self._roots <= high)]
        if roots.size:
            indices = np.flatnonzero(strategies == 7)
            samples[indices] = random.sample_rows(roots, indices.size)
        return samples

    @cached_property
    def _roots(self) -> Array:
        """The solutions of p * x = q and p * x * x = q for any two constants p and q, and the adjacent floats."""
        if np.dtype(self.dtype).kind != "f":
            return np.zeros(0)
        coefficients = np.array([1, *filter(None, self.constants)], np.float64)
        with np.errstate(over="ignore"):
            ratios = np.divide.outer(coefficients, coefficients).reshape(-1)
            roots = np.concatenate([ratios, np.sqrt(ratios)]).astype(self.dtype)
            roots_and_neighbors = np.concatenate(
                [roots, np.nextafter(roots, np.zeros_like(roots)), np.nextafter(roots, roots + roots)]
            )
        return np.unique(np.concatenate([roots_and_neighbors, -roots_and_neighbors]).astype(np.float64))


@dataclass(frozen=True, eq=False)
class UnitVectorDomain(InputDomain):
    """Vectors of length 1, to within the rounding of `dtype`."""

    def _normalize_rows(self, rows: Array) -> Array:
        rows = np.where((rows == 0).all(axis=1, keepdims=True), np.eye(self.shape[0])[0], rows)
        lengths = np.sqrt(np.asarray(sum(column * column for column in rows.T)))
        unit: Array = (rows / lengths[:, None]).astype(self.dtype)
        return np.where(is_subnormal(unit), 0, unit).astype(self.dtype)

    def get_endpoints(self) -> Array:
        axes = np.eye(self.shape[0])
        return (np.concatenate([axes, -axes]) + 0.0).astype(self.dtype)

    @override
    def get_boundary_values(self) -> Array:
        return deduplicate_rows(
            self._normalize_rows(np.array(list(product((0, 1, -1, 2**-12, 0.75), repeat=self.shape[0]))))
        )

    @override
    def sample_values(self, random: SeededRandom, count: int) -> Array:
        return self._normalize_rows(random.sample_uniform(count * self.shape[0]).reshape(count, -1) * 2 - 1)

    @override
    def contains_rows(self, rows: Array) -> Array:
        squares = (rows.astype(np.float64) ** 2).sum(axis=1)
        return np.asarray(abs(squares - 1) <= 2 * float(np.finfo(rows.dtype).eps))


@dataclass(frozen=True, eq=False)
class UnconstrainedDomain(InputDomain):
    """The domain of an op's operand that the user has not restricted."""

    special_values: Array

    def get_endpoints(self) -> Array:
        return np.stack([np.full(self.shape, value) for value in self.special_values])

    @override
    def sample_boundary_values(self, random: SeededRandom, count: int) -> Array:
        return random.sample_rows(self.special_values, count * prod(self.shape)).reshape(count, *self.shape)

    @override
    def sample_values(self, random: SeededRandom, count: int) -> Array:
        value_count, max_exponent = count * prod(self.shape), 7 if self.dtype is np.float16 else 20
        values = np.where(
            random.sample_integers(2, value_count),
            random.sample_log_uniform(-4, 3, value_count),
            random.sample_log_uniform(-max_exponent, max_exponent, value_count),
        )
        return values.astype(self.dtype).reshape(count, *self.shape)

    @override
    def contains_rows(self, rows: Array) -> Array:
        return np.ones(len(rows), bool)


def deduplicate_rows(rows: Array) -> Array:
    """Return the bitwise-distinct `rows`, in order of first occurrence."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    return np.asarray(rows[np.sort(np.unique(flat.view(f"u{flat.itemsize}"), axis=0, return_index=True)[1])])


def _reshape_row_mask(mask: Array, shape: Shape) -> Array:
    return mask.reshape(-1, *(1 for _ in shape))
