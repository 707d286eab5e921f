// One function: its full name, its callers and callees over all its stacks, and its slowest calls.
/* exported Inspector */
"use strict";

const MOST_RELATIVES = 200;

class Inspector {
  /** @param {CodePane} code @param {(call: SlowCall) => void} showCall */
  constructor(code, showCall) {
    this.code = code;
    this.showCall = showCall;
    /** @type {Routine | undefined} */
    this.routine = firstFunction();
    byId("slowest-column").hidden = slowestCalls.size === 0;
    byId("open-code").addEventListener("click", () => this.routine && code.open(this.routine));
    this.draw();
  }

  /** @param {Routine} routine */
  show(routine) {
    this.routine = routine;
    this.draw();
  }

  /** Shows a function, and takes the reader there. @param {Routine} routine */
  open(routine) {
    this.show(routine);
    byId("inspector").focus({ preventScroll: true });
    byId("inspector").scrollIntoView({ block: "nearest" });
  }

  draw() {
    const { routine } = this;
    byId("inspector").hidden = !routine;
    if (!routine) return;
    const { instructions, totalInstructions, totalTime, calls } = routine;
    const facts = [
      `${counted(totalInstructions, "instruction")} with callees (${percent(totalInstructions, root.instructions)})`,
      `${exact(instructions)} its own`,
      root.time > 0 && duration(totalTime),
      calls !== null && counted(calls, "call"),
      `${routine.inlined ? "inlined " : ""}in ${report.files[routine.file].name}`,
    ];
    byId("inspector-facts").textContent = facts.filter(Boolean).join(" · ");
    byId("inspector-name").replaceChildren(swatch(routine), routine.name);
    byId("open-code").hidden = !this.code.homeOf(routine);
    const { callers, callees, isExact } = relativesOf(routine);
    this.list(byId("callers"), callers, totalInstructions, isExact);
    this.list(byId("callees"), callees, totalInstructions, isExact);
    this.listSlowest(routine);
    byId("inspector-note").textContent = isExact
      ? ""
      : "In a part of this page, callers and callees lack the stacks that the flame graph leaves out.";
  }

  /** @param {HTMLElement} place @param {Relative[]} relatives @param {number} whole @param {boolean} isExact */
  list(place, relatives, whole, isExact) {
    const atLeast = isExact ? "" : "≥ ";
    const rows = relatives.slice(0, MOST_RELATIVES).map(({ routine, instructions, time, calls }) => {
      const count = make("span", "quiet", calls > 0 ? atLeast + counted(calls, "call") : "");
      const share = shareBar(instructions, whole);
      share.title = `${atLeast}${counted(instructions, "instruction")}${time ? `, ${duration(time)}` : ""}`;
      return button("relative", () => this.open(routine), swatch(routine), nameOf(routine), count, share);
    });
    const rest = relatives.length - rows.length;
    const last = rest > 0 ? `${exact(rest)} more` : rows.length === 0 ? "None" : "";
    place.replaceChildren(...rows, last && make("p", "relative quiet", last));
    place.scrollTop = 0;
  }

  /** @param {Routine} routine */
  listSlowest(routine) {
    const calls = slowestCalls.get(routine) ?? [];
    const rows = calls.map((call) => {
      const place = make("span", "quiet", `thread ${call.tid} at ${moment(call.start, report.activity.width)}`);
      return button("relative", () => this.showCall(call), make("strong", "", duration(call.length)), place);
    });
    const about = calls.length
      ? `In the whole page, the mean of ${counted(calls[0].count, "call")} is ${duration(calls[0].mean)}.`
      : "This page has none. The command “unspool calls” times any function.";
    byId("slowest").replaceChildren(...rows, make("p", "note", about));
  }
}
