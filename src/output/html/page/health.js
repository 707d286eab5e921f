// What was recorded, and how much of it could be decoded.
/* exported showHealth */
"use strict";

/** @param {string} term @param {string} value */
function definition(term, value, className = "") {
  return make("div", className, make("dt", "", term), make("dd", "", value));
}

/** Code without symbols that has less than this share is no reason for a warning. */
const NOTABLE_SHARE = 0.01;

function showFigures() {
  const { instructions, branches, threads } = report.summary;
  const counts = Object.entries({ instructions, branches, functions: report.functionCount, threads });
  const figures = counts.flatMap(([term, count]) => {
    if (count === null) return [];
    const noun = count === 1 ? term.replace(/(?<=h)es$|s$/, "") : term;
    return Object.assign(definition(noun, count < 1e6 ? exact(count) : brief(count)), { title: exact(count) });
  });
  const times = [definition("start to end", duration(report.activity.span)), definition("traced", duration(root.time))];
  byId("figures").append(...(report.timed && instructions > 0 ? times : []), ...figures);
}

function showNotes() {
  const { instructions, inAllCode } = report.summary;
  const [options, notes] = [selectingOptions(), byId("notes")];
  const isByCode = report.summary.branches === null;
  if (options) {
    const share = ` That is ${percent(instructions, inAllCode)} of the ${counted(inAllCode, "instruction")} that all code ran there.`;
    notes.append(make("li", "", "The page has only what ", make("code", "", options), " selected.", isByCode ? share : ""));
  }
  if (report.timed && instructions > 0) {
    const lacks = `${isByCode ? "in other code, " : ""}off the CPU, in untraced code or in gaps`;
    notes.append(make("li", "", `Traced time is summed over all CPUs. It leaves out the time that a thread spent ${lacks}.`));
  }
}

/** Losses that have the same remedy share one item, which has it once. */
function lossItems() {
  /** @type {Map<string, string[]>} */
  const byRemedy = new Map();
  for (const loss of report.losses) {
    const remedy = loss.split("; ").at(-1) ?? "";
    byRemedy.set(remedy, [...(byRemedy.get(remedy) ?? []), loss]);
  }
  return [...byRemedy].map(([remedy, losses]) => {
    if (losses.length === 1) return make("li", "", losses[0]);
    const causes = losses.map((loss) => make("li", "", loss.slice(0, -remedy.length - 2) || loss));
    return make("li", "", `For these ${losses.length}, ${remedy}:`, make("ul", "", ...causes));
  });
}

/** What ran without symbols, by remedy. */
function unnamedItems() {
  const files = report.files.filter(({ unnamed }) => unnamed > 0).sort((a, b) => b.unnamed - a.unnamed);
  return [...new Set(files.map(({ remedy }) => remedy))].map((remedy) => {
    const alike = files.filter((file) => file.remedy === remedy);
    const names = alike.map(({ name, unnamed }) => `${name} (${percent(unnamed, root.instructions)})`).join(", ");
    return make("li", "", `No symbol names some code of ${names}, so it goes by its file, or by that and an offset${remedy ? `; ${remedy}` : ""}`);
  });
}

function showVerdict() {
  const { errors, files, instructions, inAllCode } = report.summary;
  const lacking = files.filter((file) => file.status !== "found").length;
  const unverified = files.filter((file) => file.verified === false).length;
  const unnamed = report.files.reduce((sum, file) => sum + file.unnamed, 0);
  const flawed = errors > 0 || report.losses.length > 0 || instructions === 0;
  const lacksNames = unnamed > 0 && unnamed >= NOTABLE_SHARE * instructions;
  const verdict = /** @type {HTMLDetailsElement} */ (byId("verdict"));
  verdict.classList.toggle("flawed", flawed);
  verdict.classList.toggle("unnamed", lacksNames);
  verdict.open = flawed || unnamed > instructions / 2;
  const emptiness = errors > 0 && inAllCode === 0 ? "Nothing could be decoded" : selectingOptions() ? "Nothing was selected" : "No instructions";
  const flaw = instructions === 0 ? emptiness : errors > 0 ? counted(errors, "gap") : "Warnings";
  const subject = selectingOptions() ? "The selected part" : "The trace";
  const gaps = instructions > 0 ? "Counts leave out what ran in the gaps. After each, stacks restart or have unknown frames." : `${subject} has ${counted(errors, "gap")}.`;
  byId("verdict-word").textContent = flawed ? flaw : lacksNames ? "Symbols are missing" : "Complete";
  byId("verdict-text").textContent = [
    errors > 0 ? gaps : `${subject} has no gaps.`,
    lacking > 0 ? `Code is lacking for ${exact(lacking)} of the recording's ${counted(files.length, "file")}.` : "No file is missing.",
    unverified > 0 ? `No recorded build ID vouches for ${counted(unverified, "file")}.` : "",
    unnamed > 0 ? `Code without symbols ran ${percent(unnamed, instructions)} of the instructions.` : "",
  ].join(" ");
  byId("losses").append(...lossItems(), ...unnamedItems());
  for (const { path, status, verified } of files) {
    byId("files").append(definition(verified === false ? "unverified" : status, path, verified ? "" : "flawed"));
  }
}

function showHealth() {
  const { hardware, mode, events, command, host, arch, kernel, cpu, perf } = report.summary.recording;
  document.title = `${report.title} · unspool`;
  byId("title").textContent = report.title;
  byId("subtitle").textContent = [hardware, mode].filter(Boolean).join(" · ");
  const facts = {
    Recording: report.path,
    Command: command.join(" "),
    Events: events.join(", "),
    Host: [host, arch, kernel].filter(Boolean).join(", "),
    CPU: cpu,
    perf,
  };
  byId("facts").append(...Object.entries(facts).flatMap(([term, value]) => (value ? [definition(term, value)] : [])));
  showFigures();
  showNotes();
  showVerdict();
}
