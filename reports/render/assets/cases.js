// The panel that shows single cases: values with their bits, the cause, the shader and commands.

const panel = byId("panel");

function copyable(text, className) {
  const code = el("pre", { tabindex: 0 }, text);
  const button = el("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code); // where the clipboard is closed to pages, the keyboard can copy this
    button.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => null) ?? "Selected";
  });
  return el("div", { class: `copyable ${className}` }, code, button);
}

function valuesTable({ examples, reference }) {
  const operands = distinct(examples.flatMap((example) => Object.keys(example.inputs)));
  const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : "");
  const value = (role, name, text, bits) => el("td", { class: text.length > 20 ? `${role} long` : role, "data-name": name },
    el("span", {}, unbroken(text)), el("small", {}, bits));
  return el("div", { class: "values", tabindex: 0 }, el("table", {},
    el("thead", {}, el("tr", {}, [...operands, reference, "device", "at"].filter(Boolean).map((name) => el("th", { scope: "col" }, name)))),
    el("tbody", {}, examples.map(({ at, inputs, expected, actual, bits }) => el("tr", {},
      operands.map((name) => value("operand", name, own(inputs, name), own(bits, name))),
      reference && value("expected", reference, expected, bits.expected),
      value("actual", "device", actual, bits.actual),
      el("td", { class: "at", "data-name": "at" }, `[${at.join(", ")}]`))))));
}

function valuesNote({ checked, judged, wrong, reference, examples, mistakes }) {
  if (!checked) return false;
  const kinds = mistakes.map(([name, n]) => `${number(n)} ${name}`);
  let tally = "No value was judged.";
  if (judged && !reference) tally = `${wrong ? number(wrong) : "None"} of ${count(judged, "value")} ${wrong > 1 ? "are" : "is"} NaN or Inf.`;
  else if (wrong) tally = `${number(wrong)} of ${count(checked, "value")} differ from ${reference}${kinds.length ? `: ${kinds.join(", ")}` : ""}.`;
  else if (judged) tally = `${count(judged, "value")} judged, and none differs from ${reference}.`;
  return el("p", {}, tally, examples.length > 0 && examples.length < (wrong || checked) && " Some of them:");
}

const RERUN_TITLES = {
  "rerun": "Run it again",
  "rerun here": "Run it again, in this machine’s browser",
  "rerun there": "Make a page that runs it again on their device",
};

function reruns(record) {
  const commands = Object.entries(record.reruns);
  if (!commands.length) return el("p", {}, "The command that runs this again is left out, as it would disclose an absolute path.");
  return commands.map(([label, command]) => [el("h4", {}, RERUN_TITLES[label]), copyable(command, "command")]);
}

const plainValue = ({ expression, expected, actual, agrees }) => el("p", {},
  el("code", {}, expression), " is ", el("strong", {}, unbroken(actual)), agrees ? " here." : ` here, and ${expected} in numpy.`);

/** What came out, and where in the user's source it came from. */
function caseEvidence(record, shaders) {
  return [
    siteListings(record, shaders),
    valuesNote(record),
    record.examples.length > 0 && valuesTable(record),
    record.detail && el("pre", { class: "detail", tabindex: 0 }, unbroken(record.detail)),
    record.elsewhere.length > 0 && [
      el("h4", {}, "It is right here, but"),
      el("pre", { class: "detail", tabindex: 0 }, unbroken(record.elsewhere.join("\n"))),
    ],
  ];
}

function caseBody(result, record, shaders) {
  const { case: testCase, device, finding } = result;
  const others = testCase.results.filter((other) => other !== result);
  const address = (on) => link({ case: testCase.id, device: on.key });
  const withKernel = (kernel) => link({ case: [testCase.op, kernel, testCase.target, testCase.dtype, testCase.scenario].join("/"), device: device.key });
  return [
    finding.flaky && el("p", {}, "The result varied when the case was run again. This is the worse one."),
    testCase.forbidden && el("p", {}, "The spec forbids this kernel, whatever this device makes of it."),
    !finding.hasAnswer && el("p", {}, `No value came back: ${OUTCOMES[finding.outcome].meaning}.`),
    record.notes.map((note) => el("p", {}, el("strong", {}, note))),
    record.plainValues.map(plainValue),
    caseEvidence(record, shaders),
    finding.causes.map((name) => [el("h4", {}, `Cause: ${causeTitle(name)}`), causeFacts(name)]),
    record.worksHere.length > 0 && [
      el("h4", {}, "Works here"),
      el("ul", { class: "chips" }, record.worksHere.map((kernel) => el("li", {}, el("a", { href: withKernel(kernel) }, kernel)))),
      record.snippet && copyable(record.snippet, "command"),
    ],
    reruns(record),
    record.hasOlderShader && el("p", {}, "This ran with the shader of the nanproof that made the page. That shader has since changed, so none is shown."),
    record.passes.map((shader, pass) => [
      el("h4", {}, record.passes.length > 1 ? `Shader ${pass + 1} of ${record.passes.length}` : "Shader"),
      copyable(shaders[shader], "shader"),
    ]),
    others.length > 0 && [
      el("h4", {}, "On other devices"),
      el("ul", { class: "others" }, others.map((other) =>
        el("li", {}, badge(other.finding.outcome), el("a", { href: address(other.device) }, other.device.label)))),
    ],
    el("p", {}, el("a", { class: "permalink", href: address(device) }, "Link to this case")),
  ];
}

function caseEntry(result, { recordOf, shaders }, open, nameDevice) {
  const record = recordOf(result);
  return disclosure({ open, class: result.finding.outcome === "pass" ? "case" : "case wrong" },
    [
      badge(result.finding.outcome),
      el("span", { class: "grow" }, el("code", {}, result.case.id),
        result.case.subject && el("small", {}, result.case.subject), nameDevice && el("small", {}, result.device.label)),
      result.finding.flaky && el("strong", {}, "flaky"),
      record.judged < record.checked && el("span", { class: "figure" }, `${number(record.checked - record.judged)} not judged`),
      record.wrong > 0 && el("span", { class: "figure" }, `${number(record.wrong)} of ${number(record.checked)}`),
    ],
    () => caseBody(result, record, shaders));
}

/** The `nth` of the cases is unfolded. */
async function showCases(selection, nth) {
  const address = location.hash;
  const results = select(selection).sort((a, b) => b.finding.rank - a.finding.rank);
  const ops = distinct(results.map((result) => result.case.op));
  const data = new Map(await Promise.all(ops.map(async (op) => [op, await opData(op)])));
  if (address !== location.hash) return; // the reader has moved on
  const on = devicesOf(results);
  byId("panel-title").textContent = selection.case ?? selection.op;
  byId("panel-subtitle").textContent = [
    on.length === 1 ? `${on[0].label}${on[0].software ? ", software" : ""}` : count(on.length, "device"),
    selection.target,
    count(results.length, "case"),
  ].filter(Boolean).join(" · ");
  const entries = results.map((result, i) => caseEntry(result, data.get(result.case.op), i === nth, on.length > 1));
  for (const [i, entry] of entries.entries()) entry.firstChild.addEventListener("click", () => entry.open || rememberUnfolded(i));
  byId("panel-body").replaceChildren(results.length
    ? el("div", { class: "list" }, entries)
    : el("p", { class: "empty" }, "This report has no such case."));
  if (!panel.open) panel.showModal();
  byId("panel-body").scrollTop = 0;
  scrollToMarks(panel);
  entries[nth]?.firstChild.focus();
  if (nth) entries[nth]?.scrollIntoView();
}
