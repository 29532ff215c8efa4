"""`nanproof check`, and the use of its results by `run` and `triage`."""

import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from nanproof.backends.ir.interpreter import Interpreter
from nanproof.conformance.api import check
from nanproof.conformance.shaders.as_kernel import get_user_function
from nanproof.conformance.shaders.cases import build_user_cases
from nanproof.conformance.shaders.kernel import UserKernel
from nanproof.conformance.suites.case_file import parse_cases, read_case_file
from nanproof.conformance.suites.toml_writer import write_case_file


def run_cli(working_directory, *arguments):
    command = [sys.executable, "-m", "nanproof.cli", *arguments]
    return subprocess.run(command, cwd=working_directory, capture_output=True, text=True, check=False)


@pytest.mark.subprocess
def test_mismatch_exits_1_and_its_case_id_works_in_triage_and_run(tmp_path):
    process = run_cli(tmp_path, "check", "--wgsl", "max(a, 0.0)", "--op", "relu", "--out", "out")
    assert process.returncode == 1, process.stderr
    assert "nanproof snippet relu --lang wgsl" in process.stdout
    (report_path,) = (tmp_path / "out").glob("*.json")
    assert {result["kernel"] for result in json.loads(report_path.read_text())["results"]} == {"user"}

    triage_arguments = process.stdout.splitlines()[-1].partition("nanproof ")[2].split()
    assert "a = [nan]" in run_cli(tmp_path, *triage_arguments).stdout
    assert run_cli(tmp_path, "run", "out/check.toml", triage_arguments[1]).returncode == 1


@pytest.mark.subprocess
def test_generated_snippet_exits_0_and_writes_no_files(tmp_path):
    (tmp_path / "relu.wgsl").write_text(run_cli(tmp_path, "snippet", "relu", "--lang", "wgsl").stdout)
    process = run_cli(tmp_path, "check", "--wgsl", "relu.wgsl", "--op", "relu")
    assert process.returncode == 0, process.stdout + process.stderr
    assert "nanproof_relu() in relu.wgsl agrees with relu" in process.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["relu.wgsl"]


@pytest.mark.subprocess
def test_compile_error_exits_2_without_a_traceback(tmp_path):
    process = run_cli(tmp_path, "check", "--glsl", "max(x, 0.0)", "--op", "relu")
    assert process.returncode == 2
    assert "<glsl>:1:" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.subprocess
def test_existing_user_file_is_not_overwritten(tmp_path):
    (tmp_path / "check.toml").write_text("mine")
    process = run_cli(tmp_path, "check", "--wgsl", "a", "--op", "identity", "--out", ".")
    assert (process.returncode, (tmp_path / "check.toml").read_text()) == (2, "mine")


@pytest.mark.parametrize("comment", ["plain", "''' \"\"\" \\ \x7f \U0001f600 ]]\n// [[case]]"])
def test_written_case_file_compiles_to_identical_jobs(tmp_path, comment):
    wgsl = f"// {comment}\nfn f(x: f32) -> f32 {{ return x; }}\nfn g(x: f32) -> f32 {{ return -x; }}"
    kernel = UserKernel(wgsl="f.wgsl:g", files=(("f.wgsl", wgsl),), glsl="-a", numpy='-a  # it\'s "minus"')
    path = write_case_file(kernel, tmp_path)
    assert tomllib.loads(path.read_text(encoding="utf-8"))["file"] == [{"path": "f.wgsl", "text": wgsl}]

    def compute_fingerprints(cases):
        return {case.id: case.compile().fingerprint for case in cases}

    assert compute_fingerprints(parse_cases(read_case_file(path))) == compute_fingerprints(build_user_cases(kernel))


@pytest.mark.parametrize(
    ("language", "text", "is_modeled"),
    [
        ("wgsl", "select(a * -0.5, a, !(a < 1e-3f) && a != 2.)", True),
        ("glsl", "a > .0 ? a : a < -1.0 ? -1.0 : float(isnan(a))", True),
        ("wgsl", "bitcast<f32>(bitcast<u32>(a) & 1u)", False),
        ("wgsl", "max(a, a > 0.0)", False),
        ("glsl", "a ? a : a", False),
        ("glsl", "a +", False),
        ("glsl", "a * float(1 / 2)", True),
        ("glsl", "float f(float x) { if (x > 0.0) x = 1.0; return x; }", False),
        ("glsl", "float f(mediump float x) { return x; }", False),
        ("glsl", "#define abs(x) x\nfloat f(float x) { return abs(x); }", True),
        ("glsl", "float f(float x) { return x; } vec4 f(vec4 x) { return -x; }", False),
        ("glsl", "vec4 f(vec4 x) { return x == x ? x : -x; }", False),
        ("wgsl", "fn f(x: vec4f) -> vec4f { return x.xyzz; }", False),
        ("wgsl", "fn f(x: f16) -> f16 { return x; }", False),
        ("wgsl", "fn identity(x: f32) -> f32 { return identity(x); }", False),
        ("wgsl", "fn f(x: f32) -> f32 { var y = x; " + "y += x; " * 500 + "return y; }", False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_only_code_that_lowers_to_ir_is_modeled_on_the_host(language, text, is_modeled):
    assert build_identity_function(language, text).is_modeled == is_modeled


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("wgsl", "const K = 2; fn f(x: f32) -> f32 { var y: f32 = x; y *= K; if y < 0 { return -y; } return y + 1; }"),
        ("wgsl", "fn f(x: vec4<f32>) -> vec4f { let y = x * vec4(2.0); return select(y + 1.0, -y, y < vec4f(0)); }"),
        (
            "glsl",
            "#version 300 es\n#define K 2.0\n"
            "float g(float x, bool flip) { if (flip) return -x; else { return x + 1.; } }"
            "\nhighp float f(in float a) { const float x = K; /* twice */ float y = a * x; return g(y, y < 0.0); }",
        ),
    ],
)
def test_interpreter_evaluates_user_functions(language, text):
    kernel = build_identity_function(language, text)
    assert Interpreter().run(kernel, {"a": np.float32([-3, 0, 4])}, {}).tolist() == [6, 1, 9]


def build_identity_function(language, text):
    return get_user_function(build_user_cases(UserKernel(op="identity", **{language: text}))[0].get_invocations()[0].op)


GELU_WGSL = """
fn my_tanh(u: f32) -> f32 { let e = exp(2.0 * u); return (e - 1.0) / (e + 1.0); }
fn gelu(x: f32) -> f32 {
  let u = 0.7978845608 * (x + 0.044715 * x * x * x);
  return 0.5 * x * (1.0 + my_tanh(u));
}
"""


@pytest.mark.subprocess
def test_output_ends_with_the_diagnostic_and_triage_shrinks_to_a_finite_input(tmp_path):
    (tmp_path / "gelu.wgsl").write_text(GELU_WGSL)
    lines = run_cli(tmp_path, "check", "--wgsl", "gelu.wgsl", "--op", "gelu_tanh", "--out", "ck").stdout.splitlines()
    assert len(lines) < 40
    assert any("gelu.wgsl:2:37: Inf is generated here, from exp(" in line for line in lines[-14:])
    assert lines[-3].endswith("nanproof snippet gelu_tanh --lang wgsl")
    triage_output = run_cli(tmp_path, *lines[-1].partition("nanproof ")[2].split()).stdout
    assert "a = [100.0]" in triage_output
    assert "Cause: the kernel is wrong as written" in triage_output


@pytest.mark.device
@pytest.mark.parametrize(
    ("wgsl", "expected_expressions"),
    [
        ("log(1.0 + exp(a))", ["exp(a)"]),
        ("select(log(1.0 + exp(a)), sqrt(-a), a < 0.0)", ["exp(a)"]),
        ("select(a + 1.0, exp(a), a < 0.0)", []),
    ],
)
def test_diagnostic_names_the_first_non_finite_intermediate_that_affects_the_result(wgsl, expected_expressions):
    _, result = check(wgsl=wgsl, op="softplus", inputs=[[np.inf, 100, 88.8]]).failures[0]
    assert (result.causes, [site.text for site in result.sites]) == (["wrong-as-written"], expected_expressions)


@pytest.mark.subprocess
def test_kernel_that_cannot_be_interpreted_still_reports_a_cause(tmp_path):
    wgsl = "bitcast<f32>(bitcast<u32>(a) & 1u)"
    check_output = run_cli(tmp_path, "check", "--wgsl", wgsl, "--op", "identity", "--out", "ck").stdout
    triage_output = run_cli(tmp_path, *check_output.splitlines()[-1].partition("nanproof ")[2].split()).stdout
    for text in (check_output, triage_output, (tmp_path / "nanproof-triage/issue.md").read_text()):
        assert "wrong as written" in text
        assert "not analysed" not in text


@pytest.mark.device
@pytest.mark.parametrize(("extra_factor", "expected_op"), [("", "gelu_tanh"), (" * select(1.0, 1.01, a > 50.0)", "")])
def test_finite_only_mismatch_suggests_another_op_only_if_the_kernel_matches_it(extra_factor, expected_op):
    wgsl = f"0.5 * a * (1.0 + tanh(clamp(0.7978845608 * (a + 0.044715 * a * a * a), -10.0, 10.0))){extra_factor}"
    checked = check(wgsl=wgsl, op="gelu", inputs=[[0.75, -3, np.nan]])
    assert "Only finite values differ" in str(checked)
    assert checked.matching_op == expected_op
    assert ("use --op gelu_tanh" in str(checked)) == bool(expected_op)


@pytest.mark.device
def test_suppressed_nan_is_not_reported_as_a_finite_only_mismatch():
    assert "Only finite" not in str(check(wgsl="1.0 + f32(a > 0.0)", op="identity", inputs=[[5, np.nan]]))


@pytest.mark.subprocess
def test_dtype_and_target_flags_filter_the_cases(tmp_path):
    arguments = ["check", "--wgsl", "a", "--glsl", "a", "--op", "identity", "--out", "out"]
    assert run_cli(tmp_path, *arguments, "--dtype", "f16", "--target", "wgsl-vec4").returncode == 0
    (report_path,) = (tmp_path / "out").glob("*.json")
    results = json.loads(report_path.read_text())["results"]
    assert {(result["target"], result["dtype"]) for result in results} == {("wgsl-vec4", "f16")}
    assert "unknown dtype" in run_cli(tmp_path, *arguments, "--dtype", "f64").stderr
