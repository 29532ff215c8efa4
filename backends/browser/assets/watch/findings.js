// A finding is a pass that made NaN from inputs with none, or Inf from finite ones. It is open while it is followed.

const MOST_OPEN_FINDINGS = 1024;
const MOST_CLOSED_FINDINGS = 100;
const MOST_BYTES_OF_OPEN_CAPTURES = 2 ** 29;

class Finding {
  stains = new Set();
  isClosed = false;
  times = 1;
  spread = { passes: 0, most: 0 }; // later passes whose results depend on it, and the most values in one
  lost = null; // the first pass that made only finite results of it
  end = null; // how the app got it
  wasIgnored = false; // some reader left all of it aside, as one does padding
  wasTaken = false; // by a pass that made integers of it, or a picture, in which it cannot be followed
  doubt = ""; // why the watcher could not tell whether it matters

  constructor(pass, kind, facts) {
    this.shader = pass.shader;
    this.kind = kind;
    this.facts = facts;
    this.time = performance.timeOrigin + performance.now();
  }

  // Padding goes through elementwise passes like any value. What gives it away is the reader that drops it.
  get isUsed() {
    if (this.wasTaken || (this.end && this.end.form !== "presumed")) return true;
    return this.spread.passes > 0 && (!this.wasIgnored || this.doubt === "unfollowed");
  }

  get isReported() {
    return true;
  }

  isLike(other) {
    return this.shader === other.shader && this.kind === other.kind && this.isUpload === other.isUpload;
  }

  summary() {
    const { time, times, spread, lost, end, doubt } = this;
    const kind = this.kind === NAN ? "nan" : "inf";
    return { ...this.facts, kind, time, times, spread, lost, end, doubt, used: this.isUsed };
  }
}

// The order of a report, for summaries. recording.py has the same.
function byImportance(a, b) {
  const rank = ({ used, end, doubt, origin }) => {
    if (!used) return 3 + Number(!doubt);
    return origin === "upload" ? 2 : Number(!end);
  };
  return rank(a) - rank(b) || a.time - b.time;
}

class Findings {
  open = new Set();
  closed = []; // one for each shader, kind and importance
  unlisted = 0;

  get isRed() {
    return this.closed.some((finding) => finding.isUsed);
  }

  get hasRoomForCapture() {
    const bytes = [...this.open].reduce((sum, finding) => sum + (finding.capture?.bytes ?? 0), 0);
    return bytes < MOST_BYTES_OF_OPEN_CAPTURES;
  }

  add(finding) {
    this.open.add(finding);
    if (this.open.size > MOST_OPEN_FINDINGS) {
      const [oldest] = this.open;
      if (!oldest.wasIgnored) oldest.doubt = "unfollowed";
      this.close(oldest);
    }
  }

  // The app read a stain back, or drew it.
  reach(stain, how) {
    const { finding } = stain;
    if (finding.isClosed) return;
    let form = stain.isFinite ? "finite" : "itself";
    if (!stain.places) form = "presumed";
    finding.end = { how, form };
    if (!finding.isUsed) return;
    this.close(finding);
    record.publish(record.isMidTask);
    record.changed();
  }

  // Those that are still NaN or Inf come first, as they say most.
  reachAll(reached, how) {
    const rank = (stain) => (stain.places ? Number(stain.isFinite) : 2);
    for (const stain of [...reached].sort((a, b) => rank(a) - rank(b))) this.reach(stain, how);
  }

  closeSpent() {
    for (const finding of this.open) {
      if (!finding.stains.size) this.close(finding);
    }
  }

  close(finding) {
    for (const stain of [...finding.stains]) stains.remove(stain);
    finding.isClosed = true;
    this.open.delete(finding);
    const all = grouped([...this.closed, finding]);
    for (const { finding, summary } of all) finding.times = summary.times;
    for (const { finding } of all.slice(1)) finding.capture = null;
    for (const { finding } of all.slice(MOST_CLOSED_FINDINGS)) this.unlisted += finding.times;
    this.closed = all.slice(0, MOST_CLOSED_FINDINGS).map(({ finding }) => finding);
  }

  listed() {
    return grouped([...this.closed, ...this.open]).slice(0, MOST_CLOSED_FINDINGS);
  }
}

// In order. A shader that does the same again is counted with the first time.
function grouped(list) {
  const all = list.filter((finding) => finding.isReported).map((finding) => ({ finding, summary: finding.summary() }));
  const firsts = [];
  for (const one of all.sort((a, b) => byImportance(a.summary, b.summary))) {
    const first = firsts.find(({ finding }) => finding.isLike(one.finding) && finding.isUsed === one.finding.isUsed);
    if (first) first.summary.times += one.summary.times;
    else firsts.push(one);
  }
  return firsts;
}

const findings = new Findings();
