// Instructions over time, in a lane for each CPU or thread, and the slowest calls below them.
/* exported ActivityChart */
"use strict";

const MARKED_FUNCTIONS = 5;
const MARK_PIXELS = 18;

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/** @param {number} value @param {number} count */
function clampIndex(value, count) {
  return Math.max(0, Math.min(count - 1, value));
}

/** The slowest call of each of the hottest functions, unless it is most of one that is already marked. */
function markedCalls() {
  /** @type {SlowCall[]} */
  const marked = [];
  for (const [call] of slowestCalls.values()) {
    /** @param {SlowCall} other */
    const overlap = (other) => Math.min(call.start + call.length, other.start + other.length) - Math.max(call.start, other.start);
    const repeats = marked.some((other) => other.tid === call.tid && overlap(other) >= 0.8 * Math.max(call.length, other.length));
    if (call.count > 1 && !repeats && marked.push(call) === MARKED_FUNCTIONS) break;
  }
  return marked;
}

function aboutActivity() {
  const { width, isSelected } = report.activity;
  const about = report.timed
    ? `Instructions per ${duration(width)}, in the colour of the busiest function. Drag to look closer.`
    : `${report.hasTimes ? "The trace shows no time passing here" : "The trace has no times"}, so instructions are the clock. Colour shows the busiest function.`;
  if (report.summary.instructions === 0) return "Where the gaps are.";
  return isSelected ? about : `${about} This chart is of all code, and not only the selected.`;
}

class ActivityChart {
  /** @param {Scope} scope @param {(call: SlowCall) => void} showCall */
  constructor(scope, showCall) {
    const groups = report.activity.groups.filter(({ isCharted }) => isCharted);
    this.groups = groups;
    this.scope = scope;
    this.showCall = showCall;
    /** @type {Lane[]} */
    this.lanes = [];
    /** @type {{ name: HTMLElement, chart: SVGElement, overlay: SVGElement }[]} */
    this.rows = [];
    this.omitted = 0;
    this.at = { lane: 0, column: 0 };
    /** @type {number | null} The column at which a span that is being chosen starts. */
    this.anchor = null;
    this.cursor = shape("rect", { class: "cursor", width: 1, height: 1 });
    byId("activity").hidden = groups.length === 0;
    if (groups.length === 0) return;
    byId("activity-about").textContent = aboutActivity();
    this.showGroup = offerChoice(byId("grouping"), groups.map(({ name }) => [name]), (index) => {
      ({ lanes: this.lanes, omitted: this.omitted } = groups[index]);
      this.draw();
    });
    byId("lanes").addEventListener("keydown", (event) => this.onKey(event));
    byId("lanes").addEventListener("pointerleave", () => this.rest());
    byId("lanes").addEventListener("blur", () => this.rest());
  }

  draw() {
    const peak = Math.max(1, ...this.lanes.map((lane) => Math.max(...lane.instructions)));
    this.rows = this.lanes.map((lane, index) => {
      const choose = () => this.scope.choose(this.scope.lane === lane ? undefined : lane, this.scope.asked);
      const [name, chart] = [button("lane-name", choose, lane.name), this.chart(lane, index, peak)];
      name.title = `Show only ${lane.name}`;
      return { name, chart, overlay: chart.appendChild(shape("g", {})) };
    });
    const calls = markedCalls();
    const marks = Object.assign(make("div", ""), { id: "marks" });
    const marked = calls.length ? [make("span", "lane-name quiet", "Slowest calls"), marks] : [];
    byId("lanes").style.setProperty("--lane-height", `${Math.max(18, Math.min(56, 100 / this.lanes.length))}px`);
    byId("lanes").replaceChildren(...this.rows.flatMap(({ name, chart }) => [name, chart]), this.axis(), ...marked);
    this.mark(marks, calls);
    this.showScope();
    this.rest();
  }

  /** @param {Lane} lane @param {number} index @param {number} peak */
  chart(lane, index, peak) {
    const { columns } = report.activity;
    const chart = shape("svg", { class: "lane", viewBox: `0 0 ${columns} 1`, preserveAspectRatio: "none" });
    chart.classList.toggle("timed", report.timed);
    lane.instructions.forEach((count, x) => {
      if (count === 0) return;
      const height = Math.max(0.05, (0.92 * count) / peak);
      const bar = shape("rect", { x, y: 1 - height, width: 1, height });
      const routine = functions[lane.routines[x]];
      if (routine) tint(bar, routine);
      else bar.classList.add("plain");
      chart.append(bar);
    });
    lane.gaps.forEach((count, x) => count && chart.append(shape("path", { class: "gap", d: `M${x + 0.5} 0v1` })));
    /** @param {PointerEvent} event */
    const point = (event) => {
      const box = chart.getBoundingClientRect();
      this.point(index, Math.floor(((event.clientX - box.left) / box.width) * columns));
    };
    chart.addEventListener("pointermove", point);
    chart.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      chart.setPointerCapture(event.pointerId);
      point(event);
      this.begin();
    });
    chart.addEventListener("pointerup", () => this.anchor !== null && this.narrow());
    chart.addEventListener("pointercancel", () => this.abandon());
    return chart;
  }

  /** Ticks at round numbers, as many as have room. */
  axis() {
    const span = report.activity.columns * report.activity.width;
    const least = Math.max(1, span / Math.max(2, byId("lanes").clientWidth / 130));
    const unit = 10 ** Math.floor(Math.log10(least));
    const step = unit * ([1, 2, 5].find((factor) => unit * factor >= least) ?? 10);
    const axis = make("div", "axis");
    for (let value = 0; value < span * 0.92; value += step) {
      const label = value === 0 ? "0" : report.timed ? duration(value) : brief(value);
      axis.appendChild(make("span", "", label)).style.left = `${(100 * value) / span}%`;
    }
    return axis;
  }

  /** Puts each call on the first line that has room for it. @param {HTMLElement} marks @param {SlowCall[]} calls */
  mark(marks, calls) {
    const [pixels, span] = [marks.clientWidth, report.activity.columns * report.activity.width];
    /** @type {{ line: number, left: number, right: number }[]} */
    const placed = [];
    for (const call of calls) {
      const [from, to] = [call.start, call.start + call.length].map((time) => clampIndex((time / span) * pixels, pixels - 3));
      const label = `${ownWord(call.routine)} ${duration(call.length)}`;
      const mark = marks.appendChild(tint(button("mark", () => this.showCall(call), label), call.routine));
      const length = Math.max(3, to - from);
      mark.title = `The slowest of ${exact(call.count)} calls of ${call.routine.name}. Their mean is ${duration(call.mean)}.`;
      mark.style.setProperty("--length", `${length}px`);
      // A label that fits on neither side of its bar goes above it.
      mark.classList.toggle("inside", from + mark.offsetWidth > pixels && from + length < mark.offsetWidth);
      const size = mark.offsetWidth;
      const isLeftward = from + size > pixels && from + length >= size;
      const left = isLeftward ? from + length - size : Math.max(0, Math.min(from, pixels - size));
      let line = 0;
      while (placed.some((other) => other.line === line && other.left < left + size + 8 && left < other.right + 8)) line++;
      placed.push({ line, left, right: left + size });
      mark.classList.toggle("leftward", isLeftward);
      Object.assign(mark.style, { left: `${left}px`, top: `${line * MARK_PIXELS}px`, maxWidth: `${pixels - left}px` });
      marks.style.height = `${(Math.max(...placed.map((other) => other.line)) + 1) * MARK_PIXELS}px`;
    }
  }

  /** From the anchor to the cursor. */
  chosenSpan() {
    const [{ width }, { column }] = [report.activity, this.at];
    const anchor = this.anchor ?? column;
    return { from: Math.min(anchor, column) * width, to: (Math.max(anchor, column) + 1) * width };
  }

  /** Brings the chosen lane into view. */
  followScope() {
    const index = this.groups.findIndex(({ lanes }) => lanes.some((lane) => lane === this.scope.lane));
    if (index >= 0 && this.groups[index].lanes !== this.lanes) this.showGroup?.(index);
    this.showScope();
  }

  /** Shades what is left out. */
  showScope() {
    const { columns, width } = report.activity;
    const span = this.anchor === null ? this.scope.shown : this.chosenSpan();
    const [from, to] = span ? [Math.max(0, span.from / width), Math.min(columns, span.to / width)] : [0, columns];
    /** @param {string} kind @param {number} x @param {number} end */
    const box = (kind, x, end) => shape("rect", { class: kind, x, width: Math.max(0, end - x), height: 1 });
    const hasChosenLane = this.lanes.some((lane) => lane === this.scope.lane);
    this.rows.forEach(({ name, overlay }, index) => {
      const isChosen = this.lanes[index] === this.scope.lane;
      name.ariaPressed = String(isChosen);
      if (hasChosenLane && !isChosen) overlay.replaceChildren(box("shade", 0, columns));
      else overlay.replaceChildren(...(span ? [box("shade", 0, from), box("shade", to, columns), box("chosen", from, to)] : []));
    });
  }

  begin() {
    if (!report.timed) return;
    this.anchor = this.at.column;
    this.showScope();
  }

  abandon() {
    this.anchor = null;
    this.showScope();
  }

  narrow() {
    const span = this.chosenSpan();
    this.anchor = null;
    if (report.timed) this.scope.choose(this.scope.lane, span);
  }

  rest() {
    this.cursor.remove();
    byId("activity-readout").textContent = [
      report.timed ? `Time counts from ${instant(BigInt(report.activity.start))}${report.inTicks ? "" : " s"}.` : "",
      this.lanes.some((lane) => lane.gaps.some(Boolean)) ? "Dashed lines mark gaps." : "",
      this.omitted ? `${counted(this.omitted, "quieter lane")} left out.` : "",
      report.timed ? "Arrows move, Space marks a start and Enter narrows." : "Point at a column, or use the arrow keys.",
    ].join(" ");
  }

  /** The threads of a CPU's column, or the CPUs of a thread's. @param {Lane} lane @param {number} column */
  partners(lane, column) {
    const index = report.activity.groups.findIndex(({ lanes }) => lanes.includes(lane));
    const others = report.activity.groups[1 - index]?.lanes ?? [];
    return (lane.partners[column] ?? []).map((number) => others[number].name).join(", ");
  }

  /** @param {number} laneIndex @param {number} columnIndex */
  point(laneIndex, columnIndex) {
    const { columns, width } = report.activity;
    const column = clampIndex(columnIndex, columns);
    this.at = { lane: clampIndex(laneIndex, this.lanes.length), column };
    this.cursor.setAttribute("x", String(column));
    this.rows[this.at.lane].chart.append(this.cursor);
    if (this.anchor !== null) this.showScope();
    const lane = this.lanes[this.at.lane];
    const { name, instructions, gaps, routines } = lane;
    const facts = [
      `at ${report.timed ? moment(column * width, width) : brief(column * width)}`,
      this.partners(lane, column),
      counted(instructions[column], "instruction"),
      gaps[column] > 0 && counted(gaps[column], "gap"),
      routines[column] >= 0 && `mostly ${labelWithin(functions[routines[column]], 48)}`,
    ];
    byId("activity-readout").replaceChildren(make("strong", "", name), facts.filter(Boolean).join(" · "));
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { lane, column } = this.at;
    const stride = event.shiftKey ? 10 : 1;
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowLeft: () => this.point(lane, column - stride),
      ArrowRight: () => this.point(lane, column + stride),
      ArrowUp: () => this.point(lane - 1, column),
      ArrowDown: () => this.point(lane + 1, column),
      Home: () => this.point(lane, 0),
      End: () => this.point(lane, Infinity),
      " ": () => this.begin(),
      Enter: () => this.narrow(),
      Escape: () => (this.anchor === null ? this.scope.choose(undefined, null) : this.abandon()),
    };
    const action = actions[event.key];
    if (!action || (event.target !== event.currentTarget && event.key !== "Escape")) return;
    event.preventDefault();
    action();
  }
}
