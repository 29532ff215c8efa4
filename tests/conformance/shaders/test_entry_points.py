"""Shader entry points, run on real drivers through check, run, page and triage."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
from support.browser import run_page_and_save_results
from support.commands import run_nanproof
from support.markers import BROWSERS, needs_chromium
from support.shader_samples import BLUR_GLSL, LOWEST_F32, SOFTMAX_LAUNCH, SOFTMAX_WGSL

from nanproof.backends.errors import InputError
from nanproof.conformance.api import check

CORRECT_DEFINES = {"THREADS": 4, "LOWEST": LOWEST_F32}
FAULTY_DEFINES = {"THREADS": 4, "LOWEST": "-1e30"}


def get_mismatch_classes(checked):
    return {(mismatch.expected, mismatch.actual) for _, result in checked.failures for mismatch in result.mistakes}


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
def test_softmax_with_barriers_passes_only_with_the_lowest_f32_as_initial_maximum(browser):
    assert (checked := check(wgsl=SOFTMAX_WGSL, defines=CORRECT_DEFINES, **SOFTMAX_LAUNCH, browser=browser)), checked
    assert get_mismatch_classes(
        check(wgsl=SOFTMAX_WGSL, defines=FAULTY_DEFINES, **SOFTMAX_LAUNCH, browser=browser)
    ) == {("+finite", "nan")}


@pytest.mark.device
def test_softmax_with_barriers_passes_in_f16():
    checked = check(wgsl=SOFTMAX_WGSL, defines=CORRECT_DEFINES | {"HALF": 1}, **SOFTMAX_LAUNCH)
    assert checked, checked
    assert {result.dtype for result in checked.reports[0].results} == {"f16"}


@pytest.mark.device
def test_unwritten_outputs_fail_and_name_the_workgroups_flag():
    checked = check(wgsl=SOFTMAX_WGSL, defines=CORRECT_DEFINES, **SOFTMAX_LAUNCH | {"workgroups": 3})
    assert "unwritten. It was dispatched with --workgroups 3" in str(checked)
    assert not checked


STORE_WGSL = """
@group(0) @binding(0) var<storage> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
fn helper(a: vec4f) -> vec4f { return a; }
@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) { y[id.x] = STORED; }
"""


@pytest.mark.device
@pytest.mark.parametrize(
    ("stored_expression", "should_pass"), [("-helper(x[id.x])", True), ("-helper(x[id.x]).xyww", False)]
)
def test_entry_point_is_checked_instead_of_its_helper_function(stored_expression, should_pass):
    checked = check(wgsl=STORE_WGSL, defines={"STORED": stored_expression}, op="negative", shapes=[64])
    assert checked.ok == should_pass
    assert "main() in <wgsl>" in str(checked)


def test_entry_point_without_shapes_raises_input_error():
    with pytest.raises(InputError, match=r"needs the shape(.|\n)*shapes = "):
        check(wgsl=STORE_WGSL, defines={"STORED": "x[id.x]"}, op="identity")


TEXTURE_WGSL = """
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var nearest: sampler;
@group(0) @binding(2) var drawn: texture_storage_2d<rgba8unorm, write>;
@compute @workgroup_size(4, 4) fn main(@builtin(global_invocation_id) id: vec3u) {
  let place = (vec2f(id.xy) + 0.5) / vec2f(textureDimensions(image));
  textureStore(drawn, id.xy, -textureSampleLevel(image, nearest, place, 0.0));
}
"""
FRAGMENT_GLSL = """#version 300 es
precision highp float;
uniform sampler2D left, right;
out vec4 result;
void main() { ivec2 at = ivec2(gl_FragCoord.xy); result = (texelFetch(left, at, 0) - texelFetch(right, at, 0)).LANES; }
"""


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
def test_compute_shader_with_textures_is_compared_with_the_op(browser):
    assert (checked := check(wgsl=TEXTURE_WGSL, op="negative", shapes=[5, 7, 4], browser=browser)), checked
    assert not check(wgsl=TEXTURE_WGSL, op="identity", shapes=[5, 7, 4], browser=browser)


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
@pytest.mark.parametrize(
    ("target", "swizzle", "should_pass"),
    [("glsl-unpacked", "xxxx", True), ("glsl-packed", "xyzw", True), ("glsl-packed", "xywz", False)],
)
def test_fragment_shader_with_two_textures_is_compared_with_the_op(target, swizzle, should_pass, browser):
    checked = check(
        glsl=FRAGMENT_GLSL, defines={"LANES": swizzle}, op="subtract", shapes=[5, 7], target=target, browser=browser
    )
    assert checked.ok == should_pass, checked


@pytest.mark.browser
@pytest.mark.device
@pytest.mark.parametrize("browser", BROWSERS)
def test_legacy_fragment_shader_without_a_reference_is_checked_for_finiteness(browser):
    values = {"place": "uv", "image": "0..1", "grade.*": "0..2"}
    assert check(glsl=BLUR_GLSL, shapes=[6, 6], set=values | {"weights": "0.1..1"}, browser=browser)
    assert not check(glsl=BLUR_GLSL, shapes=[6, 6], set=values | {"weights": "0..1"}, browser=browser)


@pytest.mark.device
def test_shader_that_discards_every_fragment_does_not_pass():
    text = "out vec4 c; uniform float k; void main() { if (k > 0.5) discard; c = vec4(k); }"
    assert check(glsl=text, shapes=[2, 2], set={"k": "0..1"})
    assert not check(glsl=text, shapes=[2, 2], set={"k": 1})


@pytest.mark.device
def test_command_suggested_for_missing_inputs_runs_the_check(tmp_path):
    (tmp_path / "blur.frag").write_text(BLUR_GLSL)
    rejected_process = run_nanproof("check", "--glsl", "blur.frag", cwd=tmp_path)
    assert rejected_process.returncode == 2
    suggested_process = run_nanproof(*shlex.split(rejected_process.stderr.splitlines()[-1])[1:], cwd=tmp_path)
    assert "main() in blur.frag is not finite" in suggested_process.stdout


CASES_TOML = """
[[case]]
name = "rows"
wgsl = "shaders/softmax.wgsl"
op = "softmax"
defines = { THREADS = 4, LOWEST = "-1e30" }
shapes = [[4, 11]]
workgroups = 4
set = { params.columns = 11, params.scale = 1 }

[[case]]
name = "blur"
glsl = "shaders/blur.frag"
shapes = [[6, 6]]
set = { place = "uv", image = "0..1", weights = "weights.npy", "grade.*" = 1 }

[[case]]
name = "index"
wgsl = "fn f(a: f32, n: i32) -> i32 { return n + i32(a > 2.0); }"
numpy = "n + (a > 3)"
set = { a = "0..5", n = "-70000..-69000" }

[[case]]
name = "slope"
wgsl = "fn f(p: vec2f) -> vec2f { return p / dpdx(p.x); }"
set = { p = "0..1" }

[[case]]
name = "image"
wgsl = "shaders/textures.wgsl"
op = "identity"
shapes = [[5, 7, 4]]
"""


@pytest.fixture
def project_directory(tmp_path):
    (tmp_path / "shaders").mkdir()
    for name, text in [("softmax.wgsl", SOFTMAX_WGSL), ("blur.frag", BLUR_GLSL), ("textures.wgsl", TEXTURE_WGSL)]:
        (tmp_path / "shaders" / name).write_text(text)
    np.save(tmp_path / "weights.npy", np.arange(36.0).reshape(6, 6) - 20)
    (tmp_path / "cases.toml").write_text(CASES_TOML)
    return tmp_path


def read_outcomes(directory):
    reports = [json.loads(path.read_text()) for path in directory.glob("*.json")]
    return {result["id"]: result["outcome"] for report in reports for result in report["results"]}


NON_RANDOM_SELECTION = ("cases.toml", "-k", "not random")


@pytest.mark.device
def test_baseline_accepts_entry_point_failures_until_the_shader_changes(project_directory):
    assert run_nanproof("run", *NON_RANDOM_SELECTION, "--out", "out", cwd=project_directory).returncode == 1
    assert run_nanproof("accept", "out", "--baseline", "known", cwd=project_directory).returncode == 0
    assert (
        run_nanproof(
            "run", *NON_RANDOM_SELECTION, "--out", "out", "--baseline", "known", cwd=project_directory
        ).returncode
        == 0
    )
    (project_directory / "cases.toml").write_text(CASES_TOML.replace("-1e30", "-1e3"))
    assert (
        run_nanproof(
            "run", *NON_RANDOM_SELECTION, "--out", "out", "--baseline", "known", cwd=project_directory
        ).returncode
        == 1
    )


@pytest.mark.browser
@pytest.mark.device
@needs_chromium
def test_page_is_self_contained_and_matches_native_outcomes(project_directory, tmp_path_factory):
    page_directory = tmp_path_factory.mktemp("elsewhere")
    run_nanproof("run", *NON_RANDOM_SELECTION, "--out", "out", cwd=project_directory)
    assert (
        run_nanproof(
            "page", *NON_RANDOM_SELECTION, "--out", str(page_directory / "p.html"), cwd=project_directory
        ).returncode
        == 0
    )
    run_nanproof("judge", str(run_page_and_save_results(page_directory / "p.html")), "--out", "out", cwd=page_directory)
    assert read_outcomes(page_directory / "out") == read_outcomes(project_directory / "out")


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("case_id", "expected_text"),
    [
        ("softmax/user/wgsl-scalar/f32/rows", "nan"),
        ("finite/user/glsl-unpacked/f32/blur", "should be"),
        ("formula/user/wgsl-scalar/f32/index", "n = -"),
        ("finite/user/wgsl-scalar/f32/slope", "nan"),
        ("identity/user/wgsl-scalar/f32/image", "all 1.0"),
    ],
)
def test_triage_reproducer_runs_the_whole_shader_and_exits_1(project_directory, case_id, expected_text):
    process = run_nanproof("triage", case_id, "--from", "cases.toml", "--out", "bug", cwd=project_directory)
    assert expected_text in process.stdout.partition("Smallest case")[2], process.stdout + process.stderr
    reproducer = subprocess.run(
        [sys.executable, "bug/repro.py"], cwd=project_directory, capture_output=True, text=True, check=False
    )
    assert (reproducer.returncode, "WRONG" in reproducer.stdout) == (1, True), reproducer.stdout + reproducer.stderr


@pytest.mark.device
def test_search_tries_equal_values_for_uniforms_with_overlapping_ranges():
    glsl = """uniform vec3 a, b, c; uniform float near, far;
    void main() { gl_FragColor = vec4(a + b + c, 1.0 / (near - far)); }"""
    checked = check(glsl=glsl, set={"*": "0..1", "near": "0.1..10", "far": "5..100"}, shapes=[2, 2])
    inputs = checked.failures[0][1].examples[0].inputs
    assert inputs["near"] == inputs["far"]


@pytest.mark.device
@pytest.mark.parametrize("body", ["gl_FragColor = vec4(t); gl_FragDepth", "gl_Position = vec4(t); gl_PointSize"])
def test_depth_and_point_size_are_checked_outputs(body):
    glsl = f"uniform float t; void main() {{ {body} = 1.0 / t; }}"
    assert [check(glsl=glsl, set={"t": t}, shapes=[2, 2]).ok for t in (0, 1)] == [False, True]
