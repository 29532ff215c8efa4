"""Builds invocations from the inputs, attrs and `expect` that a user gives in a case file or from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import NUMPY_TYPES, Array, Dtype, cast_to_dtype, widen_to_f64
from ...backends.ir.program import MAX_RANK
from ..cases.case import Case
from ..cases.invocation import OpInvocation, create_invocation
from ..inputs.chains import Step
from ..ops.op import Op
from .cases import CaseOverrides, build_user_cases
from .kernel import UserKernel

MAX_INPUTS = 7  # with the output, WebGPU's default limit of storage buffers
MAX_VALUES = 2**24  # in one result; above this, f32 cannot represent every index


def parse_dtype(name: str) -> Dtype:
    for dtype in NUMPY_TYPES:
        if dtype == name.strip().lower():
            return dtype
    raise create_unknown_name_error("dtype", name, NUMPY_TYPES)


def build_cases_from_inputs(
    kernel: UserKernel,
    suite: str,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    dtype_name: str | None,
    expect: Any = None,
) -> list[Case]:
    """Return the cases of `kernel` on `inputs`, or on the built-in inputs if `inputs` is empty."""
    dtype = parse_dtype(dtype_name or "f32")
    if not inputs and expect is not None:
        raise InputError("expect needs inputs")

    def build_invocation(op: Op) -> OpInvocation:
        step = build_step(op, inputs, attrs, dtype)
        return attach_expect((create_invocation(op, step.inputs, step.attrs, dtype),), expect)[0]

    overrides = CaseOverrides(
        _normalize_attrs(attrs), dtype if dtype_name else None, build_invocation if inputs else None
    )
    return build_user_cases(kernel, suite, overrides)


def attach_expect(invocations: tuple[OpInvocation, ...], values: Any) -> tuple[OpInvocation, ...]:
    value_count = sum(prod(invocation.indexing.shape) for invocation in invocations)
    if value_count > MAX_VALUES:
        raise InputError(f"the results would have {value_count:,} values, and the limit is {MAX_VALUES:,}")
    if values is None:
        return invocations
    *earlier, last = invocations
    expect, op = _parse_array(values, "expect"), last.op
    if op.result == "bool" and not np.isin(expect, (0, 1)).all():
        raise InputError(f"{op.name} returns booleans, so expect can hold only true or false")
    if op.result in ("index", "int") and not (np.isfinite(expect) & (expect == np.floor(expect))).all():
        raise InputError(f"{op.name} returns integers, so expect can hold only whole numbers")
    if expect.shape != last.indexing.shape:
        raise InputError(f"expect has the shape {list(expect.shape)}, but the result has {list(last.indexing.shape)}")
    return (*earlier, replace(last, expect=widen_to_f64(expect)))


def build_step(op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], dtype: Dtype, operand_offset: int = 0) -> Step:
    """Build a step of `op` from `inputs`. The first `operand_offset` operands come from the previous step."""
    if len(inputs) + operand_offset > MAX_INPUTS:
        raise InputError(
            f"the step has {len(inputs) + operand_offset} inputs, and the limit is {MAX_INPUTS}. "
            "Each item of inputs is one operand, so a single vector is written [[1, 2, 3]]"
        )
    arrays = [_parse_array(values, f"input {input_number}") for input_number, values in enumerate(inputs, 1)]
    for i, name in enumerate(op.operands[operand_offset : operand_offset + len(arrays)]):
        if name in op.flags:
            arrays[i] = arrays[i] != 0  # before rounding, which could turn a true flag into zero
    arrays = [cast_to_dtype(array, dtype) for array in arrays]
    return Step(op.name, arrays, _normalize_attrs(attrs))


def _normalize_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower(): _freeze_attr(value) for name, value in attrs.items()}


def _parse_array(values: Any, label: str) -> Array:
    if isinstance(values, np.ndarray):
        return values
    level, rank = [values], 0
    while level and all(type(item) is list for item in level):
        if (rank := rank + 1) > MAX_RANK:
            raise InputError(f"{label} has more than {MAX_RANK} axes, which is the limit")
        if len({len(item) for item in level}) > 1:
            raise InputError(f"{label} is ragged: its rows differ in length")
        level = [inner for item in level for inner in item]
    if not level:
        raise InputError(f"{label} is empty")
    for item in level:
        if type(item) is list:
            raise InputError(f"{label} is ragged: it has numbers beside lists")
        if type(item) not in (float, int, bool) or (type(item) is int and abs(item) > 2**1000):
            raise InputError(
                f"{label} holds {str(item)[:40]!r}, which is not a number. Write nan and inf without quotes, "
                "or name a .npy file"
            )
    return np.array(values, np.float64)


def _freeze_attr(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict) or depth > 2:
        raise InputError("an attr must be a number, a list of numbers, or a list of pairs")
    if isinstance(value, list | tuple):
        return tuple(_freeze_attr(item, depth + 1) for item in value)
    if type(value) not in (int, float) or (type(value) is int and abs(value) > 2**1000):
        raise InputError(f"an attr must be made of numbers, not {str(value)[:40]!r}")
    return value
