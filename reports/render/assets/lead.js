// What the report opens with: the reader's own shaders or library, and what each device gives for plain expressions.

const KERNELS_UNFOLDED = 4;
const OPS_NAMED = 14;

// How a user's kernel did, and the outcome whose colours it takes.
const STATES = {
  wrong: { words: "✕ wrong", like: "fail" },
  died: { words: "◷ no answer", like: "timeout" },
  unproven: { words: "– unproven", like: "unsupported" },
  elsewhere: { words: "≠ wrong elsewhere", like: "diverges" },
  right: { words: "✓ right", like: "pass" },
};
const stateBadge = (state) => el("span", { class: `badge ${STATES[state].like}` }, STATES[state].words);

/** The values and source lines of the case that tells most about a kernel on one device. */
function tellingCase(on) {
  const [result] = select({ case: on.case, device: on.device });
  const place = el("div", { class: on.state === "wrong" ? "telling wrong" : "telling" });
  opData(result.case.op).then(({ recordOf, shaders }) => {
    const { causes: names } = result.finding;
    const title = names.length > 0 && el("p", {}, el("strong", {}, "Cause: "), names.map(causeTitle).join("; "));
    place.append(el("div", {}, caseEvidence(recordOf(result), shaders), title));
    scrollToMarks(place);
  });
  return place;
}

function kernelEntry({ name, answer, devices: tried }, position) {
  const onDevice = (on) => {
    const device = deviceByKey.get(on.device);
    return el("li", {}, stateBadge(on.state),
      el("a", { href: link({ case: on.case, device: on.device }) }, device.label),
      el("span", { class: "quiet" }, unbroken(device.driver), device.software && ", software"));
  };
  const isAlone = index.ownKernels.length === 1; // and then the headline is its answer
  return disclosure({ class: "kernel", open: isAlone || (position < KERNELS_UNFOLDED && answer.safe !== true) },
    [stateBadge(tried[0].state), el("strong", { class: "name" }, name)],
    () => [!isAlone && el("p", {}, answer.text), tellingCase(tried[0]), el("ul", { class: "others" }, tried.map(onDevice))]);
}

const ownKernels = () => index.ownKernels.length > 0 && el("div", { class: "list", id: "kernels" }, index.ownKernels.map(kernelEntry));

function libraryEntry(device) {
  const chip = (op) => el("li", {}, el("a", { href: link({ op, device: device.key }) }, op));
  const more = device.faultyOps.length - OPS_NAMED;
  return el("article", { class: "row library" },
    el("div", {}, el("h3", {}, device.library), el("p", { class: "quiet" }, unbroken(`${device.name}, ${device.driver}`)), tags(device)),
    el("div", {},
      el("p", {}, answerText(device.answers[device.library])),
      el("ul", { class: "chips" }, device.faultyOps.slice(0, OPS_NAMED).map(chip),
        more > 0 && el("li", {}, el("a", { href: link({ on: device.key, outcome: "fail" }) }, `and ${more} more`)))));
}

function plainCell(cell, device) {
  if (!cell) return el("td", { class: "quiet" }, "-");
  const differs = cell.agrees === false;
  return el("td", {}, el("a", { class: differs && "diverges", href: link({ case: cell.case, device: device.key }) },
    unbroken(cell.text), differs && el("sup", { role: "img", "aria-label": "differs from numpy" }, "*")));
}

function plainTable() {
  const { reports, rows, notes } = index.plainTable;
  if (!rows.length) return false;
  const shown = reports.map((position) => devices[position]);
  const words = rows.flatMap((row) => row.cells.flatMap((cell) => cell?.text.split(" ") ?? []));
  const longest = Math.max(...words.map((word) => word.length));
  const table = el("table", {},
    el("thead", {}, el("tr", {},
      el("th", { scope: "col" }, "Expression"),
      el("th", { scope: "col" }, "numpy"),
      shown.map((device) => deviceHeading(device, { scope: "col" })))),
    el("tbody", {}, rows.map(({ expression, expected, cells }) => el("tr", {},
      el("th", { scope: "row" }, expression),
      el("td", {}, expected),
      cells.map((cell, i) => plainCell(cell, shown[i]))))));
  return [
    el("h2", {}, "What plain expressions give", shown.length > 2 && ` on ${shown.length} devices`),
    el("div", { id: "plain", tabindex: 0, style: `--columns:${shown.length}; --longest:${longest}` }, table),
    el("p", { class: "note" }, ["* differs from numpy", ...notes].map((note) => [note, el("br")]), "Each value opens the f32 case that it comes from."),
  ];
}

const reasons = () => !index.ok && el("div", { class: "alert" },
  el("strong", {}, `${OUTCOMES.fail.sign} Needs attention`),
  el("ul", {}, index.reasons.map((reason) => el("li", {}, unbroken(reason)))));

function extent() {
  const sum = (valueOf) => devices.reduce((total, device) => total + valueOf(device), 0);
  const amounts = `${count(index.ops.length, "op")}, ${count(sum((d) => d.ran), "case")} and ${count(sum((d) => d.judged), "value")}`;
  return index.reference ? `${amounts}, judged against ${index.reference}.` : `${amounts}, which need only be finite.`;
}

function drawAnswer() {
  const { headline, portable } = index;
  const libraries = worstFirst(devices.filter((device) => device.library));
  const others = worstFirst(devices.filter((device) => !device.library));
  const libraryList = libraries.length > 0 && el("div", { class: "list", id: "libraries" }, libraries.map(libraryEntry));
  const isSurvey = libraries.length > 0 && others.length > 0; // of both, which only the table sets side by side
  const hasNative = cases.some((testCase) => testCase.kernel === "native");
  byId("answer").append(el("div", {},
    el("h1", { class: headline.safe !== null && (headline.safe ? "safe" : "unsafe") }, unbroken(headline.text)),
    devices.length > 0 && el("p", { class: "lede" }, extent()),
    ownKernels(),
    isSurvey ? [plainTable(), el("h2", {}, "Libraries"), libraryList, reasons()] : [libraryList, reasons(), plainTable()],
    others.length > 0 && [
      el("h2", {}, "Device by device"),
      portable !== headline.text && el("p", { id: "portable" }, portable),
      hasNative && el("p", { class: "lede" }, el("code", {}, "native"), " is a shader as people first write it."),
      deviceAnswers(others),
    ],
    index.notCovered.length > 0 && el("p", { class: "note" }, index.notCovered.join(" "))));
}
