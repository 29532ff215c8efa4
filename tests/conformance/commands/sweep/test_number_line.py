"""The number line that `nanproof sweep` prints."""

from nanproof.conformance.commands.sweep.output import format_sweep_result
from nanproof.conformance.commands.sweep.results import ClassMismatch, InputRange, SweepResult


def make_mismatch(first, last, *, is_contiguous=True, flushed=False):
    input_range = InputRange("", "", hex(first), hex(last), last - first + 1 if is_contiguous else 2, is_contiguous)
    return ClassMismatch("finite", "nan", flushed, input_range.count, "in words", [input_range])


def render_number_line(dtype, *mismatches):
    sweep = SweepResult(id="x", op="x", kernel="user", target="x", dtype=dtype, wrong=1, disagreements=list(mismatches))
    return list(format_sweep_result(sweep, 1))[1:3]


def test_mismatch_ranges_align_with_the_axis_labels():
    from_44_up = make_mismatch(0x42317218, 0x7F800000)
    negative_subnormals = make_mismatch(0x80000001, 0x807FFFFF, flushed=True)
    assert render_number_line("f32", from_44_up, negative_subnormals, make_mismatch(0x7FC00000, 0x7FFFFFFF)) == [
        "   - ------------------------------~-----------------+############## #   +",
        "  -Inf    -1e20     -1   -1e-20     0      1e-20    1      1e20     Inf NaN",
    ]


def test_single_inputs_are_visible_and_sparse_ranges_are_not_drawn_as_contiguous():
    minus_one = make_mismatch(0xBC00, 0xBC00)
    from_1_to_8 = make_mismatch(0x3C00, 0x47FF, is_contiguous=False)
    assert render_number_line("f16", minus_one, from_1_to_8, make_mismatch(0, 0), make_mismatch(0x8000, 0x8000)) == [
        "   - ---------------+---------------#---------------+++------------- -   -",
        "  -Inf       -100   -1   -0.01      0       0.01    1    100        Inf NaN",
    ]
