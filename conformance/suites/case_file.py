"""Reads case files. The format is TOML, because it has `nan` and `inf`."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import Dtype
from ...backends.ir.program import MAX_RANK
from ...reports.records import CHAIN, NATIVE, PORTABLE
from ...reports.suites import derive_suite_name
from ..cases.case import Case, build_chain_kernels, expand_cases
from ..cases.invocation import create_chain_invocations
from ..cases.npy_files import decode_npy, is_npy_path
from ..cases.text_files import read_text
from ..inputs.chains import Step
from ..inputs.scenario import Scenario
from ..ops.table import find_op
from ..shaders.bindings import MissingInputsError
from ..shaders.fields import KernelFields
from ..shaders.files import IncludeResolver
from ..shaders.user_inputs import attach_expect, build_cases_from_inputs, build_step, parse_dtype

MAX_LENGTH = 8 * 2**20
MAX_CASES = 10_000
MAX_STEPS = 64
_NAME_PATTERN = re.compile(r"[^/\x00-\x1f\x7f]{1,100}")


class StepSpec(msgspec.Struct, forbid_unknown_fields=True):
    op: str
    inputs: list[Any] = []
    attrs: dict[str, Any] = {}


class CaseSpec(KernelFields, kw_only=True):
    name: str
    inputs: list[Any] = msgspec.field(default_factory=list)
    attrs: dict[str, Any] = msgspec.field(default_factory=dict)
    expect: Any = None
    dtype: str | None = None
    steps: list[StepSpec] | None = None


class CaseFile(msgspec.Struct, frozen=True):
    """A case file as plain data, with everything that another machine needs to build the same cases."""

    name: str  # the suite name, derived from the file's path
    text: str
    shaders: dict[str, str] = {}  # referenced and included files by path; .npy files are in base64
    skips_entry_points: bool = False
    allows_undefined_macros: bool = False


class _EmbeddedFile(msgspec.Struct, forbid_unknown_fields=True):
    """A [[file]] table, whose `text` is used instead of the file at `path`."""

    path: str
    text: str


def read_case_file(path: Path) -> CaseFile:
    file = CaseFile(derive_suite_name(path), read_text(path, MAX_LENGTH))
    include_resolver = IncludeResolver(path.parent, parse_embedded_files(file), trusted=False)
    for table_number, table in enumerate(_parse_document(file.name, file.text)["case"], 1):
        with _annotate_errors(file, table, table_number):
            spec = _parse_spec(table)
            if spec.has_kernel:
                include_resolver.read_kernel_files(spec.build_kernel(spec.name))
            for value in (spec.expect, *(operand for step in (spec, *(spec.steps or ())) for operand in step.inputs)):
                include_resolver.read_array_file(value)
    return CaseFile(file.name, file.text, include_resolver.files)


def parse_cases(file: CaseFile, suite: str | None = None) -> list[Case]:
    cases: list[Case] = []
    for table_number, table in enumerate(_parse_document(file.name, file.text)["case"], 1):
        with _annotate_errors(file, table, table_number):
            spec = _parse_spec(table)
            _load_arrays(spec, file.shaders)
            default_scenario = "" if spec.inputs or spec.steps else "specials"
            for case in _build_cases(spec, file, suite or file.name):
                derived_scenario = case.scenario.removeprefix(spec.name).removeprefix(".") or default_scenario
                cases.append(replace(case, table_number=table_number, derived_scenario=derived_scenario))
    return cases


def parse_embedded_files(file: CaseFile) -> dict[str, str]:
    try:
        files = msgspec.convert(_parse_document(file.name, file.text).get("file", []), list[_EmbeddedFile])
    except msgspec.ValidationError as error:
        raise InputError(f"{file.name}: each [[file]] must have a path and a text: {error}") from None
    return {embedded.path: embedded.text for embedded in files}


@contextmanager
def _annotate_errors(file: CaseFile, table: Any, table_number: int) -> Iterator[None]:
    """Prefix any InputError with the file name and the case's name or number."""
    try:
        yield
    except InputError as error:
        name = table.get("name") if isinstance(table, dict) else None
        case_label = repr(name[:100]) if isinstance(name, str) else table_number
        cause = error.to_field_error() if isinstance(error, MissingInputsError) else error
        raise InputError(f"{file.name}, case {case_label}: {cause}") from None


@lru_cache(maxsize=4)
def _parse_document(name: str, text: str) -> dict[str, Any]:
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        misspelled = re.search(r"\b(NaN|Inf\w*|True|False)\b", text)
        hint = " TOML spells them nan, inf, true and false." if misspelled else ""
        if position := re.search(r"at line (\d+), column (\d+)", str(error)):
            line, start = text.split("\n")[int(position[1]) - 1], max(0, int(position[2]) - 40)
            hint += f" It reads {line[start : start + 80]!r}"
        raise InputError(f"{name} is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise InputError(f"{name} nests lists deeper than the limit of {MAX_RANK} axes") from None
    tables, unknown_keys = document.get("case"), [key for key in document if key not in ("case", "file")]
    if unknown_keys or not isinstance(tables, list) or not tables:
        unknown_key_hint = f", not {unknown_keys[0][:100]!r}" if unknown_keys else ""
        raise InputError(f"{name} must hold cases, each under the heading [[case]]{unknown_key_hint}")
    if len(tables) > MAX_CASES:
        raise InputError(f"{name} has {len(tables):,} cases, and the limit is {MAX_CASES:,}")
    return document


def _parse_spec(table: Any) -> CaseSpec:
    keys = table.keys() if isinstance(table, dict) else []
    for key in keys:
        if key not in CaseSpec.__struct_fields__:
            raise create_unknown_name_error("field", key, CaseSpec.__struct_fields__)
    try:
        spec = msgspec.convert(table, CaseSpec)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("$.", "")) from None
    spec.name = spec.name.strip()
    if not _NAME_PATTERN.fullmatch(spec.name):
        raise InputError("the name must have 1 to 100 characters, and no / or control character")
    return spec


def _build_cases(spec: CaseSpec, file: CaseFile, suite: str) -> list[Case]:
    if spec.has_kernel:
        return _build_user_kernel_cases(spec, file, suite)
    dtype = parse_dtype(spec.dtype or "f32")
    invocations = attach_expect(create_chain_invocations(_build_steps(spec, dtype), dtype), spec.expect)
    op = invocations[0].op
    name, kernels = (CHAIN, build_chain_kernels([NATIVE, PORTABLE])) if spec.steps else (op.name, op.kernels)
    return list(expand_cases(name, kernels, dtype, Scenario(spec.name), lambda: invocations, suite))


def _build_user_kernel_cases(spec: CaseSpec, file: CaseFile, suite: str) -> list[Case]:
    if spec.steps is not None:
        raise InputError("a kernel of your own takes op or numpy, and cannot be a chain of steps")
    kernel = spec.build_kernel(spec.name)
    files = (*file.shaders.items(), *kernel.files)
    kernel = msgspec.structs.replace(
        kernel,
        files=files,
        skips_entry_points=file.skips_entry_points,
        allows_undefined_macros=file.allows_undefined_macros,
    )
    return build_cases_from_inputs(kernel, suite, spec.inputs, spec.attrs, spec.dtype, spec.expect)


def _load_arrays(spec: CaseSpec, files: Mapping[str, str]) -> None:
    """Replace each .npy path in `spec` with the array decoded from `files`."""

    def load_array(value: Any) -> Any:
        if not is_npy_path(value):
            return value
        if value not in files:
            raise InputError(f"the array file {value} is not bundled with the case file")
        return decode_npy(files[value], value)

    spec.expect = load_array(spec.expect)
    for step in (spec, *(spec.steps or ())):
        step.inputs = list(map(load_array, step.inputs))


def _build_steps(spec: CaseSpec, dtype: Dtype) -> list[Step]:
    if (spec.op is None) == (not spec.steps):
        raise InputError("give either op or steps")
    if spec.op is not None:
        return [build_step(find_op(spec.op), spec.inputs, spec.attrs, dtype)]
    assert spec.steps
    if spec.attrs:
        raise InputError("in a chain, attrs belong to a step")
    if len(spec.steps) > MAX_STEPS:
        raise InputError(f"the chain has {len(spec.steps):,} steps, and the limit is {MAX_STEPS}")
    first, *later_steps = spec.steps
    return [
        build_step(find_op(first.op), spec.inputs + first.inputs, first.attrs, dtype),
        *(build_step(find_op(step.op), step.inputs, step.attrs, dtype, operand_offset=1) for step in later_steps),
    ]
