"""An uploaded NaN is a finding if the app reads it back or draws it."""

import pytest

from nanproof.conformance.commands.watch.text import format_finding_title
from nanproof.conformance.commands.watch.verdict import EXIT_CLEAN, EXIT_INCONCLUSIVE

pytestmark = pytest.mark.browser

WEBGPU_SETUP = "const gpu = await webGpu(), { device, buffer, map, read, run } = gpu;"
WEBGL_SETUP = "const { gl, texture, use, draw, map, read } = webGl();"
PROPAGATES = "propagates NaN that the app uploaded"
APPS = {
    "two-dispatches": (
        f"{WEBGPU_SETUP} await read(map('x + 1', map('x * 2', buffer([1, NaN, 3]))));",
        f"Pass 1 (x * 2), a WebGPU dispatch, {PROPAGATES}",
    ),
    "same-inputs-read-only-the-second-time": (
        f"""{WEBGPU_SETUP} const weights = buffer(Uint32Array.of(0x7fc00000, 0));
        map('x * 2', weights);
        await read(map('x * 2', weights));""",
        f"Pass 2 (x * 2), a WebGPU dispatch, {PROPAGATES}",
    ),
    "in-place": (
        f"""{WEBGPU_SETUP} const state = buffer(Uint32Array.of(0x7fc00000, 0));
        run(['var<storage, read_write> a: array<f32>'], 'a[i] *= 2;', [state], 2);
        await read(state);""",
        f"Pass 1, a WebGPU dispatch, {PROPAGATES}",
    ),
    "buffer-with-no-pass": (
        f"{WEBGPU_SETUP} await read(buffer([1, NaN, 3]));",
        "The app uploaded NaN with WebGPU's writeBuffer",
    ),
    "texture-with-no-pass": (
        f"""{WEBGPU_SETUP} const texture = gpu.texture([1, 1]), result = buffer(2);
        device.queue.writeTexture({{ texture }}, Float16Array.of(1, NaN, 1, 1), {{}}, [1]);
        gpu.encode((encoder) => encoder.copyTextureToBuffer({{ texture }}, {{ buffer: result }}, [1]));
        await read(result);""",
        "The app uploaded NaN with WebGPU's writeTexture",
    ),
    "uniform": (
        f"""{WEBGL_SETUP} const program = use('uniform float x; out vec4 c; void main() {{ c = vec4(x); }}');
        gl.uniform1f(gl.getUniformLocation(program, 'x'), NaN);
        read(draw(texture()));""",
        f"Pass 1 (program 1), a WebGL2 draw, {PROPAGATES}",
    ),
    "canvas": (
        f"{WEBGL_SETUP} map('x', texture([NaN, 1, 1, 1]), null);",
        "The app uploaded NaN with WebGL2's texImage2D",
    ),
    "float-target-then-canvas": (
        f"{WEBGL_SETUP} map('x', map('x * 2.0', texture([NaN, 1, 1, 1])), null);",
        f"Pass 1 (x * 2.0), a WebGL2 draw, {PROPAGATES}",
    ),
}


@pytest.mark.parametrize(("body", "expected_title"), APPS.values(), ids=APPS)
def test_uploaded_nan_that_reaches_the_app_is_a_finding(apps, body, expected_title):
    findings = apps.run_watched(body).findings
    assert [(format_finding_title(finding), finding.used) for finding in findings] == [(expected_title, True)]


def test_replaced_overwritten_or_unread_nan_is_not_a_finding(apps):
    watch_result = apps.run_watched(f"""{WEBGPU_SETUP}
        const replace = "select(x, 0.0, (bitcast<u32>(x) & 0x7fffffff) > 0x7f800000)";
        await read(map(replace, map("x * 2", buffer([1, NaN, 3]))));
        await read(map("x", buffer([1, 2]), {{ output: buffer([NaN, NaN]) }}));
        await read(map("x * 3", buffer([1, NaN])), 4);
        await read(buffer(new Float32Array(Int32Array.of(-1, -2).buffer)));""")
    assert (watch_result.verdict.status, watch_result.findings) == (EXIT_CLEAN, [])


def test_nan_replaced_before_the_canvas_is_not_a_finding_and_app_output_is_unchanged(apps):
    body = f"""{WEBGL_SETUP}
        map("mix(x, vec4(0.5), isnan(x))", texture([NaN, 1, 1, 1]), null);
        const pixels = new Uint8Array(4);
        gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
        return [...pixels, gl.getError()];"""
    watch_result = apps.run_watched(body)
    assert (watch_result.verdict.status, watch_result.findings) == (EXIT_INCONCLUSIVE, [])
    assert watch_result.return_value == apps.run_unwatched(body)
