"""Baselines: a device's expected results, as one sorted text file designed for code review."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from msgspec import Struct

from ..device import Device
from ..files import create_path_error, format_device_stem, read_bounded_bytes, require_supported_schema
from ..formatting import API_NAMES, escape_unprintable, truncate_text
from ..records import BUILT_IN_SUITE, OUTCOMES, SCHEMA_VERSION, Mismatch, Outcome, Report, Result
from ..suites import UNKNOWN_DIRECTORY_PREFIX, is_case_file
from .mismatches import are_mismatches_equivalent, sort_mismatches
from .recorded_suites import RecordedSuites

_PREAMBLE = "# What nanproof expects of this device. Update it with `nanproof accept`."
_HEADER_FIELDS = ("schema", "device", "driver", "nanproof")
_MISMATCH_PATTERN = re.compile(r"(\S+) -> (\S+) x(\d{1,18})(?: at (\S+))?(?: by (\d+\.?\d*(?:[eE][+-]?\d+)?))?")
_COMMENT_PATTERN = re.compile(r"(?:^|\s)(?=#(?:\s|$))|^(?=#)")
_NEEDS_ESCAPE = re.compile(r"[\s%\x00-\x1f\x7f-\x9f]|^#")
_OUTCOMES_BY_NAME: dict[str, Outcome] = {outcome: outcome for outcome in OUTCOMES}


class CaseKey(NamedTuple):
    """The identity of a case. It includes the suite, because two case files may use the same id."""

    id: str
    suite: str


_FILE_COMMENT_KEY = CaseKey("", "")


class BaselineEntry(Struct, kw_only=True):
    """The expected result of one case."""

    outcome: Outcome
    mistakes: list[Mismatch] = []  # sorted by sort_mismatches
    flaky: bool = False
    fingerprint: str = ""
    causes: list[str] = []  # informational: a different diagnosis of the same values is not a change
    elsewhere: list[str] = []  # the causes of the portability warnings

    @classmethod
    def from_result(cls, result: Result) -> "BaselineEntry":
        return cls(
            outcome=result.outcome,
            mistakes=sort_mismatches(result.mistakes),
            flaky=result.flaky,
            fingerprint=result.fingerprint,
            causes=result.causes,
            elsewhere=sorted({warning.cause for warning in result.elsewhere}),
        )

    def matches_result(self, result: Result) -> bool:
        is_same = result.outcome == self.outcome and are_mismatches_equivalent(self.mistakes, result.mistakes)
        if not self.flaky:
            return is_same and not result.flaky
        if result.outcome == "unsupported" or result.is_rejected:  # a flaky entry does not cover these outcomes
            return is_same
        return OUTCOMES.index(result.outcome) <= OUTCOMES.index(self.outcome)


@dataclass(frozen=True)
class Baseline:
    device_id: str
    driver: str  # `driver` and `nanproof_version` are from the last accepted run
    nanproof_version: str
    entries: dict[CaseKey, BaselineEntry] = field(default_factory=dict)
    comments: dict[CaseKey, list[str]] = field(default_factory=dict)  # user comments, by the case that they precede
    directory: Path | None = None  # the directory that the file was read from

    @classmethod
    def from_report(cls, report: Report) -> "Baseline":
        entries = {CaseKey(result.id, result.suite): BaselineEntry.from_result(result) for result in report.results}
        return cls(report.device.id, report.device.driver, report.nanproof, entries)

    @cached_property
    def suites(self) -> RecordedSuites:
        return RecordedSuites((key.suite for key in self.entries), self.directory)

    def find_key(self, result: Result) -> CaseKey | None:
        """Return the key of the entry for `result`, or None if the case is not recorded."""
        if (key := CaseKey(result.id, result.suite)) in self.entries:
            return key
        candidate_keys = (CaseKey(result.id, suite) for suite in self.suites.list_candidate_suites(result.suite))
        return next((key for key in candidate_keys if key in self.entries), None)

    def map_results_by_key(self, results: Iterable[Result]) -> dict[CaseKey, Result]:
        pairs = ((self.find_key(result), result) for result in results)
        return {key: result for key, result in pairs if key}

    def find_entry(self, result: Result) -> BaselineEntry | None:
        key = self.find_key(result)
        return self.entries[key] if key else None

    def matches_result(self, result: Result, *, strict: bool = False) -> bool:
        entry = self.find_entry(result)
        if entry is None or (strict and any(warning.cause not in entry.elsewhere for warning in result.elsewhere)):
            return False
        return entry.matches_result(result)


def get_baseline_path(directory: Path, device: Device) -> Path:
    return directory / f"{format_device_stem(device)}.txt"


def list_baseline_files(directory: Path) -> list[Path]:
    """Return the baseline files of all devices in `directory`. Other text files, such as README.txt, are skipped."""
    return sorted({path for api in API_NAMES for path in directory.glob(f"*-{api}.txt")})


def load_baseline(directory: Path, device: Device) -> Baseline | None:
    """Return the baseline that all devices with `device.id` share, or None if there is none."""
    if os.path.isfile(directory):
        raise create_path_error(directory, "is a file. --baseline takes the directory that holds the baselines.")
    path = get_baseline_path(directory, device)
    return read_baseline(path) if os.path.lexists(path) else None


def format_baseline(baseline: Baseline) -> str:
    header = (str(SCHEMA_VERSION), baseline.device_id, baseline.driver, baseline.nanproof_version)
    lines = [_PREAMBLE, *baseline.comments.get(_FILE_COMMENT_KEY, [])]
    lines += [
        f"{name}: {escape_unprintable(value)}".rstrip() for name, value in zip(_HEADER_FIELDS, header, strict=True)
    ]
    lines.append("")
    for key, entry in sorted(baseline.entries.items()):
        lines += baseline.comments.get(key, [])
        tokens = [key.id, entry.outcome]
        if entry.flaky:
            tokens.append("flaky")
        tokens += [f"cause={cause}" for cause in entry.causes]
        tokens += [f"elsewhere={cause}" for cause in entry.elsewhere]
        if key.suite != BUILT_IN_SUITE:
            tokens.append(f"suite={key.suite}")
        if entry.fingerprint:
            tokens.append(f"case={entry.fingerprint}")
        lines.append(" ".join(map(_escape_token, tokens)))
        lines += map(_format_mismatch_line, entry.mistakes)
    return "\n".join(lines) + "\n"


def _format_mismatch_line(mismatch: Mismatch) -> str:
    indices_text = f" at {_escape_token(mismatch.where)}" if mismatch.where else ""
    error_text = f" by {abs(mismatch.error):g}" if mismatch.error is not None else ""
    class_text = f"{_escape_token(mismatch.expected)} -> {_escape_token(mismatch.actual)}"
    return f"  {class_text} x{mismatch.count}{indices_text}{error_text}"


def _escape_token(token: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: quote(match[0]), token)


def read_baseline(path: Path) -> Baseline:
    try:
        text = read_bounded_bytes(path).decode()
    except UnicodeDecodeError:
        raise create_path_error(path, "is not UTF-8 text. Restore it, or delete it and accept again.") from None
    header: dict[str, str] = {}
    entries: dict[CaseKey, BaselineEntry] = {}
    comments: dict[CaseKey, list[str]] = {}
    pending_comments: list[str] = []
    for line_number, raw_line in enumerate(text.splitlines(), 1):
        line, *line_comments = _COMMENT_PATTERN.split(raw_line.strip(), maxsplit=1)
        pending_comments += [comment for comment in line_comments if comment != _PREAMBLE]
        if not line:
            continue
        try:
            if len(header) < len(_HEADER_FIELDS):
                _parse_header_line(line, header)
                require_supported_schema(path, int(header["schema"]))
            else:
                _parse_case_line(line, entries, int(header["schema"]))
        except ValueError as error:
            fix = "Correct the line, or delete the file and accept again."
            reason = f"line {line_number}: {error}, in `{truncate_text(line, 80)}`. {fix}"
            raise create_path_error(path, reason) from None
        if pending_comments:
            comments.setdefault(next(reversed(entries), _FILE_COMMENT_KEY), []).extend(pending_comments)
            pending_comments.clear()
    comments.setdefault(_FILE_COMMENT_KEY, []).extend(pending_comments)
    if len(header) < len(_HEADER_FIELDS):
        raise create_path_error(path, "is cut off or is not a baseline. Restore it, or delete it and accept again.")
    for entry in entries.values():
        entry.mistakes = sort_mismatches(entry.mistakes)
    return Baseline(header["device"], header["driver"], header["nanproof"], entries, comments, path.parent)


def _parse_header_line(line: str, header: dict[str, str]) -> None:
    key, _, value = line.partition(":")
    if key != (expected_key := _HEADER_FIELDS[len(header)]):
        raise ValueError(f"expected `{expected_key}:`")
    header[key] = value.strip()


def _parse_case_line(line: str, entries: dict[CaseKey, BaselineEntry], schema: int) -> None:
    tokens = line.split()
    if entries and "->" in tokens and (match := _MISMATCH_PATTERN.fullmatch(" ".join(tokens))):
        expected, actual, count, indices, error_text = map(unquote, match.groups(""))
        error = float(error_text) if error_text else None
        mismatch = Mismatch(expected=expected, actual=actual, count=int(count), where=indices, error=error)
        next(reversed(entries.values())).mistakes.append(mismatch)
        return
    if len(tokens) < 2 or tokens[1] not in _OUTCOMES_BY_NAME:
        raise ValueError("expected a case id and an outcome")
    entry, suite = BaselineEntry(outcome=_OUTCOMES_BY_NAME[tokens[1]]), BUILT_IN_SUITE
    for token in tokens[2:]:
        match unquote(token).partition("="):
            case "flaky", "", "":
                entry.flaky = True
            case "cause", "=", cause:
                entry.causes.append(cause)
            case "elsewhere", "=", cause:
                entry.elsewhere.append(cause)
            case "suite", "=", name:
                is_base_name = schema == 1 and is_case_file(name)
                suite = UNKNOWN_DIRECTORY_PREFIX + name if is_base_name else name
            case "case", "=", fingerprint:
                entry.fingerprint = fingerprint
            case _:
                raise ValueError("expected flaky, cause=, elsewhere=, suite= or case= after the outcome")
    key = CaseKey(unquote(tokens[0]), suite)
    if key in entries:
        raise ValueError("this case is listed twice")
    entries[key] = entry
