"""An op with its operands and attributes, independent of the kernel and target that compute it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, cast

import numpy as np

from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import NUMPY_TYPES, Array, Dtype, StorageDtype, cast_to_dtype, widen_to_f64
from ...backends.ir.gather import OperandReader
from ...backends.ir.program import Indexing
from ...backends.ir.stages import count_reduced_terms
from ...backends.output_formats import OutputFormat
from ...reports.records import PORTABLE, USER
from ..inputs.chains import Step
from ..ops.op import Op
from ..ops.table import find_op

MAX_OUTPUTS = 2**26
MAX_TERMS = 2**20
MAX_WORK = 2**28
MAX_REPEATED_WORK = 2**29  # enough for a layer norm of [32, 4096]
_CHUNK_SIZE = 2**18


@dataclass(frozen=True, eq=False)
class OpInvocation:
    op: Op
    operands: tuple[Array, ...]
    attrs: Mapping[str, Any]
    dtype: Dtype
    indexing: Indexing
    input_count: int  # later operands are scalar attrs, which are passed as uniforms
    expect: Array | None = None  # a case file's expected values, which replace numpy's
    uses_portable_tolerance: bool = False  # the portable kernel has a stricter tolerance than other kernels
    extra_relative_tolerance: float = 0.0  # for a library: additional relative error allowed in a finite result
    result_format: OutputFormat | None = None  # the storage format of a float result, if not `dtype`
    output_offset: int = 0  # for a chunk, the flat index of its first output in the full invocation
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def result_dtype(self) -> StorageDtype:
        """The type in which results are compared."""
        is_float = self.op.result not in ("int", "index")
        return self.result_format.dtype if self.result_format and is_float else self.stored_dtype

    @property
    def stored_dtype(self) -> StorageDtype:
        """The type in which generated shaders store results."""
        if self.op.result == "int":
            return "i32"
        return "f32" if self.op.result == "index" else self.dtype

    @property
    def total_term_count(self) -> int:
        """The number of terms that a device reduces. A user's kernel reduces its whole window for each output."""
        return count_reduced_terms(self.indexing, is_source_kernel=USER in self.op.kernels)

    def flatten_index(self, index: Sequence[int]) -> int:
        """Return the flat index of the output at `index`."""
        return int(np.ravel_multi_index(index, self.indexing.shape)) if self.indexing.shape else 0

    def apply_kernel_tolerance(self, kernel_name: str) -> OpInvocation:
        """Return this invocation with the tolerance that applies to the kernel `kernel_name`."""
        uses_portable_tolerance = kernel_name == PORTABLE and self.op.tolerance.per_term > 0
        if uses_portable_tolerance == self.uses_portable_tolerance:
            return self
        return self.get_or_compute(PORTABLE, lambda: replace(self, uses_portable_tolerance=uses_portable_tolerance))

    def evaluate(self, function: Callable[..., Array], operands: Sequence[Array] | None = None) -> Array:
        """Call `function`, which has the signature of the op's reference, in float64. Return one entry per output."""
        widened_operands = [widen_to_f64(operand) for operand in operands or self.operands]
        with np.errstate(all="ignore"):
            return np.broadcast_to(function(*widened_operands, **self.attrs), self.indexing.shape).reshape(-1)

    @cached_property
    def expected_f64(self) -> Array:
        """The expected outputs, flattened, in float64."""
        expected = self.evaluate(self.op.reference) if self.expect is None else self.expect.reshape(-1)
        with np.errstate(invalid="ignore"):
            return expected.astype(np.float64)

    @cached_property
    def expected(self) -> Array:
        """The expected outputs, flattened and rounded once to `result_dtype`. Integers stay exact, in float64."""
        return self.expected_f64 if self.result_dtype == "i32" else cast_to_dtype(self.expected_f64, self.result_dtype)

    def gather_operands(self, output_indices: Array) -> OperandReader:
        """Return a reader of the operand values that the outputs at the flat `output_indices` depend on."""
        return OperandReader(self.indexing, self._effective_operands, output_indices)

    @cached_property
    def _effective_operands(self) -> tuple[Array, ...]:
        if self.op.first_pass_reference is None:
            return self.operands
        with np.errstate(all="ignore"):
            return (self.op.first_pass_reference(*map(widen_to_f64, self.operands)), *self.operands[1:])

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Memoize `compute` under `key`, so that all kernels, targets and devices share its result."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(T, self._cache[key])

    def clear_cache(self) -> None:
        """Free the cached values, which for long rows are many times the size of the operands."""
        self._cache.clear()
        for name in ("expected_f64", "expected", "_effective_operands"):
            vars(self).pop(name, None)

    def with_first_operand(self, previous_output: Array) -> OpInvocation:
        """Return this chain step with `previous_output` as its first operand."""
        first, *others = self.operands
        return replace(self, operands=(previous_output.reshape(first.shape).astype(first.dtype, copy=False), *others))

    @property
    def _max_array_size(self) -> int:
        return max(self.operands[0].size, prod(self.indexing.shape))

    @property
    def needs_chunking(self) -> bool:
        keeps_first_axis = self.op.elementwise or (self.attrs.get("axis") == -1 and self.operands[0].ndim > 1)
        return keeps_first_axis and self._max_array_size > _CHUNK_SIZE

    def iter_chunks(self) -> Iterator[tuple[slice, OpInvocation]]:
        """Split a large invocation along its first axis, so that float64 copies stay small.

        Yield each chunk with its slice of the flat output.
        """
        shape = self.indexing.shape
        rows_per_chunk, row_size = max(1, _CHUNK_SIZE * shape[0] // self._max_array_size), prod(shape[1:])
        for start in range(0, shape[0], rows_per_chunk):
            operands = tuple(
                operand[start : start + rows_per_chunk]
                if operand.ndim >= len(shape) and len(operand) == shape[0]
                else operand
                for operand in self.operands
            )
            indexing = self.op.get_indexing(tuple(operand.shape for operand in operands), self.attrs)
            expect = None if self.expect is None else self.expect[start : start + rows_per_chunk]
            chunk = replace(self, operands=operands, indexing=indexing, expect=expect, output_offset=start * row_size)
            yield slice(start * row_size, (start + rows_per_chunk) * row_size), chunk


def create_invocation(op: Op, inputs: Sequence[Array], attrs: Mapping[str, Any], dtype: Dtype) -> OpInvocation:
    """Validate `inputs` and `attrs` for `op`, and return their invocation with the op's defaults filled in."""
    required_count = op.required_operand_count
    if len(inputs) < required_count or (len(inputs) > len(op.operands) and not op.variadic):
        expected_count = f"{required_count} to {len(op.operands)}" if op.scalars else str(required_count)
        raise InputError(f"{op.name} takes {expected_count} inputs ({', '.join(op.operands)}), not {len(inputs)}")
    for name, operand in zip(op.scalars, inputs[required_count:], strict=False):
        if operand.ndim and not op.elementwise:
            raise InputError(
                f"{op.name} takes {', '.join(op.operands[:required_count])}, and its {name} must be one number"
            )
    unset_scalars = dict(list(op.scalars.items())[len(inputs) - required_count :])
    defaults = op.attr_defaults
    for name in attrs.keys() - defaults.keys() - unset_scalars.keys():
        if name in op.scalars:
            raise InputError(f"{name} is given twice, as an input and as an attr")
        raise create_unknown_name_error(f"attr of {op.name}", name, [*defaults, *unset_scalars])
    scalars = []
    for name, default in unset_scalars.items():
        value = attrs.get(name, default(*inputs) if callable(default) else default)
        scalars.append(_cast_scalar_attr(name, value, name not in attrs, dtype))
    operands = (*inputs, *scalars)
    resolved_attrs = {name: attrs.get(name, default) for name, default in defaults.items()}
    try:
        indexing = op.get_indexing(tuple(operand.shape for operand in operands), resolved_attrs)
        invocation = OpInvocation(op, operands, resolved_attrs, dtype, indexing, len(inputs))
        _check_size(invocation)
    except InputError as error:
        raise InputError(f"{op.name}: {error}") from None
    return invocation


def create_chain_invocations(steps: Sequence[Step], dtype: Dtype) -> tuple[OpInvocation, ...]:
    """Return an invocation for each of `steps`.

    After the first step, the first operand is a placeholder until the device's actual output replaces it.
    """
    invocations: list[OpInvocation] = []
    for step in steps:
        inputs = list(step.inputs)
        if invocations:
            previous = invocations[-1]
            operand_dtype = "f32" if previous.result_dtype == "i32" else previous.result_dtype
            inputs.insert(0, np.broadcast_to(cast_to_dtype(0, operand_dtype), previous.indexing.shape))
        invocations.append(create_invocation(find_op(step.op), inputs, step.attrs, dtype))
    return tuple(invocations)


def resolve_last_step(invocations: Sequence[OpInvocation]) -> OpInvocation:
    """Return the last invocation of a chain, with the first operand that numpy computes from the earlier steps."""
    invocation, *later_steps = invocations
    for step in later_steps:
        invocation = step.with_first_operand(invocation.expected)
    return invocation


def _cast_scalar_attr(name: str, value: Any, is_default: bool, dtype: Dtype) -> Array:
    if type(value) not in (int, float):
        raise InputError(f"{name} must be a number, not {value!r}")
    if name in ("epsilon", "scale"):  # stays in f32, so that any precision loss in f16 is the kernel's own
        return cast_to_dtype(value, "f32")
    max_finite = float(np.finfo(NUMPY_TYPES[dtype]).max)
    return cast_to_dtype(np.clip(value, -max_finite, max_finite) if is_default and np.isfinite(value) else value, dtype)


def _check_size(invocation: OpInvocation) -> None:
    indexing = invocation.indexing
    max_term_count = max(prod(stage.window) for stage in (indexing, *indexing.passes))
    for count, limit, description in [
        (prod(indexing.shape), MAX_OUTPUTS, "output values"),
        (max_term_count, MAX_TERMS, "terms for each output"),
        (count_reduced_terms(indexing), MAX_WORK, "terms in all"),
        (
            invocation.total_term_count,
            MAX_REPEATED_WORK,
            "terms in all, because a user's kernel reduces the whole row for each output",
        ),
    ]:
        if count > limit:
            raise InputError(f"the invocation has {count:,} {description}, and the limit is {limit:,}")
