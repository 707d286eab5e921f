// Builds the sections, and connects the controls that they share.
"use strict";

showHealth();
const activityChart = new ActivityChart();
const flameGraph = new FlameGraph();
const functionTable = new FunctionTable(showCode());
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));

searchBox.addEventListener("input", () => {
  const query = searchBox.value.trim().toLowerCase();
  flameGraph.search(query);
  functionTable.search(query);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === searchBox || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  searchBox.focus({ preventScroll: true });
  searchBox.select();
});

byId("scheme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

window.addEventListener("resize", () => {
  activityChart.draw();
  flameGraph.draw();
});
