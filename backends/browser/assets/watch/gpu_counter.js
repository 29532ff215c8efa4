// The watcher's own compute shaders. After each of the app's dispatches, `count` looks for NaN and Inf in its outputs.
// If there are any, or its inputs came of some, `keep` copies all that it bound into a ring, to be examined later.
// The device decides that by itself, since the app will have reused its buffers before a count can be read.

const SOURCES_AT_ONCE = 4; // each has a bind group of its own, and every device allows this many
const MOST_SOURCES = 48;
const HEAT = 12; // how many passes in a row are kept after one whose output is not finite
const THREADS = 64;

// A note, in words: a header, and then some for each source.
const NOTE = { sources: 0, words: 1, ran: 2, start: 3, heat: 4, kept: 5, size: 6 };
const SOURCE = { words: 0, at: 1, isOutput: 2, slot: 3, kinds: 4, head: 5, period: 6, isCounted: 7, hasHalves: 8, found: 9, hash: 10, size: 11 };
const NOTE_BYTES = 2304;
const PAGE_BYTES = 2 ** 15;
const PAGES_IN_A_BUFFER = 32;
const MOST_GROUPS_FOR_A_BUFFER = 256;

// The store, in words: two cursors, each range's heat, the layouts, and the ring.
const STORE = { cursor: 0, freed: 1, heat: 2, layouts: 2 ** 14, ring: 2 ** 18 };
const MOST_BYTES_IN_THE_STORE = 2 ** 28;

function counterShader(ringWords) {
  const each = (text) => Array.from({ length: SOURCES_AT_ONCE }, (_, n) => text(n)).join("\n");
  const visit = (n, isWanted, work) => `
    if (FIRST + ${n} < note.sources) {
      let source = &note.source[FIRST + ${n}];
      if (${isWanted}) {
        let has_halves = (*source).has_halves != 0;
        let share = ((*source).words + groups.x - 1) / groups.x;
        let end = min((*source).words, (group.x + 1) * share);
        for (var word = group.x * share + thread; word < end; word += ${THREADS}) {
          let bits = source${n}[word];
          ${work}
        }
      }
    }`;
  const entryPoint = (name) => `@compute @workgroup_size(${THREADS}) fn ${name}(
    @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) thread: u32)`;
  return `
    struct Source {
      words: u32, at: u32, is_output: u32, slot: u32, kinds: u32, head: u32, period: u32, is_counted: u32, has_halves: u32,
      found: atomic<u32>, hash: atomic<u32>,
    }
    struct Note { sources: u32, words: u32, ran: u32, start: u32, heat: u32, kept: u32, source: array<Source, ${MOST_SOURCES}> }
    override FIRST: u32;
    const RING = ${ringWords}u;
    @group(0) @binding(0) var<storage, read_write> note: Note;
    @group(0) @binding(1) var<storage, read_write> store: array<u32>;
    ${each((n) => `@group(${n}) @binding(${n ? 0 : 2}) var<storage> source${n}: array<u32>;`)}

    // 0 if finite, 1 for Inf and 2 for NaN.
    fn class_of(size: u32, infinity: u32) -> u32 { return u32(size >= infinity) + u32(size > infinity); }
    fn is_suspect(bits: u32, has_halves: bool) -> bool {
      return (bits & 0x7c000000) == 0x7c000000 || (has_halves && (bits & 0x7c00) == 0x7c00);
    }

    fn look(number: u32, word: u32, bits: u32) {
      let source = &note.source[number];
      let head = (*source).head;
      let kind = store[(*source).kinds + select(word, head + (word - head) % (*source).period, word >= head)];
      var found = 0u;
      if (kind == ${F32}) { found = class_of(bits & 0x7fffffff, 0x7f800000); }
      if ((kind & ${LOW_F16}) != 0) { found = class_of(bits & 0x7fff, 0x7c00); }
      if ((kind & ${HIGH_F16}) != 0) { found += 4 * class_of((bits >> 16) & 0x7fff, 0x7c00); }
      if (found != 0) {
        let mixed = (word * 16 + found) * 0x9e3779b1;
        atomicAdd(&(*source).found, 1);
        atomicAdd(&(*source).hash, (mixed ^ (mixed >> 15)) * 0x85ebca6b);
      }
    }

    ${entryPoint("count")} {
      if (group.x + thread == 0) {
        note.ran = 1;
        note.start = store[${STORE.cursor}];
        for (var n = 0u; n < note.sources; n++) {
          if (note.source[n].is_output == 0) { note.heat = max(note.heat, store[note.source[n].slot]); }
        }
      }
      ${each((n) => visit(n, "(*source).is_counted != 0", `if (is_suspect(bits, has_halves)) { look(FIRST + ${n}, word, bits); }`))}
    }

    ${entryPoint("keep")} {
      var is_dirty = false;
      var heat = note.heat;
      for (var n = 0u; n < note.sources; n++) {
        if (note.source[n].is_counted != 0 && atomicLoad(&note.source[n].found) != 0) {
          if (note.source[n].is_output != 0) { is_dirty = true; } else { heat = ${HEAT}; }
        }
      }
      // Passes that are only downstream leave half of the ring to those that hold NaN or Inf.
      let room = select(RING / 2, RING, is_dirty || heat == ${HEAT});
      let taken = (note.start + RING - store[${STORE.freed}]) % RING;
      let is_kept = (is_dirty || heat > 0) && taken + note.words < room;
      if (FIRST + group.x + thread == 0) {
        for (var n = 0u; n < note.sources; n++) {
          if (note.source[n].is_output != 0) {
            store[note.source[n].slot] = select(max(heat, 1) - 1, ${HEAT}, atomicLoad(&note.source[n].found) != 0);
          }
        }
        if (is_kept) {
          note.kept = 1;
          store[${STORE.cursor}] = (note.start + note.words) % RING;
        }
      }
      if (!is_kept) { return; }
      ${each((n) => visit(n, "true", `
          store[${STORE.ring} + (note.start + (*source).at + word) % RING] = bits;
          if (is_suspect(bits, has_halves) && (*source).is_counted == 0) { look(FIRST + ${n}, word, bits); }`))}
    }`;
}

// These put a buffer that is about to be overwritten, or a texture, where `count` and `keep` can read it.
const stagingShader = (source, value) => `
  @group(0) @binding(0) ${source};
  @group(0) @binding(1) var<storage, read_write> staged: array<u32>;
  @compute @workgroup_size(${THREADS})
  fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var word = id.x; word < arrayLength(&staged); word += groups.x * ${THREADS}) { staged[word] = ${value}; }
  }`;
const STAGING_SHADERS = {
  buffer: stagingShader("var<storage> source: array<u32>", "source[word]"),
  texture: stagingShader(
    "var source: texture_2d<f32>",
    "bitcast<u32>(textureLoad(source, vec2u(word / 4 % textureDimensions(source).x, word / 4 / textureDimensions(source).x), 0)[word % 4])",
  ),
};

const workgroupsFor = (words, most) => Math.min(Math.max(Math.ceil(words / (THREADS * 16)), 1), most);

class Counter {
  pipelines = new Map();
  layoutPlaces = new Map();
  layoutsEnd = STORE.layouts;
  slots = new WeakMap();
  slotsMade = 0;
  written = new WeakMap();
  sparePages = [];
  stagingBuffers = [];
  sourceGroups = new WeakMap(); // by the buffer of notes, if they have one, and then by the source's buffer

  constructor(device) {
    this.device = device;
    const size = Math.min(MOST_BYTES_IN_THE_STORE, device.limits.maxStorageBufferBindingSize, device.limits.maxBufferSize);
    this.ringWords = Math.floor(size / 4) - STORE.ring;
    this.store = this.buffer(size);
    this.nothing = { buffer: this.buffer(4) };
    const source = { buffer: { type: "read-only-storage" } };
    const first = this.groupLayout([{ buffer: { type: "storage", hasDynamicOffset: true } }, { buffer: { type: "storage" } }, source]);
    this.groupLayouts = [first, ...Array(SOURCES_AT_ONCE - 1).fill(this.groupLayout([source]))];
    this.module = device.createShaderModule({ code: counterShader(this.ringWords) });
  }

  buffer(size) {
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    return this.device.createBuffer({ size, usage: STORAGE | COPY_SRC | COPY_DST });
  }

  groupLayout(entries) {
    const numbered = entries.map((entry, binding) => ({ ...entry, binding, visibility: GPUShaderStage.COMPUTE }));
    return this.device.createBindGroupLayout({ entries: numbered });
  }

  group(layout, resources) {
    return this.device.createBindGroup({ layout, entries: resources.map((resource, binding) => ({ binding, resource })) });
  }

  pipeline(bindGroupLayouts, compute) {
    const layout = this.device.createPipelineLayout({ bindGroupLayouts });
    return this.device.createComputePipeline({ layout, compute });
  }

  // A page holds the notes of one command encoder, or some of them.
  takePage() {
    if (!this.sparePages.length) {
      const buffer = this.buffer(PAGES_IN_A_BUFFER * PAGE_BYTES);
      const page = (_, number) => ({ buffer, offset: number * PAGE_BYTES, words: new Uint32Array(PAGE_BYTES / 4), used: 0 });
      this.sparePages = Array.from({ length: PAGES_IN_A_BUFFER }, page);
    }
    return this.sparePages.pop();
  }

  returnPage(page) {
    page.words.fill(0, 0, page.used / 4);
    page.used = 0;
    if (this.sparePages.length < 8 * PAGES_IN_A_BUFFER) this.sparePages.push(page);
  }

  // Copies a buffer's binding or a texture's view, and gives the binding of the copy. Each `number` has its own.
  stage(pass, number, resource, size) {
    if (!(this.stagingBuffers[number]?.size >= size)) this.stagingBuffers[number] = this.buffer(size);
    const staged = { buffer: this.stagingBuffers[number], size };
    this.copyInto(pass, resource, staged);
    return staged;
  }

  copyInto(pass, resource, staged) {
    const kind = resource.buffer ? "buffer" : "texture";
    const [layout, pipeline] = entryOf(this.pipelines, kind, () => {
      const source = resource.buffer ? { buffer: { type: "read-only-storage" } } : { texture: { sampleType: "unfilterable-float" } };
      const own = this.groupLayout([source, { buffer: { type: "storage" } }]);
      return [own, this.pipeline([own], { module: this.device.createShaderModule({ code: STAGING_SHADERS[kind] }) })];
    });
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, this.group(layout, [resource, staged]));
    pass.dispatchWorkgroups(workgroupsFor(staged.size / 4, 1024));
  }

  // Each source has a `binding`, its `words`, a `layout`, a range and `isOutput`. Gives the word where the note starts.
  encode(pass, page, sources) {
    const offset = page.used;
    const { words, countedWords } = this.writeNote(page.words.subarray(offset / 4), sources);
    page.used += roundUp(4 * (NOTE.size + sources.length * SOURCE.size), 256);
    let bound = null;
    for (const [entryPoint, workgroups] of [["count", workgroupsFor(countedWords, 2048)], ["keep", workgroupsFor(words / 16, 128)]]) {
      for (let first = 0; first < sources.length; first += SOURCES_AT_ONCE) {
        const some = sources.slice(first, first + SOURCES_AT_ONCE);
        if (entryPoint === "count" && !some.some((source) => source.isCounted)) continue;
        const make = () => this.pipeline(this.groupLayouts, { module: this.module, entryPoint, constants: { FIRST: first } });
        pass.setPipeline(entryOf(this.pipelines, entryPoint + first, make));
        if (bound !== first) this.bind(pass, some, page.buffer, page.offset + offset);
        bound = first;
        pass.dispatchWorkgroups(workgroups);
      }
    }
    return offset / 4;
  }

  bind(pass, sources, notes, offset) {
    pass.setBindGroup(0, this.groupOf(sources[0].binding, notes), [offset]);
    for (let n = 1; n < SOURCES_AT_ONCE; n++) pass.setBindGroup(n, this.groupOf(sources[n]?.binding ?? this.nothing, null));
  }

  // To make a bind group costs more than all else here, so each is kept with its buffer. The first also has the notes.
  groupOf(binding, notes) {
    const byBuffer = entryOf(this.sourceGroups, notes ?? this, () => new WeakMap());
    const groups = entryOf(byBuffer, binding.buffer, () => new Map());
    if (groups.size > MOST_GROUPS_FOR_A_BUFFER) groups.clear();
    return entryOf(groups, `${binding.offset} ${binding.size}`, () => {
      if (!notes) return this.group(this.groupLayouts[1], [binding]);
      return this.group(this.groupLayouts[0], [{ buffer: notes, size: NOTE_BYTES }, { buffer: this.store }, binding]);
    });
  }

  writeNote(note, sources) {
    let [words, countedWords] = [0, 0];
    sources.forEach((source, number) => {
      const { layout, isOutput } = source;
      const isCounted = (source.isCounted = isOutput || this.hasUnknownHeat(source));
      const fields = [source.words, words, isOutput, this.slotOf(source)];
      fields.push(this.placeOf(layout), layout.head, layout.period, isCounted, layout.hasHalves);
      note.set(fields, NOTE.size + number * SOURCE.size);
      if (isOutput) this.noteWritten(source, source.start);
      source.at = words;
      words += source.words;
      if (isCounted) countedWords += source.words;
    });
    note[NOTE.sources] = sources.length;
    note[NOTE.words] = Math.min(words, this.ringWords);
    return { words, countedWords };
  }

  // Heat belongs to the start of a range. It misses an input that was written from another start, or by a copy.
  hasUnknownHeat({ resource, start, end }) {
    for (const [key, other] of this.written.get(resource) ?? []) {
      if (key !== start && other.start < end && start < other.end) return true;
    }
    return false;
  }

  noteWritten({ resource, start, end }, key) {
    const ranges = entryOf(this.written, resource, () => new Map());
    ranges.set(key, { start, end: Math.max(end, ranges.get(key)?.end ?? 0) });
  }

  noteCopy(from, to) {
    if (this.written.has(from)) this.noteWritten(wholeOf(to), "copy");
  }

  // Ranges may come to share a slot, which at worst keeps a pass that need not be kept, or loses sight of a finding.
  slotOf({ resource, start }) {
    const nextSlot = () => STORE.heat + (this.slotsMade++ % (STORE.layouts - STORE.heat));
    return entryOf(entryOf(this.slots, resource, () => new Map()), start, nextSlot);
  }

  placeOf(layout) {
    layout.key ??= layout.kinds.join("");
    return entryOf(this.layoutPlaces, layout.key, () => {
      const place = this.layoutsEnd;
      if (place + layout.kinds.length > STORE.ring) throw new Unwatchable("came after too many kinds of struct");
      this.layoutsEnd += layout.kinds.length;
      this.device.queue.writeBuffer(this.store, 4 * place, Uint32Array.from(layout.kinds));
      return place;
    });
  }

  // The pieces of the store that hold some words of the ring, which may wrap round.
  piecesOf(start, words) {
    const first = start % this.ringWords;
    const before = Math.min(words, this.ringWords - first);
    const piece = (at, length) => ({ buffer: this.store, offset: 4 * (STORE.ring + at), size: 4 * length });
    return [piece(first, before), piece(0, words - before)];
  }

  freeUpTo(end) {
    this.device.queue.writeBuffer(this.store, 4 * STORE.freed, Uint32Array.of(end % this.ringWords));
  }
}

// Each item is a list of pieces of buffers, and gives one ArrayBuffer. The copy is submitted before this returns.
async function readBuffers(device, items) {
  const sizes = items.map((pieces) => pieces.reduce((sum, piece) => sum + piece.size, 0));
  const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
  const copy = device.createBuffer({ size: sizes.reduce((sum, size) => sum + size, 0), usage });
  const encoder = device.createCommandEncoder();
  let end = 0;
  for (const { buffer, offset = 0, size } of items.flat()) {
    encoder.copyBufferToBuffer(buffer, offset, copy, end, size);
    end += size;
  }
  device.queue.submit([encoder.finish()]);
  await copy.mapAsync(GPUMapMode.READ);
  const all = copy.getMappedRange();
  let start = 0;
  const contents = sizes.map((size) => all.slice(start, (start += size)));
  unseen(() => copy.destroy());
  return contents;
}
