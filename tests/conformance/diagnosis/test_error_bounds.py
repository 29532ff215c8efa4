"""A mismatch is a failure only where the shading language specifies the result."""

from dataclasses import replace
from math import nan

import pytest
from support.devices import make_custom_case

from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.ir.arrays import cast_to_dtype
from nanproof.backends.ir.program import CodegenOptions
from nanproof.backends.job import Reply
from nanproof.conformance.runner.results import build_result

TRIGONOMETRIC_OPS = "sin cos tan asin acos atan sinh cosh tanh asinh atanh".split()


def compute_outcome(op, inputs, output, target):
    """Return the outcome of the native kernel of `op` when the device returns `output` for `inputs`."""
    compiled = make_custom_case(op, inputs, target, "native").compile()
    return build_result(compiled, Reply("ok", [TARGETS[target].pack(cast_to_dtype(output, "f32"))])).outcome


@pytest.mark.parametrize("target", ["wgsl-scalar", "glsl-unpacked"])
@pytest.mark.parametrize(
    ("op", "unspecified_input", "specified_input"), [("sqrt", [0], [4]), ("hypot", [0, 0], [3, 4])]
)
def test_nan_for_sqrt_of_zero_diverges_instead_of_failing(target, op, unspecified_input, specified_input):
    assert compute_outcome(op, unspecified_input, nan, target) == "diverges"
    assert compute_outcome(op, specified_input, nan, target) == "fail"


@pytest.mark.parametrize(
    ("op", "unspecified_input", "specified_input"),
    [("asin", 1, 0.5), ("asin", 0, 0.5), ("acos", -1, 0.5), ("acos", 0, 0.5), ("acosh", 1, 2)],
)
def test_wgsl_result_is_unspecified_where_its_inherited_formula_is(op, unspecified_input, specified_input):
    assert compute_outcome(op, [unspecified_input], nan, "wgsl-scalar") == "diverges"
    assert compute_outcome(op, [specified_input], nan, "wgsl-scalar") == "fail"


@pytest.mark.parametrize(
    ("op", "inputs"), [*((op, [0.5]) for op in TRIGONOMETRIC_OPS), ("acosh", [2]), ("atan2", [1, 2])]
)
def test_trigonometric_accuracy_is_required_in_wgsl_but_not_glsl(op, inputs):
    assert compute_outcome(op, inputs, nan, "glsl-unpacked") == "diverges"
    assert compute_outcome(op, inputs, nan, "wgsl-scalar") == "fail"


@pytest.mark.parametrize("op", ["exp", "exp2", "log", "log2", "rsqrt", "floor", "abs"])
def test_glsl_ops_with_specified_accuracy_fail_on_a_mismatch(op):
    assert compute_outcome(op, [2.5], nan, "glsl-unpacked") == "fail"
    assert compute_outcome(op, [2.5], 100, "glsl-unpacked") == "fail"


@pytest.mark.parametrize(("value", "expected"), [(100, "fail"), (200, "diverges")])
def test_mediump_result_above_16384_diverges_instead_of_failing(value, expected):
    case = make_custom_case("square", [[value]], "glsl-unpacked", "native", "f16")
    compiled = replace(case, codegen_options=CodegenOptions(mediump=True)).compile()
    reply = Reply("ok", [TARGETS["glsl-unpacked"].pack(cast_to_dtype([nan], "f16"))])
    assert build_result(compiled, reply).outcome == expected
