"""Smoke tests of the main commands. CI also runs them under Wine and on the oldest and newest supported Python."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import spawn_nanproof
from support.devices import REPOSITORY_ROOT

from nanproof.conformance.ops.snippets import generate_snippet
from nanproof.conformance.ops.table import OPS
from nanproof.reports.formatting import quote_windows_argument


def run_successfully(*arguments, cwd):
    process = spawn_nanproof(*arguments, cwd=cwd)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.subprocess
def test_run_accept_report_diff_and_triage_succeed(tmp_path):
    output_path = "R&D's results (1)"
    output = run_successfully(
        "run", "--op=relu", "--op=argmax", "--scenario=specials", "--out", output_path, cwd=tmp_path
    )
    run_successfully("accept", output_path, "--baseline", "baselines", cwd=tmp_path)
    run_successfully("report", output_path, "--baseline", "baselines", "--out", "again", cwd=tmp_path)
    run_successfully("diff", output_path, "again", cwd=tmp_path)

    triage_arguments = re.search("nanproof (triage .*)", output)[1]
    program = shutil.which("nanproof", path=Path(sys.executable).parent)
    triage_process = subprocess.run(f'"{program}" {triage_arguments}', shell=True, cwd=tmp_path, capture_output=True)
    assert triage_process.returncode == 0, triage_process
    (script,) = tmp_path.rglob("repro.py")
    assert b"WRONG" in subprocess.run([sys.executable, script], capture_output=True).stdout


@pytest.mark.subprocess
def test_snippet_passes_check_that_naive_softplus_fails(tmp_path):
    assert spawn_nanproof("check", "--glsl", "log(1.0 + exp(a))", "--op", "softplus", cwd=tmp_path).returncode == 1
    run_successfully("snippet", "softplus", "--lang", "wgsl", "--out", "shaders/softplus.wgsl", cwd=tmp_path)
    assert (tmp_path / "shaders/softplus.wgsl").read_bytes() == generate_snippet([OPS["softplus"]], "wgsl").encode()
    absolute_reference = f"{tmp_path / 'shaders/softplus.wgsl'}:nanproof_softplus"
    run_successfully("check", "--wgsl", absolute_reference, "--op=softplus", cwd=tmp_path)


@pytest.mark.subprocess
def test_snippet_overwrites_only_generated_snippets(tmp_path):
    (tmp_path / "mine.wgsl").write_text("fn mine() {}")
    for output_path, cause in [("mine.wgsl", "would be lost"), (".", "is a directory")]:
        process = spawn_nanproof("snippet", "relu", "--lang=wgsl", "--out", output_path, cwd=tmp_path)
        assert process.returncode == 2 and cause in process.stderr
    assert (tmp_path / "mine.wgsl").read_text() == "fn mine() {}"
    for op in ("relu", "tanh"):
        run_successfully("snippet", op, "--lang=wgsl", "--out=ours.wgsl", cwd=tmp_path)
    assert "nanproof_tanh" in (tmp_path / "ours.wgsl").read_text()


@pytest.mark.subprocess
def test_page_and_judge_succeed(tmp_path):
    run_successfully("page", "--op=relu", "--scenario=specials", cwd=tmp_path)
    assert "relu/portable" in (tmp_path / "nanproof.html").read_text(encoding="utf-8")
    assert "OK: " in run_successfully("judge", REPOSITORY_ROOT / "tests/formats/0.1.0/results/ops.json", cwd=tmp_path)


@pytest.mark.subprocess
def test_run_with_worker_process_succeeds(tmp_path):
    assert "OK: " in run_successfully(
        "run", "--op=abs", "--scenario=specials", "--target=glsl", "-n", "1", cwd=tmp_path
    )


QUOTED_ARGUMENTS = {
    "relu/native/wgsl-scalar/f32/specials": "relu/native/wgsl-scalar/f32/specials",
    "--from": "--from",
    "C:/a/b.toml": "C:/a/b.toml",
    "my results": '"my results"',
    r"ci\k.toml": r'"ci\k.toml"',
    "8,33": '"8,33"',
    "-DSIZE=1.5": '"-DSIZE=1.5"',
    "@args": '"@args"',
    "a % b < c; it's & (x | y)": '''"a % b < c; it's & (x | y)"''',
    "$(evil) it's": "'$(evil) it''s'",
    "`n \u201d; evil \u2019": "'`n \u201d; evil \u2019\u2019'",
    "a b\\": "'a b\\'",
    "$x & mkdir evil": "('$x '+[char]38+' mkdir evil')",
    '" >evil': "(''+[char]34+' '+[char]62+'evil')",
    "%OS%": "(''+[char]37+'OS'+[char]37+'')",
}


def test_quote_windows_argument_gives_expected_quoting():
    assert {argument: quote_windows_argument(argument) for argument in QUOTED_ARGUMENTS} == QUOTED_ARGUMENTS


@pytest.mark.subprocess
@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell 7")
def test_powershell_parses_quoted_arguments():
    quoted_arguments = " ".join(map(quote_windows_argument, QUOTED_ARGUMENTS))
    echo_command = f"& '{sys.executable}' -c 'import sys; print(ascii(sys.argv[1:]))' {quoted_arguments}"
    process = subprocess.run(["pwsh", "-NoProfile", "-Command", echo_command], capture_output=True, text=True)
    assert process.stdout.strip() == ascii(list(QUOTED_ARGUMENTS))


@pytest.mark.subprocess
@pytest.mark.skipif(sys.platform != "win32", reason="needs cmd")
def test_cmd_parses_simple_arguments_and_executes_nothing_in_the_rest(tmp_path):
    simple_arguments = [argument for argument, quoted in QUOTED_ARGUMENTS.items() if quoted[0] not in "'("]
    complex_arguments = [argument for argument in QUOTED_ARGUMENTS if argument not in simple_arguments]
    quoted_arguments = " ".join(map(quote_windows_argument, simple_arguments + complex_arguments))
    echo_command = f'"{sys.executable}" -c "import sys; print(ascii(sys.argv[1:]))" {quoted_arguments}'
    process = subprocess.run(echo_command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.startswith(ascii(simple_arguments).removesuffix("]")) and "Windows_NT" not in process.stdout
    assert not list(tmp_path.iterdir())
