"""Extracts from a case's output the values of the summary expressions that a report starts with."""

import numpy as np

from ...backends.ir.arrays import Array, as_bits, cast_to_dtype
from ...reports.expressions import select_case_expressions
from ...reports.records import ExpressionResult
from ..cases.case import Case
from ..cases.invocation import OpInvocation
from ..oracle.acceptance import get_acceptance_interval
from ..oracle.examples import build_examples


def extract_expression_results(case: Case, invocation: OpInvocation, actual: Array) -> list[ExpressionResult]:
    expressions = select_case_expressions(
        suite=case.suite,
        op=case.op,
        kernel=case.kernel,
        dtype=case.dtype,
        scenario=case.scenario,
        is_library=case.is_library,
    )
    actual, results = actual.reshape(-1), []
    for expression in expressions:
        if (index := find_operand_index(expression.operands, invocation)) is not None:
            [example] = build_examples(invocation, actual, [index])
            agrees = bool(get_acceptance_interval(invocation).contains(actual)[index])
            results.append(
                ExpressionResult(
                    expression=expression.text, expected=example.expected, actual=example.actual, agrees=agrees
                )
            )
    return results


def find_operand_index(values: tuple[float, ...], invocation: OpInvocation) -> int | None:
    matches = np.ones(invocation.indexing.shape, bool)
    for operand, value in zip(invocation.operands, values, strict=True):
        matches &= as_bits(operand) == as_bits(cast_to_dtype(value, "f32"))
    return int(matches.argmax()) if matches.any() else None
