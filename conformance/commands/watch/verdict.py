"""The verdict of a watch, computed from the record of which passes were submitted and which were examined."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ....reports.formatting import API_NAMES, format_count
from .recording import Recording, Scope, StopInfo, StopReason

EXIT_CLEAN, EXIT_FOUND, EXIT_INCONCLUSIVE = 0, 1, 2

IDLE_TIMEOUT_SECONDS = 3.0
STARTUP_TIMEOUT_SECONDS = 15.0  # loading an ML model can take this long without any GPU activity

_STOP_TEXTS: dict[StopReason, str] = {
    "until": "--until became true",
    "idle": f"the GPU was idle for {IDLE_TIMEOUT_SECONDS:g} s. To wait for later work, use --until",
    "no_work": f"the app was idle for {STARTUP_TIMEOUT_SECONDS:g} s with no GPU work. To wait longer, use --until",
    "interrupted": "it was interrupted with Ctrl-C",
    "closed": "the page was closed",
    "saved": "the file was saved",
    "timeout": "it reached the time limit of --timeout",
    "crashed": "the page crashed",
    "running": "the last summary was sent, while the app was still running",
}
_NORMAL_STOP_REASONS: set[StopReason] = {"until", "idle", "interrupted", "closed", "saved"}


@dataclass(frozen=True)
class Verdict:
    status: int
    headline: str
    gaps: list[str]  # coverage gaps, each of which prevents a CLEAN verdict


@dataclass(frozen=True)
class Coverage:
    """The inputs of `compute_exit_status`."""

    submitted_count: int  # passes that the app started
    examined_count: int  # passes whose outputs were all checked
    used_finding_count: int
    stop_reason: StopReason
    gaps: list[str]


def compute_exit_status(coverage: Coverage) -> int:
    if coverage.used_finding_count:
        return EXIT_FOUND
    is_every_pass_examined = coverage.examined_count == coverage.submitted_count > 0
    is_complete = is_every_pass_examined and coverage.stop_reason in _NORMAL_STOP_REASONS and not coverage.gaps
    return EXIT_CLEAN if is_complete else EXIT_INCONCLUSIVE


def compute_watch_verdict(recording: Recording, problems: Sequence[str] = ()) -> Verdict:
    """Return the verdict for `recording`.

    `problems` were detected outside the in-page watcher. Each completes the sentence "The app …".
    """
    coverage = _measure_coverage(recording, problems)
    status = compute_exit_status(coverage)
    clean_text = "no NaN or Inf that a pass made was used" if recording.findings else "no pass made NaN or Inf"
    title = {
        EXIT_CLEAN: f"CLEAN: {clean_text}",
        EXIT_FOUND: f"FOUND: {format_count(coverage.used_finding_count, 'finding')} that the app used",
        EXIT_INCONCLUSIVE: "NO VERDICT",
    }[status]
    headline = f"{title}. {_format_pass_counts(recording, coverage)} {_format_stop(recording.stop)}"
    return Verdict(status, headline, coverage.gaps)


def format_pass_count(pass_count: int) -> str:
    return f"{pass_count:,} {'pass' if pass_count == 1 else 'passes'}"


def _measure_coverage(recording: Recording, problems: Sequence[str]) -> Coverage:
    findings = [finding for _, finding in recording.findings]
    used_count = sum(finding.used for finding in findings)
    submitted_count = sum(scope.submitted for scope in recording.scopes)
    examined_count = sum(sum(scope.watched.values()) for scope in recording.scopes)
    scope_problems = [problem for scope in recording.scopes for problem in scope.problems]
    gaps = [f"The app {problem}" for problem in dict.fromkeys([*scope_problems, *problems])]
    gaps += [f"Not watched: {text}." for scope in recording.scopes for text in _list_unexamined_work(scope)]
    if frame_count := recording.frames_unwatched:
        gaps.append(f"Not watched: {format_count(frame_count, 'frame')} of another origin, or without the script.")
    if recording.has_service_worker:
        gaps.append("Not watched: 1 service worker, in which the script cannot run.")
    if not used_count and (uncertain_count := sum(bool(finding.doubt) for finding in findings)):
        gaps.append(f"The watcher could not tell whether the app used {format_count(uncertain_count, 'finding')}.")
    if not submitted_count:
        gaps.append("No dispatch or draw was seen.")
    return Coverage(submitted_count, examined_count, used_count, recording.stop.reason, gaps)


def _list_unexamined_work(scope: Scope) -> list[str]:
    texts = []
    for group in scope.unwatched:
        label = f" ({group.label})" if group.label else ""
        first_pass = f", from pass {group.number:,}{label} on" if group.number else ""
        reason = re.sub("^were ", "was ", group.reason) if group.passes == 1 else group.reason
        texts.append(f"{format_pass_count(group.passes)} that {reason}{first_pass}")
    if (pending_count := scope.submitted - scope.recorded_count) > 0:
        texts.append(f"at least {format_pass_count(pending_count)} of {scope.where}, whose results had not come back")
    elif scope.behind:
        texts.append(f"{format_count(scope.behind, 'operation')} of {scope.where}, whose results had not come back")
    return texts


def _format_pass_counts(recording: Recording, coverage: Coverage) -> str:
    counts_by_api = sum((Counter(scope.watched) for scope in recording.scopes), Counter[str]())
    parts = [f"{format_pass_count(pass_count)} of {API_NAMES[api]}" for api, pass_count in counts_by_api.items()]
    text = f"Watched {' and '.join(parts) or 'no passes'}"
    if unexamined_count := coverage.submitted_count - coverage.examined_count:
        text += f"; {unexamined_count:,} not watched"
    return f"{text}."


def _format_stop(stop: StopInfo) -> str:
    duration = "an unrecorded time" if stop.seconds is None else f"{stop.seconds:,.1f} s"
    return f"The watch stopped after {duration}, because {_STOP_TEXTS[stop.reason]}."
