// The report's data, and the one way that it gets onto the page.

/** An element. Strings become text nodes, so a stranger's text is never parsed as markup. */
function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const byId = (id) => document.getElementById(id);
const numberFormat = new Intl.NumberFormat("en");
const number = (n) => numberFormat.format(n);
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const distinct = (items) => [...new Set(items)];
const link = (parameters) => `#${new URLSearchParams(parameters)}`;

/** Text in which no number breaks across lines, as it would at the hyphen of 1e-38. */
const unbroken = (text) => text.split(/(-?\d[\w.,+-]{0,30}\w)/).map((part, i) => (i % 2 ? el("span", { class: "whole" }, part) : part));

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Fill a <details> when it is first opened, as most never are. */
function disclosure(attributes, summary, content) {
  const details = el("details", attributes, el("summary", {}, summary));
  const fill = () => {
    details.append(el("div", { class: "inside" }, content()));
    scrollToMarks(details);
  };
  if (attributes.open) fill();
  else details.addEventListener("toggle", fill, { once: true });
  return details;
}

// Each outcome has a sign of its own, so that nothing depends on colour.
const OUTCOMES = {
  pass: { sign: "✓", meaning: "no value that was judged differs from numpy, or from a case’s expect" },
  diverges: { sign: "≠", meaning: "differs from numpy, as the language allows, or as a library’s CPU back end does" },
  fail: { sign: "✕", meaning: "a portable kernel, a user’s or a library differs, or the device broke a rule" },
  unsupported: { sign: "–", meaning: "the device lacks a feature or limit, or a library lacks the op" },
  timeout: { sign: "◷", meaning: "the driver hung" },
  crash: { sign: "‼", meaning: "the driver died" },
};
const badge = (outcome) => el("span", { class: `badge ${outcome}` }, `${OUTCOMES[outcome].sign} ${outcome}`);

function unpack(block) {
  const bytes = Uint8Array.from(atob(block.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const index = await unpack(byId("index"));
const devices = index.devices;
const deviceByKey = new Map(devices.map((device) => [device.key, device]));
const kindOfCause = new Map(index.kindOfCause);
const causeTexts = new Map(Object.entries(index.causes));
const causeTitle = (name) => causeTexts.get(name)?.title ?? name;

const cases = index.cases.map(([id, op, kernel, target, dtype, scenario, idiom, forbidden, subject]) => ({
  id, op, kernel, target, dtype, scenario, idiom, forbidden,
  subject, // the user's function, where several share this id
  results: [], // one for each device that ran it
}));

// A case's results with the same outcome and the same wrong values share a `behaviour`.
const findings = index.findings.map(([outcome, causes, flaky, mistakes]) => ({
  outcome, causes, flaky,
  hasAnswer: !["unsupported", "timeout", "crash"].includes(outcome),
  behaviour: `${outcome} ${mistakes}`,
  // A cell that holds passes beside unsupported cases is a pass.
  rank: outcome === "unsupported" ? -1 : index.outcomes.indexOf(outcome),
}));

/** A column of the tables is one target of one device. */
const columns = [];
const causes = new Map(); // the results under each cause
for (const [position, device] of devices.entries()) {
  const own = new Map();
  device.position = position;
  device.causes = new Map();
  device.results = device.results.map(([caseNumber, findingNumber]) => {
    const testCase = cases[caseNumber];
    if (!own.has(testCase.target)) own.set(testCase.target, { device, target: testCase.target });
    const result = { case: testCase, finding: findings[findingNumber], device, column: own.get(testCase.target) };
    testCase.results.push(result);
    for (const name of result.finding.causes) {
      if (!causes.has(name)) causes.set(name, []);
      causes.get(name).push(result);
      device.causes.set(name, (device.causes.get(name) ?? 0) + 1);
    }
    return result;
  });
  columns.push(...[...own.keys()].sort().map((target) => own.get(target)));
}

/** Cause names, those about NaN first, and then the commonest. */
function rankCauses(names, sizeOf) {
  return [...names].sort((a, b) => kindOfCause.get(a) - kindOfCause.get(b) || sizeOf(b) - sizeOf(a));
}

const kernelName = ({ op, kernel }) => `${op}/${kernel}`;
const casesByKernel = groupBy(cases, kernelName);
const devicesOf = (results) => distinct(results.map((result) => result.device));

/** The devices that gave an answer for any op and kernel among these results. No other has a say. */
function devicesThatRan(results) {
  const siblings = distinct(results.map((result) => kernelName(result.case))).flatMap((name) => casesByKernel.get(name));
  const subjects = new Set(results.map((result) => result.case.subject));
  const ran = siblings.filter((testCase) => subjects.has(testCase.subject)).flatMap((testCase) => testCase.results).filter((result) => result.finding.hasAnswer);
  return devicesOf([...results, ...ran]);
}

const worst = (results) => results.reduce((a, b) => (b.finding.rank > a.finding.rank ? b : a)).finding.outcome;

let differing;

/** The cases on which devices differ. One that could not run a case has no say in it. */
function differingCases() {
  if (differing) return differing;
  differing = new Set();
  const ran = (testCase) => testCase.results.filter((result) => result.finding.outcome !== "unsupported");
  const acrossTargets = (c) => JSON.stringify([c.op, c.kernel, c.dtype, c.scenario, c.subject]);
  for (const siblings of groupBy(cases, acrossTargets).values()) {
    // WGSL and GLSL devices share no target, so between them only outcomes can be compared.
    const perDevice = [...groupBy(siblings.flatMap(ran), (result) => result.device).values()];
    const outcomesDiffer = distinct(perDevice.map(worst)).length > 1;
    for (const testCase of siblings) {
      const valuesDiffer = distinct(ran(testCase).map((result) => result.finding.behaviour)).length > 1;
      if (outcomesDiffer || valuesDiffer) differing.add(testCase);
    }
  }
  return differing;
}

const unpacked = new Map();

/** The values, shaders and commands of one op's results. */
function opData(op) {
  if (!unpacked.has(op)) unpacked.set(op, unpackOp(document.querySelectorAll(".op-data")[index.ops.indexOf(op)]));
  return unpacked.get(op);
}

async function unpackOp(block) {
  const { results, records, shaders, lines } = await unpack(block);
  const byCase = new Map(results.map(([device, id, record, passes, reruns]) => [`${device} ${id}`, { ...records[record], passes, reruns }]));
  return {
    shaders: shaders.map((numbers) => numbers.map((line) => lines[line]).join("\n")),
    recordOf: (result) => byCase.get(`${result.device.position} ${result.case.id}`),
  };
}
