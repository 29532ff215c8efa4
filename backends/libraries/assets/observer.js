// Sees what a library does with WebGL2 and WebGPU, by wrapping the browser's own methods. It changes none of it.

class Observer {
  static only; // the methods can be wrapped just once

  constructor() {
    this.reset();
    this.sources = new WeakMap(); // of shaders, and of the programs, pipelines and passes that use them
    this.watchWebGl(globalThis.WebGL2RenderingContext);
    this.watchWebGpu();
  }

  reset() {
    this.gl = this.adapter = this.device = null;
    this.isDeviceLost = false;
    this.take();
  }

  // What has happened since the last time.
  take() {
    const seen = { shaders: [...(this.shaders ?? [])], hasRead: this.hasRead };
    this.shaders = new Set();
    this.hasRead = false;
    return seen;
  }

  after(type, method, notice) {
    const original = type?.prototype[method];
    if (!original) return;
    type.prototype[method] = function (...given) {
      const result = original.apply(this, given);
      notice(this, given, result);
      return result;
    };
  }

  watchWebGl(Context) {
    const { sources } = this;
    this.after(Context, "shaderSource", (gl, [shader, source]) => {
      this.gl = gl;
      if (gl.getShaderParameter(shader, gl.SHADER_TYPE) === gl.FRAGMENT_SHADER) sources.set(shader, source);
    });
    this.after(Context, "attachShader", (gl, [program, shader]) => {
      if (sources.has(shader)) sources.set(program, sources.get(shader));
    });
    this.after(Context, "useProgram", (gl, [program]) => sources.set(gl, sources.get(program)));
    for (const draw of ["drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced"]) {
      this.after(Context, draw, (gl) => this.shaders.add(sources.get(gl) ?? ""));
    }
    this.after(Context, "readPixels", () => (this.hasRead = true));
    for (const Canvas of [globalThis.HTMLCanvasElement, globalThis.OffscreenCanvas]) {
      this.after(Canvas, "getContext", (canvas, [kind], gl) => kind === "webgl2" && gl && (this.gl = gl));
    }
  }

  watchWebGpu() {
    const { sources } = this;
    const { GPUAdapter, GPUDevice, GPUComputePassEncoder, GPUBuffer } = globalThis;
    this.after(GPUAdapter, "requestDevice", async (adapter, given, promise) => {
      const device = await promise.catch(() => null);
      if (!device) return;
      Object.assign(this, { adapter, device });
      const { reason } = await device.lost;
      if (this.device === device && reason !== "destroyed") this.isDeviceLost = true;
    });
    this.after(GPUDevice, "createShaderModule", (device, [{ code }], module) => sources.set(module, code));
    this.after(GPUDevice, "createComputePipeline", (device, [{ compute }], pipeline) => {
      sources.set(pipeline, sources.get(compute.module));
    });
    this.after(GPUDevice, "createComputePipelineAsync", (device, [{ compute }], promise) => {
      promise.then((pipeline) => sources.set(pipeline, sources.get(compute.module)), () => {});
    });
    this.after(GPUComputePassEncoder, "setPipeline", (pass, [pipeline]) => sources.set(pass, sources.get(pipeline)));
    for (const dispatch of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"]) {
      this.after(GPUComputePassEncoder, dispatch, (pass) => this.shaders.add(sources.get(pass) ?? ""));
    }
    this.after(GPUBuffer, "mapAsync", () => (this.hasRead = true));
  }

  get hasContext() {
    return Boolean(this.device ?? this.gl);
  }

  get isLost() {
    return this.device ? this.isDeviceLost : Boolean(this.gl?.isContextLost());
  }

  // Of the device that the library itself opened.
  async facts() {
    const { gl, adapter, device } = this;
    if (device) return { ...(await describeAdapter(adapter)), features: device.features.has("shader-f16") ? ["shader-f16"] : [] };
    return gl ? describeContext(gl) : { language: "wgsl", has_context: false };
  }

  // WebGPU reports a bad shader or dispatch by no exception, and leaves zeros for the result.
  async orGpuError(work) {
    const { device } = this;
    const scopes = device ? ERROR_SCOPES : [];
    for (const scope of scopes) device.pushErrorScope(scope);
    const outcome = await work().then((value) => ({ value }), (error) => ({ error: error ?? "an unknown error" }));
    const errors = await Promise.all(scopes.map(() => device.popErrorScope().catch(() => null)));
    const error = outcome.error ?? errors.find(Boolean);
    if (error) throw error;
    return outcome.value;
  }
}
