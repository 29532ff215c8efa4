"""Equivalence of the mismatches of two results."""

from collections.abc import Iterable

from ..records import Mismatch

_ERROR_RATIO_THRESHOLD = 9.99  # just under 10, because 0.011 / 0.0011 rounds to less than 10


def get_mismatch_key(mismatch: Mismatch) -> tuple[str, str, int, str]:
    """Return the fields of `mismatch` except `error`, which varies with rounding noise."""
    return mismatch.expected, mismatch.actual, mismatch.count, mismatch.where


def sort_mismatches(mismatches: Iterable[Mismatch]) -> list[Mismatch]:
    return sorted(mismatches, key=get_mismatch_key)


def has_error_magnitude_changed(old: Mismatch, new: Mismatch) -> bool:
    """Return whether `error` grew or shrank tenfold. Schema 1 files do not record it."""
    if old.error is None or new.error is None:
        return False
    smaller, larger = sorted([old.error, new.error])
    return larger > smaller * _ERROR_RATIO_THRESHOLD


def are_mismatches_equivalent(old: Iterable[Mismatch], new: Iterable[Mismatch]) -> bool:
    old, new = sort_mismatches(old), sort_mismatches(new)
    return list(map(get_mismatch_key, old)) == list(map(get_mismatch_key, new)) and not any(
        map(has_error_magnitude_changed, old, new)
    )
