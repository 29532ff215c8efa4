"""Portable reductions are correct on outliers, extreme scales and long rows, even after reassociation."""

from dataclasses import replace
from fractions import Fraction
from math import exp, fsum, inf, log, sqrt

import numpy as np
import pytest
from fast_math import apply_fast_math
from support.devices import compute_device_output, make_custom_case, run_cases_in_batch, with_kernel
from support.stress_inputs import (
    DISTRIBUTIONS,
    OTHER_REDUCTIONS,
    ROBUST_REDUCTIONS,
    generate_stress_cases,
    generate_stress_row,
    generate_stress_rows,
)

from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.ir.arrays import cast_to_dtype
from nanproof.conformance.cases.invocation import create_invocation
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.oracle.acceptance import get_acceptance_interval


def is_within_tolerance(case):
    """Return whether every output of `case` is judged and accepted, with no allowance for flushed subnormals."""
    interval = get_acceptance_interval(case.get_invocations()[0].apply_kernel_tolerance("portable"))
    return interval.contains(compute_device_output(case).reshape(-1)).all() and not interval.excluded.any()


@pytest.mark.device
@pytest.mark.parametrize("name", ROBUST_REDUCTIONS)
def test_robust_portable_reduction_is_within_tolerance(name):
    cases = (case for seed in range(2) for case in generate_stress_cases(name, seed))
    assert [case.id for case in cases if not is_within_tolerance(case)] == []


@pytest.mark.device
@pytest.mark.parametrize("name", OTHER_REDUCTIONS)
def test_other_portable_reductions_pass(name):
    results = run_cases_in_batch(generate_stress_cases(name, 0))
    assert [(result.id, result.examples) for result in results if result.outcome != "pass"] == []


@pytest.mark.device
@pytest.mark.parametrize("name", ["mean", "layer_norm", "safe_softmax", "argmax", "attention", "top_k"])
def test_no_kernel_fails_on_stress_rows(name):
    cases = [case for kernel in OPS[name].kernels for case in generate_stress_cases(name, 1, kernel, [(257, 600)])]
    assert {result.outcome for result in run_cases_in_batch(cases)} <= {"pass", "diverges"}


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "distribution"), [("layer_norm", "almost-constant"), ("logsumexp", "confident")])
def test_maximum_length_row_is_within_tolerance(target, name, distribution):
    row = generate_stress_row(np.random.default_rng(3), distribution, 2**20, "f32")
    assert is_within_tolerance(make_custom_case(name, [row], target))


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("length", [200, 100_000])
def test_sum_keeps_small_terms_exactly(target, length):
    row = np.array([2.0**26, *np.ones(length), -(2.0**26)])
    assert compute_device_output(make_custom_case("sum", [row], target)) == length


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
def test_long_product_is_within_tolerance(target):
    assert is_within_tolerance(make_custom_case("prod", [np.full(2**20, 1.0000123)], target))


def generate_finite_rows():
    rows = cast_to_dtype(generate_stress_rows(np.random.default_rng(0), 5000, "f32", repeat_count=3), "f32")
    return rows[np.isfinite(rows).all(axis=-1)]


@pytest.mark.device
@pytest.mark.parametrize(
    "name", ["sum", "mean", "var", "layer_norm", "rms_norm", "logsumexp", "softmax", "log_softmax"]
)
def test_reduction_is_within_tolerance_after_reassociation(name):
    case = make_custom_case(name, [generate_finite_rows()], "glsl-unpacked", axis=-1)
    assert is_within_tolerance(with_kernel(case, apply_fast_math(case.compile().steps[0].program.kernel)))


@pytest.mark.device
@pytest.mark.parametrize("name", ["layer_norm", "softmax"])
def test_reassociation_without_barriers_exceeds_tolerance(name):
    case = make_custom_case(name, [generate_finite_rows()], "glsl-unpacked", axis=-1)
    kernel = apply_fast_math(case.compile().steps[0].program.kernel, keeps_barriers=False)
    assert not is_within_tolerance(with_kernel(case, kernel))


def compute_exact_reference(name, row):
    """Compute the op `name` on `row` in rational arithmetic, rounding only in the last few operations."""
    exact = list(map(Fraction, row))
    mean = sum(exact) / len(row)
    variance = sum((x - mean) ** 2 for x in exact) / len(row)
    log_total = log(fsum(exp(x - max(row)) for x in row))
    return {
        "var": lambda: [float(variance)],
        "layer_norm": lambda: [float(x - mean) / sqrt(variance + Fraction(2**-20)) for x in exact],
        "rms_norm": lambda: [x / sqrt(variance + mean**2 + Fraction(2**-20)) for x in row],
        "logsumexp": lambda: [max(row) + log_total],
        "softmax": lambda: [exp(x - max(row) - log_total) for x in row],
    }[name]()


@pytest.mark.parametrize("name", ["var", "layer_norm", "rms_norm", "logsumexp", "softmax"])
def test_reference_matches_exact_arithmetic_on_stress_rows(name):
    rng = np.random.default_rng(1)
    finite_distributions = [key for key in DISTRIBUTIONS if key not in ("masked", "special")]
    for distribution in finite_distributions * 2:
        row = cast_to_dtype(generate_stress_row(rng, distribution, 301, "f32"), "f32")
        attrs = {"epsilon": 2**-20} if OPS[name].scalars else {}
        absolute = OPS[name].tolerance.absolute * 1e-6 + 1e-300
        actual = create_invocation(OPS[name], [row], attrs, "f32").expected_f64
        np.testing.assert_allclose(
            actual, compute_exact_reference(name, row.tolist()), 1e-10, absolute, err_msg=distribution
        )


def test_attention_reference_is_softmax_over_unmasked_keys():
    rng = np.random.default_rng(2)
    q, k, v = (cast_to_dtype(rng.normal(size=shape), "f32") for shape in [(3, 4), (6, 4), (6, 2)])
    mask = cast_to_dtype([[1, 1, 0, 1, 0, 1], [0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 1, 1]], "f32")
    k[2], v[2], v[4, 0] = np.nan, np.nan, -inf
    expected = np.zeros((3, 2))
    for query, unmasked in [(0, [0, 1, 3, 5]), (2, [1, 4, 5])]:
        weights = np.exp(k[unmasked].astype(float) @ q[query] / 2)
        expected[query] = (weights[:, None] * v[unmasked]).sum(axis=0) / weights.sum()
    np.testing.assert_allclose(
        create_invocation(OPS["attention"], [q, k, v, mask], {}, "f32").expected_f64, expected.ravel()
    )


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
def test_online_attention_gives_nan_when_first_key_is_masked(target):
    case = make_custom_case("attention", [[[1]], [[1], [2]], [[10], [20]], [0, 1]], target, "online")
    assert np.isnan(compute_device_output(case)).all()
    assert compute_device_output(replace(case, kernel="portable")).tolist() == [[20]]
