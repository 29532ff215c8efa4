// Runs the app's own pipeline again on buffers and textures of the watcher's, so that nothing of the app's is written.

class GpuRerun {
  made = [];

  constructor(counter) {
    this.counter = counter;
    this.device = counter.device;
  }

  async run(dispatch, inputs) {
    const contents = await this.checked(() => this.submit(dispatch, inputs));
    return contents.map((data, o) => new Values(data, dispatch.outputs[o].layout));
  }

  async readTexture(view) {
    const [data] = await this.checked(() => readBuffers(this.device, [[this.unpack(view)]]));
    return new Uint32Array(data);
  }

  // An error of ours must not reach the app's handlers.
  async checked(work) {
    const { device } = this;
    const [result, ...errors] = unseen(() => {
      device.pushErrorScope("out-of-memory");
      device.pushErrorScope("validation");
      const started = (async () => work())();
      return [started, device.popErrorScope(), device.popErrorScope()];
    });
    await Promise.allSettled([result]);
    unseen(() => this.made.forEach((one) => one.destroy()));
    if ((await Promise.all(errors)).some(Boolean)) throw new Unwatchable("held NaN or Inf, and could not be run again");
    return result;
  }

  submit(dispatch, inputs) {
    const { device } = this;
    const standIns = new Map(); // by the entry that each replaces
    dispatch.inputs.forEach((input, i) => standIns.set(input.entry, this.holding(input, inputs[i])));
    for (const output of dispatch.outputs) {
      const marked = () => new Values(new Uint32Array(output.words).fill(MARKER_WORD).buffer, output.layout);
      entryOf(standIns, output.entry, () => this.holding(output, marked()));
    }
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(dispatch.pipeline);
    dispatch.groups.forEach((bound, number) => {
      if (!bound) return;
      const entries = dispatch.entries[number].map((entry) => {
        return { binding: entry.binding, resource: standIns.get(entry) ?? this.unread(entry, dispatch) };
      });
      const group = device.createBindGroup({ layout: gpuGroups.get(bound.group).layout, entries });
      pass.setBindGroup(number, group, bound.offsets.map(() => 0));
    });
    if (dispatch.immediates) pass.setImmediates(0, dispatch.immediates);
    pass.dispatchWorkgroups(...dispatch.workgroups(inputs));
    pass.end();
    device.queue.submit([encoder.finish()]);
    const results = dispatch.outputs.map(({ entry, words }) => {
      const standIn = standIns.get(entry);
      return [standIn.buffer ? { buffer: standIn.buffer, size: 4 * words } : this.unpack(gpuViews.get(standIn))];
    });
    return readBuffers(device, results);
  }

  buffer(size) {
    const { STORAGE, UNIFORM, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const buffer = this.device.createBuffer({ size: roundUp(size, 4), usage: STORAGE | UNIFORM | COPY_SRC | COPY_DST });
    this.made.push(buffer);
    return { buffer, size };
  }

  // A view of a new texture.
  texture(like, size, viewDimension) {
    const { TEXTURE_BINDING, STORAGE_BINDING, COPY_DST } = GPUTextureUsage;
    const usage = (like.usage & STORAGE_BINDING) | TEXTURE_BINDING | COPY_DST;
    const texture = this.device.createTexture({ size, usage, format: like.format, dimension: like.dimension });
    this.made.push(texture);
    const view = texture.createView({ dimension: viewDimension });
    gpuViews.set(view, { texture });
    return view;
  }

  holding({ entry, resource, width, height }, values) {
    const { queue } = this.device;
    if (entry.buffer) {
      const binding = this.buffer(entry.size);
      queue.writeBuffer(binding.buffer, 0, values.words);
      return binding;
    }
    const { channels, isHalf } = floatFormat(resource.format);
    const stored = values.floats.filter((_, index) => index % 4 < channels);
    const data = isHalf ? Uint16Array.from(stored, halfOfNumber) : stored;
    const view = this.texture(resource, [width, height]);
    queue.writeTexture(gpuViews.get(view), data, { bytesPerRow: data.byteLength / height }, [width, height]);
    return view;
  }

  // For an entry whose contents were not kept. Only samplers, and textures that are read and not written, are the app's.
  unread(entry, dispatch) {
    if (entry.buffer) return this.buffer(entry.size);
    if (!entry.view || dispatch.unseenInputs.some((input) => input.entry === entry)) return entry.resource;
    const { texture, dimension } = entry.view;
    if (!(texture.usage & GPUTextureUsage.STORAGE_BINDING)) return entry.resource;
    const { width, height } = textureRange(entry.view);
    return this.texture(texture, [width, height, dimension === "2d" ? 1 : texture.depthOrArrayLayers], dimension);
  }

  // Gives a piece of a buffer with four f32s for each texel.
  unpack(view) {
    const { width, height } = textureRange(view);
    const encoder = this.device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    const staged = this.buffer(16 * width * height);
    this.counter.copyInto(pass, plainView(view), staged);
    pass.end();
    this.device.queue.submit([encoder.finish()]);
    return staged;
  }
}
