"""Adds causes and source locations to a failing result of a user's kernel. It never changes the outcome."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from ...backends.ir.arrays import Array
from ...backends.ir.model import DeviceModel
from ...backends.shader.transform.instrumenter import SourceSpan
from ...reports.formatting import format_example_inputs
from ...reports.records import FLUSHED_SUBNORMAL, NATIVE, NOT_ANALYZED, UNEXPLAINED, Diagnostic, Result
from ..diagnosis.causes import MODELS, NAME_BY_MODEL
from ..diagnosis.diagnoser import Diagnoser
from ..diagnosis.probes.diagnostics import build_diagnostic, extract_listing
from ..diagnosis.probes.undefined_values import find_undefined_event
from ..diagnosis.rerunner import CaseRerunner, OutputIndex
from ..ops.table.registry import OPS
from ..suites.built_in import iter_op_cases
from .devices import DeviceHandle
from .results import build_result, compute_shader_key

_MAX_DIAGNOSES = 3  # per case, each for a different class of mismatch


class Localizer:
    def __init__(
        self,
        result: Result,
        rerunner: CaseRerunner,
        original_values: Sequence[Array],
        device: DeviceHandle,
        listings: dict[str, str],
    ) -> None:
        """`original_values` are the uninstrumented outputs. Each diagnostic's function is added to `listings`."""
        self._result = result
        self._rerunner = rerunner
        self._original_values = original_values
        self._device = device
        self._listings = listings

    def get_value(self, output: OutputIndex) -> Array:
        return np.asarray(self._original_values[output.launch_index][output.flat_index])

    def list_mismatched_outputs(self) -> list[OutputIndex]:
        """Return the output index of one example for each class of mismatch."""
        output_by_class: dict[tuple[object, ...], OutputIndex] = {}
        for example in self._result.examples:
            output = OutputIndex(*self._rerunner.compiled.case.locate_example(example))
            expected = self._rerunner.invocations[output.launch_index].expected[output.flat_index]
            expected_and_actual = np.array([expected, self.get_value(output)])
            has_nan_input = "nan" in format_example_inputs(example)
            mismatch_class = (*np.isnan(expected_and_actual), *np.isinf(expected_and_actual), has_nan_input)
            output_by_class.setdefault(mismatch_class, output)
        return list(output_by_class.values())[:_MAX_DIAGNOSES]

    def diagnose(self) -> None:
        result, causes = self._result, []
        # Keep any causes that the interpreter found, because they are based on every output.
        needs_causes = set(result.causes) <= {NOT_ANALYZED, UNEXPLAINED, FLUSHED_SUBNORMAL}
        fit_models = self._fit_models if needs_causes else None
        for output in self.list_mismatched_outputs():
            diagnosis = Diagnoser(self._rerunner, output, self.get_value(output), fit_models).diagnose()
            causes.append(diagnosis.cause)
            self._add_diagnostics(diagnosis.diagnostics)
            result.detail = result.detail or (diagnosis.detail if needs_causes else "")
        if needs_causes:
            result.causes = list(
                dict.fromkeys([*causes, *(cause for cause in result.causes if cause == FLUSHED_SUBNORMAL)])
            )

    def locate_undefined_value(self, output: OutputIndex) -> None:
        isolated, flat_index = self._rerunner.isolate_output(output)
        for record in find_undefined_event(isolated, flat_index):
            span = isolated.instrumenter.compute_span(record.operation.node)
            self._add_diagnostics([(build_diagnostic(record, span, is_output_correct=True), span)])

    def _fit_models(self, op: str) -> list[DeviceModel]:
        """Return the models that fit the native kernel of `op` on this device."""
        case_id = f"{op}/{NATIVE}/{self._rerunner.compiled.case.target.name}/f32/specials"
        compiled = next(case for case in iter_op_cases(OPS[op]) if case.id == case_id).compile()
        fitted_names = build_result(compiled, self._device.submit(compiled)()).models
        return [model for model in MODELS if NAME_BY_MODEL[model] in fitted_names]

    def _add_diagnostics(self, diagnostics: Iterable[tuple[Diagnostic, SourceSpan]]) -> None:
        result = self._result
        for diagnostic, span in diagnostics:
            existing_keys = {(other.event, other.line, other.column, other.text) for other in result.sites}
            if (diagnostic.event, diagnostic.line, diagnostic.column, diagnostic.text) not in existing_keys:
                first_line, text = extract_listing(span)
                self._listings[compute_shader_key(text)] = text
                result.sites = [
                    *result.sites,
                    replace(diagnostic, listing=compute_shader_key(text), listing_line=first_line),
                ]
