"""A case that a library computes, and its job."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...backends.codegen.layout import Target
from ...backends.errors import InputError
from ...backends.ir.arrays import Array, Dtype
from ...backends.libraries.calls import build_library_job
from ...backends.libraries.job import LibraryJob
from ...backends.libraries.names import Library
from ...backends.libraries.op_call import OpCall
from ...reports.device import Device
from ...reports.records import NOT_IN_ADAPTER, USER
from ..inputs.library_scenarios import UNIFORM_SHAPES
from ..ops.attrs import parse_axis, parse_integer_pair, parse_integers, parse_margins
from .case import Case, InvocationFactory
from .compiled import PreparedCase
from .invocation import OpInvocation

LIBRARY_RELATIVE_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False, kw_only=True)
class LibraryCase(Case):
    is_library = True

    library: Library

    @property
    def required_backend(self) -> str:
        return self.library.name

    def prepare(self) -> "PreparedLibraryCase":
        invocations = list(map(apply_library_tolerance, self.get_invocations()))
        steps = list(map(_build_step, invocations))
        job = build_library_job(self.library, steps, self.dtype, uniform_shapes=self.scenario.endswith(UNIFORM_SHAPES))
        return PreparedLibraryCase(self, invocations, job)


@dataclass(frozen=True)
class PreparedLibraryCase(PreparedCase):
    case: LibraryCase
    invocations: list[OpInvocation]
    job: LibraryJob

    @property
    def input_byte_count(self) -> int:
        return sum(len(tensor.data) for call in self.job.calls for tensor in call.inputs.values())

    @property
    def fingerprint(self) -> str:
        """The library's own shaders are left out, because a baseline must notice a change in their results."""
        digest = zlib.crc32(repr(self.job.flags).encode())
        for call in self.job.calls:
            digest = zlib.crc32(f"{call.code}{call.attrs}".encode(), digest)
            for tensor in call.inputs.values():
                digest = zlib.crc32(tensor.data, zlib.crc32(repr(tensor.shape).encode(), digest))
        return f"{digest:08x}" if self.job.calls else ""

    @property
    def first_invocation(self) -> OpInvocation:
        return self.case.get_invocations()[0]

    def describe_unsupported(self, device: Device) -> str:
        library, dtype = self.case.library, self.case.dtype
        if library.path:  # an adapter lists its ops and dtypes as the device's features
            for invocation in self.invocations:
                if invocation.op.name not in device.features:
                    return f"{NOT_IN_ADAPTER}: {library.title} has no {invocation.op.name}"
            if dtype not in device.features:
                return f"{NOT_IN_ADAPTER}: {library.title} does not list {dtype} in its `dtypes`"
        return self.job.unsupported_reason


def create_library_case(
    library: Library,
    op: str,
    dtype: Dtype,
    scenario: str,
    get_invocations: InvocationFactory,
    suite: str,
    table_number: int = 0,
) -> LibraryCase:
    target = Target(library.backend, "wgsl", is_vec4=False)  # only the name is used: the library has its own layout
    return LibraryCase(
        op,
        library.kernel,
        target,
        dtype,
        scenario,
        get_invocations,
        suite=suite,
        table_number=table_number,
        library=library,
    )


def iter_library_cases(cases: Iterable[Case], libraries: Sequence[Library]) -> Iterator[LibraryCase]:
    """Yield each distinct invocation of `cases` once for each of `libraries`, ignoring kernels and targets."""
    unique_cases = {(case.suite, case.table_number, case.op, case.dtype, case.scenario): case for case in cases}
    for case in unique_cases.values():
        if case.kernel == USER:
            raise InputError(
                f"{case.suite} has a shader of your own in case {case.table_number}, which no library can run. "
                "Move it to another file, or leave out --library."
            )
        for library in libraries:
            yield create_library_case(
                library, case.op, case.dtype, case.scenario, case.get_invocations, case.suite, case.table_number
            )


def apply_library_tolerance(invocation: OpInvocation) -> OpInvocation:
    return invocation.get_or_compute(
        LIBRARY_RELATIVE_TOLERANCE, lambda: replace(invocation, extra_relative_tolerance=LIBRARY_RELATIVE_TOLERANCE)
    )


def _build_step(invocation: OpInvocation) -> OpCall:
    op = invocation.op
    names = [f"x{index + 1}" for index in range(len(invocation.operands))] if op.variadic else op.operands
    operands: dict[str, Array] = dict(zip(names, invocation.operands, strict=True))
    operands |= {name: operands[name] != 0 for name in op.flags}
    settings = dict(zip(op.operands[op.required_operand_count :], op.scalars, strict=True))
    return OpCall(op.name, operands, settings, {name: _normalize_attr(name, invocation) for name in invocation.attrs})


def _normalize_attr(name: str, invocation: OpInvocation) -> Any:
    """Return the attr `name` in the canonical form that call tables and adapters receive, expanding short forms."""
    value, rank = invocation.attrs[name], invocation.operands[0].ndim
    match name:
        case "stride" if value is None:
            return _normalize_attr("window", invocation)
        case "window" | "stride" | "block" | "size":
            return parse_integer_pair(name, value)
        case "padding" | "crop":
            return parse_margins(name, value, rank if invocation.op.name == "pad" else 2)
        case "axes" if value is None:
            return tuple(reversed(range(rank)))
        case "axes":
            return tuple(parse_axis(axis, rank) for axis in parse_integers(name, value))
        case "shape":
            return parse_integers(name, value)
    if value is None:
        return None
    numbers = parse_integers(name, value)
    return numbers[0] if len(numbers) == 1 else numbers
