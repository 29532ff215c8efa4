// Draws the page, and turns what the reader does into a change of address.

document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  follow(anchor);
});
addEventListener("hashchange", () => {
  showView();
  if (history.state !== SHOWN) arrive();
});

filters.addEventListener("input", () => changeFilters(chosenFilters()));
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("reset", (event) => {
  event.preventDefault();
  go({ at: "matrix" });
});

// The panel's `close` event comes a frame late, and could undo a reopening.
panel.addEventListener("cancel", closePanel); // Escape
panel.addEventListener("submit", closePanel); // the Close button
panel.addEventListener("click", ({ target }) => {
  if (target === panel) closePanel(); // the backdrop
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || panel.open || event.target.matches("input, select")) return;
  event.preventDefault();
  filters.elements.q.focus();
});

drawAnswer();
drawChanges();
drawCauses();
drawFilters();
drawDevices();
if (!cases.some((testCase) => testCase.idiom)) dropSection("idioms");
showView();
document.querySelector("main").hidden = false;
arrive();
