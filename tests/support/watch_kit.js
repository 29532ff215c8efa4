// What the watcher's test apps are made of. It runs in a page or in a worker.

async function webGpu() {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const pipelines = new Map();
  const gpu = {
    device,
    buffer(values, usage = STORAGE) {
      const data = ArrayBuffer.isView(values) ? values : new Float32Array(values);
      const buffer = device.createBuffer({ size: data.byteLength, usage: usage | COPY_SRC | COPY_DST });
      device.queue.writeBuffer(buffer, 0, data);
      return buffer;
    },
    uniform: (values) => gpu.buffer(values, UNIFORM),
    pipeline(code, label, constants) {
      const compute = () => ({ module: device.createShaderModule({ code }), constants });
      if (!pipelines.has(code)) pipelines.set(code, device.createComputePipeline({ label, layout: "auto", compute: compute() }));
      return pipelines.get(code);
    },
    group(layout, resources) {
      const entry = (one, binding) => ({ binding, resource: one instanceof GPUBuffer ? { buffer: one } : one });
      return device.createBindGroup({ layout, entries: resources.map(entry) });
    },
    texture(size = [4, 1], format = "rgba16float") {
      const { STORAGE_BINDING, TEXTURE_BINDING, RENDER_ATTACHMENT, COPY_SRC, COPY_DST } = GPUTextureUsage;
      return device.createTexture({ size, format, usage: STORAGE_BINDING | TEXTURE_BINDING | RENDER_ATTACHMENT | COPY_SRC | COPY_DST });
    },
    encode(work) {
      const encoder = device.createCommandEncoder();
      work(encoder);
      device.queue.submit([encoder.finish()]);
    },
    compute(work) {
      gpu.encode((encoder) => {
        const pass = encoder.beginComputePass();
        work(pass);
        pass.end();
      });
    },
    draw(head, body, resources, format = "rgba8unorm") {
      const module = device.createShaderModule({
        code: `${head} @vertex fn v() -> @builtin(position) vec4f { return vec4f(); } @fragment fn f() -> @location(0) vec4f { ${body} }`,
      });
      const pipeline = device.createRenderPipeline({ layout: "auto", vertex: { module }, fragment: { module, targets: [{ format }] } });
      gpu.encode((encoder) => {
        const view = gpu.texture([1, 1], format).createView();
        const pass = encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }] });
        pass.setPipeline(pipeline);
        if (resources.length) pass.setBindGroup(0, gpu.group(pipeline.getBindGroupLayout(0), resources));
        pass.draw(3);
        pass.end();
      });
    },
    // `declared` has a declaration for each resource. The body has `i`.
    run(declared, body, resources, count, { label = "", head = "", constants } = {}) {
      const code = [
        head,
        ...declared.map((text, binding) => `@group(0) @binding(${binding}) ${text};`),
        "@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { let i = id.x;",
        body,
        "}",
      ].join("\n");
      const pipeline = gpu.pipeline(code, label, constants);
      gpu.compute((pass) => {
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, gpu.group(pipeline.getBindGroupLayout(0), resources));
        pass.dispatchWorkgroups(count);
      });
    },
    // An expression of `x`, for the first `count` elements. It is also the pass's label.
    map(expression, input, { output = gpu.buffer(input.size / 4), count = input.size / 4, type = "f32" } = {}) {
      const declared = [`var<storage> input: array<${type}>`, `var<storage, read_write> output: array<${type}>`];
      gpu.run(declared, `let x = input[i]; output[i] = ${expression};`, [input, output], count, { label: expression });
      return output;
    },
    async read(buffer, size = buffer.size, sizeTaken = size) {
      const copy = device.createBuffer({ size, usage: MAP_READ | COPY_DST });
      gpu.encode((encoder) => encoder.copyBufferToBuffer(buffer, 0, copy, 0, size));
      await copy.mapAsync(GPUMapMode.READ);
      return [...new Uint32Array(copy.getMappedRange(0, sizeTaken))];
    },
  };
  return gpu;
}

function webGl() {
  const gl = new OffscreenCanvas(4, 1).getContext("webgl2", { antialias: false });
  gl.getExtension("EXT_color_buffer_float");
  const covering = `out vec2 uv;
    void main() { uv = vec2(gl_VertexID == 1 ? 2.0 : 0.0, gl_VertexID == 2 ? 2.0 : 0.0); gl_Position = vec4(uv * 2.0 - 1.0, 0.0, 1.0); }`;
  const kit = {
    gl,
    // With no values, it is four texels wide.
    texture(values, format = gl.RGBA32F, width = values ? values.length / 4 : 4, height = 1) {
      const texture = Object.assign(gl.createTexture(), { width, height, framebuffer: gl.createFramebuffer() });
      gl.bindTexture(gl.TEXTURE_2D, texture);
      gl.texImage2D(gl.TEXTURE_2D, 0, format, width, height, 0, gl.RGBA, gl.FLOAT, values ? new Float32Array(values) : null);
      for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
      gl.bindFramebuffer(gl.FRAMEBUFFER, texture.framebuffer);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
      return texture;
    },
    use(fragment, vertex = covering) {
      const program = gl.createProgram();
      for (const [stage, text] of [[gl.VERTEX_SHADER, vertex], [gl.FRAGMENT_SHADER, fragment]]) {
        const shader = gl.createShader(stage);
        gl.shaderSource(shader, `#version 300 es\nprecision highp float;\n${text}`);
        gl.compileShader(shader);
        gl.attachShader(program, shader);
      }
      gl.linkProgram(program);
      gl.useProgram(program);
      return program;
    },
    // To the canvas, if there is no target.
    draw(target) {
      gl.bindFramebuffer(gl.FRAMEBUFFER, target?.framebuffer ?? null);
      gl.viewport(0, 0, target?.width ?? 4, target?.height ?? 1);
      gl.drawArrays(gl.TRIANGLES, 0, 3);
      return target;
    },
    // An expression of the texel `x`. It is also the pass's label.
    map(expression, input, target = kit.texture(null, gl.RGBA32F, input.width, input.height)) {
      kit.use(`#define SHADER_NAME ${expression}
        uniform highp sampler2D source; in vec2 uv; out vec4 color;
        void main() { vec4 x = texture(source, uv); color = ${expression}; }`);
      gl.bindTexture(gl.TEXTURE_2D, input);
      return kit.draw(target);
    },
    read(texture, width = texture.width) {
      const floats = new Float32Array(4 * width * texture.height);
      gl.bindFramebuffer(gl.FRAMEBUFFER, texture.framebuffer);
      gl.readPixels(0, 0, width, texture.height, gl.RGBA, gl.FLOAT, floats);
      return floats;
    },
  };
  return kit;
}
