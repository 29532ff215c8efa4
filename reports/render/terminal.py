"""The terminal summary at the end of a run."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from ..compare.changes import BaselineComparison
from ..compare.diff import RunDiff
from ..compare.verdict import Verdict
from ..files import HTML_FILENAME
from ..formatting import format_columns, format_count, format_device_label, is_placeholder_device, truncate_text
from ..records import FAILURE_OUTCOMES, FLUSHED_SUBNORMAL, KERNEL_LOGIC_ERROR, NATIVE, Report
from .assessments import build_assessments, build_non_user_assessments, format_user_case_lines, list_coverage_notes
from .case_text import describe_result
from .commands import CommandBuilder
from .console import BOLD, DIM, GREEN, RED, apply_style, print_lines
from .expression_table import format_expression_table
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
from .user_kernels import has_device_differences, summarize_user_kernels

MAX_CASES_SHOWN = 12  # up to this many failures and divergences are all shown in full
MAX_CAUSES = 12
MAX_CHANGES = 15  # of each kind
MAX_USER_CASES = 12
_STYLE_BY_SAFETY = {True: GREEN, False: RED, None: BOLD}


def print_summary(reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> None:
    with_verdicts = has_device_differences(reports)
    lines = [
        *_format_overview(reports),
        *(line for report in reports for line in _format_device_section(report, with_verdicts)),
    ]
    lines += _format_failures(reports, verdict, commands)
    for device_verdict in verdict.devices:
        if device_verdict.comparison:
            lines += ["", *format_comparison(device_verdict.comparison, "against its baseline")]
    print_lines([*lines, "", *_format_footer(reports, verdict, commands)])


def print_report_overview(reports: list[Report], output_directory: Path) -> None:
    """Print one line for each device, for a run whose verdict is OK."""
    rows = [
        (format_device_label(report.device), format_count(len(report.results), "case"), _format_assessments(report))
        for report in reports
    ]
    print_lines(
        [
            *_format_overview(reports),
            "",
            *format_columns(rows),
            *list_coverage_notes(reports),
            f"Report: {output_directory / HTML_FILENAME}",
        ]
    )


def _format_assessments(report: Report) -> str:
    return "   ".join(
        f"{kernel}: {assessment.text}" for kernel, assessment in build_assessments(report).items() if kernel != NATIVE
    )


def print_run_diff(run_diff: RunDiff) -> None:
    for old_device, comparison in run_diff.comparisons:
        comparison_label = (
            "against the old run"
            if old_device.id == comparison.device.id
            else f"against {format_device_label(old_device)}"
        )
        print_lines(format_comparison(comparison, comparison_label, limit=None))
    print_lines(apply_style(line, RED) for line in run_diff.problems)


def format_comparison(
    comparison: BaselineComparison, comparison_label: str, limit: int | None = MAX_CHANGES
) -> Iterator[str]:
    title = f"{format_device_label(comparison.device)} {comparison_label}: {comparison.format_counts()}"
    yield apply_style(title, RED if comparison.changes else BOLD)
    yield from (f"  {line}" for line in comparison.describe_versions())
    for kind, changes in comparison.group_by_kind().items():
        note = f": {text}" if (text := comparison.get_note(kind)) else ""
        yield apply_style(f"  {kind} ({len(changes):,}){note}", BOLD)
        rows = [(change.id, truncate_text(change.format_summary(), 200)) for change in changes[:limit]]
        yield from (f"    {line}" for line in format_columns(rows))
        if limit and (omitted_changes := changes[limit:]):
            ops = dict.fromkeys(change.id.partition("/")[0] for change in omitted_changes)
            op_count_text = format_count(len(ops), "op")
            yield f"    and {len(omitted_changes):,} more in {op_count_text}, all listed in {HTML_FILENAME}"


def _format_overview(reports: list[Report]) -> Iterator[str]:
    headline = build_headline(reports)
    yield from ("", apply_style(headline.text, _STYLE_BY_SAFETY[headline.safe]))
    kernels = summarize_user_kernels(reports)
    if len(kernels) > 1:
        yield from (f"  {kernel.qualified_description}" for kernel in kernels[:MAX_USER_CASES])
    if not kernels:
        yield from (f"  {line}" for line in format_expression_table(reports))


def _format_device_section(report: Report, with_verdicts: bool) -> Iterator[str]:
    device = report.device
    shard_suffix = "   shard {}/{}".format(*report.scope.shard) if report.scope.shard else ""
    yield ""
    yield apply_style(f"{format_device_label(device)}   {device.driver}{shard_suffix}", BOLD)
    if notes := list_caveats(report):
        yield apply_style(f"  {' '.join(notes)}", DIM)
    outcomes = select_outcome_columns([report])
    outcome_rows = [
        (target, *(f"{outcome_counts[outcome]:,}" for outcome in outcomes))
        for target, outcome_counts in count_outcomes_by_target(report).items()
    ]
    yield from (f"  {line}" for line in format_columns([("target", *outcomes), *outcome_rows], first_numeric_column=1))
    for kernel, assessment in build_non_user_assessments(report).items():
        line = f"  {kernel}: {assessment.text}"
        yield line if assessment.safe is None else apply_style(line, _STYLE_BY_SAFETY[assessment.safe])
    yield from (f"  {line}" for line in format_user_case_lines(report, MAX_USER_CASES, with_verdicts=with_verdicts))
    cause_groups = list(group_results_by_cause(report).items())
    if cause_groups:
        yield "  causes, with their cases:"
    cause_rows = [
        (f"{len(results):>5,}", truncate_text(get_cause_title(cause, report.causes), 70), format_op_names(results, 3))
        for cause, results in cause_groups[:MAX_CAUSES]
    ]
    yield from (f"  {line}" for line in format_columns(cause_rows))
    if cause_groups[MAX_CAUSES:]:
        yield f"         and {format_count(len(cause_groups) - MAX_CAUSES, 'rarer cause')}"


def _format_failures(reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> Iterator[str]:
    """Yield the unexpected failures. Expected ones are included if the total is at most MAX_CASES_SHOWN."""
    results_by_report = [
        [result for result in report.results if result.outcome in FAILURE_OUTCOMES] for report in reports
    ]
    if sum(map(len, results_by_report)) > MAX_CASES_SHOWN:
        results_by_report = [device_verdict.rank_failures() for device_verdict in verdict.devices]
    indexed_results = [
        [(report_index, result) for result in results] for report_index, results in enumerate(results_by_report)
    ]
    # Round-robin order, so that truncation leaves results from every device.
    interleaved = [pair for round_pairs in zip_longest(*indexed_results) for pair in round_pairs if pair]
    displayed = sorted(interleaved[:MAX_CASES_SHOWN], key=lambda pair: pair[0])
    alternatives = {
        report_index: AlternativeKernels(reports[report_index])
        for report_index in {report_index for report_index, _ in displayed}
    }
    for report_index, result in displayed:
        report = reports[report_index]
        passing_kernels = alternatives[report_index].list_passing_kernels(result)
        heading, *body_lines = describe_result(result, report.device, report.causes, passing_kernels).split("\n")
        is_unexpected = result in verdict.devices[report_index].unexpected
        yield from ("", apply_style(heading, RED if is_unexpected else BOLD), *body_lines)
        if is_unexpected:
            yield from (
                f"  {label}: {command}" for label, command in commands.format_rerun_commands(result, report).items()
            )
    if omitted_results := [result for _, result in interleaved[MAX_CASES_SHOWN:]]:
        count_text = format_count(len(omitted_results), "more unexpected result")
        yield from ("", f"and {count_text}, in {format_op_names(omitted_results, 8)}")


def _suggest_triage_command(reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> str:
    """Return a triage command for the first unexpected failure, or else preferably for a device-specific one."""
    unexpected_failures = [
        (result, report)
        for report, device_verdict in zip(reports, verdict.devices, strict=True)
        for result in device_verdict.rank_failures()
    ]
    all_failures = [
        (result, report) for report in reports for result in report.results if result.outcome in FAILURE_OUTCOMES
    ]
    device_failures = [
        pair for pair in all_failures if not {KERNEL_LOGIC_ERROR, FLUSHED_SUBNORMAL} & set(pair[0].causes)
    ]
    candidates = unexpected_failures or device_failures or all_failures
    return commands.format_triage_command(*candidates[0], reports) if candidates else ""


def _format_footer(reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> Iterator[str]:
    results = [result for report in reports for result in report.results]
    case_count_text = format_count(sum(result.outcome != "unsupported" for result in results), "case")
    value_count_text = format_count(sum(result.judged_count for result in results), "value")
    device_count_text = format_count(sum(not is_placeholder_device(report.device) for report in reports), "device")
    if commands.output_directory:
        yield f"Report: {commands.output_directory / HTML_FILENAME}"
    if triage_command := _suggest_triage_command(reports, verdict, commands):
        yield f"To shrink a case and get a reproducer: {triage_command}"
    yield from list_coverage_notes(reports)
    if verdict.ok:
        yield apply_style(
            f"OK: {case_count_text} and {value_count_text} on {device_count_text}, nothing unexpected.", GREEN
        )
        return
    yield apply_style(f"FAILED: {case_count_text} and {value_count_text} on {device_count_text}.", RED)
    yield from (f"  {line}" for problem in verdict.problems for line in problem.splitlines())
    yield from (f"  {reason}" for reason in verdict.reasons[len(verdict.problems) :])
    if accept_command := commands.format_accept_command(verdict):
        yield f"To record these results as expected: {accept_command}"
