"""Every float that a shader writes is checked, in its own type and format."""

import subprocess
import sys

import pytest
from support.commands import run_nanproof
from support.markers import BROWSERS

from nanproof.conformance.api import InputError, check

BUFFERS = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
"""


def make_compute_shader(body, declarations=BUFFERS, workgroup_size="4"):
    header = f"@compute @workgroup_size({workgroup_size}) fn main(@builtin(global_invocation_id) id: vec3u)"
    return f"{declarations}\n{header} {{\n  let i = id.x;\n  {body}\n}}"


def make_fragment_shader(declarations, body):
    return f"#version 300 es\nprecision highp float;\n{declarations}\nvoid main() {{\n{body}\n}}"


def get_first_example(checked):
    return checked.failures[0][1].examples[0]


BUFFERS_WITH_SAVED = BUFFERS + "@group(0) @binding(2) var<storage, read_write> saved: array<f32>;"
SAVED_LOG_WGSL = make_compute_shader("y[i] = x[i];\n  if (i == 2u) { saved[0] = log(x[i]); }", BUFFERS_WITH_SAVED)


@pytest.mark.device
@pytest.mark.parametrize("options", [{}, {"result": "y"}, {"result": "y", "op": "identity"}])
def test_non_finite_value_in_a_second_buffer_fails(options):
    checked = check(wgsl=SAVED_LOG_WGSL, set={"x": "0,1,0,1"}, **options)
    assert get_first_example(checked).actual == "saved[0] = -inf"
    assert checked.failures[0][1].sites[0].text == "log(x[i])"
    assert (checked := check(wgsl=SAVED_LOG_WGSL, set={"x": "0,1,2,1"}, **options)), checked


@pytest.mark.device
def test_ignored_output_is_named_in_the_verdict():
    checked = check(wgsl=SAVED_LOG_WGSL, op="identity", shapes=[4], ignore_outputs=["saved"])
    assert checked and "ignored outputs: saved" in str(checked)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore_outputs": ["savd"]}, "saved"),
        ({"ignore_outputs": ["x"]}, "--ignore-output"),
        ({"ignore_outputs": ["y", "saved"]}, "no output to check"),
        ({"ignore_outputs": ["y"], "result": "y"}, "also given"),
        ({"output_format": "rgba16float"}, "compute entry point"),
        ({"output_format": "rgba16f"}, "rgba16float"),
    ],
)
def test_invalid_output_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        check(wgsl=SAVED_LOG_WGSL, set={"x": "1,2,3,4"}, **options)


@pytest.mark.device
def test_additional_output_of_an_op_is_exempt_only_in_rows_with_a_non_finite_input():
    text = make_compute_shader("y[i] = x[i]; saved[i] = STORED;", BUFFERS_WITH_SAVED)
    options = {"wgsl": text, "op": "identity", "result": "y", "inputs": [[float("inf"), 0, float("nan"), 1]]}
    assert (checked := check(defines={"STORED": "x[i] * 2.0 - x[i] * 1.5"}, **options)), checked
    assert get_first_example(check(defines={"STORED": "1.0 / x[i]"}, **options)).actual == "saved[1] = inf"


@pytest.mark.device
def test_other_fields_of_a_result_struct_are_checked():
    declarations = """struct Particle { position: f32, velocity: vec2f }
    @group(0) @binding(0) var<storage> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> particles: array<Particle>;"""
    text = make_compute_shader("particles[i] = Particle(x[i], vec2f(1.0, sqrt(x[i])));", declarations)
    options = {"wgsl": text, "set": {"x": "1,1,1,-1"}, "result": "particles.position"}
    assert get_first_example(check(**options)).actual == "particles.velocity[3].y = nan"
    assert check(**options, ignore_outputs="particles.velocity")


@pytest.mark.device
@pytest.mark.parametrize(
    "store",
    [
        "y[i + 4u] = VALUE;",
        "y[i + 1000000u] += VALUE;",
        "y[i + 4u] = x[i]; y[i + 8u] = y[i + 4u] + VALUE;",
        "let element = &y[i + 4u]; *element = VALUE;",
        "let whole = &y; (*whole)[i32(i) - 9] = VALUE;",
    ],
)
def test_out_of_bounds_store_must_be_finite(store):
    options = {"wgsl": make_compute_shader(f"y[i] = x[i]; {store}"), "set": {"x": "1,0,-1,2"}}
    assert "out of bounds" in str(checked := check(defines={"VALUE": "sqrt(x[i])"}, **options)) and not checked
    assert (checked := check(defines={"VALUE": "x[i]"}, **options)), checked


@pytest.mark.device
def test_nan_input_exempts_only_the_out_of_bounds_store_that_depends_on_it():
    text = make_compute_shader("y[i] = x[i]; y[i + 4u] = sqrt(x[i]);")
    assert [check(wgsl=text, set={"x": x}).ok for x in ("1,-1,1,nan", "1,1,1,nan")] == [False, True]


@pytest.mark.device
def test_in_place_kernel_is_checked_for_out_of_bounds_stores():
    text = make_compute_shader("y[i] = sqrt(y[i] - f32(i / 4u) * 2.0);", workgroup_size="8")
    assert not check(wgsl=text, set={"y": "1,1,1,1"})


@pytest.mark.device
def test_non_finite_texels_from_workgroup_padding_do_not_fail():
    defines = {"FORMAT": "rgba32float", "TEXEL": "id.xy", "VALUE": "vec4f(sqrt(2.0 - f32(id.x)))"}
    assert (checked := check(wgsl=TWO_TEXTURES_WGSL, defines=defines, set={"image": 1}, shapes=[3, 3, 4])), checked


@pytest.mark.device
@pytest.mark.parametrize(
    ("declaration", "element"), [("array<f32>", "o[arrayLength(&o) - 1u]"), ("Counted", "o.values[0]"), ("f32", "o")]
)
@pytest.mark.parametrize(
    ("body", "is_finite"),
    [
        ("ELEMENT *= 1e20 * a; return a;", True),
        ("let before = ELEMENT; ELEMENT = 0.5; return 1.0 / (before - a);", False),
    ],
)
def test_each_function_call_reads_the_initial_buffer_contents(declaration, element, body, is_finite):
    text = f"""struct Counted {{ count: u32, values: array<f32> }}
    @group(0) @binding(0) var<storage, read_write> o: {declaration};
    fn f(a: f32) -> f32 {{ {body} }}"""
    values = {"a": ",".join(map(str, range(1, 101))), "o": 100}
    checked = check(wgsl=text, defines={"ELEMENT": element}, set=values, shapes=[2])
    assert checked.ok == is_finite and bool(checked.failures) != is_finite, checked


@pytest.mark.device
@pytest.mark.subprocess
def test_triage_reproduces_an_out_of_bounds_store(tmp_path):
    (tmp_path / "k.wgsl").write_text(make_compute_shader("y[i] = x[i]; y[i + 4u] = log(x[i]);"))
    run_nanproof("check", "--wgsl", "k.wgsl", "--set", "x=1,0,1,2", "--out", "out", cwd=tmp_path)
    run_nanproof("triage", "finite/user/wgsl-scalar/f32/check", "--from", "out", "--out", "bug", cwd=tmp_path)
    reproducer = subprocess.run([sys.executable, "bug/repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (reproducer.returncode, "-inf: WRONG" in reproducer.stdout) == (1, True), reproducer.stderr


@pytest.mark.device
def test_out_of_bounds_store_must_not_depend_on_an_undefined_value():
    checked = check(wgsl=make_compute_shader("y[i] = x[i]; y[i + 4u] = max(sqrt(x[i]), 0.0);"), set={"x": "1,0,-1,2"})
    assert checked.failures[0][1].causes == ["undefined-value"]


@pytest.mark.device
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (make_compute_shader("y[i] = 1.0 / x[i];", workgroup_size="64"), {"set": {"x": "1..2"}}),
        (make_compute_shader("y[i] = log(y[i]);", workgroup_size="64"), {"set": {"y": "1..2"}}),
        (make_compute_shader("y[i] = log(x[i]);", workgroup_size="64"), {"op": "log", "set": {"x": "1,2,3,4,5"}}),
        (
            make_compute_shader("y[i] = 1.0 / x[i];", BUFFERS.replace("f32", "vec4f"), "2"),
            {"op": "reciprocal", "set": {"x": "2..3"}},
        ),
    ],
)
def test_excess_invocations_and_padding_components_do_not_fail(text, options):
    assert (checked := check(wgsl=text, shapes=[5], **options)), checked


@pytest.mark.device
def test_fixed_size_buffer_is_checked_beyond_the_shape():
    text = make_compute_shader("y[i] = x[i]; y[15] = log(x[0]);", BUFFERS.replace("y: array<f32>", "y: array<f32, 16>"))
    assert "y[15] = -inf" in str(checked := check(wgsl=text, set={"x": "0,1,1,1"})) and not checked


@pytest.mark.device
@pytest.mark.parametrize(
    ("declaration", "statement"),
    [
        ("var<storage, read_write> o: array<f32>", "o[0] = sqrt(a);"),
        ("var<storage, read_write> o: vec2f", "let p = &o; (*p).y = sqrt(a);"),
        ("var<storage, read_write> o: array<Pair>", "o[9] = Pair(1, array(vec2f(), vec2f(1.0, sqrt(a))));"),
        ("var o: texture_storage_2d<r32float, write>", "textureStore(o, vec2i(3), vec4f(sqrt(a)));"),
    ],
)
@pytest.mark.parametrize("return_expression", ["a", ""])
def test_stores_are_checked_for_each_function_call(declaration, statement, return_expression):
    text = f"""struct Pair {{ count: i32, values: array<vec2f, 2> }}
    @group(0) @binding(0) {declaration};
    fn f(a: f32) {"-> f32" if return_expression else ""} {{ {statement} return {return_expression}; }}"""
    initial_values = {"o": 0} if "&o" in statement else {}
    assert get_first_example(check(wgsl=text, set={"a": "-1,1,2,3"} | initial_values)).inputs["a"] == "-1.0"
    assert (checked := check(wgsl=text, set={"a": "0,1,2,3"} | initial_values)), checked


@pytest.mark.device
def test_out_parameter_of_an_op_kernel_must_be_finite():
    text = "float f(float a, out float slope) { slope = 1.0 / a; return a; }"
    assert get_first_example(check(glsl=text, op="identity", inputs=[[1, 0]])).actual == "slope = inf"


@pytest.mark.device
def test_second_render_target_must_be_finite():
    declarations = "uniform sampler2D image; layout(location = 0) out vec4 color; layout(location = 1) out vec2 extra;"
    text = make_fragment_shader(declarations, "color = texture(image, vec2(0)); extra = vec2(1, log(color.r));")
    checked = check(glsl=text, set={"image": 0}, shapes=[2, 2], result="color")
    assert get_first_example(checked).actual == "extra.g = -inf"


@pytest.mark.device
def test_second_render_target_may_leave_channels_unassigned():
    declarations = "uniform float v; layout(location = 0) out vec4 color; layout(location = 1) out vec4 normal;"
    text = make_fragment_shader(declarations, "color = vec4(v); normal.xy = vec2(v);")
    assert (checked := check(glsl=text, set={"v": 1}, shapes=[2, 2], result="color")), checked
    conditional_text = text.replace("normal.xy", "if (v > 0.0) normal.xy")
    assert not check(glsl=conditional_text, set={"v": 0}, shapes=[2, 2], result="color")


@pytest.mark.device
def test_channels_outside_the_shape_must_be_finite():
    body = "float a = texelFetch(image, ivec2(gl_FragCoord.xy), 0).r; color = vec4(a, 0, 0, ALPHA);"
    options = {"glsl": make_fragment_shader("uniform sampler2D image; out vec4 color;", body), "op": "identity"}
    assert "color.a = inf" in str(checked := check(defines={"ALPHA": "1.0 / a"}, inputs=[[1, 0]], **options))
    assert not checked and check(defines={"ALPHA": "1.0"}, inputs=[[1, 0]], **options)
    red_only_text = options["glsl"].replace("color = vec4(a, 0, 0, ALPHA)", "color.r = a")
    assert check(inputs=[[1, 0]], **options | {"glsl": red_only_text})


TEXTURE_BINDINGS = """@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var first: texture_storage_2d<rgba32float, write>;
@group(0) @binding(2) var second: texture_storage_2d<FORMAT, write>;"""
TWO_TEXTURES_WGSL = make_compute_shader(
    "let c = textureLoad(image, id.xy, 0); textureStore(first, id.xy, c); textureStore(second, TEXEL, VALUE);",
    TEXTURE_BINDINGS,
    "2, 2",
)


@pytest.mark.device
@pytest.mark.parametrize(
    ("texture_format", "texel", "value", "is_finite"),
    [
        ("rgba16float", "id.xy", "c * c", False),
        ("rgba16float", "id.xy + 2u", "c * c", False),
        ("rgba16float", "id.xy + 2u", "c", True),
        ("rgba32float", "id.xy", "c * c", True),
        ("rgba8unorm", "id.xy", "c * c", True),
        ("r32float", "id.xy", "vec4f(c.r, sqrt(-c.gba))", True),
        ("rg32float", "id.xy", "vec4f(c.r, sqrt(-c.gba))", False),
    ],
)
def test_storage_texture_is_checked_in_its_declared_format(texture_format, texel, value, is_finite):
    defines = {"FORMAT": texture_format, "TEXEL": texel, "VALUE": value}
    checked = check(wgsl=TWO_TEXTURES_WGSL, defines=defines, set={"image": 300}, shapes=[2, 2, 4])
    assert checked.ok == is_finite and bool(checked.failures) != is_finite, checked


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
def test_two_storage_textures_run_on_every_driver(browser):
    defines = {"FORMAT": "rgba16float", "TEXEL": "id.xy", "VALUE": "c * c"}
    checked = check(wgsl=TWO_TEXTURES_WGSL, defines=defines, set={"image": 300}, shapes=[2, 2, 4], browser=browser)
    assert get_first_example(checked).actual == "second[0][0].r = inf"


GAIN_GLSL = make_fragment_shader("uniform float gain; out vec4 color;", "color = vec4(1, 1, 1, gain);")


@pytest.mark.device
@pytest.mark.parametrize(
    ("options", "gain", "is_finite"),
    [
        ({}, 70000, True),
        ({"output_format": "rgba16float"}, 65504, True),
        ({"output_format": "rgba16float"}, -70000, False),
        ({"dtype": "f16"}, 70000, False),
        ({"output_format": "rg16float"}, 70000, True),
        ({"output_format": "rgba8unorm"}, 70000, True),
    ],
)
def test_render_target_value_is_checked_against_its_format_before_conversion(options, gain, is_finite):
    assert check(glsl=GAIN_GLSL, set={"gain": gain}, shapes=[2, 2], **options).ok == is_finite


@pytest.mark.device
def test_output_format_applies_to_a_wgsl_fragment_shader():
    text = "@fragment fn main(@location(0) a: f32) -> @location(0) vec4f { return vec4f(a * a); }"
    assert [check(wgsl=text, set={"a": 300}, output_format=name).ok for name in ("", "rg11b10ufloat")] == [True, False]


@pytest.mark.device
@pytest.mark.parametrize(
    ("texture_format", "expression", "should_pass"),
    [
        ("rgba32float", "clamp(a, 0.0, 1.0) + 0.001", False),
        ("rgba8unorm", "clamp(a, 0.0, 1.0) + 0.001", True),
        ("rgba8unorm", "a + 0.02", False),
        ("rgba32float", "a * 1.0001", False),
        ("rgba16float", "a * 1.0001", True),
    ],
)
def test_result_is_compared_in_the_output_format(texture_format, expression, should_pass):
    text = make_fragment_shader(
        "uniform sampler2D image; out float color;",
        f"float a = texelFetch(image, ivec2(gl_FragCoord.xy), 0).r; color = {expression};",
    )
    assert check(glsl=text, op="identity", inputs=[[-3, 0.25, 0.5, 7]], output_format=texture_format).ok == should_pass


@pytest.mark.device
@pytest.mark.parametrize(
    ("text", "should_pass"),
    [
        ("fn f(a: f16) -> f32 { return f32(a * a); }", False),
        ("fn f(a: f16) -> f32 { return f32(a) * f32(a); }", True),
        (
            make_compute_shader("y[i] = f32(x[i] * x[i]);", BUFFERS.replace("x: array<f32>", "x: array<f16>"), "2"),
            False,
        ),
        (
            make_compute_shader(
                "y[i] = f32(x[i]) * f32(x[i]);", BUFFERS.replace("x: array<f32>", "x: array<f16>"), "2"
            ),
            True,
        ),
    ],
)
def test_f32_result_of_f16_operands_is_compared_in_f32(text, should_pass):
    assert check(wgsl=f"enable f16;\n{text}", op="square", inputs=[[300, 3]], dtype="f16").ok == should_pass


@pytest.mark.device
def test_f16_result_of_f32_operands_is_compared_in_f16():
    text = "enable f16;\nfn f(a: f32) -> f16 { return f16(a * a); }"
    assert (checked := check(wgsl=text, op="square", inputs=[[0.1, 3.3]])), checked


@pytest.mark.device
def test_large_f32_output_is_finite_in_a_struct_with_an_f16_output():
    text = "enable f16;\nstruct Both { small: f16, large: f32 }\nfn f(a: f32) -> Both { return Both(1.0, a); }"
    assert (checked := check(wgsl=text, set={"a": 1e30})), checked


@pytest.mark.device
def test_unassigned_out_parameter_is_not_checked_even_through_a_nested_call():
    text = """bool solve(float h, out vec2 t);
    bool f(float h, out vec2 t) { return solve(h, t); }
    bool solve(float h, out vec2 t) { if (h < LOWEST) return false; t = vec2(sqrt(h)); return true; }"""
    assert (checked := check(glsl=text, defines={"LOWEST": "0.0"}, set={"h": "-2,-1,0,1"})), checked
    assert not check(glsl=text, defines={"LOWEST": "-1.5"}, set={"h": "-2,-1,0,1"})
    assert not check(glsl=text, defines={"LOWEST": "9.0"}, set={"h": "-2,-1,0,1"})  # no output is ever assigned


@pytest.mark.device
@pytest.mark.parametrize("precision", ["highp", "mediump"])
@pytest.mark.parametrize("prologue", ["", "if (tint < 0.5) discard;"])
def test_unassigned_component_is_reported_and_not_treated_as_a_discard(precision, prologue):
    text = make_fragment_shader(f"in float tint; out {precision} vec4 color;", f"{prologue} color.rgb = vec3(tint);")
    actual = get_first_example(check(glsl=text, set={"tint": "0,1"}, shapes=[2, 2])).actual
    assert actual == "color.a = unwritten" or (precision, actual) == ("mediump", "nan")  # NVIDIA drops the payload


@pytest.mark.device
def test_each_launch_receives_its_own_varyings():
    text = make_fragment_shader(
        "in vec3 normal; in float scale; out vec4 color;", "color = vec4(normalize(normal), 1. / scale);"
    )
    assert (checked := check(glsl=text, set={"normal": "unit", "scale": "1..2"}, shapes=[3, 3])), checked


@pytest.mark.device
@pytest.mark.subprocess
def test_case_file_keeps_output_options_and_triage_reproduces_an_additional_output(tmp_path):
    scratch_binding = "@group(0) @binding(3) var<storage, read_write> scratch: array<f32>;"
    body = "y[i] = x[i]; saved[i] = log(x[i]); scratch[i] = sqrt(-x[i]);"
    (tmp_path / "k.wgsl").write_text(make_compute_shader(body, BUFFERS_WITH_SAVED + scratch_binding))
    arguments = ["--wgsl", "k.wgsl", "--set", "x=1,0,nan,2", "--ignore-output", "scratch", "--out", "out"]
    assert run_nanproof("check", *arguments, cwd=tmp_path).returncode == 1
    rerun = run_nanproof("run", "out/check.toml", cwd=tmp_path)
    assert (rerun.returncode, "ignored outputs: scratch" in rerun.stdout) == (1, True)
    run_nanproof(
        "triage", "finite/user/wgsl-scalar/f32/check.output-saved", "--from", "out", "--out", "bug", cwd=tmp_path
    )
    reproducer = subprocess.run([sys.executable, "bug/repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (reproducer.returncode, "WRONG" in reproducer.stdout) == (1, True), reproducer.stderr
