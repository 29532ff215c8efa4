// Takes one API, or one of a library's back ends, through its jobs, and outlives lost contexts and hangs.

const MOST_DEATHS_IN_A_ROW = 4;
const REOPEN_PAUSES = [0, 500, 2000, 5000]; // milliseconds: a browser takes a while to restart its GPU process
const HANG_SHOWS_WITHIN = 10000; // milliseconds
const LEAST_PATIENCE_SECONDS = 2;

const hasDied = ({ status }) => status === "crash" || status === "timeout";

class Lane {
  // A hang stops both APIs, but only from the moment that the browser tries to tidy up after it.
  static hungAt = null;

  constructor({ title, language, opening, numbers }, bundle, timeout) {
    Object.assign(this, { title, language, opening, numbers, bundle, timeout });
    this.replies = [];
    this.deathsInARow = 0;
    this.givenUp = "";
    this.wasLeft = true; // idle or hidden since its last job, which may have cost it its context
  }

  get isDone() {
    return Boolean(this.facts.missing || this.givenUp) || this.replies.length === this.numbers.length;
  }

  get deaths() {
    return this.replies.filter(hasDied).length;
  }

  async open() {
    try {
      this.channel = await connect(this.opening);
      this.facts = this.channel.facts;
    } catch (error) {
      this.facts = { language: this.language, library: this.opening.library, missing: error.message };
    }
  }

  close() {
    this.channel?.close();
    this.channel = null;
  }

  // A job is blamed for a death only if nothing else can be: not a context lost while idle, and not an earlier hang.
  async step() {
    const mustAsk = this.wasLeft;
    this.wasLeft = document.hidden;
    if (mustAsk && !(await this.answers(this.channel)) && !(await this.reopen())) return;
    const job = this.bundle.job(this.numbers[this.replies.length]);
    const followsAHang = Lane.hungAt !== null;
    let reply = await this.attempt(job);
    // There is no second try without such a reason, as Chromium bars a page from the GPU after its second crash.
    if (hasDied(reply) && (followsAHang || this.wasLeft)) {
      if (await this.reopen()) reply = await this.attempt(job);
      else if (followsAHang) return;
    }
    this.replies.push(reply);
    this.deathsInARow = hasDied(reply) ? this.deathsInARow + 1 : 0;
    if (this.isDone) return; // as it also is if it could not be reopened
    if (this.deathsInARow === MOST_DEATHS_IN_A_ROW) this.givenUp = "its context kept being lost";
    else if (hasDied(reply)) await this.reopen();
  }

  async attempt(job) {
    const began = performance.now();
    const reply = await runWithin(this.timeout, this.channel, job);
    if (reply.status === "timeout") Lane.hungAt = performance.now();
    else if (reply.status === "ok" && began - Lane.hungAt > HANG_SHOWS_WITHIN) Lane.hungAt = null;
    return reply;
  }

  answers(channel) {
    const isAlive = channel.isAlive().catch(() => false);
    return within(Math.max(this.timeout, LEAST_PATIENCE_SECONDS), isAlive, () => false);
  }

  async reopen() {
    this.close();
    const deadline = performance.now() + OPEN_SECONDS * 1000;
    for (const pause of REOPEN_PAUSES) {
      if (performance.now() > deadline) break;
      await sleep(pause);
      const channel = await connect(this.opening).catch(() => null);
      // A browser may come back on a software driver, whose answers are not this device's.
      const isSame = JSON.stringify(channel?.facts) === JSON.stringify(this.facts);
      if (isSame && (await this.answers(channel))) {
        this.channel = channel;
        return true;
      }
      channel?.close();
    }
    this.givenUp = "the browser would not give it back after a crash or a hang";
    return false;
  }
}
