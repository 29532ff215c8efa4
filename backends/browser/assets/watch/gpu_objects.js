// Remembers what WebGPU's objects were made from, as they cannot be asked later.

const gpuModules = new WeakMap();
const gpuPipelines = new WeakMap();
const gpuLayouts = new WeakMap(); // for a bind group's layout, the bindings that take a dynamic offset
const gpuGroups = new WeakMap();
const gpuViews = new WeakMap();
const askedUsages = new WeakMap();
let pipelinesMade = 0;

// The float formats that can be copied and compared: the channels of each, and whether they are halves.
function floatFormat(format) {
  const [, channels, bits] = format.match(/^(r|rg|rgba)(16|32)float$/) ?? [];
  return channels ? { channels: channels.length, isHalf: bits === "16" } : null;
}

const holdsFloats = (format) => format.endsWith("float") && !format.startsWith("depth");

function watchGpuObjects() {
  const device = prototypeOf("GPUDevice");
  addUsage("createBuffer", "GPUBuffer", ({ usage }) => {
    const { STORAGE, UNIFORM, INDIRECT } = GPUBufferUsage;
    return usage & (UNIFORM | INDIRECT) ? STORAGE : 0;
  });
  addUsage("createTexture", "GPUTexture", ({ usage, format }) => {
    return usage & GPUTextureUsage.STORAGE_BINDING && holdsFloats(format) ? GPUTextureUsage.TEXTURE_BINDING : 0;
  });
  afterMethod(device, "createShaderModule", (_, [{ code, label }], module) => gpuModules.set(module, { code, label }));
  afterMethod(device, "createComputePipeline", (_, [descriptor], pipeline) => {
    gpuPipelines.set(pipeline, new ComputeShader(descriptor));
  });
  afterMethod(device, "createComputePipelineAsync", (_, [descriptor], promise) => {
    const shader = new ComputeShader(descriptor);
    record.waitFor(promise.then((pipeline) => gpuPipelines.set(pipeline, shader)));
  });
  afterMethod(device, "createBindGroupLayout", (_, [descriptor], layout) => {
    const entries = [...descriptor.entries];
    const dynamic = entries.filter((entry) => entry.buffer?.hasDynamicOffset).map((entry) => entry.binding);
    gpuLayouts.set(layout, dynamic.sort((a, b) => a - b));
  });
  afterMethod(device, "createBindGroup", (_, [{ layout, entries }], group) => {
    gpuGroups.set(group, { layout, entries: Array.from(entries, boundResource) });
  });
  afterMethod(prototypeOf("GPUTexture"), "createView", (texture, [descriptor], view) => {
    gpuViews.set(view, { ...descriptor, texture });
  });
}

// The watcher must be able to read what a shader reads. The app still sees the usage that it asked for.
function addUsage(method, type, extraFor) {
  replaceMethod(prototypeOf("GPUDevice"), method, (_, args, call) => {
    const [descriptor] = args;
    const extra = descriptor?.usage && guarded(() => extraFor(descriptor));
    if (!extra) return call(args);
    const made = call([Object.create(descriptor, { usage: { value: descriptor.usage | extra } })]);
    askedUsages.set(made, descriptor.usage);
    return made;
  });
  const real = Object.getOwnPropertyDescriptor(prototypeOf(type), "usage");
  const get = function () {
    return (!isOwnWork && askedUsages.get(this)) || real.get.call(this);
  };
  Object.defineProperty(prototypeOf(type), "usage", { ...real, get });
}

// A copy, as apps reuse their descriptors.
function boundResource({ binding, resource }) {
  const buffer = resource instanceof GPUBuffer ? resource : resource.buffer;
  if (!buffer) return { binding, resource, view: viewOf(resource) };
  const offset = resource.offset ?? 0;
  return { binding, buffer, offset, size: resource.size ?? buffer.size - offset };
}

const viewOf = (resource) => (resource instanceof GPUTexture ? { texture: resource } : gpuViews.get(resource));

class ComputeShader {
  id = ++pipelinesMade;

  constructor({ label, compute }) {
    this.module = gpuModules.get(compute.module);
    this.label = label || this.module?.label || "";
    this.entry = compute.entryPoint;
    this.constants = { ...compute.constants };
  }

  get bindings() {
    if (!this.known) {
      const parsed = parsedModule(this.module);
      this.entry = parsed.entryPoint(this.entry, "compute");
      this.known = parsed.bindingsOf(this.entry);
    }
    return this.known;
  }
}

function parsedModule(module) {
  if (!module) throw madeTooEarly();
  return (module.parsed ??= new WgslModule(module.code));
}

const madeTooEarly = () => new Unwatchable("used something that was made before the watcher started");

// A group's entries, with the dynamic offsets of one use added.
function entriesOf({ group, offsets }) {
  const made = gpuGroups.get(group);
  if (!made) throw madeTooEarly();
  if (!offsets.length) return made.entries;
  const dynamic = gpuLayouts.get(made.layout) ?? [];
  return made.entries.map((entry) => {
    const added = offsets[dynamic.indexOf(entry.binding)];
    return added ? { ...entry, offset: entry.offset + added } : entry;
  });
}

const bufferRange = (buffer, offset, size) => ({ resource: buffer, start: offset / 2, end: (offset + size) / 2 });

// The watcher holds a texel as four f32s, whatever its format. Each level and layer has its own places.
function textureRange({ texture, baseMipLevel = 0, baseArrayLayer = 0 }) {
  const [width, height] = [texture.width, texture.height].map((size) => Math.max(size >> baseMipLevel, 1));
  const start = (baseArrayLayer * texture.mipLevelCount + baseMipLevel) * texture.width * texture.height * 8;
  return { resource: texture, start, end: start + width * height * 8, width, height };
}

// Of the first level and layer of a view.
function plainView({ texture, baseMipLevel, baseArrayLayer }) {
  return texture.createView({ dimension: "2d", baseMipLevel, mipLevelCount: 1, baseArrayLayer, arrayLayerCount: 1 });
}
