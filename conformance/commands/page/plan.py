"""The page manifest: plain data from which `nanproof judge` regenerates a page's cases and their inputs."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from math import prod
from typing import Annotated, cast

import numpy as np
from msgspec import Meta, Struct

from ....backends.browser.bundle import encode_bundle
from ....backends.browser.pages import PageContents, render_reporter_page
from ....backends.errors import InputError
from ....backends.job import Job
from ....backends.libraries.page import build_page_contents, require_page_support
from ....reports.files import GENERATED_HEADER_COMMENT
from ....reports.records import LARGE_SUITE, Scope
from ...cases.case import Case
from ...cases.library import PreparedLibraryCase
from ...suites.case_file import MAX_LENGTH, CaseFile, parse_embedded_files
from ...suites.scope import build_scope
from ...suites.select import is_case_id, select_cases
from ...suites.selection import Selection, resolve_libraries, resolve_library_flags

RESULTS_FORMAT_VERSION = 3  # format version of the results file

# These limits keep a page runnable on a phone, and bound the work that an untrusted results file can demand.
# The default suite is well below them.
MAX_CASES = 100_000
MAX_VALUES = 2**25
MAX_TERMS = 2**30


class PageManifest(Struct, frozen=True):
    nanproof: str  # the version that generated the page
    selection: Selection  # filters only; the sources are stored as `files` and `ids`
    files: list[CaseFile]
    ids: list[str]  # if not empty, the page has only these cases
    scope: Scope
    lanes: dict[str, Annotated[int, Meta(ge=1)]] = {}  # case count by language or library
    checksum: str = ""  # of `files`

    def build_cases(self) -> list[Case]:
        """Return the cases that the manifest selects in this release, which may be more than the page had.

        The manifest is untrusted, so no path in it is accessed.
        """
        texts = (text for file in self.files for text in (file.text, *file.shaders.values()))
        _check_limit(sum(map(len, texts)), 2 * MAX_LENGTH, "characters of case files and shaders")
        for file in self.files:
            parse_embedded_files(file)  # validate now; a copy is written later, too late to reject it
        for library in resolve_libraries(self.selection):
            require_page_support(library)
        cases = select_cases(replace(self.selection, sources=[], large=False), self.files)
        if ids := set(self.ids):
            cases = [case for case in cases if case.id in ids]
        return cases


def build_page_manifest(selection: Selection, files: Sequence[CaseFile]) -> tuple[PageManifest, list[Case]]:
    named_cases = select_cases(selection, files) if any(map(is_case_id, selection.sources)) else []
    for case in named_cases:
        if case.suite == LARGE_SUITE:
            raise InputError(f"{case.id} is too large for a page. Run it locally with --browser chromium.")
    libraries = [library.argument for library in resolve_libraries(selection)]  # a case id can also name a library
    fields = (
        version("nanproof"),
        replace(selection, sources=[], library=libraries),
        list(files),
        [case.id for case in named_cases],
    )
    cases = PageManifest(*fields, Scope()).build_cases()
    if not cases:
        raise InputError("this shard has none of the selected cases")
    if files:
        check_page_limits(cases)
    case_counts = dict(Counter(case.required_backend for case in cases))
    scope = build_scope(selection, files, case_counts)
    return PageManifest(*fields, scope, case_counts, compute_files_checksum(files)), cases


def render_page(manifest: PageManifest, cases: Sequence[Case], timeout: float) -> str:
    jobs, calls, labels = [], [], []
    for case in cases:
        prepared = case.prepare()
        if isinstance(prepared, PreparedLibraryCase):
            calls.append((prepared.case.library, prepared.job))
        else:
            jobs.append(cast(Job, prepared.job))
        labels.append((case.id, prepared.fingerprint, compute_inputs_digest(case)))
    contents = (
        build_page_contents(calls, resolve_library_flags(manifest.selection))
        if calls
        else PageContents(encode_bundle(jobs))
    )
    return render_reporter_page(
        contents,
        labels,
        {"nanproof_results": RESULTS_FORMAT_VERSION, "plan": manifest},
        timeout,
        GENERATED_HEADER_COMMENT,
    )


def compute_inputs_digest(case: Case) -> str:
    """Return a CRC-32 of the operands and result shapes of `case`, which are the same in every release.

    The digest excludes the shaders. Results files store it, so this algorithm is part of their format.
    """
    digest = 0
    for step_index, invocation in enumerate(case.get_invocations()):
        digest = zlib.crc32(np.array(invocation.indexing.shape, "<i8").tobytes(), digest)
        # After the first step, operand 0 is a placeholder for the previous step's output.
        for operand in invocation.operands[1:] if step_index else invocation.operands:
            digest = zlib.crc32(np.array(operand.shape, "<i8").tobytes() + operand.tobytes(), digest)
    return f"{digest:08x}"


def compute_files_checksum(files: Sequence[CaseFile]) -> str:
    texts = (text for file in files for text in (file.text, *map("".join, sorted(file.shaders.items()))))
    return f"{zlib.crc32(''.join(texts).encode()):08x}"


def check_page_limits(cases: Sequence[Case]) -> None:
    _check_limit(len(cases), MAX_CASES, "cases")
    value_count = term_count = 0
    for case in cases:
        for invocation in case.get_invocations():
            value_count += prod(invocation.indexing.shape)
            term_count += invocation.total_term_count + sum(x.size for x in invocation.operands)
        _check_limit(value_count, MAX_VALUES, "values in the results of its cases")
        _check_limit(term_count, MAX_TERMS, "terms in its cases")


def _check_limit(count: int, limit: int, description: str) -> None:
    if count > limit:
        raise InputError(f"a page may have at most {limit:,} {description}, and this one has more. Select fewer cases.")
