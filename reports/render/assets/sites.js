// A user's own source, with the places marked where something happened.

function markedLine(text, number, sites) {
  const [site] = sites;
  const start = site ? site.column - 1 : text.length;
  const end = site ? start + site.text.split("\n")[0].length : text.length;
  return [
    el("div", { class: site ? "line marked" : "line" },
      el("span", { class: "number" }, String(number)),
      el("code", {}, unbroken(text.slice(0, start)), site && el("mark", {}, unbroken(text.slice(start, end))), unbroken(text.slice(end)))),
    sites.map((one) => el("p", { class: "account" }, unbroken(one.account))),
  ];
}

/** One listing for each function, with that of the first site first. */
function siteListings({ sites, fixes }, shaders) {
  const listings = [...groupBy(sites, (site) => `${site.file} ${site.listing}`).values()].map((group) => {
    const { file, listing, listing_line: first } = group[0];
    const lines = shaders[listing].split("\n").map((text, i) => markedLine(text, first + i, group.filter((site) => site.line === first + i)));
    const marked = distinct(group.map((site) => site.line)).sort((a, b) => a - b);
    return el("figure", { class: "listing" },
      el("figcaption", {}, `${file}, ${marked.length > 1 ? "lines" : "line"} ${marked.join(" and ")}`),
      el("div", { class: "lines", tabindex: 0 }, lines));
  });
  return [listings, fixes.map((fix) => el("p", { class: "fix" }, unbroken(fix)))];
}

/** A long function opens at its first mark. */
function scrollToMarks(root) {
  for (const lines of root.querySelectorAll(".listing .lines")) {
    const mark = lines.querySelector(".marked");
    if (mark) lines.scrollTop = mark.offsetTop - lines.clientHeight / 3;
  }
}
