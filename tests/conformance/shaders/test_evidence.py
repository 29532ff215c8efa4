"""Exempting a non-finite output, attributing a cause and taking a preprocessor branch each require evidence."""

import pytest

from nanproof.conformance.api import InputError, check
from nanproof.conformance.shaders.kernel import parse_file_reference

MASKED_WGSL = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage> mask: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(3) fn main(@builtin(global_invocation_id) id: vec3u) {
  let a = x[id.x];
  let m = mask[id.x];
  y[id.x] = VALUE;
}"""


@pytest.mark.device
@pytest.mark.parametrize(
    ("value", "x", "mask", "failing_indices"),
    [
        ("m + 1.0 / a", "1,0,1", "0,0,-inf", "1"),
        ("m + 1.0 / a", "1,1,1", "0,0,-inf", None),
        ("m + sqrt(a)", "-1,1,1", "0,nan,0", "0"),
        ("m + sqrt(a)", "1,-1,1", "0,nan,0", None),
        ("m + max(sqrt(a), 0.0)", "1,1,-1", "nan,0,0", "2"),  # an undefined value
        ("min(a + 1.0, m) / a", "1,0,1", "inf,inf,inf", "1"),  # output 1 is Inf or NaN for any m
        ("m * a", "nan,0,1", "1,inf,1", "1"),  # an Inf input does not exempt a NaN output
        ("1.0 / exp(m) + a", "1,1,1", "0,-inf,0", None),  # the generated Inf depends on the -inf input
        ("asin(m - 77.0) + asin(a - 33.0)", "33,nan,33", "77,nan,77", None),
    ],
)
def test_non_finite_input_exempts_only_the_outputs_that_depend_on_it(value, x, mask, failing_indices):
    checked = check(wgsl=MASKED_WGSL, defines={"VALUE": value}, set={"x": x, "mask": mask})
    assert checked.ok == (failing_indices is None), checked
    assert [result.mistakes[0].where for _, result in checked.failures] == (
        [failing_indices] if failing_indices else []
    )


@pytest.mark.device
def test_propagated_nan_is_exempt_when_no_substitute_input_is_in_the_domain():
    text = "fn f(a: f32, b: f32) -> vec2f { return vec2f(asin(a - 77.0), b); }"
    assert (checked := check(wgsl=text, set={"a": "nan", "b": 1})), checked


@pytest.mark.device
def test_nan_parameter_does_not_exempt_an_independent_component():
    checked = check(glsl="vec2 f(float a, float b) { return vec2(a, log(b)); }", set={"a": "nan", "b": "0,1"})
    assert checked.failures[0][1].examples[0].actual == "(nan, -inf)"


@pytest.mark.device
def test_operation_that_cannot_be_instrumented_is_reported_as_unchecked():
    text = "float f(float a) { float v[2] = float[2](a, 1.0); int i = 0; v[i++] /= a; return max(v[0], 0.0); }"
    checked = check(glsl=text, set={"a": "0,1"})
    assert not checked and "unchecked: undefined values: `/` at <glsl>:1:" in str(checked)


@pytest.mark.device
def test_unassigned_variable_is_not_attributed_to_the_compiler():
    checked = check(glsl="float f(float a) { float t; if (a > 0.0) t = sqrt(a); return t; }", set={"a": "-1,1"})
    if checked:
        pytest.skip("this driver gives an unassigned variable a finite value")
    assert checked.failures[0][1].causes in (["unknown"], ["wrong-as-written"])


@pytest.mark.device
@pytest.mark.parametrize(
    ("version", "condition", "is_error"),
    [
        ("#version 300 es", "MODE == 1", True),
        ("#version 100", "0 || MODE", True),
        ("#version 300 es", "ALIAS", True),
        ("#version 300 es", "defined(MODE) && MODE > 1", False),
        ("#version 300 es", "!defined(MODE) || MODE > 1", False),
        ("#version 330", "MODE == 1", False),
        ("", "MODE == 1", False),
    ],
)
def test_undefined_macro_in_a_condition_is_an_error_in_glsl_es(version, condition, is_error):
    text = f"{version}\n#define ALIAS MODE\n#if {condition}\n#endif\nhighp float f(highp float a) {{ return a; }}"
    if is_error:
        with pytest.raises(InputError, match="<glsl>:3: the macro MODE is undefined"):
            check(glsl=text, set={"a": 1})
    else:
        assert check(glsl=text, set={"a": 1})


@pytest.mark.parametrize("path", ["a<b>.glsl", "quality=2/shade.frag", "./a=b", "{x};y?.wgsl", "/tmp/n=1/k"])
def test_path_with_operator_characters_is_parsed_as_a_file_reference(path):
    assert parse_file_reference(f"{path}:f") == (path, "f")


@pytest.mark.parametrize(
    "text",
    ["a < b ? a : b", "a * 1.e5", "a * 2.f", "a * frexp(b).fract", "a > b ? a : vec2(b).t", "a * b // as in k.glsl"],
)
def test_expression_is_not_parsed_as_a_file_reference(text):
    assert parse_file_reference(text) is None


@pytest.mark.device
def test_diagnostic_preserves_a_non_ascii_file_name(tmp_path):
    (tmp_path / "a=b").mkdir()
    (path := tmp_path / "a=b" / "日本 語 (1).glsl").write_text("float f(float a) { return log(a); }")
    assert "日本 語 (1).glsl:1:27: Inf" in str(check(glsl=path, set={"a": 0}))
