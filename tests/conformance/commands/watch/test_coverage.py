"""`nanproof watch` exits 0 only if every submitted pass was examined."""

from dataclasses import replace

import pytest

from nanproof.conformance.commands.watch.verdict import (
    EXIT_CLEAN,
    EXIT_FOUND,
    EXIT_INCONCLUSIVE,
    Coverage,
    compute_exit_status,
)

CLEAN_DRAW = """const { gl, texture, use, draw, map, read } = webGl();
    const source = texture([1, 2, 3, 4]);
    map("x", source);"""
CLEAN_DISPATCH = (
    "const gpu = await webGpu(), { device, buffer, map, read, run } = gpu; await read(map('x', buffer([1])));"
)


@pytest.mark.parametrize(
    ("changes", "expected_status"),
    [
        ({}, EXIT_CLEAN),
        ({"submitted_count": 4}, EXIT_INCONCLUSIVE),
        ({"submitted_count": 0, "examined_count": 0}, EXIT_INCONCLUSIVE),
        ({"gaps": ["The app threw"]}, EXIT_INCONCLUSIVE),
        *(({"stop_reason": reason}, EXIT_INCONCLUSIVE) for reason in ("timeout", "crashed", "running", "no_work")),
        ({"used_finding_count": 1, "examined_count": 1, "stop_reason": "timeout"}, EXIT_FOUND),
    ],
)
def test_exit_status_is_computed_from_coverage(changes, expected_status):
    assert compute_exit_status(replace(Coverage(3, 3, 0, "until", []), **changes)) == expected_status


def get_unexamined_counts(watch_result):
    assert watch_result.verdict.status == EXIT_INCONCLUSIVE
    return {group.reason: group.passes for scope in watch_result.recording.scopes for group in scope.unwatched}


@pytest.mark.browser
def test_unexamined_webgl_draws_are_counted_by_reason(apps):
    watch_result = apps.run_watched(f"""{CLEAN_DRAW}
        map("x", source, null);
        gl.drawArraysInstanced(gl.TRIANGLES, 0, 3, 2);
        gl.getExtension("WEBGL_multi_draw").multiDrawArraysWEBGL(gl.TRIANGLES, [0], 0, [3], 0, 1);

        const mixed = texture(), bytes = gl.createTexture();
        gl.bindTexture(gl.TEXTURE_2D, bytes);
        gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGBA8, 4, 1);
        gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT1, gl.TEXTURE_2D, bytes, 0);
        gl.drawBuffers([gl.COLOR_ATTACHMENT0, gl.COLOR_ATTACHMENT1]);
        use("layout(location = 0) out vec4 a; layout(location = 1) out vec4 b; void main() {{ a = b = vec4(1); }}");
        draw(mixed);
        gl.drawBuffers([gl.NONE]);
        draw(mixed);

        const target = texture();
        gl.enable(gl.RASTERIZER_DISCARD);
        draw(target);
        gl.disable(gl.RASTERIZER_DISCARD);
        gl.getExtension("OES_draw_buffers_indexed").colorMaskiOES(0, true, true, true, false);
        draw(target);

        const legacy = new OffscreenCanvas(1, 1).getContext("webgl");
        legacy.drawArrays(gl.POINTS, 0, 1);
        legacy.getExtension("ANGLE_instanced_arrays").drawArraysInstancedANGLE(gl.POINTS, 0, 1, 1);

        gl.getExtension("WEBGL_lose_context").loseContext();
        draw(target);""")
    assert get_unexamined_counts(watch_result) == {
        "drew to a WebGL2 canvas": 3,
        "drew into a normalized or integer WebGL2 target": 1,
        "drew with WebGL2 and no colour target": 1,
        "drew with WebGL2's RASTERIZER_DISCARD": 1,
        "drew in a state that blocked the watcher's own draw": 1,
        "drew with WebGL 1": 2,
        "drew on a lost WebGL context": 1,
    }
    assert "Watched 1 pass of WebGL2; 10 not watched." in watch_result.verdict.headline


@pytest.mark.browser
def test_unexamined_webgpu_passes_are_counted_by_reason(apps):
    watch_result = apps.run_watched(f"""{CLEAN_DISPATCH}
        gpu.draw("", "return vec4f();", []);
        const bundle = device.createRenderBundleEncoder({{ colorFormats: ["rgba8unorm"] }});
        const module = device.createShaderModule({{ code: `
          @vertex fn v() -> @builtin(position) vec4f {{ return vec4f(); }}
          @fragment fn f() -> @location(0) vec4f {{ return vec4f(); }}` }});
        const fragment = {{ module, targets: [{{ format: "rgba8unorm" }}] }};
        bundle.setPipeline(device.createRenderPipeline({{ layout: "auto", vertex: {{ module }}, fragment }}));
        bundle.drawIndirect(buffer(Uint32Array.of(3, 1, 0, 0), GPUBufferUsage.INDIRECT), 0);
        const view = gpu.texture([1, 1], "rgba8unorm").createView();
        gpu.encode((encoder) => {{
          const pass = encoder.beginRenderPass({{ colorAttachments: [{{ view, loadOp: "clear", storeOp: "store" }}] }});
          pass.executeBundles(Array(2).fill(bundle.finish()));
          pass.end();
        }});
        run(["var t: texture_storage_2d<rgba8unorm, write>"], "textureStore(t, vec2u(), vec4f());", [view], 1);
        map("u32(sqrt(-1.0 + f32(x)))", buffer(1), {{ type: "u32" }});
        map("x + 1", buffer(1), {{ type: "u32" }});""")
    assert get_unexamined_counts(watch_result) == {
        "drew with WebGPU": 3,
        "wrote a normalized or integer storage texture": 1,
        "used floats and wrote only integers": 1,
    }
    assert "Watched 2 passes of WebGPU; 5 not watched." in watch_result.verdict.headline


@pytest.mark.browser
def test_worker_terminated_before_it_reports_its_draw_is_inconclusive(apps):
    # Unlike the worker's postMessage, a BroadcastChannel does not make the watcher publish its summary.
    watch_result = apps.run_watched(f"""{CLEAN_DRAW}
        const code = `${{webGl}} {CLEAN_DRAW} new BroadcastChannel("drawn").postMessage(0); for (;;);`;
        const channel = new BroadcastChannel("drawn"), worker = new Worker(URL.createObjectURL(new Blob([code])));
        await new Promise((resolve) => (channel.onmessage = resolve));
        worker.terminate();""")
    assert watch_result.verdict.status == EXIT_INCONCLUSIVE
    (gap,) = watch_result.verdict.gaps
    assert gap.startswith("Not watched: at least 1 pass of the worker blob:")


@pytest.mark.browser
def test_storage_texture_written_through_a_parameter_is_examined(apps):
    watch_result = apps.run_watched(f"""{CLEAN_DISPATCH}
        const image = gpu.texture([1, 1]), result = buffer(2), type = "texture_storage_2d<rgba16float, write>";
        const head = `fn store(t: ${{type}}, x: f32) {{ textureStore(t, vec2u(), vec4f(sqrt(x))); }}`;
        run([`var image: ${{type}}`], "store(image, f32(i) - 1);", [image.createView()], 1, {{ head, label: "store" }});
        gpu.encode((encoder) => encoder.copyTextureToBuffer({{ texture: image }}, {{ buffer: result }}, [1]));
        await read(result);""")
    assert watch_result.used_findings == [("store", "nan")]


@pytest.mark.browser
def test_taint_propagates_through_copy_buffer_sub_data(apps):
    watch_result = apps.run_watched(f"""{CLEAN_DRAW}
        map("sqrt(-x)", source);
        for (const target of [gl.PIXEL_PACK_BUFFER, gl.ARRAY_BUFFER]) {{
          gl.bindBuffer(target, gl.createBuffer());
          gl.bufferData(target, 16, gl.STREAM_READ);
        }}
        gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.FLOAT, 0);
        gl.copyBufferSubData(gl.PIXEL_PACK_BUFFER, gl.ARRAY_BUFFER, 0, 0, 16);
        gl.getBufferSubData(gl.ARRAY_BUFFER, 0, new Float32Array(4));""")
    assert watch_result.used_findings == [("sqrt(-x)", "nan")]


@pytest.mark.browser
def test_mip_level_0_is_examined_when_the_base_level_is_1(apps):
    watch_result = apps.run_watched(f"""{CLEAN_DRAW}
        const target = {{ width: 2, height: 2, framebuffer: gl.createFramebuffer() }}, levels = gl.createTexture();
        gl.bindTexture(gl.TEXTURE_2D, levels);
        gl.texStorage2D(gl.TEXTURE_2D, 2, gl.RGBA32F, 2, 2);
        gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_BASE_LEVEL, 1);
        gl.bindFramebuffer(gl.FRAMEBUFFER, target.framebuffer);
        gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, levels, 0);
        read(map("sqrt(-x)", source, target));""")
    assert watch_result.used_findings == [("sqrt(-x)", "nan")]
