"""Formats sweep results for the terminal and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import msgspec

from ....reports.device import Device
from ....reports.formatting import format_command, format_count, format_truncated_list
from ....reports.records import OUTCOMES, PORTABLE
from ....reports.render.console import BOLD, DIM, RED, apply_style
from .number_line import LEGEND, render_number_line
from .results import SweepResult

_JSON_SCHEMA = 1
_MAX_SNIPPETS = 5


def format_sweep_result(result: SweepResult, width: int) -> Iterator[str]:
    counts_text = f"{result.checked:,} inputs in {result.seconds:.2f} s" if result.checked else ""
    if result.wrong:
        counts_text = f"{result.wrong:,} of {counts_text}"
    title = f"{result.id:{width}}  {result.outcome:8}  {counts_text}".rstrip()
    if result.outcome in ("pass", "unsupported") or (result.flushed and not result.wrong):
        yield title
    else:
        yield apply_style(title, BOLD if result.outcome == "diverges" else RED)
    yield from (f"  {line}" for line in result.detail.splitlines())
    if result.wrong:
        line, labels = render_number_line(result.disagreements, result.dtype)
        yield from (f"  {line}", apply_style(f"  {labels}", DIM))
    for mismatch in result.disagreements:
        yield apply_style(f"  flushed subnormals: {mismatch.text}", DIM) if mismatch.flushed else f"  {mismatch.text}"


def format_sweep_summary(results: Sequence[SweepResult]) -> list[str]:
    outcomes = Counter(result.outcome for result in results)
    outcome_counts_text = ", ".join(f"{outcomes[outcome]:,} {outcome}" for outcome in OUTCOMES if outcomes[outcome])
    flushed_only_count = sum(bool(result.flushed and not result.wrong) for result in results)
    flushed_note = f" ({flushed_only_count:,} by flushed subnormals alone)" if flushed_only_count else ""
    lines = ["", apply_style(LEGEND, DIM)] if any(result.wrong for result in results) else [""]
    lines.append(
        f"{format_count(len(results), 'sweep')}: {outcome_counts_text.replace('diverges', 'diverges' + flushed_note)}"
    )
    portable_passes = {(result.op, result.dtype) for result in results if result.kernel == PORTABLE and result.checked}
    portable_passes -= {(result.op, result.dtype) for result in results if result.kernel == PORTABLE and result.wrong}
    fixable_ops = list(
        dict.fromkeys(result.op for result in results if result.wrong and (result.op, result.dtype) in portable_passes)
    )
    if fixable_ops:
        ops_text = f", for {format_truncated_list(fixable_ops, _MAX_SNIPPETS)}" if fixable_ops[_MAX_SNIPPETS:] else ""
        snippet = format_command("snippet", *fixable_ops[:_MAX_SNIPPETS], "--lang", "wgsl")
        lines.append(f"works here: portable{ops_text}  ->  {snippet}")
    return lines


def encode_sweeps_as_json(sweeps_by_device: Sequence[tuple[Device, list[SweepResult]]]) -> bytes:
    devices = [{"device": device, "sweeps": sweeps} for device, sweeps in sweeps_by_device]
    document = msgspec.json.encode({"schema": _JSON_SCHEMA, "nanproof": version("nanproof"), "devices": devices})
    return msgspec.json.format(document) + b"\n"
