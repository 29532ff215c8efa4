"""The watcher on WebGL, in a real Chromium."""

import numpy as np
import pytest

from nanproof.conformance.commands.watch.verdict import EXIT_CLEAN, EXIT_FOUND, EXIT_INCONCLUSIVE

pytestmark = pytest.mark.browser

WEBGL_SETUP = "const { gl, texture, use, draw, map, read } = webGl();"


@pytest.fixture
def run_watched(apps):
    return lambda body: apps.run_watched(WEBGL_SETUP + body)


@pytest.mark.device
def test_taint_propagates_to_the_canvas_and_the_captured_case_replays(run_watched, tmp_path):
    watch_result = run_watched("""
        const roots = map("sqrt(x)", texture([1, 1, 1, 1, 4, 4, 4, 4, 9, 9, 9, 9, 1, -1, 1, 1]));
        map("x", map("x * 0.1", roots), null);""")
    (finding,) = watch_result.findings
    assert (finding.label, finding.count, finding.end.how, finding.end.form) == ("sqrt(x)", 1, "drawn", "itself")
    result = watch_result.replay_first_finding(tmp_path)
    assert (result.outcome, result.sites[0].text) == ("fail", "sqrt(x)")


def test_non_finite_padding_and_app_supplied_inf_exit_clean(run_watched):
    watch_result = run_watched("""
        const padded = () => map("min(x, 5.0)", map("1.0 / x", texture([1, 2, 3, 4, 5, 6, 0, 0])));
        read(map("x.xyxy", padded()));
        read(padded(), 1);
        read(padded()).subarray(0, 6);
        await null;
        read(map("exp(x)", map("x * 2.0", texture([0, -Infinity, 1, 2]))));
        const filler = use("uniform float fill; out vec4 c; void main() { c = vec4(fill); }");
        gl.uniform1f(gl.getUniformLocation(filler, "fill"), -Infinity);
        read(draw(texture()));
        use("uniform Mask { int count; float mask; }; out vec4 c; void main() { c = vec4(mask + float(count)); }");
        gl.bindBufferBase(gl.UNIFORM_BUFFER, 0, gl.createBuffer());
        gl.bufferData(gl.UNIFORM_BUFFER, Float32Array.of(0, -Infinity, 0, 0), gl.STATIC_DRAW);
        read(draw(texture()));
        const pooled = map("-1.0 / x", texture([1, 1, 1, 0]));
        gl.bindTexture(gl.TEXTURE_2D, pooled);
        gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, 1, 1, gl.RGBA, gl.FLOAT, Float32Array.of(0, 0, 0, -Infinity));
        read(map("exp(x)", pooled));""")
    assert (watch_result.verdict.status, len(watch_result.findings), watch_result.used_findings) == (EXIT_CLEAN, 4, [])


@pytest.mark.parametrize(
    ("readback_script", "expected_status"),
    [
        ("read(result);", EXIT_FOUND),
        ("read(result).subarray(0, 7);", EXIT_FOUND),
        ("gl.getBufferSubData(gl.PIXEL_PACK_BUFFER, 0, viaBuffer(7));", EXIT_FOUND),
        ("gl.getBufferSubData(gl.PIXEL_PACK_BUFFER, 0, viaBuffer(6));", EXIT_CLEAN),
    ],
)
def test_finding_counts_only_if_its_element_is_read_back(run_watched, readback_script, expected_status):
    watch_result = run_watched(f"""
        const result = map("1.0 / x", texture([1, 2, 3, 4, 5, 6, 0, 8]));
        function viaBuffer(length) {{
          gl.bindBuffer(gl.PIXEL_PACK_BUFFER, gl.createBuffer());
          gl.bufferData(gl.PIXEL_PACK_BUFFER, 32, gl.STREAM_READ);
          gl.readPixels(0, 0, 2, 1, gl.RGBA, gl.FLOAT, 0);
          return new Float32Array(length);
        }}
        {readback_script}""")
    assert watch_result.verdict.status == expected_status


def test_blending_overflow_in_a_half_float_target_is_a_finding(run_watched):
    watch_result = run_watched("""
        const target = texture(null, gl.RGBA16F);
        use("out vec4 color; void main() { color = vec4(40000.0); }");
        gl.enable(gl.BLEND);
        gl.blendFunc(gl.ONE, gl.ONE);
        return Array.from(read(draw(draw(target))), String);""")
    has_overflowed = "Infinity" in watch_result.return_value  # a driver may clamp instead
    expected = [(2, "inf")] if has_overflowed else []
    assert [(finding.number, finding.kind) for finding in watch_result.findings] == expected


@pytest.mark.device
def test_nan_in_a_second_render_target_is_tracked_through_blending(run_watched, tmp_path):
    watch_result = run_watched("""
        const [second, first] = [texture(null, gl.RGBA16F), texture(null, gl.RGBA16F)];
        gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT1, gl.TEXTURE_2D, second, 0);
        gl.drawBuffers([gl.COLOR_ATTACHMENT0, gl.COLOR_ATTACHMENT1]);
        use(`in vec2 uv; layout(location = 0) out vec4 a; layout(location = 1) out vec4 b;
          void main() { a = vec4(1.0); b = vec4(uv.x < 0.25 ? 0./0. : 1.0); }`);
        draw(first);
        gl.enable(gl.BLEND);
        gl.blendFunc(gl.ONE, gl.ONE);
        use("out vec4 color; void main() { color = vec4(1.0); }");
        draw(second);
        gl.disable(gl.BLEND);
        map("x", second, null);""")
    actual = [(finding.number, finding.output, finding.count, finding.end.how) for finding in watch_result.findings]
    assert actual == [(1, "output 1", 4, "drawn")]
    assert watch_result.replay_first_finding(tmp_path).sites[0].text == "0./0."


MESH_APP = """
    const target = texture(null, gl.RGBA16F, 16, 16);
    const samples = { width: 16, height: 16, framebuffer: gl.createFramebuffer() };
    gl.bindFramebuffer(gl.FRAMEBUFFER, samples.framebuffer);
    const formats = [[gl.COLOR_ATTACHMENT0, gl.RGBA16F], [gl.DEPTH_ATTACHMENT, gl.DEPTH_COMPONENT24]];
    for (const [attachment, format] of formats) {
      gl.bindRenderbuffer(gl.RENDERBUFFER, gl.createRenderbuffer());
      gl.renderbufferStorageMultisample(gl.RENDERBUFFER, 4, format, 16, 16);
      gl.framebufferRenderbuffer(gl.FRAMEBUFFER, attachment, gl.RENDERBUFFER, gl.getParameter(gl.RENDERBUFFER_BINDING));
    }
    gl.enable(gl.DEPTH_TEST);
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ARRAY_BUFFER, Float32Array.of(-1, -1, 1, -1, 0, 1), gl.STATIC_DRAW);
    gl.enableVertexAttribArray(3);
    gl.vertexAttribPointer(3, 2, gl.FLOAT, false, 0, 0);
    const vertex = (depth) => `layout(location = 3) in vec2 corner; out vec2 places[2]; flat out int id;
      void main() { places[0] = corner; places[1] = -corner; id = 7; gl_Position = vec4(corner, ${depth}, 1.0); }`;
    const program = use(`#define SHADER_NAME lit
      struct Light { vec3 color; float reach; };
      uniform Light lights[2];
      uniform Material { mat2 turn; } material;
      uniform highp samplerCube sky;
      in vec2 places[2];
      #ifdef FOG
      in float fog;
      #endif
      flat in int id;
      out vec4 color;
      void main() {
        float height = (material.turn * places[1]).y + lights[1].reach + dFdx(places[0].x);
        color = vec4(lights[1].color * sqrt(gl_FragCoord.y > 6.0 ? height : 1.0), id) + texture(sky, vec3(1.0));
      }`, vertex("0.0"));
    gl.uniform1f(gl.getUniformLocation(program, "lights[1].reach"), 0.25);
    gl.uniform3f(gl.getUniformLocation(program, "lights[1].color"), 1, 2, 3);
    gl.bindBufferBase(gl.UNIFORM_BUFFER, 0, gl.createBuffer());
    gl.bufferData(gl.UNIFORM_BUFFER, Float32Array.of(1, 0, 0, 0, 0, 2, 0, 0), gl.STATIC_DRAW);
    gl.enable(gl.SCISSOR_TEST);
    gl.scissor(0, 0, 15, 15);
    gl.colorMask(true, true, true, false);
    gl.pixelStorei(gl.UNPACK_FLIP_Y_WEBGL, true);
    draw(samples);
    use("out vec4 color; void main() { color = vec4(1.0); }", vertex("0.5"));
    draw(samples);
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, target.framebuffer);
    gl.blitFramebuffer(0, 0, 16, 16, 0, 0, 16, 16, gl.COLOR_BUFFER_BIT, gl.NEAREST);
    const texels = new Uint32Array(read(map("x + 1.0", target)).buffer);
    const state = "VIEWPORT SCISSOR_BOX SCISSOR_TEST COLOR_WRITEMASK UNPACK_FLIP_Y_WEBGL ACTIVE_TEXTURE".split(" ");
    return [[...texels], state.map((name) => String(gl.getParameter(gl[name]))), gl.getError()];"""


@pytest.mark.device
def test_mesh_draw_is_captured_as_one_quad_and_app_state_is_unchanged(apps, tmp_path):
    watch_result = apps.run_watched(WEBGL_SETUP + MESH_APP)
    assert [(finding.label, finding.kind, finding.end.form) for finding in watch_result.findings] == [
        ("lit", "nan", "itself")
    ]
    assert watch_result.return_value == apps.run_unwatched(WEBGL_SETUP + MESH_APP)
    result = watch_result.replay_first_finding(tmp_path)
    assert (result.outcome, result.sites[0].line) == ("fail", 16)
    varying_values = np.load(tmp_path / "input-places.npy")
    assert varying_values.shape == (4, 2, 2)
    assert np.allclose(varying_values[1:3, 0] - varying_values[0, 0], np.eye(2) / 8)
    assert np.allclose(varying_values[:, 1], -varying_values[:, 0])
    assert '"material.turn" = "1.0,0.0,0.0,2.0"' in (tmp_path / "case.toml").read_text()


def test_unwatchable_draws_are_inconclusive_and_listed_as_gaps(run_watched):
    verdict = run_watched("""
        map("x", texture([1, 2, 3, 4]));
        use("not a shader");
        draw(texture(null, gl.RGBA32F, 0));
        gl.bindTexture(gl.TEXTURE_3D, gl.createTexture());
        gl.texStorage3D(gl.TEXTURE_3D, 1, gl.RGBA16F, 1, 1, 1);
        gl.texSubImage3D(gl.TEXTURE_3D, 0, 0, 0, 0, 1, 1, 1, gl.RGBA, gl.FLOAT, Float32Array.of(-Infinity, 0, 0, 0));
        use("uniform highp sampler3D mask; out vec4 c; void main() { c = texelFetch(mask, ivec3(0), 0); }");
        read(draw(texture()));
        gl.beginQuery(gl.ANY_SAMPLES_PASSED, gl.createQuery());
        draw(texture());

        const old = new OffscreenCanvas(1, 1).getContext("webgl"), image = old.createTexture();
        old.getExtension("OES_texture_float");
        old.bindTexture(old.TEXTURE_2D, image);
        old.texImage2D(old.TEXTURE_2D, 0, old.RGBA, 1, 1, 0, old.RGBA, old.FLOAT, null);
        old.bindFramebuffer(old.FRAMEBUFFER, old.createFramebuffer());
        old.framebufferTexture2D(old.FRAMEBUFFER, old.COLOR_ATTACHMENT0, old.TEXTURE_2D, image, 0);
        old.drawArrays(old.POINTS, 0, 1);

        gl.getExtension("WEBGL_lose_context").loseContext();
        await new Promise((resolve) => gl.canvas.addEventListener("webglcontextlost", resolve));""").verdict
    assert verdict.status == EXIT_INCONCLUSIVE
    for gap in [
        "did not link",
        "not complete",
        "not plain 2-D",
        "occlusion query",
        "WebGL 1",
        "lost its WebGL context",
    ]:
        assert gap in " ".join(verdict.gaps)
