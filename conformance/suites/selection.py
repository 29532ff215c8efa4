"""The selection of cases and devices. It is built before drivers start, so it is plain data with few imports."""

import os
from dataclasses import dataclass, field

from ...backends.errors import InputError
from ...backends.libraries.names import (
    TITLES,
    Flags,
    Library,
    filter_flags,
    is_library_case,
    parse_flags,
    parse_libraries,
)


@dataclass(frozen=True)
class Selection:
    """The filters on cases and devices. An empty list selects all."""

    sources: list[str] = field(default_factory=list)  # case files, or case ids
    op: list[str] = field(default_factory=list)
    kernel: list[str] = field(default_factory=list)
    target: list[str] = field(default_factory=list)
    dtype: list[str] = field(default_factory=list)
    scenario: list[str] = field(default_factory=list)
    keyword: str = ""
    large: bool = False
    shard: str = ""
    device: list[str] = field(default_factory=list)
    browser: str | None = None
    library: list[str] = field(default_factory=list)  # if not empty, only library cases run
    library_flag: list[str] = field(default_factory=list)


def resolve_libraries(selection: Selection) -> list[Library]:
    """Return the libraries from --library, or else from the case ids. An id never loads an adapter, which is code."""
    if selection.library:
        return parse_libraries(selection.library)
    names = []
    for case_id in filter(is_library_id, selection.sources):
        _, kernel, target, _, _ = case_id.split("/")
        if kernel.lower() not in TITLES:
            raise InputError(f"{case_id} is an adapter's case. To run that code, add --library with its file")
        names.append(f"{kernel}:{target}")
    return parse_libraries(names)


def is_library_id(text: str) -> bool:
    parts = text.split("/")
    return len(parts) == 5 and is_library_case(*parts[1:3]) and not (os.path.exists(text) or text.endswith(".toml"))


def resolve_library_flags(selection: Selection) -> Flags:
    flags = parse_flags(selection.library_flag)
    for name in flags:
        if not any(name in filter_flags(library, flags) for library in resolve_libraries(selection)):
            raise InputError(f"--library-flag sets a flag of TensorFlow.js, and no selected --library accepts {name}")
    return flags
