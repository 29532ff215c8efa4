"""Parses `--set NAME=WHAT` settings, and matches them to inputs."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np

from ...backends.errors import InputError
from ...backends.ir.arrays import Array
from ...reports.formatting import truncate_text
from ..cases.npy_files import decode_npy, encode_npy, is_npy_path
from .kernel import Pairs, UserKernel

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_SYNTAX_HELP = "a number, a list such as 1,nan,2, a range such as 0..1, unit, uv, a .npy file, or an operand of the op"


@dataclass(frozen=True, eq=False)
class Setting:
    name: str
    text: str
    kind: Literal["number", "list", "range", "unit", "uv", "array", "operand"]
    values: Array = field(default_factory=lambda: np.zeros(0))  # for a range, its two bounds

    def __str__(self) -> str:
        return f"--set {self.name}={truncate_text(self.text, 60)}"

    @property
    def is_wildcard(self) -> bool:
        return "*" in self.name

    def matches(self, name: str) -> bool:
        """Return whether this setting applies to `name`. A setting of a struct applies to all of its fields."""
        parts = name.split(".")
        prefixes = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        return any(fnmatchcase(prefix, self.name) if self.is_wildcard else prefix == self.name for prefix in prefixes)


def parse_settings(kernel: UserKernel) -> list[Setting]:
    """Return the settings of `kernel`, most specific first."""
    files = dict(kernel.files)
    for name, count in Counter(name for name, _ in kernel.set).items():
        if not re.fullmatch(r"[\w.*]{1,200}", name):
            raise InputError(f"--set takes NAME=WHAT, as in alpha=0..1 or 'light.*=0', not {name[:60]!r}")
        if count > 1:
            raise InputError(f"{name} is set twice")
    settings = [_parse_setting(name, text.strip(), files) for name, text in kernel.set]
    return sorted(settings, key=lambda setting: (setting.is_wildcard, -len(setting.name.replace("*", ""))))


def _parse_setting(name: str, text: str, files: Mapping[str, str]) -> Setting:
    if is_npy_path(text):
        if text not in files:
            raise InputError(f"the file {text} is not among the bundled files")
        return Setting(name, text, "array", decode_npy(files[text], text))
    low, is_range, high = text.partition("..")
    items = [low, high] if is_range else text.strip("[]()").removesuffix(",").split(",")
    try:
        values = np.array([_parse_number(item) for item in items])
    except (ValueError, OverflowError):
        if text.lower() in ("unit", "uv"):
            return Setting(name, text, "unit" if text.lower() == "unit" else "uv")
        if text.isidentifier():
            return Setting(name, text, "operand")
        raise InputError(f"--set {name}={truncate_text(text, 60)}: give {_SYNTAX_HELP}") from None
    if is_range and not values[0] <= values[1]:
        raise InputError(f"--set {name}={text}: a range LOW..HIGH needs LOW <= HIGH, and neither bound may be NaN")
    if is_range:
        return Setting(name, text, "range", values)
    return Setting(name, text, "list", values) if "," in text else Setting(name, text, "number", values[0, ...])


def _parse_number(text: str) -> float:
    token = text.strip().lower()
    if token in _BOOLEAN_VALUES:
        return _BOOLEAN_VALUES[token]
    if "0x" in token:
        return float.fromhex(token.removesuffix("u"))
    return float(re.sub(r"(?<=[\d.])[fhui]$", "", token))  # accept a shader literal's type suffix


def serialize_settings(settings: Mapping[str, Any]) -> tuple[Pairs, Pairs]:
    """Convert the `set` of a case file or Python call to command-line pairs, and the .npy files that they name."""
    pairs: list[tuple[str, str]] = []
    files: list[tuple[str, str]] = []
    for name, value in settings.items():
        if isinstance(value, Mapping):  # TOML parses the key `light.color` as a nested table
            nested_pairs, nested_files = serialize_settings({f"{name}.{field}": item for field, item in value.items()})
            pairs += nested_pairs
            files += nested_files
        elif isinstance(value, str | os.PathLike):
            pairs.append((name, os.fspath(value)))
        else:
            array = _to_numeric_array(name, value)
            if isinstance(value, np.ndarray) or array.ndim > 1:
                files.append((f"{name}.npy", encode_npy(array)))
                pairs.append((name, f"{name}.npy"))
            else:
                pairs.append((name, f"{','.join(map(str, array.tolist()))}," if array.ndim else str(array.item())))
    return tuple(pairs), tuple(files)


def _to_numeric_array(name: str, value: Any) -> Array:
    with suppress(ValueError):  # ragged
        array = np.asarray(value)
        if array.dtype.kind in "fiub" and array.size:
            return array
    raise InputError(f"{name} must be set to {_SYNTAX_HELP}")
