"""Parsing and validation of TOML case files."""

import re
import shutil

import msgspec
import numpy as np
import pytest
from support.devices import REPOSITORY_ROOT

from nanproof.backends.errors import InputError
from nanproof.conformance.cases.invocation import create_invocation
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.suites import case_file
from nanproof.conformance.suites.case_file import CaseFile, parse_cases, read_case_file
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection

DOCS = (REPOSITORY_ROOT / "docs" / "case-files.md").read_text(encoding="utf-8")
SHADER = "// ours\nfn act(x: f32) -> f32 {\n  return max(x, 0.0);\n}\n"
CASE_FILE_TEXT = """[[case]]
name = "pool"
op = "max_pool"
inputs = [[[[[nan], [1.0]], [[3.0], [2.0]]]]]
attrs = { window = 2, stride = 1 }
dtype = "f16"

[[case]]
name = "own"
op = "relu"
wgsl = "act.wgsl"
glsl = '''
float act(float x) {
  return max(x, 0.0);
}
'''
inputs = [[-1.0, nan]]
"""


def parse_case_body(body):
    return parse_cases(CaseFile("cases.toml", f'[[case]]\nname = "x"\n{body}'))


def compute_fingerprints(file):
    return {case.id: case.compile().fingerprint for case in parse_cases(file)}


def write_and_read_case_file(directory, transform=lambda text: text):
    directory.mkdir(exist_ok=True)
    (directory / "act.wgsl").write_bytes(transform(SHADER).encode())
    (directory / "cases.toml").write_bytes(transform(CASE_FILE_TEXT).encode())
    return read_case_file(directory / "cases.toml")


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: re.sub(r"(?<!')\n", " \t\n", text) + "\n\n",
        lambda text: re.sub(r"([123])\.0", r"\1", text),
        lambda text: text.replace("window = 2", "Window = 2.0"),
        lambda text: text.replace("max_pool", " Max_Pool").replace('"relu"', '"ReLU"').replace("f16", "F16"),
    ],
    ids=["crlf", "cr", "bom", "no-last-newline", "spaces", "integers", "float-attr", "letter-case"],
)
def test_formatting_variants_produce_identical_jobs(tmp_path, transform):
    assert compute_fingerprints(write_and_read_case_file(tmp_path / "other", transform)) == compute_fingerprints(
        write_and_read_case_file(tmp_path / "clean")
    )


def test_serialized_case_file_embeds_shaders_without_absolute_paths(tmp_path):
    file = write_and_read_case_file(tmp_path)
    expected = compute_fingerprints(file)
    (tmp_path / "act.wgsl").unlink()
    decoded = msgspec.json.decode(msgspec.json.encode(file), type=CaseFile)
    assert compute_fingerprints(decoded) == expected
    assert str(tmp_path).encode() not in msgspec.json.encode(file)


def test_shader_that_is_not_embedded_is_not_read_from_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is not among the bundled files"):
        parse_cases(CaseFile("cases.toml", write_and_read_case_file(tmp_path).text))


def test_shader_path_without_shader_extension_is_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    (tmp_path / "cases.toml").write_text('[[case]]\nname = "x"\nop = "relu"\nwgsl = "notes.txt"')
    with pytest.raises(InputError, match=r"case 'x': wgsl must be .* ends in \.wgsl"):
        read_case_file(tmp_path / "cases.toml")


def test_op_case_expands_to_every_kernel_and_target():
    cases = parse_case_body('op = "relu"\ninputs = [[1, nan]]')
    assert len(cases) == 4 * len(OPS["relu"].kernels)
    assert {(case.scenario, case.suite, case.dtype) for case in cases} == {("x", "cases.toml", "f32")}


def test_user_kernel_without_inputs_uses_built_in_scenarios():
    cases = parse_case_body('numpy = "a + b"\nwgsl = "a + b"')
    assert {(case.op, case.kernel, case.target.language) for case in cases} == {("formula", "user", "wgsl")}
    assert {(case.scenario, case.dtype) for case in cases} == {
        ("x", "f32"),
        ("x", "f16"),
        ("x.finite", "f32"),
        ("x.subnormals", "f32"),
    }
    assert {case.dtype for case in parse_case_body('op = "relu"\nglsl = "a"\ndtype = "f16"')} == {"f16"}


def test_inputs_are_rounded_and_broadcast():
    (invocation,) = parse_case_body('op = "add"\ninputs = [[[0.1], [1e6]], [0, 1]]\ndtype = "f16"')[0].get_invocations()
    assert invocation.indexing.shape == (2, 2)
    assert invocation.operands[0].tolist() == [[np.float16(0.1)], [np.inf]]


def format_nested_array(depth, inner="1"):
    return "[" * depth + inner + "]" * depth


def format_row(length):
    return str([1] * length)


def format_column(length):
    return str([[1]] * length)


INVALID_CASES = [
    ("", "give either op or steps"),
    ('op = "relu"\nsteps = [{ op = "relu" }]', "give either op or steps"),
    ('op = "rellu"\ninputs = [1]', "Did you mean relu"),
    ('op = "relu"\ninput = [1]', "unknown field 'input'. Did you mean inputs"),
    ("op = 3", r"Expected `str \| null`, got `int` - at `op`"),
    ('op = "relu"\ninputs = [1]\ndtype = "f64"', "unknown dtype 'f64'"),
    ('op = "relu"', r"relu takes 1 inputs? \(a\), not 0"),
    ('op = "add"\ninputs = [1, 2, 3]', r"add takes 2 inputs \(a, b\), not 3"),
    (f'op = "relu"\ninputs = {format_row(8)}', r"limit is 7\. .* \[\[1, 2, 3\]\]"),
    ('op = "add"\ninputs = [[1, 2], [1, 2, 3]]', "do not broadcast"),
    ('op = "relu"\ninputs = [[]]', "input 1 is empty"),
    ('op = "relu"\ninputs = [[[1], [1, 2]]]', "ragged"),
    ('op = "relu"\ninputs = [[1, [2]]]', "ragged"),
    ('op = "relu"\ninputs = [["nan"]]', "without quotes"),
    ('op = "relu"\ninputs = [[2020-01-01]]', "not a number"),
    (f'op = "relu"\ninputs = [1{"0" * 400}]', "not a number"),
    ('op = "relu"\ninputs = [[NaN]]', "TOML spells them nan"),
    ('op =\xa0"relu"', r"line 3, .* It reads 'op =\\xa0"),
    ('op = "relu"\ninputs = [[1, 2]]\nexpect = [1]', r"expect has the shape \[1\], but the result has \[2\]"),
    ('op = "relu"\ninputs = [1]\nattrs = { axis = 0 }', "unknown attr of relu"),
    ('op = "clip"\ninputs = [1, 2]\nattrs = { min = 0 }', "min is given twice"),
    ('op = "clip"\ninputs = [1]\nattrs = { min = [0] }', "min must be a number"),
    ('op = "sum"\ninputs = [[1]]\nattrs = { axis = "last" }', "made of numbers"),
    ('op = "sum"\ninputs = [[1]]\nattrs = { axis = { a = 1 } }', "a list of pairs"),
    (f'op = "sum"\ninputs = [[1]]\nattrs = {{ axis = {format_nested_array(4)} }}', "a list of pairs"),
    ('op = "sum"\ninputs = [[1]]\nattrs = { axis = 1 }', "axis 1 does not fit"),
    ('op = "sum"\ninputs = [[1]]\nattrs = { axis = nan }', "whole numbers"),
    (f'op = "max_pool"\ninputs = [{format_nested_array(4)}]', "needs the attr window"),
    ('steps = [{ op = "relu" }]\ninputs = [1]\nattrs = { axis = 0 }', "attrs belong to a step"),
    ('steps = [{ op = "relu", input = [1] }]', "unknown field `input`"),
    ('wgsl = "a"\nsteps = [{ op = "relu" }]', "cannot be a chain"),
    ('wgsl = "a"', "are not set"),
    ('numpy = "a"\ninputs = [1]', "give the kernel"),
    ('wgsl = "a"\nop = "relu"\nexpect = 1', "expect needs inputs"),
    ('wgsl = "a"\nop = "relu"\nattrs = { alpha = 1 }', "unknown attr of relu"),
    ('wgsl = "fn f(a: f16) -> f16 { return a; }"\nop = "relu"\ninputs = [1]', 'add dtype = "f16"'),
    # Size limits, which must be checked before the arrays are allocated.
    (f'op = "relu"\ninputs = [{format_nested_array(9)}]', "more than 8 axes"),
    (f'op = "relu"\ninputs = [{format_nested_array(100_000)}]', "deeper than the limit of 8 axes"),
    ("inputs = [1]\nsteps = [" + '{ op = "relu" },' * 65 + "]", "65 steps, and the limit is 64"),
    (f'op = "add"\ninputs = [{format_row(4097)}, {format_column(4097)}]', "limit is 16,777,216"),
    (f'op = "add"\ninputs = [{format_row(9000)}, {format_column(9000)}]', "output values, and the limit is 67,108,864"),
    (f'op = "pad"\ninputs = [{format_nested_array(8)}]\nattrs = {{ padding = 1000000 }}', "output values"),
    (
        f'inputs = [{format_row(1025)}, {format_column(1024)}]\nsteps = [{{ op = "add" }}, {{ op = "sum" }}]',
        "1,049,600 terms for each output, and the limit is 1,048,576",
    ),
    (
        f'inputs = [{format_row(4000)}, {format_column(4000)}]\nsteps = [{{ op = "add" }}, {{ op = "sort" }}]',
        "terms in all, and the limit is 268,435,456",
    ),
]


@pytest.mark.parametrize(("body", "message"), INVALID_CASES, ids=[message[:40] for _, message in INVALID_CASES])
def test_invalid_case_is_rejected_with_filename_and_cause(body, message):
    with pytest.raises(InputError, match=message) as raised:
        parse_case_body(body)
    assert str(raised.value).startswith("cases.toml")
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    "body",
    [
        f'op = "relu"\ninputs = [{format_nested_array(8)}]',
        f'inputs = [{format_row(1024)}, {format_column(1024)}]\nsteps = [{{ op = "add" }}, {{ op = "sum" }}]',
        f'op = "concat"\ninputs = {format_column(7)}',
        "inputs = [1]\nsteps = [" + '{ op = "relu" },' * 64 + "]",
    ],
    ids=["axes", "terms", "inputs", "steps"],
)
def test_case_at_limit_is_accepted(body):
    assert parse_case_body(body)[0].compile().job.passes


def test_create_invocation_rejects_more_than_8_axes():
    with pytest.raises(InputError, match="9 axes, and the limit is 8"):
        create_invocation(OPS["relu"], [np.zeros((1,) * 9, np.float32)], {}, "f32")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", r"under the heading \[\[case\]\]"),
        (b"[case]\nname = 'x'", r"under the heading \[\[case\]\]"),
        (b"[[cases]]\nname = 'x'", "not 'cases'"),
        (b"case = [1]", "case 1: Expected `object`"),
        (b"[[case]]\nop = 'relu'", "missing required field `name`"),
        (b"[[case]]\nname = 'a/b'", "no / or control character"),
        (b"[[case]]\nname = ' '", "1 to 100 characters"),
        (b"[[case]]\nname = '" + b"x" * 101 + b"'", "1 to 100 characters"),
        (b"[[case]]\nname = 'x'\nop = 'relu'\ninputs = [1]\n" * 2, "two relu cases are named 'x'"),
        (b"[[case]]\nname = 'x'\nop = 'relu'\nwgsl = 'gone.wgsl'", r"case 'x': cannot read .*gone\.wgsl"),
        ("[[case]]".encode("utf-16"), "save it as UTF-8"),
        (b"[[case]]\n" * (case_file.MAX_CASES + 1), "10,001 cases, and the limit is 10,000"),
        (b"#" * (case_file.MAX_LENGTH + 1), "larger than the limit"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_invalid_case_file_is_rejected(tmp_path, content, message):
    (tmp_path / "cases.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        select_cases(Selection(sources=[str(tmp_path / "cases.toml")]))


@pytest.mark.parametrize("name", ["missing.toml", "."])
def test_missing_file_or_directory_path_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match="cannot read"):
        read_case_file(tmp_path / name)


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL), ids=lambda _: "")
def test_docs_examples_parse_and_compile(example, tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    (tmp_path / "cases.toml").write_text(example, encoding="utf-8")
    for case in parse_cases(read_case_file(tmp_path / "cases.toml")):
        if case.target.name == "wgsl-scalar":
            assert case.compile().job.passes


def test_docs_mention_every_case_field():
    documented_names = set(re.findall(r"`(\w+)`", DOCS))
    assert set(case_file.CaseSpec.__struct_fields__) <= documented_names
