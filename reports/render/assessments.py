"""Per-device assessments of native, portable, user and library kernels, and summaries of the user's cases."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from ..compare.inconclusive import group_user_cases, is_conclusive
from ..compare.unchecked import describe_unchecked
from ..files import HTML_FILENAME
from ..formatting import (
    escape_unprintable,
    format_count,
    format_origin_step,
    format_truncated_list,
    format_unjudged_note,
    format_user_case_name,
    get_reference_name,
    truncate_text,
)
from ..records import (
    ABORTED_OUTCOMES,
    CHAIN,
    CPU_FALLBACK,
    FINITE_ONLY,
    LIBRARY_POLICY,
    NATIVE,
    NOT_IN_ADAPTER,
    PORTABLE,
    REJECTED_BY_ADAPTER,
    USER,
    Report,
    Result,
)
from ..suites import is_case_file
from .diagnostics import format_portability_warnings, merge_portability_warnings
from .overview import describe_aborted_cases, format_op_names, is_incorrect
from .user_kernels import DeviceResults, describe_kernel_state

NOT_TESTED = "not tested"


class Assessment(Struct, frozen=True):
    safe: bool | None  # None if the run is inconclusive
    text: str


def build_assessments(report: Report) -> dict[str, Assessment]:
    """Return an assessment for each kind of kernel that `report` tested, the user's kernels first."""
    if report.device.library:
        return {report.device.library: build_library_assessment(report)}
    assessments = {
        USER: build_kernel_assessment(report, USER),
        NATIVE: Assessment(None, _describe_native_kernels(report)),
        PORTABLE: build_kernel_assessment(report, PORTABLE),
    }
    return {kernel: assessment for kernel, assessment in assessments.items() if assessment.text != NOT_TESTED}


def build_non_user_assessments(report: Report) -> dict[str, Assessment]:
    """Return the assessments except the user's, for output that describes each user kernel separately."""
    return {kernel: assessment for kernel, assessment in build_assessments(report).items() if kernel != USER}


def build_kernel_assessment(report: Report, kernel: str) -> Assessment:
    """Assess `kernel` (PORTABLE or USER), which must agree with numpy except for flushed subnormals."""
    results = [result for result in report.results if result.kernel == kernel]
    if not results:
        return Assessment(None, NOT_TESTED)
    conclusive_results = list(filter(is_conclusive, results))
    notes = _format_coverage_notes(results)
    case_count_text = format_count(len(conclusive_results), "case")
    if incorrect_results := list(filter(is_incorrect, conclusive_results)):
        op_names = format_op_names(incorrect_results, 4)
        failure_summary = f"wrong in {len(incorrect_results):,} of {case_count_text} ({op_names})"
        return Assessment(False, f"not safe: {failure_summary}{_format_abort_note(conclusive_results)}{notes}")
    if abort_summary := describe_aborted_cases(conclusive_results):
        return Assessment(False, f"no answer: it {abort_summary} of {len(conclusive_results):,}{notes}")
    if not conclusive_results:
        return Assessment(None, f"unproven: nothing was judged{notes}")
    flushed_count = sum(result.outcome == "diverges" for result in conclusive_results)
    flush_note = f", apart from flushed subnormals in {flushed_count:,}" if flushed_count else ""
    agreement = f"{_describe_agreement(conclusive_results)} in {case_count_text}{flush_note}{notes}"
    if not report.complete:
        return Assessment(None, f"unproven, as the report is incomplete: so far it {agreement}")
    unchecked_case_names = [
        format_user_case_name(group)
        for group in group_user_cases(results)
        if DeviceResults(report, group).state == "unproven"
    ]
    if unchecked_case_names and kernel == USER:
        return Assessment(None, f"unproven for {format_truncated_list(unchecked_case_names, 2)}: the rest {agreement}")
    if warning_count := sum(bool(result.elsewhere) for result in conclusive_results):
        return Assessment(
            None, f"right here, but wrong on other devices in {format_count(warning_count, 'case')}: it {agreement}"
        )
    return Assessment(True, f"safe: {agreement}")


def _describe_agreement(results: Sequence[Result]) -> str:
    finite_only_flags = {result.op == FINITE_ONLY for result in results}
    if len(finite_only_flags) > 1:
        return "is right"
    return "is finite" if True in finite_only_flags else f"agrees with {get_reference_name(results)}"


def _describe_native_kernels(report: Report) -> str:
    results = [result for result in report.results if result.kernel == NATIVE]
    if not results:
        return NOT_TESTED
    conclusive_results = [
        result for result in results if is_conclusive(result) and result.outcome not in ABORTED_OUTCOMES
    ]
    notes = _format_abort_note(results) + _format_coverage_notes(results)
    if not conclusive_results:
        return f"unproven: nothing was judged{notes}"
    op_count_text = format_count(len({result.op for result in conclusive_results}), "op")
    reference = get_reference_name(conclusive_results)
    if incorrect_ops := {result.op for result in conclusive_results if is_incorrect(result)}:
        return f"differs from {reference} in {len(incorrect_ops):,} of {op_count_text}{notes}"
    return f"agrees with {reference} in {op_count_text}{notes}"


def is_library_failure(result: Result) -> bool:
    """Return whether `result` is a library failure. Consistent agreement with the library's CPU back end is not."""
    return is_incorrect(result) and (result.flaky or result.outcome == "fail")


def build_library_assessment(report: Report) -> Assessment:
    conclusive_results = list(filter(is_conclusive, report.results))
    op_count_text = format_count(len({result.op for result in conclusive_results}), "op")
    reference = get_reference_name(conclusive_results)
    failed_results = list(filter(is_library_failure, conclusive_results))
    failed_ops = {result.op for result in failed_results}
    policy_ops = {result.op for result in conclusive_results if LIBRARY_POLICY in result.causes} - failed_ops
    cpu_fallback_results = [result for result in report.results if result.detail.startswith(CPU_FALLBACK)]
    notes = f"; in {format_count(len(policy_ops), 'op')} it differs only as its CPU back end does" if policy_ops else ""
    notes += f"; it ran {format_op_names(cpu_fallback_results, 4)} on the CPU" if cpu_fallback_results else ""
    rejected_results = [result for result in report.results if result.has_unsupported_reason(REJECTED_BY_ADAPTER)]
    if rejected_results:
        notes += f"; it refused {format_count(len(rejected_results), 'case')} of {format_op_names(rejected_results, 4)}"
    notes += _format_coverage_notes(report.results)
    if failed_results:
        failure_summary = f"in {len(failed_ops):,} of {op_count_text} ({format_op_names(failed_results, 4)})"
        return Assessment(False, f"wrong: {failure_summary}{_format_abort_note(conclusive_results)}{notes}")
    if abort_summary := describe_aborted_cases(conclusive_results):
        return Assessment(False, f"no answer: it {abort_summary} of {len(conclusive_results):,}{notes}")
    if not conclusive_results or not report.complete:
        return Assessment(
            None, f"unproven: {'the report is incomplete' if conclusive_results else 'nothing was judged'}{notes}"
        )
    is_safe = None if policy_ops or rejected_results else True
    return Assessment(is_safe, f"no failure: {op_count_text} compared with {reference}{notes}")


def _format_abort_note(results: Sequence[Result]) -> str:
    return f"; it {abort_summary}" if (abort_summary := describe_aborted_cases(results)) else ""


def _format_coverage_notes(results: Sequence[Result]) -> str:
    notes = [
        _format_unsupported_note(results),
        format_unjudged_note(results, with_reasons=False),
        _describe_omissions(results),
    ]
    return "".join(f"; {note}" for note in notes if note)


def _format_unsupported_note(results: Sequence[Result]) -> str:
    """Return the count of unsupported cases as a note. Cases that an adapter omits or rejects are noted separately."""
    unsupported_count = sum(
        result.outcome == "unsupported" and not result.detail.startswith((NOT_IN_ADAPTER, REJECTED_BY_ADAPTER))
        for result in results
    )
    return f"{format_count(unsupported_count, 'unsupported case')} did not run" if unsupported_count else ""


def _describe_omissions(results: Sequence[Result]) -> str:
    ignored_outputs = list(dict.fromkeys(name for result in results for name in result.ignored_outputs))
    notes = [f"ignored outputs: {format_truncated_list(ignored_outputs, 10)}"] if ignored_outputs else []
    notes += next((describe_unchecked(result.unchecked) for result in results if result.unchecked), [])
    return truncate_text("; ".join(notes), 400)


def list_coverage_notes(reports: Sequence[Report]) -> list[str]:
    """Return sentences that state what the verdict of `reports` does not cover."""
    results = [result for report in reports for result in report.results]
    notes = [
        *dict.fromkeys(map(_format_unlisted_note, reports)),
        _format_unsupported_note(results),
        format_unjudged_note(results),
    ]
    return [escape_unprintable(f"{note}.") for note in notes if note]


def _format_unlisted_note(report: Report) -> str:
    unlisted_results = [result for result in report.results if result.has_unsupported_reason(NOT_IN_ADAPTER)]
    ops = {result.op for result in unlisted_results} - {CHAIN, *report.device.features}
    dtypes = {result.dtype for result in unlisted_results} - {*report.device.features}
    description = (
        " and ".join([*([format_count(len(ops), "op")] if ops else []), *dtypes]) or "every step of some chains"
    )
    return f"Not tested, as {report.device.library} does not list them: {description}" if unlisted_results else ""


def format_user_case_lines(report: Report, limit: int | None = None, *, with_verdicts: bool = True) -> list[str]:
    """Return lines on the user's kernels and chains, including those that pass. `limit` applies to each section."""
    lines = []
    for section_lines in (_format_user_kernel_lines(report, with_verdicts), _format_origin_lines(report)):
        lines += section_lines[:limit]
        if limit and section_lines[limit:]:
            lines.append(f"and {len(section_lines) - limit:,} more, all listed in {HTML_FILENAME}")
    return lines


def _format_user_kernel_lines(report: Report, with_verdicts: bool) -> list[str]:
    """Return lines with the name and the state of each user kernel."""
    lines = []
    for results in group_user_cases(result for result in report.results if result.kernel == USER):
        name = format_user_case_name(results)
        device_results = DeviceResults(report, results)
        portability_warnings = [] if device_results.state == "wrong" else merge_portability_warnings(results)
        if with_verdicts:
            lines.append(
                f"{name} {describe_kernel_state(device_results.state, results)}{_format_coverage_notes(results)}"
            )
        elif (note := _describe_omissions(results)) or portability_warnings:
            lines.append(f"{name}: {note}".strip())
        lines += (f"  {line}" for line in format_portability_warnings(portability_warnings, report.causes))
    return lines


def _format_origin_lines(report: Report) -> list[str]:
    """Return the step that first generates NaN or Inf in each case file's chain, even if the chain passes.

    Built-in chains are omitted, because they generate such values on purpose.
    """
    kernels_by_origin = defaultdict(list)
    for result in report.results:
        if result.origin and is_case_file(result.suite):
            kernels_by_origin[result.scenario, result.dtype, format_origin_step(result.origin)].append(result.kernel)
    return [
        f"chain {scenario} ({dtype}, {' and '.join(dict.fromkeys(kernels))}): {text}"
        for (scenario, dtype, text), kernels in kernels_by_origin.items()
    ]
