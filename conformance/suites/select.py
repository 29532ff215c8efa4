"""Resolves the selection flags to cases. The flags have the same meaning in every command."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...backends.codegen.layout import TARGETS
from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import NUMPY_TYPES
from ...backends.libraries.names import Library
from ...reports.filters import Filters
from ...reports.records import CHAIN, compute_shard_index
from ...reports.shards import parse_shard
from ..cases.case import Case
from ..cases.library import iter_library_cases
from ..ops.table import OPS
from .built_in import list_built_in_cases, list_library_cases
from .case_file import CaseFile, parse_cases, read_case_file
from .selection import Selection, is_library_id, resolve_libraries, resolve_library_flags


def is_case_id(text: str) -> bool:
    parts = text.split("/")
    return (len(parts) == 5 and parts[2].lower() in TARGETS and not os.path.exists(text)) or is_library_id(text)


def list_case_paths(selection: Selection) -> list[Path]:
    return list(dict.fromkeys(Path(source) for source in selection.sources if not is_case_id(source)))


def read_case_files(selection: Selection) -> list[CaseFile]:
    paths = list_case_paths(selection)
    for path in paths:
        if str(path) in OPS and not path.exists():
            raise InputError(f"{path} is not a file. To select that op, write --op {path}")
    return [read_case_file(path) for path in paths]


def select_cases(selection: Selection, files: Sequence[CaseFile] | None = None) -> list[Case]:
    """Return the selected cases, which are empty only for an empty shard. `files` replaces reading the case files."""
    files = read_case_files(selection) if files is None else files
    filters = build_filters(selection, [])
    ids, ops = filters.ids, [name.lower() for name in selection.op]
    libraries = _validate_libraries(selection, ids)
    if files:
        cases = [case for file in files for case in parse_cases(file)]
        if libraries:
            cases = list(iter_library_cases(cases, libraries))
        for case_id, count in Counter(case.id for case in cases).most_common(1):
            if count > 1:
                op, *_, name = case_id.split("/")
                raise InputError(f"two {op} cases are named {name!r}: give each its own name")
    else:
        op_names = dict.fromkeys(ops or (case_id.split("/")[0].lower() for case_id in ids))
        for name in op_names.keys() - {*OPS, CHAIN}:
            raise create_unknown_name_error("op", name, [*OPS, CHAIN])
        large = selection.large or bool(ids)
        cases = (
            list_library_cases(libraries, op_names, large=large)
            if libraries
            else list_built_in_cases(op_names, large=large)
        )

    selected = _select_by_ids(cases, ids) if ids else cases
    _validate_filter_names(selection, cases, libraries)
    matches_id = filters.build_id_predicate()
    selected = [case for case in selected if matches_id(case.id)]
    if not selected:
        raise InputError("no case matches all of these filters together: remove a filter")
    for library in libraries:
        if not any(case.required_backend == library.name for case in selected):
            raise InputError(
                f"the other filters leave no case for --library {library.argument}: remove that flag or the filters"
            )
    return filter_by_shard(selected, selection.shard)


def _validate_libraries(selection: Selection, ids: Sequence[str]) -> list[Library]:
    libraries = resolve_libraries(selection)
    resolve_library_flags(selection)  # so that every command rejects an invalid --library-flag
    for case_id in ids if libraries else ():
        if not is_library_id(case_id):
            raise InputError(f"{case_id} is not a library's case, and a run with libraries takes only library cases")
    return libraries


def filter_by_shard(cases: list[Case], shard_text: str) -> list[Case]:
    shard = require_valid_shard(shard_text)
    return [case for case in cases if compute_shard_index(case.id, shard[1]) == shard[0]] if shard else cases


def build_filters(selection: Selection, suites: list[str]) -> Filters:
    try:
        return Filters(
            suites=suites,
            ids=list(filter(is_case_id, selection.sources)),
            op=selection.op,
            kernel=selection.kernel,
            target=selection.target,
            dtype=selection.dtype,
            scenario=selection.scenario,
            keyword=selection.keyword,
        )
    except ValueError as error:
        raise InputError(str(error)) from None


def _validate_filter_names(selection: Selection, cases: Sequence[Case], libraries: Sequence[Library]) -> None:
    targets = {library.backend for library in libraries} or {*TARGETS, "wgsl", "glsl"}
    qualifier = " among the selected ops" if selection.op else ""
    filter_specs: list[tuple[str, list[str], set[str]]] = [
        ("op", selection.op, {case.op for case in cases}),
        (f"kernel{qualifier}", selection.kernel, {case.kernel for case in cases}),
        ("target", selection.target, targets),
        ("dtype", selection.dtype, set(NUMPY_TYPES)),
        (f"scenario{qualifier}", selection.scenario, {case.scenario for case in cases}),
    ]
    for kind, requested_names, known_names in filter_specs:
        for name in requested_names:
            if name.lower() not in {known_name.lower() for known_name in known_names}:
                raise create_unknown_name_error(kind, name, known_names)


def _select_by_ids(cases: Sequence[Case], ids: Sequence[str]) -> list[Case]:
    cases_by_id = {case.id.lower(): case for case in cases} | {case.id: case for case in cases}
    matches = [cases_by_id.get(case_id) or cases_by_id.get(case_id.lower()) for case_id in ids]
    for case_id, case in zip(ids, matches, strict=True):
        if case is None:
            raise create_unknown_name_error("case", case_id, (case.id for case in cases))
    return [case for case in dict.fromkeys(matches) if case]


def require_valid_shard(text: str) -> tuple[int, int] | None:
    shard = parse_shard(text)
    if text and not shard:
        raise InputError(f"--shard must be I/N with I from 1 to N, such as 2/3, not {text!r}")
    return shard
