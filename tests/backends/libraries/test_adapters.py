"""Tests of user-written Python adapters, and of the verdict rules that apply to every library."""

import json

import pytest
from support.commands import run_nanproof
from support.libraries import (
    build_repeated_options,
    get_mismatch_classes,
    parse_printed_command,
    read_results_by_id,
    run_python_script,
)

from nanproof.conformance.ops.table import OPS
from nanproof.reports.files import read_reports

pytestmark = pytest.mark.subprocess

ADAPTER_SOURCE = """
import os, pathlib, time
import numpy as np
from neighbour import relu

pathlib.Path("loaded").touch()
version = "1.2"

def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)

def lacking(a):
    raise NotImplementedError("not yet")

ops = {
    "relu": relu,
    "softmax": softmax,
    "clip": lambda a, min, max: np.clip(a, min, max),
    "negative": lambda a: np.negative(a, out=a),
    "sqrt": lambda a: np.sqrt(a) * 1.009,
    "rsqrt": lambda a: 1.02 / np.sqrt(a),
    "identity": lambda a: a * np.float32(1.001),
    "floor": lambda a: np.floor(np.where(abs(a) < 1.17e-38, 0, a)),
    "log": lambda a: np.log(np.where(abs(a) < 1.17e-38, 0, a)),
    "ceil": lambda a: np.ceil(a).ravel(),
    "sign": lambda a: None,
    "exp": lambda a: 1 / 0,
    "tan": lacking,
    "abs": lambda a: os.abort() if a.ndim == 3 else abs(a),
    "trunc": lambda a: time.sleep(60) if a.ndim == 3 else np.trunc(a),
}
"""


def create_adapter_project(directory):
    (directory / "ours.py").write_text(ADAPTER_SOURCE)
    (directory / "neighbour.py").write_text("import numpy as np\nrelu = lambda a: np.where(a > 0, a, 0)")
    return directory


@pytest.fixture
def project(tmp_path):
    return create_adapter_project(tmp_path)


@pytest.fixture(scope="module")
def adapter_run(tmp_path_factory):
    """The project directory after one run of the adapter, and a function that looks up a result by op and scenario."""
    directory = create_adapter_project(tmp_path_factory.mktemp("adapter"))
    process = run_nanproof("run", "--library", "./ours.py", "--dtype", "f32", "--timeout", "2", cwd=directory)
    assert process.returncode == 1
    results = read_results_by_id(directory / "nanproof-results")
    return directory, lambda op, scenario="specials": results[f"{op}/ours/python/f32/{scenario}"]


def test_correct_ops_pass_and_suppressed_nan_fails(adapter_run):
    directory, get_result = adapter_run
    assert {get_result(op).outcome for op in ("softmax", "clip", "negative")} == {"pass"}
    assert (get_result("relu").outcome, get_mismatch_classes(get_result("relu"))) == ("fail", {("nan", "0")})
    (report,) = read_reports([directory / "nanproof-results"])
    assert (report.device.id, report.device.software, report.device.driver) == ("ours-python", True, "ours.py 1.2")


def test_tolerance_is_one_percent_within_the_same_value_class(adapter_run):
    _, get_result = adapter_run
    assert (get_result("sqrt").outcome, get_result("rsqrt").outcome) == ("pass", "fail")
    assert get_mismatch_classes(get_result("identity")) == {("+finite", "+inf"), ("-finite", "-inf")}


def test_flushed_subnormal_diverges_instead_of_failing(adapter_run):
    _, get_result = adapter_run
    log_result = get_result("log", "subnormals")
    assert (log_result.outcome, log_result.causes) == ("diverges", ["flushed-subnormal"])
    assert get_result("floor", "subnormals").outcome == "pass"


@pytest.mark.parametrize(
    ("op", "outcome", "detail"),
    [
        ("ceil", "fail", "gave the shape [512], where numpy gives [2, 256]"),
        ("sign", "fail", "the adapter returned a NoneType"),
        ("exp", "fail", "ZeroDivisionError"),
        ("tan", "unsupported", "not yet"),
        ("cos", "unsupported", "ours.py has no cos"),
    ],
)
def test_op_without_valid_output_reports_the_reason(adapter_run, op, outcome, detail):
    _, get_result = adapter_run
    assert get_result(op).outcome == outcome
    assert detail in get_result(op).detail


def test_crash_or_timeout_affects_only_one_case(adapter_run):
    directory, get_result = adapter_run
    assert (get_result("abs", "odd-sizes").outcome, get_result("trunc", "odd-sizes").outcome) == ("crash", "timeout")
    assert {get_result(op, scenario).outcome for op in ("abs", "trunc") for scenario in ("specials", "finite")} == {
        "pass"
    }
    assert read_reports([directory / "nanproof-results"])[0].complete


def test_requested_op_missing_from_adapter_exits_1(project):
    assert run_nanproof("run", "--library=ours.py", "--op=softmax", "--dtype=f32", cwd=project).returncode == 0
    process = run_nanproof("run", "--library=ours.py", "--op=softmax", "--dtype=f32", "--op=cos", cwd=project)
    assert process.returncode == 1
    assert "ours:python did not run cos" in process.stdout


def test_summary_flags_listed_op_that_never_ran_and_counts_unlisted_ops(adapter_run):
    directory, _ = adapter_run
    summary = (directory / "nanproof-results/summary.md").read_text()
    assert "ours:python did not run tan" in summary and "did not run cos" not in summary
    assert summary.count(f"does not list them: {len(OPS) - 15} ops") == 1 and "unsupported cases" not in summary


def test_unsupported_case_exits_1_until_accepted_in_baseline(tmp_path):
    (tmp_path / "picky.py").write_text(
        "def only_numbers(a):\n  if (a != a).any(): raise NotImplementedError('no NaN')\n  return abs(a)\n"
        "ops = {'abs': only_numbers}"
    )
    arguments = ["run", "--library=picky.py", "--op=abs"]
    process = run_nanproof(*arguments, cwd=tmp_path)
    assert (process.returncode, "NotImplementedError: no NaN" in process.stdout) == (1, True)
    run_nanproof("accept", "nanproof-results", "--baseline=known", cwd=tmp_path)
    assert run_nanproof(*arguments, "--baseline=known", cwd=tmp_path).returncode == 0


def test_adapter_suffix_is_case_insensitive(tmp_path):
    (tmp_path / "OURS.PY").write_text("ops = {'abs': abs}")
    assert run_nanproof("run", "--library=OURS.PY", "--op=abs", cwd=tmp_path).returncode == 0


def test_adapter_supports_case_files_and_baselines(project):
    (project / "cases.toml").write_text(
        '[[case]]\nname = "ours"\ninputs = [[[nan, 1, -2]]]\nsteps = [{ op = "negative" }, { op = "relu" }]\n'
    )
    arguments = ["run", "cases.toml", "--library", "ours.py", "--baseline", "known"]
    process = run_nanproof(*arguments, cwd=project)
    assert "first bad step: 2 of 2, relu" in process.stdout
    assert run_nanproof(*parse_printed_command(process.stdout, "as expected:"), cwd=project).returncode == 0
    assert run_nanproof(*arguments, cwd=project).returncode == 0
    (project / "neighbour.py").write_text("import numpy as np\nrelu = lambda a: np.maximum(a, 0)")
    process = run_nanproof(*arguments, cwd=project)
    assert process.returncode == 1
    assert "1 newly right" in process.stdout


def test_printed_commands_run_and_reproducer_passes_after_fix(project):
    process = run_nanproof("run", "relu/ours/python/f32/specials", "--library", project / "ours.py", cwd=project)
    assert run_nanproof(*parse_printed_command(process.stdout, "rerun:"), cwd=project).returncode == 1
    assert run_nanproof(*parse_printed_command(process.stdout, "reproducer:"), cwd=project).returncode == 0
    assert "np.array([nan], np.float32)" in (project / "nanproof-triage/issue.md").read_text()
    assert str(project) not in (project / "nanproof-triage/issue.md").read_text()
    assert run_python_script("nanproof-triage/repro.py", project).returncode == 1
    (project / "neighbour.py").write_text("import numpy as np\nrelu = lambda a: np.maximum(a, 0.0) + 0")
    assert run_python_script("nanproof-triage/repro.py", project).returncode == 0


def test_reading_a_report_does_not_import_its_adapter(adapter_run):
    directory, _ = adapter_run
    (directory / "loaded").unlink()
    assert json.loads((directory / "nanproof-results/ours-python.json").read_text())["device"]["details"]["adapter"]
    process = run_nanproof("triage", "relu/ours/python/f32/specials", "--from", "nanproof-results", cwd=directory)
    assert process.returncode == 2
    assert "add --library" in process.stderr
    # The exit status is 1 because the adapter lists tan but does not implement it.
    assert run_nanproof("report", "nanproof-results", "--out", "again", cwd=directory).returncode == 1
    assert not (directory / "loaded").exists()


def test_sharded_and_parallel_runs_give_the_same_results(project):
    arguments = ["run", "--library=ours.py", "--dtype=f32", *build_repeated_options("--op", "relu clip softmax")]
    run_nanproof(*arguments, "--out=whole", "-n", "2", cwd=project)
    for shard in ("1/2", "2/2"):
        run_nanproof(*arguments, "--out=parts", "--shard", shard, cwd=project)
    assert len(read_results_by_id(project / "whole")) > 20
    assert run_nanproof("diff", "whole", "parts", cwd=project).returncode == 0


@pytest.mark.browser
@pytest.mark.parametrize(
    ("adapter_source", "arguments", "message"),
    [
        ("", "--library=tfjs:webgl", "npm install @tensorflow/tfjs-core @tensorflow/tfjs-backend-cpu"),
        ("", "--library=torch:cpu", "-m pip install torch"),
        ("", "--library=tfjs:metal", "It has: webgl, webgl-unpacked, webgpu, cpu"),
        ("", "--library=tfjs", "needs a back end"),
        ("", "--library=pytorch:cpu", "Did you mean torch?"),
        ("", "--library=gone.py", "there is no such file"),
        ("", "--library=a.py --library=b/a.py", "the same ids"),
        ("", "--library=user.py", "Rename user.py"),
        ("", "--library=a.py --library-flag=DEBUG=true", "sets a flag of TensorFlow.js"),
        ("", "--library=tfjs:webgl --library-flag=WEBGL_CPU_FORWARD=true", "must be false"),
        ("", "--library=tfjs:webgl --library-flag=DEBUG", "takes NAME=true"),
        ("", "--library=a.py relu/native/wgsl-vec4/f32/specials", "takes only library cases"),
        ("\nimport nothing_of_this_name", "--library=a.py", "at line 2: ModuleNotFoundError"),
        ("ops = [abs]", "--library=a.py", "the adapter must define `ops`"),
        ("ops = {'relu': abs}; dtypes = ['float32']", "--library=a.py", 'its `dtypes` must be ["f32"]'),
        ("ops = {'Relu': abs}", "--library=a.py", "Did you mean relu"),
    ],
)
def test_invalid_library_or_adapter_exits_2_with_cause(tmp_path, adapter_source, arguments, message):
    (tmp_path / "a.py").write_text(adapter_source)
    process = run_nanproof("run", "--op=relu", *arguments.split(), cwd=tmp_path)
    assert process.returncode == 2
    assert message in process.stderr
