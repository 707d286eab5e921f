// How a function is shown: its colour and its name.
/* exported swatch, legend, nameOf, labelWithin, ownWord, matchRank */
"use strict";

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

/**
 * The short name, whose arguments and then scopes give way where there is no room. The full one is its tooltip.
 * @param {Routine} routine
 */
function nameOf(routine) {
  const { name, short, scope, inlined } = routine;
  const word = ownWord(routine);
  const parts = Object.entries({ scope: short.slice(0, scope), own: word, rest: short.slice(scope + word.length) });
  const spans = parts.filter(([, text]) => text).map(([part, text]) => make("span", `name-${part}`, text));
  const element = make("span", inlined ? "name inlined" : "name", ...spans);
  element.title = inlined ? `${name} (inlined)` : name;
  return element;
}

/** The short name, with as many of its scopes as fit. @param {Routine} routine @param {number} characters */
function labelWithin({ short, scope }, characters) {
  if (short.length <= characters) return short;
  const room = Math.max(0, scope - (characters - (short.length - scope)));
  let depth = 0;
  for (let index = 0; index < scope; index++) {
    depth += Number("<(".includes(short[index])) - Number(">)".includes(short[index]));
    if (depth === 0 && index + 2 >= room && short.startsWith("::", index)) return short.slice(index + 2);
  }
  return short.slice(scope);
}

/** Its name without scopes and arguments. @param {Routine} routine */
function ownWord({ short, scope }) {
  const rest = short.slice(scope);
  return /^operator(\(\)|[^(]*)|^.[^<([]*/.exec(rest)?.[0] ?? rest;
}

/** A name without its template arguments. @param {string} name */
function withoutArguments(name) {
  let depth = 0;
  return name.replace(/[<>]|[^<>]+/g, (piece) => {
    depth = Math.max(0, depth + Number(piece === "<") - Number(piece === ">"));
    return depth === 0 && piece !== ">" ? piece : "";
  });
}

/**
 * How well a function fits a search: 0 not at all, and then anywhere in its name, in its own word, or as that word.
 * @param {Routine} routine
 * @param {string} query In lower case.
 */
function matchRank(routine, query) {
  const forms = [routine.name, routine.short, ...(query.includes("::") ? [withoutArguments(routine.name)] : [])];
  if (!forms.some((form) => form.toLowerCase().includes(query))) return 0;
  const word = ownWord(routine).toLowerCase();
  return word === query ? 3 : word.includes(query) ? 2 : 1;
}
