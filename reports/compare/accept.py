"""Updating baselines from reports, for `nanproof accept`."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
from filelock import SoftFileLock, Timeout

from ..errors import ReportError
from ..files import create_path_error, ensure_writable_directory, resolve_path, write_atomically
from ..formatting import escape_unprintable, format_device_label, format_truncated_list
from ..records import ABORTED_OUTCOMES, Report, Result
from ..suites import get_baseline_suite_name
from .baseline import Baseline, BaselineEntry, CaseKey, format_baseline, get_baseline_path, load_baseline, read_baseline
from .changes import BaselineComparison, compare_with_baseline
from .missing import find_missing_cases, find_missing_cases_in_empty_languages

LOCK_FILENAME = ".nanproof.lock"
_LOCK_TIMEOUT_SECONDS = 120
# Appended to `driver:` after a partial update, so that a later comparison does not call the driver unchanged.
_MIXED_DRIVERS_SUFFIX = " (some cases are from an earlier driver)"


class BaselineUpdate(msgspec.Struct, frozen=True):
    path: Path
    baseline: Baseline
    comparison: BaselineComparison | None  # with the previous baseline, if there was one
    dropped_keys: list[CaseKey] = []  # cases in a language that the run no longer has


def accept_reports(reports: list[Report], baseline_directory: Path, *, force: bool = False) -> list[BaselineUpdate]:
    """Update each device's baseline. If any report is rejected, no file changes."""
    if not any(report.results for report in reports):
        raise ReportError("The reports contain no results. Accept a run with at least one case.")
    if not os.path.isdir(baseline_directory):
        _compute_updates(reports, baseline_directory, force)  # validate first, so that an error creates no directory
        ensure_writable_directory(baseline_directory)
    baseline_paths = [resolve_path(get_baseline_path(baseline_directory, report.device)) for report in reports]
    with _lock_directories({resolve_path(baseline_directory), *(path.parent for path in baseline_paths)}):
        updates = _compute_updates(reports, baseline_directory, force)
        for update in updates:
            write_atomically(update.path, format_baseline(update.baseline).encode())
    return updates


@contextmanager
def _lock_directories(directories: Iterable[Path]) -> Iterator[None]:
    """Lock `directories`. An update is a read-modify-write, so a concurrent update would be lost."""
    with ExitStack() as locks:
        for directory in sorted(directories):  # a fixed lock order prevents deadlock
            try:
                # Unlike FileLock, SoftFileLock deletes its file, so the file cannot be committed by accident.
                locks.enter_context(SoftFileLock(directory / LOCK_FILENAME, timeout=_LOCK_TIMEOUT_SECONDS))
            except Timeout:
                raise create_path_error(
                    directory / LOCK_FILENAME, "is held by another `accept`. If none is running, delete it."
                ) from None
        yield


def _compute_updates(reports: list[Report], baseline_directory: Path, force: bool) -> list[BaselineUpdate]:
    reports_by_path = defaultdict(list)  # symlinks may map two devices to one file
    for report in reports:
        reports_by_path[resolve_path(get_baseline_path(baseline_directory, report.device))].append(report)
    updates = {
        path: _compute_device_update(group, baseline_directory, force) for path, group in reports_by_path.items()
    }
    for path, keys in find_missing_cases_in_empty_languages(reports, baseline_directory).items():
        update = updates.get(resolve_path(path)) or BaselineUpdate(path, read_baseline(path), None)
        updates[resolve_path(path)] = BaselineUpdate(
            update.path, _remove_entries(update.baseline, keys), update.comparison, keys
        )
    return list(updates.values())


def _compute_device_update(reports: list[Report], baseline_directory: Path, force: bool) -> BaselineUpdate:
    """Return the update for one device id. `reports` may include shards, identical GPUs and runs of other suites."""
    last_report = reports[-1]
    if not all(report.complete for report in reports):
        raise _create_accept_error(
            last_report, "the report is incomplete, so it cannot be a baseline. Rerun it to completion."
        )
    if len(drivers := {report.device.driver for report in reports}) > 1:
        driver_names = format_truncated_list(sorted(drivers), 3)
        raise _create_accept_error(
            last_report, f"these reports are from different drivers ({driver_names}). Accept one driver's reports."
        )
    results = _merge_consistent_results(reports)
    stored_baseline = load_baseline(baseline_directory, last_report.device)
    old_baseline = stored_baseline or Baseline(last_report.device.id, last_report.device.driver, last_report.nanproof)
    if not force:
        _require_executed(
            last_report, [result for result in results.values() if not old_baseline.matches_result(result)]
        )

    results_by_key = old_baseline.map_results_by_key(results.values())
    missing_keys = {key for report in reports for key in find_missing_cases(old_baseline, report)}
    missing_keys -= results_by_key.keys()
    entries = _remove_entries(old_baseline, [*missing_keys, *results_by_key]).entries
    comments = dict(old_baseline.comments)
    has_retained_entries = bool(entries)
    for (case_id, suite), result in results.items():
        key = CaseKey(case_id, old_baseline.suites.get_recorded_name(suite))
        entries[key] = BaselineEntry.from_result(result)
        if old_key := old_baseline.find_key(result):
            comments[key] = old_baseline.comments.get(old_key, [])
            entry = old_baseline.entries[old_key]
            # One consistent run does not prove that a case is no longer flaky.
            if entry.flaky and entry.matches_result(result) and entry.fingerprint == result.fingerprint:
                entries[key] = entry
    driver = last_report.device.driver
    if has_retained_entries and old_baseline.driver.strip() != driver.strip():
        driver += _MIXED_DRIVERS_SUFFIX
    new_baseline = Baseline(last_report.device.id, driver, last_report.nanproof, entries, comments)
    merged_report = msgspec.structs.replace(last_report, results=list(results.values()))
    return BaselineUpdate(
        get_baseline_path(baseline_directory, last_report.device),
        new_baseline,
        compare_with_baseline(old_baseline, merged_report, missing_keys) if stored_baseline else None,
    )


def _require_executed(report: Report, results: list[Result]) -> None:
    if aborted_ids := [result.id for result in results if result.outcome in ABORTED_OUTCOMES]:
        raise _create_accept_error(
            report, f"a crash or timeout in {format_truncated_list(aborted_ids, 3)}. To accept it, add --force."
        )
    if rejected_ids := [result.id for result in results if result.is_rejected]:
        reason = "the library gives no result" if report.device.library else "the shader does not compile"
        raise _create_accept_error(
            report, f"{reason} in {format_truncated_list(rejected_ids, 3)}. To accept it, add --force."
        )


def _remove_entries(baseline: Baseline, keys: Iterable[CaseKey]) -> Baseline:
    removed_keys = set(keys)
    return replace(baseline, entries={key: entry for key, entry in baseline.entries.items() if key not in removed_keys})


def _merge_consistent_results(reports: list[Report]) -> dict[CaseKey, Result]:
    results: dict[CaseKey, Result] = {}
    conflicting_ids: dict[str, None] = {}
    for report in reports:
        for result in report.results:
            key = CaseKey(result.id, get_baseline_suite_name(result.suite, report.scope))
            existing_result = results.setdefault(key, result)
            if existing_result is result or BaselineEntry.from_result(existing_result).matches_result(result):
                continue
            if BaselineEntry.from_result(result).matches_result(existing_result):  # only `result` is flaky
                results[key] = result
            else:
                conflicting_ids[result.id] = None
    if conflicting_ids:
        reason = f"two reports share this baseline but disagree on {format_truncated_list(conflicting_ids, 3)}."
        raise _create_accept_error(reports[-1], f"{reason} Compare the two, and accept one file.")
    return results


def _create_accept_error(report: Report, reason: str) -> ReportError:
    return ReportError(escape_unprintable(f"{format_device_label(report.device)}: {reason}"))
