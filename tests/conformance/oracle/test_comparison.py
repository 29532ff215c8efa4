"""The oracle detects broken kernels on real drivers, and classifies synthetic outputs correctly."""

import re
from math import inf, nan

import numpy as np
import pytest
from support.devices import get_builtin_case, make_custom_case, run_single_case, run_with_shader_edit, with_kernel

from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.errors import InputError
from nanproof.backends.ir import builtins as gpu
from nanproof.backends.ir.arrays import cast_to_dtype
from nanproof.backends.job import Reply
from nanproof.conformance.cases.invocation import create_invocation
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.ops.table.activations import relu
from nanproof.conformance.ops.table.guards import INF, NAN, isnan, patch
from nanproof.conformance.oracle.result import compare_output
from nanproof.conformance.runner.results import build_result
from nanproof.conformance.suites.case_file import CaseFile, parse_cases

parametrize_targets = pytest.mark.parametrize("target", TARGETS)


@pytest.mark.device
@parametrize_targets
@pytest.mark.parametrize(
    ("body", "expected_classes"),
    [
        pytest.param(lambda a: patch(relu(a), isnan(a), 0.0), ("nan", "0"), id="drops-nan"),
        pytest.param(lambda a: patch(relu(a), a == 7.0, NAN), ("+finite", "nan"), id="makes-nan"),
        pytest.param(lambda a: patch(relu(a), isnan(a), INF), ("nan", "+inf"), id="inf-for-nan"),
        pytest.param(lambda a: patch(relu(a), a == 3.0, 3.000001), ("+finite", "+finite"), id="inexact"),
        pytest.param(lambda a: patch(relu(a), gpu.bits(a) == 0x7F800001, 0.0), ("nan", "0"), id="drops-signalling"),
    ],
)
def test_broken_portable_kernel_fails(target, body, expected_classes):
    result = run_single_case(with_kernel(get_builtin_case(f"relu/portable/{target}/f32/specials"), body))
    assert result.outcome == "fail"
    assert expected_classes in {(mismatch.expected, mismatch.actual) for mismatch in result.mistakes}


@pytest.mark.device
@parametrize_targets
@pytest.mark.parametrize("kernel", ["native", "portable"])
def test_shader_that_writes_no_output_fails(target, kernel):
    def remove_writes(shader):
        return shader.replace("if (slot <", "if (slot < 0 && slot <").replace("  color =", "  discard;\n  color =")

    result = run_with_shader_edit(get_builtin_case(f"sin/{kernel}/{target}/f32/specials"), remove_writes)
    assert (result.outcome, result.wrong) == ("fail", result.checked)
    assert "unwritten" in result.detail


@pytest.mark.device
@pytest.mark.parametrize("sentinel", [12344.567, -12344.567])
def test_unwritten_output_is_detected_when_input_equals_sentinel(sentinel):
    case = make_custom_case("identity", [[sentinel]], "glsl-unpacked")
    assert run_single_case(case).outcome == "pass"
    result = run_with_shader_edit(case, lambda shader: shader.replace("  color =", "  discard;\n  color ="))
    assert result.outcome == "fail"


@pytest.mark.device
@pytest.mark.parametrize("target", ["wgsl-vec4", "glsl-packed"])
@pytest.mark.parametrize("swizzle", ["yxzw", "zyxw", "xywz", "xwzy"])
def test_swapped_vector_components_fail(target, swizzle):
    def swap_components(shader):
        return re.sub(r"= answer;", f"= answer.{swizzle};", shader)

    case = get_builtin_case(f"relu/portable/{target}/f32/specials")
    assert run_with_shader_edit(case, swap_components).outcome == "fail"


@pytest.mark.device
@parametrize_targets
def test_compile_error_fails(target):
    result = run_with_shader_edit(
        get_builtin_case(f"relu/native/{target}/f32/specials"), lambda shader: shader.replace("max(", "mux(")
    )
    assert result.outcome == "fail"
    assert "mux" in result.detail


@pytest.mark.device
def test_compile_error_in_forbidden_idiom_is_unsupported():
    result = run_with_shader_edit(
        get_builtin_case("sign/nan_constant/wgsl-scalar/f32/specials"), lambda shader: shader + "!"
    )
    assert (result.outcome, result.forbidden) == ("unsupported", True)


@pytest.mark.device
@parametrize_targets
@pytest.mark.parametrize(
    ("op", "original", "miscompiled"),
    [("add", "a + b", "a + b * 1.01"), ("exp", "exp(a)", "exp(a) * 1.01"), ("abs", "abs(a)", "sqrt(a)")],
)
def test_spec_violation_fails_native_kernel(target, op, original, miscompiled):
    result = run_with_shader_edit(
        get_builtin_case(f"{op}/native/{target}/f32/finite"), lambda shader: shader.replace(original, miscompiled)
    )
    assert (result.outcome, result.causes) == ("fail", ["unexplained"])
    assert "forbids" in result.detail


def evaluate_output(op, inputs, output, kernel="portable", dtype="f32", target="wgsl-scalar", **attrs):
    """Return the result of a case of `op` as if the device had returned `output`."""
    compiled = make_custom_case(op, inputs, target, kernel, dtype, **attrs).compile()
    stored = cast_to_dtype(output, compiled.steps[0].invocation.result_dtype)
    return build_result(compiled, Reply("ok", [TARGETS[target].pack(stored)]))


F32_MAX = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "outcome"),
    [
        ("tanh", [44], 0, "fail"),
        ("tanh", [44], 0.99999, "pass"),
        ("exp", [89], F32_MAX, "fail"),
        ("exp", [88.7228], inf, "pass"),  # within tolerance of overflow
        ("exp", [88.7228], -inf, "fail"),
        ("exp", [88.7], inf, "fail"),
        ("exp", [inf], F32_MAX, "fail"),
        ("negative", [0], 0, "pass"),  # the sign of zero is not checked
        ("negative", [inf], inf, "fail"),
        ("sqrt", [-1], inf, "fail"),
        ("sin", [1e30], 0.3, "pass"),
        ("sin", [1e30], 1.5, "fail"),
        ("sin", [1e30], nan, "fail"),
        ("multiply", [1e-30, 1e-10], 0, "pass"),  # a subnormal result, flushed
        ("multiply", [1e-40, 1e30], 0, "pass"),  # a subnormal operand, flushed
        ("multiply", [1e-40, inf], nan, "diverges"),  # flushing changes the result's class
        ("multiply", [1e-40, 1e30], 5, "fail"),
        ("sum", [[3e38, 3e38, -3e38]], inf, "fail"),  # the portable kernel scales its terms
        ("mean", [[3e38, 3e38]], inf, "fail"),
        ("layer_norm", [[1e20, -1e20]], [0, 0], "fail"),
        ("matmul", [[3e38, 3e38, -3e38], [1, 1, 1]], inf, "pass"),  # the portable matmul does not scale its terms
        ("astype_int", [3e38], 2147483647, "pass"),
        ("astype_int", [3e38], 2147483646, "fail"),
        ("astype_int", [nan], -2147483648, "fail"),
        ("sort", [[-nan, 1]], [1, nan], "pass"),
        ("sort", [[-nan, 1]], [nan, 1], "fail"),
        ("sum", [[F32_MAX, -F32_MAX]], inf, "fail"),
        ("sum", [[F32_MAX, F32_MAX, nan]], inf, "fail"),
        ("sum", [[1e8, 1, -1e8]], 0, "pass"),
        ("sum", [[1, 2, 3]], 6.001, "fail"),
        ("nanargmax", [[nan, -inf]], 1, "pass"),
        ("nanargmax", [[nan, nan]], -1, "pass"),
    ],
)
def test_portable_output_is_classified_by_acceptance_interval(op, inputs, output, outcome):
    assert evaluate_output(op, inputs, output).outcome == outcome


def test_order_dependent_overflow_in_native_kernel_is_unjudged():
    result = evaluate_output("sum", [[3e38, 3e38, -3e38]], inf, "native")
    assert (result.outcome, result.unjudged) == ("pass", 1)


@pytest.mark.parametrize(("kernel", "outcome"), [("portable", "fail"), ("native", "pass")])
def test_only_portable_tolerance_is_capped_for_long_rows(kernel, outcome):
    assert evaluate_output("mean", [np.ones(4096)], 1.0004, kernel).outcome == "pass"
    assert evaluate_output("mean", [np.ones(100_000)], 1.0004, kernel).outcome == "pass"
    assert evaluate_output("mean", [np.ones(100_000)], 1.0006, kernel).outcome == outcome


def test_spec_violation_is_detected_in_multi_pass_reduction():
    row = np.arange(5000) % 7.0
    result = evaluate_output("max", [row], 5, "native")
    assert (result.outcome, "forbids" in result.detail) == ("fail", True)
    assert evaluate_output("sum", [row], row.sum() * 1.01, "native").outcome == "fail"
    assert evaluate_output("sort", [row], np.sort(row)[::-1], "native").outcome == "fail"


def test_truncated_cause_search_is_reported_and_keeps_outcome():
    row = np.arange(2.0**19)
    row[7] = nan
    result = evaluate_output("sort", [row], row, "native")
    assert (result.outcome, result.causes) == ("diverges", ["unexplained"])
    assert "stopped early" in result.detail


def test_attention_tolerance_is_tight_unless_scores_are_ill_conditioned():
    def evaluate_attention(keys, output):
        result = evaluate_output("attention", [[[1]], keys, [[10], [20]], [1, 1]], [[output]], scale=1)
        return result.outcome, result.unjudged

    assert evaluate_attention([[1], [2]], 17.3106) == ("pass", 0)
    assert evaluate_attention([[1], [2]], 17.32) == ("fail", 0)
    assert evaluate_attention([[1e10], [2e10]], 20) == ("pass", 0)
    assert evaluate_attention([[1e10], [2e10]], 19.9) == ("fail", 0)
    assert evaluate_attention([[1e10], [1e10]], 20) == ("pass", 1)
    assert evaluate_attention([[1e10], [1e10]], nan) == ("fail", 1)


def test_mismatch_equal_to_sentinel_is_not_reported_as_unwritten():
    result = evaluate_output("maximum", [[nan, 1], [-12344.567, 1]], [-12344.567, 1], "native")
    assert result.causes == ["min-max-drop-nan"]


def test_flushed_intermediate_is_accepted():
    assert evaluate_output("hypot", [1e-19, 1e-19], 0, "native").outcome == "pass"
    assert evaluate_output("hypot", [1e-10, 1e-10], 0, "native").outcome == "fail"
    # The portable kernel has no subnormal intermediate.
    assert evaluate_output("hypot", [1e-19, 1e-19], 0, "portable").outcome == "fail"


def test_values_without_accuracy_bound_are_unjudged():
    result = evaluate_output("sin", [[0, 1e30]], [0, 0.3])
    ((reason, count),) = result.unjudged_reasons.items()
    assert (result.unjudged, count) == (1, 1)
    assert "no accuracy bound" in reason


def test_finite_mismatch_records_error_magnitude():
    result = evaluate_output("abs", [[2, 4, nan]], [2.2, 4.04, 1])
    assert [mismatch.error for mismatch in result.mistakes] == [None, 0.1]


@pytest.mark.parametrize(
    ("op", "inputs", "output", "outcome"),
    [
        ("pow", [-2, 2], nan, "diverges"),  # outside the built-in's domain
        ("pow", [2, 2], nan, "fail"),
        ("sinh", [89], inf, "diverges"),
        ("xlogy", [7.8e37, 36.8], inf, "diverges"),  # reassociated, as NVIDIA's OpenGL does
        ("sinh", [10], inf, "fail"),
        ("tanh", [100], nan, "diverges"),
        ("tanh", [1], nan, "fail"),
        ("tanh", [1], 0.75, "fail"),
        ("tanh", [88.5], 0, "diverges"),  # sinh / cosh, with a divisor past 2^126
        ("pow", [2, 3], 8.1, "fail"),
        ("asin", [0.5], 0.53, "fail"),
        ("relu", [nan], 0, "diverges"),
        ("relu", [2], 0, "fail"),
        ("less", [1, 2], 0, "fail"),
        ("sum", [[1, 2, 3]], 5, "fail"),
        ("astype_int", [2.5], 3, "fail"),
        ("astype_int", [3e9], -2147483648, "diverges"),
        ("normalize", [[9e-20, 9e-20, 9e-20]], [inf, inf, inf], "diverges"),  # each square may be flushed
        ("max", [[1, nan, 3]], 3, "diverges"),
    ],
)
def test_native_output_fails_only_if_wgsl_forbids_it(op, inputs, output, outcome):
    assert evaluate_output(op, inputs, output, "native").outcome == outcome


def test_accuracy_bound_applies_only_to_language_that_specifies_it():
    assert evaluate_output("sin", [1], 0.8, "native").outcome == "fail"
    assert evaluate_output("sin", [1], 0.8, "native", target="glsl-unpacked").outcome == "diverges"


def test_single_spec_violation_is_found_among_many_divergences():
    a = np.full((300, 700), nan)
    a[200, 333] = 2
    assert evaluate_output("relu", [a], np.zeros_like(a), "native").outcome == "fail"


def test_chunked_comparison_reports_global_indices():
    a = np.ones((700, 1000))
    a[650, 7] = nan
    result = evaluate_output("relu", [a], np.ones_like(a))
    assert (result.wrong, result.examples[0].at, result.mistakes[0].where) == (1, [650, 7], "650007")


def test_chunked_comparison_handles_broadcast_operands():
    row, column = np.arange(1000.0), np.arange(700.0)[:, None]
    column[650] = nan
    assert evaluate_output("minimum", [row, column], np.minimum(row, column)).outcome == "pass"
    result = evaluate_output("minimum", [row, column], np.fmin(row, column), "native")
    assert (result.wrong, result.examples[0].at[0], result.causes) == (1000, 650, ["min-max-drop-nan"])


@pytest.mark.parametrize(
    ("op", "inputs", "output", "causes"),
    [
        ("not_equal", [[nan, 1], [1, 2]], [0, 1], ["ordered-not-equal"]),
        ("minimum", [[nan, 1], [2, nan]], [2, 1], ["min-max-drop-nan"]),
        ("minimum", [[nan, 1], [2, nan]], [2, nan], ["min-max-return-second"]),
        ("minimum", [[nan, 1], [2, nan]], [nan, 1], ["min-max-return-first"]),
        ("tanh", [[100, 1]], [nan, 0.7615942], ["overflow-in-tanh"]),
        ("softplus", [100], inf, ["wrong-as-written"]),
        ("minimum", [[nan, 1], [2, nan]], [42, 42], ["unexplained"]),
        ("not_equal", [[nan, nan], [1, 2]], [0, 1], ["unexplained"]),  # the model predicts two mismatches
    ],
)
def test_cause_is_reported_only_if_its_model_reproduces_output(op, inputs, output, causes):
    result = evaluate_output(op, inputs, output, "native")
    assert (result.outcome, result.causes) == ("diverges", causes)


@pytest.mark.device
@parametrize_targets
def test_injected_fault_matching_no_model_is_unexplained(target):
    case = get_builtin_case(f"relu/native/{target}/f32/specials")
    faulty_job = with_kernel(case, lambda a: patch(relu(a), isnan(a), 42.0)).compile().job
    result = run_with_shader_edit(case, lambda _: faulty_job.passes[0].shader)
    assert (result.outcome, result.causes) == ("diverges", ["unexplained"])


def parse_portable_chain_cases(steps, inputs, expect):
    text = f"[[case]]\nname = 'c'\ninputs = [{inputs}]\nsteps = {steps}\nexpect = {expect}"
    return [case for case in parse_cases(CaseFile("c.toml", text)) if case.kernel == "portable"]


@pytest.mark.device
def test_expect_tolerance_includes_error_of_earlier_steps():
    x = np.linspace(0.1, 30, 50, dtype=np.float32)
    for case in parse_portable_chain_cases(
        "[{op = 'exp'}, {op = 'relu'}]", x.tolist(), np.exp(x.astype(float)).tolist()
    ):
        assert run_single_case(case).outcome == "pass"


def evaluate_step_outputs(text, outputs, kernel="portable"):
    """Return the result of the case table `text` as if the device had returned `outputs`, one array per step."""
    cases = parse_cases(CaseFile("c.toml", f"[[case]]\nname = 'c'\n{text}"))
    compiled = next(case for case in cases if case.kernel == kernel).compile()
    return build_result(
        compiled, Reply("ok", [compiled.case.target.pack(cast_to_dtype(output, "f32")) for output in outputs])
    )


SQUARE_THEN_RATIO = "inputs = [[1e-20]]\nsteps = [{op = 'square'}, {op = 'over_self'}]\n"
MEAN_THEN_ZERO = "inputs = [[3e38, 3e38]]\nsteps = [{op = 'mean'}, {op = 'minus_self'}]\n"


@pytest.mark.parametrize(
    ("text", "outputs", "outcome", "cause"),
    [
        (SQUARE_THEN_RATIO + "expect = [1]", [[0], [nan]], "diverges", "flushed-subnormal"),
        (SQUARE_THEN_RATIO, [[0], [nan]], "diverges", "flushed-subnormal"),
        (SQUARE_THEN_RATIO, [[1e-40], [1]], "pass", None),
        (
            "inputs = [[1e-40, 1e30, 1e30, 0]]\nsteps = [{op = 'sort'}, {op = 'prod'}]",
            [[0, 1e-40, 1e30, 1e30], nan],
            "pass",
            None,
        ),
        (MEAN_THEN_ZERO + "expect = 0", [inf, nan], "fail", None),
        ("op = 'sum'\ninputs = [[3e38, 3e38, -3e38]]\nexpect = 3e38", [inf], "fail", None),
        ("op = 'sum'\ninputs = [[3e38, 3e38, -3e38]]\nexpect = 3e38", [3e38], "pass", None),
        ("op = 'sin'\ninputs = [2000]\nexpect = 0.93004", [0.3], "fail", None),
        ("inputs = [2000]\nsteps = [{op = 'sin'}, {op = 'abs'}]\nexpect = 0.93004", [0.3, 0.3], "fail", None),
        ("inputs = [[1e8, 1, -1e8]]\nsteps = [{op = 'sum'}, {op = 'sign'}]\nexpect = 1", [0, 0], "fail", None),
        (
            "inputs = [0]\nsteps = [{op = 'exp'}, {op = 'floor'}]\nexpect = 1",
            [0.99999, 0],
            "fail",
            "magnified-in-chain",
        ),
        ("inputs = [0]\nsteps = [{op = 'exp'}, {op = 'abs'}]\nexpect = 1", [0.99999, 0.99999], "pass", None),
        ("op = 'sum'\ninputs = [[3e38, 3e38, -3e38]]\nexpect = 5", [inf], "fail", None),
        ("op = 'add'\ninputs = [1, 2]\nexpect = 4", [3], "fail", "expect-differs"),
    ],
)
def test_chain_outcome_and_cause_with_and_without_expect(text, outputs, outcome, cause):
    result = evaluate_step_outputs(text, outputs)
    assert result.outcome == outcome
    assert cause is None or result.causes == [cause]


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("last_op", "expect", "outcome", "step", "causes"),
    [
        ("sum", "", "pass", None, []),
        ("sum", "expect = inf", "pass", None, []),
        ("mean", "expect = 22502.5", "fail", 2, ["born-in-chain"]),
        ("argmin", "expect = 2", "pass", None, []),
        ("argmin", "expect = 1", "fail", 3, ["expect-differs"]),  # the Inf does not affect argmin
    ],
)
def test_chain_reports_overflowing_step(target, last_op, expect, outcome, step, causes):
    steps = f"[{{op = 'relu'}}, {{op = 'square'}}, {{op = '{last_op}'}}]"
    text = f"[[case]]\nname = 'c'\ndtype = 'f16'\ninputs = [[300, 1, -2, 3]]\nsteps = {steps}\n{expect}"
    result = run_single_case(
        next(case for case in parse_cases(CaseFile("c.toml", text)) if case.id.startswith(f"chain/portable/{target}"))
    )
    assert (result.outcome, result.step and result.step.number, result.causes) == (outcome, step, causes)
    assert (result.origin.number, result.origin.op, result.has_expect) == (2, "square", bool(expect))


@pytest.mark.parametrize(
    ("text", "outputs", "origin"),
    [
        ("inputs = [[nan, 1]]\nsteps = [{op = 'abs'}, {op = 'square'}]", [[nan, 1], [nan, 1]], None),
        ("inputs = [[nan, 1e30]]\nsteps = [{op = 'abs'}, {op = 'square'}]", [[nan, 1e30], [nan, inf]], 2),
        ("inputs = [[0, 1]]\nsteps = [{op = 'log'}, {op = 'minus_self'}]", [[-inf, 0], [nan, 0]], 1),
        ("inputs = [[[inf, 1], [1, 1]]]\nsteps = [{op = 'softmax'}]", [[[nan, nan], [0.5, 0.5]]], None),
        ("inputs = [[[inf, 1], [1, 1]]]\nsteps = [{op = 'softmax'}]", [[[nan, nan], [0.5, nan]]], 1),
    ],
)
def test_origin_is_first_non_finite_output_with_only_finite_inputs(text, outputs, origin):
    result = evaluate_step_outputs(text, outputs)
    assert (result.origin and result.origin.number) == origin


def test_overflow_masked_by_later_step_is_reported():
    text = "inputs = [[1e20]]\nsteps = [{op = 'square'}, {op = 'rsqrt'}]\nexpect = [1e-20]"
    result = evaluate_step_outputs(text, [[inf], [0]])
    assert (result.outcome, result.step.number, result.causes) == ("fail", 1, ["born-in-chain"])


def test_unjudged_value_is_attributed_to_kernel_not_expect():
    single_op = evaluate_step_outputs(
        "op = 'layer_norm'\ninputs = [[1e20, -1e20]]\nexpect = [1, -1]", [[0, 0]], "native"
    )
    text = "inputs = [[1e20, -1e20]]\nsteps = [{op = 'layer_norm'}, {op = 'max'}]\nexpect = 1"
    chained = evaluate_step_outputs(text, [[0, 0], 0], "native")
    assert single_op.causes == chained.causes == ["wrong-as-written"]
    assert chained.step.number == 1


def test_chain_records_mismatches_of_later_steps():
    text = "inputs = [[nan, 1]]\nsteps = [{op = 'relu'}, {op = 'not_less', inputs = [nan]}]"
    before, after = (evaluate_step_outputs(text, [[0, 1], second], "native") for second in ([1, 1], [0, 0]))
    assert before.step == after.step
    assert before.mistakes != after.mistakes


@pytest.mark.parametrize(
    "text",
    [
        "op = 'layer_norm'\ninputs = [[1, 2, 4], [1, 1, 1]]",
        "op = 'pad'\ninputs = [[1, 2], [7, 8]]\nattrs = {padding = 1}",
        "op = 'argmax'\ninputs = [[1]]\nexpect = nan",
        "op = 'isnan'\ninputs = [1]\nexpect = 2",
    ],
)
def test_invalid_scalar_operand_or_expect_value_is_rejected(text):
    with pytest.raises(InputError, match=r"one number|expect can hold"):
        evaluate_step_outputs(text, [])


@pytest.mark.device
def test_expect_overrides_numpy_reference():
    for case in parse_portable_chain_cases("[{op = 'relu'}, {op = 'abs'}]", "[nan, 2]", "[0, 2]"):
        assert run_single_case(case).outcome == "fail"
        assert run_single_case(with_kernel(case, lambda a: patch(a, isnan(a), 0.0))).outcome == "pass"


def test_compare_output_works_without_kernel():
    invocation = create_invocation(OPS["relu"], [np.float32([nan, -1, 2])], {}, "f32")
    assert compare_output(invocation, np.float32([nan, 0, 2]), requires_agreement=True).outcome == "pass"
    comparison = compare_output(invocation, np.float32([0, 0, 2]), requires_agreement=False)
    assert (comparison.outcome, comparison.causes) == ("diverges", [])
    mismatches = [(mismatch.expected, mismatch.actual, mismatch.where) for mismatch in comparison.mismatches]
    assert mismatches == [("nan", "0", "0")]
