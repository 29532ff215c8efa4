"""Text formatting shared by all output formats, and escaping of untrusted text."""

import re
import shlex
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from .device import Device
from .records import BUILT_IN_SUITE, USER, Example, FailingStep, Mismatch, Result

API_NAMES = {
    "vulkan": "Vulkan",
    "metal": "Metal",
    "d3d12": "Direct3D 12",
    "wgpu-opengl": "wgpu on OpenGL",
    "opengl": "OpenGL",
    "webgpu": "WebGPU",
    "webgl2": "WebGL2",
}
BROWSER_APIS = ("webgpu", "webgl2")
_SCHEMA_1_UNJUDGED_REASON = "the op has no accuracy bound there"

# Control characters, line separators, bidirectional overrides, and the code points that XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

# PowerShell splits an argument such as -DSIZE=1.5 at the dot, and treats typographic quotes as ASCII quotes.
_WINDOWS_SAFE_ARGUMENT = re.compile(r"--[\w-]*|-\w|[\w./][\w./:=+-]*", re.ASCII)
_DOUBLE_QUOTE_METACHARACTERS = re.compile('[$`"\u201c-\u201e]|%\\S|\\\\$')
_CMD_METACHARACTERS = re.compile('[&|<>^%"]')  # cmd does not treat single quotes as quoting
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def escape_unprintable(text: str) -> str:
    """Backslash-escape the characters in `text` that could break the line, move the cursor or reorder text."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(names: Collection[str], max_count: int) -> str:
    """Join the first `max_count` of `names`, and append the count of the rest."""
    joined_names = ", ".join(islice(names, max_count))
    return joined_names if len(names) <= max_count else f"{joined_names} and {len(names) - max_count:,} more"


def format_columns(rows: Iterable[Sequence[str]], *, first_numeric_column: int | None = None) -> list[str]:
    """Return `rows` as aligned lines. Columns from `first_numeric_column` on are right-aligned."""
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    right_aligned_start = len(widths) if first_numeric_column is None else first_numeric_column
    return [
        "  ".join(
            cell.ljust(widths[i]) if i < right_aligned_start else cell.rjust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def format_mismatch_class(mismatch: Mismatch) -> str:
    if mismatch.expected == mismatch.actual:
        return f"wrong {mismatch.actual}"
    return f"{mismatch.expected} as {mismatch.actual}"


def format_example_inputs(example: Example) -> str:
    return truncate_text(", ".join(f"{name} = {value}" for name, value in example.inputs.items()), 400)


def format_failing_step(step: FailingStep) -> str:
    return f"first bad step: {_format_step(step)}"


def format_origin_step(step: FailingStep) -> str:
    return f"first NaN or Inf from finite values: step {_format_step(step)}"


def _format_step(step: FailingStep) -> str:
    return f"{step.number} of {step.of}, {step.op} on {', '.join(map(str, step.input_shapes))} -> {step.output_shape}"


def get_reference_name(results: Collection[Result]) -> str:
    """Return the name of the reference for `results`. A built-in case's `expect` only repeats numpy's result."""
    if results and all(result.has_expect for result in results):
        return "expect"
    is_mixed = any(result.has_expect and result.suite != BUILT_IN_SUITE for result in results)
    return "numpy or expect" if is_mixed else "numpy"


def format_unjudged_note(results: Iterable[Result], *, with_reasons: bool = True) -> str:
    """Return a note such as "4 of 12 values were not judged, as the terms can overflow", or "" if all were judged."""
    checked_count, reasons = 0, Counter[str]()
    for result in results:
        checked_count += result.checked
        if result.unjudged:
            reasons.update(result.unjudged_reasons or {_SCHEMA_1_UNJUDGED_REASON: result.unjudged})
    if not reasons.total():
        return ""
    verb = "was" if reasons.total() == 1 else "were"
    note = f"{reasons.total():,} of {format_count(checked_count, 'value')} {verb} not judged"
    if not with_reasons:
        return note
    if len(reasons) == 1:
        return f"{note}, as {next(iter(reasons))}"
    return f"{note}: " + "; ".join(f"{value_count:,} as {reason}" for reason, value_count in reasons.most_common())


def format_user_case_name(results: Sequence[Result]) -> str:
    """Return a name such as `gelu() in act.wgsl (WGSL, case ours of ci/k.toml)` for the `results` of one [[case]]."""
    first_result = results[0]
    # The shortest scenario is the case's name. The others add a suffix, as in ours.finite.
    scenario = min((result.scenario for result in results), key=len)
    location = f"case {scenario} of {first_result.suite}"
    if first_result.kernel != USER:
        return f"{location} ({first_result.op})"
    subject = truncate_text(first_result.subject, 80) or f"your {first_result.op}"
    language = first_result.target.partition("-")[0].upper()
    return f"{subject} ({language}, {location})" if first_result.table else f"{subject} ({language})"


def is_placeholder_device(device: Device) -> bool:
    """Return whether `device` is a placeholder for an API that the browser did not support."""
    return device.id == f"none-{device.api}"


def get_api_display_name(device: Device) -> str:
    return API_NAMES.get(device.api, device.api)


def format_device_label(device: Device) -> str:
    ordinal_suffix = f" #{device.ordinal}" if device.ordinal > 1 else ""
    if device.library:
        return f"{device.library} on {device.name}{ordinal_suffix}"
    return f"{device.name}{ordinal_suffix} ({get_api_display_name(device)})"


def format_command(*arguments: str) -> str:
    """Return a nanproof command line with `arguments` quoted for the platform's shell."""
    quote = quote_windows_argument if sys.platform == "win32" else shlex.quote
    return " ".join(["nanproof", *(quote(escape_unprintable(argument)) for argument in arguments)])


def quote_windows_argument(argument: str) -> str:
    """Quote `argument` for PowerShell.

    The result also works in cmd and Git Bash, unless `argument` has a character that is special inside double quotes.
    In that case those shells receive an incorrect argument, but execute no part of it.
    """
    if _WINDOWS_SAFE_ARGUMENT.fullmatch(argument):
        return argument
    if not _DOUBLE_QUOTE_METACHARACTERS.search(argument):
        return f'"{argument}"'
    quoted = "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", argument) + "'"
    escaped = _CMD_METACHARACTERS.sub(lambda match: f"'+[char]{ord(match[0])}+'", quoted)
    return quoted if escaped == quoted else f"({escaped})"


def format_snippet_command(op: str, language: str, dtype: str) -> str:
    options = ["--dtype", "f16"] if dtype == "f16" else []
    return format_command("snippet", op, "--lang", language, *options)
