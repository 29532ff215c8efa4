// TensorFlow.js, through its public API alone.

class TensorFlow {
  staysOnDevice = true; // so a call that reads a texture or buffer has taken its work to the CPU

  constructor(setup) {
    this.setup = setup;
    this.tensors = [];
  }

  async open() {
    const { scripts, back_end: backEnd, our_flags: ours, flags } = this.setup;
    for (const script of scripts) {
      // Without a worker, a page has one copy for all its back ends.
      if (!TensorFlow.loaded.has(script)) new Function(script).call(globalThis);
      TensorFlow.loaded.add(script);
    }
    tf.env().reset();
    for (const [name, value] of Object.entries({ ...ours, ...flags })) {
      try {
        tf.env().set(name, value);
      } catch {
        if (name in flags) throw new Error(`TensorFlow.js ${tf.version_core} has no flag ${name}`);
      }
    }
    if (!tf.findBackendFactory(backEnd) || !(await tf.setBackend(backEnd))) {
      throw new NoDevice(`this browser offers no ${backEnd === "webgpu" ? "WebGPU" : "WebGL2"} that TensorFlow.js takes`);
    }
  }

  close() {
    const { back_end: backEnd } = this.setup;
    const factory = tf.findBackendFactory(backEnd);
    tf.removeBackend(backEnd);
    tf.registerBackend(backEnd, factory);
  }

  async begin(flags) {
    await tf.setBackend(this.setup.back_end);
    this.earlierFlags = Object.keys(flags).map((name) => [name, tf.env().get(name)]);
    for (const [name, value] of Object.entries(flags)) tf.env().set(name, value);
  }

  end() {
    tf.dispose(this.tensors.splice(0));
    for (const [name, value] of this.earlierFlags) tf.env().set(name, value);
  }

  async compute(call, before, onCpu) {
    if (onCpu) await tf.setBackend("cpu");
    const result = tf.tidy(() => {
      const inputs = inputsOf(call, before?.tensor).map(({ data, shape, dtype }) => tf.tensor(data, shape, dtype));
      if (before?.onDevice) {
        const { dtype } = inputs[0];
        inputs[0] = before.onDevice.dtype === dtype ? before.onDevice : tf.cast(before.onDevice, dtype);
      }
      return new Function("tf", ...Object.keys(call.inputs), `return ${call.code};`)(tf, ...inputs);
    });
    this.tensors.push(result);
    return { onDevice: result, read: () => this.read(result) };
  }

  async read(result) {
    // On WebGL, data() polls a timer, and a hidden page has few of those.
    const values = tf.getBackend() === "webgpu" ? await result.data() : result.dataSync();
    // A back end may give the values of any dtype as floats, and a NaN among them must show.
    const dtype = Object.keys(ARRAY_TYPES).find((name) => values instanceof ARRAY_TYPES[name]);
    return { dtype, shape: result.shape, data: values };
  }

  static loaded = new Set();
}
