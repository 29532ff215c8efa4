"""Tests that files written by 0.1.0 load without loss. Never edit them: a change that breaks them breaks users' files.

0.1.0 generated each baseline from the results file of the same name. The paused files lack only their last case.
"""

import base64
import gzip
import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright
from support.browser import launch_chromium, open_page, save_download
from support.commands import NANPROOF_COMMAND, run_nanproof
from support.devices import REPOSITORY_ROOT
from support.markers import needs_chromium

from nanproof.conformance.commands.page.format_1 import load_released_cases
from nanproof.conformance.commands.page.plan import compute_inputs_digest
from nanproof.conformance.commands.page.results_file import evaluate_results_file
from nanproof.conformance.suites.built_in import list_built_in_cases
from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.errors import ReportError
from nanproof.reports.files import read_reports

RELEASE_DIRECTORY = REPOSITORY_ROOT / "tests" / "formats" / "0.1.0"

# Code appended to these source files simulates a future release: it adds a scenario and a kernel, and changes every
# shader.
FUTURE_RELEASE_PATCHES = {
    "conformance/inputs/elementwise.py": (
        'COMMON_SCENARIOS = (Scenario("later", generate_special_operands), *COMMON_SCENARIOS)'
    ),
    "conformance/ops/table/__init__.py": 'OPS["layer_norm"].kernels["later"] = OPS["layer_norm"].kernels["native"]',
    "conformance/cases/compiled.py": """
import msgspec
def assemble_job(*arguments, released=assemble_job):
    job = released(*arguments)
    passes = [msgspec.structs.replace(gpu_pass, shader=gpu_pass.shader + "\\n// later") for gpu_pass in job.passes]
    return msgspec.structs.replace(job, passes=[passes[0], *passes])
""",
}


def evaluate_reports(path):
    return evaluate_results_file(path, lambda completed, total: None)[0]


def format_change_counts(reports, name):
    verdict = compute_verdict(reports, baseline_directory=RELEASE_DIRECTORY / "baselines" / name)
    return [device.comparison.format_counts() for device in verdict.devices]


@pytest.fixture(scope="module")
def judge_in_future_release(tmp_path_factory):
    """A function that runs `nanproof judge` from a copy of the source with FUTURE_RELEASE_PATCHES applied."""
    root = tmp_path_factory.mktemp("later")
    for directory in ("backends", "cli", "conformance", "reports"):
        shutil.copytree(REPOSITORY_ROOT / directory, root / "nanproof" / directory)
    for path, code in FUTURE_RELEASE_PATCHES.items():
        with (root / "nanproof" / path).open("a", encoding="utf-8") as file:
            file.write(code)

    def judge_file(path):
        output_directory = tmp_path_factory.mktemp("judged")
        environment = os.environ | {"PYTHONPATH": str(root)}
        process = subprocess.run(
            [*NANPROOF_COMMAND, "judge", path, "--out", output_directory],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert not process.stderr
        assert "ran with the shaders of the nanproof that made the page" in process.stdout
        return read_reports([output_directory])

    return judge_file


def test_every_released_case_exists_with_unchanged_inputs():
    digests = {
        case.id: compute_inputs_digest(case) for case in list_built_in_cases() if case.id in load_released_cases()
    }
    assert digests == {case_id: released.inputs for case_id, released in load_released_cases().items()}
    assert len(digests) == 5452


@pytest.mark.subprocess
@pytest.mark.parametrize("name", ["case-file", "ops", "own"])
def test_results_file_of_0_1_0_matches_its_baseline(judge_in_future_release, name):
    path = RELEASE_DIRECTORY / "results" / f"{name}.json"
    saved_fingerprints = {
        reply[0]: reply[1] for device in json.loads(path.read_bytes())["devices"] for reply in device["replies"]
    }
    future_reports = judge_in_future_release(path)
    for reports in (evaluate_reports(path), future_reports):
        assert [report.complete for report in reports] == [True, True]
        assert format_change_counts(reports, name) == ["no changes"] * 2
        assert {result.id: result.fingerprint for report in reports for result in report.results} == saved_fingerprints
    assert not any(report.shaders for report in future_reports)


@pytest.mark.subprocess
@pytest.mark.parametrize("name", ["case-file-paused", "ops-paused"])
def test_paused_results_file_stays_incomplete(judge_in_future_release, name):
    path = RELEASE_DIRECTORY / "results" / f"{name}.json"
    for reports in (evaluate_reports(path), judge_in_future_release(path)):
        assert [report.complete for report in reports] == [True, False]


def test_portable_reduction_of_0_1_0_keeps_its_original_acceptance_rules():
    """In 0.1.0 the portable mean overflowed on huge terms, and those outputs were left unchecked."""
    (result,) = evaluate_reports(RELEASE_DIRECTORY / "results" / "mean.json")[0].results
    assert (result.id, result.outcome) == ("mean/portable/glsl-unpacked/f32/specials", "pass")
    assert result.unjudged > 0


def test_missing_api_reports_only_the_cases_in_the_page():
    webgpu, webgl2 = evaluate_reports(RELEASE_DIRECTORY / "results" / "no-webgpu.json")
    assert (webgpu.complete, len(webgpu.results), len(webgl2.results)) == (True, 6, 6)
    assert compute_verdict([webgpu, webgl2]).problems == [
        "No device ran WGSL: it needs webgpu, and this browser has no WebGPU."
    ]


def test_unknown_job_fingerprint_is_rejected(tmp_path):
    saved = json.loads((RELEASE_DIRECTORY / "results" / "ops.json").read_bytes())
    saved["devices"][0]["replies"][0][1] = "00000000"
    (tmp_path / "edited.json").write_text(json.dumps(saved))
    with pytest.raises(ReportError, match="inputs that differ"):
        evaluate_reports(tmp_path / "edited.json")


@pytest.mark.subprocess
def test_mismatch_is_detected_after_shaders_change(judge_in_future_release, tmp_path):
    saved = json.loads((RELEASE_DIRECTORY / "results" / "ops.json").read_bytes())
    outputs = b"\0\0\xc0\x7f" + gzip.decompress(base64.b64decode(saved["outputs"]))[4:]
    saved["outputs"] = base64.b64encode(gzip.compress(outputs)).decode()
    (tmp_path / "nan.json").write_text(json.dumps(saved))
    reports = judge_in_future_release(tmp_path / "nan.json")
    assert format_change_counts(reports, "ops") == ["1 newly wrong", "no changes"]


@pytest.mark.browser
@pytest.mark.subprocess
@needs_chromium
def test_current_results_file_loads_in_a_future_release(judge_in_future_release, tmp_path):
    run_nanproof("page", RELEASE_DIRECTORY / "ci" / "cases.toml", "--target", "glsl", cwd=tmp_path)
    with (
        sync_playwright() as playwright,
        open_page(launch_chromium(playwright.chromium), tmp_path / "nanproof.html") as page,
    ):
        path = save_download(page, tmp_path / "results.json")
    [current], [future] = evaluate_reports(path), judge_in_future_release(path)
    assert future.complete and current.shaders and not future.shaders
    assert [(result.id, result.outcome, result.mistakes) for result in future.results] == [
        (result.id, result.outcome, result.mistakes) for result in current.results
    ]


@pytest.mark.browser
@needs_chromium
def test_baseline_of_0_1_0_matches_case_file_by_base_name(tmp_path):
    shutil.copytree(RELEASE_DIRECTORY / "ci", tmp_path / "ci")
    baseline_directory = RELEASE_DIRECTORY / "baselines" / "case-file"

    def collect_changes(path):
        arguments = ("run", path, "--target", "glsl", "--browser", "chromium", "--baseline", baseline_directory)
        run_nanproof(*arguments, cwd=tmp_path)
        verdict = compute_verdict(read_reports([tmp_path / "nanproof-results"]), baseline_directory=baseline_directory)
        return {(change.kind, change.id.split("/")[-1]) for change in verdict.devices[0].comparison.changes}

    assert {kind for kind, _ in collect_changes("ci/cases.toml")} == {"new"}  # scenarios that have been added since
    text = (tmp_path / "ci/cases.toml").read_text()
    (tmp_path / "ci/renamed.toml").write_text(text[text.index('[[case]]\nname = "head"') :])
    (tmp_path / "ci/cases.toml").unlink()
    assert {change for change in collect_changes("ci/renamed.toml") if change[0] != "new"} == {("missing", "row")}
