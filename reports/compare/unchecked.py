"""Required checks that did not complete. They prevent exit status 0 regardless of the baseline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..formatting import escape_unprintable, format_count, format_device_label, truncate_text
from ..records import OUT_OF_MEMORY, PORTABILITY, USER, Report, Result

_MAX_LINES = 10


def get_blocking_checks(result: Result, *, strict: bool = False) -> dict[str, str]:
    """Return the reason for each check that prevents exit 0. A portability warning fails only a strict run."""
    return {name: reason for name, reason in result.unchecked.items() if strict or name != PORTABILITY}


def describe_unchecked(unchecked: dict[str, str]) -> list[str]:
    """Return one sentence for each group of checks in `unchecked` that share a reason."""
    names_by_reason = defaultdict(list)
    for name, reason in unchecked.items():
        names_by_reason[reason].append(name.replace("-", " "))
    return [
        escape_unprintable(f"unchecked: {', '.join(names)}: {truncate_text(reason, 600)}")
        for reason, names in names_by_reason.items()
    ]


def list_unchecked_lines(reports: Sequence[Report], *, strict: bool) -> list[str]:
    case_ids = defaultdict(list)
    for report, result, sentence in _find_unchecked(reports, strict):
        subject = truncate_text(result.subject, 80) or result.op
        case_ids[f"{subject} on {format_device_label(report.device)}: {sentence}"].append(result.id)
    lines = [
        escape_unprintable(f"{text} ({ids[0]}{f' and {format_count(len(ids) - 1, "more case")}' if ids[1:] else ''})")
        for text, ids in case_ids.items()
    ]
    if lines[_MAX_LINES:]:
        lines[_MAX_LINES:] = [f"{format_count(len(lines) - _MAX_LINES, 'more group')} of cases are unchecked."]
    return lines


def _find_unchecked(reports: Sequence[Report], strict: bool) -> Iterator[tuple[Report, Result, str]]:
    pairs = [(report, result) for report in reports for result in report.results]
    executed_keys = {_get_case_key(result) for _, result in pairs if result.outcome != "unsupported"}
    for report, result in pairs:
        unchecked = get_blocking_checks(result, strict=strict) if result.unchecked else {}
        if result.outcome == "unsupported" and _is_required_to_run(result, _get_case_key(result) in executed_keys):
            unchecked = {"values": f"it {result.detail}"}
        yield from ((report, result, sentence) for sentence in describe_unchecked(unchecked))


def _get_case_key(result: Result) -> tuple[str, str, str]:
    return result.suite, result.id, result.subject


def _is_required_to_run(result: Result, ran_on_another_device: bool) -> bool:
    """Return whether the unsupported `result` counts as unchecked.

    Out of memory always does, because it depends on the machine's load. Exceeding a device limit does only for a
    user's kernel that ran on no other device.
    """
    exceeds_limit = ", and the device offers " in result.detail
    return OUT_OF_MEMORY in result.detail or (result.kernel == USER and exceeds_limit and not ran_on_another_device)
