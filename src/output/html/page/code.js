// The hottest functions, instruction by instruction.
/* exported showCode */
"use strict";

/** @param {Annotation["rows"][number]} row @param {number} peak */
function codeRow(row, peak) {
  if (row.kind === "instruction") {
    const count = make("td", "count", row.count ? exact(row.count) : "");
    count.style.setProperty("--share", `${(100 * row.count) / peak}%`);
    const text = make("td", "", row.text, make("span", "branch", row.branch && `   ${row.branch}`));
    return make("tr", row.count ? "" : "cold", count, make("td", "place", row.address), text);
  }
  const place = row.kind === "source" ? row.place : "";
  return make("tr", row.kind, make("td", ""), make("td", "place", place), make("td", "", row.text));
}

/** @param {Annotation} annotation */
function showListing({ rows }) {
  const counts = rows.map((row) => (row.kind === "instruction" ? row.count : 0));
  const peak = Math.max(1, ...counts);
  const head = make("tr", "", ...["Count", "Address", "Instruction"].map((title) => make("th", "", title)));
  const body = rows.map((row) => codeRow(row, peak));
  const listing = byId("listing");
  listing.replaceChildren(make("table", "", make("thead", "", head), make("tbody", "", ...body)));
  listing.scrollTop = (body[counts.indexOf(peak)]?.offsetTop ?? 0) - listing.clientHeight / 2;
}

/** Returns how to show each function that is annotated. */
function showCode() {
  const routines = report.annotations.map(({ routine }) => functions[routine]);
  /** @type {Map<Routine, () => void>} */
  const annotated = new Map();
  byId("code").hidden = routines.length === 0;
  if (routines.length === 0) return annotated;
  /** @param {Routine} routine */
  const label = (routine) => {
    const name = make("span", "name", routine.name);
    const hasNamesake = routines.some((other) => other !== routine && other.name === routine.name);
    if (hasNamesake) name.append(make("small", "", report.files[routine.file].name));
    return [swatch(routine), name, make("span", "quiet", percent(routine.instructions, report.stacks[0][2]))];
  };
  const press = offerChoice(byId("annotated"), routines.map(label), (index) => showListing(report.annotations[index]));
  // Code without symbols is often the hottest, and seldom what the reader came for.
  press(Math.max(0, routines.findIndex(({ calls }) => calls !== null)));
  routines.forEach((routine, index) => annotated.set(routine, () => press(index)));
  return annotated;
}
