"""The result of a check, and its text form: where the kernel differs from the reference, and how to fix it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....backends.codegen.glsl import GlslPrinter
from ....backends.codegen.wgsl import WgslPrinter
from ....backends.job import Language
from ....reports.compare.inconclusive import is_incomplete
from ....reports.compare.unchecked import describe_unchecked, get_blocking_checks
from ....reports.compare.verdict import Verdict
from ....reports.device import Device
from ....reports.formatting import (
    escape_unprintable,
    format_command,
    format_count,
    format_device_label,
    format_unjudged_note,
    truncate_text,
)
from ....reports.records import ABORTED_OUTCOMES, FLUSHED_SUBNORMAL, FORBIDDEN_CONSTANT, PORTABLE, Report, Result
from ....reports.render.case_text import describe_result
from ....reports.render.diagnostics import format_portability_warnings, merge_portability_warnings
from ....reports.render.user_kernels import describe_kernel_agreement, describe_kernel_failure, get_simplicity_key
from ...cases.case import Case
from ...diagnosis.causes import CAUSE_TEXTS
from ...ops.formula import Formula
from ...ops.op import Op
from ...ops.snippets import trace_portable_kernel
from ...ops.table import OPS
from ...shaders.kernel import UserKernel
from .matching_ops import has_only_finite_mismatches

_MAX_FAILURES_SHOWN = 3  # per device


@dataclass(frozen=True, repr=False)
class Checked:
    """The result of checking a kernel. It is truthy if the check passed, and prints like `nanproof check`."""

    kernel: UserKernel
    reports: list[Report]  # one per device
    verdict: Verdict
    cases: Mapping[str, Case]  # by id
    portable_passing_devices: Sequence[Device] = ()  # where the user's kernel fails and the portable kernel passes
    matching_op: str = ""  # a different op that the kernel agrees with, if one was found

    @property
    def ok(self) -> bool:
        return self.verdict.ok

    @property
    def failures(self) -> list[tuple[Device, Result]]:
        """The unexpected results with their devices, simplest case first."""
        pairs = zip(self.reports, self.verdict.devices, strict=True)
        failures = [(report.device, result) for report, device_verdict in pairs for result in device_verdict.unexpected]
        return sorted(failures, key=lambda pair: get_simplicity_key(pair[1]))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(map(escape_unprintable, self.format_lines()))

    def format_lines(self) -> Iterator[str]:
        """Yield the output lines. The portable kernel comes first, so that the failures do not scroll off screen."""
        failures, op = self.failures, OPS.get(next(iter(self.cases.values())).op)
        languages = list(
            dict.fromkeys(
                device.language for device, result in failures if result.wrong and not result.additional_output
            )
        )
        if op and self.portable_passing_devices and not self.matching_op:
            for language in languages:
                yield from _format_portable_kernel(op, language) if language else ()
        for report in self.reports:
            device_failures = [
                result for device, result in failures if device is report.device and result.outcome != "pass"
            ]
            for result in _select_distinct_failures(device_failures):
                passing_kernels = [PORTABLE] if report.device in self.portable_passing_devices else []
                yield from [*describe_result(result, report.device, CAUSE_TEXTS, passing_kernels).split("\n"), ""]
        for report in self.reports:
            failure_count = sum(device is report.device and failure.outcome != "pass" for device, failure in failures)
            yield self._format_summary(report, failure_count)
            yield from (f"  {line}" for line in _iter_verdict_notes(report))
        if has_only_finite_mismatches([result for _, result in failures]):
            yield "Only finite values differ, by more than the tolerance. No NaN or Inf is suppressed or generated."
        if self.matching_op:
            yield f"The kernel agrees with {self.matching_op}. If that is the intended op, use --op {self.matching_op}."
        yield from self.verdict.problems
        names = [op.name] if op else Formula(self.kernel.numpy or "a").ops
        subject = op.name if op else "forms of the formula's parts"
        if names:
            for language in languages:
                yield f"NaN-proof {subject}:  {format_command('snippet', *names, '--lang', language)}"

    def _format_summary(self, report: Report, failure_count: int) -> str:
        kernel = self.kernel
        supported_results = [result for result in report.results if result.outcome != "unsupported"]
        subject = truncate_text(next((result.subject for result in report.results), "The kernel"), 80)
        reference = truncate_text(" ".join((kernel.op or kernel.numpy or "the reference").split()), 80)
        device_text = f"on {format_device_label(report.device)}"
        if not failure_count and any(map(is_incomplete, report.results)):
            return f"{subject} is unproven {device_text}"
        if not supported_results:
            return f"{subject} was not run {device_text}" + "".join(f": it {r.detail}" for r in report.results[:1])
        if fatal_outcomes := [result.outcome for result in supported_results if result.outcome in ABORTED_OUTCOMES]:
            return f"{subject} ended in a {fatal_outcomes[0]} {device_text}"
        if any(FORBIDDEN_CONSTANT in result.causes for result in supported_results):
            return f"{subject} {describe_kernel_failure(supported_results, reference)}"
        case_count_text = format_count(len(supported_results), "case")
        if failure_count:
            failure_text = describe_kernel_failure(supported_results, reference)
            return f"{subject} {failure_text} {device_text}, in {failure_count} of {case_count_text}"
        judged_count = sum(result.judged_count for result in supported_results)
        if not judged_count:
            return f"{subject} had no value judged {device_text}"
        notes = [f"{format_count(judged_count, 'value')} in {case_count_text}"]
        if any(FLUSHED_SUBNORMAL in result.causes for result in supported_results):
            notes.append("apart from flushed subnormals")
        if len(supported_results) < len(report.results):
            notes.append(f"{len(report.results) - len(supported_results)} more unsupported")
        agreement_text = describe_kernel_agreement(supported_results[0], reference)
        return f"{subject} {agreement_text} {device_text}: {', '.join(notes)}"


def _iter_verdict_notes(report: Report) -> Iterator[str]:
    if note := format_unjudged_note(report.results):
        yield note
    if ignored := list(dict.fromkeys(name for result in report.results for name in result.ignored_outputs)):
        yield f"ignored outputs: {', '.join(ignored)}"
    if any(result.outcome == "fail" for result in report.results):
        return
    unchecked = (result.unchecked for result in report.results if not get_blocking_checks(result))
    yield from dict.fromkeys(line for checks in unchecked for line in describe_unchecked(checks))
    if portability_warnings := merge_portability_warnings(report.results):
        yield "It is right here, but"
        yield from format_portability_warnings(portability_warnings, CAUSE_TEXTS)


def _select_distinct_failures(failures: Sequence[Result]) -> list[Result]:
    """Return the first few `failures` that each add a new diagnostic or mismatch class. Most are duplicates."""
    seen: set[tuple[str, str]] = set()
    distinct_failures = []
    for result in failures:
        kinds = {(mismatch.expected, mismatch.actual) for mismatch in result.mistakes} or {(result.outcome, "")}
        kinds = {(diagnostic.event, f"{diagnostic.file}:{diagnostic.line}") for diagnostic in result.sites[:1]} or kinds
        if not kinds <= seen:
            distinct_failures.append(result)
            seen |= kinds
    return distinct_failures[:_MAX_FAILURES_SHOWN]


def _format_portable_kernel(op: Op, language: Language) -> list[str]:
    printer = WgslPrinter() if language == "wgsl" else GlslPrinter()
    function = trace_portable_kernel(op, language)
    text = printer.define(function, False)[function.name]
    title = f"The portable {op.name}, without its helpers and its vec4 form:"
    return [title, "", *(f"  {line}" for line in text.split("\n")), ""]
