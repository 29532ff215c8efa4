// Reads the bundles that bundle.py writes.

class Bundle {
  constructor(bytes) {
    const end = 4 + new DataView(bytes.buffer).getUint32(0, true);
    this.jobs = JSON.parse(new TextDecoder().decode(bytes.subarray(4, end)));
    this.heap = bytes.subarray(end);
  }

  // What opens each device, and which jobs are its own.
  get lanes() {
    const numbersOf = (language) => [...this.jobs.keys()].filter((number) => this.jobs[number].language === language);
    return Object.entries(API_NAMES)
      .map(([language, title]) => ({ title, language, opening: language, numbers: numbersOf(language) }))
      .filter((lane) => lane.numbers.length);
  }

  // With its own copy of its bytes, which is aligned, and cheap to post to a worker.
  job(number) {
    const job = this.jobs[number];
    const bytes = ([start, end]) => this.heap.slice(start, end);
    const text = (span) => new TextDecoder().decode(bytes(span));
    const filled = (item) => ({ ...item, data: bytes(item.data) });
    const whole = (pass) => ({
      ...pass,
      shader: text(pass.shader),
      vertex_shader: text(pass.vertex_shader),
      uniforms: pass.uniforms.map(filled),
    });
    return { ...job, resources: job.resources.map(filled), passes: job.passes.map(whole), setup: job.setup.map(whole) };
  }
}

// The same for a page that tests a library. libraries/page.py writes it.
class LibraryBundle {
  constructor(bytes) {
    Object.assign(this, JSON.parse(new TextDecoder().decode(bytes)));
  }

  job(number) {
    return { ...this.jobs[number], language: this.lanes.find((lane) => lane.numbers.includes(number)).language };
  }
}

function fromBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

function toBase64(bytes) {
  return bytes.toBase64?.() ?? btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

function joined(parts) {
  const whole = new Uint8Array(parts.reduce((total, part) => total + part.length, 0));
  parts.reduce((offset, part) => (whole.set(part, offset), offset + part.length), 0);
  return whole;
}
