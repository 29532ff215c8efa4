// onnxruntime-web. Each call is a model, and a session of its own.

const FALLBACK_REFUSED = "fallback to CPU EP has been explicitly disabled";

class OnnxRuntime {
  staysOnDevice = false;

  constructor(setup) {
    this.setup = setup;
  }

  async open() {
    const { scripts, addresses } = this.setup;
    this.ort = new Function(`${scripts[0]}\nreturn ort;`)();
    Object.assign(this.ort.env.wasm, { wasmPaths: addresses, numThreads: 1 });
    this.ort.env.logLevel = "fatal";
  }

  async compute(call, before, onCpu) {
    const session = await this.session(call, onCpu ? "wasm" : this.setup.back_end);
    try {
      const tensors = inputsOf(call, before?.tensor).map(({ dtype, data, shape }) => new this.ort.Tensor(dtype, data, shape));
      const feeds = Object.fromEntries(Object.keys(call.inputs).map((name, number) => [name, tensors[number]]));
      const [{ type, dims, data }] = Object.values(await session.run(feeds));
      return held({ dtype: type, shape: dims, data });
    } finally {
      // It closes its device with its last session, so the first is kept.
      if (this.kept) await session.release();
      this.kept ??= session;
    }
  }

  async session(call, provider) {
    const options = { executionProviders: [provider], logSeverityLevel: 4 };
    if (provider !== "wasm") options.extra = { session: { disable_cpu_ep_fallback: "1" } };
    try {
      return await this.ort.InferenceSession.create(fromBase64(call.model), options);
    } catch (error) {
      throw errorText(error).includes(FALLBACK_REFUSED) ? new HandedToCpu() : error;
    }
  }
}
