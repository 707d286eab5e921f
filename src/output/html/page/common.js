// The report's data, and helpers for numbers and elements. Text reaches the page as text nodes only.
/* exported brief, duration, moment, counted, unpack, button, shareBar, offerChoice */
"use strict";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {TraceReport} */
const report = JSON.parse(byId("data").textContent ?? "");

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

/** A point on the axis, to within `step`. @param {number} nanos @param {number} step */
function moment(nanos, step) {
  if (report.inTicks) return `${exact(nanos)} ticks`;
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, Math.abs(nanos))) / 3));
  const digits = Math.max(0, Math.min(3 * power, 3 * power + 1 - Math.floor(Math.log10(Math.max(1, step)))));
  return `${Number((nanos / 1000 ** power).toFixed(digits))} ${["ns", "µs", "ms", "s"][power]}`;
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

/** @param {string} text Numbers in the base64 VLQ of source maps. */
function unpack(text) {
  const numbers = [];
  let [value, scale] = [0, 1];
  for (const letter of text) {
    const digit = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/".indexOf(letter);
    value += (digit % 32) * scale;
    scale *= 32;
    if (digit >= 32) continue;
    numbers.push(value % 2 ? (1 - value) / 2 : value / 2);
    [value, scale] = [0, 1];
  }
  return numbers;
}

/** @param {string} className @param {() => void} action @param {...(Node | string)} children */
function button(className, action, ...children) {
  const element = make("button", className, ...children);
  element.addEventListener("click", action);
  return element;
}

/** A percentage on a bar. @param {number} part @param {number} whole */
function shareBar(part, whole) {
  const bar = make("span", "share", percent(part, whole));
  bar.style.setProperty("--share", `${(100 * part) / (whole || 1)}%`);
  return bar;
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
  group.hidden = labels.length < 2 && group.classList.contains("choice");
  press(0);
  return press;
}
