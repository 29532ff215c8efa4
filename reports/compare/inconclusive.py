"""Requested cases that did not run or had no value judged. They fail the run regardless of the baseline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..filters import Filters
from ..formatting import (
    escape_unprintable,
    format_count,
    format_unjudged_note,
    format_user_case_name,
    is_placeholder_device,
    truncate_text,
)
from ..records import ADAPTER, FAILURE_OUTCOMES, LOOP_LIMIT_EXCEEDED, NOT_IN_ADAPTER, USER, Report, Result
from ..suites import is_case_file
from .unchecked import get_blocking_checks

_MAX_LISTED_CASES = 10


def is_conclusive(result: Result) -> bool:
    return result.judged_count > 0 or result.outcome in FAILURE_OUTCOMES


def has_exceeded_loop_limit(result: Result) -> bool:
    return result.has_unsupported_reason(LOOP_LIMIT_EXCEEDED)


def is_incomplete(result: Result) -> bool:
    """Return whether `result` exceeded the loop limit or lacks a required check, and so cannot prove its kernel."""
    return has_exceeded_loop_limit(result) or bool(get_blocking_checks(result))


def list_requested_results(report: Report) -> list[Result]:
    """Return the results of `report`, except for ops and dtypes that the library adapter does not list."""
    return [result for result in report.results if not result.has_unsupported_reason(NOT_IN_ADAPTER)]


def get_user_case_key(result: Result) -> tuple[str, int, str, str, str]:
    """Return a key that identifies one function in one [[case]]. A user's WGSL and GLSL have different keys."""
    language = result.target.partition("-")[0] if result.kernel == USER else ""
    return result.suite, result.table, result.op, language, result.subject


def group_user_cases(results: Iterable[Result]) -> list[list[Result]]:
    groups = defaultdict(list)
    for result in results:
        if result.kernel == USER or is_case_file(result.suite):
            groups[get_user_case_key(result)].append(result)
    return list(groups.values())


def describe_missing_apis(reports: Sequence[Report]) -> list[str]:
    """Return a message for each API that a page required and the browser did not support."""
    return [
        _describe_unexecuted_case(report.device.library or report.device.language.upper(), report.results[0])
        for report in reports
        if is_placeholder_device(report.device) and report.results
    ]


def describe_inconclusive_cases(reports: Sequence[Report]) -> list[str]:
    available_reports = [report for report in reports if not is_placeholder_device(report.device)]
    results = [result for report in available_reports for result in report.results]
    shader_results = (result for report in available_reports if not report.device.library for result in report.results)
    lines = list(filter(None, map(_describe_inconclusive_case, group_user_cases(shader_results))))
    lines += (
        line
        for report in available_reports
        if report.device.library
        for line in _describe_unsupported_library_cases(report)
    )
    if lines[_MAX_LISTED_CASES:]:
        lines[_MAX_LISTED_CASES:] = [
            f"Nothing is proven of {format_count(len(lines) - _MAX_LISTED_CASES, 'more case')}."
        ]
    if not any(result.checked for result in results):
        lines.append("No value was checked, so this run proves nothing.")
    elif not any(map(is_conclusive, results)):
        lines.append("No value was judged, so this run proves nothing.")
    return [*describe_missing_apis(reports), *lines]


def _describe_unsupported_library_cases(report: Report) -> Iterator[str]:
    """Yield a message for each request that the library did not run.

    Each back end was requested by name, so a result from another back end does not satisfy the request.
    """
    filters, library = report.scope.filters or Filters(), report.device.library
    results_by_request = {format_user_case_name(results): results for results in group_user_cases(report.results)}
    if not report.scope.shard:  # a shard has only some of each op's cases
        if ADAPTER in report.device.details:  # an adapter implicitly requests every op that it lists
            requested_results = list_requested_results(report)
            results_by_request |= {
                op: [result for result in requested_results if result.op == op] for op in report.device.features
            }
        for op in filters.op:
            results_by_request[op] = [result for result in report.results if result.op == op.lower()]
        if not any(results_by_request.values()):
            results_by_request = {"any case": report.results}
    ids = {case_id.lower() for case_id in filters.ids}
    results_by_request |= {result.id: [result] for result in report.results if result.id.lower() in ids}
    for request, results in results_by_request.items():
        if results and all(result.outcome == "unsupported" for result in results):
            yield escape_unprintable(f"{library} did not run {request} ({truncate_text(results[0].detail, 600)}).")


def _describe_inconclusive_case(results: Sequence[Result]) -> str:
    first_result = results[0]
    if all(result.outcome == "unsupported" for result in results):
        return _describe_unexecuted_case(format_user_case_name(results), first_result)
    executed_ids = {result.id for result in results if result.outcome != "unsupported"}
    if loop_limited_results := [
        result for result in results if has_exceeded_loop_limit(result) and result.id not in executed_ids
    ]:
        return _describe_unexecuted_case(f"all of {format_user_case_name(results)}", loop_limited_results[0])
    # A shader is not required to write an additional output for every input.
    if (
        first_result.kernel == USER
        and not any(is_conclusive(result) for result in results)
        and not _are_additional_outputs(results)
    ):
        return escape_unprintable(
            f"Nothing is proven of {format_user_case_name(results)}: {format_unjudged_note(results)}."
        )
    return ""


def _are_additional_outputs(results: Sequence[Result]) -> bool:
    return all(result.additional_output for result in results)


def _describe_unexecuted_case(case_name: str, result: Result) -> str:
    reason = f"it {result.detail}" if result.detail.startswith("needs") else result.detail
    return escape_unprintable(f"No device ran {case_name}: {truncate_text(reason, 600)}.")
