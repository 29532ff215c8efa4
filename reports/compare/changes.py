"""The changes between a baseline (or an older report) and a new report."""

from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from msgspec import Struct

from ..device import Device
from ..formatting import format_mismatch_class
from ..records import ABORTED_OUTCOMES, Mismatch, Report, Result
from ..suites import is_case_file
from .baseline import Baseline, BaselineEntry, CaseKey
from .mismatches import get_mismatch_key, has_error_magnitude_changed, sort_mismatches

ChangeKind = Literal[
    "newly wrong", "no answer", "changed", "flaky", "newly right", "newly unsupported", "missing", "new", "revised"
]
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)  # most urgent first

_NOTES_BY_KIND: dict[ChangeKind, str] = {
    "no answer": "the driver hung or crashed, or the shader did not compile",
    "changed": "wrong before, and wrong in another way now",
    "flaky": "the result varied when the case was run again",
    "missing": "recorded before, but not in this run",
    "new": "not recorded before",
    "revised": "nanproof or the case file changed the inputs or shader, so the driver is not to blame",
}
_UNKNOWN_CAUSE_NOTE = "the inputs or shader changed, and the device or driver may differ too, so the cause is unknown"


class Change(Struct, frozen=True):
    kind: ChangeKind
    id: str
    suite: str
    before: BaselineEntry | None
    after: Result | None
    subject: str = ""  # the user's function, set if this id belongs to a different function in the other run

    def format_summary(self) -> str:
        """Return a summary such as `pass -> diverges (128 true as false)`."""
        if self.before and self.after and _format_outcome(self.before) == _format_outcome(self.after):
            mismatch_changes = _describe_mismatch_changes(self.before.mistakes, self.after.mistakes)
            return f"{_format_outcome(self.after)} ({'; '.join(mismatch_changes)})"
        suite_suffix = f" from {self.suite}" if self.after is None and is_case_file(self.suite) else ""
        subject_suffix = f", for {self.subject}" if self.subject else ""
        transition = f"{_format_outcome_with_mismatches(self.before)} -> {_format_outcome_with_mismatches(self.after)}"
        return f"{transition}{suite_suffix}{subject_suffix}"


class BaselineComparison(Struct, frozen=True, kw_only=True):
    device: Device
    previous_device_id: str
    drivers: tuple[str, str]  # before and after
    versions: tuple[str, str]  # of nanproof
    changes: list[Change]

    def group_by_kind(self) -> dict[ChangeKind, list[Change]]:
        groups = {kind: [change for change in self.changes if change.kind == kind] for kind in CHANGE_KINDS}
        return {kind: group for kind, group in groups.items() if group}

    def format_counts(self) -> str:
        return ", ".join(f"{len(group):,} {kind}" for kind, group in self.group_by_kind().items()) or "no changes"

    def get_note(self, kind: ChangeKind) -> str:
        """Return the explanation of `kind`, or "". A driver is ruled out only if it and the device are unchanged."""
        old_driver, driver = map(str.strip, self.drivers)
        is_same_driver = driver and old_driver == driver and self.previous_device_id == self.device.id
        return _UNKNOWN_CAUSE_NOTE if kind == "revised" and not is_same_driver else _NOTES_BY_KIND.get(kind, "")

    def describe_versions(self) -> list[str]:
        """Return a line on the driver versions of the two runs, and one on the nanproof versions if they differ."""
        (old_driver, driver), (old_version, version) = self.drivers, self.versions
        is_same_driver = old_driver.strip() == driver.strip()
        lines = [f"driver: {driver} (unchanged)" if is_same_driver else f"driver: {old_driver} -> {driver}"]
        if old_version != version:
            lines.append(f"nanproof: {old_version} -> {version}")
        return lines


def compare_with_baseline(baseline: Baseline, report: Report, missing_keys: Iterable[CaseKey]) -> BaselineComparison:
    changes = [Change("missing", key.id, key.suite, baseline.entries[key], None) for key in missing_keys]
    for result in report.results:
        entry = baseline.find_entry(result)
        if entry is None or not entry.matches_result(result):
            changes.append(Change(_classify_change(entry, result), result.id, result.suite, entry, result))
    return BaselineComparison(
        device=report.device,
        previous_device_id=baseline.device_id,
        drivers=(baseline.driver, report.device.driver),
        versions=(baseline.nanproof_version, report.nanproof),
        changes=sorted(changes, key=lambda change: (change.id, change.suite)),
    )


def _classify_change(entry: BaselineEntry | None, result: Result) -> ChangeKind:
    if result.flaky and not (entry and entry.flaky):
        return "flaky"
    if entry is None:
        return "new"
    if result.outcome == "unsupported":
        return "newly unsupported"
    if result.outcome in ABORTED_OUTCOMES or result.is_rejected:
        return "no answer"
    # A case that did not run may have no fingerprint.
    if entry.fingerprint and result.fingerprint and entry.fingerprint != result.fingerprint:
        return "revised"
    if result.outcome == "pass":
        return "newly right"
    return "changed" if entry.mistakes else "newly wrong"


def _format_outcome(record: BaselineEntry | Result | None) -> str:
    if record is None:
        return "absent"
    return f"flaky {record.outcome}" if record.flaky else record.outcome


def _format_outcome_with_mismatches(record: BaselineEntry | Result | None) -> str:
    mismatches = sort_mismatches(record.mistakes) if record else []
    mismatch_summary = ", ".join(f"{mismatch.count:,} {format_mismatch_class(mismatch)}" for mismatch in mismatches)
    return f"{_format_outcome(record)} ({mismatch_summary})" if mismatch_summary else _format_outcome(record)


def _describe_mismatch_changes(before: list[Mismatch], after: list[Mismatch]) -> Iterator[str]:
    """Yield a description of each mismatch class that differs between `before` and `after`."""
    old_by_class = {format_mismatch_class(mismatch): mismatch for mismatch in before}
    new_by_class = {format_mismatch_class(mismatch): mismatch for mismatch in after}
    for mismatch_class in sorted(old_by_class.keys() | new_by_class.keys()):
        old, new = old_by_class.get(mismatch_class), new_by_class.get(mismatch_class)
        if not old or not new or old.count != new.count:
            yield f"{mismatch_class}: {old.count if old else 0:,} -> {new.count if new else 0:,}"
        elif get_mismatch_key(old) != get_mismatch_key(new):
            yield f"{mismatch_class}: at other positions"
        elif has_error_magnitude_changed(old, new):
            yield f"{mismatch_class}: largest error {old.error:g} -> {new.error:g}"
