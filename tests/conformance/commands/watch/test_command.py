"""The `nanproof watch` command line, and recordings saved by the standalone watcher script."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.commands import run_nanproof

from nanproof.backends.errors import InputError
from nanproof.conformance.commands.watch.capture_decoding import decode_capture
from nanproof.conformance.commands.watch.recording import DrawCapture, read_recording
from nanproof.reports.errors import ReportError

EXAMPLE_APP_PATH = Path(__file__).parents[4] / "examples" / "apps" / "softmax.html"


@pytest.fixture(scope="module")
def recording_path(apps):
    """Save a recording of the example app from a browser that nanproof does not control, and return its path."""
    assert run_nanproof("watch", "--script", "watch.js", cwd=apps.directory).returncode == 0
    app_html = EXAMPLE_APP_PATH.read_text().replace("<script", '<script src="watch.js"></script><script', 1)
    (apps.directory / "reported.html").write_text(app_html)
    requests, warnings = [], []
    with apps.browser.new_page() as page:
        page.on("request", lambda request: requests.append(request.url.rpartition("/")[2]))
        page.on("dialog", lambda dialog: (warnings.append(dialog.message), dialog.accept()))
        page.goto(apps.url.replace("index", "reported"))
        page.wait_for_function("window.done")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save for nanproof").click()
        download.value.save_as(apps.directory / "theirs.json")
    assert requests == ["reported.html", "watch.js"]
    assert "weights, or personal data" in warnings[0]
    return apps.directory / "theirs.json"


@pytest.mark.browser
@pytest.mark.subprocess
def test_saved_recording_gives_a_diagnostic_and_a_case_file(recording_path, tmp_path):
    process = run_nanproof("watch", "--from", recording_path, cwd=tmp_path)
    assert process.returncode == 1
    for text in [
        "Pass 1 (exponentials)",
        "suppressed in pass 3 (threshold)",
        "shader.wgsl:6:15: Inf is generated here, from exp(100",
    ]:
        assert text in process.stdout
    assert (tmp_path / "nanproof-watch" / "case.toml").is_file()


@pytest.mark.browser
@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut off"),
        (lambda text: '{"a": ' + "[" * 10**6, "cut off or is not JSON"),
        (lambda text: text.replace('"nanproof_watch":2', '"nanproof_watch":99'), "newer nanproof"),
        (lambda text: text.replace('"exponentials"', json.dumps("x" * 10**4)), "not a file that the watcher saved"),
    ],
)
def test_corrupt_recording_raises_report_error(recording_path, tmp_path, corrupt_text, message):
    (tmp_path / "spoilt.json").write_text(corrupt_text(recording_path.read_text()))
    with pytest.raises(ReportError, match=message):
        read_recording(tmp_path / "spoilt.json")


@pytest.mark.parametrize("condition", ["#if 1", "#ifdef gl_FragCoord"])
def test_captured_shader_cannot_include_a_local_file(tmp_path, condition):
    (tmp_path / "ours.glsl").write_text("// private")
    shader = f'{condition}\n#include "{tmp_path}/ours.glsl"\n#endif\nout vec4 c; void main() {{ c = gl_FragCoord; }}'
    with pytest.raises(InputError, match=r"ours\.glsl"):
        decode_capture(DrawCapture(shader, 0, False, [], [], [], (0, 0), (0, 1), True, (0, 0)))


@pytest.mark.browser
@pytest.mark.subprocess
def test_app_that_terminates_its_worker_and_throws_exits_2_with_the_exception(apps, tmp_path):
    shutil.copy(apps.directory / "kit.js", tmp_path)
    (tmp_path / "worker.js").write_text("""importScripts("kit.js");
        webGpu().then(async (gpu) => {
          const result = gpu.map("x", gpu.buffer([1]));
          await gpu.read(result);
          result.destroy();
          postMessage("done");
        });""")
    (tmp_path / "app.html").write_text("""<script>
        const worker = new Worker("worker.js");
        worker.onmessage = () => { worker.terminate(); throw new Error("out of tokens"); };</script>""")
    process = run_nanproof("watch", "app.html", cwd=tmp_path)
    assert process.returncode == 2
    error_line, headline = process.stdout.splitlines()[-2:]
    assert error_line == "The app threw: Uncaught Error: out of tokens"
    assert re.match(
        r"NO VERDICT. Watched 1 pass of WebGPU. The watch stopped after \d+\.\d s, .* idle for 3 s", headline
    )
