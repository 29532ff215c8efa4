// What is drawn once: each device's answers, baseline changes, causes and devices.

const MAX_CARDS = 4; // more devices than this get a row each
const CAUSES_ON_CARD = 5;

const isUnsafe = (device) => Object.values(device.answers).some((answer) => answer.safe === false);
const worstFirst = (some) => [...some].sort((a, b) => isUnsafe(b) - isUnsafe(a));

const answerFacts = (device) => facts(Object.entries(device.answers).map(([kernel, answer]) => [el("code", {}, kernel), answerText(answer)]));

function tags(device) {
  const { shard, suites } = device.scope;
  const notAGpu = device.language ? "software, not a GPU" : "not known to be a GPU";
  const kind = device.software ? notAGpu : "GPU";
  const labels = [
    device.language.toUpperCase(),
    device.isAbsent ? "not in this browser" : kind,
    device.api === "opengl" && "desktop GL, not a browser",
    !device.complete && "incomplete",
    device.olderShaders > 0 && `${count(device.olderShaders, "case")} with another release’s shaders`,
    !suites.length && "selected cases only",
    shard && `shard ${shard[0]} of ${shard[1]}`,
  ];
  return el("ul", { class: "tags" }, labels.filter(Boolean).map((label) => el("li", {}, label)));
}

function answerText({ safe, text }) {
  if (safe === null) return el("span", {}, text);
  const [verdict, ...rest] = text.split(":");
  const outcome = safe ? "pass" : verdict === "no answer" ? "timeout" : "fail";
  return el("span", {}, el("strong", { class: `verdict ${outcome}` }, `${OUTCOMES[outcome].sign} ${verdict}`), ":", rest.join(":"));
}

const facts = (pairs) => el("dl", { class: "facts" }, pairs.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));

function outcomeBar(device) {
  const groups = groupBy(device.results, (result) => result.finding.outcome);
  const present = Object.keys(OUTCOMES).filter((outcome) => groups.has(outcome));
  const size = (outcome) => groups.get(outcome).length;
  return el("div", { class: "tally" },
    el("div", { class: "meter", "aria-hidden": "true" },
      present.map((outcome) => el("i", { class: outcome, style: `flex-grow:${size(outcome)}` }))),
    el("p", {}, present.map((outcome) =>
      el("a", { href: link({ on: device.key, outcome }) }, `${OUTCOMES[outcome].sign} ${number(size(outcome))} ${outcome}`))));
}

function deviceCauses(device, limit) {
  const names = rankCauses(device.causes.keys(), (name) => device.causes.get(name));
  const item = (name) => el("li", {},
    el("a", { href: link({ on: device.key, cause: name }) }, causeTitle(name)),
    el("span", {}, count(device.causes.get(name), "case")));
  return el("ul", { class: "ranked" }, names.slice(0, limit).map(item),
    names.length > limit && el("li", {}, el("a", { href: "#causes", class: "quiet" }, `and ${count(names.length - limit, "more cause")}`)));
}

const ownCases = (device) => el("ul", { class: "own", tabindex: 0 }, device.ownCases.map((line) => el("li", {}, line)));

function deviceCard(device) {
  return el("article", { class: "card" },
    el("h3", {}, unbroken(device.label)),
    el("p", { class: "quiet" }, unbroken(device.driver)),
    tags(device),
    answerFacts(device),
    outcomeBar(device),
    device.ownCases.length > 0 && [el("h4", {}, "Your cases"), ownCases(device)],
    device.causes.size > 0 && [el("h4", {}, "Causes"), deviceCauses(device, CAUSES_ON_CARD)]);
}

function deviceRow(device) {
  return el("article", { class: "row" },
    el("div", {}, el("h3", {}, unbroken(device.label)), el("p", { class: "quiet" }, unbroken(device.driver)), tags(device)),
    answerFacts(device),
    device.causes.size > 0 && deviceCauses(device, 2));
}

function deviceAnswers(some) {
  if (some.length <= MAX_CARDS) return el("div", { class: "cards" }, some.map(deviceCard));
  return el("div", { class: "list" }, some.map(deviceRow));
}

function changeGroup(device, { kind, note, changes }) {
  const name = (id) => (kind === "missing" ? id : el("a", { href: link({ case: id, device: device.key }) }, id));
  return disclosure({ open: changes.length <= 10 },
    [el("strong", {}, kind), el("span", { class: "quiet grow" }, note), el("span", { class: "figure" }, count(changes.length, "case"))],
    () => el("ul", { class: "changes" },
      changes.map(([id, summary]) => el("li", {}, el("code", {}, name(id)), el("span", {}, summary.replaceAll(" -> ", " → "))))));
}

function drawChanges() {
  const compared = devices.filter((device) => device.baseline);
  for (const device of compared) {
    const { tally, context, groups } = device.baseline;
    byId("changes").append(
      el("h3", {}, `${device.label}: ${tally}`),
      el("p", { class: "quiet" }, context.join("; ").replaceAll(" -> ", " → ")),
      groups.length ? el("div", { class: "list" }, groups.map((group) => changeGroup(device, group))) : "");
  }
  if (!compared.length) dropSection("changes");
}

function causeFacts(name) {
  const cause = causeTexts.get(name);
  if (!cause) return name === "unexplained" && el("p", {}, "No known cause reproduces these values.");
  const pairs = [["WGSL", cause.wgsl], ["GLSL ES", cause.glsl], ["Way around", cause.workaround]];
  return [el("p", {}, prose(cause.explanation)), facts(pairs.filter(([, text]) => text).map(([term, text]) => [term, prose(text)]))];
}

/** Text in which `backticks` mark code. */
const prose = (text) => text.split("`").map((part, i) => (i % 2 ? el("code", {}, part) : part));

function causeEntry(name) {
  const results = causes.get(name);
  const share = ` on ${devicesOf(results).length} of ${count(devicesThatRan(results).length, "device")}`;
  const chips = (groups, labelOf, parametersOf) => el("ul", { class: "chips" }, [...groups].map(([key, group]) =>
    el("li", {}, el("a", { href: link({ cause: name, ...parametersOf(key) }) }, labelOf(key), el("small", {}, number(group.length))))));
  return disclosure({},
    [
      el("strong", {}, causeTitle(name)),
      el("code", { class: "quiet grow" }, causeTitle(name) !== name && name),
      el("span", { class: "figure" }, count(results.length, "case"), devices.length > 1 && share),
    ],
    () => [
      causeFacts(name),
      el("h4", {}, "Devices"),
      chips(groupBy(results, (result) => result.device), (device) => device.label, (device) => ({ on: device.key })),
      el("h4", {}, "Ops"),
      chips(groupBy(results, (result) => result.case.op), (op) => op, (op) => ({ op })),
    ]);
}

function drawCauses() {
  if (!causes.size) return dropSection("causes");
  const names = rankCauses(causes.keys(), (name) => causes.get(name).length);
  for (const [kind, group] of groupBy(names, (name) => kindOfCause.get(name))) {
    byId("causes").append(el("h3", {}, index.causeKinds[kind]), el("div", { class: "list" }, group.map(causeEntry)));
  }
}

function deviceEntry(device) {
  return disclosure({}, [el("strong", {}, device.label), el("span", { class: "quiet grow" }, device.driver)], () => [
    device.caveats.length > 0 && el("p", {}, device.caveats.join(" ")),
    outcomeBar(device),
    device.ownCases.length > 0 && ownCases(device),
    facts([
      ["id", el("code", {}, device.id)],
      ["features", device.features.join(", ") || "none"],
      ...Object.entries(device.details),
      ...Object.entries(device.limits).map(([name, limit]) => [name, number(limit)]),
      ["nanproof", device.nanproof],
    ]),
  ]);
}

function drawDevices() {
  byId("devices").append(el("div", { class: "list" }, devices.map(deviceEntry)));
}

function dropSection(id) {
  byId(id).remove();
  document.querySelector(`nav a[data-section="${id}"]`).remove();
}
