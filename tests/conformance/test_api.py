"""User kernels checked on real drivers through the Python API."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support.devices import REPOSITORY_ROOT

from nanproof.backends.errors import DeviceError, InputError
from nanproof.backends.shader.frontend.tokens import MAX_SOURCE_LENGTH
from nanproof.conformance.api import assert_agrees, check
from nanproof.conformance.ops.snippets import generate_snippet
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.shaders.kernel import parse_file_reference

SAMPLE_INPUTS = [[np.nan, -np.inf, -2, 0.5, 7]]


def get_outcomes(checked):
    return {result.id: result.outcome for report in checked.reports for result in report.results}


@pytest.mark.device
def test_assert_agrees_reports_example_cause_and_fix_for_max_relu():
    with pytest.raises(AssertionError) as raised:
        assert_agrees(wgsl="max(a, 0.0)", op="relu")
    assert re.search(r"nan +nan +0\.0", str(raised.value))
    assert "cause: min, max and clamp" in str(raised.value)
    assert "works here: portable" in str(raised.value)
    assert "fn nanproof_relu(" in str(raised.value)


@pytest.mark.device
@pytest.mark.parametrize("name", ["relu", "isnan", "where", "leaky_relu", "vector_norm", "nanargmax"])
def test_snippets_pass_check(name):
    checked = check(**{language: generate_snippet([OPS[name]], language) for language in ("wgsl", "glsl")}, op=name)
    assert checked, checked
    assert {tuple(case_id.split("/")[2:4]) for case_id in get_outcomes(checked)} >= {
        ("wgsl-scalar", "f32"),
        ("wgsl-vec4", "f32"),
        ("glsl-unpacked", "f16"),
        ("glsl-packed", "f16"),
    }


@pytest.mark.device
def test_fault_only_in_vec4_overload_is_detected():
    text = "float f(float x) { return x; }\nvec4 f(vec4 x) { return x.xyzz; }"
    outcomes = get_outcomes(check(glsl=text, op="identity", inputs=[[[1, 2], [3, 4]]]))
    assert outcomes.pop("identity/user/glsl-unpacked/f32/check") == "pass"
    assert outcomes["identity/user/glsl-packed/f32/check"] == "fail"


@pytest.mark.device
@pytest.mark.parametrize(
    ("arguments", "agrees"),
    [
        ({"wgsl": "!(a == b)", "op": "not_equal", "inputs": [SAMPLE_INPUTS[0], 7]}, True),
        ({"wgsl": "a == b", "op": "not_equal", "inputs": [SAMPLE_INPUTS[0], 7]}, False),
        ({"wgsl": "select(b, a, condition)", "op": "where"}, True),
        ({"glsl": "a ? b : c", "op": "where"}, True),
        ({"glsl": "a ? c : b", "op": "where"}, False),
        ({"wgsl": "select(a * 0.01, a, a >= 0.0)", "op": "leaky_relu", "dtype": "f32"}, True),
        ({"wgsl": "select(a * 0.2, a, a >= 0.0)", "op": "leaky_relu", "dtype": "f32"}, False),
        ({"wgsl": "select(a * 0.2, a, a >= 0.0)", "op": "leaky_relu", "attrs": {"alpha": 0.2}}, True),
        ({"glsl": "a * 0.16666667 + 0.1", "numpy": "a / 6 + 0.1"}, True),
        ({"glsl": "a * 0.1667 + 0.1", "numpy": "a / 6 + 0.1"}, False),
        ({"wgsl": "log(1.0 + exp(a))", "numpy": "log(1 + exp(a))", "inputs": [np.float32([1, 100])]}, False),
        ({"wgsl": "select(a, 0.0, a == 7.25)", "numpy": "where(a == 7.25, a, a)"}, False),
        ({"wgsl": "a", "numpy": "a + nan"}, False),
        (
            {"glsl": "float f(float a) { if (a > 1.0) discard; return a; }", "op": "identity", "inputs": SAMPLE_INPUTS},
            False,
        ),
    ],
    ids=lambda value: next(iter(value.values()))[:30] if isinstance(value, dict) else None,
)
def test_check_verdict_matches_kernel_correctness(arguments, agrees):
    checked = check(**arguments)
    assert checked.ok == agrees, checked
    assert bool(checked.failures) != agrees


WGSL_WITH_COLLIDING_NAMES = """enable f16;
diagnostic(off, derivative_uniformity);
struct Sizes { slot: f32, main: f32 }
alias Real = f32;
const slot = 1.0;  /* a /* nested */ comment: é } */
var<private> output: f32;
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
fn nanproof_to_half(a: Real) -> Real { return a; }
fn select(data: f32) -> f32 { return data; }
fn here0(x: Real) -> f32 { output = Sizes(select(x), slot).slot; return nanproof_to_half(output); }
@compute @workgroup_size(1) fn main() { data[0] = here0(data[0]); }
"""
GLSL_WITH_COLLIDING_NAMES = """#version 300 es
precision mediump float;
#define answer(x) \\
  (x)
#define texelFetch 1
struct S { highp float slot, other; };
const float slot = 1.0, in0[2] = float[2](1.0, 2.0);
uniform float unused; in vec2 uv; layout(location = 0) out vec4 color;
highp float _same(highp float);
highp float nanproof_isnan(in highp float x) { return _same(x); }
highp float _same(highp float x) { return answer(S(x, slot).slot); }
void main() { color = vec4(nanproof_isnan(uv.x)); }
"""


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_shader_with_names_that_collide_with_harness_passes(tmp_path, dtype):
    (tmp_path / "a.wgsl").write_text(WGSL_WITH_COLLIDING_NAMES, encoding="utf-8")
    (tmp_path / "a.glsl").write_text(GLSL_WITH_COLLIDING_NAMES, encoding="utf-8")
    shaders = {"wgsl": f"{tmp_path}/a.wgsl:here0", "glsl": f"{tmp_path}/a.glsl:nanproof_isnan"}
    checked = check(**shaders, op="identity", inputs=SAMPLE_INPUTS, dtype=dtype)
    assert set(get_outcomes(checked).values()) == {"pass"}, checked
    assert "here0() in a.wgsl agrees" in str(checked)


@pytest.mark.device
def test_f16_function_runs_only_f16_cases():
    outcomes = get_outcomes(check(wgsl="enable f16;\nfn f(x: f16) -> f16 { return -x; }", op="negative"))
    assert {case_id.split("/")[3] for case_id in outcomes} == {"f16"}
    assert set(outcomes.values()) == {"pass"}


@pytest.mark.device
def test_entry_function_is_selected_by_suffix_op_name_or_user_definition(tmp_path):
    correct_template = "fn {}(x: f32) -> f32 {{ return -x; }}\n"
    incorrect_template = "fn {}(x: f32) -> f32 {{ return x; }}\n"
    file = tmp_path / "two.wgsl"
    file.write_text(correct_template.format("f") + incorrect_template.format("g"))
    with pytest.raises(InputError, match=r"several functions.*f, g"):
        check(wgsl=file, op="negative")
    with pytest.raises(InputError, match=r"unknown function in two\.wgsl 'h'"):
        check(wgsl=f"{file}:h", op="negative")
    assert check(wgsl=f"{file}:f", op="negative", inputs=SAMPLE_INPUTS)
    assert not check(wgsl=f"{file}:g", op="negative", inputs=SAMPLE_INPUTS)
    assert check(
        wgsl=correct_template.format("negative") + incorrect_template.format("g"), op="negative", inputs=SAMPLE_INPUTS
    )
    # If the source has a pasted snippet and a user function, the user function is checked.
    shader = generate_snippet([OPS["relu"]], "wgsl") + "fn mine(x: f32) -> f32 { return nanproof_relu(x) + 1.0; }"
    assert not check(wgsl=shader, op="relu", inputs=SAMPLE_INPUTS)
    assert check(wgsl=generate_snippet([OPS["hardswish"], OPS["relu6"]], "wgsl"), op="relu6", inputs=SAMPLE_INPUTS)


@pytest.mark.device
@pytest.mark.parametrize(
    ("name", "text", "line", "fragment"),
    [
        ("a.wgsl", "// one\n/* two\n */\nfn f(x: f32) -> f32 {\n  return oops;\n}", 5, "oops"),
        (
            "a.wgsl",
            "enable f16;\nfn h(x: f32) -> f32 { return x; }\nfn f(x: f32) -> f32 {\n  return h(x, x);\n}",
            4,
            "argum",
        ),
        ("a.wgsl", "fn f(x: f32) -> f32 {\n  return x + here0();\n}", 2, "`here0`"),
        ("a.wgsl", "\na +\n  oops", 3, "may use a"),
        ("a.glsl", "#version 300 es\n#line 90\nfloat f(float x) {\n\n  return oops;\n}", 5, "oops"),
    ],
)
def test_compile_error_reports_line_in_user_source(tmp_path, name, text, line, fragment):
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    with pytest.raises(InputError, match="does not compile") as raised:
        check(**{name[2:]: tmp_path / name}, op="identity", inputs=SAMPLE_INPUTS)
    message = str(raised.value)
    assert f"\n{name}:{line}: " in message
    assert text.split("\n")[line - 1].strip() in message
    assert fragment in message
    assert "user_" not in message


@pytest.mark.device
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wgsl": "a); } fn x() -> f32 { return (a"}, r"this \) has no matching opening bracket"),
        ({"wgsl": "a) + (a"}, r"this \) has no matching opening bracket"),
        ({"wgsl": "a; output[0] = 1.0"}, "an expression cannot contain `;`"),
        ({"glsl": "a, 1.0"}, "an expression cannot contain `,`"),
        ({"wgsl": "a /* open"}, "never closed"),
        ({"wgsl": "fn f(a: f32) -> f32 { return a;"}, "never closed"),
        ({"glsl": "float f(float a) { return a; }\n#if 0"}, "no #endif"),
        ({"glsl": "float f(float a) { return a; }\nconst"}, "unexpected end of input"),
        ({"glsl": '#include "x"\nfloat f(float a) { return a; }'}, "#include"),
        ({"wgsl": "a\xa0+ 1.0"}, r"U\+00A0"),
        ({"wgsl": " // nothing\n"}, "is empty"),
        ({"wgsl": "struct S { a: f32 }"}, "defines no function"),
        ({"wgsl": "fn f(a: f32, b: f32) -> f32 { return a + b; }"}, r"are not set:\n  b  f32 \(parameter\)"),
        ({"wgsl": "fn f(a: f32) -> f32 { return a; }", "op": "add"}, r"must take \(a, b\)"),
        ({"wgsl": "fn f(a: f32) { }"}, "return a value"),
        ({"glsl": "uniform float k;\nfloat f(float a) { return a * k; }"}, r"are not set:\n  k  float \(uniform\)"),
        ({"wgsl": "missing.wgsl"}, "cannot read missing.wgsl"),
        ({"wgsl": Path("a")}, "cannot read"),
        ({"wgsl": "(" * 101 + "a" + ")" * 101}, "nest deeper"),
        ({"wgsl": "a" + " + a" * 5000}, "limit of 2,000 tokens"),
        ({"wgsl": "a\n" + " " * MAX_SOURCE_LENGTH}, "larger than the limit"),
        ({"wgsl": "a", "op": "sum"}, "sum is a reduction"),
        ({"wgsl": "a", "op": "rellu"}, "Did you mean relu"),
        ({"wgsl": "a", "numpy": "a"}, "either an op or a numpy formula"),
        ({"wgsl": "a", "op": None}, "are not set"),
        ({}, "give the kernel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_kernel_raises_input_error_with_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        check(**{"op": "identity", **arguments})


@pytest.mark.parametrize(
    "text", ["a", "-a", "a/b", "a/2.f", "a/1.e5", "0.5", "a.x > b", "vec2(a, b).x", "a?b:c", "abs(a)", "low"]
)
def test_expression_is_not_parsed_as_file_reference(text):
    assert parse_file_reference(text) is None


WINDOWS_PATHS = [r"C:\a\b.glsl", r"C:\a\b", "C:/a/b", r".\a", r"\\host\share\a"]


@pytest.mark.parametrize(
    "text", ["a.wgsl", "relu.wgls", "shaders/relu", "./a", "/dev/fd/63", "my relu (2).wgsl", "2.frag", *WINDOWS_PATHS]
)
def test_path_is_parsed_as_file_reference(text):
    assert parse_file_reference(text) == (text, "")


@pytest.mark.device
def test_unknown_device_raises_device_error():
    with pytest.raises(DeviceError, match="no-such-card"):
        check(wgsl="a", op="identity", device="no-such-card")


@pytest.mark.device
def test_docs_examples_run(tmp_path, monkeypatch):
    page = (REPOSITORY_ROOT / "docs" / "check.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("relu.wgsl").write_text(generate_snippet([OPS["relu"]], "wgsl"))
    namespace = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, namespace)
    assert [test() for name, test in namespace.items() if name.startswith("test_")]


@pytest.mark.device
def test_records_expose_every_json_key_as_attribute():
    (report,) = check(wgsl="max(a, 0.0)", op="relu", inputs=SAMPLE_INPUTS).reports
    for record in (report, report.results[0]):
        assert all(hasattr(record, key) for key in msgspec.to_builtins(record))
    assert set(report.results[0].quirks) == set(report.quirks) != set()
