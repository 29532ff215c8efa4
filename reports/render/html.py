"""The HTML report: one file that holds its own style, script and data.

The page renders its tables from an index. Values and shaders are most of the bytes, so they are
compressed per op, and decompressed when the reader opens a cell.
"""

import hashlib
import html
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from string import Template

import msgspec

from ..compare.changes import BaselineComparison
from ..compare.mismatches import are_mismatches_equivalent
from ..compare.verdict import DeviceVerdict, Verdict
from ..files import GENERATED_HEADER_COMMENT, format_report_stem
from ..formatting import (
    format_device_label,
    format_mismatch_class,
    get_api_display_name,
    get_reference_name,
    is_placeholder_device,
)
from ..records import FINITE_ONLY, OUTCOMES, Diagnostic, Mismatch, Report, Result
from ..redaction import redact_paths
from .assessments import build_assessments, format_user_case_lines, is_library_failure, list_coverage_notes
from .case_text import list_result_notes, suggest_snippet_command
from .commands import CommandBuilder
from .diagnostics import format_fixes, format_portability_warnings
from .expression_table import build_expression_table
from .headline import build_headline, build_kernel_headline, describe_portable_kernels
from .idioms import extract_idiom_code
from .overview import (
    CAUSE_CATEGORIES,
    AlternativeKernels,
    get_cause_category_index,
    get_result_causes,
    has_outdated_shader,
    list_caveats,
)
from .subjects import find_ambiguous_ops, get_qualifier
from .user_kernels import UserKernelSummary, summarize_user_kernels

ASSETS_DIRECTORY = Path(__file__).parent / "assets"
SCRIPT_NAMES = ("model", "sites", "lead", "overview", "matrix", "idioms", "cases", "address", "main")


class _InternTable[Key: Hashable](dict[Key, int]):
    """Assigns an index to each distinct key, so that data shared by devices is stored once."""

    def __missing__(self, key: Key) -> int:
        self[key] = index = len(self)
        return index


def _intern_mismatches(mismatches: list[Mismatch], variants: list[list[Mismatch]]) -> int:
    """Return the index of the equivalent of `mismatches` in `variants`, appending it if new, or -1 if it is empty."""
    if not mismatches:
        return -1
    for index, variant in enumerate(variants):
        if are_mismatches_equivalent(variant, mismatches):
            return index
    variants.append(mismatches)
    return len(variants) - 1


def render_html(reports: list[Report], verdict: Verdict, commands: CommandBuilder, fallback: str) -> str:
    """Return the HTML report. `fallback` is the text shown if scripts are disabled."""
    script = "\n".join(_read_asset(f"{name}.js") for name in SCRIPT_NAMES)
    op_data_elements = [
        f'<script type="text/plain" class="op-data">{_compress_json(op_data)}</script>'
        for op_data in _iter_op_data(reports, commands)
    ]
    return Template(_read_asset("report.html")).substitute(
        mark=GENERATED_HEADER_COMMENT,
        style=_read_asset("report.css"),
        fallback=html.escape(fallback),
        index=_compress_json(_build_index(reports, verdict)),
        op_data="\n".join(op_data_elements),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read_asset(name: str) -> str:
    return (ASSETS_DIRECTORY / name).read_text(encoding="utf-8")


def _compress_json(data: object) -> str:
    """Return `data` as compressed JSON in base64, so that no content can close the enclosing script element."""
    return b64encode(zlib.compress(msgspec.json.encode(data), level=3)).decode()


def _list_ops(reports: list[Report]) -> list[str]:
    return sorted({result.op for report in reports for result in report.results})


def _build_index(reports: list[Report], verdict: Verdict) -> dict[str, object]:
    cases, findings = _InternTable[Hashable](), _InternTable[Hashable]()
    mismatch_variants: dict[tuple[str, str], list[list[Mismatch]]] = defaultdict(list)  # by case id and qualifier
    ambiguous_ops = find_ambiguous_ops(reports)
    devices = []
    for report, device_verdict in zip(reports, verdict.devices, strict=True):
        results = []
        for result in report.results:
            qualifier = get_qualifier(result, ambiguous_ops)
            id_components = (result.op, result.kernel, result.target, result.dtype, result.scenario)
            case_index = cases[result.id, *id_components, result.idiom, result.forbidden, qualifier]
            variant_index = _intern_mismatches(result.mistakes, mismatch_variants[result.id, qualifier])
            finding_index = findings[result.outcome, tuple(get_result_causes(result)), result.flaky, variant_index]
            results.append((case_index, finding_index))
        devices.append(_serialize_device(report, device_verdict) | {"results": results})
    cause_names = sorted(
        {name for report in reports for result in report.results for name in get_result_causes(result)}
    )
    return {
        "ok": verdict.ok,
        "headline": build_headline(reports),
        "portable": describe_portable_kernels(reports),
        "ownKernels": [_serialize_user_kernel(kernel) for kernel in summarize_user_kernels(reports)],
        "plainTable": build_expression_table(reports),
        "idiomCode": extract_idiom_code(reports),
        "reasons": [redact_paths(reason) for reason in verdict.reasons],
        "notCovered": list_coverage_notes(reports),
        "reference": _get_reference_label([result for report in reports for result in report.results]),
        "outcomes": OUTCOMES,
        "causeKinds": CAUSE_CATEGORIES,
        "kindOfCause": [(name, get_cause_category_index(name)) for name in cause_names],
        "ops": _list_ops(reports),
        "causes": {name: cause for report in reports for name, cause in report.causes.items()},
        "devices": devices,
        "cases": list(cases),
        "findings": list(findings),
    }


def _get_reference_label(results: list[Result]) -> str:
    """Return the name of the reference, or "" if `results` only have to be finite."""
    return "" if all(result.op == FINITE_ONLY for result in results) else get_reference_name(results)


def _serialize_user_kernel(kernel: UserKernelSummary) -> dict[str, object]:
    devices = [
        {
            "device": format_report_stem(device_results.report),
            "state": device_results.state,
            "case": device_results.representative_result.id,
        }
        for device_results in kernel.devices
    ]
    return {"name": kernel.name, "answer": build_kernel_headline(kernel), "devices": devices}


def _serialize_device(report: Report, device_verdict: DeviceVerdict) -> dict[str, object]:
    return msgspec.structs.asdict(report.device) | {
        "key": format_report_stem(report),
        "label": format_device_label(report.device),
        "apiName": get_api_display_name(report.device),
        "caveats": list_caveats(report),
        "answers": build_assessments(report),
        "ownCases": format_user_case_lines(report),
        "faultyOps": sorted({result.op for result in report.results if is_library_failure(result)}),
        "isAbsent": is_placeholder_device(report.device),
        "olderShaders": sum(has_outdated_shader(result, report) for result in report.results),
        "complete": report.complete,
        "scope": report.scope,
        "nanproof": report.nanproof,
        "ran": sum(result.outcome != "unsupported" for result in report.results),
        "judged": sum(result.judged_count for result in report.results),
        "baseline": _serialize_comparison(device_verdict.comparison) if device_verdict.comparison else None,
    }


def _serialize_comparison(comparison: BaselineComparison) -> dict[str, object]:
    groups = [
        {
            "kind": kind,
            "note": comparison.get_note(kind),
            "changes": [(change.id, change.format_summary()) for change in changes],
        }
        for kind, changes in comparison.group_by_kind().items()
    ]
    return {"tally": comparison.format_counts(), "context": comparison.describe_versions(), "groups": groups}


def _serialize_diagnostic(diagnostic: Diagnostic, report: Report, shaders: _InternTable[str]) -> dict[str, object]:
    """Serialize `diagnostic`. An untrusted report may lack the listing, in which case `source_line` replaces it."""
    listing = report.shaders.get(diagnostic.listing)
    first_line = diagnostic.listing_line if listing else diagnostic.line
    return msgspec.structs.asdict(diagnostic) | {
        "listing": shaders[listing or diagnostic.source_line],
        "listing_line": first_line,
    }


def _iter_op_data(reports: list[Report], commands: CommandBuilder) -> Iterator[dict[str, object]]:
    """Yield the cell data of each op, in the order of the index's `ops`."""
    results_by_op = defaultdict(list)
    for report_index, report in enumerate(reports):
        for result in report.results:
            results_by_op[result.op].append((result, report_index))
    alternatives = [AlternativeKernels(report) for report in reports]
    for op in _list_ops(reports):
        shaders, records, results = _InternTable[str](), _InternTable[bytes](), []
        # Sort similar records together: devices and targets mostly agree on a scenario, and zlib's window is small.
        for result, report_index in sorted(
            results_by_op[op], key=lambda pair: (pair[0].scenario, pair[0].dtype, pair[0].id)
        ):
            report = reports[report_index]
            record = _serialize_result(result, report, alternatives[report_index].list_passing_kernels(result), shaders)
            shader_indices = [shaders[report.shaders[key]] for key in result.shaders if key in report.shaders]
            rerun_commands = commands.format_rerun_commands(result, report)
            results.append(
                (report_index, result.id, records[msgspec.json.encode(record)], shader_indices, rerun_commands)
            )
        lines = _InternTable[str]()  # the shaders of one op share most of their lines
        shader_line_indices = [[lines[line] for line in shader.split("\n")] for shader in shaders]
        yield {
            "results": results,
            "records": list(map(msgspec.Raw, records)),
            "shaders": shader_line_indices,
            "lines": list(lines),
        }


def _serialize_result(
    result: Result, report: Report, passing_kernels: list[str], shaders: _InternTable[str]
) -> dict[str, object]:
    """Return the fields of `result` that equivalent results share, so that the record can be interned."""
    return {
        "checked": result.checked,
        "wrong": result.wrong,
        "judged": result.judged_count,
        "reference": _get_reference_label([result]),
        "examples": result.examples,
        "mistakes": [(format_mismatch_class(mismatch), mismatch.count) for mismatch in result.mistakes],
        "plainValues": result.plain_values,
        "notes": list_result_notes(result),
        "detail": result.detail,
        "sites": [_serialize_diagnostic(diagnostic, report, shaders) for diagnostic in result.sites],
        "fixes": format_fixes(result.sites, report.device.language),
        "elsewhere": list(format_portability_warnings(result.elsewhere, report.causes)),
        "hasOlderShader": has_outdated_shader(result, report),
        "worksHere": passing_kernels,
        "snippet": suggest_snippet_command(result, report.device, passing_kernels),
    }
