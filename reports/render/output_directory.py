"""The output directory. Its verdict always describes the latest run, even if that run fails or is killed."""

import argparse
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from .. import files
from ..archive import ARCHIVE_DIRECTORY, archive_file, is_superset_report, replace_superseded_archive, try_read_report
from ..compare.verdict import Verdict
from ..digest import DIGEST_PLACEHOLDER, fill_digest, is_unmodified
from ..errors import ReportError
from ..formatting import escape_unprintable, format_count
from ..locks import DirectoryInUseError, Shard, acquire_run_lock, lock_directory, release_lock
from ..records import Report, Scope
from ..redaction import redact_paths_and_names, redact_result
from ..shard_status import ShardStatus, read_shard_statuses, write_shard_status
from ..shards import assign_device_ordinals, parse_shard
from .commands import CommandBuilder
from .console import write_stderr
from .generated import write_generated_file
from .html import render_html
from .junit import render_junit
from .markdown import render_markdown

if TYPE_CHECKING:
    from filelock import BaseFileLock

_UNFINISHED_MESSAGE = "This run has not finished. It is still running, or it was killed."


class OutputDirectory:
    """Call `begin_run`, `save_reports`, then `write_pages`. The context manager calls `abort_run` on an exception."""

    def __init__(self, path: Path, *, shard: tuple[int, int] | None = None, keeps_reports: bool = False) -> None:
        """With `keeps_reports`, existing JSON reports are preserved and only the pages are replaced."""
        self.path = path
        self.shard = shard
        self._keeps_reports = keeps_reports
        self._has_begun = self._is_finished = False
        self._archived_names: dict[Path, str] = {}  # the original name of each file moved to earlier/
        self._run_lock: BaseFileLock | None = None
        self._initial_statuses: dict[Shard, ShardStatus] = {}  # of the other shards, when this run began

    def __enter__(self) -> "OutputDirectory":
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.abort_run(str(error) if isinstance(error, Exception) else "")

    def begin_run(self) -> None:
        """Verify that the directory is writable, and invalidate the previous verdict in case this run is killed."""
        if self._has_begun:
            return
        files.ensure_writable_directory(self.path)
        with lock_directory(self.path):
            self._reserve_directory()
            for name in files.PAGE_FILENAMES:
                files.require_replaceable(self.path / name)
            self._archive_previous_reports()
            self._record_status([_UNFINISHED_MESSAGE])
            self._replace_pages(_UNFINISHED_MESSAGE)

    def abort_run(self, cause: str) -> None:
        """Replace the verdict with `cause`. File errors are suppressed, so that they cannot mask the original error."""
        if self._is_finished or not os.path.isdir(self.path):
            return
        reason = f"This run gave no verdict: {redact_paths_and_names(cause) or 'it was stopped.'}"
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_directory(self.path))
                self._reserve_directory()
            except DirectoryInUseError:
                return
            except OSError:
                pass  # a full disk may reject the lock file and still allow the stale pages to be deleted
            stale_pages = self._replace_pages(reason)
            with suppress(ReportError, OSError):
                self._archive_previous_reports()
                self._prune_archive([])
            with suppress(ReportError, OSError):
                self._record_status([reason])
            self._finish_run()
        if stale_pages:
            names = ", ".join(stale_pages)
            warning = f"warning: {self.path} cannot be updated. The verdict in {names} is from an earlier run."
            write_stderr(escape_unprintable(warning) + "\n")

    def save_reports(self, reports: list[Report], case_files: Mapping[str, Path] | None = None) -> CommandBuilder:
        """Write each device's JSON report. `case_files` maps each suite to the path of its case file."""
        self.begin_run()
        assign_device_ordinals(reports)
        paths = [self.path / f"{files.format_report_stem(report)}.json" for report in reports]
        with lock_directory(self.path):
            self._archive_files([path for path in paths if os.path.lexists(path)])
            if reports:
                self._archive_files(self._find_stale_reports(reports[0].scope))
            for report, path in zip(reports, paths, strict=True):
                for result in report.results:
                    redact_result(result)
                files.write_atomically(path, _encode_report(report))
            self._prune_archive(reports)
            has_only_current_reports = set(files.list_json_files(self.path)) == set(paths)
        return CommandBuilder(self.path, [self.path] if has_only_current_reports else paths, case_files or {})

    def write_pages(self, reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> None:
        """Write the pages. They report OK only if `verdict` is OK and no other shard has failed or is running."""
        selection = reports[0].scope.selection if reports else ""
        with lock_directory(self.path):
            other_shard_failures = self._collect_other_shard_failures(selection)
            combined_verdict = replace(
                verdict,
                problems=[*other_shard_failures, *verdict.problems],
                reasons=[*other_shard_failures, *verdict.reasons],
            )
            for name, text in _render_pages(reports, combined_verdict, commands.with_public_paths()).items():
                write_generated_file(self.path / name, text)
            self._record_status(verdict.reasons, selection)
            self._finish_run()

    def _reserve_directory(self) -> None:
        if self._run_lock:
            return
        try:
            self._run_lock = acquire_run_lock(self.path, self.shard)
        except DirectoryInUseError:
            self._is_finished = True  # so that abort_run() does not modify the other run's files
            raise
        for shard, status in read_shard_statuses(self.path).items():
            if self._is_other_shard(shard):
                self._initial_statuses[shard] = status
            elif not self._keeps_reports:
                write_shard_status(self.path, shard, [])

    def _finish_run(self) -> None:
        self._is_finished = True
        if self._run_lock:
            release_lock(self._run_lock)

    def _record_status(self, reasons: Sequence[str], selection: str = "") -> None:
        if self.shard:
            write_shard_status(self.path, self.shard, reasons, selection)

    def _collect_other_shard_failures(self, selection: str) -> list[str]:
        failures = []
        for shard, status in read_shard_statuses(self.path).items():
            if status.selection not in ("", selection) and status == self._initial_statuses.get(shard):
                write_shard_status(self.path, shard, [])  # from an earlier run, whose reports are now in earlier/
            elif self._is_other_shard(shard):
                failures += ["Shard {}/{} in this directory: {}".format(*shard, reason) for reason in status.reasons]
        return failures

    def _replace_pages(self, reason: str) -> list[str]:
        """Replace the pages with `reason`. Return the names of those that could be neither replaced nor deleted."""
        verdict = Verdict(devices=[], problems=[reason], reasons=[reason])
        stale_pages = []
        for name, text in _render_pages([], verdict, CommandBuilder()).items():
            path = self.path / name
            try:
                write_generated_file(path, text)
            except ReportError:
                if is_unmodified(path):  # on a full disk the write fails, but deletion still works
                    with suppress(OSError):
                        files.resolve_path(path).unlink()
                if files.is_generated_file(path):
                    stale_pages.append(name)
        return stale_pages

    def _archive_previous_reports(self) -> None:
        if not (self._has_begun or self._keeps_reports):
            self._archive_files(self._find_stale_reports(None))
        self._has_begun = True

    def _find_stale_reports(self, scope: Scope | None) -> list[Path]:
        """Return the reports of earlier runs, which `accept` and `report` would mistake for part of this run."""
        stale_paths = []
        for path in files.list_json_files(self.path):
            old_report = try_read_report(path)
            # A report under any other name was renamed by the user, and is preserved.
            if old_report and path.stem == files.format_report_stem(old_report):
                is_same_selection = scope is None or old_report.scope.selection == scope.selection
                if not (is_same_selection and self._is_other_shard(old_report.scope.shard)):
                    stale_paths.append(path)
        return stale_paths

    def _is_other_shard(self, shard: tuple[int, int] | None) -> bool:
        return bool(shard and self.shard and shard[1] == self.shard[1] and shard[0] != self.shard[0])

    def _archive_files(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if archive_path := archive_file(path):
                self._archived_names[archive_path] = path.name

    def _prune_archive(self, reports: Sequence[Report]) -> None:
        """Delete each report that this run archived, if it is unmodified and one of `reports` supersedes it."""
        retained_count = 0
        for path, original_name in self._archived_names.items():
            old_report = try_read_report(path)
            is_superseded = old_report and any(
                original_name == f"{files.format_report_stem(new_report)}.json"
                and is_superset_report(new_report, old_report)
                for new_report in reports
            )
            if is_superseded and is_unmodified(path):
                path.unlink(missing_ok=True)
            else:
                replace_superseded_archive(path, original_name)
                retained_count += 1
        if retained_count:
            file_count_text = format_count(retained_count, "file")
            message = f"Moved {file_count_text} from before this run to {self.path / ARCHIVE_DIRECTORY}"
            write_stderr(escape_unprintable(message) + "\n")
        elif self._archived_names:
            with suppress(OSError):  # the archive may still hold older files
                (self.path / ARCHIVE_DIRECTORY).rmdir()
        self._archived_names.clear()


def invalidate_verdict(
    arguments: Sequence[str], default_output_directory: Path | None, reason: str, *, keeps_reports: bool = False
) -> None:
    """Invalidate the output directory's verdict after a usage error, so that a previous OK is not published again."""
    # The command's parser stopped at the first invalid argument, which may precede --out and --shard.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", nargs="?", default=default_output_directory)
    parser.add_argument("--shard", nargs="?")
    options, _ = parser.parse_known_args(arguments)
    if options.out:
        shard = parse_shard(options.shard or "")
        OutputDirectory(Path(options.out), shard=shard, keeps_reports=keeps_reports).abort_run(reason)


def _encode_report(report: Report) -> bytes:
    """Return the JSON of `report` with `digest` as its last key. The digest belongs to the file, not to the record."""
    return fill_digest(
        msgspec.json.encode(report).removesuffix(b"}") + f',"digest":"{DIGEST_PLACEHOLDER}"}}\n'.encode()
    )


def _render_pages(reports: list[Report], verdict: Verdict, commands: CommandBuilder) -> dict[str, str]:
    """Return the text of each page by file name. The summary is last, so it says OK only once the rest is written."""
    summary = render_markdown(reports, verdict, commands)
    return {
        files.HTML_FILENAME: render_html(
            reports, verdict, commands, fallback=summary.removeprefix(files.GENERATED_HEADER_COMMENT).strip()
        ),
        files.JUNIT_FILENAME: render_junit(reports, verdict, commands),
        files.MARKDOWN_FILENAME: summary,
    }
