// The flame graph, with callers above their callees.
/* exported FlameGraph */
"use strict";

const ROW_PIXELS = 22;
const NARROWEST_PIXELS = 2;
const NARROWEST_LABEL_PIXELS = 30;
const LETTER_PIXELS = 7.3;

class FlameGraph {
  /** @param {(routine: Routine) => void} inspect Called with the function that the reader zooms in on. */
  constructor(inspect) {
    this.inspect = inspect;
    this.zoomed = root;
    this.current = root;
    /** @type {Set<Routine | undefined> | null} What a search has found. */
    this.found = null;
    /** @type {Map<Frame, Frame>} The heaviest match at or below each frame that has one. */
    this.leads = new Map();
    /** @type {"instructions" | "time"} */
    this.weight = "instructions";
    /** @type {Map<Frame, HTMLElement>} Those that are drawn. */
    this.elements = new Map();
    byId("stacks").hidden = byId("functions").hidden = root.instructions === 0;
    byId("legend").append(...(report.files.length > 1 ? legend() : []));
    offerChoice(byId("weight"), root.time ? [["Instructions"], ["Time"]] : [["Instructions"]], (index) => {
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
      this.zoom(root);
      byId("flame").focus();
    });
  }

  /** It is also called when the figures have changed. @param {Set<Routine> | null} found */
  search(found) {
    this.found = found;
    this.leads.clear();
    const matching = allFrames.filter(({ routine, instructions }) => routine && instructions > 0 && found?.has(routine));
    for (const match of matching.sort((a, b) => b.instructions - a.instructions)) {
      for (let /** @type {Frame | undefined} */ frame = match; frame && !this.leads.has(frame); frame = frame.parent) {
        this.leads.set(frame, match);
      }
    }
    while (this.zoomed.parent && this.zoomed.instructions === 0) this.zoomed = this.zoomed.parent;
    this.draw();
  }

  /** Zooms in on the heaviest frame of a function, and returns whether it has any. @param {Routine} routine */
  reveal(routine) {
    const own = allFrames.filter((frame) => frame.routine === routine && frame.instructions > 0);
    this.zoom(own.reduce((heaviest, frame) => (frame[this.weight] > heaviest[this.weight] ? frame : heaviest), own[0] ?? root));
    return own.length > 0;
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.current = frame;
    this.draw();
    // Two callers stay in sight, and the rest of the room goes to the callees.
    byId("flame").scrollTop = (frame.depth - 2) * ROW_PIXELS;
  }

  /** @param {Frame} frame */
  choose(frame) {
    this.zoom(frame);
    if (frame.routine) this.inspect(frame.routine);
    byId("flame").scrollIntoView({ block: "nearest" });
  }

  draw() {
    const pixels = byId("flame").clientWidth;
    const whole = this.zoomed[this.weight] || 1;
    this.elements.clear();
    for (let outer = this.zoomed.parent; outer; outer = outer.parent) this.place(outer, 0, 1, pixels);
    this.place(this.zoomed, 0, 1, pixels);
    const pending = [{ frame: this.zoomed, left: 0 }];
    /** @type {Map<string, HTMLElement>} By row and place. */
    const slivers = new Map();
    let deepest = 0;
    for (let next = pending.pop(); next; next = pending.pop()) {
      let { left } = next;
      deepest = Math.max(deepest, next.frame.depth);
      for (const frame of next.frame.children.sort((a, b) => b[this.weight] - a[this.weight])) {
        const width = frame[this.weight] / whole;
        const [match, spot] = [this.leads.get(frame), `${frame.depth} ${Math.floor((left * pixels) / 3)}`];
        if (width * pixels >= NARROWEST_PIXELS) {
          this.place(frame, left, width, pixels);
          pending.push({ frame, left });
        } else if (match && !slivers.has(spot)) {
          slivers.set(spot, this.sliver(match, left, frame.depth));
          deepest = Math.max(deepest, frame.depth);
        }
        left += width;
      }
    }
    const frames = byId("frames");
    frames.replaceChildren();
    this.elements.forEach((element) => frames.append(element));
    slivers.forEach((element) => frames.append(element));
    frames.style.height = `${(deepest + 1) * ROW_PIXELS}px`;
    frames.classList.toggle("searching", this.found !== null);
    byId("reset").hidden = this.zoomed === root;
    this.select(this.elements.has(this.current) ? this.current : this.zoomed);
  }

  /** @param {Frame} frame @param {number} left @param {number} width Both as shares of `pixels`. @param {number} pixels */
  place(frame, left, width, pixels) {
    const { routine, depth } = frame;
    const name = routine?.name ?? "all";
    const label = routine ? labelWithin(routine, (width * pixels - 8) / LETTER_PIXELS) : name;
    const element = make("div", routine?.inlined ? "frame inlined" : "frame", width * pixels < NARROWEST_LABEL_PIXELS ? "" : label);
    if (routine) tint(element, routine).title = name;
    element.classList.toggle("outer", !routine || depth < this.zoomed.depth);
    element.classList.toggle("match", this.found?.has(routine) ?? false);
    Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * ROW_PIXELS}px` });
    element.id = `frame-${this.elements.size}`;
    element.role = "treeitem";
    element.ariaLevel = String(depth + 1);
    element.ariaLabel = `${routine?.short ?? name}, ${percent(frame[this.weight], root[this.weight])}`;
    element.addEventListener("click", () => this.choose(frame));
    element.addEventListener("pointermove", () => this.describe(frame));
    this.elements.set(frame, element);
  }

  /** Stands for a match in frames that are too narrow to draw. @param {Frame} match @param {number} left @param {number} depth */
  sliver(match, left, depth) {
    const element = make("div", "sliver");
    Object.assign(element.style, { left: `min(${100 * left}%, 100% - 3px)`, top: `${depth * ROW_PIXELS}px` });
    element.addEventListener("click", () => this.choose(match));
    element.addEventListener("pointermove", () => this.describe(match));
    return element;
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
    const facts = [
      `${counted(instructions, "instruction")} (${percent(instructions, root.instructions)})`,
      root.time > 0 && `${duration(time)} (${percent(time, root.time)})`,
      calls > 0 && counted(calls, "call"),
      routine && `${routine.inlined ? "inlined in " : ""}${report.files[routine.file].name}`,
    ];
    const subject = make("strong", "", routine ? ownWord(routine) : "all");
    byId("flame-readout").replaceChildren(subject, facts.filter(Boolean).join(" · "));
    byId("flame-name").textContent = routine && routine.name !== ownWord(routine) ? routine.name : "";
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
      Enter: () => this.choose(this.current),
      Escape: () => this.zoom(root),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    this.elements.get(this.current)?.scrollIntoView({ block: "nearest" });
  }
}
