"""Accumulates a sweep's mismatches in bounded memory, and defines the records that `--json` prints."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from ....backends.errors import DeviceError
from ....backends.ir.arrays import Array, Dtype
from ....reports.records import LOOP_LIMIT_EXCEEDED, USER, Outcome
from ...ops.op import Op
from .ranges import find_contiguous_runs, is_contiguous_range, merge_ranges
from .reference import decode_mismatch_code
from .text import FloatBitPatterns, Quadrant, describe_mismatch, format_bit_pattern

MAX_RANGES = 32  # per mismatch code and quadrant


class InputRange(Struct, frozen=True):
    """A range in bit pattern order (increasing magnitude) with `count` mismatches, including both endpoints."""

    first: str
    last: str
    first_bits: str
    last_bits: str
    count: int
    solid: bool  # whether every input between the endpoints mismatches


class ClassMismatch(Struct, frozen=True):
    expected: str  # finite, +inf, -inf, nan, true or false
    actual: str
    flushed: bool  # whether the result is correct for a subnormal input flushed to zero
    count: int
    text: str
    ranges: list[InputRange]


class SweepResult(Struct, kw_only=True):
    """The result of one SweepSpec on one device."""

    id: str
    op: str
    kernel: str
    target: str
    dtype: Dtype
    outcome: Outcome = "pass"
    detail: str = ""
    checked: int = 0
    wrong: int = 0
    flushed: int = 0  # not included in `wrong`
    disagreements: list[ClassMismatch] = []
    blocks_read: int = 0
    dispatches: int = 0  # in the pass over all inputs
    pass_seconds: float = 0.0  # time to run every input, excluding shader compilation
    seconds: float = 0.0  # total time of the sweep


def require_completed_sweeps(results: Sequence[SweepResult], names: Sequence[str]) -> None:
    """Raise DeviceError if no sweep ran, or if a required sweep ran on no device.

    A sweep is required if `names` contains its id, or if it exceeded a loop limit.
    """
    # Built-in kernels that were selected for comparison do not count in place of the user's kernel.
    requested = [result for result in results if result.kernel == USER] or results
    finished_ids = {result.id for result in requested if result.outcome != "unsupported"}
    named_ids = {"/".join(name.lower().split("/")[:4]) for name in names}
    for result in requested:
        is_required = not finished_ids or result.id in named_ids or result.detail.startswith(LOOP_LIMIT_EXCEEDED)
        if is_required and result.id not in finished_ids:
            raise DeviceError(f"no device ran {result.id}: it {result.detail}")


class MismatchAccumulator:
    """Input ranges by mismatch code and quadrant. Inputs may be added in any order, but only once each."""

    def __init__(self, dtype: Dtype) -> None:
        self._dtype = dtype
        self._ranges_by_code: dict[int, dict[Quadrant, Array]] = {}

    def add_ranges(self, codes: Array, ranges: Array) -> None:
        for code, quadrant, mask in self._iter_groups(codes, ranges["first"]):
            self._merge_ranges(code, quadrant, ranges[mask])

    def add_patterns(self, codes: Array, patterns: Array) -> None:
        for code, quadrant, mask in self._iter_groups(codes, patterns):
            self._merge_ranges(code, quadrant, find_contiguous_runs(patterns[mask]))

    def _iter_groups(self, codes: Array, patterns: Array) -> Iterator[tuple[int, Quadrant, Array]]:
        sign, inf, _ = FloatBitPatterns.from_dtype(self._dtype)
        groups = codes * 4 + (patterns & sign - 1 > inf) * 2 + (patterns >= sign)
        for group in np.flatnonzero(np.bincount(groups)).tolist():
            yield group // 4, Quadrant(bool(group & 2), bool(group & 1)), groups == group

    def _merge_ranges(self, code: int, quadrant: Quadrant, ranges: Array) -> None:
        quadrants = self._ranges_by_code.setdefault(code, {})
        # Keep more ranges than are reported, since a later block may close a gap.
        quadrants[quadrant] = merge_ranges(
            np.concatenate([quadrants.get(quadrant, ranges[:0]), ranges]), 32 * MAX_RANGES
        )

    def iter_mismatches(self, op: Op, name: str) -> Iterator[ClassMismatch]:
        for code, quadrants in sorted(self._ranges_by_code.items()):
            expected, actual, flushed = decode_mismatch_code(code, op)
            ranges = np.concatenate([merge_ranges(quadrants[quadrant], MAX_RANGES) for quadrant in sorted(quadrants)])
            text = describe_mismatch(name, actual, expected, quadrants, self._dtype)
            input_ranges = list(map(self._build_input_range, ranges.tolist(), is_contiguous_range(ranges).tolist()))
            yield ClassMismatch(expected, actual, flushed, int(ranges["count"].sum()), text, input_ranges)

    def _build_input_range(self, span: tuple[int, int, int], is_contiguous: bool) -> InputRange:
        (first, last, count), dtype = span, self._dtype
        hex_format = "#010x" if dtype == "f32" else "#06x"
        return InputRange(
            format_bit_pattern(first, dtype),
            format_bit_pattern(last, dtype),
            format(first, hex_format),
            format(last, hex_format),
            count,
            is_contiguous,
        )
