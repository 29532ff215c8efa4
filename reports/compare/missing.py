"""Detection of baseline cases that a run's scope selects but its results lack."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ..filters import Filters, parse_case_language
from ..records import Report, compute_shard_index
from .baseline import Baseline, CaseKey, list_baseline_files, read_baseline


def find_missing_cases(baseline: Baseline, report: Report) -> list[CaseKey]:
    filters = report.scope.filters or Filters(suites=report.scope.suites)
    if not report.complete or not filters.suites:
        return []
    results_by_key = baseline.map_results_by_key(report.results)
    suites = _find_required_suites(
        baseline, filters.suites, {(key.suite, result.suite) for key, result in results_by_key.items()}
    )
    # A page embeds its case files, so the local checkout is not searched for them by base name.
    suites |= baseline.suites.find_deleted_suites(filters.suites, by_base_name=not report.from_page)
    matches_filters = filters.build_id_predicate()
    shard_index, shard_count = report.scope.shard or (1, 1)
    return [
        key
        for key in baseline.entries
        if key not in results_by_key
        and key.suite in suites
        and matches_filters(key.id)
        and compute_shard_index(key.id, shard_count) == shard_index
    ]


def _find_required_suites(
    baseline: Baseline, executed_suites: Sequence[str], suite_pairs: set[tuple[str, str]]
) -> set[str]:
    """Return the recorded suites that correspond to `executed_suites`.

    `suite_pairs` holds a (recorded suite, executed suite) pair wherever the two have a case in common.
    """
    recorded_suites = baseline.suites
    required_suites = set[str]()
    for suite in executed_suites:
        equivalent_suites = {name for name in recorded_suites.names if recorded_suites.is_same_suite(name, suite)}
        # An unrecorded file that has the cases of a recorded file that no longer exists is treated as a rename.
        required_suites |= equivalent_suites or {name for name, current_suite in suite_pairs if current_suite == suite}
    return required_suites


def find_missing_cases_in_empty_languages(
    reports: Sequence[Report], baseline_directory: Path
) -> dict[Path, list[CaseKey]]:
    """Return the missing cases in `scope.empty_languages`, by baseline path.

    A run opens no device for a language with no cases, so every baseline in `baseline_directory` is searched.
    """
    # All devices of a run share its scope, so one report per scope is enough.
    reports_by_scope = {
        repr(report.scope): report for report in reports if report.complete and report.scope.empty_languages
    }
    if not reports_by_scope:
        return {}
    results = [result for report in reports for result in report.results]
    missing_keys_by_path = {}
    for path in list_baseline_files(baseline_directory):
        baseline, missing_keys = read_baseline(path), set[CaseKey]()
        for report in reports_by_scope.values():
            keys = find_missing_cases(baseline, replace(report, results=results))
            missing_keys |= {key for key in keys if parse_case_language(key.id) in report.scope.empty_languages}
        if missing_keys:
            missing_keys_by_path[path] = sorted(missing_keys)
    return missing_keys_by_path
