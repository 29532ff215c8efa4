"""The errors that a user can act on. Each message names the cause and the fix, and is shown with no traceback."""

import difflib
from collections.abc import Iterable

_MAX_LISTED_NAMES = 20


class InputError(Exception):
    """An invalid argument or input file."""


class DeviceError(Exception):
    """No suitable device is available."""


def create_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> InputError:
    names = sorted(set(known_names))
    close_matches = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0.65)
    if close_matches:
        return InputError(f"unknown {kind} {name!r}. Did you mean {' or '.join(close_matches)}?")
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[:_MAX_LISTED_NAMES], "…"]
    return InputError(f"unknown {kind} {name!r}. Choose from: {', '.join(names) or 'none'}.")
