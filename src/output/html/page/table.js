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
 * @param {number} [whole] If given, the share of it is shown too.
 * @returns {Column}
 */
function numberColumn(title, field, format, whole) {
  /** @param {Routine} routine */
  const cell = ({ [field]: value }) => {
    if (!whole) return [format(value)];
    const share = make("span", "share", percent(value, whole));
    share.style.setProperty("--share", `${(100 * value) / whole}%`);
    return [format(value), share];
  };
  return { title, key: (routine) => routine[field], cell };
}

class FunctionTable {
  /** @param {Map<Routine, () => void>} annotated How to show the code of the functions that have any. */
  constructor(annotated) {
    const [, , instructions, time] = report.stacks[0];
    /** @param {Routine} routine */
    const file = (routine) => report.files[routine.file].name;
    this.annotated = annotated;
    /** @type {Column[]} */
    this.columns = [
      { title: "Function", key: ({ name }) => name, cell: (routine) => [swatch(routine), this.name(routine)] },
      { title: "File", key: file, cell: (routine) => [file(routine)] },
      numberColumn("Own instructions", "instructions", exact, instructions),
      numberColumn("With callees", "totalInstructions", exact, instructions),
      { title: "Calls", key: ({ calls }) => calls ?? -1, cell: ({ calls }) => (calls === null ? [] : [exact(calls)]) },
      ...(time ? [numberColumn("Own time", "time", duration), numberColumn("Total time", "totalTime", duration)] : []),
    ];
    this.order = { column: this.columns[2], descending: true };
    this.query = "";
    this.limit = FIRST_ROWS;
    this.headers = this.columns.map((column, index) => {
      const button = make("button", "", column.title);
      button.addEventListener("click", () => {
        this.order = { column, descending: column === this.order.column ? !this.order.descending : index >= 2 };
        this.draw();
      });
      return byId("table-head").appendChild(make("th", "", button));
    });
    byId("more").addEventListener("click", () => {
      this.limit += MORE_ROWS;
      this.draw();
    });
    this.draw();
  }

  /** @param {Routine} routine */
  name(routine) {
    const show = this.annotated.get(routine);
    const name = make(show ? "a" : "span", "name", routine.name);
    name.title = routine.name;
    if (show) {
      name.setAttribute("href", "#code");
      name.addEventListener("click", show);
    }
    return name;
  }

  /** @param {string} query */
  search(query) {
    this.query = query;
    this.draw();
  }

  draw() {
    const { column, descending } = this.order;
    const found = functions.filter((routine) => matches(routine, this.query));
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
      `${exact(rows.length)} of ${exact(found.length)}${this.query ? " that match" : ""}. Click a heading to sort.` +
      (unlisted > 0 ? ` The lightest ${exact(unlisted)} are not in this page.` : "");
  }
}
