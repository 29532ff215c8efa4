"""Suite names. The suite name of a case file is its path relative to the run's working directory."""

import os
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from .formatting import escape_unprintable
from .records import BUILT_IN_SUITE, LARGE_SUITE, Report, Scope
from .redaction import format_public_path

UNKNOWN_DIRECTORY_PREFIX = ".../"  # marks a suite name of which only the trailing path components are known


def is_case_file(suite: str) -> bool:
    return suite not in (BUILT_IN_SUITE, LARGE_SUITE)


def has_known_path(suite: str) -> bool:
    return is_case_file(suite) and not suite.startswith(UNKNOWN_DIRECTORY_PREFIX)


def derive_suite_name(path: Path) -> str:
    """Return the suite name of the case file `path`. A directory that must not be published becomes a digest."""
    if suite := format_public_path(path):
        return suite if is_case_file(suite) else f"./{suite}"
    digest = zlib.crc32(os.fsencode(os.path.realpath(path.parent)))
    return f"{UNKNOWN_DIRECTORY_PREFIX}{digest:08x}/{escape_unprintable(path.name)}"


def get_baseline_suite_name(suite: str, scope: Scope) -> str:
    """Return the name of `suite` in a baseline. It is a path only if the file existed during the run, or exists now."""
    if has_known_path(suite) and scope.case_files.get(suite) != suite and not os.path.isfile(suite):
        return UNKNOWN_DIRECTORY_PREFIX + suite
    return suite


def record_case_file_paths(reports: Iterable[Report], paths: Mapping[str, Path]) -> None:
    """Store the publishable form of `paths` in each report's `scope.case_files`."""
    public_paths = {suite: format_public_path(path) for suite, path in paths.items()}
    for report in reports:
        report.scope = replace(report.scope, case_files=public_paths)


def refresh_case_file_paths(report: Report, report_path: Path) -> None:
    """Update `report.scope.case_files` for a report that was read from `report_path` and may have been moved."""
    paths = dict(report.scope.case_files)
    for suite in filter(is_case_file, {*paths, *(result.suite for result in report.results)}):
        if candidates := find_local_case_files(suite, report.scope, [report_path]):
            paths[suite] = format_public_path(candidates[0])
    report.scope = replace(report.scope, case_files=dict(sorted(paths.items())))


def format_copy_filename(suite: str) -> str:
    """Return the file name of a case file's copy in an output directory. It is safe for an untrusted `suite`."""
    slug = "-".join(re.findall(r"[a-z0-9]+", PurePosixPath(suite).stem.lower()))[:60]
    return f"{slug or 'cases'}-{zlib.crc32(suite.encode()):08x}.toml"


def find_local_case_files(suite: str, scope: Scope, report_paths: Iterable[Path]) -> list[Path]:
    """Return the local candidates for the case file of `suite`, most likely first.

    `report_paths` are the files or directories that the report was read from.
    """
    recorded_path = Path(scope.case_files.get(suite, ""))
    report_directories = [path if os.path.isdir(path) else path.parent for path in report_paths]
    base_name = PurePosixPath(suite).name
    recorded_candidates = [] if recorded_path.anchor else [recorded_path]  # nanproof never records an absolute path
    sibling_candidates = [
        directory / filename
        for directory in report_directories
        for filename in (format_copy_filename(suite), base_name)
    ]
    # A copy moves with its report, and its recorded path may now hold the case file of another check.
    is_copy = recorded_path != Path(suite)
    candidates = sibling_candidates + recorded_candidates if is_copy else recorded_candidates + sibling_candidates
    return [path for path in dict.fromkeys([*candidates, Path(base_name)]) if os.path.isfile(path)]
