"""Summarizes a case's mismatches by the classes of the expected and actual values, and by index range."""

import zlib

import numpy as np

from ...backends.ir.arrays import Array
from ...reports.records import Mismatch

_MAX_RANGES = 12
_CLASSES = [
    "nan",
    "+inf",
    "-inf",
    "0",
    "+finite",
    "-finite",
    "true",
    "false",
    "index",
    "unwritten",
    "integer",
    "finite",
]
_FINITE_CLASSES = {"0", "+finite", "-finite"}
_NAN, _INF, _, _ZERO, _FINITE, _, _TRUE, _FALSE, _INDEX, _UNWRITTEN, _INTEGER, _ANY_FINITE = range(len(_CLASSES))


def classify_values(values: Array, result_kind: str) -> Array:
    """Return each value's index into `_CLASSES`. A subnormal counts as 0, so flushing does not change its class."""
    with np.errstate(invalid="ignore"):
        classes = np.where(abs(values) < np.finfo(values.dtype).tiny, _ZERO, _FINITE + (values < 0))
        if result_kind == "bool":
            classes = np.where(values == 1, _TRUE, np.where(values == 0, _FALSE, classes))
        elif result_kind in ("index", "int"):
            classes[:] = _INDEX if result_kind == "index" else _INTEGER
        elif result_kind == "finite":
            classes[:] = _ANY_FINITE
        classes = np.where(np.isinf(values), _INF + (values < 0), classes)
        return np.where(np.isnan(values), _NAN, classes)


def classify_mismatches(expected: Array, actual: Array, unwritten: Array, result_kind: str) -> Array:
    """Return each mismatch's kind: an integer that encodes its (expected class, actual class) pair."""
    actual_classes = np.where(unwritten, _UNWRITTEN, classify_values(actual, result_kind))
    return np.asarray(classify_values(expected, result_kind) * len(_CLASSES) + actual_classes, np.uint8)


def summarize_mismatches(indices: Array, kinds: Array, expected: Array, actual: Array) -> list[Mismatch]:
    mismatches = []
    for kind in np.unique(kinds).tolist():
        expected_class, actual_class = (_CLASSES[i] for i in divmod(kind, len(_CLASSES)))
        mask = kinds == kind
        # Hash the values, so that a change from one wrong index or integer to another is detected.
        value_bytes = actual[mask].astype("<i8").tobytes() if actual_class in ("index", "integer") else b""
        index_ranges = format_index_ranges(indices[mask], value_bytes)
        is_finite = {expected_class, actual_class} <= _FINITE_CLASSES
        error = _compute_max_relative_error(expected[mask], actual[mask]) if is_finite else None
        count = int(mask.sum())
        mismatches.append(
            Mismatch(expected=expected_class, actual=actual_class, count=count, where=index_ranges, error=error)
        )
    return mismatches


def _compute_max_relative_error(expected: Array, actual: Array) -> float:
    """Return the maximum relative error to two digits, which is enough to detect a tenfold change.

    The denominator is the smaller magnitude, so that a result that is far too small also has a large error.
    """
    expected_f64, tiny = expected.astype(np.float64), np.finfo(np.float32).tiny
    denominator = np.where(abs(actual) < tiny, abs(expected_f64), np.minimum(abs(expected_f64), abs(actual)))
    denominator = np.where(abs(expected_f64) < tiny, 1, denominator)
    return float(f"{np.max(abs(actual - expected_f64) / denominator):.2g}")


def format_index_ranges(indices: Array, extra_hash_input: bytes = b"") -> str:
    breaks = np.flatnonzero(np.diff(indices) != 1)
    starts, ends = indices[np.append(0, breaks[:_MAX_RANGES] + 1)], indices[np.append(breaks[:_MAX_RANGES], -1)]
    ranges = [
        f"{start}-{end}" if start != end else str(start)
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
    ][:_MAX_RANGES]
    if breaks.size >= _MAX_RANGES or extra_hash_input:
        ranges.append(f"#{zlib.crc32(indices.astype('<i8').tobytes() + extra_hash_input):08x}")
    return ",".join(ranges)
