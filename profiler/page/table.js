// The totals for each name, sorted and shown a page at a time.

const PAGE = 50;
const COLUMNS = [
  { key: "name", head: "Name" },
  { key: "category", head: "Category" },
  { key: "count", head: "Count", format: asCount },
  { key: "total", head: "Total", format: asTime },
  { key: "mean", head: "Mean", format: asTime },
  { key: "min", head: "Min", format: asTime },
  { key: "max", head: "Max", format: asTime },
  { key: "critical", head: "On critical path", format: asTime },
  { key: "dependencyWait", head: "Wait for dependencies", format: asTime },
  { key: "workerWait", head: "Wait for a worker", format: asTime },
  { key: "failed", head: "Failed", format: asCount, isOptional: true },
  { key: "skipped", head: "Skipped", format: asCount, isOptional: true },
];

class Table {
  onChoose = null; // Is given the name that was clicked.
  #order; // Of all rows.
  #isMatch = null;
  #first = 0;
  #sorted = {};

  constructor(run, pen) {
    const { totals } = run;
    Object.assign(this, { run, pen, totals });
    totals.mean = totals.total.map((total, row) =>
      total === null ? null : total / totals.count[row],
    );
    totals.count = totals.count.map((count) => count ?? 0);
    this.longest = totals.total.reduce((a, b) => Math.max(a, b), 0);
    this.#order = [...totals.name.keys()];
    this.columns = COLUMNS.filter(
      ({ key, isOptional }) => !isOptional || totals[key].some(Boolean),
    );
    this.heads = this.columns.map((column) =>
      element(
        "th",
        { scope: "col" },
        element("button", { className: "plain", onclick: () => this.#sort(column) }, column.head),
      ),
    );
    byId("totals").tHead.append(element("tr", {}, ...this.heads));
    byId("previous-page").onclick = () => this.show(this.#first - PAGE);
    byId("next-page").onclick = () => this.show(this.#first + PAGE);
    this.#sort(COLUMNS.find(({ key }) => key === "total"));
  }

  narrow(isMatch) {
    this.#isMatch = isMatch;
    this.show(0);
  }

  show(first = this.#first) {
    const rows = this.#order.filter(
      (row) => !this.#isMatch || this.#isMatch[this.totals.name[row]],
    );
    const last = Math.min(first + PAGE, rows.length);
    const line = (row) =>
      element("tr", {}, ...this.columns.map((column) => this.#cell(row, column)));
    const all = counted(rows.length, this.#isMatch ? "matching name" : "name");
    this.#first = first;
    byId("totals").tBodies[0].replaceChildren(...rows.slice(first, last).map(line));
    byId("page").textContent =
      rows.length > PAGE ? `${asCount(first + 1)} to ${asCount(last)} of ${all}` : all;
    Object.assign(byId("previous-page"), { hidden: rows.length <= PAGE, disabled: first === 0 });
    Object.assign(byId("next-page"), {
      hidden: rows.length <= PAGE,
      disabled: last === rows.length,
    });
  }

  #sort(column) {
    const [values, { strings }] = [this.totals[column.key], this.run];
    const isAscending = this.#sorted.column === column ? !this.#sorted.isAscending : !column.format;
    const { compare } = new Intl.Collator("en", { numeric: true });
    const before = column.format
      ? (a, b) => (values[a] ?? -1) - (values[b] ?? -1)
      : (a, b) => compare(strings[values[a]], strings[values[b]]);
    this.#order.sort(isAscending ? before : (a, b) => before(b, a));
    this.#sorted = { column, isAscending };
    for (const head of this.heads) head.removeAttribute("aria-sort");
    this.heads[this.columns.indexOf(column)].setAttribute(
      "aria-sort",
      isAscending ? "ascending" : "descending",
    );
    this.show(0);
  }

  #cell(row, { key, format }) {
    const value = this.totals[key][row];
    if (key === "name") {
      const name = this.run.strings[value];
      const swatch = element("i", { className: "swatch" });
      swatch.style.background = this.pen.colourOfRank(this.run.rankOfName[value]);
      const properties = {
        className: "plain name",
        title: shortened(name),
        onclick: () => this.onChoose(name),
      };
      return element("td", {}, element("button", properties, swatch, shortened(name)));
    }
    if (key === "category") {
      return element(
        "td",
        {},
        element("span", { className: "name faint" }, shortened(this.run.strings[value])),
      );
    }
    if (!value && key !== "count") return element("td", { className: "faint" }, "\u2013");
    const cell = element("td", { className: key === "failed" ? "bad" : "" }, format(value));
    return key === "total" ? withShare(cell, value / this.longest) : cell;
  }
}
