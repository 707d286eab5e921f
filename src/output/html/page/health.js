// What was recorded, and how much of it could be decoded.
/* exported showHealth */
"use strict";

/** @param {string} term @param {string} value */
function definition(term, value, className = "") {
  return make("div", className, make("dt", "", term), make("dd", "", value));
}

function showFigures() {
  const { instructions, branches, threads } = report.summary;
  const counts = Object.entries({ instructions, branches, functions: report.functionCount, threads });
  const figures = counts.map(([term, count]) => {
    const figure = definition(count === 1 ? term.replace(/e?s$/, "") : term, count < 1e6 ? exact(count) : brief(count));
    figure.title = exact(count);
    return figure;
  });
  if (report.timed) figures.unshift(definition("start to end", duration(report.activity.span)));
  byId("figures").append(...figures);
}

function showVerdict() {
  const { errors, files, instructions } = report.summary;
  const lacking = files.filter((file) => file.status !== "found").length;
  const unverified = files.filter((file) => file.verified === false).length;
  const flawed = errors > 0 || report.losses.length > 0 || instructions === 0;
  const verdict = /** @type {HTMLDetailsElement} */ (byId("verdict"));
  verdict.classList.toggle("flawed", flawed);
  verdict.open = flawed;
  const flaw = instructions === 0 ? "Nothing ran" : errors > 0 ? counted(errors, "gap") : "Warnings";
  byId("verdict-word").textContent = flawed ? flaw : "Complete";
  byId("verdict-text").textContent = [
    errors > 0 ? "Counts leave out what ran in the gaps, and stacks restart after each." : "The trace has no gaps.",
    lacking > 0 ? `Code is lacking for ${exact(lacking)} of ${counted(files.length, "file")}.` : "No file is missing.",
    unverified > 0 ? `No recorded build ID vouches for ${counted(unverified, "file")}.` : "",
    report.filtered ? "Options selected a part of the recording." : "",
  ].join(" ");
  byId("losses").append(...report.losses.map((loss) => make("li", "", loss)));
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
  showVerdict();
}
