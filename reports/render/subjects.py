"""Disambiguation of user functions that share a case id, as any two functions given to `check` can."""

from collections import defaultdict
from collections.abc import Sequence

from ..records import Report, Result


def find_ambiguous_ops(reports: Sequence[Report]) -> set[str]:
    """Return each op that has a case id with more than one `Result.subject` in `reports`."""
    subjects = defaultdict(set)
    for report in reports:
        for result in report.results:
            subjects[result.op, result.id].add(result.subject)
    return {op for (op, _), names in subjects.items() if len(names) > 1}


def get_qualifier(result: Result, ambiguous_ops: set[str]) -> str:
    """Return the text that identifies the case together with its id: its subject, or "" if the id is enough."""
    return result.subject if result.op in ambiguous_ops else ""
