"""Shader functions with arbitrary signatures, checked on real drivers."""

import numpy as np
import pytest
from support.markers import BROWSERS, needs_posix
from support.shader_samples import COMMON_GLSL, LIGHTS_GLSL

from nanproof.backends.errors import InputError
from nanproof.conformance.api import check


@pytest.fixture
def lights_path(tmp_path):
    (tmp_path / "common.glsl").write_text(COMMON_GLSL)
    (tmp_path / "lights.glsl").write_text(LIGHTS_GLSL)
    return tmp_path / "lights.glsl"


def get_first_example(checked):
    return checked.failures[0][1].examples[0]


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
def test_search_over_ranges_finds_the_minimal_input_that_gives_nan(lights_path, browser):
    checked = check(glsl=f"{lights_path}:lobe", set={"*": "0..1"}, browser=browser)
    example = get_first_example(checked)
    assert (example.inputs, example.actual) == ({"roughness": "0.0", "cosine": "1.0"}, "nan")
    assert "lobe() in lights.glsl is not finite" in str(checked)


@pytest.mark.device
def test_narrower_range_is_finite_on_over_a_million_inputs(lights_path):
    checked = check(glsl=f"{lights_path}:lobe", set={"roughness": "0.05..1", "cosine": "0..1"})
    assert checked, checked
    assert sum(result.judged_count for result in checked.reports[0].results) > 10**6


def test_unset_input_error_lists_each_input_with_its_type(lights_path):
    with pytest.raises(InputError, match=r"eye +vec3 \(parameter\)\n +normal +vec3"):
        check(glsl=f"{lights_path}:highlight", set={"light": "unit"})


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
def test_derivatives_are_zero_unless_the_input_varies_across_the_quad(lights_path, browser):
    checked = check(glsl=f"{lights_path}:flat_normal", defines=["BUMPS"], set={"position": "-1..1"}, browser=browser)
    assert "nan" in get_first_example(checked).actual
    wgsl = "fn f(p: vec2f) -> f32 { return 1.0 / dpdx(p.x); }"
    assert check(wgsl=wgsl, set={"p": "uv"}, browser=browser)
    assert not check(wgsl=wgsl, set={"p": "0..1"}, browser=browser)


WGSL_OF_ALL_TYPES = """
alias Colour = vec3<f32>;
struct Light { colour: Colour, steps: array<vec2u, 2>, on: bool }
override gain: f32;
@group(2) @binding(5) var<uniform> turn: mat2x3f;
fn shade(light: Light, count: i32, total: ptr<function, f32>) -> Colour {
  *total = f32(light.steps[1].y) / f32(count);
  return select(vec3f(), light.colour * gain, light.on) + turn * vec2f(1.0, *total);
}
"""
GLSL_OF_ALL_TYPES = """
struct Light { vec3 colour; uvec2 steps[2]; bool on; };
uniform float gain; uniform mat2x3 turn;
vec3 shade(Light light, int count, out float total) {
  total = float(light.steps[1].y) / float(count);
  return (light.on ? light.colour * gain : vec3(0.0)) + turn * vec2(1.0, total);
}
"""


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
@pytest.mark.parametrize("shader", [{"wgsl": WGSL_OF_ALL_TYPES}, {"glsl": GLSL_OF_ALL_TYPES}], ids=["wgsl", "glsl"])
def test_signature_with_structs_arrays_matrices_and_out_parameters_is_checked(shader, browser):
    values = {"light.colour": [1, 2, 3], "light.steps": [0, 0, 0, 4_000_000_000], "light.on": True, "gain": 2}
    values |= {"turn": [1, 2, 3, 0, 0, 1], "count": -2_000_000_000}
    values |= {"total": 0} if "wgsl" in shader else {}
    for expected, should_pass in [([3, 6, 7], True), ([3, 6, 9], False)]:
        reference = lambda colour, *_, expected=expected: colour * 0 + expected  # noqa: E731
        checked = check(**shader, set=values, reference=reference, browser=browser)
        assert checked.ok == should_pass, checked
    assert get_first_example(check(**shader, set=values | {"count": "-5..5"}, browser=browser)).inputs["count"] == "0"


@pytest.mark.device
@pytest.mark.parametrize(
    ("arguments", "should_pass"),
    [
        ({"glsl": "vec3 f(vec3 a) { return vec3(abs(a.x), a.y, 0.0); }", "op": "abs"}, False),
        ({"glsl": "vec3 f(vec3 a) { return abs(a); }", "op": "abs"}, True),
        ({"wgsl": "fn f(a: vec2f) -> vec2f { return abs(a.xx); }", "op": "abs"}, False),
        ({"glsl": "float f(float a) { return -a; } vec2 f(vec2 a) { return a; }", "op": "negative"}, False),
        ({"glsl": "int(a)", "op": "trunc"}, False),
        ({"wgsl": "fn f(v: vec3f) -> f32 { return length(v); }", "op": "vector_norm", "set": {"v": "1..9"}}, True),
        ({"wgsl": "fn f(v: vec3f) -> f32 { return length(v); }", "op": "vector_norm"}, False),
        ({"wgsl": "max(a, 0.0)", "op": "relu", "set": {"a": "-inf..inf"}}, True),
        ({"wgsl": "fn f(w: f32, x: f32, y: f32, z: f32) -> f32 { return w - z; }", "numpy": "w - z"}, True),
        ({"wgsl": "fn f(w: f32, x: f32, y: f32, z: f32) -> f32 { return w - z; }", "numpy": "z - w"}, False),
        ({"glsl": "floor(a * b)", "numpy": "floor(a * b)"}, True),
        ({"glsl": "#version 330 core\nfloat f(float a) { return a * 2; }", "numpy": "a * 2"}, True),
        ({"wgsl": "const K = 1.0;\nfn f(a: f32) -> f32 { return a * K; }", "numpy": "a * 4", "set": {"K": 4}}, True),
        ({"wgsl": "1.0 / a", "set": {"a": "1..inf"}}, True),
        ({"wgsl": "a - a * 0.5", "set": {"a": [1, np.inf]}}, None),
        ({"wgsl": "1.0 / (a - 0.3721)", "set": {"a": "0..1"}}, False),
    ],
    ids=lambda value: next(iter(value.values()))[-40:] if isinstance(value, dict) else None,
)
def test_check_returns_the_expected_verdict(arguments, should_pass):
    checked = check(**arguments)
    if should_pass is None:  # the verdict depends on compiler folding, but only a NaN output may be reported
        assert all(example.actual == "nan" for _, result in checked.failures for example in result.examples)
    else:
        assert checked.ok == should_pass, checked


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
@pytest.mark.parametrize(
    ("text", "spelling"), [("min(a, 3.4028235e38)", "0x1.fffffep+127"), ("a + bitcast<f32>(0x7fc00000u)", "let bits")]
)
def test_constant_that_wgsl_forbids_fails_and_suggests_a_valid_spelling(text, spelling, browser):
    checked = check(wgsl=text, set={"a": 1}, browser=browser)
    assert not checked
    assert spelling in str(checked)


@pytest.mark.device
def test_compile_error_in_an_included_macro_names_the_expansion_and_definition_lines(lights_path):
    lights_path.with_name("common.glsl").write_text(COMMON_GLSL.replace("clamp(x,", "clamp(oops,"))
    with pytest.raises(InputError, match=r"lights\.glsl:10: .*oops(.|\n)*macro unit, from common\.glsl:2"):
        check(glsl=f"{lights_path}:highlight", set={"*": "unit"})


@needs_posix
@pytest.mark.parametrize("name", ["../secret.glsl", "link.glsl", "notes.txt"])
def test_include_outside_the_allowed_directories_or_extensions_is_rejected(tmp_path, name):
    shader_directory = tmp_path / "theirs"
    shader_directory.mkdir()
    for path in (tmp_path / "secret.glsl", shader_directory / "notes.txt"):
        path.write_text("const float secret = 1.0;")
    (shader_directory / "link.glsl").symlink_to(tmp_path / "secret.glsl")
    (shader_directory / "f.glsl").write_text(f'#include "{name}"\nfloat f(float a) {{ return a * secret; }}')
    with pytest.raises(InputError, match="#include may not read"):
        check(glsl=shader_directory / "f.glsl", op="identity")


@pytest.mark.device
def test_textures_and_buffers_of_a_function_are_filled_with_a_single_value():
    glsl = """uniform sampler2D image;
    float f(vec2 p) { vec4 sum = texture(image, p) + texture(image, p + 0.3); return 1.0 / dot(sum, vec4(1)); }"""
    assert get_first_example(check(glsl=glsl, set={"*": "0..1"})).inputs["image"].endswith("all 0.0]")
    wgsl = """@group(0) @binding(0) var<storage> a: array<f32>; @group(0) @binding(1) var<storage> b: array<f32>;
    fn f(x: f32) -> f32 { var sum = 0.0; for (var i = 0; i < 64; i++) { sum += b[i]; } return a[0] * x / sum; }"""
    assert not check(wgsl=wgsl, set={"*": "1..2", "b": "0..1"})


@pytest.mark.device
def test_search_finds_the_input_at_which_shader_constants_cancel():
    assert get_first_example(check(wgsl="1.0 / (8.0 * a - 0.7)", set={"a": "0..1"})).inputs == {"a": "0.0875"}


@pytest.mark.device
def test_op_kernel_is_tested_at_the_constants_in_its_branch_conditions():
    checked = check(wgsl="select(a, 0.0, a == 12.25)", op="identity", dtype="f32")
    assert get_first_example(checked).inputs == {"a": "12.25"}
    checked = check(glsl="b > 1234.5 && b < 1300.0 ? 0.0 : a + b", op="add", dtype="f32")
    assert {result.scenario for _, result in checked.failures} == {"check.constants"}


@pytest.mark.device
def test_inf_that_depends_on_an_infinite_input_is_not_counted_as_checked():
    assert not check(wgsl="min(a, 1.0) / b", set={"a": "inf", "b": "0,1"})  # b = 0 gives Inf for any a
    checked = check(wgsl="a / b", set={"a": "inf,1", "b": "1"})
    assert checked and "1 of 2 values was not judged, as they depend on an infinite input" in str(checked)
    checked = check(wgsl="a / b", set={"a": "inf", "b": "1"})
    assert not checked and "is finite" not in str(checked)


@pytest.mark.device
def test_assignment_to_an_undeclared_name_suggests_the_with_flag():
    with pytest.raises(InputError, match=r"normal is not declared\n.*\n.*--with FILE"):
        check(glsl="void f(vec3 v) { normal = normalize(v); }", set={"v": "unit"})


@pytest.mark.device
def test_integer_overload_is_checked_when_no_op_is_given():
    assert not check(glsl="float f(float x) { return x; } float f(int n) { return 1.0 / float(n); }", set={"*": "0..4"})
