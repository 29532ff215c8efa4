// The results file that saved.py reads, and keeping it until it has been saved.

const through = (parts, stream) => new Response(new Blob(parts).stream().pipeThrough(stream)).arrayBuffer();

async function resultsText(settings, browser, lanes) {
  const outputs = lanes.flatMap((lane) => lane.replies.flatMap((reply) => reply.outputs));
  const devices = lanes.map((lane) => {
    const replies = lane.facts.missing ? lane.numbers.map(() => ({ status: "unsupported", message: "" })) : lane.replies;
    const saved = ({ status, message }, i) => {
      const [id, fingerprint, inputs] = settings.labels[lane.numbers[i]];
      return [id, fingerprint, status, message.slice(0, 2000), inputs];
    };
    return { facts: lane.facts, given_up: lane.givenUp, replies: replies.map(saved) };
  });
  const packed = new Uint8Array(await through(outputs, new CompressionStream("gzip")));
  return `${JSON.stringify({ ...settings.header, browser, devices, outputs: toBase64(packed) })}\n`;
}

function download(text, name) {
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(new Blob([text], { type: "application/json" })), download: name });
  link.click();
}

// A browser asks before a reload only if the page has been touched, and a phone's may never ask. So the tab keeps
// an unsaved run, where it allows that and has the room.
class UnsavedRun {
  constructor(settings) {
    this.key = `nanproof ${location.pathname}`;
    this.start = JSON.stringify(settings.header).slice(0, -1); // which tells this page's results from another's
  }

  recall() {
    const text = this.withStorage((storage) => storage.getItem(this.key));
    return text?.startsWith(this.start) ? text : null;
  }

  keep(text) {
    this.withStorage((storage) => storage.setItem(this.key, text));
  }

  forget() {
    this.withStorage((storage) => storage.removeItem(this.key));
  }

  withStorage(use) {
    try {
      return use(sessionStorage);
    } catch {
      return null;
    }
  }
}
