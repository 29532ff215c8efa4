"""The result classes that the numpy reference accepts from a swept kernel, per input and per block."""

from functools import lru_cache

import numpy as np

from ....backends.codegen.histogram import (
    BLOCK_SIZE,
    FALSE,
    FINITE,
    LARGEST_INTEGER,
    LOWEST_INTEGER,
    MINUS_INF,
    NAN,
    NEITHER,
    OTHER_INTEGER,
    PLUS_INF,
    TRUE,
    ZERO,
)
from ....backends.ir.arrays import INT_MAX, INT_MIN, NUMPY_TYPES, Array, Dtype, as_bits, is_subnormal
from ...cases.invocation import OpInvocation, create_invocation
from ...ops.formula import Formula
from ...ops.op import Op
from ...oracle.acceptance import get_acceptance_interval

F32_BLOCKS = 2**32 // BLOCK_SIZE
NON_UNIFORM = -1  # marks a block whose inputs may have different requirements

# A requirement is a bit field: the mask of accepted classes (bits 0-3), the mask of classes that subnormal flushing
# explains (bits 4-7), and numpy's class (bits 8-9).
_FLUSHED_SHIFT, _EXPECTED_SHIFT = 4, 8
_FORMULA_SAMPLE_COUNT = 17  # in each block
_MAX_EXTREMUM_BLOCKS = 32


def to_floats(patterns: Array, dtype: Dtype) -> Array:
    return patterns.astype(f"u{np.dtype(NUMPY_TYPES[dtype]).itemsize}").view(NUMPY_TYPES[dtype])


def create_sweep_invocation(op: Op, patterns: Array, dtype: Dtype) -> OpInvocation:
    return create_invocation(op, [to_floats(patterns, dtype)], {}, dtype)


def classify_results(results: Array, op: Op) -> Array:
    with np.errstate(invalid="ignore"):
        if op.result == "bool":
            return np.select([results == 0, results == 1], [FALSE, TRUE], NEITHER)
        if op.result == "int":
            conditions = [results == INT_MAX, results == INT_MIN, results == 0]
            return np.select(conditions, [LARGEST_INTEGER, LOWEST_INTEGER, ZERO], OTHER_INTEGER)
        return np.select([np.isnan(results), results == np.inf, results == -np.inf], [NAN, PLUS_INF, MINUS_INF])


def _compute_class_mask(invocation: OpInvocation) -> Array:
    """Return, for each input, a bit mask of the classes that contain an accepted value."""
    if invocation.op.result == "int":
        return np.asarray(1 << classify_results(invocation.expected, invocation.op), np.int16)
    interval = get_acceptance_interval(invocation)
    low, high = interval.low, interval.high
    if invocation.op.result == "bool":
        accepted_by_class = {FALSE: low <= 0, TRUE: high >= 1}
    else:
        accepted_by_class = {
            FINITE: (low < np.inf) & (high > -np.inf),
            PLUS_INF: high == np.inf,
            MINUS_INF: low == -np.inf,
            NAN: interval.accepts_nan,
        }
    return np.asarray(
        sum(is_accepted.astype(np.int16) << value_class for value_class, is_accepted in accepted_by_class.items())
    )


def compute_requirements(invocation: OpInvocation) -> Array:
    op, inputs = invocation.op, invocation.operands[0]
    expected_classes = classify_results(invocation.expected, op).astype(np.int16)
    requirements = _compute_class_mask(invocation) | expected_classes << _EXPECTED_SHIFT
    if (is_input_subnormal := is_subnormal(inputs)).any():
        positive_zero_mask, negative_zero_mask = _compute_class_mask(
            create_invocation(op, [np.array([0.0, -0.0], inputs.dtype)], {}, invocation.dtype)
        )
        flushed_mask = np.where(
            np.signbit(inputs[is_input_subnormal]), positive_zero_mask | negative_zero_mask, positive_zero_mask
        )
        # The oracle treats true and false as one class, so a boolean that flushing explains is simply accepted.
        requirements[is_input_subnormal] |= flushed_mask if op.result == "bool" else flushed_mask << _FLUSHED_SHIFT
    return np.asarray(requirements)


def compute_mismatch_codes(requirements: Array, classes: Array) -> Array:
    """Return 0 where `classes` meets `requirements`, and otherwise a code for `decode_mismatch_code`."""
    is_flushed = requirements >> _FLUSHED_SHIFT >> classes & 1
    codes = 32 | is_flushed << 4 | requirements >> _EXPECTED_SHIFT << 2 | classes
    return np.where(requirements >> classes & 1, 0, codes)


def decode_mismatch_code(code: int, op: Op) -> tuple[str, str, bool]:
    """Return the expected class, the actual class, and whether subnormal flushing explains the mismatch."""
    names = {FINITE: "finite", PLUS_INF: "+inf", MINUS_INF: "-inf", NAN: "nan"}
    if op.result == "bool":
        names = {FALSE: "false", TRUE: "true", NEITHER: "neither"}
    elif op.result == "int":
        names = {
            OTHER_INTEGER: "another integer",
            LARGEST_INTEGER: str(INT_MAX),
            LOWEST_INTEGER: str(INT_MIN),
            ZERO: "0",
        }
    return names[code >> 2 & 3], names[code & 3], bool(code & 16)


@lru_cache(maxsize=1)
def compute_block_requirements(op: Op) -> Array:
    """Return, for each f32 block, the requirement that all its inputs share, or NON_UNIFORM.

    A built-in op changes class only at a few widely spaced inputs, so a block's endpoints determine its requirement. A
    user formula may have a pole or a domain gap between the endpoints, so it is sampled, and blocks with an extremum or
    a discontinuity are marked NON_UNIFORM.
    """
    formula = op.reference if isinstance(op.reference, Formula) else None
    offsets = np.linspace(0, BLOCK_SIZE - 1, _FORMULA_SAMPLE_COUNT if formula else 2).astype(np.int64)
    starts = np.arange(F32_BLOCKS) * BLOCK_SIZE
    requirements, values = [], []
    for offset in offsets:
        invocation = create_sweep_invocation(op, starts + offset, "f32")
        requirements.append(compute_requirements(invocation))
        values.append(invocation.expected)
    block_requirements = np.where((np.array(requirements) == requirements[0]).all(axis=0), requirements[0], NON_UNIFORM)
    if formula:
        block_requirements[as_bits(formula.thresholds[0]) // BLOCK_SIZE] = NON_UNIFORM
        block_requirements[_find_extremum_blocks(np.stack(values, axis=1))[:_MAX_EXTREMUM_BLOCKS]] = NON_UNIFORM
    zeros_and_infinities = np.array([0, 0x7F800000, 0x80000000, 0xFF800000])
    block_requirements[zeros_and_infinities // BLOCK_SIZE] = NON_UNIFORM
    return block_requirements


def _find_extremum_blocks(samples: Array) -> Array:
    """Return the indices of the blocks where `samples` has a local maximum or minimum."""
    with np.errstate(all="ignore"):
        deltas = np.diff(samples.reshape(-1))
    nonzero_indices = np.flatnonzero(np.isfinite(deltas) & (deltas != 0))
    is_rising = deltas[nonzero_indices] > 0
    extrema = np.flatnonzero(is_rising[1:] != is_rising[:-1])
    return np.unique(np.concatenate([nonzero_indices[extrema], nonzero_indices[extrema + 1] + 1]) // samples.shape[1])
