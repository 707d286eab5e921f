// The sortable table of functions.
/* exported FunctionTable */
"use strict";

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(routine: Routine) => string | number} key
 * @property {(routine: Routine) => (Node | string)[]} cell
 */

const FIRST_ROWS = 15;
const MORE_ROWS = 100;

/**
 * @param {string} title
 * @param {"instructions" | "totalInstructions" | "time" | "totalTime"} field
 * @param {(value: number) => string} format
 * @param {boolean} [hasShare] Whether its share of all instructions is shown too.
 * @returns {Column}
 */
function numberColumn(title, field, format, hasShare) {
  /** @param {Routine} routine */
  const cell = ({ [field]: value }) => [format(value), hasShare ? shareBar(value, root.instructions) : ""];
  return { title, key: (routine) => routine[field], cell };
}

class FunctionTable {
  /** @param {(routine: Routine) => void} inspect */
  constructor(inspect) {
    const { time } = root;
    /** @param {Routine} routine */
    const file = (routine) => report.files[routine.file].name;
    /** @param {Routine} routine */
    const name = (routine) => {
      const tag = routine.inlined ? make("span", "tag", "inlined") : "";
      return [button("function", () => inspect(routine), swatch(routine), nameOf(routine), tag)];
    };
    byId("table").style.setProperty("--small-columns", time ? "3" : "1");
    /** @type {Column[]} */
    this.columns = [
      { title: "Function", key: ({ short }) => short, cell: name },
      { title: "File", key: file, cell: (routine) => [file(routine)] },
      numberColumn("Own instructions", "instructions", exact, true),
      numberColumn("With callees", "totalInstructions", exact, true),
      { title: "Calls", key: ({ calls }) => calls ?? -1, cell: ({ calls }) => (calls === null ? [] : [exact(calls)]) },
      ...(time ? [numberColumn("Own time", "time", duration), numberColumn("Total time", "totalTime", duration)] : []),
    ];
    this.order = { column: this.columns[2], descending: true };
    this.query = "";
    this.limit = FIRST_ROWS;
    this.headers = this.columns.map((column, index) => {
      const sort = () => {
        this.order = { column, descending: column === this.order.column ? !this.order.descending : index >= 2 };
        this.draw();
      };
      return byId("table-head").appendChild(make("th", "", button("", sort, column.title)));
    });
    byId("more").addEventListener("click", () => {
      const shown = this.limit;
      this.limit += MORE_ROWS;
      this.draw();
      byId("table-body").children[shown]?.querySelector("button")?.focus();
    });
    this.draw();
  }

  /** @param {string} query */
  search(query) {
    this.query = query;
    this.draw();
  }

  draw() {
    const { column, descending } = this.order;
    const found = functionsThatRan().filter((routine) => matchRank(routine, this.query) > 0);
    found.sort((a, b) => {
      const [left, right] = descending ? [column.key(b), column.key(a)] : [column.key(a), column.key(b)];
      return Number(left > right) - Number(left < right);
    });
    const direction = descending ? "descending" : "ascending";
    this.headers.forEach((header, index) => (header.ariaSort = this.columns[index] === column ? direction : null));
    const rows = found
      .slice(0, this.limit)
      .map((routine) => make("tr", "", ...this.columns.map(({ cell }) => make("td", "", ...cell(routine)))));
    byId("table-body").replaceChildren(...rows);
    byId("more").hidden = rows.length === found.length;
    const unlisted = report.functionCount - functions.length;
    byId("functions-about").textContent =
      `${exact(rows.length)} of ${exact(found.length)}${this.query ? " that match" : ""}. A heading sorts, and a name shows its callers and callees.` +
      (unlisted > 0 ? ` The lightest ${exact(unlisted)} are not in this page.` : "");
  }
}
