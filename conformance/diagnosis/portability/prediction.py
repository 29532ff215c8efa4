"""Emulates each known device's quirks on a user's kernel that passes on the current device."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ....backends.ir.arrays import Array
from ....backends.shader.frontend.syntax import Node
from ....reports.records import KERNEL_LOGIC_ERROR, PortabilityWarning
from ...cases.invocation import OpInvocation
from ...oracle.comparison import compare_elementwise
from ..rerunner import CaseRerunner, OutputIndex, are_equal_or_nan
from .device_profiles import DeviceProfile, load_device_profiles
from .emulation import DeviceQuirk, EmulationShader, get_emulation_shader

_MAX_CAUSES_PER_DEVICE = 4


def predict_device_failures(rerunner: CaseRerunner, original_values: Sequence[Array]) -> list[PortabilityWarning]:
    """Return the failures predicted on other devices. `original_values` are the current device's outputs."""
    current_device = rerunner.device
    other_profiles = [
        candidate
        for candidate in load_device_profiles()
        if candidate.language == current_device.language and not candidate.matches_device(current_device)
    ]
    quirks = dict.fromkeys(quirk for candidate in other_profiles for quirk in candidate.quirks)
    emulator = _DeviceEmulator(rerunner, get_emulation_shader(rerunner.instrumenter, tuple(quirks)), original_values)
    if not emulator.shader.sites:
        return []
    failures_by_location: dict[tuple[str, str, int], list[_PredictedFailure]] = defaultdict(list)
    for failure in (failure for profile in other_profiles for failure in emulator.iter_failures(profile)):
        failures_by_location[failure.cause, failure.file, failure.line].append(failure)
    return [_build_portability_warning(rerunner, failures) for failures in failures_by_location.values()]


class _PredictedFailure(NamedTuple):
    cause: str
    file: str
    line: int
    device: str
    values: list[Array]  # by launch
    mismatch_masks: list[Array]


def _build_portability_warning(rerunner: CaseRerunner, failures: Sequence[_PredictedFailure]) -> PortabilityWarning:
    """Merge `failures` into one warning, preferring an example input that fails on all their devices."""
    first = failures[0]
    common_masks = [
        np.logical_and.reduce(masks) for masks in zip(*(failure.mismatch_masks for failure in failures), strict=True)
    ]
    output = rerunner.select_simplest_output(
        common_masks if any(mask.any() for mask in common_masks) else first.mismatch_masks
    )
    devices = list(dict.fromkeys(failure.device for failure in failures))
    example = rerunner.build_example(output, first.values)
    return PortabilityWarning(cause=first.cause, file=first.file, line=first.line, devices=devices, example=example)


def find_first_affected_site(shader: EmulationShader, has_changed: Callable[[int], bool]) -> Node:
    """Binary-search for the first site whose index, used as the last enabled site, satisfies `has_changed`."""
    return shader.sites[bisect_left(range(len(shader.sites) - 1), True, key=has_changed)]


class _DeviceEmulator:
    def __init__(self, rerunner: CaseRerunner, shader: EmulationShader, original_values: Sequence[Array]) -> None:
        self._rerunner, self.shader, self._original_values = rerunner, shader, original_values
        self._run_cached = cache(self._run)

    def _run(self, quirks: frozenset[DeviceQuirk], last_site: int) -> tuple[list[Array], list[Array]]:
        """Return the output values and the mismatch mask of each launch."""
        values = self._rerunner.run_and_unpack(self.shader.build_job(self._rerunner.job, quirks, last_site))
        return values, list(map(_find_new_mismatches, self._rerunner.invocations, values, self._original_values))

    def _find_mismatches(self, quirks: Collection[DeviceQuirk], last_site: int | None = None) -> list[Array]:
        return self._run_cached(frozenset(quirks), len(self.shader.sites) if last_site is None else last_site)[1]

    def iter_failures(self, profile: DeviceProfile) -> Iterator[_PredictedFailure]:
        quirks = [quirk for quirk in self.shader.quirks if quirk in profile.quirks]
        remaining = self._find_mismatches(quirks)
        if profile.reported_in:  # only its reported quirks are known, so ignore mismatches that occur without them
            remaining = _subtract_masks(remaining, self._find_mismatches([]))
        for _ in range(_MAX_CAUSES_PER_DEVICE):
            if not any(mask.any() for mask in remaining):
                return
            output = self._rerunner.select_simplest_output(remaining)
            required_quirks = self._minimize_quirks(quirks, output)
            yield self._build_failure(profile, required_quirks, output, remaining)
            remaining = _subtract_masks(remaining, self._find_mismatches(required_quirks))

    def _minimize_quirks(self, quirks: Sequence[DeviceQuirk], output: OutputIndex) -> list[DeviceQuirk]:
        required = list(quirks)
        for quirk in sorted(quirks, key=lambda candidate: bool(candidate.models)):
            other_quirks = [candidate for candidate in required if candidate is not quirk]
            if self._find_mismatches(other_quirks)[output.launch_index][output.flat_index]:
                required = other_quirks
        return required

    def _build_failure(
        self, profile: DeviceProfile, quirks: Sequence[DeviceQuirk], output: OutputIndex, remaining: list[Array]
    ) -> _PredictedFailure:
        """Locate the failure of `output`. With no `quirks`, the kernel passes only due to this device's compiler."""
        site = self.shader.sites[-1]
        if quirks:
            site = find_first_affected_site(
                self.shader,
                lambda last_site: bool(
                    self._find_mismatches(quirks, last_site)[output.launch_index][output.flat_index]
                ),
            )
        span = self.shader.instrumenter.compute_span(site)
        cause = next((quirk.cause for quirk in reversed(quirks) if quirk.models), KERNEL_LOGIC_ERROR)
        values, mismatch_masks = self._run_cached(frozenset(quirks), len(self.shader.sites))
        line = span.source.locate_offset(span.start)[0]
        return _PredictedFailure(
            cause, span.source.name, line, profile.label, values, list(map(np.logical_and, mismatch_masks, remaining))
        )


def _find_new_mismatches(invocation: OpInvocation, values: Array, original_values: Array) -> Array:
    differs = ~are_equal_or_nan(values, original_values)
    return differs & compare_elementwise(invocation, values).mismatched if differs.any() else differs


def _subtract_masks(masks: Sequence[Array], excluded_masks: Sequence[Array]) -> list[Array]:
    return [np.asarray(mask & ~excluded) for mask, excluded in zip(masks, excluded_masks, strict=True)]
