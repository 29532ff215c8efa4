// Shows a reporter the progress of the jobs, and offers the results.

const element = (id) => document.getElementById(id);
const settings = JSON.parse(element("settings").textContent);
const SEND = "Save the results file, and send it to whoever gave you this page.";

const lanes = [];
const unsaved = new UnsavedRun(settings);
const beforeReload = unsaved.recall();
let browser;
let resume = null; // set while paused
let unpaused;
let repliesSaved = null; // how many there were at the last save

const replyCount = () => lanes.reduce((total, lane) => total + lane.replies.length, 0);
const isAllSaved = () => repliesSaved === replyCount();
const isAllDone = () => lanes.every((lane) => lane.isDone);

// A screen reader would repeat a text that is set again.
function setText(id, textContent, className) {
  if (element(id).textContent !== textContent) Object.assign(element(id), { textContent, className, hidden: !textContent });
}

function say(state, advice, tone = "") {
  setText("state", state, tone);
  setText("advice", advice, "quiet");
}

async function save() {
  const count = replyCount();
  download(await resultsText(settings, browser, lanes), settings.name);
  repliesSaved = count;
  if (isAllDone() || !beforeReload) unsaved.forget();
  draw();
}

function saveEarlier() {
  download(beforeReload, settings.name);
  element("save-earlier").textContent = "Saved the run from before the reload. Save it again";
}

// A run from before a reload gives way only to a whole one.
async function keepUnsaved() {
  const text = await resultsText(settings, browser, lanes);
  if (!isAllSaved() && (isAllDone() || !beforeReload)) unsaved.keep(text);
}

function noteOn(lane) {
  if (lane.facts.missing) return `Skipped, as ${lane.facts.missing}. The results say so.`;
  const deaths = lane.deaths ? `The driver crashed or hung on ${lane.deaths} of these, which the results record. ` : "";
  if (lane.givenUp) return `${deaths}Stopped early, as ${lane.givenUp}.`;
  if (!lane.channel && !lane.isDone) return "The driver crashed or hung. Waiting for it to come back…";
  return deaths;
}

function isSoftware({ fallback, renderer, vendor, architecture }) {
  return Boolean(fallback) || new RegExp(settings.software, "i").test(`${renderer} ${vendor} ${architecture}`);
}

function drawLane(lane, view) {
  const { missing } = lane.facts;
  const [done, total] = [lane.replies.length, lane.numbers.length];
  const note = noteOn(lane);
  view.querySelector("strong").textContent = lane.title;
  view.querySelector(".count").textContent = missing ? "not available" : `${done.toLocaleString()} of ${total.toLocaleString()}`;
  Object.assign(view.querySelector("progress"), { max: total, value: done, ariaLabel: lane.title });
  view.querySelector(".name").textContent = missing || lane.facts.has_context === false ? "" : deviceName(lane.facts);
  view.querySelector(".software").hidden = !isSoftware(lane.facts);
  Object.assign(view.querySelector(".note"), { textContent: note, hidden: !note });
}

// Green is for a run in which everything ran.
function sayHowItEnded() {
  const lacking = lanes.filter((lane) => lane.facts.missing);
  if (lacking.length === lanes.length) {
    say("This browser cannot run the tests", "Try another browser, or send the results file, which says why.", "warn");
  } else if (lanes.some((lane) => lane.givenUp)) {
    say("Stopped early", `The results are still useful. ${SEND}`, "warn");
  } else if (lanes.some((lane) => lane.deaths)) {
    say("Finished, with a crash or a hang", SEND, "warn");
  } else if (lacking.length) {
    say(`Finished, without ${lacking[0].title}`, SEND, "warn");
  } else {
    say("Finished", SEND, "good");
  }
}

function draw() {
  lanes.forEach((lane, i) => drawLane(lane, element("lanes").children[i]));
  element("about-software").hidden = !lanes.some((lane) => isSoftware(lane.facts));
  const isDone = isAllDone();
  if (isDone) sayHowItEnded();
  else if (resume) say("Paused", "You can go on, or save what has run so far.");
  else say("Running…", "Keep this page in view until it has finished. Reloading it starts the run again.");
  const canSave = isDone || Boolean(resume);
  Object.assign(element("pause"), { hidden: isDone, textContent: resume ? "Resume" : "Pause" });
  Object.assign(element("save"), {
    hidden: !canSave,
    textContent: isDone ? "Save results" : "Save partial results",
    className: isDone && !isAllSaved() ? "primary" : "",
  });
  if (!canSave) setText("saving", "", "");
  else if (isAllSaved()) setText("saving", `✓ Saved as ${settings.name}. Look for it among your downloads.`, "good");
  else setText("saving", "If you close or reload this page before you save, these results may be lost.", "quiet");
}

function leave() {
  for (const lane of lanes) lane.wasLeft = true;
}

function togglePause() {
  leave();
  if (resume) {
    resume();
    resume = null;
  } else {
    unpaused = new Promise((resolve) => (resume = resolve));
    keepUnsaved();
  }
  draw();
}

async function main() {
  Object.assign(element("save-earlier"), { hidden: !beforeReload, onclick: saveEarlier });
  if (!globalThis.CompressionStream) throw new Error("This browser is too old. One from 2023 or later will do.");
  say("Opening the graphics chip…", "This takes a moment.");
  const packed = fromBase64(element("jobs").textContent);
  const Kind = settings.has_library ? LibraryBundle : Bundle;
  const bundle = new Kind(new Uint8Array(await through([packed], new DecompressionStream("gzip"))));
  browser = await describeBrowser();
  for (const described of bundle.lanes) {
    const lane = new Lane(described, bundle, settings.timeout);
    await lane.open();
    lanes.push(lane);
    element("lanes").append(element("lane").content.cloneNode(true));
  }
  element("disclosed").textContent = JSON.stringify({ browser, devices: lanes.map((lane) => lane.facts) }, null, 2);
  element("save").onclick = () => save().catch((error) => say("The results could not be saved", error.message, "bad"));
  element("pause").onclick = togglePause;
  document.addEventListener("visibilitychange", leave);
  addEventListener("beforeunload", (event) => {
    if (replyCount() && !isAllSaved()) event.preventDefault();
  });
  const awake = navigator.wakeLock?.request("screen").catch(() => null);
  const drawing = setInterval(draw, 200);
  draw();
  // One API at a time, as they share a GPU process, and a crash in one would be blamed on both.
  for (const lane of lanes) {
    while (!lane.isDone) {
      await unpaused;
      await lane.step();
    }
    lane.close();
    await keepUnsaved();
  }
  clearInterval(drawing);
  draw();
  (await awake)?.release();
}

main().catch((error) => say("This page could not run", error.message, "bad"));
