"""Formats a recording's devices and findings for the terminal."""

from pathlib import Path

from ....backends.browser.devices import build_device_info
from ....reports.formatting import API_NAMES, format_columns, format_command, format_count, truncate_text
from .recording import Finding, InputStats, PassId, Recording, Scope
from .verdict import format_pass_count

MAX_FINDINGS_SHOWN = 10

_MAX_INPUTS_SHOWN = 8
_KIND_LABELS = {"nan": "NaN", "inf": "Inf"}
_SINK_MESSAGES = {
    ("read", "itself"): "The app read it back.",
    ("read", "finite"): "The app read back finite values that depend on it.",
    ("read", "presumed"): "The app read back the results of passes downstream of it.",
    ("drawn", "itself"): "The app drew it.",
    ("drawn", "finite"): "The app drew finite values that depend on it.",
    ("drawn", "presumed"): "The app drew the results of passes downstream of it.",
}
_UNCERTAINTY_MESSAGES = {
    "unfollowed": "A later pass took it as input, and could not be examined.",
    "padding": "The app read it back, but only in the last components of the last vector, which may be padding.",
    "": "No result that the app read back or drew depends on it. It may be padding.",
}


def format_devices(recording: Recording) -> list[str]:
    devices = (build_device_info(facts, recording.browser) for scope in recording.scopes for facts in scope.devices)
    lines = (
        f"{device.name} ({API_NAMES[device.api]}){', a software driver' if device.software else ''}"
        for device in devices
    )
    return [f"Device: {line}" for line in dict.fromkeys(lines)]


def format_pass_name(pass_id: PassId) -> str:
    label = f" ({truncate_text(pass_id.label, 80)})" if pass_id.label else ""
    return f"pass {pass_id.number:,}{label}"


def format_finding_title(finding: Finding) -> str:
    kind = _KIND_LABELS[finding.kind]
    source = "NaN-free inputs" if finding.kind == "nan" else "finite inputs"
    pass_kind = "dispatch" if finding.api == "webgpu" else "draw"
    if not finding.number:
        return f"The app uploaded NaN with {API_NAMES[finding.api]}'s {truncate_text(finding.label, 80)}"
    action = "propagates NaN that the app uploaded" if finding.origin == "upload" else f"makes {kind} from {source}"
    return f"P{format_pass_name(finding)[1:]}, a {API_NAMES[finding.api]} {pass_kind}, {action}"


def format_finding(scope: Scope, finding: Finding) -> list[str]:
    lines = [] if scope.where.startswith("the page") else [f"in {scope.where}"]
    lines.append(f"{finding.count:,} of {format_count(finding.floats, 'value')} in {finding.output}")
    if finding.times > 1:
        lines[-1] += f"; the same shader did so in {format_pass_count(finding.times)} in all"
    lines += _format_inputs(finding.inputs)
    if finding.origin == "upload" and finding.number and scope.unwatched:
        lines.append("The NaN may instead come from a pass that was not watched.")
    if finding.spread.passes:
        peak_text = f", with up to {format_count(finding.spread.most, 'value')} in one" if finding.spread.most else ""
        qualifier = "at least " if finding.doubt == "unfollowed" else ""
        lines.append(f"It spread to {qualifier}{format_pass_count(finding.spread.passes)}{peak_text}.")
    if finding.lost and not (finding.end and finding.end.form == "itself"):
        lines.append(f"It was suppressed in {format_pass_name(finding.lost)}, whose results depend on it.")
    if finding.used and finding.end:
        lines.append(_SINK_MESSAGES[finding.end.how, finding.end.form])
    elif not finding.used or finding.doubt == "unfollowed":
        lines.append(_UNCERTAINTY_MESSAGES[finding.doubt])
    return [format_finding_title(finding), *(f"  {line}" for line in lines)]


def format_case_commands(path: Path, case_id: str) -> list[str]:
    file = f"./{path}" if str(path).startswith("-") else str(path)
    return [
        f"The case, with its shader and inputs beside it: {path}",
        f"  To run it on other devices:  {format_command('run', file)}",
        f"  To shrink it:                {format_command('triage', case_id, '--from', file)}",
    ]


def format_external_non_finite(recording: Recording) -> list[str]:
    """Describe non-finite inputs that are not findings: an uploaded Inf, or a NaN that was not read back or drawn."""
    external = next((scope.supplied for scope in recording.scopes if scope.supplied), None)
    if not external or recording.findings:
        return []
    non_finite_inputs = [stats for stats in external.inputs if stats.nan or stats.inf]
    title = f"The app itself supplied NaN or Inf, which {format_pass_name(external)} was the first to propagate"
    return [title, *(f"  {line}" for line in _format_inputs(non_finite_inputs))]


def _format_inputs(inputs: list[InputStats]) -> list[str]:
    shown_inputs = sorted(inputs, key=lambda stats: not (stats.nan or stats.inf))[:_MAX_INPUTS_SHOWN]
    lines = format_columns(
        [("input", truncate_text(stats.name, 60), _format_input_stats(stats)) for stats in shown_inputs]
    )
    if len(inputs) > len(shown_inputs):
        lines.append(f"and {format_count(len(inputs) - len(shown_inputs), 'more input')}")
    return lines


def _format_input_stats(stats: InputStats) -> str:
    parts = [f"{value_count:,} {kind}" for kind, value_count in (("NaN", stats.nan), ("Inf", stats.inf)) if value_count]
    if stats.low is not None and stats.high is not None:
        span = f"{stats.low:.4g}" if stats.low == stats.high else f"from {stats.low:.4g} to {stats.high:.4g}"
        parts.append(f"the rest {span}" if parts else span)
    return f"{format_count(stats.floats, 'value')}: {', '.join(parts)}"
