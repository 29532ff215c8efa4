// One of the app's dispatches, as the pass that follow.js asks for.

const MARKER_WORD = 0x3e9a3e9a; // finite as one f32 and as two f16s

class Dispatch {
  api = "webgpu";
  inputs = [];
  outputs = [];
  unseenInputs = []; // textures that cannot be copied

  // `state` is what the compute pass has bound. `grid` is three counts, or a buffer and an offset.
  constructor(state, grid) {
    this.pipeline = state.pipeline;
    this.shader = gpuPipelines.get(state.pipeline);
    this.label = this.shader?.label || state.label || this.shader?.entry || "";
    this.groups = [...state.groups];
    this.immediates = state.immediates?.slice();
    this.grid = grid;
  }

  findBindings() {
    if (!this.shader) throw madeTooEarly();
    this.entries = this.groups.map((bound) => bound && entriesOf(bound));
    for (const declared of this.shader.bindings) {
      const entry = this.entries[declared.group]?.find(({ binding }) => binding === declared.binding);
      if (entry?.buffer) this.addBuffer(declared, entry);
      else if (entry?.view) this.addTexture(declared, entry);
      else if (declared.isWritten) throw madeTooEarly();
    }
    if (this.writesUnseen) this.unexaminedReason = "wrote a normalized or integer storage texture";
    else if (this.shader.module.parsed.usesFloats && !this.outputs.some((output) => output.layout.hasFloats)) {
      this.unexaminedReason = "used floats and wrote only integers";
    }
    const [indirect, offset] = this.grid;
    if (indirect instanceof GPUBuffer) {
      const start = offset - (offset % 256);
      this.addBuffer({ name: "workgroups", layout: NO_FLOATS, isRead: true }, { buffer: indirect, offset: start, size: offset + 12 - start });
    }
    if (this.inputs.length + this.outputs.length > MOST_SOURCES) throw new Unwatchable("had too many bindings");
  }

  addBuffer(declared, entry) {
    const { buffer, offset } = entry;
    const size = entry.size - (entry.size % 4);
    if (!(buffer.usage & GPUBufferUsage.STORAGE)) throw madeTooEarly();
    this.add(declared, entry, bufferRange(buffer, offset, size), declared.layout, { buffer, offset, size });
  }

  addTexture(declared, entry) {
    const { texture } = entry.view;
    const isPlain = /^texture_(storage_)?2d$/.test(declared.opaque) && !/int$|depth|stencil/.test(texture.format);
    const isReadable = isPlain && texture.usage & GPUTextureUsage.TEXTURE_BINDING;
    if (declared.isWritten && !(isReadable && floatFormat(texture.format))) {
      if (holdsFloats(texture.format)) throw new Unwatchable("wrote a float texture that is not plain 2-D");
      this.writesUnseen = true;
    } else if (isReadable && floatFormat(texture.format)) {
      this.add(declared, entry, textureRange(entry.view), ALL_F32, plainView(entry.view));
    } else {
      this.unseenInputs.push({ ...wholeOf(texture), name: declared.name, entry, isReadable });
      this.hasUnseenExcuse ||= givenNonFinite.has(texture);
    }
  }

  // `binding` is how the watcher's shaders reach it.
  add({ name, isRead, isWritten, isInVectors, mayHoldFloats, mayHoldIntegers }, entry, range, layout, binding) {
    const { resource, start, end, width, height } = range;
    const source = (isOutput, input) => ({
      resource, start, end, width, height, words: (end - start) / 2, at: 0,
      name, entry, layout, binding, isInVectors, mayHoldFloats, mayHoldIntegers,
      isOutput, input, isOverwritten: isWritten, isCounted: false, isDirty: false,
    });
    if (isRead) this.inputs.push(source(false));
    if (isWritten) this.outputs.push(source(true, isRead ? this.inputs.length - 1 : undefined));
  }

  get sources() {
    return [...this.inputs, ...this.outputs];
  }

  encodeBefore(counter, pass) {
    this.inputs.forEach((input, number) => {
      const isNeeded = !input.binding.buffer || (input.isOverwritten && input.words < counter.ringWords);
      if (isNeeded) input.binding = counter.stage(pass, number, input.binding, 4 * input.words);
    });
  }

  get hasWorkBefore() {
    return this.inputs.some((input) => input.isOverwritten || !input.binding.buffer);
  }

  encodeAfter(counter, pass, page) {
    this.outputs.forEach((output, number) => {
      if (!output.binding.buffer) output.binding = counter.stage(pass, this.inputs.length + number, output.binding, 4 * output.words);
    });
    Object.assign(this, { counter, page, noteAt: counter.encode(pass, page, this.sources) });
  }

  // Takes what the device wrote in its note.
  readNote(words) {
    const note = words.subarray(this.noteAt);
    if (!note[NOTE.ran]) throw new Unwatchable("were refused by the device");
    const field = (number, name) => note[NOTE.size + number * SOURCE.size + SOURCE[name]];
    this.outputs.forEach((output, o) => (output.isDirty = field(this.inputs.length + o, "found") > 0));
    if (!note[NOTE.kept]) return;
    this.kept = { start: note[NOTE.start], end: note[NOTE.start] + note[NOTE.words] };
    const hashes = this.sources.map((source, number) => [source.words, field(number, "hash")]);
    this.signature = [this.shader.id, this.grid, hashes].join();
  }

  async load() {
    if (!this.kept) throw new Unwatchable("held NaN or Inf, and there was no room to keep their inputs");
    const { counter, sources } = this;
    const pieces = sources.map((source) => counter.piecesOf(this.kept.start + source.at, source.words));
    const contents = await unseen(() => readBuffers(counter.device, pieces));
    const values = contents.map((data, number) => new Values(data, sources[number].layout));
    return { inputs: values.slice(0, this.inputs.length), outputs: values.slice(this.inputs.length) };
  }

  workgroups(inputs) {
    return this.grid[0] instanceof GPUBuffer ? [...inputs.at(-1).words.slice(-3)] : this.grid;
  }

  rerun(inputs) {
    return new GpuRerun(this.counter).run(this, inputs);
  }

  wrote(output, again, place) {
    if (this.outputs[output].mayHoldIntegers && isSmallNegativeInteger(again.words[place >>> 1])) return false;
    if (this.outputs[output].width) return again.classAt(place) !== FINITE;
    return again.halves[place] !== (MARKER_WORD & 0xffff) || again.classAt(place) !== FINITE;
  }

  async capture(inputs, output) {
    const part = ({ name, width, height }, data) => ({ name, width, height, data });
    const parts = this.inputs.map((input, i) => part(input, inputs[i].words));
    if (this.grid[0] instanceof GPUBuffer) parts.pop();
    for (const unseenInput of this.unseenInputs.filter((one) => one.isReadable)) {
      const range = textureRange(unseenInput.entry.view);
      requireCapturable(16 * range.width * range.height);
      parts.push(part({ ...unseenInput, ...range }, await new GpuRerun(this.counter).readTexture(unseenInput.entry.view)));
    }
    const immediate = this.shader.bindings.find((binding) => binding.isImmediate);
    if (immediate && this.immediates) parts.push(part(immediate, this.immediates));
    // Of a binding that is not read, only the size matters.
    const sizes = this.shader.bindings.flatMap(({ name, group, binding, isRead }) => {
      const entry = this.entries[group]?.find((one) => one.binding === binding);
      if (isRead || !(entry?.buffer || entry?.view)) return [];
      const { width, height } = entry.view ? textureRange(entry.view) : {};
      return [{ name, width, height, bytes: entry.size ?? 0 }];
    });
    const { module, entry, constants } = this.shader;
    const numbers = Object.fromEntries(Object.entries(constants).map(([name, value]) => [name, Number(value)]));
    const launch = { entry, constants: numbers, workgroups: this.workgroups(inputs), result: this.outputs[output].name };
    return { language: "wgsl", shader: module.code, ...launch, parts, sizes, bytes: sizeOfCapture(parts) };
  }
}
