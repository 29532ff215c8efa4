"""A case that ran on no device, or had no value judged, fails the run.

These tests use SwiftShader, which lacks shader-f16, to make f16 cases unsupported.
"""

import pytest
from support.commands import run_nanproof
from support.markers import needs_chromium

pytestmark = [pytest.mark.subprocess, needs_chromium]

WITHOUT_F16 = {"VK_DRIVER_FILES": "/usr/lib/chromium/vk_swiftshader_icd.json"}
F32_CASE = '[[case]]\nname = "k"\nop = "abs"\ndtype = "f32"\nwgsl = "fn f(a: f32) -> f32 { return abs(a); }"\n'
F16_CASE = '[[case]]\nname = "k"\nop = "abs"\ndtype = "f16"\nwgsl = "fn f(a: f16) -> f16 { return a; }"\n'


def run_case_file(directory, text, *arguments):
    (directory / "k.toml").write_text(text)
    return run_nanproof("run", "k.toml", *arguments, cwd=directory, **WITHOUT_F16)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (F32_CASE + F16_CASE, []),  # two distinct kernels with the same case and function names
        (F32_CASE + F16_CASE, ["-n", "2"]),
        (F16_CASE + 'glsl = "abs(a)"', []),
        (F32_CASE + '[[case]]\nname = "k"\nop = "relu"\ndtype = "f16"\ninputs = [[1]]', ["--target", "wgsl"]),
    ],
)
def test_case_unsupported_on_every_device_fails_run(tmp_path, text, arguments):
    process = run_case_file(tmp_path, text, *arguments)
    assert process.returncode == 1
    for output in (
        process.stdout,
        *((tmp_path / "nanproof-results" / name).read_text() for name in ("summary.md", "junit.xml")),
    ):
        assert "No device ran" in output and "case k of k.toml" in output and "needs the feature shader-f16" in output


@pytest.mark.device
def test_unsupported_case_fails_baseline_and_report_until_a_device_runs_it(tmp_path):
    assert "1 is unproven" in run_case_file(tmp_path, F32_CASE + F16_CASE).stdout
    run_nanproof("accept", "nanproof-results", "--baseline", "known", cwd=tmp_path)
    process = run_case_file(tmp_path, F32_CASE + F16_CASE, "--baseline", "known")
    assert (process.returncode, "no changes" in process.stdout, "nanproof accept" in process.stdout) == (1, True, False)
    assert run_nanproof("report", "nanproof-results", "--out", "all", cwd=tmp_path).returncode == 1
    run_nanproof("run", "k.toml", "--out", "with-f16", "--target", "wgsl", cwd=tmp_path)
    # F16_CASE does not compute abs, so it fails on a device with f16. Accept that failure.
    run_nanproof("accept", "with-f16", "--baseline", "known", cwd=tmp_path)
    process = run_nanproof(
        "report", "nanproof-results", "with-f16", "--baseline", "known", "--out", "all", cwd=tmp_path
    )
    assert process.returncode == 0


def test_kernel_that_ran_in_f32_passes_and_lists_unsupported_cases(tmp_path):
    (tmp_path / "act.wgsl").write_text(
        "fn helper(a: f32) -> f32 { return a; }\nfn ours(a: f32) -> f32 { return abs(a); }"
    )
    process = run_case_file(tmp_path, '[[case]]\nname = "k"\nop = "abs"\nwgsl = "act.wgsl:ours"')
    assert process.returncode == 0
    assert "ours() in act.wgsl agrees with numpy's abs" in process.stdout
    assert [process.stdout.count(phrase) for phrase in ("ours()", "agrees", "2 unsupported cases")] == [1, 1, 1]


def test_kernel_with_no_judged_value_fails_run(tmp_path):
    process = run_case_file(
        tmp_path, F32_CASE + '[[case]]\nname = "far"\nop = "sin"\nwgsl = "0.0"\ninputs = [[1e30, 2e30]]'
    )
    assert process.returncode == 1
    assert "Nothing is proven of 0.0 (WGSL, case far of k.toml): 4 of 4 values were not judged, as" in process.stdout


def test_run_with_no_judged_value_fails(tmp_path):
    process = run_case_file(tmp_path, '[[case]]\nname = "far"\nop = "sin"\ninputs = [[1e30]]', "--target", "glsl")
    assert process.returncode == 1
    output = process.stdout
    assert "No value was judged" in output and "safe" not in output and "agrees with" not in output


def test_sweep_fails_if_only_built_in_kernels_ran(tmp_path):
    shader = "enable f16;\nfn f(a: f32) -> f32 { return f32(f16(a)); }"
    process = run_nanproof(
        "sweep", "identity", "--wgsl", shader, "--kernel", "native", "--dtype", "f16", cwd=tmp_path, **WITHOUT_F16
    )
    assert process.returncode == 2 and "no device ran identity/user" in process.stderr
