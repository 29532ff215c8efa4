"""Tests of TensorFlow.js, onnxruntime-web and a JavaScript adapter in a real Chromium."""

import base64
import gzip
import json

import pytest
from playwright.sync_api import expect, sync_playwright
from support.browser import launch_chromium, open_page, save_download
from support.commands import run_nanproof
from support.libraries import (
    build_repeated_options,
    create_project,
    get_mismatch_classes,
    needs_libraries,
    parse_printed_command,
    read_results_by_id,
)

from nanproof.reports.files import read_reports

pytestmark = [pytest.mark.browser, needs_libraries]

TFJS_OPTIONS = build_repeated_options("--library", "tfjs:webgl tfjs:webgl-unpacked tfjs:webgpu")
CASE_FILTER = ["-k", "(specials and (relu/ or sign/ or top_k/)) or clip-keeps-nan or remainder-matmul"]

ADAPTER_SOURCE = """
import { code } from "./shader.js";

const device = await (await navigator.gpu.requestAdapter()).requestDevice();

async function onGpu(expression, { data, shape }) {
  const module = device.createShaderModule({ code: code(expression) });
  const pipeline = device.createComputePipeline({ layout: "auto", compute: { module } });
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const buffer = device.createBuffer({ size: data.byteLength, usage: STORAGE | COPY_SRC | COPY_DST });
  const copy = device.createBuffer({ size: data.byteLength, usage: MAP_READ | COPY_DST });
  device.queue.writeBuffer(buffer, 0, data);
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  const entries = [{ binding: 0, resource: { buffer } }];
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(data.length);
  pass.end();
  encoder.copyBufferToBuffer(buffer, 0, copy, 0, data.byteLength);
  device.queue.submit([encoder.finish()]);
  await copy.mapAsync(GPUMapMode.READ);
  return { data: new Float32Array(copy.getMappedRange()), shape };
}

export const ops = {
  negative: (a) => onGpu("-a", a),
  leaky_relu: (a, { alpha }) => onGpu(`select(a, a * ${alpha}, a < 0)`, a),
  relu: (a) => onGpu("select(0, a, a > 0)", a),
  times_zero: (a) => onGpu("no WGSL", a),
  abs: ({ data, shape }) => ({ data: data.map(Math.abs), shape }),
  floor: () => { for (;;); },
};
"""
SHADER_MODULE_SOURCE = """export const code = (expression) => `
@group(0) @binding(0) var<storage, read_write> values: array<f32>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
  let a = values[id.x];
  values[id.x] = ${expression};
}`;
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return create_project(tmp_path_factory.mktemp("browser"))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright.chromium)


@pytest.fixture(scope="module")
def tfjs_results(project):
    process = run_nanproof("run", *TFJS_OPTIONS, *CASE_FILTER, "--out", "ran", cwd=project)
    assert process.returncode == 1, process.stdout + process.stderr
    return read_results_by_id(project / "ran")


def test_tfjs_packed_kernel_bugs_are_detected(tfjs_results):
    for id_template in (
        "relu/tfjs/{}/f32/specials",
        "clip/tfjs/{}/f32/clip-keeps-nan",
        "chain/tfjs/{}/f32/remainder-matmul-13",
    ):
        packed = tfjs_results[id_template.format("webgl")]
        assert (packed.outcome, packed.causes) == ("fail", ["library-back-end"])
        assert tfjs_results[id_template.format("webgl-unpacked")].outcome == "pass"
    assert get_mismatch_classes(tfjs_results["relu/tfjs/webgl/f32/specials"]) == {("0", "nan")}
    assert tfjs_results["chain/tfjs/webgl/f32/remainder-matmul-13"].step.op == "matmul"
    assert tfjs_results["chain/tfjs/webgl/f32/remainder-matmul-14"].outcome == "pass"


def test_mismatch_shared_with_cpu_backend_is_library_policy(tfjs_results):
    for backend in ("webgl", "webgl-unpacked", "webgpu"):
        result = tfjs_results[f"sign/tfjs/{backend}/f32/specials"]
        assert (result.outcome, result.causes) == ("diverges", ["library-policy"])


def test_report_records_library_version_device_and_shaders(tfjs_results, project):
    reports = {report.device.library: report for report in read_reports([project / "ran"])}
    for backend, api, shader_fragment in [("webgl", "webgl2", "#version 300 es"), ("webgpu", "webgpu", "@compute")]:
        report = reports[f"tfjs:{backend}"]
        assert (report.device.api, report.device.details["library version"]) == (api, "4.22.0")
        assert report.device.software == any(renderer in report.device.id for renderer in ("llvmpipe", "swiftshader"))
        assert shader_fragment in report.shaders[tfjs_results[f"relu/tfjs/{backend}/f32/specials"].shaders[-1]]
    shaders = reports["tfjs:webgl"].shaders
    default_shader_id, uniform_shader_id = (
        tfjs_results[f"relu/tfjs/webgl/f32/specials{suffix}"].shaders[-1] for suffix in ("", "-uniform-shapes")
    )
    assert "outTexShape" in shaders[uniform_shader_id]
    assert "outTexShape" not in shaders[default_shader_id]


def test_html_report_names_failing_backends(tfjs_results, project, browser):
    with open_page(browser, project / "ran/index.html") as page:
        expect(page.locator("h1")).to_contain_text("tfjs:webgl")
        expect(page.locator("#answer")).not_to_contain_text("portable")


def test_library_flags_apply_and_cpu_fallback_is_unsupported(tfjs_results, project):
    case_ids = ["clip/tfjs/webgl/f32/clip-keeps-nan", "top_k/tfjs/webgl/f32/specials"]
    flags = build_repeated_options("--library-flag", "WEBGL_PACK_CLIP=false TOPK_K_CPU_HANDOFF_THRESHOLD=0")
    process = run_nanproof("run", *case_ids, *flags, "--out", "flagged", cwd=project)
    clip, top_k = map(read_results_by_id(project / "flagged").get, case_ids)
    assert (clip.outcome, top_k.outcome, process.returncode) == ("pass", "unsupported", 1)
    assert top_k.detail.startswith("ran on the CPU")
    assert tfjs_results[top_k.id].checked


def test_triage_shrinks_chain_to_page_that_reproduces_nan_leak(project, browser):
    assert run_nanproof("triage", "chain/tfjs/webgl/f32/remainder-matmul-13", cwd=project).returncode == 0
    issue = (project / "nanproof-triage/issue.md").read_text()
    assert "tfjs-core@4.22.0" in issue
    assert "13]" not in issue.partition("```html")[2].partition("```")[0]
    page = browser.new_page()
    page.goto((project / "nanproof-triage/repro.html").as_uri())
    expect(page.locator("body")).to_have_text("Wrong: NaN, where numpy gives 0.0", timeout=60_000)
    page.close()


@pytest.fixture(scope="module")
def results_path(project, browser):
    assert run_nanproof("page", *TFJS_OPTIONS, *CASE_FILTER, "--out", "page.html", cwd=project).returncode == 0
    with open_page(browser, project / "page.html") as page:
        return save_download(page, project / "results.json")


def test_page_results_match_run_and_are_judged_without_the_library(tfjs_results, results_path, project, tmp_path):
    process = run_nanproof("judge", results_path, "--out", "theirs", cwd=tmp_path)
    assert process.returncode == 1
    assert read_results_by_id(tmp_path / "theirs") == tfjs_results
    assert run_nanproof("diff", project / "ran", "theirs", cwd=tmp_path).returncode == 0
    assert run_nanproof(*parse_printed_command(process.stdout, "reproducer:"), cwd=tmp_path).returncode == 0
    assert "https://cdn.jsdelivr.net/npm/@tensorflow" in (tmp_path / "nanproof-triage/repro.html").read_text()


def test_judge_rejects_results_file_with_adapter_or_corrupt_outputs(results_path, tmp_path):
    (tmp_path / "ours.py").write_text("open('loaded', 'w')")
    with_adapter = json.loads(results_path.read_text())
    with_corrupt_outputs = json.loads(results_path.read_text())
    with_adapter["plan"]["selection"]["library"] = ["./ours.py"]
    with_corrupt_outputs["outputs"] = base64.b64encode(gzip.compress(b'{"steps": 1}\n')).decode()
    for edited, message in [(with_adapter, "not ./ours.py"), (with_corrupt_outputs, "is damaged")]:
        (tmp_path / "edited.json").write_text(json.dumps(edited))
        process = run_nanproof("judge", "edited.json", cwd=tmp_path)
        assert process.returncode == 2
        assert message in process.stderr
    assert not (tmp_path / "loaded").exists()


def test_onnxruntime_web_runs_on_webgpu_and_reports_cpu_fallback(project):
    selection = ["--dtype=f32", "--scenario=specials", *build_repeated_options("--op", "negative sign reshape isnan")]
    run_nanproof("run", "--library=onnxruntime-web:webgpu", *selection, "--out", "onnx", cwd=project)
    results = {result.op: result for result in read_results_by_id(project / "onnx").values()}
    assert results["negative"].outcome == "pass"
    assert results["negative"].shaders
    assert {results[op].outcome for op in ("sign", "reshape", "isnan")} == {"unsupported"}
    assert results["sign"].detail.startswith("ran on the CPU")


def test_javascript_adapter_gives_expected_outcomes(project):
    (project / "ours.js").write_text(ADAPTER_SOURCE)
    (project / "shader.js").write_text(SHADER_MODULE_SOURCE)
    run_nanproof("run", "--library=./ours.js", "--scenario=odd-sizes", "--timeout=4", "--out", "ours", cwd=project)
    results = {result.op: result for result in read_results_by_id(project / "ours").values()}
    assert {op: result.outcome for op, result in results.items() if " has no " not in result.detail} == {
        "negative": "pass",
        "leaky_relu": "pass",
        "relu": "fail",
        "times_zero": "fail",
        "abs": "unsupported",
        "floor": "timeout",
    }
    assert "WGSL" in results["times_zero"].detail
    assert read_reports([project / "ours"])[0].device.api == "webgpu"
