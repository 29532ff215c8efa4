// Follows one device's work in the order that it was submitted, once the counts have come back.
// An *event* is a Dispatch, or a function to call in its turn.

const FLUSH_MILLISECONDS = 20;
const gpuQueues = new WeakMap(); // by device, by the device's queue, and by each buffer that can be read back

class GpuQueue {
  events = [];
  pages = [];
  owed = 0;
  followed = Promise.resolve();

  constructor(device) {
    this.device = device;
    gpuQueues.set(device, this).set(device.queue, this);
    device.addEventListener("uncapturederror", ({ error }) => record.problem(`made a WebGPU error: ${error.message}`));
    device.lost.then(({ reason, message }) => {
      if (reason !== "destroyed") record.problem(`lost its WebGPU device: ${message}`);
    });
  }

  get counter() {
    if (!this.ownCounter) {
      this.ownCounter = new Counter(this.device);
      const { vendor, architecture, description, driver, isFallbackAdapter } = this.device.adapterInfo ?? {};
      const facts = { language: "wgsl", vendor, architecture, renderer: description, driver, fallback: isFallbackAdapter };
      record.devices.set(JSON.stringify(facts), facts);
    }
    return this.ownCounter;
  }

  add(event) {
    this.events.push(event);
    if (this.timer) return;
    this.timer = setTimeout(() => guarded(() => this.flush()), FLUSH_MILLISECONDS);
    record.waitFor(new Promise((resolve) => (this.flushed = resolve)));
  }

  // An app may destroy its device when it has finished with it, and that is no loss.
  noteUse() {
    if (this.isDestroyed) record.problem("lost its WebGPU device, and used it after destroying it");
  }

  submit({ events, pages }) {
    this.noteUse();
    for (const page of pages) this.device.queue.writeBuffer(page.buffer, page.offset, page.words, 0, page.used / 4);
    this.pages.push(...pages);
    for (const event of events) {
      if (typeof event === "function") this.add(event);
      else this.addOwed(Object.assign(event, { number: record.nextNumber() }));
    }
  }

  // For an event without which there is no verdict.
  addOwed(event) {
    this.owed++;
    record.queued++;
    this.add(event);
  }

  // Gives a promise that all work so far has been followed.
  flush() {
    if (!this.timer) return this.followed;
    const { events, pages, owed } = this;
    clearTimeout(this.timer);
    Object.assign(this, { events: [], pages: [], owed: 0, timer: null });
    const pieces = pages.map((page) => [{ buffer: page.buffer, offset: page.offset, size: page.used }]);
    const notes = pages.length ? readBuffers(this.device, pieces) : Promise.resolve([]);
    notes.catch(() => {}); // it is awaited in its turn
    this.followed = this.followed.then(async () => {
      try {
        await this.followAll(events, pages, await notes);
      } catch (error) {
        if (error instanceof DOMException) record.problem("lost its WebGPU device before its work was counted");
        else record.watcherFailed(error);
      }
      record.followed += owed;
      record.changed();
    });
    this.flushed(this.followed);
    return this.followed;
  }

  async followAll(events, pages, notes) {
    const words = new Map(pages.map((page, number) => [page, new Uint32Array(notes[number])]));
    for (const event of events) {
      if (typeof event === "function") event();
      else if (this.readNote(event, words.get(event.page))) await runLater(follow(event));
      if (typeof event !== "function") record.countPass(event);
      if (event.kept) unseen(() => this.counter.freeUpTo(event.kept.end));
    }
    findings.closeSpent();
    unseen(() => pages.forEach((page) => this.counter.returnPage(page)));
  }

  // Says whether there is anything to follow.
  readNote(pass, words) {
    try {
      if (pass.refusal) throw pass.refusal;
      if (words) pass.readNote(words);
    } catch (error) {
      if (!(error instanceof Unwatchable)) throw error;
      pass.refusal = error;
      if (pass.isDraw) presumeDrawn(pass, pass.inputs);
      else presume(pass, findingsIn(pass.inputs));
      return false;
    }
    // What goes through a texture that the watcher cannot copy is out of its sight.
    if (stains.exist) presumeDrawn(pass, !words || pass.writesUnseen ? pass.inputs : pass.unseenInputs);
    return Boolean(words) && (stains.exist || pass.outputs.some((output) => output.isDirty));
  }
}

// Libraries round a tensor up to whole vectors, and read it back so. Nothing tells that padding from a last value.
function mayBePadding(stain) {
  if (!stain.places || !stain.finding.isInVectors || (stain.end - stain.start) % 8) return false;
  return stain.places[0] > stain.end - 8;
}

function readBack(range) {
  const reached = stains.within(range);
  stains.noteIgnored(range);
  for (const { finding } of reached.filter(mayBePadding)) Object.assign(finding, { wasIgnored: true, doubt: finding.doubt || "padding" });
  findings.reachAll(reached.filter((stain) => !mayBePadding(stain)), "read");
}

function watchGpuQueues() {
  const queueOf = (device) => gpuQueues.get(device) ?? new GpuQueue(device);
  afterMethod(prototypeOf("GPUAdapter"), "requestDevice", (_, args, promise) => record.waitFor(promise.then(queueOf)));
  afterMethod(prototypeOf("GPUDevice"), "createBuffer", (device, args, buffer) => gpuQueues.set(buffer, queueOf(device)));
  afterMethod(prototypeOf("GPUDevice"), "createTexture", (device, args, texture) => gpuQueues.set(texture, queueOf(device)));
  afterMethod(prototypeOf("GPUDevice"), "createCommandEncoder", (device, args, encoder) => {
    gpuEncoders.set(encoder, new Recorded(queueOf(device)));
  });

  replaceMethod(prototypeOf("GPUQueue"), "submit", (_, [given], call) => {
    const buffers = [...given];
    for (const buffer of buffers) {
      const recorded = gpuEncoders.get(buffer);
      gpuEncoders.delete(buffer);
      guarded(() => (recorded ? recorded.queue.submit(recorded) : record.countUnexaminedPass(madeTooEarly().message)));
    }
    return call([buffers]);
  });

  // With no stains, and no work in flight that could make one, an upload changes nothing that is known.
  const overwritten = (range) => {
    const queue = gpuQueues.get(range.resource);
    if (record.pending || stains.exist) queue?.add(() => stains.erase(range));
  };
  afterMethod(prototypeOf("GPUQueue"), "writeBuffer", (_, [buffer, offset, data, start = 0, length]) => {
    const unit = data.BYTES_PER_ELEMENT ?? 1;
    const size = length === undefined ? data.byteLength - start * unit : length * unit;
    const range = bufferRange(buffer, offset, size);
    overwritten(range);
    // Any other buffer reaches the app only through a pass.
    const layout = buffer.usage & (GPUBufferUsage.COPY_SRC | GPUBufferUsage.MAP_READ) && getFloatLayout(data);
    if (!layout || !data.subarray(start, start + size / unit).includes(NaN)) return;
    const values = copyValues(data, layout, start * unit, size);
    gpuQueues.get(buffer)?.add(() => recordUploadedNaNs("webgpu", "writeBuffer", range, values));
  });
  afterMethod(prototypeOf("GPUQueue"), "writeTexture", (_, [destination, data, { offset = 0, bytesPerRow, rowsPerImage }, size]) => {
    const { texture } = destination;
    const format = floatFormat(texture.format);
    if (!format) return;
    const box = new TextureBox(destination, size);
    if (record.pending || stains.exist) gpuQueues.get(texture)?.add(() => box.erase());
    const source = new BufferBox({ buffer: {}, bytesPerRow, rowsPerImage }, size, format);
    if (source.range.end <= 0) return;
    const values = copyValues(data, format.isHalf ? ALL_F16 : ALL_F32, offset, Math.min(2 * source.range.end, data.byteLength - offset));
    if (!values.nonFinite().length) return;
    if (texture.depthOrArrayLayers > 1) givenNonFinite.add(texture);
    gpuQueues.get(texture)?.add(() => {
      recordUploadedNaNs("webgpu", "writeTexture", source.range, values);
      copyTexels(source, box);
      stains.erase(source.range);
    });
  });
  for (const type of ["GPUBuffer", "GPUTexture"]) {
    afterMethod(prototypeOf(type), "destroy", (resource) => overwritten(wholeOf(resource)));
  }

  // The app waits for the watcher wherever it waits for the device, so that it cannot run far ahead.
  const beingMapped = new WeakSet();
  const inStep = (queue, call) => {
    const followed = guarded(() => queue.flush());
    return call().then(() => followed).then(() => record.publishIfStale());
  };
  replaceMethod(prototypeOf("GPUBuffer"), "mapAsync", (buffer, args, call) => {
    const queue = gpuQueues.get(buffer);
    if (!queue || args[0] !== GPUMapMode.READ) return call(args);
    queue.noteUse();
    beingMapped.add(buffer);
    return inStep(queue, () => call(args)).finally(() => beingMapped.delete(buffer));
  });
  afterMethod(prototypeOf("GPUBuffer"), "getMappedRange", (buffer, [offset = 0, size = buffer.size - offset]) => {
    const read = () => readBack(bufferRange(buffer, offset, size));
    if (beingMapped.has(buffer)) return gpuQueues.get(buffer).addOwed(read); // the app did not wait for the promise
    if (!stains.exist) return;
    read();
    record.changed();
  });
  replaceMethod(prototypeOf("GPUQueue"), "onSubmittedWorkDone", (queue, args, call) => {
    return gpuQueues.has(queue) ? inStep(gpuQueues.get(queue), () => call(args)) : call(args);
  });
  replaceMethod(prototypeOf("GPUDevice"), "destroy", (device, args, call) => {
    const queue = queueOf(device);
    queue.isDestroyed = true;
    if (record.pending) guarded(() => queue.flush()).then(() => call(args));
    else call(args);
  });
}
