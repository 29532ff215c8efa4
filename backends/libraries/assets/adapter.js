// A user's own table of ops, in a JavaScript module.

class Adapter {
  staysOnDevice = false;

  constructor(setup) {
    this.setup = setup;
  }

  async open() {
    const module = await import(this.setup.addresses.adapter).catch((error) => {
      const hint = error instanceof TypeError ? " It can import files of its project, by paths that start with ./ or ../" : "";
      throw new Error(`it does not load: ${errorText(error)}${hint}`);
    });
    const functions = Object.values(module.ops ?? {});
    if (!functions.length || functions.some((one) => typeof one !== "function")) {
      throw new Error("it must export `ops`, an object of functions, as in export const ops = { relu: (a) => ours.relu(a) }");
    }
    this.ops = module.ops;
    const dtypes = [module.dtypes ?? "f32"].flat().map(String);
    return { version: String(module.version ?? ""), ops: Object.keys(module.ops), dtypes };
  }

  async compute(call, before) {
    const inputs = inputsOf(call, before?.tensor).map(({ data, shape }) => ({ data, shape }));
    const attrs = Object.entries(call.attrs).map(([name, value]) => [name, typeof value === "string" ? Number(value) : value]);
    const result = await this.ops[call.op](...inputs, Object.fromEntries(attrs));
    if (typeof result?.data?.length !== "number" || !Array.from(result.shape ?? [NaN]).every(Number.isInteger)) {
      throw new TypeError("it did not return {data, shape}");
    }
    // A copy, as the library may use its buffer again.
    const data = result.data instanceof Float32Array ? result.data.slice() : Float64Array.from(result.data, Number);
    return held({ dtype: data instanceof Float32Array ? "float32" : "float64", shape: Array.from(result.shape), data });
  }
}
