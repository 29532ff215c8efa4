// Executes jobs, and gives back raw bits. It knows nothing of ops, layouts or right answers.

const TEXEL_BYTES = { buffer: 1, r32f: 4, rgba32f: 16, r16f: 2, rgba16f: 8, r32i: 4, rgba32i: 16, rgba8: 4 };
const API_NAMES = { wgsl: "WebGPU", glsl: "WebGL2" };

// A job that the device will not take, though it is still well.
class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Cases that share a shader are neighbours, and a phone has no room for thousands of them.
class RecentCache extends Map {
  constructor(release = () => {}) {
    super();
    this.release = release;
  }

  get(key, make) {
    const value = this.has(key) ? super.get(key) : make();
    this.delete(key);
    this.set(key, value);
    if (this.size > 256) {
      const [oldest, spent] = this.entries().next().value;
      this.delete(oldest);
      this.release(spent);
    }
    return value;
  }
}

// Throws if the browser lacks the API.
function openDevice(language) {
  return (language === "wgsl" ? WebGpu : WebGl2).open();
}

// After a reply of "crash", the device is of no more use.
async function runJob(device, job) {
  try {
    requireSupport(device.facts, job);
    return { status: "ok", outputs: await device.execute(job), message: "" };
  } catch (error) {
    if (!(await device.isAlive())) {
      return { status: "crash", outputs: [], message: `the ${API_NAMES[job.language]} context was lost` };
    }
    return { status: error.status ?? "crash", outputs: [], message: error.message };
  }
}

function requireSupport({ features, limits }, job) {
  const lacking = [
    ...job.features.filter((feature) => !features.includes(feature)).map((feature) => `the feature ${feature}`),
    ...Object.entries(job.limits).filter(([name, need]) => limits[name] < need).map((limit) => limit.join(" of ")),
  ];
  if (lacking.length) throw new Refusal("unsupported", `needs ${lacking.join(" and ")}`);
}

function noMemoryFor(job) {
  const need = job.resources.reduce((total, resource) => total + sizeOf(resource), 0);
  return new Refusal("unsupported", `needs ${need.toLocaleString("en")} bytes of memory, which the device refused`);
}

function sizeOf({ format, width, height }) {
  return width * height * TEXEL_BYTES[format];
}

// A resource's data repeats until it is full.
function contentsOf(resource) {
  if (resource.data.length === sizeOf(resource)) return resource.data;
  const contents = new Uint8Array(sizeOf(resource));
  contents.set(resource.data);
  for (let filled = resource.data.length; filled < contents.length; filled *= 2) contents.copyWithin(filled, 0, filled);
  return contents;
}

function viewAs(Type, bytes) {
  return new Type(bytes.buffer, bytes.byteOffset, bytes.length / Type.BYTES_PER_ELEMENT);
}

async function describeBrowser() {
  const hints = await navigator.userAgentData?.getHighEntropyValues(["fullVersionList"]).catch(() => null);
  const brands = (hints?.fullVersionList ?? []).map(({ brand, version }) => [brand, version]);
  return { user_agent: navigator.userAgent, brands: Object.fromEntries(brands) };
}
