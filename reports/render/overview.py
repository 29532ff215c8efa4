"""Aggregation of a report's results: outcome counts, causes, caveats and alternative kernels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from ..compare.inconclusive import is_conclusive, list_requested_results
from ..formatting import format_count, format_truncated_list, is_placeholder_device, truncate_text
from ..records import (
    ABORTED_OUTCOMES,
    AMPLIFIED_IN_CHAIN,
    FAILURE_OUTCOMES,
    FINITE_ONLY,
    FLUSHED_SUBNORMAL,
    FORMULA,
    HALF_PRECISION,
    INEXACT_BUILT_IN,
    KERNEL_LOGIC_ERROR,
    NOT_ANALYZED,
    OUTCOMES,
    PADDING_LEAK,
    PORTABLE,
    UNEXPLAINED,
    UNKNOWN_CAUSE,
    CauseDescription,
    Outcome,
    Report,
    Result,
)

CAUSE_CATEGORIES = ("About NaN and Inf", "About rounding and range", "In the kernel, or not known")
_ROUNDING_CAUSES = (
    FLUSHED_SUBNORMAL,
    HALF_PRECISION,
    INEXACT_BUILT_IN,
    AMPLIFIED_IN_CHAIN,
    "division-by-reciprocal",
    "fused-multiply-add",
    "half-store-saturates",
    "magnified-rounding",
    "mix-by-difference",
    "normalize-by-rsqrt",
    "remainder-by-formula",
    "tan-by-quotient",
)
_KERNEL_OR_UNKNOWN_CAUSES = (KERNEL_LOGIC_ERROR, PADDING_LEAK, NOT_ANALYZED, UNEXPLAINED, UNKNOWN_CAUSE)


def get_cause_category_index(cause: str) -> int:
    """Return the index of the category of `cause` in CAUSE_CATEGORIES, which is in display order."""
    if cause in _KERNEL_OR_UNKNOWN_CAUSES:
        return 2
    return 1 if cause in _ROUNDING_CAUSES else 0


def matches_reference(result: Result) -> bool:
    """Return whether `result` consistently agrees with the reference, ignoring flushed subnormals."""
    is_flush_only = result.outcome == "diverges" and result.causes == [FLUSHED_SUBNORMAL]
    return not result.flaky and (result.outcome == "pass" or is_flush_only)


def is_incorrect(result: Result) -> bool:
    """Return whether `result` is a conclusive failure. A timeout or a crash produces no values, and does not count."""
    return is_conclusive(result) and result.outcome not in ABORTED_OUTCOMES and not matches_reference(result)


def describe_aborted_cases(results: Iterable[Result]) -> str:
    """Return text such as "timed out in 2 cases", or "" if no case timed out or crashed."""
    outcome_counts = Counter(result.outcome for result in results)
    verbs: dict[Outcome, str] = {"timeout": "timed out", "crash": "crashed"}
    return " and ".join(
        f"{verb} in {format_count(outcome_counts[outcome], 'case')}"
        for outcome, verb in verbs.items()
        if outcome_counts[outcome]
    )


def format_device_fraction(affected_count: int, total_count: int) -> str:
    if affected_count < total_count:
        return f"{affected_count} of the {total_count} devices tried"
    return "both devices tried" if total_count == 2 else f"all {total_count} devices tried"


def has_outdated_shader(result: Result, report: Report) -> bool:
    """Return whether `result` ran a shader that this release no longer generates.

    A page's results file holds no shaders, so its report includes only those that can be regenerated.
    """
    return report.from_page and not report.device.library and not result.shaders and result.outcome != "unsupported"


def list_caveats(report: Report) -> list[str]:
    """Return the caveats that limit how far the results of `report` apply to other machines."""
    device, notes = report.device, []
    if is_placeholder_device(device):
        notes.append("The browser did not offer this API, so nothing ran.")
    elif device.software and not device.language:
        notes.append("On the CPU, not a GPU." if device.name == "CPU" else "Not known to be a GPU.")
    elif device.software:
        notes.append("A software driver on the CPU, not a GPU.")
    if device.api == "opengl":
        notes.append("Desktop OpenGL through moderngl, not a browser's WebGL.")
    if outdated_count := sum(has_outdated_shader(result, report) for result in report.results):
        notes.append(
            f"{format_count(outdated_count, 'case')} ran with the shaders of the nanproof that made the page,"
            " which have since changed. Those shaders are not shown, and their causes were derived from the current"
            " kernels."
        )
    return notes


def count_outcomes_by_target(report: Report) -> dict[str, Counter[Outcome]]:
    counts_by_target: dict[str, Counter[Outcome]] = defaultdict(Counter)
    for result in list_requested_results(report):
        counts_by_target[result.target][result.outcome] += 1
    return dict(sorted(counts_by_target.items()))


def select_outcome_columns(reports: Iterable[Report]) -> list[Outcome]:
    """Return the columns of the outcome table: pass, diverges, fail, and any other outcome that occurred."""
    present_outcomes = {result.outcome for report in reports for result in list_requested_results(report)}
    present_outcomes |= {"pass", "diverges", "fail"}
    return [outcome for outcome in OUTCOMES if outcome in present_outcomes]


def group_results_by_cause(report: Report) -> dict[str, list[Result]]:
    """Group the failures and divergences by cause, ordered by category and then by descending count."""
    groups = defaultdict(list)
    for result in report.results:
        if result.outcome in ("diverges", "fail"):
            for cause in get_result_causes(result):
                groups[cause].append(result)
    return dict(sorted(groups.items(), key=lambda item: (get_cause_category_index(item[0]), -len(item[1]), item[0])))


def get_result_causes(result: Result) -> list[str]:
    return result.causes or ([UNEXPLAINED] if result.wrong else [])


def get_cause_title(cause: str, causes: Mapping[str, CauseDescription]) -> str:
    return causes[cause].title if cause in causes else cause


def format_op_names(results: Iterable[Result], max_count: int) -> str:
    """Return the distinct op names of `results`. A user's kernel with no op is listed by its `subject`."""
    names = (
        truncate_text(result.subject, 80) if result.op in (FINITE_ONLY, FORMULA) else result.op for result in results
    )
    return format_truncated_list(dict.fromkeys(name or "your kernel" for name in names), max_count)


class AlternativeKernels:
    """Finds the kernels to recommend for a failing result: those of its op that pass on its device and target."""

    def __init__(self, report: Report) -> None:
        conclusive_results = list(filter(is_conclusive, report.results))
        failing_keys = {
            (result.op, result.kernel, result.target, result.dtype)
            for result in conclusive_results
            if not matches_reference(result)
        }
        self._passing_kernels: dict[tuple[str, str, str, str], list[str]] = defaultdict(list)
        for result in conclusive_results:
            if (
                result.outcome == "pass"
                and not result.forbidden
                and (result.op, result.kernel, result.target, result.dtype) not in failing_keys
            ):
                self._passing_kernels[result.op, result.target, result.dtype, result.scenario].append(result.kernel)

    def list_passing_kernels(self, result: Result) -> list[str]:
        if result.outcome not in FAILURE_OUTCOMES:
            return []
        kernels = self._passing_kernels.get((result.op, result.target, result.dtype, result.scenario), [])
        return sorted(kernels, key=lambda kernel: (kernel != PORTABLE, kernel))
