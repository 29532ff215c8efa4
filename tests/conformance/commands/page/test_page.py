"""`nanproof page` end to end in real Chromium, and `nanproof judge` on untrusted results files."""

import base64
import gzip
import json
import os
import signal

import pytest
from playwright.sync_api import expect, sync_playwright
from support.browser import launch_chromium, open_page, save_download
from support.commands import run_nanproof
from support.devices import get_builtin_case
from support.markers import needs_chromium

from nanproof.backends.browser.pages import OutputCheck, render_repro_page
from nanproof.conformance.commands.page.results_file import evaluate_results_file
from nanproof.conformance.suites.case_file import CaseFile
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection
from nanproof.reports.errors import ReportError
from nanproof.reports.files import read_reports

pytestmark = needs_chromium

HTML_INJECTION = "<!-- <script> $x"
CASES_TOML = f"""
[[case]]
name = "{HTML_INJECTION}"
op = "not_equal"
inputs = [[nan, 1, nan], [1, 1, nan]]

[[case]]
name = "halves"
dtype = "f16"
inputs = [[1.5, nan, 6e4, -inf, 6e-8]]
steps = [{{ op = "maximum", inputs = [-inf] }}, {{ op = "add", inputs = [[0, 0, 6e4, 0, 0]] }}]

[[case]]
name = "ours"
op = "abs"
wgsl = "ours.wgsl"
inputs = [[-1, 2]]
"""
SHADER = "// </script><script>document.title = 'run'</script>\nfn ours(a: f32) -> f32 { return abs(a); }\n"
# Without Worker, the page runs jobs on the main thread, where an init script can remove or patch APIs.
DISABLE_WORKERS = "delete window.Worker;"
INFINITE_LOOP_TOML = """
[[case]]
name = "first"
op = "abs"
inputs = [[-1]]
wgsl = "abs(-a)"

[[case]]
name = "endless"
op = "abs"
inputs = [[-1]]
wgsl = "fn spin(a: f32) -> f32 { var x = a; while (x < 5.0) { x = sin(x); } return x; }"

[[case]]
name = "later"
op = "abs"
inputs = [[-1]]
wgsl = "abs(a)"
"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright.chromium)


@pytest.fixture(scope="module")
def page_directory(browser, tmp_path_factory):
    """Generate and run a page, and return the directory with page.html, results.json and disclosed.json."""
    directory = tmp_path_factory.mktemp("trip")
    (directory / "cases.toml").write_text(CASES_TOML)
    (directory / "ours.wgsl").write_text(SHADER)
    assert run_nanproof("page", directory / "cases.toml", "--out", "page.html", cwd=directory).returncode == 0
    with open_page(browser, directory / "page.html", viewport={"width": 320, "height": 640}) as page:
        save_download(page, directory / "results.json")
        assert page.title() != "run"
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        (directory / "disclosed.json").write_text(page.locator("#disclosed").text_content())
    return directory


def evaluate_reports(path):
    reports, errors, _ = evaluate_results_file(path, lambda done_count, total_count: None)
    assert not errors
    return {report.device.api: report for report in reports}


def get_outcomes(report):
    return {result.outcome for result in report.results}


@pytest.mark.browser
def test_page_results_match_a_browser_run(page_directory, tmp_path):
    process = run_nanproof("run", "cases.toml", "--browser", "chromium", "--out", "ran", cwd=page_directory)
    assert process.returncode == 0
    assert run_nanproof("accept", "ran", "--baseline", "known", cwd=page_directory).returncode == 0
    process = run_nanproof(
        "judge", page_directory / "results.json", "--out", "out", "--baseline", page_directory / "known", cwd=tmp_path
    )
    assert process.returncode == 0, process.stdout + process.stderr
    run_reports = read_reports([page_directory / "ran"])
    page_reports = read_reports([tmp_path / "out"])
    # The portability check of a user's kernel needs reruns on the device, so a page reports it as unchecked.
    unchecked = [result for report in page_reports for result in report.results if result.unchecked]
    assert {(result.kernel, *result.unchecked) for result in unchecked} == {("user", "portability")}
    for result in unchecked:
        result.checks = [*result.checks, "portability"]
        result.unchecked = {}
    assert [(report.device, report.results, report.shaders) for report in page_reports] == [
        (report.device, report.results, report.shaders) for report in run_reports
    ]
    results = [result for report in page_reports for result in report.results]
    assert {"wgsl-scalar", "wgsl-vec4", "glsl-unpacked", "glsl-packed"} == {result.target for result in results}
    assert {HTML_INJECTION, "halves", "ours"} == {result.scenario for result in results if result.checked}
    assert any("ordered-not-equal" in result.causes for result in results)
    assert run_nanproof("judge", page_directory / "results.json", "--strict", cwd=tmp_path).returncode == 1


@pytest.mark.browser
def test_results_file_matches_the_disclosure_and_contains_no_local_path(page_directory):
    text = (page_directory / "results.json").read_text()
    document = json.loads(text)
    assert list(document) == ["nanproof_results", "plan", "browser", "devices", "outputs"]
    expected_disclosure = {
        "browser": document["browser"],
        "devices": [device["facts"] for device in document["devices"]],
    }
    assert json.loads((page_directory / "disclosed.json").read_text()) == expected_disclosure
    assert str(page_directory) not in text + (page_directory / "page.html").read_text()


@pytest.mark.browser
def test_missing_webgpu_is_unsupported_and_webgl2_needs_only_the_mandatory_read_format(
    browser, page_directory, tmp_path
):
    init_script = f"""{DISABLE_WORKERS} delete Navigator.prototype.gpu;
        const gl = WebGL2RenderingContext.prototype, real = gl.getParameter;
        gl.getParameter = function (name) {{
          return name === gl.IMPLEMENTATION_COLOR_READ_FORMAT ? gl.RGB : real.call(this, name);
        }};"""
    with open_page(browser, page_directory / "page.html", init_script) as page:
        reports = evaluate_reports(save_download(page, tmp_path / "results.json"))
        assert "this browser has no WebGPU" in page.inner_text("main")
        expect(page.locator("#state.warn")).to_have_text("Finished, without WebGPU")
        assert page.evaluate("""() => {
          const halves = new Uint16Array(65536).map((_, i) => i), \
floats = new Float32Array(new Float16Array(halves.buffer));
          return new Uint32Array(floats.buffer).every((bits, i) => halfBits(bits) === i || (i & 0x7fff) > 0x7c00);
        }""")
    assert get_outcomes(reports["webgpu"]) == {"unsupported"}
    assert reports["webgpu"].complete and reports["webgpu"].device.software
    assert reports["webgl2"].results == evaluate_reports(page_directory / "results.json")["webgl2"].results
    for _ in range(2):  # the second iteration has a baseline that accepts the unsupported results
        process = run_nanproof("judge", "results.json", "--baseline", "known", cwd=tmp_path)
        assert process.returncode == 2 and "this browser has no WebGPU" in process.stderr
        assert "this browser has no WebGPU" in (tmp_path / "nanproof-results/summary.md").read_text()
        assert run_nanproof("accept", "nanproof-results", "--baseline", "known", cwd=tmp_path).returncode == 0


@pytest.mark.browser
@pytest.mark.parametrize(("language", "api"), [("wgsl", "webgpu"), ("glsl", "webgl2")])
def test_paused_run_is_incomplete_and_resumes_after_context_loss(browser, tmp_path, language, api):
    run_nanproof("page", "--op", "not_equal", "--op", "clip", "--target", language, "--dtype", "f32", cwd=tmp_path)
    pause_script = """const watch = setInterval(() => {
        if (typeof lanes === "object" && lanes[0]?.replies.length) { clearInterval(watch); togglePause(); }
      }, 1);"""
    with open_page(browser, tmp_path / "nanproof.html", pause_script) as page:
        partial_report = evaluate_reports(save_download(page, tmp_path / "partial.json", "Save partial results"))[api]
        browser.new_browser_cdp_session().send("Browser.crashGpuProcess")
        page.get_by_role("button", name="Resume").click()
        full_report = evaluate_reports(save_download(page, tmp_path / "whole.json"))[api]
    assert full_report.complete and not partial_report.complete
    assert get_outcomes(full_report) == {"pass", "diverges"}
    assert partial_report.results and all(result in full_report.results for result in partial_report.results)


def reset_driver(browser):
    """Kill the GPU process of `browser`. The OS resets a hung GPU driver, but nothing resets SwiftShader."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    os.kill(next(process["id"] for process in processes if process["type"] == "GPU"), signal.SIGKILL)


@pytest.mark.browser
def test_infinite_loop_times_out_only_its_own_case(browser, tmp_path):
    (tmp_path / "cases.toml").write_text(INFINITE_LOOP_TOML)
    run_nanproof("page", "cases.toml", "--target", "wgsl-scalar", "--timeout", "3", cwd=tmp_path)
    with (
        launch_chromium(browser.browser_type) as dedicated_browser,
        open_page(dedicated_browser, tmp_path / "nanproof.html") as page,
    ):
        page.get_by_text("Waiting for it to come back").wait_for()
        reset_driver(dedicated_browser)
        report = evaluate_reports(save_download(page, tmp_path / "results.json"))["webgpu"]
        expect(page.locator("#state.warn")).to_have_text("Finished, with a crash or a hang")
    assert {result.scenario: result.outcome for result in report.results} == {
        "first": "pass",
        "endless": "timeout",
        "later": "pass",
    }


@pytest.mark.browser
@pytest.mark.parametrize("is_reset", [True, False])
def test_webgpu_hang_is_not_attributed_to_webgl2(browser, tmp_path, is_reset):
    (tmp_path / "cases.toml").write_text(INFINITE_LOOP_TOML.replace('wgsl = "abs(a)"', 'glsl = "abs(a)"'))
    run_nanproof("page", "cases.toml", "-k", "scalar or unpacked", "--timeout", "3", cwd=tmp_path)
    with (
        launch_chromium(browser.browser_type) as dedicated_browser,
        open_page(dedicated_browser, tmp_path / "nanproof.html", use_fake_clock=True) as page,
    ):
        page.get_by_text("Waiting for it to come back").wait_for()
        while not (is_reset or page.locator("#save").is_visible()):
            page.clock.fast_forward(40_000)  # until the page stops waiting for the device
        reset_driver(dedicated_browser)
        path = save_download(page, tmp_path / "results.json")
        state = "Finished, with a crash or a hang" if is_reset else "Stopped early"
        expect(page.locator("#state.warn")).to_have_text(state)
    webgpu, webgl2 = evaluate_results_file(path, lambda done_count, total_count: None)[0]
    assert {result.scenario: result.outcome for result in webgpu.results} == {"first": "pass", "endless": "timeout"}
    assert (webgl2.complete, get_outcomes(webgl2)) == ((True, {"pass"}) if is_reset else (False, set()))


@pytest.mark.browser
def test_reproducer_page_reports_a_hang(browser, tmp_path):
    [case] = select_cases(Selection(keyword="scalar and endless"), [CaseFile("cases.toml", INFINITE_LOOP_TOML)])
    (tmp_path / "repro.html").write_text(render_repro_page(case.compile().job, "abs hangs", [], timeout=1))
    with (
        launch_chromium(browser.browser_type) as dedicated_browser,
        open_page(dedicated_browser, tmp_path / "repro.html") as page,
    ):
        page.locator("#verdict.bad", has_text="The device hung here.").wait_for()
        reset_driver(dedicated_browser)


@pytest.mark.browser
def test_page_shows_the_software_fallback_and_keeps_unsaved_results_across_reload(browser, page_directory, tmp_path):
    dialogs = []
    with open_page(browser, page_directory / "page.html") as page:
        page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.accept()))
        page.locator("#state.good", has_text="Finished").wait_for()
        expect(page.get_by_text("This is a software fallback")).to_have_count(2)
        assert all(note.is_visible() for note in page.locator(".software").all())
        assert "can name the model of your phone" in page.inner_text("main")
        page.wait_for_function("() => sessionStorage.length && unsaved.recall().includes('glsl-packed')")
        page.click("h1")  # the beforeunload dialog requires user activation
        page.reload()
        assert dialogs == ["beforeunload"]
        earlier_path = save_download(page, tmp_path / "earlier.json", "Save the run from before the reload")
        assert evaluate_reports(earlier_path) == evaluate_reports(page_directory / "results.json")
        save_download(page, tmp_path / "results.json")
        expect(page.locator("#saving")).to_contain_text("Saved as nanproof-results.json")
        page.reload()
        assert dialogs == ["beforeunload"]
        page.get_by_role("button", name="Save results").wait_for()
        expect(page.locator("#save-earlier")).to_be_hidden()


@pytest.mark.browser
def test_command_line_shader_works_in_page_judge_and_triage(browser, tmp_path):
    shader_arguments = ["--wgsl", "max(a, 0.0)", "--glsl", "maxx(a, 0.0)", "--op", "relu"]
    run_nanproof("page", *shader_arguments, "--scenario", "check", "--dtype", "f32", cwd=tmp_path)
    with open_page(browser, tmp_path / "nanproof.html") as page:
        reports = evaluate_reports(save_download(page, tmp_path / "results.json"))
    assert all(result.outcome == "fail" and result.wrong for result in reports["webgpu"].results)
    assert all(result.outcome == "fail" and "'maxx'" in result.detail for result in reports["webgl2"].results)
    assert "--from nanproof-results" in run_nanproof("judge", "results.json", cwd=tmp_path).stdout
    assert "max(a, 0.0)" in (tmp_path / "nanproof-results/check.toml").read_text()
    rejected_process = run_nanproof("triage", "a/b/wgsl-vec4/c/d", "--from", "results.json", cwd=tmp_path)
    assert "judge results.json" in rejected_process.stderr
    case_id = reports["webgpu"].results[0].id
    triage_output = run_nanproof("triage", case_id, "--from", "nanproof-results", cwd=tmp_path).stdout
    assert "(WebGPU)" in triage_output
    assert "repro.py" in triage_output


def test_default_page_is_under_5_mb_and_never_overwrites_a_user_file(tmp_path):
    assert run_nanproof("page", cwd=tmp_path).returncode == 0
    assert (tmp_path / "nanproof.html").stat().st_size < 5_000_000
    (tmp_path / "mine.html").write_text("mine")
    assert run_nanproof("page", "--out", "mine.html", cwd=tmp_path).returncode == 2
    assert (tmp_path / "mine.html").read_text() == "mine"


def make_outputs_edit(transform):
    def edit_document(document):
        document["outputs"] = base64.b64encode(transform(base64.b64decode(document["outputs"]))).decode()

    return edit_document


def make_cases_edit(old, new):
    def edit_document(document):
        document["plan"]["files"][0]["text"] = CASES_TOML.replace(old, new)

    return edit_document


def make_digests_edit(fingerprint, inputs_digest):
    def edit_document(document):
        reply = document["devices"][0]["replies"][0]
        reply[1], reply[4] = fingerprint, inputs_digest

    return edit_document


WIDE_ROW = [0] * 4000
OVERSIZED_CASE_TOML = (
    f'[[case]]\nname = "huge"\nop = "add"\ninputs = [{WIDE_ROW}, {[[0]] * 4000}]\n[[case]]\nname = "ours"'
)


def add_oversized_case(document):
    make_cases_edit('[[case]]\nname = "ours"', OVERSIZED_CASE_TOML)(document)
    for kernel in ("native", "portable"):
        for target in ("wgsl-scalar", "wgsl-vec4"):
            document["devices"][0]["replies"].append([f"add/{kernel}/{target}/f32/huge", "", "ok", "", ""])


@pytest.mark.browser
@pytest.mark.parametrize(
    ("edit_document", "cause"),
    [
        (lambda document: document.pop("nanproof_results"), "is not a results file"),
        (lambda document: document.update(nanproof_results=99, plan=0), "newer nanproof"),
        (lambda document: document.pop("browser"), "missing required field `browser`"),
        (lambda document: document["devices"].pop(), "one device per language"),
        (lambda document: document["devices"][0]["facts"].update(renderer="x" * 501), "length <= 500"),
        (lambda document: document["devices"][0]["replies"].pop(0), "more outputs"),
        (
            lambda document: document["devices"][0]["replies"].append(document["devices"][0]["replies"][0]),
            "more replies",
        ),
        (
            lambda document: document["devices"][0]["replies"].append(document["devices"][1]["replies"].pop()),
            "not among",
        ),
        (make_digests_edit("0", "0"), "inputs that differ"),
        (lambda document: document["plan"]["files"][0]["shaders"].update({"ours.wgsl": SHADER + "//"}), "were edited"),
        (lambda document: document["devices"][1]["replies"].pop(), "more outputs"),
        (lambda document: document["devices"][0]["replies"].append(["a", "", "ok", ""]), "not among its cases"),
        (lambda document: document["plan"].update(nanproof="0.0.1", files=[]), "from nanproof 0.0.1"),
        (lambda document: document["plan"]["files"][0].update(shaders={}), "is not among the bundled files"),
        (make_cases_edit("[1, 1, nan]", "[1, 2, nan]"), "inputs may differ"),
        (make_cases_edit('op = "abs"', """numpy = "__import__('os').mkdir('ran')\""""), "formula cannot hold"),
        (add_oversized_case, "at most 33,554,432 values"),
        (make_outputs_edit(lambda data: data[:-20]), "cannot be unpacked"),
        (make_outputs_edit(lambda data: data[:-8] + bytes(4) + data[-4:]), "CRC check failed"),
        (make_outputs_edit(lambda data: gzip.compress(gzip.decompress(data)[:-1])), "outputs end before"),
        (make_outputs_edit(lambda data: data + gzip.compress(bytes(2**20)) * 8000), "more outputs"),
    ],
)
def test_invalid_results_file_is_rejected_with_the_cause(page_directory, tmp_path, monkeypatch, edit_document, cause):
    monkeypatch.chdir(page_directory)  # ours.wgsl is here, and judge must not read it from disk
    document = json.loads((page_directory / "results.json").read_text())
    edit_document(document)
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(ReportError, match=cause):
        evaluate_reports(tmp_path / "bad.json")


@pytest.mark.browser
def test_reformatted_results_file_is_accepted_and_a_corrupt_or_oversized_file_is_rejected(page_directory, tmp_path):
    results_bytes = (page_directory / "results.json").read_bytes()
    path = tmp_path / "results.json"
    document = json.loads(results_bytes)
    os.mkfifo(tmp_path / "pipe")  # opening the FIFO would block
    document["plan"]["selection"]["sources"] = [str(tmp_path / "pipe")]
    path.write_text(json.dumps(document, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert evaluate_reports(path) == evaluate_reports(page_directory / "results.json")
    page_bytes = (page_directory / "page.html").read_bytes()
    deeply_nested = b'{"x":' + b"[" * 10**6
    for data, cause in [
        (results_bytes[:-50], "cut off"),
        (b"", "cut off"),
        (page_bytes, "web page"),
        (deeply_nested, "nested"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ReportError, match=cause):
            evaluate_reports(path)
    os.truncate(path, 2**28 + 1)
    with pytest.raises(ReportError, match="larger than the limit"):
        evaluate_reports(path)


@pytest.mark.browser
def test_judge_exits_2_on_timeout_and_writes_no_files(page_directory, tmp_path):
    process = run_nanproof("judge", page_directory / "results.json", "--timeout", "0.001", cwd=tmp_path)
    assert process.returncode == 2 and "takes over 0.001 s" in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.browser
@pytest.mark.parametrize("target", ["wgsl-scalar", "glsl-unpacked"])
def test_reproducer_page_reports_failure_compile_error_and_success(browser, tmp_path, target):
    dtype = "f32" if target == "wgsl-scalar" else "f16"
    compiled = get_builtin_case(f"abs/portable/{target}/{dtype}/specials").compile()
    job = compiled.job
    expected = compiled.steps[0].invocation.expected
    common_fields = {"output": job.read[-1], "dtype": dtype, "label": HTML_INJECTION, "expected": "</script>"}
    passing_checks = [
        OutputCheck(**common_fields, offset=i * expected.itemsize, low=x, high=x, nan=x != x)
        for i, x in enumerate(expected.tolist())
    ]
    failing_check = OutputCheck(**common_fields, offset=0, low=-2, high=-1)
    (tmp_path / "repro.html").write_text(render_repro_page(job, HTML_INJECTION, [*passing_checks, failing_check]))
    with open_page(browser, tmp_path / "repro.html") as page:
        page.get_by_text(f"The fault is here: 1 of {expected.size + 1} wrong.").wait_for()
        assert page.inner_text("h1") == page.inner_text("td") == HTML_INJECTION
        assert page.input_value("textarea") == job.passes[0].shader
        page.fill("textarea", "nonsense")
        page.get_by_role("button").click()
        page.get_by_text("The shader was rejected here.").wait_for()
    (tmp_path / "repro.html").write_text(render_repro_page(job, "fine", passing_checks))
    with open_page(browser, tmp_path / "repro.html") as page:
        page.get_by_text("No fault here").wait_for()
