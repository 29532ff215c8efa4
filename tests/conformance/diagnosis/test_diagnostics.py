"""Diagnostics on real drivers: source locations, causes, undefined values and portability warnings."""

import json

import pytest
from support.commands import run_nanproof
from support.markers import BROWSERS, needs_chromium
from support.shader_samples import COMMON_GLSL, LIGHTS_GLSL, SOFTMAX_LAUNCH, SOFTMAX_WGSL

from nanproof.conformance.api import check
from nanproof.conformance.ops.snippets import generate_snippet
from nanproof.conformance.ops.table import OPS

pytestmark = pytest.mark.device


def get_first_failure(checked):
    assert checked.failures, checked
    return checked.failures[0][1]


def list_diagnostics(result):
    return [(diagnostic.event, diagnostic.line, diagnostic.text) for diagnostic in result.sites]


@pytest.mark.browser
@pytest.mark.parametrize("browser", BROWSERS)
@pytest.mark.parametrize("use_f16", [False, True])
def test_nan_is_traced_through_workgroup_memory_to_the_originating_inf(browser, use_f16):
    if browser and use_f16:
        pytest.skip("SwiftShader has no f16")
    defines = {"THREADS": 4, "LOWEST": "-1e3", "HALF": use_f16}
    result = get_first_failure(check(wgsl=SOFTMAX_WGSL, defines=defines, **SOFTMAX_LAUNCH, browser=browser))
    assert [(diagnostic.event, diagnostic.line, diagnostic.operands) for diagnostic in result.sites[:2]] == [
        ("nan-born", 34, ["0.0", "inf"]),
        ("inf-born", 32, ["1.0", "0.0"]),
    ]
    assert result.causes == ["wrong-as-written"]


@pytest.fixture
def lights_path(tmp_path):
    (tmp_path / "common.glsl").write_text(COMMON_GLSL)
    (tmp_path / "lights.glsl").write_text(LIGHTS_GLSL)
    return tmp_path / "lights.glsl"


@pytest.mark.browser
@pytest.mark.parametrize("browser", BROWSERS)
def test_diagnostic_has_the_location_and_text_of_the_user_source(lights_path, browser):
    checked = check(glsl=f"{lights_path}:lobe", set={"*": "0..1"}, browser=browser)
    diagnostic = get_first_failure(checked).sites[0]
    assert (diagnostic.file, diagnostic.line, diagnostic.column, diagnostic.text) == (
        "lights.glsl",
        6,
        10,
        "INVERSE_PI * spread / squared(below)",
    )
    output = str(checked)
    assert (
        f"lights.glsl:6:10: NaN is generated here, from 0.0 / 0.0\n      return {diagnostic.text};\n{' ' * 13}^^^"
        in output
    )


def test_diagnostic_inside_a_macro_points_to_the_expansion_site(lights_path):
    lights_path.write_text("#include <common>\nfloat f(float a) {\n  return unit(a);\n}")
    assert list_diagnostics(get_first_failure(check(glsl=lights_path, numpy="clip(a, 0, 1)"))) == [
        ("nan-lost", 3, "unit(a)")
    ]


HARMLESS_EVENTS_WGSL = """fn f(v: vec3f, n: i32) -> f32 {
  let spare = select(1.0 / v.x, 0.0, v.x == 0.0) + select(sqrt(v.x - 1.0), 0.0, v.x < 1.0);
  var total = vec3f(spare);
  for (var i = 0; i < n; i++) {
    total += 2.0 / (v - f32(i) * vec3f(0, 1, 0));
  }
  return total.y;
}"""


def test_harmless_events_and_other_components_produce_no_diagnostic():
    result = get_first_failure(check(wgsl=HARMLESS_EVENTS_WGSL, set={"v": [0, 2, 0], "n": 4}))
    assert [(diagnostic.event, diagnostic.line, diagnostic.operands) for diagnostic in result.sites] == [
        ("inf-born", 5, ["2.0", "0.0"])
    ]


LOOP_TEMPLATE = "fn f(a: f32) -> f32 {{ var y = 0.0; for (var i = 0; i < 1; i++) {{\n y = {}; }} return y; }}"


@pytest.mark.parametrize(
    ("expression", "op", "cause", "event"),
    [
        ("select(0.0, a, a > 0.0)", "relu", "wrong-as-written", "nan-lost"),
        ("max(a, 0.0)", "relu", "min-max-drop-nan", "nan-lost"),
        ("a * 0.0", "times_zero", "folded-times-zero", "nan-lost"),
        ("a - a", "minus_self", "folded-self-subtraction", "nan-lost"),
        ("f32(a != a)", "isnan", "ordered-not-equal", "nan-lost"),
        ("log(1.0 + exp(a))", "softplus", "wrong-as-written", "inf-born"),
    ],
)
def test_failure_in_a_loop_reports_cause_event_and_line(expression, op, cause, event):
    result = get_first_failure(check(wgsl=LOOP_TEMPLATE.format(expression), op=op, dtype="f32"))
    assert (result.causes[0], result.sites[0].event, result.sites[0].line) == (cause, event, 2)


def test_nan_suppressed_in_a_max_reduction_reports_its_line():
    loop = "for (var k = 1; k < terms; k++) {\n m = max(m, x_at(k)); }"
    text = f"fn f(terms: i32) -> f32 {{ var m = x_at(0); {loop} return m; }}"
    assert list_diagnostics(get_first_failure(check(wgsl=text, op="max", dtype="f32")))[0] == (
        "nan-lost",
        2,
        "max(m, x_at(k))",
    )


def test_nan_suppressed_by_an_argmax_comparison_reports_its_line():
    loop = "for (var k = 0; k < terms; k++) {\n if (x_at(k) >= best) { best = x_at(k); at = k; } }"
    text = f"fn f(terms: i32) -> f32 {{ var best = -1e9; var at = -1; {loop} return f32(at); }}"
    result = get_first_failure(check(wgsl=text, op="argmax", inputs=[[1, float("nan"), 2]]))
    assert list_diagnostics(result) == [("nan-lost", 2, "x_at(k) >= best")]


def test_mediump_overflow_reports_half_precision_and_suggests_highp():
    text = "precision {} float;\nfloat f(float x) {{\n  float y = x * x;\n  return y / (1.0 + y);\n}}"
    result = get_first_failure(check(glsl=text.format("mediump"), set={"x": 1000}))
    assert (result.causes, list_diagnostics(result)[-1]) == (["half-precision"], ("inf-born", 3, "x * x"))
    assert "highp" in result.sites[-1].fix
    assert check(glsl=text.format("highp"), set={"x": 1000})


@pytest.mark.parametrize(("call", "diagnostic_count"), [("length(a)", 1), ("mod(a.x, 0.01)", 0)])
def test_mediump_overflow_inside_a_builtin_reports_half_precision(call, diagnostic_count):
    text = f"precision mediump float;\nfloat f(vec2 a) {{ return {call}; }}"
    result = get_first_failure(check(glsl=text, set={"a": [1000, 1]}))
    assert (result.causes, len(result.sites)) == (["half-precision"], diagnostic_count)


IS_NAN_BY_BITS = "(bitcast<u32>(r) & 0x7fffffffu) > 0x7f800000u"


@pytest.mark.parametrize(
    ("body", "uses_undefined_value"),
    [
        ("return max(sqrt(a), 0.0);", True),
        ("return pow(a, 2.0);", True),
        ("return clamp(smoothstep(a, a * a, 0.5), 0.0, 1.0);", True),
        ("return max(normalize(vec2f(a, 0.0)).x, 0.0);", True),
        ("if (log(a) > 1.0) { return 1.0; } return 0.0;", True),
        ("return f32(i32(a / a) > 5 || i32(a / a) % 2 == 1);", True),
        ("var n = 0.0; while (!(n > sqrt(a)) && n < 9.0) { n += 1.0; } return n;", True),
        ("return faceForward(vec2f(1.0), vec2f(sqrt(a)), vec2f(1.0)).x;", True),
        ("return select(sqrt(a), 0.0, a < 0.0);", False),
        (f"let r = sqrt(a); return select(r, 0.0, {IS_NAN_BY_BITS});", False),
        (f"let r = sqrt(a); return select(max(r, 1.0), 0.0, {IS_NAN_BY_BITS});", False),
        ("let r = sqrt(a); return select(0.0, r, r == r);", False),
        ("return min(abs(1.0 / a), 5.0);", False),
        ("return 1.0 / (1.0 + exp(a * 200.0));", False),
    ],
)
def test_check_fails_only_if_the_output_depends_on_an_undefined_value(body, uses_undefined_value):
    checked = check(wgsl=f"fn f(a: f32) -> f32 {{ {body} }}", set={"a": [-2, 0, 0.5, 3]})
    assert [result.causes for _, result in checked.failures] == (
        [["undefined-value"]] if uses_undefined_value else []
    ), checked
    assert all(result.sites for _, result in checked.failures)


def test_function_name_with_an_isinf_prefix_is_not_treated_as_a_classification_guard():
    text = "bool isInFront(float d) { return d > 0.5; }\nfloat f(float a) { return float(isInFront(sqrt(a))); }"
    assert "depends on an undefined value" in str(check(glsl=text, set={"a": [-2, 3]}))


def test_builtin_overflow_is_attributed_in_a_function_called_on_samples():
    """asinh(1e30) is 69.8, but Mesa's formula for asinh overflows."""
    checked = check(glsl="asinh(a * b)", set={"a": [1, 1e30], "b": [1, 2]})
    assert {cause for _, result in checked.failures for cause in result.causes} <= {"overflow-in-formula"}
    assert checked.failures or "llvmpipe" not in checked.reports[0].device.name


@pytest.mark.parametrize("name", ["safe_pow", "safe_normalize", "safe_smoothstep", "atan2", "vector_norm"])
def test_snippet_passes_with_no_portability_warning_or_skipped_diagnosis(name):
    checked = check(wgsl=generate_snippet([OPS[name]], "wgsl"), op=name, dtype="f32")
    assert checked, checked
    assert not [result for result in checked.reports[0].results if result.elsewhere or result.unexamined]


@pytest.mark.browser
@needs_chromium
def test_predicted_swiftshader_failure_reproduces_on_swiftshader():
    text = "fn f(a: f32) -> f32 {\n  let doubled = a + a;\n  return tanh(doubled);\n}"
    local_check = check(wgsl=text, set={"a": "-50..50"})
    (warning,) = local_check.reports[0].results[0].elsewhere
    assert local_check and (warning.cause, warning.line) == ("overflow-in-tanh", 3)
    assert {"SwiftShader", "Apple Metal (reported, not measured)"} <= set(warning.devices)
    assert "It is right here, but" in str(local_check)
    assert not check(wgsl=text, set={"a": "-50..50"}, strict=True)
    swiftshader_failure = get_first_failure(
        check(wgsl=text, set={"a": warning.example.inputs["a"]}, browser="chromium")
    )
    assert (swiftshader_failure.causes, swiftshader_failure.sites[0].line) == (["overflow-in-tanh"], 3)
    assert check(wgsl=text.replace("tanh(doubled)", "tanh(clamp(doubled, -10, 10))"), set={"a": "-50..50"}, strict=True)


def test_diagnostic_appears_in_stdout_json_summary_and_triage_issue(lights_path):
    directory = lights_path.parent
    check_process = run_nanproof(
        "check", "--glsl", "lights.glsl:lobe", "--set", "*=0..1", "--out", "out", cwd=directory
    )
    (report_path,) = (directory / "out").glob("*.json")
    diagnostic = json.loads(report_path.read_text())["results"][0]["sites"][0]
    assert {"event", "file", "line", "column", "text", "operands"} <= diagnostic.keys()
    triage_process = run_nanproof(
        *check_process.stdout.splitlines()[-1].partition("nanproof ")[2].split(), cwd=directory
    )
    texts = [(directory / name).read_text() for name in ("out/summary.md", "nanproof-triage/issue.md")]
    for text in (check_process.stdout, triage_process.stdout, *texts):
        assert "lights.glsl:6:10: NaN is generated here" in text
        assert "fix for line 6" in text and "is known to" not in text
