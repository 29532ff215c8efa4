"""The table of each device's results for the summary expressions, next to numpy's results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from ..expressions import SUMMARY_EXPRESSIONS, select_case_expressions
from ..formatting import format_columns, format_device_label, truncate_text
from ..records import ExpressionResult, Report, Result
from .inferred_values import UNKNOWN_VALUE, infer_expression_result

_NON_FINITE_LABELS = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}
_MAX_TABLE_WIDTH = 110


class ExpressionCell(Struct, frozen=True):
    text: str  # two values, if the device's targets disagree
    agrees: bool | None  # None if the report does not say
    case: str


class ExpressionRow(Struct, frozen=True):
    expression: str
    expected: str
    cells: list[ExpressionCell | None]  # None if the device has no result


class ExpressionTable(Struct, frozen=True):
    reports: list[int]  # the report index of each column
    rows: list[ExpressionRow]
    notes: list[str]  # the legend for cells with no value


def build_expression_table(reports: Sequence[Report]) -> ExpressionTable:
    values_by_report = {
        report_index: values_by_expression
        for report_index, report in enumerate(reports)
        if (values_by_expression := _collect_expression_results(report))
    }
    rows = []
    for expression in SUMMARY_EXPRESSIONS:
        values = [values_by_expression[expression.text] for values_by_expression in values_by_report.values()]
        if first_value := next((pairs[0][0] for pairs in values if pairs), None):
            rows.append(
                ExpressionRow(
                    expression.text, _format_value(first_value.expected), [_build_cell(pairs) for pairs in values]
                )
            )
    cells = [cell for row in rows for cell in row.cells]
    notes = ["- was not run, or gave no answer"] if None in cells else []
    if any(cell and cell.agrees is None for cell in cells):
        notes.append(f"{UNKNOWN_VALUE} was not recorded by the nanproof that ran it")
    return ExpressionTable(list(values_by_report), rows, notes)


def format_expression_table(reports: Sequence[Report]) -> Iterator[str]:
    table = build_expression_table(reports)
    if not table.rows:
        return
    labels = [format_device_label(reports[report_index].device) for report_index in table.reports]
    rows = [(row.expression, row.expected, *map(_format_cell, row.cells)) for row in table.rows]
    lines = format_columns([("", "numpy", *labels), *rows])
    if len(lines[0]) > _MAX_TABLE_WIDTH:
        column_labels = [f"[{column_number}]" for column_number in range(1, len(labels) + 1)]
        lines = [
            *format_columns([("", "numpy", *column_labels), *rows]),
            *format_columns(zip(column_labels, labels, strict=True)),
        ]
    yield from lines
    has_mismatch = any(cell and cell.agrees is False for row in table.rows for cell in row.cells)
    if notes := ["* differs from numpy", *table.notes] if has_mismatch else table.notes:
        yield "   ".join(notes)


def _collect_expression_results(report: Report) -> dict[str, list[tuple[ExpressionResult, Result]]]:
    values_by_expression = defaultdict(list)
    for result in report.results:
        for value in result.plain_values or _infer_expression_results(result, report):
            values_by_expression[value.expression].append((value, result))
    return values_by_expression


def _infer_expression_results(result: Result, report: Report) -> list[ExpressionResult]:
    expressions = select_case_expressions(
        suite=result.suite,
        op=result.op,
        kernel=result.kernel,
        dtype=result.dtype,
        scenario=result.scenario,
        is_library=bool(report.device.library),
    )
    return [
        infer_expression_result(expression, result)
        for expression in expressions
        if result.checked == expression.output_count
    ]


def _build_cell(pairs: Sequence[tuple[ExpressionResult, Result]]) -> ExpressionCell | None:
    if not pairs:
        return None
    worst_value, result = min(pairs, key=lambda pair: (pair[0].agrees, pair[0].actual != UNKNOWN_VALUE))
    if worst_value.actual == UNKNOWN_VALUE:
        return ExpressionCell(UNKNOWN_VALUE, None, result.id)
    values = dict.fromkeys(_format_value(value.actual) for value, _ in pairs if value.actual != UNKNOWN_VALUE)
    return ExpressionCell(" or ".join(values), worst_value.agrees, result.id)


def _format_value(value: str) -> str:
    return _NON_FINITE_LABELS.get(value, truncate_text(value.removesuffix(".0"), 20))


def _format_cell(cell: ExpressionCell | None) -> str:
    if cell is None:
        return "-"
    return f"{cell.text} *" if cell.agrees is False else cell.text
