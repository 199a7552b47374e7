// The table of tensors: sorting, filtering and the keyboard. Rows are made as they are scrolled to.

const ROWS_AT_ONCE = 150;
const STATUSES = [
  "culprit", "differs", "only in reference", "only in candidate", "incomplete", "not checked", "matches", "identical",
];
const collator = new Intl.Collator("en", { numeric: true });
// A figure is [what to sort by, what to write].
const COLUMNS = [
  { key: "position", title: "#", kind: "number muted", rising: true },
  { key: "name", title: "Name", kind: "name", rising: true },
  { key: "status", title: "Status", rising: true },
  { key: "operator", title: "Operator", kind: "muted", rising: true },
  { key: "cause", title: "Cause", kind: "cause-name", rising: true },
  { key: "shape", title: "Shape", kind: "shape" },
  { key: "outside", title: "Outside", kind: "number" },
  { key: "largest", title: "Largest error", kind: "number" },
  { key: "relative", title: "Relative L2", kind: "number" },
  { key: "added", title: "Added", kind: "number" },
  { key: "share", title: "Share", kind: "number" },
];

class Table {
  /** `peek` is for a click on a row, `open` for Enter, `walk` for the arrows, and `changed` for the filter and the order. */
  constructor(entries, { open, peek, walk, changed }) {
    let last = -1; // a row that is on no step stays behind the one before it
    const position = ({ step }, at) => (manifest.steps ? [(last = step ?? last), String(step ?? "")] : [at, String(at)]);
    this.rows = entries.map((entry, at) => ({ ...entry, at, position: position(entry, at) })).filter((row) => !row.unlisted);
    this.columns = COLUMNS.filter(({ key }) => this.rows.some((row) => row[key]));
    Object.assign(this, { walk, changed, body: byId("table").tBodies[0], chosen: null });
    this.usualSort = manifest.by_share ? "-share" : "position";
    this.headers = this.columns.map((column) => html("th", { scope: "col", class: column.kind === "number" && "number" },
      html("button", { type: "button", onclick: () => this.sortBy(column) }, column.title)));
    byId("table").tHead.append(html("tr", {}, this.headers));

    const counts = STATUSES.map((status) => [status, this.rows.filter((row) => row.status === status).length]);
    byId("status").append(html("option", { value: "" }, "Any status"),
      ...counts.filter(([, count]) => count).map(([value, count]) => html("option", { value }, `${value} (${counted(count)})`)));
    for (const id of ["filter", "status"]) byId(id).addEventListener("input", () => (this.refresh(), changed()));

    this.scroller = byId("table").parentElement;
    this.scroller.addEventListener("scroll", () => {
      if (this.scroller.scrollHeight - this.scroller.scrollTop < 3 * this.scroller.clientHeight) this.extend();
    });
    const rowOf = (event) => event.target.closest("tr[data-entry]");
    fill(this.body, {
      onclick: (event) => rowOf(event) && peek(Number(rowOf(event).dataset.entry)),
      onkeydown: onKeys({
        ArrowDown: (event) => this.walkTo(rowOf(event).sectionRowIndex + 1),
        ArrowUp: (event) => this.walkTo(rowOf(event).sectionRowIndex - 1),
        Home: () => this.walkTo(0),
        End: () => this.walkTo(this.shown.length - 1),
        Enter: (event) => open(Number(rowOf(event).dataset.entry)),
      }),
    }, []);
  }

  sortBy(column) {
    this.rising = column === this.column ? !this.rising : Boolean(column.rising);
    this.column = column;
    this.refresh();
    this.changed();
  }

  /** What the address holds of the table. */
  state() {
    const sort = `${this.rising ? "" : "-"}${this.column.key}`;
    return { filter: byId("filter").value, status: byId("status").value, sort: sort !== this.usualSort && sort };
  }

  restore({ filter = "", status = "", sort = this.usualSort }) {
    byId("filter").value = filter;
    byId("status").value = [...byId("status").options].some(({ value }) => value === status) ? status : "";
    this.column = this.columns.find(({ key }) => key === sort.replace(/^-/, "")) ?? COLUMNS[0];
    this.rising = !sort.startsWith("-");
    this.refresh();
  }

  refresh() {
    const words = byId("filter").value.toLowerCase().split(/\s+/);
    const status = byId("status").value;
    const wanted = (row) => {
      const text = [row.name, row.operator, row.node, row.cause].join(" ").toLowerCase();
      return (!status || row.status === status) && words.every((word) => text.includes(word));
    };
    const { key } = this.column;
    const compare = key === "status" ? (a, b) => STATUSES.indexOf(a) - STATUSES.indexOf(b)
      : (a, b) => (Array.isArray(a) ? a[0] - b[0] : collator.compare(a, b));
    // A row without the figure goes last, whichever way the rest run.
    this.shown = this.rows.filter(wanted).sort(({ [key]: a }, { [key]: b }) =>
      a && b ? (this.rising ? 1 : -1) * compare(a, b) : !a - !b);
    this.headers.forEach((header, at) => {
      header.ariaSort = this.columns[at] !== this.column ? null : this.rising ? "ascending" : "descending";
    });
    const all = counted(this.rows.length);
    byId("count").textContent = this.shown.length === this.rows.length ? all : `${counted(this.shown.length)} of ${all}`;
    this.body.replaceChildren();
    this.extend();
    this.scroller.scrollTop = 0;
    this.mark(this.chosen, false);
    if (!this.shown.length) {
      this.body.append(html("tr", {}, html("td", { colspan: this.columns.length, class: "muted" }, "No tensor fits the filter.")));
    }
  }

  extend(through = 0) {
    const made = this.body.rows.length;
    const cell = (row, { key, kind }) => {
      const value = Array.isArray(row[key]) ? row[key][1] : row[key];
      if (key === "name") return html("td", { class: kind, title: row.cut && value }, row.cut ?? value);
      return html("td", { class: kind }, key === "status" ? statusBadge(value) : value);
    };
    this.body.append(...this.shown.slice(made, Math.max(made, through) + ROWS_AT_ONCE).map((row) =>
      html("tr", { "data-entry": row.at, tabindex: -1, "aria-current": row.at === this.chosen },
        this.columns.map((column) => cell(row, column)))));
  }

  walkTo(position) {
    const { at } = this.shown[clamp(position, 0, this.shown.length - 1)];
    this.walk(at);
    this.body.querySelector("[aria-current]").focus();
  }

  /** Mark the chosen entry's row. It, or else the first, is the table's one stop for the Tab key. */
  mark(at, reveal = true) {
    this.chosen = at;
    const position = this.shown.findIndex((row) => row.at === at);
    if (reveal && position >= this.body.rows.length) this.extend(position);
    for (const row of this.body.querySelectorAll("[aria-current], [tabindex='0']")) {
      Object.assign(row, { ariaCurrent: null, tabIndex: -1 });
    }
    const row = this.body.rows[position];
    if (this.shown.length) (row ?? this.body.rows[0]).tabIndex = 0;
    if (!row) return;
    row.ariaCurrent = "true";
    const below = row.offsetTop - this.scroller.scrollTop;
    if (reveal && (below < row.offsetHeight || below > this.scroller.clientHeight - row.offsetHeight)) {
      this.scroller.scrollTop = row.offsetTop - this.scroller.clientHeight / 2;
    }
  }
}
