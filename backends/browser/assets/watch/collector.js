// In the top page: gathers the summaries of all its scopes into the file that recording.py reads.

const PUSH_MILLISECONDS = 100;
const CATCH_UP_MILLISECONDS = 30_000;

function countRecordedPasses({ watched, unwatched }) {
  return [...Object.values(watched), ...unwatched.map(({ passes }) => passes)].reduce((sum, count) => sum + count, 0);
}

// In a sandboxed document, which can have no service worker, the getter throws.
const hasServiceWorker = () => globalThis.origin !== "null" && Boolean(navigator.serviceWorker?.controller);

class Collector {
  scopes = new Map();
  framesHeard = new WeakSet();
  startTime = performance.now();

  // `push` is given when nanproof runs the browser itself. It takes the file's text.
  constructor(push) {
    this.push = push;
    takeScopesFrom(globalThis, (scope, frame) => {
      if (frame) this.framesHeard.add(frame);
      this.receive(scope);
    });
    if (!push) return;
    // The page may be left, and take its captures with it.
    addEventListener("beforeunload", () => {
      this.isUnloading = true;
      push(this.text(true));
    });
    globalThis[SETTINGS.finish] = () => this.finalText();
  }

  // An app may never stop, so this waits only for the work that it has submitted so far.
  async finalText() {
    const seconds = this.elapsedSeconds;
    const goals = new Map(this.scopes);
    const isBehind = () => [...goals].some(([id, goal]) => {
      const scope = this.scopes.get(id);
      return scope.pending && (scope.followed < goal.queued || countRecordedPasses(scope) < goal.submitted);
    });
    const deadline = performance.now() + CATCH_UP_MILLISECONDS;
    while (isBehind() && performance.now() < deadline) await new Promise((resolve) => setTimeout(resolve, 10));
    return this.text(true, { reason: "saved", seconds }, (scope) => goals.get(scope.id) ?? { queued: 0, submitted: 0 });
  }

  get elapsedSeconds() {
    return (performance.now() - this.startTime) / 1000;
  }

  receive(scope) {
    const known = this.scopes.get(scope.id);
    this.scopes.set(scope.id, { ...known, ...scope });
    if (!this.push) return;
    const news = (one) => JSON.stringify([one?.problems, one?.submitted > 0, one?.findings.filter((finding) => finding.used).length]);
    // A pass after beforeunload means that the summary sent then was not the last.
    const hasResumed = this.isUnloading && scope.submitted > (known?.submitted ?? 0);
    if (hasResumed) this.isUnloading = false;
    if (hasResumed || news(scope) !== news(known)) this.push(this.text(false));
    this.timer ??= setTimeout(() => {
      this.timer = null;
      this.push(this.text(false));
    }, PUSH_MILLISECONDS);
  }

  // A frame that nanproof starts always has the watcher, but elsewhere the app must load it there.
  framesUnheard(top) {
    const frames = Array.from({ length: top.length }, (_, number) => top[number]);
    return frames.reduce((sum, frame) => sum + Number(!this.framesHeard.has(frame)) + this.framesUnheard(frame), 0);
  }

  // Only the first finding of all has its capture in the file.
  text(withCapture, stop = { reason: this.isUnloading ? "closed" : "running", seconds: this.elapsedSeconds }, goalOf = (scope) => scope) {
    const scopes = [...this.scopes.values()];
    const [first] = scopes.filter((scope) => scope.findings.length).sort((a, b) => byImportance(a.findings[0], b.findings[0]));
    const file = {
      nanproof_watch: SETTINGS.format,
      id: record.id,
      browser: { user_agent: navigator.userAgent },
      frames_unwatched: this.push ? 0 : this.framesUnheard(globalThis),
      has_service_worker: !this.push && hasServiceWorker(),
      stop,
      scopes: scopes.map((scope) => ({
        ...scope,
        submitted: Math.max(goalOf(scope).submitted, countRecordedPasses(scope)),
        behind: Math.max(goalOf(scope).queued - scope.followed, 0),
        capture: withCapture && scope === first ? scope.capture : null,
      })),
    };
    return JSON.stringify(file, (_, value) => {
      if (typeof value === "string") return value.toWellFormed();
      return ArrayBuffer.isView(value) ? toBase64(new Uint8Array(value.buffer, value.byteOffset, value.byteLength)) : value;
    });
  }
}
