"""Maps a comparison or a failed reply to an outcome. Every command uses these rules."""

from ...backends.job import Reply
from ...reports.compare.mismatches import are_mismatches_equivalent
from ...reports.records import OUTCOMES, Outcome, Result


def classify_outcome(
    *, has_mismatch: bool, is_flushed: bool, requires_agreement: bool, violates_spec: bool = False
) -> Outcome:
    """Return a comparison's outcome. `is_flushed` is whether a flush, which every language allows, changed a class."""
    if violates_spec or (has_mismatch and requires_agreement):
        return "fail"
    return "diverges" if has_mismatch or is_flushed else "pass"


def classify_failed_reply(reply: Reply, *, is_forbidden: bool) -> tuple[Outcome, str]:
    """Return the outcome and detail of a failed `reply`. `is_forbidden` is whether the spec forbids the kernel."""
    assert reply.status != "ok"
    if reply.status != "rejected":
        return reply.status, reply.message
    if is_forbidden:
        return "unsupported", f"the shader was rejected, as the spec says it must be:\n{reply.message}"
    return "fail", f"the shader was rejected:\n{reply.message}"


def merge_repeated_results(first: Result, second: Result) -> Result:
    """Return the result with the worse outcome, marked as flaky if the two runs differ."""
    result = max(first, second, key=lambda candidate: OUTCOMES.index(candidate.outcome))
    result.flaky = first.outcome != second.outcome or not are_mismatches_equivalent(first.mistakes, second.mistakes)
    return result
