"""The data layout of a harness's inputs and outputs: one flat f32 array, with one column of samples per scalar.

An integer takes two columns, its 16-bit halves, so that no integer bit pattern is interpreted as a float.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from math import prod

import numpy as np

from ...ir.arrays import Array
from ...job import Language
from ..semantics.interface_variables import InterfaceVariable
from ..types import F32, U32, Numeric, format_type

# The prefix of every name that a harness declares.
HARNESS_PREFIX = "harness_"


def is_integer(variable: InterfaceVariable) -> bool:
    return variable.type.scalar in ("i32", "u32")


def count_columns(variable: InterfaceVariable) -> int:
    return prod(variable.shape) * (2 if is_integer(variable) else 1)


def pack_inputs(
    variables: Sequence[InterfaceVariable], values: Mapping[str, Array], per_sample_names: Container[str]
) -> Array:
    """Pack `values` into a flat array: first the variables that all samples share, then the per-sample columns."""
    ordered = sorted(variables, key=lambda variable: variable.name in per_sample_names)
    columns = []
    for variable in ordered:
        rows = values[variable.name].reshape(len(values[variable.name]), -1)
        if is_integer(variable):
            bits = rows.astype(np.uint32)
            rows = np.stack([bits >> 16, bits & 0xFFFF], axis=-1).reshape(len(rows), -1)
        with np.errstate(invalid="ignore"):
            columns.append(rows.T.astype(np.float32).reshape(-1))
    return np.concatenate([*columns, np.zeros(1, np.float32)])


def unpack_results(variables: Sequence[InterfaceVariable], columns: Array) -> dict[str, Array]:
    """Split `columns`, of shape (column count, sample count), into the values of `variables`.

    Integers become float64, which represents every 32-bit integer and also the unwritten sentinel.
    """
    results, start = {}, 0
    for variable in variables:
        end = start + count_columns(variable)
        values = columns[start:end].T
        start = end
        if is_integer(variable):
            high, low = values[:, ::2].astype(np.float64), values[:, 1::2]
            integers = high * 2**16 + low
            if variable.type.scalar == "i32":
                integers = np.where(integers >= 2**31, integers - 2**32, integers)
            values = np.where(low == np.floor(low), integers, low)
        results[variable.name] = values.reshape(len(values), *variable.shape)
    return results


def generate_loads(
    variables: Sequence[tuple[InterfaceVariable, str]], per_sample_names: Container[str], language: Language
) -> Iterator[str]:
    """Yield statements that load each scalar of `variables` with `harness_in(n)`, for sample `harness_sample`."""
    shared_column_count = sum(
        count_columns(variable) for variable, _ in variables if variable.name not in per_sample_names
    )
    offset_iterators = {
        False: (str(n) for n in range(shared_column_count)),
        True: (
            f"{shared_column_count} + {n} * {HARNESS_PREFIX}count + {HARNESS_PREFIX}sample"
            for n in range(sum(count_columns(entry) for entry, _ in variables))
        ),
    }
    uint = format_type(U32, language)
    for variable, root_name in variables:
        offsets = offset_iterators[variable.name in per_sample_names]
        scalar = format_type(Numeric(variable.type.scalar), language)
        for leaf in variable.iter_scalar_accesses(root_name):
            value = f"{HARNESS_PREFIX}in({next(offsets)})"
            if is_integer(variable):
                value = f"({uint}({value}) << 16u) | {uint}({HARNESS_PREFIX}in({next(offsets)}))"
            yield f"{leaf} = {value if variable.type.scalar == 'f32' else f'{scalar}({value})'};"


def generate_result_expressions(
    variables: Sequence[tuple[InterfaceVariable, str]], language: Language
) -> Iterator[str]:
    """Yield an f32 expression for each column of `variables`."""
    float, uint = format_type(F32, language), format_type(U32, language)
    for variable, root_name in variables:
        for leaf in variable.iter_scalar_accesses(root_name):
            if is_integer(variable):
                yield from (f"{float}({uint}({leaf}) >> 16u)", f"{float}({uint}({leaf}) & 0xffffu)")
            else:
                yield leaf if variable.type.scalar == "f32" else f"{float}({leaf})"
