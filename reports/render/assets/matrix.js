// The two tables with a column for each device and target, and the filters over them.

const filters = byId("filters");
const FILTERS = ["q", "on", "target", "kernel", "dtype", "outcome", "cause", "differ"];

const squeezed = (text) => text.toLowerCase().replace(/\s/g, "");

/** A test of whether a result has the words in its id or causes, or the query in its idiom's code. */
function searchFor(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return () => true;
  const withCode = new Set(index.idiomCode.filter(([, , code]) => squeezed(code).includes(squeezed(query)))
    .map(([name, language]) => `${name} ${language}`));
  const hasCode = (result) => withCode.has(`${kernelName(result.case)} ${result.device.language}`);
  if (withCode.size && /[^\w\s]/.test(query)) return hasCode; // taken as words, a - a would be found everywhere
  const causeText = new Map(findings.map((f) => [f, f.causes.map((name) => `${name} ${causeTitle(name)}`).join(" ").toLowerCase()]));
  const hasWord = (result, word) => result.case.id.toLowerCase().includes(word) || causeText.get(result.finding).includes(word);
  return (result) => words.every((word) => hasWord(result, word)) || hasCode(result);
}

/** The results that a view selects. Filters, cells and single cases all go through here. */
function select(wanted) {
  const fields = ["op", "kernel", "target", "dtype", "idiom", "subject"].filter((field) => wanted[field]);
  const deviceKey = wanted.device || wanted.on;
  const isFound = searchFor(wanted.q ?? "");
  const selected = [];
  for (const testCase of cases) {
    if (wanted.case && testCase.id !== wanted.case) continue;
    if (fields.some((field) => testCase[field] !== wanted[field])) continue;
    if (wanted.differ && !differingCases().has(testCase)) continue;
    for (const result of testCase.results) {
      const { finding } = result;
      if (deviceKey && result.device.key !== deviceKey) continue;
      if (wanted.outcome && (wanted.outcome === "flaky" ? !finding.flaky : finding.outcome !== wanted.outcome)) continue;
      if (wanted.cause && !finding.causes.includes(wanted.cause)) continue;
      if (isFound(result)) selected.push(result);
    }
  }
  return selected;
}

/** A column has no room for what drivers put in brackets, the bus that NVIDIA adds, or more of a browser than its release. */
const brief = (text) => text.replace(/^.*Profile\)|\(.*?\)|\/PCIe.*|^Headless|(?<=Chrom(e|ium) \d+)\..*/g, "").trim() || text;

function deviceHeading(device, attributes) {
  const name = `${brief(device.name)}${device.ordinal > 1 ? ` #${device.ordinal}` : ""}`;
  const lines = device.library ? [device.library.replace(":", ":\u200b"), name] : [name, device.apiName, brief(device.driver)];
  return el("th", { ...attributes, title: `${device.label}, ${device.driver}` },
    el("span", {}, lines[0]),
    lines.slice(1).map((line) => el("small", {}, unbroken(line))),
    el("small", {}, device.software ? "software" : "GPU"));
}

function tableHead(corner, shown) {
  const perDevice = [...groupBy(shown, (column) => column.device)];
  return [
    el("colgroup"),
    perDevice.map(([, own]) => el("colgroup", { span: own.length })),
    el("thead", {},
      el("tr", {},
        el("th", { scope: "col", rowspan: 2, class: "corner" }, corner),
        perDevice.map(([device, own]) => deviceHeading(device, { scope: "colgroup", colspan: own.length }))),
      el("tr", {}, shown.map((column) => el("th", { scope: "col" }, column.target)))),
  ];
}

/** A cell is a button, not a link: thousands of addresses take long to make, and one is enough. */
function cell(results) {
  const td = document.createElement("td");
  if (!results) return td;
  const outcome = worst(results);
  const having = results.filter((result) => result.finding.outcome === outcome).length;
  const button = document.createElement("button");
  button.className = outcome;
  button.tabIndex = -1;
  button.textContent = OUTCOMES[outcome].sign + (outcome === "pass" || outcome === "unsupported" ? "" : ` ${having}/${results.length}`);
  button.title = button.ariaLabel = `${outcome}: ${having} of ${count(results.length, "case")}`;
  td.append(button);
  return td;
}

/** `groups` are { title, rows }; a row is { heading, results, parameters }, where the last select its cases. */
function drawTable(container, corner, groups) {
  if (!groups.length) return container.replaceChildren(el("p", { class: "empty" }, "No case matches these filters."));
  const used = new Set();
  for (const { rows } of groups) for (const row of rows) for (const result of row.results) used.add(result.column);
  const shown = columns.filter((column) => used.has(column));
  const parametersOf = new Map();
  const tableRow = ({ heading, results, parameters }) => {
    const byColumn = groupBy(results, (result) => result.column);
    const tr = el("tr", {}, el("th", { scope: "row" }, heading), shown.map((column) => cell(byColumn.get(column))));
    parametersOf.set(tr, parameters);
    return tr;
  };
  const table = el("table", { class: "grid", style: `--columns:${shown.length}` }, tableHead(corner, shown),
    groups.map(({ title, rows }) => el("tbody", {},
      title && el("tr", { class: "group" }, el("th", { scope: "rowgroup", colspan: shown.length + 1 }, el("span", {}, title))),
      rows.map(tableRow))));
  table.addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    const td = target.parentElement;
    const column = shown[td.cellIndex - 1];
    openCell({ ...parametersOf.get(td.parentElement), device: column.device.key, in_target: column.target }, container.parentElement.id);
  });
  navigateByArrows(table);
  container.replaceChildren(table);
}

/** A table is one tab stop, and the arrow keys, Home and End move within it. */
function navigateByArrows(table) {
  let current = table.querySelector("button");
  current.tabIndex = 0;
  table.addEventListener("focusin", ({ target }) => {
    current.tabIndex = -1;
    current = target;
    current.tabIndex = 0;
  });
  table.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey) return;
    const td = current.parentElement;
    const inRow = [...td.parentElement.querySelectorAll("button")];
    const inColumn = [...table.querySelectorAll(`td:nth-child(${td.cellIndex + 1}) > button`)];
    const beside = (line, step) => line[line.indexOf(current) + step] ?? current;
    const next = {
      ArrowLeft: beside(inRow, -1),
      ArrowRight: beside(inRow, 1),
      ArrowUp: beside(inColumn, -1),
      ArrowDown: beside(inColumn, 1),
      Home: inRow[0],
      End: inRow.at(-1),
    }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}

function chosenFilters() {
  return Object.fromEntries([...new FormData(filters)].filter(([, value]) => value));
}

/** One row for the op, or one for each function where several share its case ids. */
function buildOpRows(op, opResults) {
  return [...groupBy(opResults, (result) => result.case.subject)].map(([subject, results]) => (subject
    ? { heading: `${op}: ${subject}`, results, parameters: { op, subject } }
    : { heading: op, results, parameters: { op } }));
}

let drawnFor;

function drawTables(chosen) {
  if (drawnFor === link(chosen)) return;
  drawnFor = link(chosen);
  const results = select(chosen);
  const byOp = groupBy(results, (result) => result.case.op);
  const rows = index.ops.filter((op) => byOp.has(op)).flatMap((op) => buildOpRows(op, byOp.get(op)));
  byId("shown").value = `${byOp.size} of ${count(index.ops.length, "op")}, ${count(results.length, "case")}`;
  drawTable(byId("matrix-table"), "Op", rows.length ? [{ rows }] : []);
  if (byId("idioms")) drawTable(byId("idiom-table"), "Idiom", idiomGroups(results));
}

function drawFilters() {
  const plain = (values) => distinct(values).sort().map((value) => [value, value]);
  const choices = {
    on: devices.map((device) => [device.key, device.label]),
    target: plain(columns.map((column) => column.target)),
    kernel: plain(cases.map((testCase) => testCase.kernel)),
    dtype: plain(cases.map((testCase) => testCase.dtype)),
    outcome: plain(findings.flatMap(({ outcome, flaky }) => (flaky ? [outcome, "flaky"] : outcome))),
    cause: rankCauses(causes.keys(), (name) => causes.get(name).length).map((name) => [name, causeTitle(name)]),
  };
  for (const [name, options] of Object.entries(choices)) {
    filters.elements[name].append(el("option", { value: "" }, "All"), ...options.map(([value, label]) => el("option", { value }, label)));
  }
  const seen = new Set(findings.map((finding) => finding.outcome));
  byId("legend").append(...Object.entries(OUTCOMES).filter(([outcome]) => seen.has(outcome))
    .map(([outcome, { meaning }]) => el("div", {}, el("dt", {}, badge(outcome)), el("dd", {}, meaning))));
}

/** An address may ask for what this report lacks. That matches nothing, and the form shows why. */
function setFilters(chosen) {
  const { q, differ } = filters.elements;
  if (q.value !== (chosen.q ?? "")) q.value = chosen.q ?? ""; // or the caret would jump
  differ.checked = Boolean(chosen.differ);
  differ.closest("label").hidden = devices.length < 2 && !differ.checked;
  for (const menu of filters.querySelectorAll("select")) {
    const value = chosen[menu.name] ?? "";
    if (![...menu.options].some((option) => option.value === value)) menu.append(el("option", { value }, `${value} (not in this report)`));
    menu.value = value;
  }
}
