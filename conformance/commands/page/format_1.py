"""Migrates a results file from nanproof 0.1.0 (format 1).

Format 1 records neither the page's case count nor an inputs digest that is independent of the shaders. Both are
restored from a list of that release's built-in cases.
"""

import dataclasses
import gzip
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ....reports.records import FORMULA, NATIVE, PORTABLE, USER
from ...cases.case import Case
from .plan import compute_files_checksum
from .results_schema import ResultsFile, SavedDevice, SavedReply

# Frozen. Each line holds a case id, its fingerprint and its inputs digest.
_RELEASED_CASES_FILE = Path(__file__).with_name("assets") / "cases-0.1.0.txt.gz"
_FORMULA_SCENARIOS = {("f32", "specials"), ("f16", "specials"), ("f32", "finite"), ("f32", "subnormals")}


class Digests(NamedTuple):
    fingerprint: str
    inputs: str


@cache
def load_released_cases() -> dict[str, Digests]:
    rows = map(str.split, gzip.decompress(_RELEASED_CASES_FILE.read_bytes()).decode().splitlines())
    return {case_id: Digests(*digests) for case_id, *digests in rows}


@cache
def _list_released_kernels() -> set[tuple[str, ...]]:
    return {tuple(case_id.split("/")[:3]) for case_id in load_released_cases()}


def restore_entry_point_skipping(saved: ResultsFile) -> ResultsFile:
    """Return `saved` with the 0.1.0 behavior of checking a shader's function even if the shader has an entry point."""
    files = [replace(file, skips_entry_points=True) for file in saved.plan.files]
    return replace(saved, plan=replace(saved.plan, files=files))


def restore_native_tolerance(case: Case) -> Case:
    """Return `case` with the native kernel's tolerance if its kernel is the portable one.

    In 0.1.0, portable reductions had no stricter guarantee than other kernels, so their overflows are not device
    failures.
    """
    return dataclasses.replace(case, tolerance_kernel=NATIVE) if case.kernel == PORTABLE else case


def migrate_results_file(saved: ResultsFile, cases: Sequence[Case]) -> ResultsFile:
    """Return `saved` with the fields that format 1 lacks. `cases` come from its manifest, built by this release."""
    plan = saved.plan
    replied_ids = {reply.id for device in saved.devices for reply in device.replies}
    page_cases = [case for case in cases if case.id in replied_ids or _is_released_case(case, bool(plan.files))]
    case_counts = dict(Counter(case.required_backend for case in page_cases))
    devices = [_migrate_device(device, page_cases, bool(plan.files)) for device in saved.devices]
    return replace(
        saved, plan=replace(plan, lanes=case_counts, checksum=compute_files_checksum(plan.files)), devices=devices
    )


def _is_released_case(case: Case, is_from_file: bool) -> bool:
    if not is_from_file:
        return case.id in load_released_cases()
    if case.kernel != USER:
        return (case.op, case.kernel, case.target.name) in _list_released_kernels()
    if not case.derived_scenario:
        return True
    if case.op == FORMULA:
        return (case.dtype, case.derived_scenario) in _FORMULA_SCENARIOS
    return f"{case.op}/{PORTABLE}/{case.target.name}/{case.dtype}/{case.derived_scenario}" in load_released_cases()


def _migrate_device(device: SavedDevice, cases: Sequence[Case], has_files: bool) -> SavedDevice:
    if device.facts.missing:
        device_cases = [case for case in cases if case.target.language == device.facts.language]
        return replace(device, replies=[SavedReply(case.id, "", "unsupported", "") for case in device_cases])
    if has_files:  # the embedded case files are the only record of the inputs
        return device
    return replace(device, replies=[replace(reply, inputs=_lookup_inputs_digest(reply)) for reply in device.replies])


def _lookup_inputs_digest(reply: SavedReply) -> str:
    digests = load_released_cases().get(reply.id)
    return digests.inputs if digests and digests.fingerprint == reply.fingerprint else "unknown"
