// Builds the sections, and connects the controls that they share.
"use strict";

showHealth();
const scope = new Scope(() => {
  activityChart.followScope();
  search();
  inspector.draw();
  byId("code-about").textContent = `How often each instruction of the hottest functions ran${isNarrowed ? ", in the whole page" : ""}.`;
});
const activityChart = new ActivityChart(scope, showCall);
const inspector = new Inspector(new CodePane(), showCall);
const flameGraph = new FlameGraph((routine) => inspector.show(routine));
const functionTable = new FunctionTable((routine) => inspector.open(routine));
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
/** @type {Routine[]} The functions that match, best first. */
let found = [];
/** The one that Enter last went to. */
let visited = -1;

/** @param {SlowCall} call */
function showCall(call) {
  scope.chooseCall(call);
  inspector.show(call.routine);
  flameGraph.reveal(call.routine);
  byId("lanes").focus({ preventScroll: true });
  byId("activity").scrollIntoView({ block: "nearest" });
}

/** Its share is the one that the table has under "With callees". @param {number} index */
function describeMatch(index) {
  const routine = found[index];
  byId("matches").textContent = routine
    ? `${percent(routine.totalInstructions, root.instructions)} in ${ownWord(routine)}, with callees · ` +
      `${index + 1} of ${exact(found.length)} · Enter goes ${visited < 0 ? "there" : "on"}`
    : `No function${isNarrowed ? " that ran in this part" : " of this page"} matches.`;
}

function search() {
  const query = searchBox.value.trim().toLowerCase();
  const ranked = (query ? functionsThatRan() : []).map((routine) => ({ routine, rank: matchRank(routine, query) }));
  ranked.sort((a, b) => b.rank - a.rank || b.routine.totalInstructions - a.routine.totalInstructions);
  found = ranked.filter(({ rank }) => rank > 0).map(({ routine }) => routine);
  visited = -1;
  byId("matches").hidden = query === "";
  byId("stacks-about").hidden = query !== "";
  describeMatch(0);
  flameGraph.search(query ? new Set(found) : null);
  functionTable.search(query);
}

searchBox.addEventListener("input", () => {
  search();
  if (found.length) inspector.show(found[0]);
});

searchBox.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || found.length === 0) return;
  visited = (event.shiftKey ? Math.max(0, visited) + found.length - 1 : visited + 1) % found.length;
  describeMatch(visited);
  inspector.show(found[visited]);
  byId(flameGraph.reveal(found[visited]) ? "stacks" : "inspector").scrollIntoView();
});

/** @param {KeyboardEvent} event */
function onKeyAnywhere(event) {
  if (event.key === "Escape" && searchBox.value !== "") {
    searchBox.value = "";
    search();
    event.stopPropagation();
  } else if (event.key === "/" && event.target !== searchBox && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    searchBox.focus({ preventScroll: true });
    searchBox.select();
  }
}
document.addEventListener("keydown", onKeyAnywhere, { capture: true });

/** A browser may deny a file its storage, and the scheme is then forgotten. @param {(storage: Storage) => void} use */
function withStorage(use) {
  try {
    use(localStorage);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}

withStorage((storage) => (document.documentElement.style.colorScheme = storage.getItem("unspool-scheme") ?? ""));
byId("scheme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
  withStorage((storage) => storage.setItem("unspool-scheme", style.colorScheme));
});

for (const link of document.querySelectorAll("nav a")) {
  if (link instanceof HTMLAnchorElement) link.hidden = byId(link.hash.slice(1)).hidden;
}

window.addEventListener("resize", () => {
  activityChart.draw();
  flameGraph.draw();
});
// The later sections may have brought a scroll bar.
activityChart.draw();
