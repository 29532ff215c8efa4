"""Each op's portable kernel is correct, and the op's built-in inputs detect an incorrect kernel."""

from collections import Counter

import numpy as np
import pytest
from support.devices import get_builtin_case, make_custom_case, run_cases_in_batch, with_kernel

from nanproof.backends.ir.tree import Expr, Function
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.ops.table.guards import INF, isnan, patch
from nanproof.conformance.suites.built_in import list_built_in_cases

pytestmark = pytest.mark.device


@pytest.fixture(scope="module")
def results():
    return run_cases_in_batch(list_built_in_cases())


def test_built_in_case_ids_are_unique(results):
    assert Counter(result.id for result in results).most_common(1)[0][1] == 1


def test_no_built_in_case_fails(results):
    assert [result.id for result in results if result.outcome not in ("pass", "diverges", "unsupported")] == []


def test_portable_kernels_diverge_only_by_flushing_subnormals(results):
    differing = [result for result in results if result.kernel == "portable" and result.outcome == "diverges"]
    assert {(result.scenario, *result.causes) for result in differing} <= {("subnormals", "flushed-subnormal")}


def test_over_90_percent_of_divergences_have_verified_cause(results):
    diverging = [result for result in results if result.outcome == "diverges"]
    assert sum("unexplained" in result.causes for result in diverging) < len(diverging) / 10


def generate_random_values(rng, count):
    """Return a mix of `count` values: ordinary, special, near 1, near the f32 limits, and of any exponent."""
    sign, mantissa = rng.choice([-1, 1], count), rng.uniform(1, 2, count)
    distributions = [
        rng.normal(size=count) * 20,
        rng.integers(-12, 12, count) / 2,
        rng.choice([0, -0.0, np.inf, -np.inf, np.nan], count),
        sign * (1 + rng.normal(size=count) * 10.0 ** -rng.integers(1, 8, count)),
        sign * mantissa * 2.0 ** rng.choice([127, 126, 125, 64, 63, -63, -125, -126], count),
        sign * mantissa * 2.0 ** rng.integers(-126, 128, count),
    ]
    return np.choose(rng.integers(len(distributions), size=count), distributions)


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.elementwise])
def test_elementwise_op_does_not_fail_on_random_values(name):
    op, rng = OPS[name], np.random.default_rng(list(name.encode()))
    inputs = [generate_random_values(rng, 4000) for _ in op.operands]
    cases = [
        make_custom_case(name, inputs, target, kernel, dtype)
        for kernel in ("native", "portable")
        for target, dtype in [("wgsl-scalar", "f32"), ("glsl-packed", "f32"), ("glsl-unpacked", "f16")]
    ]
    results = run_cases_in_batch(cases)
    assert [(result.id, result.examples) for result in results if result.outcome not in ("pass", "diverges")] == []


def make_nan_replacing_mutant(function, leaf, replacement):
    """Return a copy of `function` that reads `replacement` wherever the operand `leaf` is NaN."""
    rebuilt = {leaf: patch(leaf, isnan(leaf), replacement)}

    def rebuild_node(node):
        if node not in rebuilt:
            rebuilt[node] = Expr(node.op, node.type, [rebuild_node(arg) for arg in node.args], node.value)
        return rebuilt[node] if node.args or node is leaf else node

    return Function("mutant", function.parameters, rebuild_node(function.body))


NON_DATA_OPERANDS = {"epsilon", "nan", "posinf", "neginf", "down", "across"}  # attributes and weights


@pytest.mark.parametrize("name", OPS)
def test_special_inputs_detect_kernel_without_nan_handling(name):
    case = get_builtin_case(f"{name}/portable/wgsl-scalar/f32/specials")
    function = case.compile().steps[0].program.kernel
    leaves = [node for node in function.body.walk() if node.op in ("parameter", "term") and node.type == "float"]
    # The "own" operand is also a term of the row, and "value" of pad is an attribute.
    leaves = [
        leaf
        for leaf in leaves
        if leaf.value not in {*NON_DATA_OPERANDS, "own"} and (name, leaf.value) != ("pad", "value")
    ]
    assert leaves
    for leaf in leaves:
        # Try several replacements, because a single value may be correct, as 0 is for nansum.
        mutants = [
            with_kernel(case, make_nan_replacing_mutant(function, leaf, replacement)) for replacement in (0.0, 1.0, INF)
        ]
        detected = [result.outcome == "fail" and result.wrong > 0 for result in run_cases_in_batch(mutants)]
        assert any(detected), leaf.value


@pytest.mark.quick
@pytest.mark.parametrize("family", dict.fromkeys(op.group for op in OPS.values()))
def test_first_op_of_each_family_passes(family):
    op = next(op for op in OPS.values() if op.group == family)
    cases = [case for case in list_built_in_cases([op.name]) if (case.kernel, case.dtype) == ("portable", "f32")]
    first_scenario_cases = [case for case in cases if case.scenario == cases[0].scenario and case.op == op.name]
    assert {result.outcome for result in run_cases_in_batch(first_scenario_cases)} == {"pass"}
