"""Comparing two runs."""

from collections.abc import Callable, Hashable

from msgspec import Struct
from msgspec.structs import replace

from ..device import Device
from ..formatting import format_device_label
from ..records import Report
from ..shards import assign_device_ordinals, merge_shards
from .baseline import Baseline, BaselineEntry
from .changes import BaselineComparison, Change, compare_with_baseline
from .verdict import compute_verdict

# Each key pairs the reports that earlier keys left unpaired. The last two allow comparing different GPUs.
_PAIRING_KEYS: tuple[Callable[[Report], Hashable], ...] = (
    lambda report: (report.device.id, _get_subjects(report)),  # the ordinal of merged checks reflects only their order
    lambda report: (report.device.id, report.device.ordinal),
    lambda report: report.device.id,
    lambda report: (report.device.backend, _get_subjects(report)),
    lambda report: report.device.backend,
)


class RunDiff(Struct, frozen=True):
    comparisons: list[tuple[Device, BaselineComparison]]  # each comparison, with the old run's device
    problems: list[str]  # what could not be compared

    @property
    def has_changes(self) -> bool:
        return bool(self.problems) or any(comparison.changes for _, comparison in self.comparisons)


def diff_reports(old_reports: list[Report], new_reports: list[Report]) -> RunDiff:
    old_reports, new_reports = _normalize_shards(old_reports), _normalize_shards(new_reports)
    reports_by_side = {"old": old_reports, "new": new_reports}
    problems = [
        f"{format_device_label(report.device)}: the {side} report is incomplete"
        for side, reports in reports_by_side.items()
        for report in reports
        if not report.complete
    ]
    problems += [
        f"The {side} run: {line}"
        for side, reports in reports_by_side.items()
        for line in compute_verdict(reports).problems
    ]
    comparisons = []
    for get_pairing_key in _PAIRING_KEYS:
        for pairing_key in dict.fromkeys(get_pairing_key(report) for report in old_reports):
            old_matches = [report for report in old_reports if get_pairing_key(report) == pairing_key]
            new_matches = [report for report in new_reports if get_pairing_key(report) == pairing_key]
            if len(old_matches) == len(new_matches) == 1:
                comparisons.append((old_matches[0].device, _compare_reports(old_matches[0], new_matches[0])))
                old_reports.remove(old_matches[0])
                new_reports.remove(new_matches[0])
    for side, unpaired in reports_by_side.items():
        problems += [f"{format_device_label(report.device)}: only in the {side} run" for report in unpaired]
    return RunDiff(comparisons, problems)


def _normalize_shards(reports: list[Report]) -> list[Report]:
    """Merge the shards in `reports`. A single shard stays as it is, so that it can be compared with the same shard."""
    if len({report.scope.shard for report in reports}) == 1:
        assign_device_ordinals(reports)
        return list(reports)
    return merge_shards(reports)[0]


def _get_subjects(report: Report) -> frozenset[str]:
    return frozenset(result.subject for result in report.results)


def _compare_reports(old_report: Report, new_report: Report) -> BaselineComparison:
    """Compare two reports. If an id refers to a different function in each, report one missing and one new case."""
    old_results = {result.id: result for result in old_report.results if result.subject}
    replacements, replaced_ids = [], set()
    for new_result in new_report.results:
        if (old_result := old_results.get(new_result.id)) and new_result.subject not in ("", old_result.subject):
            replaced_ids.add(new_result.id)
            old_entry = BaselineEntry.from_result(old_result)
            replacements += [
                Change("missing", old_result.id, old_result.suite, old_entry, None, old_result.subject),
                Change("new", new_result.id, new_result.suite, None, new_result, new_result.subject),
            ]
    old_report = _exclude_results(old_report, replaced_ids)
    new_report = _exclude_results(new_report, replaced_ids)
    baseline = Baseline.from_report(old_report)
    missing_keys = baseline.entries.keys() - baseline.map_results_by_key(new_report.results)
    comparison = compare_with_baseline(baseline, new_report, missing_keys)
    return replace(comparison, changes=[*comparison.changes, *replacements])


def _exclude_results(report: Report, case_ids: set[str]) -> Report:
    return replace(report, results=[result for result in report.results if result.id not in case_ids])
