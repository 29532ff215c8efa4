"""Plain-text description of one case's result."""

from collections.abc import Mapping, Sequence

from ..compare.unchecked import describe_unchecked
from ..device import Device
from ..formatting import (
    escape_unprintable,
    format_columns,
    format_count,
    format_device_label,
    format_example_inputs,
    format_failing_step,
    format_origin_step,
    format_snippet_command,
    format_truncated_list,
    format_unjudged_note,
    get_reference_name,
    truncate_text,
)
from ..records import CHAIN, DEVICE_INDEPENDENT_CAUSES, FINITE_ONLY, PORTABLE, UNEXPLAINED, CauseDescription, Result
from .diagnostics import format_diagnostic, format_fixes, format_portability_warnings
from .overview import get_cause_title, get_result_causes

MAX_EXAMPLES = 6
MAX_DETAIL_LINES = 12
_MAX_FINITE_ONLY_EXAMPLES = 3


def describe_result(
    result: Result, device: Device, causes: Mapping[str, CauseDescription], passing_kernels: Sequence[str] = ()
) -> str:
    """Return the mismatches of `result`, their causes and the suggested fixes, as multi-line text."""
    outcome = f"{result.outcome} (flaky)" if result.flaky else result.outcome
    if result.elsewhere:
        outcome += ", but wrong elsewhere,"
    headline = f"{result.id}   {outcome} {'in' if device.library else 'on'} {format_device_label(device)}"
    if result.wrong:
        headline += f"   {result.wrong:,} of {format_count(result.checked, 'value')}"
    lines = list_result_notes(result)
    lines += _format_examples(result) if result.outcome != "pass" else []
    lines += _format_detail(result.detail)
    lines += (line for diagnostic in result.sites for line in format_diagnostic(diagnostic))
    for cause in get_result_causes(result):
        is_allowed_by_spec = result.outcome == "diverges" and cause not in (UNEXPLAINED, *DEVICE_INDEPENDENT_CAUSES)
        note = f" ({device.language.upper()} allows this)" if is_allowed_by_spec and not device.library else ""
        lines.append(f"cause: {get_cause_title(cause, causes)}{note}")
    lines += format_fixes(result.sites, device.language)
    lines += format_portability_warnings(result.elsewhere, causes)
    if passing_kernels:
        snippet = suggest_snippet_command(result, device, passing_kernels)
        lines.append(f"works here: {', '.join(passing_kernels)}" + (f"    ->  {snippet}" if snippet else ""))
    return "\n  ".join(map(escape_unprintable, [headline, *lines]))


def suggest_snippet_command(result: Result, device: Device, passing_kernels: Sequence[str]) -> str:
    if PORTABLE not in passing_kernels or result.op == CHAIN or result.op.startswith("-"):
        return ""
    return format_snippet_command(result.op, device.language, result.dtype)


def list_result_notes(result: Result) -> list[str]:
    """Return the notes on `result` that apply to any outcome."""
    notes = [
        f"kernel: {truncate_text(result.subject, 200)}" if result.subject else "",
        format_failing_step(result.step) if result.step else "",
        format_origin_step(result.origin) if result.origin else "",
        format_unjudged_note([result]),
        f"ignored outputs: {format_truncated_list(result.ignored_outputs, 10)}" if result.ignored_outputs else "",
        *describe_unchecked(result.unchecked),
        truncate_text(result.unexamined, 400),
    ]
    return [note for note in notes if note]


def _format_examples(result: Result) -> list[str]:
    examples = result.examples[:MAX_EXAMPLES]
    if result.op == FINITE_ONLY:
        return [
            f"{format_example_inputs(example)}  ->  {example.actual}".strip()
            for example in examples[:_MAX_FINITE_ONLY_EXAMPLES]
        ]
    operands = list(dict.fromkeys(name for example in examples for name in example.inputs))
    rows = dict.fromkeys(  # deduplicate: NaNs with different payloads print identically
        (*(truncate_text(example.inputs.get(name, ""), 60) for name in operands), example.expected, example.actual)
        for example in examples
    )
    return format_columns([(*operands, get_reference_name([result]), "device"), *rows]) if rows else []


def _format_detail(detail: str) -> list[str]:
    """Return `detail` as quoted lines.

    Long text is truncated in the middle, because a compiler prints its error first and a crashing driver last.
    """
    lines = detail.strip().expandtabs(4).splitlines()
    if len(lines) > MAX_DETAIL_LINES + 1:
        half_line_count = MAX_DETAIL_LINES // 2
        lines[half_line_count:-half_line_count] = [f"({len(lines) - 2 * half_line_count:,} more lines in the report)"]
    return [f"| {truncate_text(line, 400)}" for line in lines]
