"""The watcher in workers and frames."""

import pytest

pytestmark = pytest.mark.browser

# JavaScript that generates a NaN and reads it back.
GL_NAN = "const { texture, map, read } = webGl(); read(map('sqrt(x)', texture([-1, 1, 1, 1])));"
WEBGPU_NAN = "const gpu = await webGpu(); await gpu.read(gpu.map('sqrt(x)', gpu.buffer([-1])));"
RETURN_FIRST_MESSAGE = "return await new Promise((resolve) => (port.onmessage = ({ data }) => resolve(data)));"


@pytest.fixture(scope="module", autouse=True)
def scope_scripts(apps):
    files = {
        "classic.js": f"importScripts('../kit.js'); onmessage = () => {{ {GL_NAN} postMessage(location.pathname); }};",
        "module.js": f"(0, eval)(await (await fetch('../kit.js')).text()); {WEBGPU_NAN} postMessage(self.name);",
        "outer.js": """const inner = new Worker('classic.js');
            inner.postMessage(0);
            inner.onmessage = () => postMessage('outer');""",
        "shared.js": f"""importScripts('../kit.js');
            onconnect = ({{ ports }}) => {{ {GL_NAN} ports[0].postMessage('shared'); }};""",
        "frame.html": f"""<script src='../kit.js'></script>
            <script>{GL_NAN} setTimeout(() => top.postMessage('frame', '*'));</script>""",
    }
    (apps.directory / "in").mkdir()
    for name, text in files.items():
        (apps.directory / "in" / name).write_text(text)


@pytest.mark.parametrize(
    ("setup_script", "expected_message"),
    [
        ("const port = new Worker('in/classic.js'); port.postMessage(0);", "/in/classic.js"),
        ("const port = new Worker('in/module.js', { type: 'module', name: 'named' });", "named"),
        ("const port = new Worker('in/outer.js');", "outer"),
        ("const { port } = new SharedWorker('in/shared.js');", "shared"),
        (
            f"""const address = URL.createObjectURL(new Blob([`${{webGl}} {GL_NAN} postMessage('blob');`]));
            const port = new Worker(address);
            URL.revokeObjectURL(address);""",
            "blob",
        ),
        (
            """const port = window, src = `http://localhost:${location.port}/in/frame.html`;
            document.body.append(Object.assign(document.createElement('iframe'), { src }));""",
            "frame",
        ),
    ],
    ids=["classic", "module", "nested", "shared", "blob", "frame-of-another-origin"],
)
def test_finding_reaches_the_top_page_and_the_app_receives_only_its_own_messages(apps, setup_script, expected_message):
    watch_result = apps.run_watched(setup_script + RETURN_FIRST_MESSAGE)
    assert watch_result.return_value == expected_message
    assert (watch_result.used_findings, watch_result.verdict.gaps) == ([("sqrt(x)", "nan")], [])
    assert watch_result.recording.findings[0][0].capture
