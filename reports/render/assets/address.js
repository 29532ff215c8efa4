// The address after # holds the whole view: the filters, the section and the open panel.

const PANEL_KEYS = ["case", "op", "subject", "device", "idiom", "in_target", "in_kernel", "nth"];
const OFF = ["off", "false", "no", "0"];

const pick = (view, keys) => Object.fromEntries(keys.filter((key) => view[key]).map((key) => [key, view[key]]));
const hasPanel = (view) => Boolean(view.case || view.op);
const hasFilters = (view) => FILTERS.some((name) => view[name]);

/** A section's name and a case's id are addresses by themselves. */
function viewOf(address) {
  let text = address.slice(1);
  if (!text.includes("=") && text !== "differ") text = `${text.includes("/") ? "case" : "at"}=${text}`;
  const given = Object.fromEntries(new URLSearchParams(text));
  if ("differ" in given) given.differ = OFF.includes(given.differ.toLowerCase()) ? "" : "on";
  if (!hasPanel(given)) given.on ||= given.device;
  const view = pick(given, [...FILTERS, "at", ...(hasPanel(given) ? PANEL_KEYS : [])]);
  if (hasFilters(view)) view.at ??= "matrix";
  return view;
}

const currentView = () => viewOf(location.hash);
const withoutPanel = (view) => pick(view, [...FILTERS, "at"]);

/** A single case is shown whatever the filters are. An op's panel shows the cases that they leave. */
function panelSelection(view) {
  if (view.case) return pick(view, ["case", "device"]);
  return { ...view, target: view.in_target ?? view.target, kernel: view.in_kernel ?? view.kernel };
}

// An entry of the history that has been shown is marked, and on a return the browser knows where it was scrolled to.
const SHOWN = "shown";

function go(view) {
  if (link(viewOf(link(view))) !== link(currentView())) history.pushState(SHOWN, "", link(view));
  showView();
}

/** For small steps, such as each letter of a search, that Back should not retrace. */
const amendAddress = (view) => history.replaceState(SHOWN, "", link(view));

function showView() {
  const view = currentView();
  const chosen = pick(view, FILTERS);
  setFilters(chosen);
  drawTables(chosen);
  for (const anchor of document.querySelectorAll("nav a")) anchor.href = link({ ...chosen, at: anchor.dataset.section });
  if (hasPanel(view)) showCases(panelSelection(view), Number(view.nth) || 0);
  else panel.close();
}

/** The keyboard's focus follows, so that Tab goes on from there. */
function moveToSection(id) {
  const section = [...document.querySelectorAll("section")].find((one) => one.id === id);
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}

function arrive() {
  moveToSection(currentView().at);
  history.replaceState(SHOWN, "");
}

/** A link brings its own filters, or else keeps the reader's. One that opens the panel leaves the page where it is. */
function follow(anchor) {
  const [from, to] = [currentView(), viewOf(anchor.hash)];
  const isWholeOp = to.op && !hasFilters(to); // which the reader's filters might hide
  const kept = hasFilters(to) || isWholeOp ? {} : pick(from, FILTERS);
  const at = hasPanel(to) ? anchor.closest("section")?.id ?? from.at : to.at;
  go({ ...kept, ...to, ...(at && { at }) });
  if (!hasPanel(to)) moveToSection(at);
}

const openCell = (selection, section) => go({ ...pick(currentView(), FILTERS), ...selection, at: section });
const closePanel = () => go(withoutPanel(currentView()));

function changeFilters(chosen) {
  amendAddress({ ...chosen, at: "matrix" });
  showView();
}

function rememberUnfolded(nth) {
  const view = currentView();
  if (hasPanel(view)) amendAddress({ ...view, nth });
}
