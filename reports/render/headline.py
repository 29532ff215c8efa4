"""The headline of a report. It describes the cases that the user ran, and counts only devices that ran them."""

from collections import Counter
from collections.abc import Callable, Sequence

from ..compare.inconclusive import describe_inconclusive_cases, group_user_cases, is_conclusive
from ..formatting import format_count, format_device_label, get_reference_name, is_placeholder_device
from ..records import ABORTED_OUTCOMES, BUILT_IN_SUITE, NATIVE, PORTABLE, REJECTED_BY_ADAPTER, Report, Result
from ..suites import is_case_file
from .assessments import Assessment, build_kernel_assessment, build_library_assessment, is_library_failure
from .overview import describe_aborted_cases, format_device_fraction, is_incorrect
from .user_kernels import KernelState, UserKernelSummary, summarize_user_kernels

_MAX_LISTED_BACKENDS = 3
_IS_SAFE_BY_STATE: dict[KernelState, bool | None] = {
    "wrong": False,
    "died": False,
    "unproven": None,
    "elsewhere": None,
    "right": True,
}
_STATE_LABELS: dict[KernelState, str] = {
    "wrong": "wrong",
    "died": "without an answer",
    "unproven": "unproven",
    "elsewhere": "right here but wrong on other devices",
    "right": "right",
}


def build_headline(reports: Sequence[Report]) -> Assessment:
    available_reports = [report for report in reports if not is_placeholder_device(report.device)]
    if not available_reports:
        return Assessment(None, "No device was tested.")
    if kernels := summarize_user_kernels(reports):
        assessment = _build_user_kernels_headline(kernels)
    elif library_reports := [report for report in available_reports if report.device.library]:
        assessment = _build_libraries_headline(library_reports)
    else:
        assessment = _build_devices_headline(available_reports)
    return Assessment(None, assessment.text) if assessment.safe and describe_inconclusive_cases(reports) else assessment


def build_kernel_headline(kernel: UserKernelSummary) -> Assessment:
    return Assessment(_IS_SAFE_BY_STATE[kernel.state], kernel.description)


def describe_portable_kernels(reports: Sequence[Report]) -> str:
    """Return a sentence on whether the portable kernels are correct, or "" if no device ran them."""
    executed_reports = [report for report in reports if _get_executed_portable_ops(report)]
    subject = "nanproof's NaN-proof kernels, named portable,"
    if not executed_reports:
        return ""
    if incorrect_results := _filter_portable_results(executed_reports, is_incorrect):
        return f"{subject} are not safe on {_describe_affected_devices(incorrect_results, executed_reports)}."
    if aborted_results := _filter_portable_results(executed_reports, lambda result: result.outcome in ABORTED_OUTCOMES):
        abort_summary = describe_aborted_cases(result for _, result in aborted_results)
        return f"{subject} {abort_summary} on {_describe_affected_devices(aborted_results, executed_reports)}."
    safe_reports = [report for report in executed_reports if build_kernel_assessment(report, PORTABLE).safe]
    full_suite_reports = [
        report for report in safe_reports if BUILT_IN_SUITE in report.scope.suites and not report.scope.shard
    ]
    claims = (
        [f"safe on {format_count(len(full_suite_reports), 'device')} that ran every op"] if full_suite_reports else []
    )
    if partial_count := len(safe_reports) - len(full_suite_reports):
        claims.append(f"right in the selected cases that {format_count(partial_count, 'device')} ran")
    if unchecked_count := len(executed_reports) - len(safe_reports):
        claims.append(f"unproven on {format_count(unchecked_count, 'device')}")
    return f"{subject} are {', and '.join(claims)}."


def _get_executed_portable_ops(report: Report) -> set[str]:
    return {result.op for result in report.results if result.kernel == PORTABLE and result.outcome != "unsupported"}


def _filter_portable_results(
    reports: Sequence[Report], predicate: Callable[[Result], bool]
) -> list[tuple[Report, Result]]:
    return [
        (report, result)
        for report in reports
        for result in report.results
        if result.kernel == PORTABLE and predicate(result)
    ]


def _describe_affected_devices(affected_results: Sequence[tuple[Report, Result]], reports: Sequence[Report]) -> str:
    """Describe the devices of `affected_results`, as a fraction of the devices that ran any of the affected ops."""
    ops = {result.op for _, result in affected_results}
    executed_reports = [report for report in reports if ops & _get_executed_portable_ops(report)]
    if len(executed_reports) == 1:
        return format_device_label(executed_reports[0].device)
    return format_device_fraction(len({id(report) for report, _ in affected_results}), len(executed_reports))


def _build_user_kernels_headline(kernels: Sequence[UserKernelSummary]) -> Assessment:
    if len(kernels) == 1:
        return build_kernel_headline(kernels[0])
    state_counts = Counter(kernel.state for kernel in kernels)
    if set(state_counts) == {"right"}:
        return Assessment(True, f"Your {len(kernels):,} shaders are right on every device that ran them.")
    counts_text = ", ".join(
        f"{kernel_count:,} {'is' if kernel_count == 1 else 'are'} {_STATE_LABELS[state]}"
        for state, kernel_count in state_counts.items()
    )
    return Assessment(_IS_SAFE_BY_STATE[kernels[0].state], f"Of your {len(kernels):,} shaders, {counts_text}.")


def _build_libraries_headline(reports: Sequence[Report]) -> Assessment:
    executed_reports = [report for report in reports if any(map(is_conclusive, report.results))]
    results = [result for report in executed_reports for result in report.results if is_conclusive(result)]
    if failed_reports := [report for report in executed_reports if any(map(is_library_failure, report.results))]:
        failed_ops = {result.op for result in results if is_library_failure(result)}
        ops = {result.op for report in failed_reports for result in report.results if is_conclusive(result)}
        op_count_text = (
            f"{len(failed_ops):,} of {format_count(len(ops), 'op')}{' between them' if len(failed_reports) > 1 else ''}"
        )
        return Assessment(
            False, f"{_describe_backends(failed_reports, executed_reports)} gave wrong results in {op_count_text}."
        )
    if aborted_reports := [
        report for report in executed_reports if any(result.outcome in ABORTED_OUTCOMES for result in report.results)
    ]:
        return Assessment(
            False, f"{_describe_backends(aborted_reports, executed_reports)} {describe_aborted_cases(results)}."
        )
    if not executed_reports or not all(report.complete for report in reports):
        return Assessment(None, f"{_describe_backends(reports, reports)} cannot be called right from this report.")
    matches_numpy = all(build_library_assessment(report).safe for report in reports)
    op_count_text = format_count(len({result.op for result in results}), "op")
    rejected_count = sum(
        result.has_unsupported_reason(REJECTED_BY_ADAPTER) for report in reports for result in report.results
    )
    rejection_note = f", but refused {format_count(rejected_count, 'case')}" if rejected_count else ""
    return Assessment(
        matches_numpy or None,
        f"{_describe_backends(executed_reports, executed_reports)} had no failure in {op_count_text}{rejection_note}.",
    )


def _describe_backends(selected_reports: Sequence[Report], all_reports: Sequence[Report]) -> str:
    names = list(dict.fromkeys(report.device.library for report in selected_reports))
    all_names = list(dict.fromkeys(report.device.library for report in all_reports))
    if len(names) <= _MAX_LISTED_BACKENDS:
        return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    count_text = f"{len(names)} of the {len(all_names)}" if len(names) < len(all_names) else f"All {len(names)}"
    return f"{count_text} library back ends tried"


def _build_devices_headline(reports: Sequence[Report]) -> Assessment:
    results = [result for report in reports for result in report.results]
    if results and all(is_case_file(result.suite) for result in results):
        groups = [group for group in group_user_cases(results) if any(map(is_conclusive, group))]
        subject, unit = "your inputs' results", "case"
        conclusive_results = [result for group in groups for result in group]
        total_count, differing_count = len(groups), sum(any(map(is_incorrect, group)) for group in groups)
    else:
        conclusive_results = [result for result in results if result.kernel == NATIVE and is_conclusive(result)]
        subject, unit = "ordinary shaders", "op"
        total_count = len({result.op for result in conclusive_results})
        differing_count = len({result.op for result in conclusive_results if is_incorrect(result)})
    if not total_count:
        return Assessment(
            None, describe_portable_kernels(reports) or "This report does not show what ordinary shaders do."
        )
    executed_reports = [
        report for report in reports if any(result.outcome != "unsupported" for result in report.results)
    ]
    device_text = format_device_label(executed_reports[0].device) if len(executed_reports) == 1 else "these devices"
    reference = get_reference_name(conclusive_results)
    if differing_count:
        fraction_text = f"{differing_count:,} of {format_count(total_count, unit)}"
        return Assessment(None, f"On {device_text}, {subject} differ from {reference} in {fraction_text}.")
    if any(result.outcome in ABORTED_OUTCOMES for result in conclusive_results):
        return Assessment(False, f"On {device_text}, {subject} {describe_aborted_cases(conclusive_results)}.")
    return Assessment(
        None, f"On {device_text}, {subject} agree with {reference} in the {format_count(total_count, unit)} run."
    )
