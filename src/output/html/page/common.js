// The report's data, and helpers for numbers and elements. Text reaches the page as text nodes only.
/* exported functions, brief, duration, percent, counted, swatch, matches, offerChoice, readOut */
"use strict";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {TraceReport} */
const report = JSON.parse(byId("data").textContent ?? "");

/** @type {Routine[]} */
const functions = report.functions.map(([name, file, calls, instructions, totalInstructions, time, totalTime]) => {
  return { name, file, calls, instructions, totalInstructions, time, totalTime };
});

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const exact = new Intl.NumberFormat("en-US").format;
const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;
const brief = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;

/** @param {number} nanos */
function duration(nanos) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, nanos)) / 3));
  return `${threeDigits(nanos / 1000 ** power)} ${["ns", "µs", "ms", "s"][power]}`;
}

/** @param {number} part @param {number} whole */
function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return part > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @param {number} count @param {string} noun */
function counted(count, noun) {
  return `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;
}

const FILE_COLOURS = [
  { hue: 52, chroma: 0.115 },
  { hue: 240, chroma: 0.07 },
  { hue: 150, chroma: 0.08 },
  { hue: 345, chroma: 0.07 },
];
const KERNEL_COLOUR = { hue: 295, chroma: 0.08 };

/**
 * Gives an element the colour of a function.
 * @template {HTMLElement | SVGElement} Target
 * @param {Target} element
 * @param {Routine} routine
 */
function tint(element, routine) {
  let hash = 0x811c9dc5;
  for (let index = 0; index < routine.name.length; index++) {
    hash = Math.imul(hash ^ routine.name.charCodeAt(index), 0x01000193) >>> 0;
  }
  const { kernel } = report.files[routine.file];
  const { hue, chroma } = kernel ? KERNEL_COLOUR : FILE_COLOURS[routine.file % FILE_COLOURS.length];
  element.classList.add("tinted");
  element.style.setProperty("--hue", String(hue + (hash % 67) - 33));
  element.style.setProperty("--chroma", String(chroma));
  element.style.setProperty("--shade", ((hash >>> 24) / 255).toFixed(2));
  return element;
}

/** @param {Routine} routine */
function swatch(routine) {
  return tint(make("span", "swatch"), routine);
}

/** @param {Routine} routine @param {string} query In lower case. */
function matches(routine, query) {
  return routine.name.toLowerCase().includes(query);
}

/**
 * Fills `group` with buttons of which one is pressed, at first the first. Returns a way to press another.
 * @param {HTMLElement} group
 * @param {(Node | string)[][]} labels
 * @param {(index: number) => void} choose
 */
function offerChoice(group, labels, choose) {
  const buttons = labels.map((label) => make("button", "", ...label));
  /** @param {number} chosen */
  const press = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", String(index === chosen)));
    choose(chosen);
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => press(index)));
  group.replaceChildren(...buttons);
  press(0);
  return press;
}

/** @param {string} id @param {string} subject @param {(string | false)[]} facts */
function readOut(id, subject, facts) {
  byId(id).replaceChildren(make("strong", "", subject), facts.filter(Boolean).join(" · "));
}
