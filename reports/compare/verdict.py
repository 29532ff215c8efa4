"""The verdict of a run, and the reasons for a failure."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from ..formatting import escape_unprintable, format_count, format_device_label, format_truncated_list, truncate_text
from ..records import ABORTED_OUTCOMES, FAILURE_OUTCOMES, OUTCOMES, REJECTED_BY_ADAPTER, Outcome, Report, Result
from .baseline import Baseline, load_baseline
from .changes import BaselineComparison, compare_with_baseline
from .inconclusive import describe_inconclusive_cases
from .missing import find_missing_cases, find_missing_cases_in_empty_languages
from .unchecked import list_unchecked_lines


class DeviceVerdict(Struct, frozen=True, kw_only=True):
    """The verdict of one report."""

    unexpected: list[Result]
    comparison: BaselineComparison | None  # None without a baseline
    problems: list[str]  # problems that are not specific to one case

    def rank_failures(self) -> list[Result]:
        """Return the unexpected failures: divergences last, and one result of each op before any op's second."""
        occurrence_counts: Counter[tuple[str, str]] = Counter()
        ranked = []
        for result in self.unexpected:
            if result.outcome in FAILURE_OUTCOMES or result.elsewhere:
                occurrence_counts[result.op, result.outcome] += 1
                occurrence = occurrence_counts[result.op, result.outcome]
                ranked.append(((result.outcome == "diverges", occurrence, -OUTCOMES.index(result.outcome)), result))
        return [result for _, result in sorted(ranked, key=lambda pair: pair[0])]


class Verdict(Struct, frozen=True, kw_only=True):
    devices: list[DeviceVerdict]  # one for each report, in order
    problems: list[str]  # problems that are not specific to one device
    reasons: list[str]  # one line for each reason that the run failed
    outdated_baseline: Path | None = None  # the baseline directory, if `accept` would update it

    @property
    def ok(self) -> bool:
        return not self.reasons

    @property
    def exit_status(self) -> int:
        """The status of every command that gives a verdict on results."""
        return 0 if self.ok else 1

    @property
    def needs_force(self) -> bool:
        """Whether `accept` would require --force."""
        unexpected = (result for device_verdict in self.devices for result in device_verdict.unexpected)
        return any(result.outcome in ABORTED_OUTCOMES or result.is_rejected for result in unexpected)


def is_expected(result: Result, baseline: Baseline | None, strict: bool) -> bool:
    if baseline is not None:
        return baseline.matches_result(result, strict=strict)
    if result.has_unsupported_reason(REJECTED_BY_ADAPTER):
        return False
    return not result.flaky and is_acceptable(result.outcome, strict) and not (strict and result.elsewhere)


def is_acceptable(outcome: Outcome, strict: bool) -> bool:
    return outcome in ("pass", "unsupported") or (outcome == "diverges" and not strict)


def compute_verdict(
    reports: list[Report], *, strict: bool = False, baseline_directory: Path | None = None, problems: Sequence[str] = ()
) -> Verdict:
    device_verdicts = [_compute_device_verdict(report, strict, baseline_directory) for report in reports]
    dropped_language_problems = _describe_dropped_languages(reports, baseline_directory) if baseline_directory else []
    run_problems = [
        *problems,
        *describe_inconclusive_cases(reports),
        *list_unchecked_lines(reports, strict=strict),
        *dropped_language_problems,
    ]
    reasons = run_problems + [
        f"{format_device_label(report.device)}: {reason}"
        for report, device_verdict in zip(reports, device_verdicts, strict=True)
        for reason in _list_failure_reasons(device_verdict)
    ]
    is_outdated = dropped_language_problems or any(
        device_verdict.comparison is None or device_verdict.comparison.changes or device_verdict.unexpected
        for device_verdict in device_verdicts
    )
    can_be_accepted = all(report.complete for report in reports) and any(report.results for report in reports)
    outdated_directory = baseline_directory if is_outdated and can_be_accepted else None
    return Verdict(
        devices=device_verdicts, problems=run_problems, reasons=reasons, outdated_baseline=outdated_directory
    )


def _describe_dropped_languages(reports: list[Report], baseline_directory: Path) -> list[str]:
    return [
        f"{path.name} has {format_count(len(keys), 'missing case')}, in a language with no cases in this run: "
        + format_truncated_list([key.id for key in keys], 6)
        for path, keys in find_missing_cases_in_empty_languages(reports, baseline_directory).items()
    ]


def _compute_device_verdict(report: Report, strict: bool, baseline_directory: Path | None) -> DeviceVerdict:
    baseline = load_baseline(baseline_directory, report.device) if baseline_directory else None
    problems = []
    if not report.complete:
        problems.append(f"the report is incomplete, with {format_count(len(report.results), 'case')}")
    if baseline_directory and baseline is None:
        problems.append("no baseline yet")
    return DeviceVerdict(
        unexpected=[result for result in report.results if not is_expected(result, baseline, strict)],
        comparison=compare_with_baseline(baseline, report, find_missing_cases(baseline, report)) if baseline else None,
        problems=problems,
    )


def _list_failure_reasons(device_verdict: DeviceVerdict) -> list[str]:
    if device_verdict.comparison and device_verdict.comparison.changes:
        return [*device_verdict.problems, f"differs from its baseline: {device_verdict.comparison.format_counts()}"]
    if device_verdict.unexpected:
        kind_counts = Counter(map(_classify_unexpected_result, device_verdict.unexpected))
        counts_text = ", ".join(f"{result_count:,} {kind}" for kind, result_count in kind_counts.most_common())
        summary = f"{format_count(len(device_verdict.unexpected), 'unexpected result')} ({counts_text})"
        return [*device_verdict.problems, summary + _format_adapter_rejection_note(device_verdict.unexpected)]
    return device_verdict.problems


def _format_adapter_rejection_note(unexpected: Sequence[Result]) -> str:
    rejected_result = next(
        (result for result in unexpected if result.has_unsupported_reason(REJECTED_BY_ADAPTER)), None
    )
    if not rejected_result:
        return ""
    detail = truncate_text(rejected_result.detail, 200)
    return escape_unprintable(f". {rejected_result.id} was {detail}. If that is intended, record it with --baseline.")


def _classify_unexpected_result(result: Result) -> str:
    if result.flaky:
        return "flaky"
    return "wrong elsewhere" if result.outcome == "pass" else result.outcome
