"""The summary expressions at the top of a report. Each is one input of an op's `specials` case."""

from math import inf, nan
from typing import NamedTuple

from .records import BUILT_IN_SUITE, NATIVE


class SummaryExpression(NamedTuple):
    """`expected`, `output_index` and `output_count` are for 0.1.0 reports, which record only mismatches."""

    text: str
    op: str
    operands: tuple[float, ...]
    expected: str  # numpy's result
    output_index: int  # flat index in the case's output
    output_count: int


SUMMARY_EXPRESSIONS = (
    SummaryExpression("NaN != 1", "not_equal", (nan, 1), "true", 300, 2516),
    SummaryExpression("!(NaN < 1)", "not_less", (nan, 1), "true", 300, 2516),
    SummaryExpression("isnan(NaN)", "isnan", (nan,), "true", 0, 284),
    SummaryExpression("max(NaN, 0)", "maximum", (nan, 0), "nan", 150, 2516),
    SummaryExpression("max(0, NaN)", "maximum", (0, nan), "nan", 481, 2516),
    SummaryExpression("clamp(NaN, 0, 1)", "clip", (nan, 0, 1), "nan", 2790, 13516),
    SummaryExpression("relu(NaN)", "relu", (nan,), "nan", 0, 284),
    SummaryExpression("sign(NaN)", "sign", (nan,), "nan", 0, 284),
    SummaryExpression("NaN * 0", "times_zero", (nan,), "nan", 0, 284),
    SummaryExpression("Inf - Inf", "subtract", (inf, inf), "nan", 4, 3156),
    SummaryExpression("log(NaN)", "log", (nan,), "nan", 0, 300),
    SummaryExpression("tanh(NaN)", "tanh", (nan,), "nan", 0, 340),
    SummaryExpression("tanh(100)", "tanh", (100,), "1.0", 40, 340),
    SummaryExpression("pow(-2, 2)", "pow", (-2, 2), "4.0", 829, 3380),
)


def select_case_expressions(
    *, suite: str, op: str, kernel: str, dtype: str, scenario: str, is_library: bool
) -> list[SummaryExpression]:
    """Return the summary expressions that the given case computes."""
    if (suite, scenario, dtype) != (BUILT_IN_SUITE, "specials", "f32") or not (is_library or kernel == NATIVE):
        return []
    return [expression for expression in SUMMARY_EXPRESSIONS if expression.op == op]
