"""Formats a triage result for the terminal and as a Markdown issue."""

import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np

from ....backends.ir.arrays import Array
from ....reports.files import GENERATED_HEADER_COMMENT
from ....reports.formatting import (
    BROWSER_APIS,
    escape_unprintable,
    format_columns,
    format_count,
    format_device_label,
    format_failing_step,
    format_origin_step,
    format_snippet_command,
    format_unjudged_note,
    get_api_display_name,
    get_reference_name,
    truncate_text,
)
from ....reports.records import FINITE_ONLY, KERNEL_LOGIC_ERROR, NOT_ANALYZED, PORTABLE, UNDEFINED_VALUE, Diagnostic
from ....reports.redaction import redact_paths
from ....reports.render.case_text import describe_result
from ....reports.render.diagnostics import format_diagnostic, format_fixes
from ....reports.render.markdown import escape_inline, format_code_block
from ....reports.render.overview import get_cause_title, get_result_causes
from ...diagnosis.causes import CAUSE_TEXTS
from ...ops.user_ops import FINITE_OP
from ...search.shrink import collect_attrs
from .investigation import MinimizedCase, TriageResult

_MAX_VALUES_SHOWN = 64
_MAX_OUTLIERS_SHOWN = 8
_CAUSES_WITHOUT_SPEC = (KERNEL_LOGIC_ERROR, NOT_ANALYZED)


def format_triage(triage: TriageResult) -> Iterator[str]:
    yield from describe_result(triage.result, triage.device, triage.causes).split("\n")
    if triage.minimized:
        yield from ["", "Smallest case" if triage.is_rerun else "From the recorded values"]
        yield from (f"  {line}" for line in _format_minimized_case(triage.minimized))
        for diagnostic in triage.minimized.diagnostics:
            yield from (f"  {line}" for line in format_diagnostic(diagnostic))
    for name in triage.result.causes:
        if cause := triage.causes.get(name):
            spec = cause.wgsl if triage.device.language == "wgsl" else cause.glsl
            yield from ["", f"Cause: {cause.title}", f"  {cause.explanation}"]
            if name not in _CAUSES_WITHOUT_SPEC:
                yield f"  {triage.device.language.upper()}: {spec}"
            if not _format_fixes(triage):
                yield f"  Workaround: {cause.workaround}"
    yield from ["", *_format_fixes(triage)]
    if triage.passing_kernels:
        yield f"Works here: {', '.join(triage.passing_kernels)}" + _format_snippet_hint(triage, "    ->  {}")
    if triage.partially_passing_kernels:
        yield f"Correct on this case, but incorrect on other inputs: {', '.join(triage.partially_passing_kernels)}"
    yield from (f"Note: {note}" for note in triage.notes)


def _get_diagnostics(triage: TriageResult) -> Sequence[Diagnostic]:
    return (triage.minimized and triage.minimized.diagnostics) or triage.result.sites


def _format_fixes(triage: TriageResult) -> list[str]:
    return format_fixes(_get_diagnostics(triage), triage.device.language)


def _format_snippet_hint(triage: TriageResult, template: str) -> str:
    if PORTABLE not in triage.passing_kernels or not triage.minimized:
        return ""
    invocation = triage.minimized.invocation
    return template.format(format_snippet_command(invocation.op.name, triage.device.language, invocation.dtype))


def _format_minimized_case(minimized: MinimizedCase) -> Iterator[str]:
    case, invocation = minimized.case, minimized.invocation
    yield f"{invocation.op.name}, kernel {case.kernel}, on {case.target.name} in {case.dtype}"
    for name, operand in minimized.case.get_named_inputs(minimized.invocation).items():
        shape = f"   shape {list(operand.shape)}" if operand.ndim > 1 else ""
        yield f"{name} = {_format_operand(operand)}{shape}"
    if attrs := [f"{name} = {value}" for name, value in collect_attrs(invocation).items() if value is not None]:
        yield ", ".join(attrs)
    if case.codegen_options.padding != 0:
        yield f"padding lanes hold {case.codegen_options.padding}"
    rows = [(str(example.at), example.expected, example.actual) for example in minimized.examples]
    if rows:
        reference = "should be" if invocation.op is FINITE_OP else "numpy"
        yield from format_columns([("output", reference if invocation.expect is None else "expect", "device"), *rows])


def _format_operand(operand: Array) -> str:
    if operand.size > _MAX_VALUES_SHOWN:
        distinct, counts = np.unique(operand, return_counts=True)
        outliers = np.flatnonzero(operand != distinct[counts.argmax()])
        if counts.max() == operand.size:
            return f"all {distinct[0]!s}"
        if outliers.size <= _MAX_OUTLIERS_SHOWN:
            outliers_text = ", ".join(f"{operand.flat[index]!s} at {index}" for index in outliers)
            return f"all {distinct[counts.argmax()]!s}, except {outliers_text}"
        return f"{operand.size:,} values, {np.count_nonzero(~np.isfinite(operand)):,} of them NaN or Inf"
    return f"[{', '.join(map(_format_operand, operand))}]" if operand.ndim else str(operand[()])


def format_issue_title(triage: TriageResult) -> str:
    minimized, result = triage.minimized, triage.result
    op = minimized.invocation.op.name if minimized else result.op
    if op == FINITE_ONLY:
        op = result.subject.partition("()")[0]
    examples = minimized.examples if minimized else result.examples
    if not examples:
        symptom = {"crash": "crashes the driver", "timeout": "hangs the driver"}.get(result.outcome, "is rejected")
        return f"{op} {symptom}"
    arguments = truncate_text(", ".join(examples[0].inputs.values()), 60)
    if UNDEFINED_VALUE in result.causes:
        return f"{op}({arguments}) depends on an undefined value"
    return f"{op}({arguments}) gives {examples[0].actual}, not {examples[0].expected}"


def render_issue(triage: TriageResult, script: str, files: list[str], rerun_command: str) -> str:
    """Return the text of issue.md.

    `script` is the text of repro.py, `files` names the attachments, and `rerun_command` runs the unminimized case.
    """
    return "\n\n".join([GENERATED_HEADER_COMMENT, *_iter_issue_sections(triage, script, files, rerun_command)]) + "\n"


def _iter_issue_sections(triage: TriageResult, script: str, files: list[str], rerun_command: str) -> Iterator[str]:
    device, result, minimized = triage.device, triage.result, triage.minimized
    yield f"# {escape_inline(format_issue_title(triage))} on {escape_inline(format_device_label(device))}"
    mismatch_text = f", with {result.wrong:,} of {format_count(result.checked, 'value')} wrong" if result.wrong else ""
    software = " (a software driver, not a GPU)" if device.software else ""
    facts = {
        "Device": escape_inline(device.name) + software,
        "API": f"{escape_inline(get_api_display_name(device))}, {device.language.upper()}",
        "Driver": escape_inline(device.driver),
        **{escape_inline(name.capitalize()): escape_inline(text) for name, text in device.details.items()},
        "Case": escape_inline(result.id),
        "Kernel": escape_inline(result.subject) if result.subject else "",
        "Outcome": f"`{result.outcome}`{mismatch_text}",
        "Not judged": escape_inline(format_unjudged_note([result])) if result.unjudged else "",
        "Chain": escape_inline(format_failing_step(result.step)) if result.step else "",
        "Origin": escape_inline(format_origin_step(result.origin)) if result.origin else "",
        "Triaged by": f"nanproof {version('nanproof')}",
    }
    yield "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items() if fact)
    if minimized:
        yield "## Smallest case" if triage.is_rerun else "## From the recorded values"
        yield format_code_block(
            [
                *_format_minimized_case(minimized),
                *(line for diagnostic in _get_diagnostics(triage) for line in format_diagnostic(diagnostic)),
            ]
        )
        yield _format_code_block(minimized.case.get_kernel_source(), device.language)
    else:
        yield "## Recorded values"
        yield format_code_block(describe_result(result, device, triage.causes).split("\n"))
        yield from (_format_code_block(shader, device.language) for shader in triage.shaders)
    if result.detail:
        yield format_code_block(redact_paths(result.detail).splitlines())
    yield from _render_cause_section(triage)
    yield from _render_workaround_section(triage)
    if script or rerun_command:
        yield "## Reproduce"
    if script and device.api in BROWSER_APIS:
        yield "Open `repro.html` in that browser. `repro.py` uses another compiler, so it may not reproduce this."
    if script:
        library = "wgpu" if device.language == "wgsl" else "moderngl"
        yield format_code_block(
            [f"pip install numpy {library}", "python repro.py   # exits 1 if the failure reproduces"]
        )
        _header, _, code = script.partition("\n")
        yield f"<details><summary>repro.py</summary>\n\n{_format_code_block(code, 'python')}\n\n</details>"
        yield f"Files: {', '.join(f'`{name}`' for name in files)}."
    if rerun_command:
        yield from ["The whole case:", format_code_block([rerun_command])]
    if triage.notes:
        yield "## Notes"
        yield "\n".join(f"- {_escape_prose(redact_paths(note).replace('`', ''))}" for note in triage.notes)


def _render_cause_section(triage: TriageResult) -> Iterator[str]:
    if not (names := get_result_causes(triage.result)):
        return
    yield "## Cause"
    for name in names:
        if cause := triage.causes.get(name):
            # The text of any other cause comes from an untrusted report.
            escape = _escape_prose if name in CAUSE_TEXTS else escape_inline
            yield f"**{escape(cause.title)}** ({escape_inline(name)}). {escape(cause.explanation)}"
            specs = {"WGSL": cause.wgsl, "GLSL ES 3.00": cause.glsl} if name not in _CAUSES_WITHOUT_SPEC else {}
            yield "\n".join(
                f"- {key}: {escape(value)}" for key, value in {**specs, "Workaround": cause.workaround}.items()
            )
        else:
            title = escape_inline(get_cause_title(name, triage.causes))
            yield f"**{title}**: no known cause reproduces the device's output."


def _render_workaround_section(triage: TriageResult) -> Iterator[str]:
    reference = get_reference_name([triage.result])
    fixes = _format_fixes(triage)
    if not (triage.passing_kernels or triage.partially_passing_kernels or fixes):
        return  # the Cause section already lists each cause's workaround
    yield "## Workaround"
    if fixes:
        yield format_code_block(fixes)
    if triage.passing_kernels:
        kernel_names = ", ".join(map(escape_inline, triage.passing_kernels))
        yield f"These kernels agree with {reference} on this device: {kernel_names}."
    if triage.partially_passing_kernels:
        kernel_names = ", ".join(triage.partially_passing_kernels)
        yield f"These kernels are correct on this case, but incorrect on other inputs: {kernel_names}."
    if case := triage.workaround:
        yield _format_code_block(case.get_kernel_source(), triage.device.language)
    if hint := _format_snippet_hint(triage, "`{}` prints the portable kernel."):
        yield hint


def _format_code_block(text: str, language: str) -> str:
    return format_code_block(text.expandtabs(4).strip().split("\n")).replace("text", language, 1)


def _escape_prose(text: str) -> str:
    """Escape trusted `text` for Markdown, and leave its code spans intact."""
    pieces = escape_unprintable(text).split("`")
    pieces[::2] = [re.sub(r"[\\*<>\[\]@&]", lambda match: f"&#{ord(match[0])};", piece) for piece in pieces[::2]]
    return "`".join(pieces)
