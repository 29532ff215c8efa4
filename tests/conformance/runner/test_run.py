"""`nanproof run` and `pytest conformance`, run as subprocesses."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from support.commands import run_nanproof
from support.devices import REPOSITORY_ROOT, get_shared_runner
from support.markers import needs_chromium
from support.report_factories import make_device, make_report, make_result

from nanproof.conformance.plugin.collector import _iter_gpu_requirement_errors
from nanproof.conformance.runner.options import RunOptions
from nanproof.conformance.suites.selection import Selection

SELECTION_FLAGS = ("--op", "not_equal", "--op", "relu", "--scenario", "specials")
SWIFTSHADER_ICD = "/usr/lib/chromium/vk_swiftshader_icd.json"


def read_results(directory):
    reports = [json.loads(path.read_text()) for path in sorted(directory.glob("*.json"))]
    assert reports and all(report["complete"] for report in reports)
    return {(report["device"]["id"], report["device"]["ordinal"]): report["results"] for report in reports}


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "conformance", "-q", "-p", "no:cacheprovider", *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    assert run_nanproof("run", *SELECTION_FLAGS, "--out", directory, cwd=directory).returncode == 0
    return directory


@pytest.mark.device
@pytest.mark.subprocess
def test_packages_and_pytest_config_in_working_directory_are_ignored(reference_directory, tmp_path):
    for name in ("backends/__init__.py", "conformance/__init__.py", "conftest.py", "wgpu.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('mine')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-flag")
    for worker_count in ("0", "2"):
        process = run_nanproof("run", *SELECTION_FLAGS, "-n", worker_count, cwd=tmp_path, PYTEST_ADDOPTS="-k nothing")
        assert process.returncode == 0
        assert read_results(tmp_path / "nanproof-results") == read_results(reference_directory)


@pytest.mark.device
@pytest.mark.subprocess
def test_pytest_gives_same_results_as_run_command(reference_directory, tmp_path):
    process = run_pytest("-n", "2", "-k", "(not_equal or [relu/) and specials", "--out", tmp_path)
    assert process.returncode == 0, process.stdout
    assert re.search(r"\d+ passed, \d+ diverges", process.stdout)
    assert read_results(tmp_path) == read_results(reference_directory)
    assert json.loads(next(tmp_path.glob("*.json")).read_text())["scope"]["suites"] == []


@pytest.mark.device
def test_merged_shards_equal_unsharded_run(reference_directory, tmp_path):
    for shard in ("1/3", "2/3", "3/3"):
        assert run_nanproof("run", *SELECTION_FLAGS, "--shard", shard, "--out", "shards", cwd=tmp_path).returncode == 0
    assert run_nanproof("report", "shards", "--out", "merged", cwd=tmp_path).returncode == 0
    assert read_results(tmp_path / "merged") == read_results(reference_directory)


@pytest.mark.subprocess
@pytest.mark.parametrize("worker_count", ["0", "2"])
def test_empty_shard_fails_but_merges_successfully(tmp_path, worker_count):
    arguments = ("run", "abs/portable/glsl-packed/f32/specials", "-n", worker_count, "--out", "shards", "--shard")
    assert {run_nanproof(*arguments, shard, cwd=tmp_path).returncode for shard in ("1/2", "2/2")} == {0, 1}
    assert run_nanproof("report", "shards", "--out", "merged", cwd=tmp_path).returncode == 0


@pytest.mark.device
def test_shards_of_different_selections_are_not_merged(tmp_path):
    for op, shard in [("relu", "1"), ("minimum", "2")]:
        run_nanproof("run", "--op", op, "--target=glsl", f"--shard={shard}/2", "--out", shard, cwd=tmp_path)
    assert "different selections" in run_nanproof("report", "1", "2", "--out", "merged", cwd=tmp_path).stderr


@pytest.mark.device
def test_case_file_cannot_overwrite_built_in_baseline_entries(reference_directory, tmp_path):
    (tmp_path / "mine.toml").write_text('[[case]]\nname = "specials"\nop = "relu"\ninputs = [1]')
    run_nanproof("accept", reference_directory, "--baseline", "known", cwd=tmp_path)
    run_nanproof("run", "mine.toml", cwd=tmp_path)
    assert run_nanproof("accept", "nanproof-results", "--baseline", "known", cwd=tmp_path).returncode == 0
    for results_directory in (reference_directory, "nanproof-results"):
        process = run_nanproof("report", results_directory, "--baseline", "known", "--out", "both", cwd=tmp_path)
        assert process.returncode == 0


def start_socket_worker(stack, directory, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    server = stack.enter_context(
        subprocess.Popen(command, cwd=directory, env=os.environ | environment, stdout=subprocess.PIPE)
    )
    stack.callback(server.kill)
    server.stdout.readline()  # wait for the server's startup message
    time.sleep(0.1)
    return f"socket={address}"


@pytest.mark.device
@pytest.mark.subprocess
@needs_chromium
def test_each_remote_worker_reports_its_own_devices(reference_directory, tmp_path):
    other_environment = {"VK_DRIVER_FILES": SWIFTSHADER_ICD, "GALLIUM_DRIVER": "softpipe"}
    run_nanproof("run", *SELECTION_FLAGS, "--out", "other", cwd=tmp_path, **other_environment)
    with ExitStack() as stack:
        worker_flags = [
            f"--tx={start_socket_worker(stack, tmp_path)}",
            f"--tx={start_socket_worker(stack, tmp_path, **other_environment)}",
        ]
        process = run_pytest(*SELECTION_FLAGS, *worker_flags, "--dist", "each", "--out", tmp_path / "both")
    assert process.returncode == 0, process.stdout + process.stderr
    assert len(read_results(tmp_path / "both")) == 4
    assert read_results(tmp_path / "both") == read_results(reference_directory) | read_results(tmp_path / "other")


@pytest.mark.device
@pytest.mark.subprocess
def test_baseline_passes_until_results_change(reference_directory, tmp_path):
    assert run_nanproof("run", *SELECTION_FLAGS, "--baseline", "known", cwd=tmp_path).returncode == 1
    assert run_nanproof("accept", reference_directory, "--baseline", "known", cwd=tmp_path).returncode == 0
    process = run_nanproof("run", *SELECTION_FLAGS, "--baseline", "known", "--strict", "-n", "2", cwd=tmp_path)
    assert process.returncode == 0
    for path in (tmp_path / "known").iterdir():
        path.write_text("".join(line for line in path.read_text().splitlines(True) if "relu/portable" not in line))
    assert run_nanproof("run", *SELECTION_FLAGS, "--baseline", "known", cwd=tmp_path).returncode == 1


@pytest.mark.device
@pytest.mark.subprocess
def test_strict_fails_and_prints_divergence(tmp_path):
    case_id = "relu/mask/glsl-packed/f32/specials"  # diverges as written, and if optimized to a select
    assert run_nanproof("run", case_id, cwd=tmp_path).returncode == 0
    process = run_nanproof("run", case_id, "--strict", cwd=tmp_path)
    assert process.returncode == 1
    assert f"{case_id}   diverges on" in process.stdout and "numpy  device" in process.stdout
    assert run_pytest("-k", case_id, "--strict", "--out", tmp_path).returncode == 1


@pytest.mark.device
def test_case_file_runs_every_kernel_on_every_target(tmp_path):
    (tmp_path / "mine.toml").write_text('[[case]]\nname = "wrong"\nop = "equal"\ninputs = [nan, nan]\nexpect = true')
    assert run_nanproof("run", "mine.toml", cwd=tmp_path).returncode == 1
    results = [
        result for device_results in read_results(tmp_path / "nanproof-results").values() for result in device_results
    ]
    outcomes = sorted((result["kernel"], result["outcome"]) for result in results)
    assert outcomes == [("native", "diverges")] * 4 + [("portable", "fail")] * 4


@pytest.mark.device
def test_require_gpu_and_expect_gpus_set_exit_status(tmp_path):
    gpu_count = sum(not device.software and device.language == "glsl" for device in get_shared_runner().devices)
    arguments = ("run", "relu/portable/glsl-packed/f32/specials")
    assert run_nanproof(*arguments, "--require-gpu", cwd=tmp_path).returncode == (0 if gpu_count else 1)
    assert run_nanproof(*arguments, "--expect-gpus", gpu_count, cwd=tmp_path).returncode == 0
    assert run_nanproof(*arguments, "--expect-gpus", gpu_count + 1, cwd=tmp_path).returncode == 1


def test_gpu_requirements_ignore_language_without_cases_in_shard():
    empty_report = make_report(on=make_device(language="wgsl"))
    glsl_report = make_report(
        make_result("abs/portable/glsl-packed/f32/specials"), on=make_device(language="glsl", api="opengl")
    )
    options = RunOptions(Selection(), require_gpu=True, expect_gpus=1)
    assert list(_iter_gpu_requirement_errors([empty_report, glsl_report], options)) == []


@pytest.mark.subprocess
@needs_chromium
def test_run_with_no_checked_value_fails(tmp_path):
    process = run_nanproof(
        "run",
        "relu/portable/wgsl-vec4/f16/specials",
        "--device",
        "swiftshader",
        cwd=tmp_path,
        VK_DRIVER_FILES=SWIFTSHADER_ICD,
    )
    assert process.returncode == 1
    assert "No value was checked" in process.stdout


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--op", "not_equl"], "Did you mean not_equal"),
        (["--op", "not_equl", "-n", "2"], "Did you mean not_equal"),
        (["--op", "relu", "--kernel", "float_mask"], "unknown kernel"),
        (["--target", "wgsl-vec3"], "wgsl-vec4"),
        (["--op", "relu", "-k", "tanh"], "no case matches"),
        (["-k", "relu and"], "joined by and, or, not"),
        (["relu/native/wgsl-vec4/f32/special"], "relu/native/wgsl-vec4/f32/specials"),
        (["--op", "relu", "--device", "voodoo"], "Available devices"),
        (["--shard", "4/3"], "I/N"),
        (["--browser", "lynx"], "chromium"),
        (["missing.toml", "-n", "2"], "cannot read missing.toml"),
        (["relu"], "--op relu"),
        (["missing.toml"], "cannot read missing.toml"),
        (["broken.toml"], "line 2"),
        (["shapes.toml"], "do not broadcast"),
        (["--op", "relu", "--out", "broken.toml/out"], "broken.toml"),
    ],
)
def test_invalid_arguments_exit_2_with_cause(tmp_path, arguments, message):
    (tmp_path / "broken.toml").write_text("[[case]]\nname = ?\n")
    (tmp_path / "shapes.toml").write_text('[[case]]\nname = "x"\nop = "add"\ninputs = [[1, 2], [1, 2, 3]]')
    process = run_nanproof("run", *arguments, cwd=tmp_path)
    assert process.returncode == 2
    assert message in process.stderr
