// What has been seen in one *scope*: a page, a frame or a worker. recording.py reads its summary.

const MOST_PROBLEMS = 10;
const MOST_BYTES_CAPTURED = 96 * 2 ** 20;

class Record {
  id = Math.random().toString(36).slice(2);
  passes = 0; // every dispatch and draw, which gives each its number
  watched = {}; // by API
  unwatched = new Map(); // by reason
  problems = new Set();
  supplied = null; // the first pass that handed on NaN or Inf from the app itself
  devices = new Map();
  postponed = [];
  pending = 0; // pieces of work whose results have not been seen yet
  queued = 0; // WebGPU's passes and readbacks
  followed = 0; // of those
  activity = 0; // goes up with anything that shows the GPU to be in use

  // `send` takes a message to the scope above.
  start(where, send) {
    Object.assign(this, { where, send });
    addEventListener("error", (event) => this.problem(`threw: ${event.message}`));
    addEventListener("unhandledrejection", (event) => this.problem(`threw: ${event.reason}`));
    addEventListener("pagehide", ({ persisted }) => persisted || this.end());
    this.publish();
  }

  // What is pending now will never finish.
  end() {
    this.hasEnded = true;
    this.changed();
    this.publishIfStale();
  }

  nextNumber() {
    this.passes++;
    // The current task may never return, so its first pass is published as pending before it runs.
    if (!this.isMidTask) this.publish(true);
    this.changed();
    return this.passes;
  }

  // Call it once for each pass, after the last step that can fail. A pass that never gets here counts as unexamined.
  countPass(pass) {
    const reason = pass.refusal?.message ?? pass.unexaminedReason;
    if (reason) this.notWatched(pass, reason);
    else this.watched[pass.api] = (this.watched[pass.api] ?? 0) + 1;
  }

  countUnexaminedPass(reason) {
    this.notWatched({ number: this.nextNumber(), label: "" }, reason);
  }

  notWatched({ number, label }, reason) {
    const first = label.slice(0, 200);
    entryOf(this.unwatched, reason, () => ({ reason, passes: 0, number, label: first })).passes++;
  }

  // The text completes "The app …".
  problem(text) {
    if (this.problems.size < MOST_PROBLEMS) this.problems.add(text.slice(0, 500));
    this.changed();
  }

  watcherFailed(error) {
    this.problem(`could not be watched, as the watcher failed: ${error?.stack ?? error}`);
  }

  waitFor(work) {
    this.pending++;
    this.changed();
    const done = () => {
      this.pending--;
      this.changed();
    };
    work.then(done, done);
  }

  changed() {
    this.activity++;
    if (this.isStale) return;
    this.isStale = true;
    queueMicrotask(() => this.publishIfStale());
  }

  // The work is done once the app's code has returned, or before it speaks to another scope.
  beforePublishing(work) {
    this.postponed.push(work);
    this.changed();
  }

  publishIfStale() {
    for (const work of this.postponed.splice(0)) guarded(work);
    if (this.isStale) this.publish();
  }

  // A capture is large, so it is sent only when it is new.
  publish(isMidTask = false) {
    this.isStale = false;
    this.isMidTask = isMidTask;
    const listed = findings.listed();
    const { id, where, watched, passes: submitted, supplied, queued, followed, activity } = this;
    const pending = this.hasEnded ? 0 : this.pending + Number(isMidTask);
    const scope = { id, where, watched, submitted, supplied, pending, queued, followed, activity };
    scope.unlisted = findings.unlisted;
    scope.unwatched = [...this.unwatched.values()];
    scope.problems = [...this.problems];
    scope.devices = [...this.devices.values()];
    scope.findings = listed.map(({ summary }) => summary);
    const capture = listed[0]?.finding.capture ?? null;
    if (capture !== this.sentCapture) scope.capture = this.sentCapture = capture;
    this.send(scope);
  }
}

// Each of `parts` has its `data`, a typed array.
function sizeOfCapture(parts) {
  const bytes = parts.reduce((sum, part) => sum + part.data.byteLength, 0);
  requireCapturable(bytes);
  return bytes;
}

function requireCapturable(bytes) {
  if (bytes > MOST_BYTES_CAPTURED) throw new Unwatchable(`its inputs are over ${MOST_BYTES_CAPTURED >> 20} MiB`);
}

const record = new Record();
