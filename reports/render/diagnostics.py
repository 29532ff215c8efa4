"""Compiler-style formatting of diagnostics, fixes and portability warnings."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ..formatting import format_example_inputs, format_snippet_command, truncate_text
from ..records import CauseDescription, Diagnostic, PortabilityWarning, Result
from .overview import get_cause_title

_INDENT = "    "


def format_diagnostic(diagnostic: Diagnostic) -> list[str]:
    line = diagnostic.source_line
    prefix = line[: diagnostic.column - 1].expandtabs(4).lstrip()
    underlined_text = diagnostic.text.partition("\n")[0].rstrip()
    lines = [
        f"{diagnostic.file}:{diagnostic.line}:{diagnostic.column}: {diagnostic.account}",
        _INDENT + line.expandtabs(4).strip(),
    ]
    if diagnostic.column <= len(line):  # a long `source_line` may be truncated before the column
        lines.append(_INDENT + " " * len(prefix) + "^" * min(len(underlined_text), len(line) - diagnostic.column + 1))
    return lines


def format_fixes(diagnostics: Sequence[Diagnostic], language: str) -> list[str]:
    lines = []
    for diagnostic in diagnostics:
        snippet = (
            f"    ->  {format_snippet_command(diagnostic.snippet, language, 'f32')}"
            if diagnostic.snippet.isidentifier()
            else ""
        )
        lines += [f"fix for line {diagnostic.line}: {diagnostic.fix}{snippet}"] if diagnostic.fix else []
    return list(dict.fromkeys(lines))


def format_portability_warnings(
    warnings: Sequence[PortabilityWarning], causes: Mapping[str, CauseDescription]
) -> Iterator[str]:
    for warning in warnings:
        example = warning.example
        actual, expected = truncate_text(example.actual, 80), truncate_text(example.expected, 80)
        yield f"on {' and '.join(warning.devices)}, {warning.file}:{warning.line} would give {actual}, not {expected}"
        yield f"  for {format_example_inputs(example)}"
        yield f"  cause: {get_cause_title(warning.cause, causes)}"


def merge_portability_warnings(results: Sequence[Result]) -> list[PortabilityWarning]:
    """Merge one kernel's warnings by cause and line. The example is the simplest that affects the most devices."""
    sorted_results = sorted(results, key=lambda result: (result.dtype != "f32", result.scenario))
    warnings_by_key: dict[tuple[str, str, int], PortabilityWarning] = {}
    for warning in (warning for result in sorted_results for warning in result.elsewhere):
        existing_warning = warnings_by_key.get(key := (warning.cause, warning.file, warning.line), warning)
        broadest_warning = max(existing_warning, warning, key=lambda candidate: len(candidate.devices))
        warnings_by_key[key] = replace(
            broadest_warning, devices=list(dict.fromkeys([*existing_warning.devices, *warning.devices]))
        )
    return list(warnings_by_key.values())
