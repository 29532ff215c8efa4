"""Builds the `Scope` that a report records: the cases that a selection is meant to cover."""

import zlib
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from ...reports.filters import Filters
from ...reports.formatting import API_NAMES
from ...reports.records import BUILT_IN_SUITE, LARGE_SUITE, Scope
from ...reports.suites import has_known_path
from .case_file import CaseFile
from .select import build_filters, require_valid_shard
from .selection import Selection, resolve_libraries


def build_scope(selection: Selection, files: Sequence[CaseFile], languages: Collection[str]) -> Scope:
    """Return the scope of `selection`. `languages` are the languages in which it has cases."""
    suites = [file.name for file in files] or ([BUILT_IN_SUITE, LARGE_SUITE] if selection.large else [BUILT_IN_SUITE])
    filters = build_filters(selection, suites)
    is_unfiltered = filters == Filters(suites=suites)
    return Scope(
        suites=suites if is_unfiltered else [],
        filters=None if is_unfiltered else filters,
        empty_languages=[
            language for language in _list_requested_languages(selection, filters) if language not in languages
        ],
        shard=require_valid_shard(selection.shard),
        selection=_hash_selection(files, filters, selection) if selection.shard else "",
    )


def _list_requested_languages(selection: Selection, filters: Filters) -> list[str]:
    """List the languages that `filters` request, or none if case ids, libraries or APIs in --device narrow the run."""
    selects_apis = selection.device and all(any(api in text.lower() for api in API_NAMES) for text in selection.device)
    if filters.ids or selects_apis or selection.library:
        return []
    return sorted({target.lower().partition("-")[0] for target in filters.target} or {"wgsl", "glsl"})


def _hash_selection(files: Sequence[CaseFile], filters: Filters, selection: Selection) -> str:
    # A file's directory may differ between the shards' machines. Editing a file between shards changes the hash.
    names = [file.name if has_known_path(file.name) else PurePosixPath(file.name).name for file in files]
    hashed_lists = [names, filters.ids, filters.op, filters.kernel, filters.target, filters.dtype, filters.scenario]
    hashed_lists += [[file.text, *file.shaders.values()] for file in sorted(files, key=lambda file: file.text)]
    if libraries := resolve_libraries(selection):
        hashed_lists += [[library.name for library in libraries], selection.library_flag]
    return f"{zlib.crc32(repr([*map(sorted, hashed_lists), filters.keyword, selection.large]).encode()):08x}"
