"""Extraction of each idiom's code from the shaders in a report."""

import re
import textwrap
from collections.abc import Sequence

from ..records import Report, Result

_SCALAR_TARGETS = ("wgsl-scalar", "glsl-unpacked")  # the other targets generate four-component kernels


def extract_idiom_code(reports: Sequence[Report]) -> list[tuple[str, str, str]]:
    """Return an (op/kernel, language, code) tuple for each idiom in `reports`."""
    simplest_results: dict[tuple[str, str], tuple[Result, Report]] = {}
    idiom_results = [
        (result, report) for report in reports for result in report.results if result.idiom and result.shaders
    ]
    for result, report in sorted(
        idiom_results, key=lambda pair: (pair[0].target not in _SCALAR_TARGETS, pair[0].dtype != "f32")
    ):
        simplest_results.setdefault((f"{result.op}/{result.kernel}", report.device.language), (result, report))
    entries = []
    for (name, language), (result, report) in simplest_results.items():
        if code := _extract_function_body(f"{result.op}_{result.kernel}", report.shaders.get(result.shaders[-1], "")):
            entries.append((name, language, code))
    return entries


def _extract_function_body(function_name: str, shader: str) -> str:
    """Return the body of `function_name` in `shader`. A single return statement is reduced to its expression."""
    header = re.search(rf"^\w+ {re.escape(function_name)}\w*\(.*\{{$", shader, re.MULTILINE)
    if not header:
        return ""
    body = textwrap.dedent(shader[header.end() :].partition("\n}")[0]).strip()
    return body if "\n" in body else body.removeprefix("return ").removesuffix(";")
