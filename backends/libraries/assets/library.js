// A library as a device that executor.js can give jobs to. The jobs and answers are described in job.py.

const ARRAY_TYPES = {
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  bool: Uint8Array,
  int32: Int32Array,
  int64: BigInt64Array,
};

// The browser lacks what the library needs, which is no fault of the library's.
class NoDevice extends Error {}
class HandedToCpu extends Error {}

const decoded = ({ dtype, shape, data }) => ({ dtype, shape, data: viewAs(ARRAY_TYPES[dtype], fromBase64(data)) });
const encoded = ({ dtype, shape, data }) => ({
  dtype,
  shape,
  data: toBase64(new Uint8Array(data.buffer, data.byteOffset, data.byteLength)),
});
const errorText = (error) => (error?.message ? `${error.name ?? "Error"}: ${error.message}` : String(error));

// The call's inputs, with the result of the step before in the first place.
function inputsOf(call, before) {
  const inputs = Object.values(call.inputs).map(decoded);
  if (before) {
    const { dtype } = inputs[0];
    const convert = dtype === "bool" ? (value) => Number(value) !== 0 : Number;
    const data = before.dtype === dtype ? before.data.slice() : ARRAY_TYPES[dtype].from(before.data, convert);
    inputs[0] = { dtype, shape: before.shape, data };
  }
  return inputs;
}

async function openLibrary(setup) {
  const observer = (Observer.only ??= new Observer());
  observer.reset();
  const Kind = { tfjs: TensorFlow, "onnxruntime-web": OnnxRuntime, js: Adapter }[setup.kind];
  const library = new Library(setup, new Kind(setup, observer), observer);
  await library.open();
  return library;
}

// A kind of library has `open`, and `compute` for one call. It may have `begin` and `end` around a job, and `close`.
// `compute` gives a result with a `read` method, so that a chain's values stay on the device until all have run.
class Library {
  constructor(setup, kind, observer) {
    Object.assign(this, { setup, kind, observer });
  }

  async open() {
    const { library, version, is_cpu: isCpu, probe } = this.setup;
    const own = await this.kind.open();
    if (probe) {
      const [answer] = await this.answers(probe);
      if (!answer.result) throw new NoDevice(`its back end does not work: ${answer.error ?? "it gave way to the CPU"}`);
      if (!isCpu && !answer.shaders.length) throw new NoDevice("its back end uses neither WebGL2 nor WebGPU");
    }
    if (isCpu) this.observer.reset();
    this.facts = { features: [], limits: {}, ...(await this.observer.facts()), library, version, ...own };
  }

  close() {
    this.kind.close?.();
  }

  async isAlive() {
    if (this.observer.isLost) return false;
    return !this.setup.probe || Boolean((await this.answers(this.setup.probe))[0].result);
  }

  // Gives one line of JSON.
  async execute(job) {
    if (job.refusal) throw new Refusal("unsupported", job.refusal);
    const steps = await this.answers(job);
    const hasFailed = steps.some((answer) => answer.error);
    if (this.observer.isLost || (hasFailed && !(await this.isAlive()))) throw new Error("the library stopped working");
    const onCpu = [];
    for (const [number, answer] of this.setup.probe ? steps.entries() : []) {
      onCpu.push(this.setup.is_cpu ? answer : await this.answerOnCpu(job.calls[number], steps[number - 1]?.result));
    }
    const plain = (answer) => ({ ...answer, result: answer.result && encoded(answer.result) });
    return [new TextEncoder().encode(`${JSON.stringify({ steps: steps.map(plain), on_cpu: onCpu.map(plain) })}\n`)];
  }

  async answers(job) {
    const { kind, observer } = this;
    const usesShaders = Boolean(!this.setup.is_cpu && observer.hasContext);
    const answers = [];
    const results = [];
    await kind.begin?.(job.flags);
    try {
      for (const call of job.calls) {
        observer.take();
        const result = await observer.orGpuError(() => kind.compute(call, results.at(-1), false));
        const { shaders, hasRead } = observer.take();
        results.push(result);
        answers.push({ shaders, is_idle: usesShaders && !shaders.length, used_cpu: hasRead && kind.staysOnDevice });
      }
    } catch (error) {
      const { shaders } = observer.take();
      answers.push(error instanceof HandedToCpu ? { used_cpu: true } : { error: errorText(error), shaders });
    }
    for (const [number, result] of results.entries()) {
      try {
        answers[number].result = await observer.orGpuError(() => result.read());
      } catch (error) {
        answers.splice(number, Infinity, { error: errorText(error), shaders: answers[number].shaders });
        break;
      }
    }
    kind.end?.();
    return answers;
  }

  async answerOnCpu(call, before) {
    try {
      return { result: await (await this.kind.compute(call, before && held(before), true)).read() };
    } catch (error) {
      return { error: errorText(error) };
    }
  }
}

// A result that is already here.
function held(tensor) {
  return { tensor, read: async () => tensor };
}
