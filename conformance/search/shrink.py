"""Shrinks a one-step case to the smallest shapes and simplest values that still reproduce its failure."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import nan
from typing import Any

import numpy as np

from ...backends.errors import InputError
from ...backends.ir.arrays import Array, as_bits
from ...backends.ir.program import CodegenOptions
from ..cases.case import Case
from ..cases.invocation import OpInvocation, create_invocation
from ..ops.attrs import parse_axes

MAX_TRIALS, MAX_SECONDS = 1500, 20

SHRINK_CANDIDATES = (1, 0, -1, 2, -2, 0.5, -0.5, 10, -10, 100, -100)
_MAX_VALUES_TO_SIMPLIFY = 24
_MAX_CHUNKS = 16  # per axis; with more chunks, only removing the first or the last is tried

AxisGroup = tuple[tuple[int, int], ...]  # (operand index, axis) pairs that are sliced together


def with_invocation(case: Case, invocation: OpInvocation) -> Case:
    return replace(case, get_invocations=lambda: (invocation,))


def get_inputs(invocation: OpInvocation) -> list[Array]:
    return list(invocation.operands[: invocation.input_count])


def collect_attrs(invocation: OpInvocation) -> dict[str, Any]:
    """Return the attrs that `create_invocation` needs to rebuild `invocation`."""
    scalars = invocation.operands[invocation.input_count :]
    names = list(invocation.op.scalars)[len(invocation.op.scalars) - len(scalars) :]
    return {**invocation.attrs, **{name: float(value) for name, value in zip(names, scalars, strict=True)}}


def replace_operands(invocation: OpInvocation, operands: Sequence[Array]) -> OpInvocation:
    """Return `invocation` with the same op and attrs on `operands`, which may have other shapes."""
    updated = replace(invocation, operands=tuple(operands))
    return create_invocation(invocation.op, get_inputs(updated), collect_attrs(updated), invocation.dtype)


def isolate_elementwise_output(invocation: OpInvocation, output_index: Sequence[int]) -> OpInvocation:
    """Return the invocation of an elementwise op that computes only the output at `output_index`."""
    shape, index = invocation.indexing.shape, tuple(output_index)
    isolated = replace_operands(
        invocation, [np.broadcast_to(x, shape)[index].reshape(1) if x.ndim else x for x in invocation.operands]
    )
    expect = None if invocation.expect is None else invocation.expect[index].reshape(isolated.indexing.shape)
    return replace(isolated, expect=expect)


class BaseShrinker:
    """Holds the smallest `case` so far for which `is_interesting` is true, within a trial limit and a time limit."""

    def __init__(self, case: Case, is_interesting: Callable[[Case], bool]) -> None:
        self.case, self._is_interesting = case, is_interesting
        self._trial_count, self._deadline = 0, time.monotonic() + MAX_SECONDS
        self.exceeded_limit = ""  # a description of the limit that stopped shrinking, if any

    def _try_case(self, case: Case) -> bool:
        if self.exceeded_limit:
            return False
        self._trial_count += 1
        if self._trial_count >= MAX_TRIALS:
            self.exceeded_limit = f"{MAX_TRIALS:,} trials"
        elif time.monotonic() > self._deadline:
            self.exceeded_limit = f"{MAX_SECONDS} seconds"
        is_accepted = self._is_interesting(case)
        if is_accepted:
            self.case = case
        return is_accepted


class Shrinker(BaseShrinker):
    """Shrinks any op without op-specific rules: `create_invocation` rejects the candidates that are invalid."""

    @property
    def invocation(self) -> OpInvocation:
        return self.case.get_invocations()[0]

    def shrink(self, mismatch_indices: Sequence[Sequence[int]]) -> None:
        if self.invocation.expect is not None:
            self._try_case(with_invocation(self.case, replace(self.invocation, expect=None)))
        if self.invocation.op.elementwise:
            for output_index in mismatch_indices:
                isolated = isolate_elementwise_output(self.invocation, output_index)
                if self._try_case(with_invocation(self.case, isolated)):
                    break
        if self.invocation.expect is None:  # `expect` is valid only for the original inputs
            previous_case = None
            while self.case is not previous_case:
                previous_case = self.case
                self._shrink_axes()
                self._shrink_attrs()
            while self._drop_unit_axis():
                pass

    def simplify(self) -> None:
        """Try the default codegen options and storage classes, then simpler input values."""
        defaults = CodegenOptions()
        for field in CodegenOptions.__dataclass_fields__:
            options = replace(self.case.codegen_options, **{field: getattr(defaults, field)})
            if repr(options) != repr(self.case.codegen_options):  # not ==, because `padding` may be NaN
                self._try_case(replace(self.case, codegen_options=options))
        if self.case.storage_classes:
            self._try_case(replace(self.case, storage_classes=()))
        if self.invocation.expect is None:
            for operand in range(self.invocation.input_count):
                self._simplify_values(operand)

    def _try_inputs(self, inputs: Sequence[Array], attrs: Mapping[str, Any] | None = None) -> bool:
        current = self.invocation
        try:
            invocation = create_invocation(
                current.op, inputs, {**collect_attrs(current), **(attrs or {})}, current.dtype
            )
        except InputError:
            return False
        return self._try_case(with_invocation(self.case, invocation))

    def _shrink_axes(self) -> None:
        for axes in _list_axis_groups(get_inputs(self.invocation)):
            while self._shrink_axis_group(axes):
                pass

    def _shrink_axis_group(self, axes: AxisGroup) -> bool:
        inputs = get_inputs(self.invocation)
        sizes = {inputs[operand].shape[axis] for operand, axis in axes}
        if len(sizes) > 1 or self.exceeded_limit:
            return False
        for kept_indices in _iter_index_subsets(sizes.pop()):
            sliced_inputs = list(inputs)
            for operand, axis in axes:
                sliced_inputs[operand] = inputs[operand].take(kept_indices, axis)
            if self._try_inputs(sliced_inputs):
                return True
        return False

    def _shrink_attrs(self) -> None:
        for name, value in self.invocation.attrs.items():
            if value is not None and name not in ("axis", "axes"):
                for candidate in range(min(4, _find_max_value(value))):
                    if self._try_inputs(get_inputs(self.invocation), {name: candidate}):
                        break

    def _drop_unit_axis(self) -> bool:
        """Try to remove one axis of size 1, and return whether that succeeded."""
        inputs, attrs = get_inputs(self.invocation), self.invocation.attrs
        rank = max(operand.ndim for operand in inputs)
        if rank <= 1:
            return False
        for axis in range(rank):
            if any(x.ndim == rank and x.shape[axis] > 1 for x in inputs):
                continue
            updated_attrs = {}
            if attrs.get("axis") is not None:
                remaining_axes = tuple(
                    other_axis - (other_axis > axis)
                    for other_axis in parse_axes(attrs["axis"], rank)
                    if other_axis != axis
                )
                updated_attrs = {"axis": remaining_axes[0] if len(remaining_axes) == 1 else remaining_axes or None}
            if self._try_inputs([x.squeeze(axis) if x.ndim == rank else x for x in inputs], updated_attrs):
                return True
        return False

    def _simplify_values(self, operand_index: int) -> None:
        def try_value(selector: Any, value: float) -> bool:
            inputs = get_inputs(self.invocation)
            updated = inputs[operand_index].copy()
            updated.reshape(-1)[selector] = value
            is_same = np.array_equal(as_bits(updated), as_bits(inputs[operand_index]))
            return is_same or self._try_inputs([*inputs[:operand_index], updated, *inputs[operand_index + 1 :]])

        values = self.invocation.operands[operand_index].reshape(-1)
        try_value(np.isnan(values), nan)
        try_value(np.isfinite(values), 1)
        if values.size > _MAX_VALUES_TO_SIMPLIFY:
            return
        for index in range(values.size):
            candidates = SHRINK_CANDIDATES[:1] if np.isnan(values[index]) else SHRINK_CANDIDATES
            for value in candidates:
                if try_value(index, value):
                    break


def _find_max_value(value: Any) -> int:
    return max(map(_find_max_value, value), default=0) if isinstance(value, tuple) else int(value)


def _list_axis_groups(inputs: Sequence[Array]) -> list[AxisGroup]:
    """Return the groups of axes that may have to be sliced together.

    The groups are: axes aligned by broadcasting, each pair from the first two operands, each single axis, and all
    axes of equal size, such as attention's key axis in three operands.
    """
    axes = [[(i, axis) for axis in range(-x.ndim, 0) if x.shape[axis] > 1] for i, x in enumerate(inputs)]
    all_axes = [entry for operand_axes in axes for entry in operand_axes]
    aligned = [tuple(other for other in all_axes if other[1] == entry[1]) for entry in all_axes]
    pairs = list(product(*axes[:2])) if len(inputs) > 1 else []
    sizes = {(i, axis): inputs[i].shape[axis] for i, axis in all_axes}
    same_size = [tuple(other for other in all_axes if sizes[other] == sizes[entry]) for entry in all_axes]
    return list(dict.fromkeys([*aligned, *pairs, *((entry,) for entry in all_axes), *same_size]))


def _iter_index_subsets(size: int) -> Iterator[Array]:
    """Yield subsets of `range(size)` to keep, smallest first. Removing 2 keeps an odd size odd, and so padded."""
    indices = np.arange(size)
    if size > 1:
        yield from (indices[:1], indices[-1:])
    lengths = [size >> n for n in range(1, size.bit_length())]
    if size > 2:
        lengths.insert(-1, 2)
    for length in dict.fromkeys(lengths):
        starts = range(0, size, length) if size <= length * _MAX_CHUNKS else (0, size - length)
        for start in reversed(starts):
            yield np.delete(indices, slice(min(start, size - length), start + length))
