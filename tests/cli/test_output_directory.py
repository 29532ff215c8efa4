"""Tests that, however a command exits, --out describes only that run and no earlier result is lost."""

import os
import shutil
import subprocess
import sys

import pytest
from support.commands import NANPROOF_COMMAND, run_nanproof
from support.devices import REPOSITORY_ROOT
from support.markers import needs_linux, needs_posix

from nanproof.reports.files import PAGE_FILENAMES, read_reports

CASE_ID = "abs/portable/glsl-packed/f32/specials"
CHECK_ARGUMENTS = ["check", "--glsl", "abs(a)", "--op", "abs", "--dtype", "f32", "--out", "out"]
PYTEST_COMMAND = [
    sys.executable,
    "-m",
    "pytest",
    REPOSITORY_ROOT / "conformance",
    "-p",
    "no:cacheprovider",
    "--out=out",
]


@pytest.fixture(scope="module")
def passing_directory(tmp_path_factory):
    """The output directory of a passing run. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("green")
    assert run_nanproof("run", "--op", "abs", "--target", "glsl", "--out", "out", cwd=directory).returncode == 0
    return directory / "out"


@pytest.fixture
def output_directory(passing_directory, tmp_path):
    """A copy of `passing_directory` that a test may modify."""
    return shutil.copytree(passing_directory, tmp_path / "out")


def assert_verdict_invalidated(output_directory, passing_directory, cause):
    assert "# nanproof: FAILED" in (output_directory / "summary.md").read_text()
    assert 'errors="1"' in (output_directory / "junit.xml").read_text()
    for page in PAGE_FILENAMES:
        text = (output_directory / page).read_text()
        assert cause in text and str(output_directory.parent) not in text
    assert not list(output_directory.glob("*.json"))
    assert read_reports([output_directory / "earlier"]) == read_reports([passing_directory])


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--op", "rleu"], "unknown op"),
        (["run", "--op", "rleu", "-n", "2"], "unknown op"),
        (["run", "--strict=yes"], "does not take a value"),
        (["--strict", "run"], "No such option"),
        (["run", "-n", "many"], "expected a worker count"),
        (["run", CASE_ID, "--device", "voodoo"], "no device"),
        (["run", "{directory}/gone.toml"], "cannot read"),
        (["check", "--glsl", "nonsense(a)", "--op", "abs"], "does not compile"),
        (["judge", "gone.json"], "cannot be read"),
        (["judge"], "Missing"),
        (["report", "gone"], "cannot be read"),
    ],
)
def test_command_that_exits_2_invalidates_previous_verdict(output_directory, passing_directory, arguments, cause):
    arguments = [argument.format(directory=output_directory.parent) for argument in arguments]
    assert run_nanproof(*arguments, "--out", "out", cwd=output_directory.parent).returncode == 2
    assert_verdict_invalidated(output_directory, passing_directory, cause)


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--op", "rleu"], "unknown op"),
        (["--cases=gone.toml", "-n", "1"], "cannot read"),
        (["--op", "abs", "-k", "nothing", "-n", "1"], "no case was run"),
        (["--timeout", "soon"], "invalid float value"),
        (["--op", "abs", "-k", "and and"], "Wrong expression"),
    ],
)
def test_pytest_error_invalidates_previous_verdict(output_directory, passing_directory, arguments, cause):
    assert (
        subprocess.run([*PYTEST_COMMAND, *arguments], cwd=output_directory.parent, capture_output=True).returncode != 0
    )
    assert_verdict_invalidated(output_directory, passing_directory, cause)


@pytest.mark.device
@pytest.mark.subprocess
def test_killed_run_invalidates_previous_verdict(output_directory, passing_directory):
    with subprocess.Popen(
        [*NANPROOF_COMMAND, "run", "--out", "out"], cwd=output_directory.parent, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.kill()
    assert_verdict_invalidated(output_directory, passing_directory, "has not finished")


@pytest.mark.device
@pytest.mark.subprocess
def test_help_collection_and_unrelated_tests_keep_previous_verdict(output_directory, passing_directory):
    run_nanproof("run", "--out", "out", "--help", cwd=output_directory.parent)
    subprocess.run(
        [*PYTEST_COMMAND, "--op", "abs", "--collect-only"], cwd=output_directory.parent, capture_output=True, check=True
    )
    pytest_command = [argument for argument in PYTEST_COMMAND if argument != REPOSITORY_ROOT / "conformance"]
    subprocess.run(
        [*pytest_command, REPOSITORY_ROOT / "tests/cli/test_help.py", "-k", "version"],
        cwd=output_directory.parent,
        check=True,
    )
    assert (output_directory / "summary.md").read_text() == (passing_directory / "summary.md").read_text()


@pytest.mark.device
def test_failed_command_keeps_input_reports_and_user_files(output_directory, passing_directory):
    assert run_nanproof("report", "out", "gone", "--out", "out", cwd=output_directory.parent).returncode == 2
    assert read_reports([output_directory]) == read_reports([passing_directory])
    shutil.copy(passing_directory / "summary.md", output_directory)
    (output_directory / "index.html").write_text("mine")
    assert run_nanproof("run", CASE_ID, "--out", "out", cwd=output_directory.parent).returncode == 2
    assert (output_directory / "index.html").read_text() == "mine"
    assert "nanproof: OK" not in (output_directory / "summary.md").read_text()


@pytest.mark.device
def test_failed_shard_removes_only_its_own_report(tmp_path):
    for shard, device in [("1/2", "all"), ("2/2", "all"), ("2/2", "voodoo")]:
        run_nanproof(
            "run", "--op=abs", "--target=glsl", "--shard", shard, "--device", device, "--out=out", cwd=tmp_path
        )
    assert {report.scope.shard for report in read_reports([tmp_path / "out"])} == {(1, 2)}


@pytest.mark.device
def test_triage_without_output_archives_previous_files(tmp_path):
    run_nanproof("triage", "relu/mask/glsl-packed/f32/specials", "--out", "out", cwd=tmp_path)
    issue = (tmp_path / "out/issue.md").read_text()
    for case_id in (CASE_ID, "nonsense"):
        run_nanproof("triage", case_id, "--out", "out", cwd=tmp_path)
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["earlier"]
        assert (tmp_path / "out/earlier/issue.md").read_text() == issue


def run_without_traceback(arguments, cwd, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    process = subprocess.run([*NANPROOF_COMMAND, *arguments], cwd=cwd, **options)
    assert b"Traceback" not in (process.stderr or b"") and b"Exception ignored" not in (process.stderr or b"")
    return process


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.parametrize("arguments", [CHECK_ARGUMENTS, ["run", CASE_ID, "--out", "out"]])
def test_broken_pipe_does_not_affect_report_or_exit_status(output_directory, arguments):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    assert run_without_traceback(arguments, output_directory.parent, stdout=write_fd, stderr=write_fd).returncode == 0
    os.close(write_fd)
    assert "nanproof: OK" in (output_directory / "summary.md").read_text()
    assert read_reports([output_directory])[0].complete


@pytest.mark.subprocess
@needs_posix
def test_closed_stdout_does_not_affect_report_or_exit_status(tmp_path):
    assert run_without_traceback(CHECK_ARGUMENTS, tmp_path, preexec_fn=lambda: os.close(1)).returncode == 0
    assert read_reports([tmp_path / "out"])[0].complete


@pytest.mark.subprocess
@needs_linux
@pytest.mark.parametrize("arguments", [CHECK_ARGUMENTS, ["snippet", "relu", "--lang", "wgsl"], ["--help"]])
def test_stdout_on_full_disk_exits_2_and_keeps_report(tmp_path, arguments):
    with open("/dev/full", "wb") as full_device:
        process = run_without_traceback(arguments, tmp_path, stdout=full_device)
    assert process.returncode == 2 and b"No space left" in process.stderr
    assert (tmp_path / "out/index.html").exists() == (arguments is CHECK_ARGUMENTS)


@pytest.mark.device
@pytest.mark.subprocess
@needs_posix
def test_report_write_failure_still_prints_results(output_directory, passing_directory):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    environment = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true", "PYTHONDONTWRITEBYTECODE": "1"}
    process = run_without_traceback(
        ["run", CASE_ID, "--out", "out"], output_directory.parent, preexec_fn=limit_file_size, env=environment
    )
    assert process.returncode == 2 and b"cannot be written" in process.stderr
    assert b"portable: safe" in process.stdout and b"FAILED" in process.stdout
    assert [path.name for path in output_directory.iterdir()] == ["earlier"]
    assert read_reports([output_directory / "earlier"]) == read_reports([passing_directory])


@pytest.mark.subprocess
@needs_posix
def test_non_ascii_names_work_in_strict_c_locale(tmp_path):
    (tmp_path / "é.glsl").write_text("float f(float a) { return a; }", encoding="utf-8")
    (tmp_path / "ü.toml").write_text('[[case]]\nname = "ñ"\nop = "abs"\nglsl = "é.glsl"\ninputs = [[-1]]', "utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    process = run_without_traceback(["run", "ü.toml", "-k", "ñ"], tmp_path, env=environment)
    assert process.returncode == 1
    assert "nanproof run 'ü.toml' 'abs/user/glsl-packed/f32/ñ'" in process.stdout.decode()


@pytest.mark.subprocess
def test_non_utf8_filename_still_produces_report(tmp_path):
    name = os.fsdecode(b"\xe9")
    (tmp_path / f"{name}.glsl").write_text("float f(float a) { return abs(a); }")
    (tmp_path / f"{name}.toml").write_text('[[case]]\nname = "x"\nop = "abs"\nglsl = "abs(a)"\ninputs = [[-1]]')
    for arguments in (["run", f"{name}.toml"], ["check", "--glsl", f"{name}.glsl", "--op", "abs"]):
        assert run_without_traceback([*arguments, "--out", name], tmp_path).returncode == 0
        assert read_reports([tmp_path / name])[0].results
