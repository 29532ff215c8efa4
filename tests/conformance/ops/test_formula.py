"""Parsing, evaluation and tolerance of numpy formulas."""

import numpy as np
import pytest

from nanproof.backends.errors import InputError
from nanproof.conformance.ops.formula import MAX_DEPTH, MAX_LENGTH, Formula
from nanproof.conformance.ops.formula_tree import FUNCTIONS
from nanproof.conformance.ops.op import EXACT

A = np.array([np.nan, np.inf, -np.inf, 0, -1.5, 2, 0.25])
B = A[::-1].copy()


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("np.maximum(a, 0)", lambda a: np.maximum(a, 0)),
        ("numpy.fmax(a, b)", np.fmax),
        ("-a ** 2 + b / 4 - a % 3 * (b // 2)", lambda a, b: -(a**2) + b / 4 - a % 3 * (b // 2)),
        (
            "where((a > 0) & ~(b <= 0) | isnan(a), a, -np.inf)",
            lambda a, b: np.where((a > 0) & ~(b <= 0) | np.isnan(a), a, -np.inf),
        ),
        ("  (arctan2(a, b)  # the angle\r\n + nan)", lambda a, b: np.arctan2(a, b) + np.nan),
        ("(a > 0) * a", lambda a: (a > 0) * a),
        ("a != b", np.not_equal),
    ],
)
def test_formula_matches_numpy(text, reference):
    formula = Formula(text)
    operands = (A, B)[: len(formula.operands)]
    with np.errstate(all="ignore"):
        expected = reference(*operands)
    np.testing.assert_array_equal(formula(*operands), expected)
    assert formula.is_bool == (expected.dtype == bool)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if isinstance(getattr(np, name, 0), np.ufunc)])
def test_formula_function_matches_numpy_ufunc(name):
    function = getattr(np, name)
    is_logic = name.startswith("bitwise") or name == "invert"
    argument_texts, operands = (["a > 0", "b > 0"], (A > 0, B > 0)) if is_logic else (["a", "b"], (A, B))
    with np.errstate(all="ignore"):
        expected = function(*operands[: function.nin])
    np.testing.assert_array_equal(Formula(f"{name}({', '.join(argument_texts[: function.nin])})")(A, B), expected)


def test_constants_are_rounded_to_f32_as_in_numpy():
    tenth = np.array([0.1], np.float32)
    assert Formula("a > 0.1")(tenth.astype(np.float64)) == (tenth > 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a + 1).real", "cannot hold this Attribute"),
        ("a[0]", "cannot hold this Subscript"),
        ("(lambda: a)()", "cannot hold this Call"),
        ("[a for a in b]", "cannot hold this ListComp"),
        ("(a := 1)", "cannot hold this NamedExpr"),
        ("'text'", "cannot hold this Constant"),
        ("1j", "cannot hold this Constant"),
        ("exp(*a)", "cannot hold this Starred"),
        ("exp(a, out=b)", "by position"),
        ("np.load(a)", "unknown function"),
        ("np.random.rand(a)", "cannot hold this Call"),
        ("max(a, 0)", "maximum or fmax"),
        ("exp(a, b)", "takes 1 argument"),
        ("a if b else c", r"where\(condition"),
        ("a > 0 and b > 0", r"\(x\) & \(y\)"),
        ("0 < a < 1", r"\(x < y\) & \(y < z\)"),
        ("a & b", "numbers and booleans"),
        ("a +", "not one expression"),
        ("a; b", "not one expression"),
        ("a\0", "not one expression"),
        ("", "not one expression"),
        ("a" + " " * MAX_LENGTH, "limit is 2,000"),
        ("-" * (MAX_DEPTH + 1) + "a", "nests deeper"),
        ("-" * 1990 + "a", "nests deeper"),
        ("(" * 900 + "a" + ")" * 900, "nest"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_unsupported_syntax_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        Formula(text)


def test_formula_is_not_executed_as_python(tmp_path):
    for text in (f"open({str(tmp_path / 'made')!r}, 'w')", f"__import__('os').mkdir({str(tmp_path / 'made')!r})"):
        with pytest.raises(InputError):
            Formula(text)
    assert not list(tmp_path.iterdir())


def test_overflowing_constant_evaluates_to_inf():
    assert Formula("9 ** 9 ** 9 ** 9")(A) == np.inf
    assert Formula("1" + "0" * 1000)(A) == np.inf


def compute_span(text, *values):
    """Return `(low, high, unjudged)` of the formula `text` at the operands `values`."""
    return Formula(text).tolerance.span(*map(np.array, values)).item()


def test_tolerance_propagates_through_formula():
    assert Formula("where(a > 0, maximum(a, b), -a)").tolerance is EXACT
    assert compute_span("a * b", 1000.0, 1000.0) == pytest.approx((1e6 - 1, 1e6 + 1, False))
    assert compute_span("a * b - c", 1000.0, 1000.0, 1e6) == pytest.approx((-1, 1, False), rel=0.01)


@pytest.mark.parametrize(
    ("text", "values", "expected"),
    [
        ("a - b == 0", (3.0, 3.0), 1),
        ("a + b > 0", (3.0, -3.0), 0),
        ("a * b > 0", (0.0, 5.0), 0),
        ("sign(a - b)", (0.5, 0.5), 0),
        ("floor(a * 2)", (1.5,), 3),
        ("floor(a / b)", (6.0, 3.0), 2),
        ("exp(a) > 1", (0.0,), 0),
        ("where(a * a > 4, a, -a)", (2.0,), -2),
        ("where(a > 0, a, sin(a))", (2000.0,), 2000),
    ],
)
def test_exact_evaluation_gives_single_point_interval(text, values, expected):
    assert compute_span(text, *values) == (expected, expected, False)


@pytest.mark.parametrize(
    ("text", "values", "low", "high"),
    [
        ("a + sin(a)**2", (2000.0,), 2000, 2001),
        ("exp(a) > 1", (1e-7,), 0, 1),
        ("a * b > 0", (1e-30, 1e-30), 0, 1),
        ("floor(a * b)", (float(np.float32(0.1)), 30.0), 3, 3),
        ("1 / sin(a)", (2000.0,), -np.inf, np.inf),
    ],
)
def test_uncertain_value_is_bounded_and_flagged_unjudged(text, values, low, high):
    assert compute_span(text, *values) == pytest.approx((low, high, low < high), abs=0.01)


@pytest.mark.parametrize(("text", "threshold"), [("a * 4 > 5", 1.25), ("a * a == 49", -7), ("floor(a / 3)", 3)])
def test_thresholds_include_discontinuities(text, threshold):
    assert threshold in Formula(text).thresholds[0]


def test_formula_constants_become_edge_inputs():
    assert {7.5, -7.5} <= set(Formula("where(a > 7.5, a, 0)").edges)
