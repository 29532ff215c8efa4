"""The `earlier/` archive of an output directory: files that a later run would overwrite or be confused with."""

import os
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from .digest import is_unmodified
from .errors import ReportError
from .files import create_path_error, read_report, resolve_path
from .records import Report

ARCHIVE_DIRECTORY = "earlier"


def archive_file(path: Path, *, follow_symlink: bool = False) -> Path | None:
    """Move `path` to an unused name in `earlier/`. Return that path, or None if `path` no longer exists.

    With `follow_symlink`, a symlink stays and its target moves.
    """
    archive_directory = path.parent / ARCHIVE_DIRECTORY
    destination = next(
        candidate for candidate in _iter_numbered_paths(archive_directory / path.name) if not os.path.lexists(candidate)
    )
    try:
        archive_directory.mkdir(exist_ok=True)
        return Path(shutil.move(resolve_path(path) if follow_symlink else path, destination))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise create_path_error(
            path, f"cannot be moved to {archive_directory}: {error.strerror}. Choose another --out."
        ) from None


def replace_superseded_archive(path: Path, original_name: str) -> None:
    """Move the archived report at `path` over an older copy of `original_name`, if that loses no result.

    This bounds the size of the archive.
    """
    newer_report = try_read_report(path)
    for candidate in _iter_numbered_paths(path.with_name(original_name)):
        if newer_report is None or candidate == path:
            return
        older_report = try_read_report(candidate)
        if older_report and is_superset_report(newer_report, older_report) and is_unmodified(candidate):
            path.replace(candidate)
            return


def is_superset_report(new_report: Report, old_report: Report) -> bool:
    """Return whether `new_report` has every case of `old_report`, for the same functions and the same device."""
    if (new_report.device.id, new_report.device.ordinal) != (old_report.device.id, old_report.device.ordinal):
        return False
    case_keys = {(result.suite, result.id, result.subject) for result in new_report.results}
    return all((result.suite, result.id, result.subject) in case_keys for result in old_report.results)


def try_read_report(path: Path) -> Report | None:
    try:
        return read_report(path) if os.path.isfile(path) else None  # reading a pipe would block
    except ReportError:
        return None


def _iter_numbered_paths(base_path: Path) -> Iterator[Path]:
    yield base_path
    yield from (base_path.with_stem(f"{base_path.stem}.{number}") for number in count(2))
