"""Lists the built-in cases, grouped by op so that consecutive cases share cached inputs and references."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

from ...backends.ir.arrays import Dtype
from ...backends.libraries.names import Library
from ...reports.records import BUILT_IN_SUITE, CHAIN, LARGE_SUITE
from ..cases.case import Case, build_chain_kernels, expand_cases
from ..cases.invocation import OpInvocation, create_chain_invocations, create_invocation
from ..cases.library import LibraryCase, create_library_case, iter_library_cases
from ..inputs.chains import CHAINS, Chain
from ..inputs.library_scenarios import build_library_scenarios, iter_uniform_shape_variants
from ..inputs.scenario import Scenario
from ..ops.op import Op
from ..ops.table import OPS
from .case_file import parse_cases, read_case_file

FIELD_CASES_PATH = Path(__file__).parents[1] / "inputs" / "field.toml"


def _create_invocations(op: Op, scenario: Scenario, dtype: Dtype) -> tuple[OpInvocation, ...]:
    return (create_invocation(op, scenario.inputs(op, dtype), scenario.attrs, dtype),)


_get_small_invocations = lru_cache(maxsize=16)(_create_invocations)
_get_large_invocations = lru_cache(maxsize=1)(_create_invocations)


@lru_cache(maxsize=1)
def _get_chain_invocations(chain: Chain) -> tuple[OpInvocation, ...]:
    return create_chain_invocations(chain.build_steps("f32"), "f32")


def iter_op_cases(op: Op, *, large: bool = False) -> Iterator[Case]:
    for scenario in op.scenarios:
        if scenario.large and not large:
            continue
        suite = LARGE_SUITE if scenario.large else BUILT_IN_SUITE
        factory = _get_large_invocations if scenario.large else _get_small_invocations
        names = [name for name in op.kernels if scenario.includes_kernel(name)]
        for dtype in scenario.dtypes:
            kernels = {name: op.kernels[name] for name in names if op.kernels[name].should_run_builtin_cases(dtype)}
            yield from expand_cases(op.name, kernels, dtype, scenario, partial(factory, op, scenario, dtype), suite)


def iter_chain_cases() -> Iterator[Case]:
    for chain in CHAINS:
        get_invocations = partial(_get_chain_invocations, chain)
        yield from expand_cases(
            CHAIN, build_chain_kernels(chain.kernels), "f32", Scenario(chain.name), get_invocations, BUILT_IN_SUITE
        )


def list_built_in_cases(ops: Iterable[str] = (), *, large: bool = False) -> list[Case]:
    """List the built-in cases of `ops`, or of every op if `ops` is empty."""
    names = list(ops) or [*OPS, CHAIN]
    field_cases = parse_cases(read_case_file(FIELD_CASES_PATH), BUILT_IN_SUITE)
    cases: list[Case] = []
    for name in names:
        cases += iter_chain_cases() if name == CHAIN else iter_op_cases(OPS[name], large=large)
        cases += (case for case in field_cases if case.op == name)
    return cases


def list_library_cases(libraries: Sequence[Library], ops: Iterable[str] = (), *, large: bool = False) -> list[Case]:
    """List the cases for `libraries`. Unsupported ops get cases too, so that a report shows what a library lacks."""
    field_cases = parse_cases(read_case_file(FIELD_CASES_PATH), BUILT_IN_SUITE)
    cases: list[Case] = []
    for name in list(ops) or [*OPS, CHAIN]:
        if name == CHAIN:
            cases += iter_library_cases(iter_chain_cases(), libraries)
        else:
            cases += _iter_op_library_cases(OPS[name], libraries, large)
        cases += iter_library_cases((case for case in field_cases if case.op == name), libraries)
    return cases


def _iter_op_library_cases(op: Op, libraries: Sequence[Library], large: bool) -> Iterator[LibraryCase]:
    scenarios = build_library_scenarios(op.name, op, op.scenarios, op.elementwise)
    webgl_libraries = [library for library in libraries if library.is_tfjs_webgl]
    for scenario_group, library_group in [
        (scenarios, libraries),
        (iter_uniform_shape_variants(scenarios), webgl_libraries),
    ]:
        for scenario in scenario_group:
            suite = LARGE_SUITE if scenario.large else BUILT_IN_SUITE
            factory = _get_large_invocations if scenario.large else _get_small_invocations
            for dtype in scenario.dtypes if large or not scenario.large else ():
                get_invocations = partial(factory, op, scenario, dtype)
                yield from (
                    create_library_case(target_library, op.name, dtype, scenario.name, get_invocations, suite)
                    for target_library in library_group
                )
