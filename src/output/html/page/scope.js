// The lane and the span of time that the page is narrowed to.
/* exported Scope */
"use strict";

/** @typedef {{ from: number, to: number }} Span Nanoseconds after the start of the first column, without `to`. */

/** @param {Span} span */
function describeSpan({ from, to }) {
  return `${moment(from, (to - from) / 10)} to ${moment(to, (to - from) / 10)}`;
}

class Scope {
  /** @param {() => void} changed Called once the frames and functions have their new figures. */
  constructor(changed) {
    const { groups } = report.activity;
    this.changed = changed;
    this.lanes = groups.flatMap(({ lanes }) => lanes);
    /** @type {Lane | undefined} */
    this.lane = undefined;
    /** @type {Span | null} What was asked for. */
    this.asked = null;
    /** @type {Span | null} The same, widened to the windows that the page holds. */
    this.shown = null;
    this.menu = /** @type {HTMLSelectElement} */ (byId("lane"));
    const choices = groups.map(({ name, lanes }) => {
      return Object.assign(make("optgroup", "", ...lanes.map((lane) => new Option(lane.name))), { label: name });
    });
    this.menu.append(new Option(`All ${groups.map(({ name }) => name.replace(/^[ST]/, (it) => it.toLowerCase())).join(" and ")}`), ...choices);
    this.menu.hidden = groups.every(({ lanes }) => lanes.length < 2);
    this.menu.addEventListener("change", () => this.choose(this.lanes[this.menu.selectedIndex - 1], this.asked));
    byId("widen").addEventListener("click", () => {
      this.choose(undefined, null);
      byId("lanes").focus();
    });
  }

  /** @param {SlowCall} call */
  chooseCall({ routine, start, length, tid }) {
    const lane = this.lanes.find(({ option }) => option?.[0] === "--tid" && option[1] === String(tid));
    const subject = `a call of ${ownWord(routine)} that took ${duration(length)}`;
    this.choose(lane, { from: start, to: start + length + 1 }, subject, ["--tid", String(tid)]);
  }

  /**
   * @param {Lane | undefined} lane
   * @param {Span | null} asked
   * @param {string} subject What that is.
   * @param {Lane["option"] | undefined} option What selects its lane on the command line.
   */
  choose(lane, asked, subject = "what you chose", option = lane?.option) {
    const { width, parts: partsOfAll } = report.activity;
    const held = !lane || lane.parts === "all" ? partsOfAll : lane.parts;
    const isWhole = !lane && !asked;
    /** @param {PackedPart} part */
    const overlaps = ([columns]) => !asked || !columns || (columns[0] * width < asked.to && asked.from < columns[1] * width);
    const parts = isWhole ? null : (held?.filter(overlaps) ?? null);
    const edges = (parts ?? []).flatMap(([columns]) => columns ?? []).map((column) => column * width);
    this.lane = lane;
    this.asked = asked;
    this.shown = asked && { from: Math.min(asked.from, ...edges), to: Math.max(asked.to, ...edges) };
    this.menu.selectedIndex = lane ? this.lanes.indexOf(lane) + 1 : 0;
    narrowTo(lane?.parts === "all" && !asked ? null : parts);

    const label = parts ? [lane?.name, this.shown && describeSpan(this.shown)].filter(Boolean).join(", ") : "";
    for (const note of document.querySelectorAll(".narrowed")) note.textContent = label;
    byId("scope").hidden = isWhole;
    if (!isWhole) this.explain(label, subject, commandFor(option, asked));
    this.changed();
  }

  /** @param {string} label Empty if the page cannot show the part. @param {string} subject @param {string | null} command */
  explain(label, subject, command) {
    const share = percent(root.instructions, report.summary.instructions);
    const figures = `: ${counted(root.instructions, "instruction")} (${share})${root.time ? `, ${duration(root.time)} traced` : ""}.`;
    const isWider = this.asked?.from !== this.shown?.from || this.asked?.to !== this.shown?.to;
    const noRoom = "This page has no room for the figures of that part, so those below are of the whole.";
    const lacking = report.summary.instructions === 0 ? "No instruction was decoded there." : noRoom;
    byId("scope-text").replaceChildren(...(label ? [make("strong", "", label), figures] : [lacking]));
    byId("scope-advice").textContent =
      isWider && this.asked
        ? `The page holds no finer steps. For just ${subject}, ${describeSpan(this.asked)}:`
        : "For a page of this part alone, with its code and finer steps:";
    byId("scope-command").textContent = command;
    byId("scope-advice").hidden = byId("scope-command").hidden = command === null;
  }
}
