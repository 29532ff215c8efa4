"""Locates a user kernel's mismatch, and attributes it to the source, a built-in or the compiler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from ...backends.ir.arrays import INT_MAX, Array
from ...backends.ir.model import DeviceModel
from ...backends.shader.transform.instrumenter import SourceSpan
from ...backends.shader.transform.rewriting import Edits
from ...reports.formatting import truncate_text
from ...reports.records import (
    COMPILER_REWRITE,
    HALF_PRECISION,
    INEXACT_BUILT_IN,
    KERNEL_LOGIC_ERROR,
    NOT_ANALYZED,
    UNKNOWN_CAUSE,
    Diagnostic,
)
from ..oracle.acceptance import get_acceptance_interval
from .causes import CAUSE_BY_MODEL, MODELS
from .portability.device_profiles import load_device_profiles, map_builtins_to_ops
from .portability.emulation import DeviceQuirk, get_emulation_shader
from .portability.prediction import find_first_affected_site
from .probes.diagnostics import DiagnosticKind, Fix, build_diagnostic, create_diagnostic_at
from .probes.event_search import EventSearch, get_probed_shader
from .probes.events import SUPPRESSION_EVENTS, ProbeEvent
from .probes.probed_shader import ProbeControls, ProbeRecord
from .rerunner import CaseRerunner, OutputIndex, RerunError, are_equal_or_nan

# Maps the op name of a built-in to the device models that fit this device for that op.
ModelLookup = Callable[[str], Sequence[DeviceModel]]

_REWRITE_QUIRKS = tuple(DeviceQuirk((model,)) for model in MODELS if model.rewrite)
_NOT_REPRODUCED_MESSAGE = "the result is correct when this input runs in isolation"
_PASSES_INSTRUMENTED_MESSAGE = (
    "the result is correct in the instrumented shader. An unassigned variable, an index out of range, a data race "
    "or a compiler optimization can each have that effect"
)


@dataclass
class Diagnosis:
    cause: str
    diagnostics: list[tuple[Diagnostic, SourceSpan]] = field(default_factory=list)
    detail: str = ""


class Diagnoser:
    def __init__(
        self, rerunner: CaseRerunner, output: OutputIndex, original_value: Array, lookup_models: ModelLookup | None
    ) -> None:
        """`original_value` is the mismatched value of `output`, from the uninstrumented shader.

        If the cause is already known, pass None for `lookup_models` to skip the analysis of built-ins.
        """
        invocation = rerunner.invocations[output.launch_index]
        self._interval, self._original_index = get_acceptance_interval(invocation), output.flat_index
        self._expected = float(invocation.expected[output.flat_index])
        self._original_value = original_value
        self._lookup_models = lookup_models
        self._rerunner, self._isolated_index = rerunner.isolate_output(output)
        self._instrumenter = self._rerunner.instrumenter  # the isolated case may have a different shader
        self._device = rerunner.device
        self._search = EventSearch(self._rerunner, self._isolated_index, ProbeControls())

    def _is_accepted(self, value: Array) -> bool:
        return bool(self._interval.contains(value, np.array(self._original_index)))

    def diagnose(self) -> Diagnosis:
        search = self._search
        if not self._is_accepted(search.value):
            return self._diagnose_source(search)
        if self._is_accepted(self._rerunner.run_and_unpack(self._rerunner.job)[0][self._isolated_index]):
            return Diagnosis(UNKNOWN_CAUSE, detail=_NOT_REPRODUCED_MESSAGE)
        if any(
            operation.signature.is_relaxed_precision for operation in get_probed_shader(self._instrumenter).operations
        ):
            mediump_search = EventSearch(self._rerunner, self._isolated_index, ProbeControls(emulates_mediump=True))
            records = [] if self._is_accepted(mediump_search.value) else mediump_search.find_event_chain(self._expected)
            if records or not self._is_accepted(mediump_search.value) or self._is_accepted_in_highp():
                return Diagnosis(HALF_PRECISION, self._build_diagnostics(records, emulates_mediump=True))
        return self._diagnose_rewrites()

    def _is_accepted_in_highp(self) -> bool:
        """Return whether the output is accepted when the shader runs in highp without probes.

        This detects precision loss inside a built-in, which the probes' mediump emulation does not cover.
        """
        job = self._instrumenter.instrument_job(self._rerunner.job, self._instrumenter.apply_edits(Edits(), []), [])
        return self._is_accepted(self._rerunner.run_and_unpack(job)[0][self._isolated_index])

    def _build_diagnostics(
        self, records: Sequence[ProbeRecord], *, emulates_mediump: bool = False
    ) -> list[tuple[Diagnostic, SourceSpan]]:
        """Return a diagnostic and its span for each of `records`. Only the root cause keeps its suggested fix."""
        diagnostics = []
        root_record = max(
            records,
            key=lambda candidate: (
                ProbeEvent.INF_GENERATED in candidate.events,
                not candidate.events & SUPPRESSION_EVENTS,
            ),
            default=None,
        )
        for record in records:
            span = self._instrumenter.compute_span(record.operation.node)
            diagnostic = build_diagnostic(record, span, emulates_mediump=emulates_mediump)
            diagnostics.append((diagnostic if record is root_record else replace(diagnostic, fix="", snippet=""), span))
        return diagnostics

    def _diagnose_source(self, search: EventSearch) -> Diagnosis:
        """Diagnose a mismatch that persists in the instrumented shader, and so is not caused by a compiler rewrite.

        The cause is a built-in if replacing the built-ins with portable kernels corrects the output.
        """
        diagnostics = self._build_diagnostics(search.find_event_chain(self._expected))
        if not self._lookup_models:
            return Diagnosis(KERNEL_LOGIC_ERROR, diagnostics)
        try:
            return self._diagnose_builtins(diagnostics, self._lookup_models)
        except RerunError as error:  # keep the diagnostics that were already found
            return Diagnosis(NOT_ANALYZED, diagnostics, f"no cause was found, because {error}")

    def _diagnose_builtins(
        self, diagnostics: list[tuple[Diagnostic, SourceSpan]], lookup_models: ModelLookup
    ) -> Diagnosis:
        op_by_builtin = map_builtins_to_ops(self._instrumenter.language)
        exact_quirks = tuple(DeviceQuirk((), name) for name in op_by_builtin)
        shader = get_emulation_shader(self._instrumenter, exact_quirks)

        def is_accepted(last_site: int = INT_MAX, quirks: Sequence[DeviceQuirk] = exact_quirks) -> bool:
            return self._is_accepted(self._run_with_quirks(exact_quirks, quirks, last_site))

        if not shader.quirks or not is_accepted():
            return Diagnosis(KERNEL_LOGIC_ERROR, diagnostics)
        required_quirks = (
            quirk
            for quirk in shader.quirks
            if not is_accepted(quirks=[other for other in exact_quirks if other != quirk])
        )
        builtin = next(required_quirks, shader.quirks[0]).builtin
        models = tuple(model for model in lookup_models(op_by_builtin[builtin]) if model.builtins)
        cause = DeviceQuirk(models, builtin).cause if models else INEXACT_BUILT_IN
        if diagnostics:
            return Diagnosis(cause, diagnostics)
        span = self._instrumenter.compute_span(find_first_affected_site(shader, is_accepted))
        text = truncate_text(span.source.text[span.start : span.end], 200)
        line = span.source.locate_offset(span.start)[0]
        return Diagnosis(cause, detail=f"{span.source.name}:{line}: {text} differs from numpy on this device")

    def _run_with_quirks(
        self, quirks: tuple[DeviceQuirk, ...], enabled_quirks: Sequence[DeviceQuirk], last_site: int = INT_MAX
    ) -> Array:
        job = get_emulation_shader(self._instrumenter, quirks).build_job(self._rerunner.job, enabled_quirks, last_site)
        return np.asarray(self._rerunner.run_and_unpack(job)[0][self._isolated_index])

    def _diagnose_rewrites(self) -> Diagnosis:
        """Find the compiler rewrite whose emulation reproduces the original value.

        Several rewrites may produce the same value, so if the device has a profile, try only the rewrites in it.
        """
        device_quirks = next(
            (profile.quirks for profile in load_device_profiles() if profile.matches_device(self._device)),
            _REWRITE_QUIRKS,
        )
        rewrites = tuple(quirk for quirk in _REWRITE_QUIRKS if quirk in device_quirks)
        shader = get_emulation_shader(self._instrumenter, rewrites)
        for quirk in shader.quirks:

            def is_reproduced(last_site: int = INT_MAX, quirk: DeviceQuirk = quirk) -> bool:
                return bool(are_equal_or_nan(self._run_with_quirks(rewrites, [quirk], last_site), self._original_value))

            if is_reproduced():
                span = self._instrumenter.compute_span(find_first_affected_site(shader, is_reproduced))
                cause = CAUSE_BY_MODEL[quirk.models[0]]
                message = f"the compiler rewrites this: {cause.text.title}"
                diagnostic = create_diagnostic_at(span, self._classify_event(), message, Fix(cause.text.workaround), [])
                return Diagnosis(cause.name, [(diagnostic, span)])
        # A compiler that assumes finite operands inverts or removes the comparisons that have a NaN operand.
        for events in (ProbeEvent.NAN_TESTED, ProbeEvent.NAN_COMPARED, ProbeEvent.NAN_COMPARED | ProbeEvent.NAN_TESTED):
            inverted_search = EventSearch(self._rerunner, self._isolated_index, ProbeControls(events))
            if are_equal_or_nan(inverted_search.value, self._original_value) and (
                comparison := self._search.find_event(events)
            ):
                return Diagnosis(COMPILER_REWRITE, self._build_diagnostics([comparison]))
        return Diagnosis(UNKNOWN_CAUSE, detail=_PASSES_INSTRUMENTED_MESSAGE)

    def _classify_event(self) -> DiagnosticKind:
        if np.isfinite(self._original_value):
            return "nan-lost"
        return "nan-born" if np.isnan(self._original_value) else "inf-born"
