"""Resolves a case id to a case, and triages it on a device or from a report."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from ....backends.drivers.base import matches_device_filter
from ....backends.errors import DeviceError, InputError, create_unknown_name_error
from ....reports.compare.verdict import compute_verdict
from ....reports.device import Device
from ....reports.files import list_json_files, read_file_header, read_reports
from ....reports.formatting import BROWSER_APIS, escape_unprintable, format_command, format_device_label
from ....reports.records import FAILURE_OUTCOMES, OUTCOMES, SCHEMA_VERSION, USER, Report, Result, Scope
from ....reports.redaction import redact_result
from ....reports.render.commands import (
    JUDGE_OUTPUT_DIRECTORY,
    RERUN_DIRECTORY,
    choose_output_directory,
    format_judge_command,
    format_run_command,
)
from ....reports.suites import find_local_case_files, has_known_path, is_case_file
from ...cases.case import Case
from ...cases.library import LibraryCase
from ...runner.devices import open_devices
from ...runner.loop import Runner
from ...runner.options import BROWSERS
from ...shaders.kernel import CHECK
from ...suites.case_file import read_case_file
from ...suites.select import is_case_id, select_cases
from ...suites.selection import Selection, is_library_id, resolve_libraries
from .investigation import TriageResult, triage_case
from .library import triage_library, triage_recorded_library
from .recorded import triage_recorded

PassingResults = list[tuple[Device, Result]]


def find_and_triage(
    case_id: str, sources: Sequence[Path], selection: Selection, timeout: float
) -> TriageResult | PassingResults:
    """Triage the case `case_id`, or return its results if it fails on no device.

    `sources` are the paths of reports and case files.
    """
    case_id = case_id.strip()
    if not is_case_id(case_id):
        raise InputError(
            f"{case_id[:200]!r} is not a case id. The format is op/kernel/target/dtype/scenario, "
            "as in not_equal/native/wgsl-scalar/f32/specials"
        )
    selection = replace(selection, sources=[case_id])
    # `resolve_libraries` runs first because it also rejects an adapter that no --library names.
    if resolve_libraries(selection) and not is_library_id(case_id):
        raise InputError(f"{case_id} is not a library's case, so leave out --library")
    case_paths = list(filter(_is_case_file, sources))
    report_paths = [path for path in sources if path not in case_paths]
    if not report_paths:
        return _triage_on_devices(_find_case(case_id, case_paths, selection), selection, timeout)

    _reject_page_results(case_id, report_paths)
    recorded = _find_recorded_results(case_id, read_reports(report_paths), selection.device)
    report, result = recorded[0]
    if result.outcome not in FAILURE_OUTCOMES:
        return [(report.device, result) for report, result in recorded]
    case = _find_recorded_case(result, report, case_paths, report_paths, selection)
    reason = f"{result.suite} is not available"
    if case:
        device = report.device
        browser = selection.browser or (BROWSERS[0] if device.api in BROWSER_APIS else None)
        try:
            outcome = _triage_on_devices(
                case, replace(selection, device=[device.id], browser=browser), timeout, device.id
            )
        except DeviceError as error:
            reason = f"{format_device_label(device)} is not available"
            if device.library:
                reason += f" ({str(error).splitlines()[0].rstrip('.')})"
        else:
            if isinstance(outcome, TriageResult):
                if outcome.device.driver != device.driver:
                    outcome.notes.append(f"The report is from another driver, {device.driver}.")
                return outcome
            state = "is unchecked" if list_unchecked_reasons(outcome) else "does not fail"
            reason = f"the case {state} on that device on this machine, with driver {outcome[0][0].driver}"
    # Replace the recorded suite with the case file's local path, if the file was found.
    suite = case.suite if case else result.suite
    triage_from_report = triage_recorded_library if is_library_id(case_id) else triage_recorded
    return triage_from_report(report, msgspec.structs.replace(result, suite=suite), case, reason)


def list_unchecked_reasons(passing_results: PassingResults) -> list[str]:
    """Return the reasons, if any, why a run with only `passing_results` would still exit with a nonzero status."""
    reports = [
        Report(schema=SCHEMA_VERSION, complete=True, nanproof="", device=device, scope=Scope(), results=[result])
        for device, result in passing_results
    ]
    return compute_verdict(reports).problems


def format_rerun_command(triage: TriageResult, sources: Sequence[Path]) -> str:
    """Return the command that reruns the unminimized case.

    Return an empty string if the case file is unavailable, or if its path must not appear in issue.md.
    """
    result, output_directory = triage.result, choose_output_directory(RERUN_DIRECTORY, sources)
    if not is_case_file(result.suite):
        operands = [result.id]
    elif triage.minimized and has_known_path(result.suite) and os.path.isfile(result.suite):
        operands = [result.suite, result.id]
    else:
        return ""
    return format_run_command(operands, result, triage.device, output_directory, is_local_device=triage.is_rerun)


def _is_case_file(path: Path) -> bool:
    """Return whether `path` is a case file, not a report. Like `nanproof run`, accept any file extension."""
    if path.suffix.lower() in (".toml", ".json") or not os.path.isfile(path):
        return path.suffix.lower() == ".toml"
    return b"{" not in read_file_header(path).lstrip()[:4]  # there may be a byte-order mark


def _reject_page_results(case_id: str, paths: Sequence[Path]) -> None:
    files: list[Path] = []
    for path in paths:
        files += list_json_files(path) if os.path.isdir(path) else [path]
    for file in files:
        if os.path.isfile(file) and b'"nanproof_results"' in read_file_header(file):  # a pipe can be read only once
            raise InputError(
                f"{escape_unprintable(str(file))} is a page's results file, not a report. "
                f"Run `{format_judge_command(file.as_posix())}` first, "
                f"and then `{format_command('triage', case_id, '--from', JUDGE_OUTPUT_DIRECTORY)}`"
            )


def _find_case(case_id: str, files: Sequence[Path], selection: Selection) -> Case:
    if not files and case_id.split("/")[1] == USER:
        is_check = case_id.split("/")[-1].partition(".")[0] == CHECK
        source = "the output directory (--out) of the check" if is_check else "its case file"
        raise InputError(f"this case has a user kernel: add --from with {source}")
    return select_cases(replace(selection, sources=[case_id]), [read_case_file(path) for path in files])[0]


def _find_recorded_results(
    case_id: str, reports: Sequence[Report], device_filters: Sequence[str]
) -> list[tuple[Report, Result]]:
    """Return the results for `case_id` on the devices that match `device_filters`, most severe outcome first."""
    matches = [
        (report, result) for report in reports for result in report.results if result.id.lower() == case_id.lower()
    ]
    if not matches:
        ids = [result.id for report in reports for result in report.results]
        same_op_ids = [other_id for other_id in ids if other_id.partition("/")[0] == case_id.partition("/")[0]]
        raise InputError(
            escape_unprintable(str(create_unknown_name_error("case in the report", case_id, same_op_ids or ids[:1000])))
        )
    selected = [
        pair
        for pair in matches
        if not device_filters or any(matches_device_filter(pattern, pair[0].device) for pattern in device_filters)
    ]
    if not selected:
        device_ids = ", ".join(dict.fromkeys(report.device.id for report, _ in matches))
        raise InputError(
            escape_unprintable(f"no device with this case matches --device. Devices in the report: {device_ids}.")
        )
    return sorted(selected, key=lambda pair: (pair[1].id != case_id, -OUTCOMES.index(pair[1].outcome)))


def _find_recorded_case(
    result: Result, report: Report, files: Sequence[Path], report_paths: Sequence[Path], selection: Selection
) -> Case | None:
    """Return the case that produced `result`, or None if it is not found.

    Without `files`, look for the case file at its recorded path, beside the report and in the current directory.
    """
    if files:
        return _find_case(result.id, files, selection)
    if is_case_file(result.suite):
        candidates = [[path] for path in find_local_case_files(result.suite, report.scope, report_paths)]
    else:
        candidates = [[]]
    cases = []
    for candidate in candidates:
        with suppress(InputError):  # the case is from another release, or the file only shares its name
            cases.append(_find_case(result.id, candidate, selection))
    if result.subject:  # every check has the same ids and case file name, whatever its function
        cases = [case for case in cases if escape_unprintable(case.prepare().subject) == result.subject]
    unchanged = [case for case in cases if case.prepare().fingerprint == result.fingerprint] if cases[1:] else []
    return next(iter(unchanged or cases), None)


def _triage_on_devices(
    case: Case, selection: Selection, timeout: float, device_id: str = ""
) -> TriageResult | PassingResults:
    with open_devices(selection, {case.required_backend}, timeout=timeout) as all_devices:
        devices = [candidate for candidate in all_devices if device_id in ("", candidate.device.id)]
        if not devices:
            raise DeviceError(device_id)
        run = Runner(devices).run(case)
        if run.lost_devices:
            raise DeviceError(f"the device was lost: {run.lost_devices[0][1]}")
        results = sorted(run.results, key=lambda pair: -OUTCOMES.index(pair[1].outcome))
        device, result = results[0]
        if all(device_result.outcome == "unsupported" for _, device_result in results):
            raise DeviceError(f"{format_device_label(device)} cannot run this case: {result.detail}")
        if result.outcome not in FAILURE_OUTCOMES:
            return results
        redact_result(result)
        failing_device = next(candidate for candidate in devices if candidate.device is device)
        triage = (
            triage_library(case, failing_device, result)
            if isinstance(case, LibraryCase)
            else triage_case(case, failing_device, result)
        )
    triage.notes += [
        f"On {format_device_label(other_device)} the outcome is {other_result.outcome}."
        for other_device, other_result in results[1:]
    ]
    return triage
