"""Inference of summary expression results from examples and mismatches, for reports that do not record them."""

from ..expressions import SummaryExpression
from ..records import ExpressionResult, Mismatch, Result

UNKNOWN_VALUE = "?"
_CLASS_LABELS = {"+inf": "inf", "+finite": "> 0", "-finite": "< 0"}


def infer_expression_result(expression: SummaryExpression, result: Result) -> ExpressionResult:
    actual, agrees = _infer_actual_value(expression, result)
    return ExpressionResult(expression=expression.text, expected=expression.expected, actual=actual, agrees=agrees)


def _infer_actual_value(expression: SummaryExpression, result: Result) -> tuple[str, bool]:
    operands = [str(float(operand)) for operand in expression.operands]
    for example in result.examples:
        if list(example.inputs.values()) == operands:
            # Examples are correct values in a passing case, and mismatches otherwise.
            return example.actual, result.outcome == "pass"
    is_number = expression.expected not in ("nan", "true")
    expected_class = "+finite" if is_number else expression.expected
    candidates = [mismatch for mismatch in result.mistakes if mismatch.expected == expected_class]
    index_matches = [_contains_index(mismatch, expression.output_index) for mismatch in candidates]
    if True in index_matches:
        mismatch = candidates[index_matches.index(True)]
        return _CLASS_LABELS.get(mismatch.actual, mismatch.actual), False
    if None in index_matches or (is_number and result.unjudged):
        return UNKNOWN_VALUE, True
    return f"about {expression.expected}" if is_number else expression.expected, True


def _contains_index(mismatch: Mismatch, output_index: int) -> bool | None:
    """Return whether `mismatch.where` includes `output_index`, or None if the list is truncated before that index."""
    for span in mismatch.where.split(","):
        first, _, last = span.partition("-")
        try:
            low, high = int(first), int(last or first)
        except ValueError:  # the digest that ends a long list
            return None
        if output_index <= high:
            return output_index >= low
    return False
