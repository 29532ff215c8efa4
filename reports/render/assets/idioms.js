// The rows of the table of idioms: each with its code, and the devices on which it works.

const IDIOMS = new Map([
  ["detect", "Detecting NaN"],
  ["make", "Making NaN"],
  ["apply", "Applying NaN to a result"],
  ["rewrite", "Other ways to write an op"],
]);

const codeByKernel = groupBy(index.idiomCode, ([name]) => name);

/** Where languages spell it alike, it is given once. */
function idiomCode(name, languages) {
  const spellings = (codeByKernel.get(name) ?? []).filter(([, language]) => languages.includes(language));
  const byCode = groupBy(spellings, ([, , code]) => code);
  return [...byCode].map(([code, [[, language]]]) =>
    el("code", { "data-language": byCode.size > 1 && language.toUpperCase() }, unbroken(code)));
}

/** The note counts every case of the code that is shown, whatever else the filters leave out. */
function idiomRow(results) {
  const { op, kernel, idiom } = results[0].case;
  const name = kernelName(results[0].case);
  const languages = devicesOf(results).map((device) => device.language);
  const siblings = casesByKernel.get(name);
  const counted = siblings.flatMap((testCase) => testCase.results).filter((result) => languages.includes(result.device.language));
  const byDevice = groupBy(counted, (result) => result.device);
  const outcomes = [...byDevice.values()].map(worst).filter((outcome) => outcome !== "unsupported");
  const works = outcomes.filter((outcome) => outcome === "pass").length;
  const died = outcomes.filter((outcome) => outcome === "timeout" || outcome === "crash").length;
  const note = [
    outcomes.length ? `works on ${works} of ${count(outcomes.length, "device")}` : "ran on no device",
    died > 0 && `, with no answer from ${died}`,
    siblings.some((testCase) => testCase.forbidden) && ", but the spec forbids it",
  ];
  const heading = [idiomCode(name, languages), el("small", {}, `${op}/`, el("wbr"), kernel, " · ", note)];
  return { heading, results, parameters: { op, in_kernel: kernel, idiom }, op, works };
}

function idiomGroups(results) {
  const byIdiom = groupBy(results.filter((result) => result.case.idiom), (result) => result.case.idiom);
  return distinct([...IDIOMS.keys(), ...byIdiom.keys()]).filter((idiom) => byIdiom.has(idiom)).map((idiom) => ({
    title: IDIOMS.get(idiom) ?? idiom,
    rows: [...groupBy(byIdiom.get(idiom), (result) => kernelName(result.case)).values()]
      .map(idiomRow).sort((a, b) => a.op.localeCompare(b.op) || b.works - a.works),
  }));
}
