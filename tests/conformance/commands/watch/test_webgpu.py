"""The watcher on WebGPU, in a real Chromium."""

import numpy as np
import pytest

from nanproof.conformance.commands.watch.verdict import EXIT_CLEAN, EXIT_FOUND, EXIT_INCONCLUSIVE

pytestmark = pytest.mark.browser


@pytest.fixture
def run_watched(apps):
    return lambda body: apps.run_watched(
        f"const gpu = await webGpu(), {{ device, buffer, map, read, run }} = gpu; {body}"
    )


@pytest.mark.device
def test_taint_propagates_to_the_pass_that_suppresses_it_and_the_captured_case_replays(run_watched, tmp_path):
    watch_result = run_watched("""
        const roots = map("sqrt(x)", map("x - 2.0", buffer([1, 6, 0, 11, 3])));
        await read(map("select(0.0, 1.0, x > 1.5)", map("x * 2.0", roots)));""")
    (finding,) = watch_result.findings
    assert (finding.number, finding.label, finding.count, finding.floats) == (2, "sqrt(x)", 2, 5)
    assert [(stats.name, stats.low, stats.high) for stats in finding.inputs] == [("input", -2, 9)]
    assert (finding.spread.passes, finding.lost.number, finding.end.form) == (2, 4, "finite")
    assert watch_result.verdict.status == EXIT_FOUND
    result = watch_result.replay_first_finding(tmp_path)
    assert (result.outcome, result.wrong, result.sites[0].text) == ("fail", 2, "sqrt(x)")
    assert np.load(tmp_path / "input-input.npy").tolist() == [-1, 4, -2, 9, 1]


def test_stale_values_integer_bits_and_app_supplied_inf_are_not_findings(run_watched):
    watch_result = run_watched("""
        const stale = () => buffer([1, 2, NaN, Infinity]);
        await read(map("x + 1.0", stale(), { output: stale(), count: 2 }), 8);
        await read(map("x - 1", buffer(Int32Array.of(0, -5, 0x7f800001)), { type: "i32" }));
        await read(map("exp(x)", map("x * 2.0", buffer([0, -Infinity, 1]))));
        const particles = buffer(Int32Array.of(-1, 0, -1, 0));
        run(["var<storage, read_write> all: array<Particle>"], "all[i].age += 1.0; all[i].parent -= 1;", [particles], 2,
            { head: "struct Particle { parent: i32, age: f32 }" });
        await read(particles);
        await read(map("bitcast<f32>(i32(x) - 2)", buffer([1, 5])));""")
    assert (watch_result.verdict.status, watch_result.findings) == (EXIT_CLEAN, [])
    assert "Watched 6 passes of WebGPU." in watch_result.verdict.headline
    assert watch_result.recording.scopes[-1].supplied.label == "x * 2.0"


def test_non_finite_padding_that_is_never_read_back_is_an_unused_finding(run_watched):
    watch_result = run_watched("""
        const logs = map("1.0 / x", buffer([1, 2, 3, 0]), { type: "vec4f", count: 1 });
        await read(map("x * 3.0", map("min(x, 5.0)", map("x + 1.0", logs)), { count: 3 }));
        await read(logs, 16, 12);""")
    assert [(finding.label, finding.used) for finding in watch_result.findings] == [("1.0 / x", False)]
    assert watch_result.verdict.status == EXIT_CLEAN


@pytest.mark.device
def test_stale_nan_in_buffers_does_not_hide_a_new_nan(run_watched, tmp_path):
    watch_result = run_watched("""
        const options = { output: buffer([NaN, NaN, NaN]), count: 2 };
        await read(map("sqrt(x)", buffer([-1, 4, NaN]), options), 8);""")
    assert [(finding.count, finding.used) for finding in watch_result.findings] == [(1, True)]
    assert watch_result.replay_first_finding(tmp_path).wrong == 1


def test_inf_mask_does_not_hide_an_overflow_or_a_generated_nan(run_watched):
    watch_result = run_watched("""
        await read(map("x * x", buffer([-Infinity, 1, 2])));
        await read(map("x * x", buffer([-Infinity, 1e30, 2])));
        const masked = map("x * input[3]", buffer([0, 1, -1, -Infinity]), { output: buffer(3), count: 3 });
        await read(map("input[1] + input[2] + x", masked, { count: 1 }));""")
    actual = [(finding.number, finding.kind, finding.count, finding.used) for finding in watch_result.findings]
    assert actual == [(2, "inf", 1, True), (3, "nan", 1, True), (4, "nan", 1, True)]


def test_findings_are_ordered_read_back_then_consumed_then_unused(run_watched):
    watch_result = run_watched("""
        map("sqrt(x)", buffer([-1]));
        map("x + 1.0", map("1.0 / x", buffer([0])));
        await read(map("exp(x)", buffer([200])));""")
    order = [(finding.label, finding.used, bool(finding.end)) for finding in watch_result.findings]
    assert order == [("exp(x)", True, True), ("1.0 / x", True, False), ("sqrt(x)", False, False)]


def test_inf_read_back_from_trailing_vector_components_is_inconclusive(run_watched):
    watch_result = run_watched(
        'await read(map("1.0 / x", buffer([1, 2, 3, 4, 5, 6, 0, 0]), { type: "vec4f", count: 2 }));'
    )
    assert (watch_result.verdict.status, watch_result.findings[0].doubt) == (EXIT_INCONCLUSIVE, "padding")


@pytest.mark.device
def test_in_place_dispatch_with_structs_uniforms_and_overrides_is_captured_and_replays(run_watched, tmp_path):
    watch_result = run_watched("""
        const head = `struct Body { id: i32, mass: f32, @align(16) speed: vec3f }
            const FEW = 2 * 1;
            struct World { count: u32, walls: array<vec2f, FEW>, bodies: array<Body> }
            struct Step { NAN: f32, turns: i32, push: f32 }
            @id(7) override scale: f32 = 0;`;
        const words = new Float32Array(8 + 3 * 8).fill(2);
        new Int32Array(words.buffer).fill(-1, 8, 9);
        words[8 + 8 + 1] = 0;
        const world = buffer(words);
        const body = `let mass = world.bodies[i].mass; /* a /* nested */ comment */
            world.bodies[i].speed *= select(step.NAN, step.push / mass * scale, mass >= 0.0);`;
        run(["var<storage, read_write> world: World", "var<uniform> step: Step"], body,
            [world, gpu.uniform([NaN, 0, 3, 0])], 3, { head, constants: { 7: 2 } });
        await read(world);""")
    assert [(finding.kind, finding.count, finding.output) for finding in watch_result.findings] == [("inf", 3, "world")]
    result = watch_result.replay_first_finding(tmp_path)
    assert (result.wrong, result.sites[0].text) == (3, "step.push / mass")


@pytest.mark.device
def test_nan_uniform_is_not_exempt_and_is_named_in_the_diagnostic(run_watched, tmp_path):
    watch_result = run_watched("""
        const out = buffer(2);
        run(["var<storage, read_write> out: array<f32>", "var<uniform> u: U"], "out[i] = select(1.0, u.NAN, i > 0);",
            [out, gpu.uniform([NaN, 0, 0, 0])], 2, { head: "struct U { NAN: f32 }" });
        await read(out);""")
    assert watch_result.replay_first_finding(tmp_path).sites[0].account == "NaN is generated here, from u.NAN"


@pytest.mark.device
def test_indirect_dispatch_with_many_bindings_and_dynamic_offsets_is_captured_and_replays(apps, tmp_path):
    app = """
        const gpu = await webGpu(), { device, buffer } = gpu, inputs = [..."abcdefg"];
        const types = inputs.map(() => ({ type: "read-only-storage" }));
        types.push({ type: "storage", hasDynamicOffset: true });
        const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: type }));
        const layout = device.createBindGroupLayout({ entries });
        const code = `${inputs.map((name, n) => `@group(0) @binding(${n}) var<storage> ${name}: array<f32>;`).join("")}
            @group(0) @binding(7) var<storage, read_write> out: array<f32>;
            @group(2) @binding(0) var<uniform> scale: f32;
            @compute @workgroup_size(1) fn go(@builtin(global_invocation_id) id: vec3u) {
              out[id.x] += (a[0] + b[0] + c[0] + d[0] + e[0] + f[0]) * scale / g[id.x];
            }`;
        const other = device.createBindGroupLayout({ entries: [{ ...entries[0], buffer: {} }] });
        const pipeline = device.createComputePipeline({
          layout: device.createPipelineLayout({ bindGroupLayouts: [layout, null, other] }),
          compute: { module: device.createShaderModule({ code }) } });
        const out = buffer(128);
        const group = gpu.group(layout, [...inputs.map(() => buffer([3, 7, 0])), { buffer: out, size: 12 }]);
        gpu.compute((pass) => {
          pass.setPipeline(pipeline);
          pass.setBindGroup(0, group, [256]);
          pass.setBindGroup(2, gpu.group(other, [gpu.uniform([5])]));
          pass.dispatchWorkgroups(2);
          pass.dispatchWorkgroups(2);
          pass.dispatchWorkgroupsIndirect(buffer(Uint32Array.of(9, 3, 1, 1), GPUBufferUsage.INDIRECT), 4);
        });
        return [gpu.uniform([0]).usage, await gpu.read(out)];"""
    watch_result = apps.run_watched(app)
    assert [(finding.number, finding.count, finding.floats, finding.used) for finding in watch_result.findings] == [
        (3, 1, 3, True)
    ]
    assert watch_result.return_value == apps.run_unwatched(app)
    assert watch_result.replay_first_finding(tmp_path).wrong == 1


@pytest.mark.device
def test_taint_propagates_through_half_float_textures_and_partial_copies(run_watched, tmp_path):
    watch_result = run_watched("""
        const [first, second, third, out] = [gpu.texture(), gpu.texture(), gpu.texture(), buffer(4)];
        const [source, target] = ["var source: texture_2d<f32>", "var image: texture_storage_2d<rgba16float, write>"];
        const texel = "textureLoad(source, vec2u(i, 0), 0)";
        const store = (value) => run([source, target], `textureStore(image, vec2u(i, 0), ${value});`,
            [first.createView(), second.createView()], 4, { label: value.slice(0, 4) });
        const ones = Array(8).fill(1), texels = Float16Array.of(1, 1, 1, 1, 1, -1, 1, 1, ...ones.with(4, 200));
        device.queue.writeTexture({ texture: first }, texels, {}, [4]);
        store(`sqrt(${texel})`);
        gpu.encode((encoder) => encoder.copyTextureToTexture(
            { texture: second, origin: { x: 1 } }, { texture: third, origin: [2] }, [2]));
        run([source, "var<storage, read_write> out: array<f32>"], `out[i] = select(0.0, 1.0, ${texel}.y > 0);`,
            [third.createView(), out], 4);
        await read(out);
        store(`exp(${texel})`);
        gpu.encode((encoder) => encoder.copyTextureToBuffer({ texture: second }, { buffer: out }, [2]));
        await read(out);""")
    actual = [
        (finding.label, finding.count, finding.end and finding.end.form, finding.doubt)
        for finding in watch_result.findings
    ]
    assert actual == [("sqrt", 1, "finite", ""), ("exp(", 1, None, "")]
    assert watch_result.replay_first_finding(tmp_path).wrong == 1


def test_taint_propagates_through_a_buffer_copy_and_an_offset_binding(run_watched):
    watch_result = run_watched("""
        const hide = (input, output) => map("select(0.0, 1.0, x > 0.0)", input, { output, count: 2 });
        const copy = device.createBuffer({ size: 8, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST });
        const roots = map("sqrt(x)", buffer([1, 1, -1, 1]));
        gpu.encode((encoder) => encoder.copyBufferToBuffer(roots, 8, copy, 0, 8));
        await read(hide(copy, buffer(2)));
        const arena = map("1.0 / x", buffer(Array(128).fill(1).with(65, 0)));
        await read(hide({ buffer: arena, offset: 256, size: 8 }, buffer(2)));""")
    actual = [(finding.lost.number, finding.end.form, finding.doubt) for finding in watch_result.findings]
    assert actual == [(2, "finite", ""), (4, "finite", "")]


def test_finding_bound_by_a_draw_is_used_unless_it_may_be_padding(run_watched):
    watch_result = run_watched("""
        const code = "@group(0) @binding(0) var<storage> a: array<f32>;";
        gpu.draw(code, "return vec4f(a[1]);", [map("sqrt(x)", buffer([1, -1, 1]))]);
        gpu.draw(code, "return vec4f(a[1]);", [map("1.0 / x", buffer([1, 1, 0]))]);""")
    assert [(finding.label, finding.used, finding.doubt) for finding in watch_result.findings] == [
        ("sqrt(x)", True, "unfollowed"),
        ("1.0 / x", False, "unfollowed"),
    ]


def test_nan_in_floats_packed_into_integers_is_a_finding(run_watched):
    watch_result = run_watched("""
        const declared = ["var<storage> a: array<u32>", "var<storage, read_write> b: array<u32>"];
        const [halves, doubled] = [buffer(Float16Array.of(NaN, 1, 2, -4)), buffer(2)];
        run(declared, "b[i] = pack2x16float(unpack2x16float(a[i]) * 2.0);", [halves, doubled], 2);
        await read(doubled);
        run(declared, "b[i] = pack2x16float(sqrt(unpack2x16float(a[i])));", [halves, doubled], 2);
        await read(doubled);""")
    assert [(finding.number, finding.origin, finding.count, finding.used) for finding in watch_result.findings] == [
        (2, "pass", 1, True),
        (1, "upload", 1, True),
    ]


def test_overflow_at_dispatch_255_is_found_without_intermediate_readback(run_watched):
    watch_result = run_watched("""
        const [a, b] = [buffer([1]), buffer(1)];
        for (let turn = 0; turn < 200; turn++) map("x", map("x * 2.0", a, { output: b }), { output: a });
        await read(a);
        device.destroy();""")
    assert [(finding.number, finding.kind, finding.end.form) for finding in watch_result.findings] == [
        (255, "inf", "itself")
    ]
    assert watch_result.verdict.gaps == []


def test_unwatchable_passes_are_inconclusive_and_listed_as_gaps(run_watched):
    verdict = run_watched("""
        await read(map("x", buffer([1])));
        map("x", buffer([1]), { count: 1e6 });
        run(["var<storage> a: array<f32>", "var<storage, read_write> b: array<u32>"],
            "let bits = bitsOf(sqrt(a[0])); b[0] = bits;", [buffer([-1]), buffer(1)], 1,
            { head: "fn bitsOf(x: f32) -> u32 { return bitcast<u32>(x); }" });
        gpu.draw("", "return vec4f();", [], "rgba16float");
        gpu.draw("@group(0) @binding(0) var<storage, read_write> a: f32;", "a = 1.0; return vec4f();", [buffer(1)]);
        const layers = gpu.texture([1, 1, 2]);
        device.queue.writeTexture({ texture: layers }, Float16Array.of(-Infinity, 0, 0, 0), {}, [1]);
        run(["var mask: texture_2d_array<f32>", "var<storage, read_write> b: f32"],
            "b = textureLoad(mask, vec2u(), 0, 0).x;", [layers.createView(), buffer(1)], 1);
        await read(buffer([1]));
        device.destroy();
        map("x", buffer([1]));""").verdict
    assert verdict.status == EXIT_INCONCLUSIVE
    gaps = ["refused by the device", "stored as integers", "2 passes that drew with WebGPU"]
    for gap in [*gaps, "not plain 2-D", "after destroying it"]:
        assert gap in " ".join(verdict.gaps)
