"""Triage on real drivers. The bugs are in the kernels, so they reproduce on any driver."""

import ast
import shlex
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from support.commands import run_nanproof
from support.devices import get_builtin_case, make_custom_case

from nanproof.backends.errors import InputError
from nanproof.conformance.commands.triage.files import write_files
from nanproof.conformance.commands.triage.investigation import MinimizedCase, TriageResult, triage_case
from nanproof.conformance.commands.triage.recorded import triage_recorded
from nanproof.conformance.commands.triage.sources import find_and_triage
from nanproof.conformance.commands.triage.text import format_triage
from nanproof.conformance.oracle.chain import bind_actual_operands
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.runner.loop import CaseRun, Runner
from nanproof.conformance.runner.report_builder import ReportBuilder
from nanproof.conformance.runner.results import collect_job_shaders
from nanproof.conformance.suites.case_file import CaseFile, parse_cases
from nanproof.conformance.suites.selection import Selection
from nanproof.reports.errors import ReportError
from nanproof.reports.records import Scope

RELU_CASE_ID = "relu/native/wgsl-scalar/f32/specials"
PADDING_LEAK_CASE_ID = "chain/native/glsl-packed/f32/remainder-matmul-13"


@pytest.fixture(scope="module")
def devices():
    with open_devices(Selection(), {"wgsl", "glsl"}) as devices:
        yield devices


def parse_user_case(body, target):
    cases = parse_cases(CaseFile("cases.toml", f'[[case]]\nname = "x"\n{body}'))
    return next(case for case in cases if case.target.name == target)


def run_case(devices, case):
    device = next(local_device for local_device in devices if local_device.device.language == case.target.language)
    return device, Runner([device]).run(case).results[0][1]


def run_triage(devices, case):
    return triage_case(case, *run_case(devices, case))


def get_minimized_inputs(triage_result):
    invocation = triage_result.minimized.invocation
    return [operand.tolist() for operand in invocation.operands[: invocation.input_count]]


def run_script(script):
    """Run `script` in Python's isolated mode and return its exit status."""
    process = subprocess.run([sys.executable, "-I", script], capture_output=True, text=True, check=False)
    assert "Traceback" not in process.stderr, process.stderr
    return process.returncode


def build_remote_report(devices, case, **device_fields):
    """Run `case` locally and return a report that attributes the result to a device that is not installed."""
    local_device, result = run_case(devices, case)
    device = msgspec.structs.replace(local_device.device, id="acme-x1-vulkan", **{"name": "Acme X1", **device_fields})
    shaders = collect_job_shaders(case.compile().job)
    report_builder = ReportBuilder([device], 1)
    report_builder.add_run(CaseRun([(device, result)], shaders, []))
    return report_builder.build_reports(Scope())[0]


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("case_id", "expected_size"),
    [
        (RELU_CASE_ID, 1),
        ("argmax/native/wgsl-vec4/f16/specials", 2),
        ("max/native/glsl-unpacked/f16/specials", 2),
        (PADDING_LEAK_CASE_ID, 1),
    ],
)
def test_reproducer_exits_1_and_workaround_exits_0(devices, tmp_path, case_id, expected_size):
    triage_result = run_triage(devices, get_builtin_case(case_id))
    assert triage_result.minimized.invocation.operands[0].size == expected_size
    assert triage_result.passing_kernels[0] == "portable"
    assert {"issue.md", "repro.py", "repro.html", "workaround.py"} <= set(write_files(triage_result, tmp_path))
    script = (tmp_path / "repro.py").read_text()
    imported = {name.name for node in ast.parse(script).body if isinstance(node, ast.Import) for name in node.names}
    assert imported == {"sys", "numpy", "wgpu" if "wgsl" in case_id else "moderngl"}
    assert len(script.splitlines()) < 160
    assert (run_script(tmp_path / "repro.py"), run_script(tmp_path / "workaround.py")) == (1, 0)
    issue = (tmp_path / "issue.md").read_text()
    assert all(
        part in issue for part in (triage_result.device.driver, "## Cause", "nanproof snippet", "sys.exit(status)")
    )


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    "case_id",
    [
        "identity/native/wgsl-vec4/f32/uniform",
        "identity/native/glsl-packed/f32/uniform",
        "identity/native/glsl-packed/f32/varying",
        "identity/native/glsl-unpacked/f32/rgba8",
        "identity/portable/glsl-packed/f16/specials",
        "chain/portable/glsl-packed/f32/remainder-matmul-13",
        "astype_int/portable/glsl-unpacked/f32/specials",
        "astype_int/portable/wgsl-vec4/f16/specials",
        "softmax/portable/glsl-packed/f32/several-passes",
        "mean/portable/wgsl-scalar/f16/long-pool",
    ],
)
def test_reproducer_exits_0_for_every_job_kind_when_the_device_is_correct(devices, tmp_path, case_id):
    case = get_builtin_case(case_id)
    local_device, result = run_case(devices, case)
    compiled = case.compile()
    outputs = compiled.unpack(local_device.submit(compiled)().outputs)
    *_, last_invocation = bind_actual_operands(case.get_invocations(), outputs)
    minimized = MinimizedCase(case, last_invocation, result.examples)
    write_files(TriageResult(local_device.device, result, {}, minimized), tmp_path)
    assert result.examples
    assert run_script(tmp_path / "repro.py") == 0


@pytest.mark.device
def test_chain_shrinks_to_its_first_failing_step_and_keeps_the_padding_leak(devices):
    triage_result = run_triage(devices, get_builtin_case(PADDING_LEAK_CASE_ID))
    assert (triage_result.result.step.number, triage_result.minimized.case.op) == (2, "matmul")
    assert np.isnan(triage_result.minimized.case.codegen_options.padding)
    assert np.isfinite(np.concatenate(get_minimized_inputs(triage_result), axis=None)).all()
    assert run_case(devices, triage_result.minimized.case)[1].causes == ["padding-leak"]


@pytest.mark.device
def test_shrinking_keeps_the_triggering_value_and_simplifies_the_others(devices):
    body = 'wgsl = "select(a + b, 0.0, a == 7.25)"\nop = "add"\ninputs = [[[1], [7.25], [3]], [9.5, 11]]'
    assert get_minimized_inputs(run_triage(devices, parse_user_case(body, "wgsl-scalar"))) == [[7.25], [1]]


@pytest.mark.device
def test_shrinking_keeps_the_neighboring_components_that_a_failure_needs(devices):
    body = f'wgsl = "fn f(x: vec4f) -> vec4f {{ return x.xyzz; }}"\nop = "identity"\ninputs = [{list(range(3, 40))}]'
    ((*_, third, fourth),) = values = get_minimized_inputs(run_triage(devices, parse_user_case(body, "wgsl-vec4")))
    assert len(values[0]) == 4
    assert third != fourth


@pytest.mark.device
def test_shrinking_keeps_the_expected_value_from_the_case_file(devices, tmp_path):
    triage_result = run_triage(
        devices, parse_user_case('op = "abs"\ninputs = [[1, -5, 2]]\nexpect = [1, 6, 2]', "glsl-packed")
    )
    assert get_minimized_inputs(triage_result) == [[-5]]
    assert triage_result.minimized.invocation.expect.tolist() == [6]
    assert triage_result.passing_kernels == []


@pytest.mark.device
@pytest.mark.subprocess
def test_unshrinkable_inputs_are_written_to_an_npz_file(devices, tmp_path):
    triage_result = run_triage(
        devices, parse_user_case(f'op = "sum"\ninputs = [{[1] * 100}]\nexpect = 7', "glsl-unpacked")
    )
    assert "not shrunk" in triage_result.notes[0]
    assert "repro.npz" in write_files(triage_result, tmp_path)
    assert run_script(tmp_path / "repro.py") == 1
    (tmp_path / "moved.py").write_text((tmp_path / "repro.py").read_text().replace("repro.npz", "gone.npz"))
    assert subprocess.run([sys.executable, tmp_path / "moved.py"], capture_output=True).returncode == 2
    write_files(run_triage(devices, get_builtin_case(RELU_CASE_ID)), tmp_path)
    assert not (tmp_path / "repro.npz").exists()


@pytest.mark.device
def test_kernel_that_fails_on_other_inputs_is_listed_as_partially_passing(devices):
    triage_result = run_triage(devices, parse_user_case('op = "relu"\nwgsl = "a"\ninputs = [[-1]]', "wgsl-scalar"))
    assert "portable" in triage_result.passing_kernels
    assert "native" in triage_result.partially_passing_kernels


@pytest.mark.device
@pytest.mark.parametrize(
    ("case_id", "expected_size"),
    [(RELU_CASE_ID, 1), (PADDING_LEAK_CASE_ID, 13), ("max/native/wgsl-vec4/f32/specials", 7)],
)
def test_triage_of_a_report_without_its_device_builds_a_failing_case(devices, tmp_path, case_id, expected_size):
    report = build_remote_report(devices, get_builtin_case(case_id))
    (tmp_path / "report.json").write_bytes(msgspec.json.encode(report))
    triage_result = find_and_triage(case_id, [tmp_path], Selection(), 30)
    assert not triage_result.is_rerun
    assert "Nothing was rerun, because Acme X1" in "\n".join(format_triage(triage_result))
    assert triage_result.minimized.invocation.operands[0].size == expected_size
    assert run_case(devices, triage_result.minimized.case)[1].outcome == "diverges"


@pytest.mark.device
def test_report_of_a_user_kernel_notes_the_missing_case_file(devices, tmp_path):
    report = build_remote_report(
        devices, parse_user_case('op = "relu"\nwgsl = "a + 0.125"\ninputs = [[1]]', "wgsl-scalar")
    )
    triage_result = triage_recorded(report, report.results[0], None, "it is elsewhere")
    assert write_files(triage_result, tmp_path) == ["issue.md"]
    assert "a + 0.125" in (tmp_path / "issue.md").read_text()
    assert "cases.toml is not available" in triage_result.notes[-1]


@pytest.mark.device
def test_untrusted_report_text_is_escaped_in_the_reproducer_and_issue(devices, tmp_path):
    untrusted_text = 'x"""\\\nopen("made", "w") # </details> ``` @someone \x1b[2J'
    report = build_remote_report(devices, get_builtin_case(RELU_CASE_ID), name=untrusted_text, driver=untrusted_text)
    report.results[0].examples[0].inputs["a"] = untrusted_text
    triage_result = triage_recorded(report, report.results[0], get_builtin_case(RELU_CASE_ID), "it is elsewhere")
    write_files(triage_result, tmp_path)
    tree = ast.parse((tmp_path / "repro.py").read_text())
    assert "open" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    issue = (tmp_path / "issue.md").read_text()
    assert "\x1b" not in issue
    assert "\nopen(" not in issue


@pytest.mark.device
def test_corrupt_example_bits_give_no_minimized_case(devices):
    report = build_remote_report(devices, get_builtin_case(RELU_CASE_ID))
    report.results[0].examples[0].bits["a"] = "0x" + "f" * 40
    triage_result = triage_recorded(report, report.results[0], get_builtin_case(RELU_CASE_ID), "it is elsewhere")
    assert triage_result.minimized is None


@pytest.mark.device
def test_existing_user_file_is_not_overwritten(devices, tmp_path):
    (tmp_path / "repro.py").write_text("mine")
    with pytest.raises(ReportError, match="would be lost"):
        write_files(run_triage(devices, get_builtin_case(RELU_CASE_ID)), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("case_id", "message"),
    [
        ("relu", "is not a case id"),
        ("relu/native/wgsl-scalar/f32/special", "Did you mean relu/native/wgsl-scalar/f32/specials"),
        ("relu/user/wgsl-scalar/f32/check", "add --from"),
    ],
)
def test_invalid_case_id_raises_input_error(case_id, message):
    with pytest.raises(InputError, match=message):
        find_and_triage(case_id, [], Selection(), 30)


@pytest.mark.subprocess
def test_passing_case_exits_0_and_writes_no_files(tmp_path):
    command = [sys.executable, "-m", "nanproof.cli", "triage", RELU_CASE_ID.replace("native", "portable")]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (process.returncode, list(tmp_path.iterdir())) == (0, [])
    assert "nothing to triage" in process.stdout


@pytest.mark.device
def test_triage_command_printed_by_run_works_when_pasted(tmp_path):
    (tmp_path / "my cases").mkdir()
    (tmp_path / "my cases/a.toml").write_text('[[case]]\nname = "x"\nop = "relu"\nwgsl = "a"\ninputs = [[2, -1]]')
    stdout = run_nanproof("run", "my cases/a.toml", "--out", "out", cwd=tmp_path).stdout
    arguments = shlex.split(next(line for line in stdout.splitlines() if "triage" in line).partition("nanproof ")[2])
    assert arguments[2:] == ["--from", "out", "--from", "my cases/a.toml"]
    assert "Smallest case" in run_nanproof(*arguments, cwd=tmp_path).stdout


@pytest.mark.parametrize("name", ["saved.json", ""])
def test_page_results_file_is_rejected_with_the_judge_command(tmp_path, name):
    (tmp_path / "saved.json").write_text('{"nanproof_results": 1, "plan": {}}')
    with pytest.raises(InputError, match=r"Run `nanproof judge .*saved\.json --out their-results` first"):
        find_and_triage(RELU_CASE_ID, [tmp_path / name], Selection(), 30)


@pytest.mark.device
def test_long_argmax_row_shrinks_to_two_elements(devices):
    row = np.arange(50_257) % 11.0
    row[31_337] = np.nan
    triage_result = run_triage(devices, make_custom_case("argmax", [row], "wgsl-vec4", "native"))
    assert triage_result.minimized.invocation.operands[0].size == 2


@pytest.mark.device
def test_attention_shrinks_the_key_axis_in_three_operands_together(devices):
    operands = [np.ones((2, 4)), np.ones((300, 4)), np.ones((300, 3)), np.arange(300) > 0]
    triage_result = run_triage(devices, make_custom_case("attention", operands, "glsl-packed", "online"))
    assert get_minimized_inputs(triage_result) == [[[1]], [[1], [1]], [[1], [1]], [0, 1]]


@pytest.mark.device
@pytest.mark.subprocess
def test_shrinking_keeps_the_length_that_an_f16_sum_needs_to_overflow(devices, tmp_path):
    triage_result = run_triage(devices, make_custom_case("mean", [np.full(400, 200)], "wgsl-scalar", "f16_sum", "f16"))
    assert 65504 / 200 < triage_result.minimized.invocation.operands[0].size < 340
    write_files(triage_result, tmp_path)
    assert run_script(tmp_path / "repro.py") == 1


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    "case_id", ["identity/native/glsl-unpacked/f32/unorm8", "astype_int/clamped/wgsl-scalar/f32/specials"]
)
def test_reproducer_decodes_unorm8_and_integer_outputs(devices, tmp_path, case_id):
    write_files(run_triage(devices, get_builtin_case(case_id)), tmp_path)
    assert run_script(tmp_path / "repro.py") == 1


@pytest.mark.device
@pytest.mark.subprocess
def test_chain_whose_steps_pass_individually_keeps_all_steps(devices, tmp_path):
    text = "[[case]]\nname = 'x'\ndtype = 'f16'\ninputs = [300]\nsteps = [{op = 'square'}, {op = 'sqrt'}]\nexpect = 300"
    case = next(case for case in parse_cases(CaseFile("cases.toml", text)) if case.kernel == "portable")
    report = build_remote_report(devices, case)
    for triage_result in (
        run_triage(devices, case),
        triage_recorded(report, report.results[0], case, "it is elsewhere"),
    ):
        assert (triage_result.result.step.number, len(triage_result.minimized.case.get_invocations())) == (1, 2)
        write_files(triage_result, tmp_path)
        assert run_script(tmp_path / "repro.py") == 1


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("op", "operand", "kernel", "expected_shape"),
    [("softmax", np.full((3, 50_000), 100), "unshifted", (50_000,)), ("astype_int", [1, 3e38], "clamped", (1,))],
)
def test_recorded_values_give_a_reproducer_for_a_long_row_or_an_integer_result(
    devices, tmp_path, op, operand, kernel, expected_shape
):
    case = make_custom_case(op, [operand], "wgsl-scalar", kernel)
    report = build_remote_report(devices, case)
    triage_result = triage_recorded(report, report.results[0], case, "it is elsewhere")
    invocation = triage_result.minimized.invocation
    assert (invocation.operands[0].shape, invocation.expect) == (expected_shape, None)
    write_files(triage_result, tmp_path)
    assert run_script(tmp_path / "repro.py") == 1
