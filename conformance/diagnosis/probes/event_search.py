"""Finds the events that one output depends on, by repairing events until that output changes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ....backends.ir.arrays import INT_MAX, Array
from ....backends.shader.transform.instrumenter import ShaderInstrumenter
from ....backends.shader.transform.operations import iter_operations
from ..rerunner import CaseRerunner, are_equal_or_nan
from .events import ProbeEvent
from .probed_shader import ProbeControls, ProbedShader, ProbeRecord

_DROPPED_OR_COMPARED = ProbeEvent.NAN_DROPPED | ProbeEvent.NAN_COMPARED


@lru_cache(maxsize=16)
def get_probed_shader(instrumenter: ShaderInstrumenter) -> ProbedShader:
    return ProbedShader(instrumenter, iter_operations(instrumenter))


class EventSearch:
    """Searches the output at `flat_index` of a single-launch case. `value` is that output under `controls`."""

    def __init__(self, rerunner: CaseRerunner, flat_index: int, controls: ProbeControls) -> None:
        self._rerunner, self._flat_index, self.controls = rerunner, flat_index, controls
        self._probed = get_probed_shader(rerunner.instrumenter)
        self.value = self._run_with_controls(controls)

    def _run_with_controls(self, controls: ProbeControls) -> Array:
        job = self._probed.build_job(self._rerunner.job, controls)
        return np.asarray(self._rerunner.run_and_unpack(job)[0][self._flat_index])

    def find_event_chain(self, expected: float) -> list[ProbeRecord]:
        """Return the event that best explains `self.value`, then the events that caused or suppressed that event."""
        primary = next(filter(None, map(self.find_event, self._rank_events(expected))), None)
        if not primary:
            return []
        records = [primary]
        if (
            primary.events & (ProbeEvent.NAN_GENERATED | ProbeEvent.UNDEFINED)
            and np.isnan(primary.result)
            and not np.isnan(self.value)
        ):
            records += filter(None, [self.find_event(_DROPPED_OR_COMPARED)])
        if any(np.isnan(operand).any() for operand in primary.operands):
            records += filter(None, [self.find_event(ProbeEvent.NAN_GENERATED)])
        if any(np.isinf(operand).any() for record in records for operand in record.operands):
            records += filter(None, [self.find_event(ProbeEvent.INF_GENERATED)])
        return records

    def _rank_events(self, expected: float) -> Sequence[ProbeEvent]:
        # If a maximum is computed with comparisons, inverting all of them would suppress the NaN again.
        # NAN_AS_LARGEST and NAN_AS_SMALLEST each invert only one direction.
        suppressions = (
            _DROPPED_OR_COMPARED,
            ProbeEvent.NAN_AS_LARGEST,
            ProbeEvent.NAN_AS_SMALLEST,
            ProbeEvent.NAN_TESTED,
        )
        if np.isnan(self.value):
            return ProbeEvent.NAN_GENERATED, *suppressions
        if np.isnan(expected):
            return *suppressions, ProbeEvent.UNDEFINED, ProbeEvent.INF_GENERATED, ProbeEvent.NAN_UNSELECTED
        return ProbeEvent.INF_GENERATED, ProbeEvent.NAN_GENERATED, ProbeEvent.UNDEFINED, *suppressions

    def find_event(self, watched: ProbeEvent) -> ProbeRecord | None:
        """Return the first `watched` event that leaves `self.value` unchanged when all later events are repaired."""
        probed, job, controls = self._probed, self._rerunner.job, replace(self.controls, watched=watched)

        def is_value_unchanged(invocation: int, occurrence: int) -> bool:
            value = self._run_with_controls(replace(controls, invocation=invocation, occurrence=occurrence))
            return bool(are_equal_or_nan(value, self.value))

        counts = probed.decode_counts(self._rerunner.run_raw(probed.build_count_job(job, controls))[len(job.read) :])
        invocations = np.flatnonzero(counts).tolist()
        if not invocations or is_value_unchanged(-1, 0):
            return None
        last_index = len(invocations) - 1
        invocation = invocations[
            bisect_left(invocations, True, hi=last_index, key=lambda candidate: is_value_unchanged(candidate, INT_MAX))
        ]
        occurrences = range(1, counts[invocation] + 1)
        occurrence = 1 + bisect_left(
            occurrences, True, hi=len(occurrences) - 1, key=lambda candidate: is_value_unchanged(invocation, candidate)
        )
        target_controls = replace(controls, invocation=invocation, occurrence=occurrence)
        log = self._rerunner.run_raw(probed.build_record_job(job, target_controls))[len(job.read) :]
        return probed.decode_record(log, target_controls)
