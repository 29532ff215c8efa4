"""Case id filters. A report stores its filters, so that a baseline comparison can detect missing cases."""

import ast
import re
from collections.abc import Callable

from msgspec import Struct

_MAX_KEYWORD_LENGTH = 2000

CaseIdPredicate = Callable[[str], bool]


class Filters(Struct, frozen=True, kw_only=True):
    """The filters that restricted a run. An empty list matches every case."""

    suites: list[str] = []  # the suites that the cases were selected from
    ids: list[str] = []
    op: list[str] = []
    kernel: list[str] = []
    target: list[str] = []
    dtype: list[str] = []
    scenario: list[str] = []
    keyword: str = ""

    def __post_init__(self) -> None:
        _compile_keyword_expression(self.keyword)  # raises ValueError if the expression is invalid

    def build_id_predicate(self) -> CaseIdPredicate:
        """Return a case-insensitive predicate on case ids. A language in `target` matches all of its targets."""
        ids, ops, kernels, targets, dtypes, scenarios = (
            {name.lower() for name in names}
            for names in (self.ids, self.op, self.kernel, self.target, self.dtype, self.scenario)
        )
        matches_keyword = _compile_keyword_expression(self.keyword)

        def matches_case_id(case_id: str) -> bool:
            case_id = case_id.lower()
            if case_id.count("/") != 4 or (ids and case_id not in ids):
                return False
            op, kernel, target, dtype, scenario = case_id.split("/")
            if targets and targets.isdisjoint([target, parse_case_language(case_id)]):
                return False
            components = [(op, ops), (kernel, kernels), (dtype, dtypes), (scenario, scenarios)]
            matches_components = all(component in allowed for component, allowed in components if allowed)
            return matches_components and matches_keyword(case_id)

        return matches_case_id


def parse_case_language(case_id: str) -> str:
    return case_id.split("/")[2].partition("-")[0]


def _compile_keyword_expression(expression: str) -> CaseIdPredicate:
    """Compile a pytest-style `-k` expression: substrings of a case id, combined with and, or, not and parentheses."""

    def quote_token(token: re.Match[str]) -> str:
        return token[0] if token[0] in ("and", "or", "not") else f"({token[0].lower()!r})"

    def evaluate_node(node: ast.expr, case_id: str) -> bool:
        match node:
            case ast.Constant(str(substring)):
                return substring in case_id
            case ast.UnaryOp(ast.Not(), operand):
                return not evaluate_node(operand, case_id)
            case ast.BoolOp(operator, operands):
                results = [evaluate_node(operand, case_id) for operand in operands]
                return all(results) if isinstance(operator, ast.And) else any(results)
        raise SyntaxError

    if not expression:
        return lambda case_id: True
    if len(expression) > _MAX_KEYWORD_LENGTH:
        raise ValueError(f"-k is longer than the limit of {_MAX_KEYWORD_LENGTH} characters")
    try:
        tree = ast.parse(re.sub(r"[^\s()]+", quote_token, expression.strip()), mode="eval").body
        evaluate_node(tree, "")
    except (SyntaxError, RecursionError):
        raise ValueError(f"-k {expression!r} is invalid: expected case id substrings joined by and, or, not") from None
    return lambda case_id: evaluate_node(tree, case_id)
