"""A short Markdown summary, for a CI job's page or a pull request."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

from ..compare.changes import BaselineComparison
from ..compare.inconclusive import get_user_case_key
from ..compare.verdict import DeviceVerdict, Verdict
from ..files import GENERATED_HEADER_COMMENT, HTML_FILENAME, format_report_stem
from ..formatting import escape_unprintable, format_device_label, truncate_text
from ..records import USER, Report, Result
from ..redaction import redact_paths
from .assessments import build_non_user_assessments, format_user_case_lines, list_coverage_notes
from .case_text import describe_result
from .commands import CommandBuilder
from .expression_table import ExpressionCell, build_expression_table
from .headline import build_headline
from .overview import (
    AlternativeKernels,
    count_outcomes_by_target,
    format_op_names,
    get_cause_title,
    group_results_by_cause,
    list_caveats,
    select_outcome_columns,
)
from .terminal import format_comparison
from .user_kernels import has_device_differences, summarize_user_kernels

MAX_FAILURES = 5  # per device; GitHub limits a step summary to 1 MiB
MAX_USER_CASES = 50

_SAFE_TEXT_PATTERN = re.compile(r"(?:[A-Za-z0-9 ,;'()-]|:(?= )|(?<=\d)\.(?=\d)|(?<=[a-z0-9])_(?=[a-z0-9]))+")


class _FailureRenderer:
    """Renders each distinct failure once per device, because one bug in a user's kernel fails many cases."""

    def __init__(self, commands: CommandBuilder) -> None:
        self._commands = commands
        self._rendered_keys: set[Hashable] = set()

    def is_rendered(self, result: Result, report: Report) -> bool:
        return _get_failure_key(result, report) in self._rendered_keys

    def render_failure(self, result: Result, report: Report) -> str:
        self._rendered_keys.add(_get_failure_key(result, report))
        description = describe_result(
            result, report.device, report.causes, AlternativeKernels(report).list_passing_kernels(result)
        )
        rerun_lines = [
            f"  {label}: {command}" for label, command in self._commands.format_rerun_commands(result, report).items()
        ]
        return format_code_block([*description.split("\n"), *rerun_lines])


def _get_failure_key(result: Result, report: Report) -> Hashable:
    case_key = get_user_case_key(result) if result.kernel == USER else result.id
    locations = ((diagnostic.file, diagnostic.line, diagnostic.column) for diagnostic in result.sites)
    return format_report_stem(report), case_key, result.outcome, result.flaky, *result.cause_names, *locations


def render_markdown(reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> str:
    parts = [GENERATED_HEADER_COMMENT, f"# nanproof: {'OK' if verdict.ok else 'FAILED'}"]
    failure_renderer = _FailureRenderer(commands)
    parts += _render_overview(reports, failure_renderer) if reports else []
    reasons = [line for reason in verdict.reasons for line in redact_paths(reason).splitlines()]
    if lines := [*reasons, *list_coverage_notes(reports)]:
        parts.append(format_code_block(lines))
    if accept_command := commands.format_accept_command(verdict):
        parts += ["To record these results as expected:", format_code_block([accept_command])]
    for report, device_verdict in zip(reports, verdict.devices, strict=True):
        parts += _render_device_section(report, device_verdict, failure_renderer, has_device_differences(reports))
    if reports:
        parts.append(f"Every case, with its values and shader, is in `{HTML_FILENAME}`.")
    return "\n\n".join(parts) + "\n"


def escape_inline(text: str) -> str:
    """Wrap `text` in a code span unless it is plain words. Escaping is not enough: hosts autolink URLs and @names."""
    text = escape_unprintable(truncate_text(text, 300)).strip() or "-"
    if _SAFE_TEXT_PATTERN.fullmatch(text):
        return text
    delimiter = _build_backtick_delimiter(text, 1)
    return f"{delimiter} {text} {delimiter}" if "`" in text else f"`{text}`"


def format_code_block(lines: Iterable[str]) -> str:
    text = "\n".join(map(escape_unprintable, lines))
    fence = _build_backtick_delimiter(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _build_backtick_delimiter(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def _render_table(header: Sequence[str], alignments: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    # A pipe character ends a cell even inside a code span, and renderers disagree on how to escape it.
    lines = [header, alignments, *([cell.replace("|", "│") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _render_overview(reports: list[Report], failure_renderer: _FailureRenderer) -> Iterator[str]:
    yield f"**{escape_sentence(build_headline(reports).text)}**"
    kernels = summarize_user_kernels(reports)
    for kernel in kernels[:MAX_USER_CASES]:
        if len(kernels) > 1:
            yield escape_sentence(kernel.qualified_description)
        if kernel.state in ("wrong", "elsewhere"):
            worst_device = kernel.devices[0]
            yield failure_renderer.render_failure(worst_device.representative_result, worst_device.report)
    table = build_expression_table(reports)
    if table.rows and not kernels:
        labels = [escape_inline(format_device_label(reports[report_index].device)) for report_index in table.reports]
        rows = [
            (f"`{row.expression}`", escape_inline(row.expected), *map(_render_expression_cell, row.cells))
            for row in table.rows
        ]
        yield _render_table(("", "numpy", *labels), ["---"] * (len(labels) + 2), rows)
        yield "; ".join(["A bold value differs from numpy", *table.notes]) + "."


def escape_sentence(text: str) -> str:
    """Apply `escape_inline` to each word of `text`, so that only unsafe words become code spans."""
    words = truncate_text(escape_unprintable(text), 300).removesuffix(".").split()
    return " ".join(map(escape_inline, words)) + "."


def _render_expression_cell(cell: ExpressionCell | None) -> str:
    if cell is None:
        return "-"
    return f"**{escape_inline(cell.text)}**" if cell.agrees is False else escape_inline(cell.text)


def _render_device_section(
    report: Report, device_verdict: DeviceVerdict, failure_renderer: _FailureRenderer, with_verdicts: bool
) -> Iterator[str]:
    device = report.device
    yield f"## {escape_inline(format_device_label(device))}"
    shard_notes = ["Shard {} of {}.".format(*report.scope.shard)] if report.scope.shard else []
    yield " ".join([f"Driver: {escape_inline(device.driver)}.", *list_caveats(report), *shard_notes])
    if assessments := build_non_user_assessments(report):
        yield "\n".join(
            f"- **{escape_inline(kernel)}**: {escape_inline(assessment.text)}"
            for kernel, assessment in assessments.items()
        )
    if user_case_lines := format_user_case_lines(report, MAX_USER_CASES, with_verdicts=with_verdicts):
        yield format_code_block(user_case_lines)
    outcomes = select_outcome_columns([report])
    outcome_rows = [
        (escape_inline(target), *(f"{outcome_counts[outcome]:,}" for outcome in outcomes))
        for target, outcome_counts in count_outcomes_by_target(report).items()
    ]
    yield _render_table(("Target", *outcomes), ("---", *["---:"] * len(outcomes)), outcome_rows)
    if cause_groups := group_results_by_cause(report):
        cause_rows = [
            (
                escape_inline(get_cause_title(cause, report.causes)),
                f"{len(results):,}",
                escape_inline(format_op_names(results, 5)),
            )
            for cause, results in cause_groups.items()
        ]
        yield _render_table(("Cause", "Cases", "Ops"), ("---", "---:", "---"), cause_rows)
    if device_verdict.comparison:
        yield from _render_baseline_section(device_verdict.comparison)
    failures = device_verdict.rank_failures()
    unrendered_blocks = (
        failure_renderer.render_failure(result, report)
        for result in failures
        if not failure_renderer.is_rendered(result, report)
    )
    if failure_blocks := list(islice(unrendered_blocks, MAX_FAILURES)):
        yield f"### Unexpected results ({len(failure_blocks)} of {len(failures):,})"
        yield from failure_blocks


def _render_baseline_section(comparison: BaselineComparison) -> Iterator[str]:
    yield "### Baseline"
    yield format_code_block(format_comparison(comparison, "against its baseline"))
