// The hottest functions, instruction by instruction.
/* exported CodePane */
"use strict";

/** @param {Annotation["rows"][number]} row @param {number} peak */
function codeRow(row, peak) {
  if (row.kind === "instruction") {
    const count = make("td", "count", row.count ? exact(row.count) : "");
    count.style.setProperty("--share", `${(100 * row.count) / peak}%`);
    const text = make("td", "", row.text, make("span", "branch", row.branch && `   ${row.branch}`));
    text.title = row.inlined.map((number) => `inlined ${functions[number].short}`).join("\n");
    return make("tr", row.count ? "" : "cold", count, make("td", "place", row.address), text);
  }
  const place = row.kind === "source" ? row.place : "";
  return make("tr", row.kind, make("td", ""), Object.assign(make("td", "place", place), { title: place }), make("td", "", row.text));
}

/** How often each row ran as code of a function. @param {Annotation} annotation @param {Routine} routine */
function countsOf({ routine: host, rows }, routine) {
  /** @param {number[]} inlined */
  const isOwn = (inlined) => functions[host] === routine || inlined.some((number) => functions[number] === routine);
  return rows.map((row) => (row.kind === "instruction" && isOwn(row.inlined) ? row.count : 0));
}

/** @param {number[]} numbers */
function sumOf(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}

class CodePane {
  constructor() {
    const { annotations, summary } = report;
    const routines = annotations.map(({ routine }) => functions[routine]);
    byId("code").hidden = routines.length === 0;
    if (routines.length === 0) return;
    /** @param {Routine} routine @param {number} index */
    const label = (routine, index) => {
      const hasNamesake = routines.some((other) => other.file !== routine.file && other.name === routine.name);
      const file = hasNamesake ? make("small", "", report.files[routine.file].name) : "";
      return [swatch(routine), nameOf(routine), file, make("span", "quiet", percent(annotations[index].instructions, summary.instructions))];
    };
    this.press = offerChoice(byId("annotated"), routines.map(label), (index) => this.list(annotations[index], routines[index]));
    this.press(routines.indexOf(firstFunction()));
  }

  /** The listing of a function or, for an inlined one, that in which it ran most. @param {Routine} routine */
  homeOf(routine) {
    const sums = report.annotations.map((annotation) => sumOf(countsOf(annotation, routine)));
    return sums.some(Boolean) ? report.annotations[sums.indexOf(Math.max(...sums))] : undefined;
  }

  /** @param {Routine} routine */
  open(routine) {
    const home = this.homeOf(routine);
    if (!home) return;
    this.press?.(report.annotations.indexOf(home));
    this.list(home, routine);
    byId("listing").focus({ preventScroll: true });
    byId("code").scrollIntoView();
  }

  /** @param {Annotation} annotation @param {Routine} routine Its function, or one that is inlined there. */
  list(annotation, routine) {
    const host = functions[annotation.routine];
    const [counts, peak] = [countsOf(annotation, routine), Math.max(1, ...countsOf(annotation, host))];
    const head = make("tr", "", ...["Count", "Address", "Instruction"].map((title) => make("th", "", title)));
    const body = annotation.rows.map((row) => codeRow(row, peak));
    body.forEach((row, index) => row.classList.toggle("chosen", routine !== host && counts[index] > 0));
    byId("code-title").textContent = host.name;
    byId("code-facts").textContent =
      `In ${report.files[host.file].name}. ` +
      (routine === host ? "" : `The ${counted(sumOf(counts), "instruction")} that ran as the inlined ${routine.short} are marked.`);
    const listing = byId("listing");
    listing.replaceChildren(make("table", "", make("thead", "", head), make("tbody", "", ...body)));
    listing.scrollTop = (body[counts.indexOf(Math.max(...counts))]?.offsetTop ?? 0) - listing.clientHeight / 2;
  }
}
