"""Formats ranges of inputs as conditions, such as "|x| ≥ 88.72284"."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ....backends.ir.arrays import NUMPY_TYPES, Array, Dtype
from .ranges import is_contiguous_range, merge_ranges
from .reference import to_floats

_CLASS_LABELS = {"nan": "NaN", "+inf": "+Inf", "-inf": "-Inf", "neither": "neither 0 nor 1"}
_MAX_RANGES_PER_SIGN = 3
_MIN_LONG_RANGE = 1024  # minimum size of a contiguous range that is listed separately from a sparse one


class Quadrant(NamedTuple):
    """One of four partitions of the bit patterns, by NaN-ness and sign. No range spans two quadrants."""

    is_nan: bool
    negative: bool


class FloatBitPatterns(NamedTuple):
    """The bit patterns of a dtype's sign bit, +Inf and smallest normal number."""

    sign: int
    inf: int
    smallest_normal: int

    @classmethod
    def from_dtype(cls, dtype: Dtype) -> "FloatBitPatterns":
        info = np.finfo(NUMPY_TYPES[dtype])
        sign, smallest_normal = 1 << info.bits - 1, 1 << info.nmant
        return cls(sign, sign - smallest_normal, smallest_normal)


def format_bit_pattern(pattern: int, dtype: Dtype) -> str:
    """Format the value of `pattern` as the shortest decimal that round-trips as an f32."""
    with np.errstate(invalid="ignore"):
        return str(to_floats(np.array(pattern), dtype).astype(np.float32)).removesuffix(".0")


def describe_mismatch(name: str, actual: str, expected: str, quadrants: Mapping[Quadrant, Array], dtype: Dtype) -> str:
    actual_label, expected_label = (_CLASS_LABELS.get(value_class, value_class) for value_class in (actual, expected))
    return f"{name} is {actual_label} for {describe_inputs(quadrants, dtype)}, where numpy is {expected_label}"


def describe_inputs(quadrants: Mapping[Quadrant, Array], dtype: Dtype) -> str:
    bit_patterns = FloatBitPatterns.from_dtype(dtype)

    def list_magnitude_ranges(quadrant: Quadrant) -> list[tuple[int, int, int]]:
        ranges = _reduce_ranges(quadrants[quadrant]).tolist() if quadrant in quadrants else []
        return [(first % bit_patterns.sign, last % bit_patterns.sign, count) for first, last, count in ranges]

    positive, negative, positive_nan, negative_nan = (
        list_magnitude_ranges(Quadrant(is_nan, is_negative))
        for is_nan in (False, True)
        for is_negative in (False, True)
    )
    parts = [
        *_describe_numeric_ranges(positive, negative, dtype),
        *_describe_nan_ranges(positive_nan, negative_nan, bit_patterns),
    ]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _reduce_ranges(ranges: Array) -> Array:
    if len(ranges) <= _MAX_RANGES_PER_SIGN:
        return ranges
    is_long = is_contiguous_range(ranges) & (ranges["count"] >= _MIN_LONG_RANGE)
    return merge_ranges(ranges, min(_MAX_RANGES_PER_SIGN, 1 + int(np.count_nonzero(is_long[:-1] | is_long[1:]))))


def _describe_numeric_ranges(
    positive: list[tuple[int, int, int]], negative: list[tuple[int, int, int]], dtype: Dtype
) -> Iterator[str]:
    symmetric = [span for span in positive if span in negative]
    signed_ranges = [(span, "-") for span in reversed(negative)] + [(span, "+") for span in positive]
    asymmetric = [pair for pair in signed_ranges if pair[0] not in symmetric]
    for (low, high, count), sign in [(span, "±") for span in symmetric] + asymmetric:
        condition = _format_interval(low, high, sign, dtype)
        total = 2 * count if sign == "±" else count
        yield condition if count == high - low + 1 else f"{total:,} of the inputs with {condition}"


def _format_interval(low: int, high: int, sign: str, dtype: Dtype) -> str:
    """Format the magnitudes from bit pattern `low` to `high` as a condition on x. `sign` is "+", "-" or "±"."""
    bit_patterns, prefix = FloatBitPatterns.from_dtype(dtype), sign.strip("+")
    low_text, high_text = (format_bit_pattern(pattern, dtype) for pattern in (low, high))
    variable = "|x|" if sign == "±" else "x"
    if low == high:
        return f"x = {prefix}{low_text.replace('inf', 'Inf')}"
    if (low, high) == (1, bit_patterns.smallest_normal - 1):
        return {"±": "", "+": "positive ", "-": "negative "}[sign] + "subnormal x"
    if high >= bit_patterns.inf - 1:
        finite = "finite " if high < bit_patterns.inf else ""
        if low == 0 and sign == "±":
            return "every finite x" if finite else "every x but NaN"
        if low == 1:
            return finite + {"±": "x ≠ 0", "+": "x > 0", "-": "x < 0"}[sign]
        return finite + (f"x ≤ -{low_text}" if sign == "-" else f"{variable} ≥ {low_text}")
    if sign == "-":
        return f"-{high_text} ≤ x < 0" if low == 1 else f"-{high_text} ≤ x ≤ -{low_text}"
    if low == 0 and sign == "±":
        return f"|x| ≤ {high_text}"
    return f"0 < {variable} ≤ {high_text}" if low == 1 else f"{low_text} ≤ {variable} ≤ {high_text}"


def _describe_nan_ranges(
    positive: list[tuple[int, int, int]], negative: list[tuple[int, int, int]], bit_patterns: FloatBitPatterns
) -> list[str]:
    first = bit_patterns.inf + 1
    quiet = bit_patterns.inf + bit_patterns.smallest_normal // 2
    last = bit_patterns.sign - 1
    kinds = {"": (first, last), "signalling ": (first, quiet - 1), "quiet ": (quiet, last)}
    for kind, (low, high) in kinds.items():
        full_range = [(low, high, high - low + 1)]
        ranges_by_sign = {"": (full_range, full_range), "positive ": (full_range, []), "negative ": ([], full_range)}
        for sign, signed_ranges in ranges_by_sign.items():
            if (positive, negative) == signed_ranges:
                return [f"{sign}{kind}NaN inputs" if sign or kind else "x = NaN"]
    count = sum(count for _, _, count in positive + negative)
    return [f"{count:,} of the NaN inputs"] if count else []
