// The report's data, and helpers for numbers and elements. Text reaches the page as text nodes only.
/* exported functions, brief, duration, percent, counted, swatch, legend, matches, offerChoice, readOut */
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
  if (report.inTicks) return `${brief(nanos)} ticks`;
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
  { hue: 60, chroma: 0.115 },
  { hue: 240, chroma: 0.07 },
  { hue: 155, chroma: 0.08 },
  { hue: 350, chroma: 0.07 },
];
const KERNEL_COLOUR = { hue: 295, chroma: 0.08 };
const OTHER_COLOUR = { hue: 90, chroma: 0.02 };

/** The hottest files have a colour each, the kernel's share one, and so do the rest. */
const userFiles = report.files.filter(({ kernel }) => !kernel);
const fileColours = new Map(userFiles.map((file, rank) => [file, FILE_COLOURS[rank] ?? OTHER_COLOUR]));

/**
 * @template {HTMLElement | SVGElement} Target
 * @param {Target} element
 * @param {{ hue: number, chroma: number }} colour
 * @param {number} shade From 0 to 1.
 */
function paint(element, { hue, chroma }, shade) {
  element.classList.add("tinted");
  element.style.setProperty("--hue", String(hue));
  element.style.setProperty("--chroma", String(chroma));
  element.style.setProperty("--shade", shade.toFixed(2));
  return element;
}

/** Which colour stands for which file. */
function legend() {
  const keys = userFiles.slice(0, FILE_COLOURS.length).map(({ name }, rank) => ({ name, colour: FILE_COLOURS[rank] }));
  if (userFiles.length < report.files.length) keys.push({ name: "kernel", colour: KERNEL_COLOUR });
  if (userFiles.length > FILE_COLOURS.length) keys.push({ name: "other files", colour: OTHER_COLOUR });
  return keys.map(({ name, colour }) => make("span", "", paint(make("span", "swatch"), colour, 0.5), name));
}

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
  const { hue, chroma } = fileColours.get(report.files[routine.file]) ?? KERNEL_COLOUR;
  return paint(element, { hue: hue + (hash % 53) - 26, chroma }, (hash >>> 24) / 255);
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
