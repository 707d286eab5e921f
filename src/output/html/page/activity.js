// Instructions over time, in a lane for each CPU or thread.
/* exported ActivityChart */
"use strict";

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

class ActivityChart {
  constructor() {
    const { groups, width } = report.activity;
    /** @type {Lane[]} */
    this.lanes = [];
    /** @type {SVGElement[]} */
    this.charts = [];
    this.omitted = 0;
    this.at = { lane: 0, column: 0 };
    this.cursor = shape("rect", { class: "cursor", width: 1, height: 1 });
    this.format = report.timed ? duration : brief;
    byId("activity").hidden = groups.length === 0;
    if (groups.length === 0) return;
    byId("activity-about").textContent = report.timed
      ? `Instructions per ${duration(width)}, in the colour of the busiest function.`
      : "The trace has no times, so instructions are the clock. Colour shows the busiest function.";
    offerChoice(byId("grouping"), groups.map(({ name }) => [name]), (index) => {
      ({ lanes: this.lanes, omitted: this.omitted } = groups[index]);
      this.draw();
    });
    byId("lanes").addEventListener("keydown", (event) => this.onKey(event));
    byId("lanes").addEventListener("pointerleave", () => this.rest());
    byId("lanes").addEventListener("blur", () => this.rest());
  }

  draw() {
    const peak = Math.max(1, ...this.lanes.map((lane) => Math.max(...lane.instructions)));
    this.charts = this.lanes.map((lane, index) => this.chart(lane, index, peak));
    const rows = this.lanes.flatMap((lane, index) => [make("span", "lane-name", lane.name), this.charts[index]]);
    byId("lanes").style.setProperty("--lane-height", `${Math.max(18, Math.min(56, 120 / this.lanes.length))}px`);
    byId("lanes").replaceChildren(...rows, this.axis());
    this.rest();
  }

  /** @param {Lane} lane @param {number} index @param {number} peak */
  chart(lane, index, peak) {
    const { columns } = report.activity;
    const chart = shape("svg", { class: "lane", viewBox: `0 0 ${columns} 1`, preserveAspectRatio: "none" });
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
    chart.addEventListener("pointermove", (event) => {
      const box = chart.getBoundingClientRect();
      this.point(index, Math.floor(((event.clientX - box.left) / box.width) * columns));
    });
    return chart;
  }

  /** Ticks at round numbers, as many as have room. */
  axis() {
    const span = report.activity.columns * report.activity.width;
    const least = Math.max(1, span / Math.max(2, byId("lanes").clientWidth / 130));
    const unit = 10 ** Math.floor(Math.log10(least));
    const step = unit * ([1, 2, 5].find((factor) => unit * factor >= least) ?? 10);
    const axis = make("div", "axis");
    for (let value = 0; value < span * 0.95; value += step) {
      axis.appendChild(make("span", "", value ? this.format(value) : "0")).style.left = `${(100 * value) / span}%`;
    }
    return axis;
  }

  rest() {
    this.cursor.remove();
    byId("activity-readout").textContent = [
      report.timed ? `Time counts from ${report.activity.start}${report.inTicks ? "" : " s"}.` : "",
      this.lanes.some((lane) => lane.gaps.some(Boolean)) ? "Dashed lines mark gaps." : "",
      this.omitted ? `${counted(this.omitted, "quieter lane")} left out.` : "",
      "Point at a column, or use the arrow keys.",
    ].join(" ");
  }

  /** @param {number} laneIndex @param {number} columnIndex */
  point(laneIndex, columnIndex) {
    const { columns, width } = report.activity;
    const column = clampIndex(columnIndex, columns);
    this.at = { lane: clampIndex(laneIndex, this.lanes.length), column };
    this.cursor.setAttribute("x", String(column));
    this.charts[this.at.lane].append(this.cursor);
    const { name, instructions, gaps, routines } = this.lanes[this.at.lane];
    readOut("activity-readout", name, [
      `at ${this.format(column * width)}`,
      counted(instructions[column], "instruction"),
      gaps[column] > 0 && counted(gaps[column], "gap"),
      routines[column] >= 0 && `mostly ${functions[routines[column]].name}`,
    ]);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { lane, column } = this.at;
    const stride = event.shiftKey ? 10 : 1;
    /** @type {Record<string, [number, number] | undefined>} */
    const moves = {
      ArrowLeft: [lane, column - stride],
      ArrowRight: [lane, column + stride],
      ArrowUp: [lane - 1, column],
      ArrowDown: [lane + 1, column],
      Home: [lane, 0],
      End: [lane, Infinity],
    };
    const move = moves[event.key];
    if (!move) return;
    event.preventDefault();
    this.point(...move);
  }
}
