"""Builds a diagnostic from a probe record: the source location, a message and a suggested fix."""

from typing import Literal, NamedTuple

import numpy as np

from ....backends.shader.transform.instrumenter import SourceSpan
from ....backends.shader.transform.operations import Signature
from ....reports.formatting import truncate_text
from ....reports.records import Diagnostic
from ...cases.value_format import format_values
from .events import SUPPRESSION_EVENTS, ProbeEvent
from .probed_shader import ProbeRecord

DiagnosticKind = Literal["nan-born", "inf-born", "nan-lost", "undefined"]

_MAX_LISTING_LINES = 200
_MAX_COLUMNS = 400
_SPEC_UNDEFINED_BUILTINS = ("pow", "smoothstep", "normalize", "atan", "atan2")


class Fix(NamedTuple):
    text: str
    snippet: str = ""


_DIVISOR_FIX = Fix(
    "Keep the divisor away from zero, as in a / max(b, 1e-12), or choose the result for that case yourself."
)
_DOMAIN_ERROR_FIXES = {
    **dict.fromkeys(["/", "%", "mod"], _DIVISOR_FIX),
    **dict.fromkeys(["sqrt"], Fix("Clamp the operand, as in sqrt(max(x, 0.0)).")),
    **dict.fromkeys(
        ["inverseSqrt", "inversesqrt", "log", "log2"], Fix("Keep the operand above zero, with max(x, 1e-30).")
    ),
    **dict.fromkeys(["asin", "acos", "atanh"], Fix("Clamp the operand to between -1 and 1.", "safe_acos")),
    "acosh": Fix("Clamp the operand, as in acosh(max(x, 1.0))."),
    "pow": Fix(
        "Use multiplication for an integer power, or keep the base positive, as in pow(max(x, 1e-30), y).", "safe_pow"
    ),
    "smoothstep": Fix("Keep the first edge below the second, or use step when they are equal.", "safe_smoothstep"),
    "clamp": Fix("Ensure that low <= high, or write min(max(x, low), high)."),
    **dict.fromkeys(["atan", "atan2"], Fix("Choose the angle at the origin yourself.", "atan2")),
    "normalize": Fix("Choose the result for a zero-length vector yourself.", "safe_normalize"),
    "tanh": Fix("Clamp the operand to between -10 and 10.", "tanh"),
}
_OVERFLOW_FIXES = {
    **dict.fromkeys(["exp", "exp2", "sinh", "cosh"], Fix("Clamp the operand, or subtract the largest operand first.")),
    **dict.fromkeys(["length", "distance"], Fix("Scale the vector down first.", "vector_norm")),
    "normalize": Fix("Scale the vector first, as its squares underflow or overflow.", "safe_normalize"),
}
_SNIPPET_BY_BUILTIN = {
    "min": "minimum",
    "max": "maximum",
    "clamp": "clip",
    "saturate": "clip",
    "atan2": "atan2",
    "mix": "lerp",
}
_SNIPPET_BY_BUILTIN |= {
    name: name for name in "sign step smoothstep exp exp2 log log2 pow tanh atan sinh cosh asinh acosh atanh".split()
}


def build_diagnostic(
    record: ProbeRecord, span: SourceSpan, *, emulates_mediump: bool = False, is_output_correct: bool = False
) -> Diagnostic:
    """Return the diagnostic for `record` at `span`.

    `emulates_mediump` is whether mediump was emulated as f16, and `is_output_correct` whether the output matched the
    reference.
    """
    signature, operands = record.operation.signature, list(map(format_values, record.operands))
    if signature.kind == "constant":
        return _build_constant_diagnostic(record, span)
    expression = (
        signature.format_expression(operands)
        if all(len(operand_type.shape) < 2 for operand_type in signature.operands)
        else "a matrix"
    )
    event = _classify_record(record, is_output_correct)
    if event == "nan-lost":
        result_text = str(bool(record.result)).lower() if signature.result.scalar == "bool" else f"{record.result:g}"
        message = f"NaN is suppressed here: {expression} gives {result_text}"
    elif event == "undefined":
        message = f"{expression} is undefined, and the result depends on it"
    else:
        message = f"{'NaN' if event == 'nan-born' else 'Inf'} is generated here, from {expression}"
    fix = _suggest_fix(event, record, signature)
    if emulates_mediump and signature.is_relaxed_precision and event != "nan-lost":
        message, fix = f"{message} in mediump", Fix("Declare its operands highp.")
    return create_diagnostic_at(span, event, message, fix, operands)


def _build_constant_diagnostic(record: ProbeRecord, span: SourceSpan) -> Diagnostic:
    is_nan = np.isnan(record.result)
    message = f"{'NaN' if is_nan else 'Inf'} is generated here, from {record.operation.signature.name}"
    fix = Fix("The code produces this value explicitly. Exclude the inputs that reach it.")
    return create_diagnostic_at(span, "nan-born" if is_nan else "inf-born", message, fix, [])


def create_diagnostic_at(
    span: SourceSpan, event: DiagnosticKind, message: str, fix: Fix, operands: list[str]
) -> Diagnostic:
    source = span.source
    line, column = source.locate_offset(span.start)
    return Diagnostic(
        event=event,
        file=source.name,
        line=line,
        column=column,
        text=truncate_text(source.text[span.start : span.end], _MAX_COLUMNS),
        operands=operands,
        account=message,
        source_line=truncate_text(source.get_line(line), _MAX_COLUMNS),
        fix=fix.text,
        snippet=fix.snippet,
    )


def extract_listing(span: SourceSpan) -> tuple[int, str]:
    """Return the first line number and the text of the function around `span`, clipped to _MAX_LISTING_LINES."""
    line = span.source.locate_offset(span.start)[0]
    first_line = max(span.function_lines[0], line - _MAX_LISTING_LINES // 2)
    line_numbers = range(first_line, min(span.function_lines[1] + 1, first_line + _MAX_LISTING_LINES))
    return first_line, "\n".join(
        truncate_text(span.source.get_line(line_number), _MAX_COLUMNS) for line_number in line_numbers
    )


def _classify_record(record: ProbeRecord, is_output_correct: bool) -> DiagnosticKind:
    if record.events & SUPPRESSION_EVENTS:
        return "nan-lost"
    if record.events & ProbeEvent.INF_GENERATED:
        return "inf-born"
    is_spec_undefined = is_output_correct and record.operation.signature.name in _SPEC_UNDEFINED_BUILTINS
    return "nan-born" if np.isnan(record.result) and not is_spec_undefined else "undefined"


def _suggest_fix(event: DiagnosticKind, record: ProbeRecord, signature: Signature) -> Fix:
    name = signature.name
    if event == "nan-lost":
        if signature.nan_propagation == "dropped":
            return Fix("Restore the NaN afterwards, using a test on its bits.", _SNIPPET_BY_BUILTIN.get(name, "isnan"))
        return Fix("Test for NaN on the bits before this, and choose the result yourself.", "isnan")
    if any(np.isinf(operand).any() for operand in record.operands):
        return Fix("Keep Inf out of its operands, or choose the result for that case yourself.")
    if event != "inf-born" or not record.operands[-1].any() or (name == "pow" and not record.operands[0].any()):
        return _DOMAIN_ERROR_FIXES.get(name, Fix("Keep its operands smaller.", _SNIPPET_BY_BUILTIN.get(name, "")))
    if signature.result.scalar == "f16":
        return Fix("Compute this in f32, and clamp to 65504 before it becomes f16.")
    if name == "/":
        return _DIVISOR_FIX
    return _OVERFLOW_FIXES.get(name, Fix("Scale or clamp the operands, so that it cannot overflow."))
