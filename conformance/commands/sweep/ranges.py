"""Represents sets of bit patterns as a few ranges. Merging ranges keeps the endpoints and counts exact."""

import numpy as np

from ....backends.ir.arrays import Array

# `count` of the patterns from `first` to `last` are in the set, including both endpoints.
# A range is contiguous if every pattern between its endpoints is in the set, and sparse otherwise.
RANGE_DTYPE = np.dtype([("first", "i8"), ("last", "i8"), ("count", "i8")])


def build_ranges(first: Array, last: Array, count: Array) -> Array:
    ranges = np.empty(len(first), RANGE_DTYPE)
    ranges["first"], ranges["last"], ranges["count"] = first, last, count
    return ranges


def find_contiguous_runs(patterns: Array) -> Array:
    """Return the contiguous ranges that cover `patterns`, which must be in ascending order."""
    start_indices = np.flatnonzero(np.diff(patterns, prepend=-2) != 1)
    counts = np.diff(start_indices, append=len(patterns))
    return build_ranges(patterns[start_indices], patterns[start_indices] + counts - 1, counts)


def is_contiguous_range(ranges: Array) -> Array:
    return np.asarray(ranges["count"] == ranges["last"] - ranges["first"] + 1)


def merge_ranges(ranges: Array, limit: int) -> Array:
    """Sort `ranges` and merge them to at most `limit`. Long contiguous ranges and wide gaps are merged last."""
    ranges = ranges[np.argsort(ranges["first"], kind="stable")]
    gaps, contiguous = _compute_gaps(ranges), is_contiguous_range(ranges)
    ranges = _join_ranges(ranges, (gaps > 0) | (gaps == 0) & (contiguous[:-1] != contiguous[1:]))
    if len(ranges) > limit:
        contiguous_size = np.where(is_contiguous_range(ranges), ranges["count"], 0)
        split_priority = np.maximum(_compute_gaps(ranges), np.maximum(contiguous_size[:-1], contiguous_size[1:]))
        split_mask = np.zeros(len(split_priority), bool)
        split_mask[np.argsort(-split_priority, kind="stable")[: limit - 1]] = True
        ranges = _join_ranges(ranges, split_mask)
    # Merge adjacent sparse ranges unless their gap exceeds the span of both.
    spans, contiguous = ranges["last"] - ranges["first"], is_contiguous_range(ranges)
    return _join_ranges(
        ranges, contiguous[:-1] | contiguous[1:] | (_compute_gaps(ranges) > np.maximum(spans[:-1], spans[1:]))
    )


def _compute_gaps(ranges: Array) -> Array:
    """Return the gap before each range but the first. It is negative for a range inside a sparse range."""
    return np.asarray(ranges["first"][1:] - np.maximum.accumulate(ranges["last"])[:-1] - 1)


def _join_ranges(ranges: Array, split_mask: Array) -> Array:
    """Join each range with the next, except where `split_mask` is true."""
    start_indices = np.flatnonzero(np.concatenate([[True], split_mask]))
    last, count = np.maximum.reduceat(ranges["last"], start_indices), np.add.reduceat(ranges["count"], start_indices)
    return build_ranges(ranges["first"][start_indices], last, count)
