// Runs WGSL jobs through WebGPU. The job format is described in job.py.

const WEBGPU_FEATURES = ["shader-f16", "subgroups"];
const WEBGPU_LIMITS = {
  "max-storage-buffer-binding-size": "maxStorageBufferBindingSize",
  "max-buffer-size": "maxBufferSize",
  "max-storage-buffers-per-shader-stage": "maxStorageBuffersPerShaderStage",
  "max-compute-workgroups-per-dimension": "maxComputeWorkgroupsPerDimension",
};
const ROW_ALIGNMENT = 256; // in bytes, for a copy from a texture
const ERROR_SCOPES = ["validation", "internal", "out-of-memory"];

async function describeAdapter(adapter) {
  const info = adapter.info ?? (await adapter.requestAdapterInfo());
  return {
    language: "wgsl",
    vendor: info.vendor,
    architecture: info.architecture,
    renderer: info.description,
    driver: info.driver ?? "",
    fallback: Boolean(info.isFallbackAdapter ?? adapter.isFallbackAdapter),
  };
}

class WebGpu {
  static async open() {
    if (!navigator.gpu) {
      throw new Error(isSecureContext ? "this browser has no WebGPU" : "WebGPU needs an https: or file: address");
    }
    const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
    if (!adapter) throw new Error("this browser offers no WebGPU adapter");
    const features = WEBGPU_FEATURES.filter((feature) => adapter.features.has(feature));
    const limits = Object.entries(WEBGPU_LIMITS).map(([ours, theirs]) => [ours, theirs, adapter.limits[theirs]]);
    // Unasked, a device gets the default limits, however much more its adapter has.
    const device = await adapter.requestDevice({
      requiredFeatures: features,
      requiredLimits: Object.fromEntries(limits.map(([, theirs, value]) => [theirs, value])),
    });
    return new WebGpu(device, {
      ...(await describeAdapter(adapter)),
      features,
      limits: Object.fromEntries(limits.map(([ours, , value]) => [ours, value])),
    });
  }

  constructor(device, facts) {
    this.device = device;
    this.facts = facts;
    this.pipelines = new RecentCache();
  }

  close() {
    this.device.destroy();
  }

  async isAlive() {
    const probe = this.device.createBuffer({ size: 4, usage: GPUBufferUsage.MAP_READ });
    const mapped = await probe.mapAsync(GPUMapMode.READ).then(() => true, () => false);
    probe.destroy();
    return mapped;
  }

  async execute(job) {
    const resources = new Map(job.resources.map((one) => [one.name, one]));
    this.spent = [];
    try {
      const pipelines = [];
      for (const pass of job.passes) {
        const slots = pass.bindings.map(({ kind, name }) => layoutEntry(kind, resources.get(name)));
        const key = JSON.stringify(slots) + pass.vertex_shader + pass.shader;
        pipelines.push(await this.pipelines.get(key, () => this.compile(pass, slots)));
      }
      for (const scope of ERROR_SCOPES) this.device.pushErrorScope(scope);
      const copies = this.submit(job, pipelines, resources);
      const errors = Promise.all(ERROR_SCOPES.map(() => this.device.popErrorScope()));
      const mapped = Promise.allSettled(copies.map((copy) => copy.mapAsync(GPUMapMode.READ)));
      const [[outOfMemory, internal, invalid]] = await Promise.all([errors, mapped]);
      if (outOfMemory) throw noMemoryFor(job);
      if (internal ?? invalid) throw new Refusal("rejected", (internal ?? invalid).message);
      return copies.map((copy, number) => withoutRowPadding(copy.getMappedRange(), resources.get(job.read[number])));
    } finally {
      for (const made of this.spent) made.destroy();
    }
  }

  submit(job, pipelines, resources) {
    const bindings = job.passes.flatMap((pass) => pass.bindings);
    const written = new Set(bindings.filter(({ kind }) => kind === "storage-texture").map(({ name }) => name));
    const made = new Map(job.resources.map((one) => [one.name, this.resource(one, written.has(one.name))]));
    const encoder = this.device.createCommandEncoder();
    job.passes.forEach((pass, number) => {
      const { pipeline, layout } = pipelines[number];
      const commands = pass.vertex_shader ? this.beginDraw(encoder, pass) : encoder.beginComputePass();
      commands.setPipeline(pipeline);
      commands.setBindGroup(0, this.group(pass, layout, made));
      if (pass.vertex_shader) commands.draw(3);
      else commands.dispatchWorkgroups(...pass.grid);
      commands.end();
    });
    const copies = job.read.map((name) => this.copy(encoder, resources.get(name), made.get(name)));
    this.device.queue.submit([encoder.finish()]);
    return copies;
  }

  buffer(size, usage) {
    this.spent.push(this.device.createBuffer({ size, usage: usage | GPUBufferUsage.COPY_DST }));
    return this.spent.at(-1);
  }

  texture(size, format, usage) {
    this.spent.push(this.device.createTexture({ size, format, usage }));
    return this.spent.at(-1);
  }

  filledBuffer(data) {
    const { STORAGE, UNIFORM, COPY_SRC } = GPUBufferUsage;
    const buffer = this.buffer(data.length, STORAGE | UNIFORM | COPY_SRC);
    this.device.queue.writeBuffer(buffer, 0, data);
    return buffer;
  }

  resource(resource, isWritten) {
    if (resource.format === "buffer") return this.filledBuffer(contentsOf(resource));
    const { STORAGE_BINDING, TEXTURE_BINDING, COPY_SRC, COPY_DST } = GPUTextureUsage;
    const size = [resource.width, resource.height];
    const texture = this.texture(size, webGpuFormat(resource), COPY_DST | (isWritten ? STORAGE_BINDING | COPY_SRC : TEXTURE_BINDING));
    this.device.queue.writeTexture({ texture }, contentsOf(resource), { bytesPerRow: rowBytes(resource) }, size);
    return texture;
  }

  group(pass, layout, made) {
    const entries = pass.bindings.map(({ kind, name }, binding) => {
      if (kind === "sampler") return { binding, resource: this.device.createSampler() };
      if (kind.endsWith("texture")) return { binding, resource: made.get(name).createView() };
      const uniform = pass.uniforms.find((one) => one.name === name);
      if (!uniform) return { binding, resource: { buffer: made.get(name) } };
      const padded = new Uint8Array(Math.max(16, uniform.data.length));
      padded.set(uniform.data);
      return { binding, resource: { buffer: this.filledBuffer(padded) } };
    });
    return this.device.createBindGroup({ layout, entries });
  }

  beginDraw(encoder, pass) {
    const view = this.texture(pass.grid, "r8unorm", GPUTextureUsage.RENDER_ATTACHMENT).createView();
    return encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "discard" }] });
  }

  copy(encoder, resource, made) {
    const { format, width, height } = resource;
    const buffer = this.buffer(rowStride(resource) * height, GPUBufferUsage.MAP_READ);
    if (format === "buffer") encoder.copyBufferToBuffer(made, 0, buffer, 0, buffer.size);
    else encoder.copyTextureToBuffer({ texture: made }, { buffer, bytesPerRow: rowStride(resource) }, [width, height]);
    return buffer;
  }

  async compile(pass, slots) {
    const { device } = this;
    // Spelled out, as an automatic layout leaves out any binding that a kernel ignores.
    const visibility = pass.vertex_shader ? GPUShaderStage.FRAGMENT : GPUShaderStage.COMPUTE;
    const layout = device.createBindGroupLayout({ entries: slots.map((slot, binding) => ({ binding, visibility, ...slot })) });
    const common = { layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }) };
    device.pushErrorScope("validation"); // keeps the message out of the console
    const module = device.createShaderModule({ code: pass.shader });
    device.popErrorScope().catch(() => {});
    try {
      const stage = { module, entryPoint: "main" };
      if (!pass.vertex_shader) return { layout, pipeline: await device.createComputePipelineAsync({ ...common, compute: stage }) };
      const vertex = { module: device.createShaderModule({ code: pass.vertex_shader }), entryPoint: "main" };
      const fragment = { ...stage, targets: [{ format: "r8unorm" }] };
      return { layout, pipeline: await device.createRenderPipelineAsync({ ...common, vertex, fragment }) };
    } catch (error) {
      const errors = (await module.getCompilationInfo()).messages.filter(({ type }) => type === "error");
      const lines = errors.map((one) => `wgsl:${one.lineNum}:${one.linePos} error: ${one.message}`);
      throw new Refusal("rejected", lines.join("\n") || error.message);
    }
  }
}

function layoutEntry(kind, resource) {
  if (kind === "texture") return { texture: { sampleType: "unfilterable-float" } };
  if (kind === "storage-texture") return { storageTexture: { access: "write-only", format: webGpuFormat(resource) } };
  if (kind === "sampler") return { sampler: { type: "non-filtering" } };
  return { buffer: { type: kind } };
}

function webGpuFormat({ format }) {
  return format.replace(/f$/, "float");
}

function rowBytes(resource) {
  return sizeOf(resource) / resource.height;
}

function rowStride(resource) {
  const alignment = resource.format === "buffer" ? 1 : ROW_ALIGNMENT;
  return Math.ceil(rowBytes(resource) / alignment) * alignment;
}

function withoutRowPadding(mapped, resource) {
  const bytes = new Uint8Array(sizeOf(resource));
  for (let row = 0; row < resource.height; row++) {
    bytes.set(new Uint8Array(mapped, row * rowStride(resource), rowBytes(resource)), row * rowBytes(resource));
  }
  return bytes;
}
