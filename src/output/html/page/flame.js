// The flame graph, with callers above their callees.
/* exported FlameGraph */
"use strict";

/**
 * @typedef {object} Frame
 * @property {Routine | undefined} routine The root has none.
 * @property {Frame | undefined} parent
 * @property {Frame[]} children
 * @property {number} depth
 * @property {number} instructions
 * @property {number} time
 * @property {number} calls
 */

const ROW_PIXELS = 22;
const NARROWEST_PIXELS = 2;
const NARROWEST_LABEL_PIXELS = 30;

/** Returns the root. */
function unpackFrames() {
  /** @type {Frame[]} */
  const stack = [];
  for (const [depth, routine, instructions, time, calls] of report.stacks) {
    const parent = stack[depth - 1];
    stack[depth] = { routine: functions[routine], parent, children: [], depth, instructions, time, calls };
    parent?.children.push(stack[depth]);
  }
  return stack[0];
}

class FlameGraph {
  constructor() {
    this.root = unpackFrames();
    this.zoomed = this.root;
    this.current = this.root;
    this.query = "";
    /** @type {"instructions" | "time"} */
    this.weight = "instructions";
    /** @type {Map<Frame, HTMLElement>} Those that are drawn. */
    this.elements = new Map();
    byId("legend").append(...(report.files.length > 1 ? legend() : []));
    byId("weight").hidden = this.root.time === 0;
    offerChoice(byId("weight"), [["Instructions"], ["Time"]], (index) => {
      this.weight = index === 0 ? "instructions" : "time";
      this.draw();
    });
    const { count, share, depth } = report.pruned;
    byId("pruned").hidden = count === 0 && depth === null;
    byId("pruned").textContent =
      `To keep the page small, ${counted(count, "stack")} of at most ${threeDigits(100 * share)}% each are left out. ` +
      `Their callers still include them.${depth === null ? "" : ` Stacks keep only their ${depth} outermost callers.`}`;
    byId("flame").addEventListener("keydown", (event) => this.onKey(event));
    byId("flame").addEventListener("pointerleave", () => this.describe(this.current));
    byId("reset").addEventListener("click", () => {
      this.zoom(this.root);
      byId("flame").focus();
    });
  }

  /** @param {string} query */
  search(query) {
    this.query = query;
    this.draw();
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.current = frame;
    this.draw();
  }

  draw() {
    const pixels = byId("flame").clientWidth;
    const whole = this.zoomed[this.weight] || 1;
    this.elements.clear();
    for (let outer = this.zoomed.parent; outer; outer = outer.parent) this.place(outer, 0, 1, pixels);
    this.place(this.zoomed, 0, 1, pixels);
    const pending = [{ frame: this.zoomed, left: 0 }];
    let deepest = 0;
    for (let next = pending.pop(); next; next = pending.pop()) {
      let { left } = next;
      deepest = Math.max(deepest, next.frame.depth);
      for (const frame of next.frame.children.sort((a, b) => b[this.weight] - a[this.weight])) {
        const width = frame[this.weight] / whole;
        if (width * pixels < NARROWEST_PIXELS) break;
        this.place(frame, left, width, pixels);
        pending.push({ frame, left });
        left += width;
      }
    }
    const frames = byId("frames");
    frames.replaceChildren();
    this.elements.forEach((element) => frames.append(element));
    frames.style.height = `${(deepest + 1) * ROW_PIXELS}px`;
    frames.classList.toggle("searching", this.query !== "");
    byId("reset").hidden = this.zoomed === this.root;
    byId("matches").textContent = this.query && `${percent(this.matchedWeight(), this.root[this.weight])} in matching functions`;
    this.select(this.elements.has(this.current) ? this.current : this.zoomed);
  }

  /** @param {Frame} frame @param {number} left @param {number} width Both as shares of `pixels`. @param {number} pixels */
  place(frame, left, width, pixels) {
    const { routine, depth } = frame;
    const name = routine?.name ?? "all";
    const element = make("div", "frame", width * pixels < NARROWEST_LABEL_PIXELS ? "" : name);
    if (routine) tint(element, routine);
    element.classList.toggle("outer", !routine || depth < this.zoomed.depth);
    element.classList.toggle("match", this.query !== "" && !!routine && matches(routine, this.query));
    Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * ROW_PIXELS}px` });
    element.id = `frame-${this.elements.size}`;
    element.role = "treeitem";
    element.ariaLevel = String(depth + 1);
    element.ariaLabel = `${name}, ${percent(frame[this.weight], this.root[this.weight])}`;
    element.addEventListener("click", () => this.zoom(frame));
    element.addEventListener("pointermove", () => this.describe(frame));
    this.elements.set(frame, element);
  }

  /** A match under a match counts once. */
  matchedWeight() {
    const pending = [this.root];
    let sum = 0;
    for (let frame = pending.pop(); frame; frame = pending.pop()) {
      if (frame.routine && matches(frame.routine, this.query)) sum += frame[this.weight];
      else pending.push(...frame.children);
    }
    return sum;
  }

  /** @param {Frame} frame One that is drawn. */
  select(frame) {
    const element = /** @type {HTMLElement} */ (this.elements.get(frame));
    this.elements.get(this.current)?.classList.remove("current");
    this.current = frame;
    element.classList.add("current");
    byId("flame").setAttribute("aria-activedescendant", element.id);
    this.describe(frame);
  }

  /** @param {Frame} frame */
  describe({ routine, instructions, time, calls }) {
    readOut("flame-readout", routine?.name ?? "all", [
      `${counted(instructions, "instruction")} (${percent(instructions, this.root.instructions)})`,
      this.root.time > 0 && `${duration(time)} (${percent(time, this.root.time)})`,
      calls > 0 && counted(calls, "call"),
      !!routine && report.files[routine.file].name,
    ]);
  }

  /** The next frame that is drawn in the current row. @param {number} direction */
  beside(direction) {
    const row = [...this.elements].filter(([frame]) => frame.depth === this.current.depth);
    row.sort(([, a], [, b]) => parseFloat(a.style.left) - parseFloat(b.style.left));
    return row[row.findIndex(([frame]) => frame === this.current) + direction]?.[0];
  }

  /** @param {Frame | undefined} frame */
  moveTo(frame) {
    if (frame && this.elements.has(frame)) this.select(frame);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowUp: () => this.moveTo(this.current.parent),
      ArrowDown: () => this.moveTo(this.current.children.find((child) => this.elements.has(child))),
      ArrowLeft: () => this.moveTo(this.beside(-1)),
      ArrowRight: () => this.moveTo(this.beside(1)),
      Enter: () => this.zoom(this.current),
      Escape: () => this.zoom(this.root),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    this.elements.get(this.current)?.scrollIntoView({ block: "nearest" });
  }
}
