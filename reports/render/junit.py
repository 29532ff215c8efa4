"""JUnit XML, where a test fails exactly when it fails the run."""

from collections import Counter
from html import escape
from typing import NamedTuple

from ..compare.inconclusive import is_conclusive
from ..compare.unchecked import describe_unchecked, get_blocking_checks
from ..compare.verdict import DeviceVerdict, Verdict
from ..files import GENERATED_HEADER_COMMENT, format_report_stem
from ..formatting import escape_unprintable, format_unjudged_note
from ..records import ABORTED_OUTCOMES, Report, Result
from ..redaction import redact_paths
from .case_text import describe_result, list_result_notes
from .commands import CommandBuilder
from .overview import AlternativeKernels, get_result_causes
from .subjects import find_ambiguous_ops, get_qualifier


class _TestCase(NamedTuple):
    name: str
    tag: str = ""  # failure, error, skipped or system-out
    message: str = ""
    body: str = ""


def render_junit(reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> str:
    ambiguous_ops = find_ambiguous_ops(reports)
    suites = [
        _render_test_suite(
            format_report_stem(report),
            _build_device_tests(report, device_verdict, commands, ambiguous_ops),
            format_unjudged_note(report.results),
        )
        for report, device_verdict in zip(reports, verdict.devices, strict=True)
    ]
    if verdict.problems:
        suites.append(
            _render_test_suite(
                "nanproof", _build_problem_tests([redact_paths(problem) for problem in verdict.problems])
            )
        )
    header = f'<?xml version="1.0" encoding="utf-8"?>\n{GENERATED_HEADER_COMMENT}\n'
    return f'{header}<testsuites name="nanproof">\n{"".join(suites)}</testsuites>\n'


def _build_problem_tests(problems: list[str]) -> list[_TestCase]:
    return [_TestCase("run", "error", " ".join(problems[0].split()), "\n".join(problems))] if problems else []


def _build_device_tests(
    report: Report, device_verdict: DeviceVerdict, commands: CommandBuilder, ambiguous_ops: set[str]
) -> list[_TestCase]:
    all_changes = device_verdict.comparison.changes if device_verdict.comparison else []
    changes_by_id = {change.id: change for change in all_changes if change.after}
    unexpected_ids = {result.id for result in device_verdict.unexpected}
    alternatives = AlternativeKernels(report) if unexpected_ids else None
    tests = _build_problem_tests(device_verdict.problems)
    for result in report.results:
        if alternatives and result.id in unexpected_ids:
            change = changes_by_id.get(result.id)
            message = f"{change.kind}: {change.format_summary()}" if change else result.outcome
            body = describe_result(result, report.device, report.causes, alternatives.list_passing_kernels(result))
            body += "".join(
                f"\n  {label}: {command}" for label, command in commands.format_rerun_commands(result, report).items()
            )
            test = _TestCase(result.id, "error" if result.outcome in ABORTED_OUTCOMES else "failure", message, body)
        elif blocking_checks := get_blocking_checks(result):
            test = _TestCase(result.id, "error", "unchecked", "\n".join(describe_unchecked(blocking_checks)))
        else:
            test = _build_expected_test(result)
        qualifier = get_qualifier(result, ambiguous_ops)
        tests.append(test._replace(name=f"{result.id} [{qualifier}]") if qualifier else test)
    missing_changes = [change for change in all_changes if change.kind == "missing"]
    return tests + [
        _TestCase(change.id, "failure", f"missing: {change.format_summary()}") for change in missing_changes
    ]


def _build_expected_test(result: Result) -> _TestCase:
    notes = list_result_notes(result)
    if result.outcome == "unsupported":
        return _TestCase(result.id, "skipped", result.detail, "\n".join(notes))
    if not is_conclusive(result):
        return _TestCase(result.id, "skipped", format_unjudged_note([result]), "\n".join(notes))
    if result.outcome != "pass":
        notes.insert(0, " ".join([result.outcome, *get_result_causes(result)]))
    return _TestCase(result.id, "system-out" if notes else "", body="\n".join(notes))


def _render_test_suite(name: str, tests: list[_TestCase], note: str = "") -> str:
    tag_counts = Counter(test.tag for test in tests)
    lines = [
        f'<testsuite name="{name}" tests="{len(tests)}" failures="{tag_counts["failure"]}"'
        f' errors="{tag_counts["error"]}" skipped="{tag_counts["skipped"]}">'
    ]
    for test in tests:
        opening_tag = f'  <testcase classname="{name}" name="{_escape_xml(test.name)}"'
        if test.tag:
            message = f' message="{_escape_xml(test.message)}"' if test.message else ""
            body = "\n".join(map(_escape_xml, test.body.split("\n")))
            lines.append(f"{opening_tag}><{test.tag}{message}>{body}</{test.tag}></testcase>")
        else:
            lines.append(f"{opening_tag}/>")
    if note:
        lines.append(f"  <system-out>{_escape_xml(note)}</system-out>")
    return "\n".join([*lines, "</testsuite>\n"])


def _escape_xml(text: str) -> str:
    return escape(escape_unprintable(text))
