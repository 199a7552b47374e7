// Linked heatmaps of one tensor: one cursor, one slice and one zoom for all of its panels.

const LEAST_FRAME = 6; // cells along a side, at the greatest zoom
const JUMP_FRAME = 48; // and at most, after a jump
const axesOf = (view) => `${view.down},${view.across}`;

class Viewer {
  /** `layouts` are views of one tensor, each with another pair of axes drawn. */
  constructor(layouts, data, changed) {
    Object.assign(this, { layouts, data, changed, linked: layouts[0].roles.includes("error") });
    this.panels = layouts[0].roles.map((role, number) => new Panel(role, number, this.pointerListeners()));
    const stage = { class: "panels", tabindex: 0, role: "application", "aria-label": "Heatmaps" };
    this.stage = html("div", stage, this.panels.map((panel) => panel.figure));
    this.readout = html("p", { class: "readout", role: "status" });
    this.note = html("p", { class: "hint note" });
    this.charts = html("div", { class: "charts" });
    const controls = html("div", { onkeydown: this.keyListener() }, this.makeToolbar(), this.stage);
    this.element = html("div", { class: "viewer" }, controls, this.note, this.keyHint(), this.charts);
    this.draw(layouts[0]);
    onWidth(this.element, () => this.paint());
  }

  landmark(kind) {
    return this.view.landmarks.find((each) => each.kind === kind);
  }

  /** The pointer reads cells in passing. A click chooses one, as the keys and the buttons do. */
  pointerListeners() {
    const cellUnder = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      const { top, left, rows, columns } = this.frame;
      const row = clamp(Math.floor(((event.clientY - box.top) / box.height) * rows), 0, rows - 1);
      const column = clamp(Math.floor(((event.clientX - box.left) / box.width) * columns), 0, columns - 1);
      return this.cells.cellOn(top + row, left + column);
    };
    return {
      onpointermove: (event) => this.showCursor(cellUnder(event)),
      onpointerleave: () => this.showCursor(),
      onclick: (event) => this.moveTo(cellUnder(event)),
      ondblclick: () => this.zoomBy(2),
    };
  }

  keyListener() {
    const step = (down, across) => (event) => {
      const [row, column] = this.cells.place(this.cell);
      const stride = event.shiftKey ? 10 : 1;
      this.moveTo(this.cells.cellOn(row + down * stride, column + across * stride));
    };
    const listener = onKeys({
      ArrowLeft: step(0, -1), ArrowRight: step(0, 1), ArrowUp: step(-1, 0), ArrowDown: step(1, 0),
      PageUp: () => this.showSlice(this.slice - 1), PageDown: () => this.showSlice(this.slice + 1),
      "+": () => this.zoomBy(2), "=": () => this.zoomBy(2), "-": () => this.zoomBy(0.5),
      w: () => this.jumpTo("worst", "stray"), n: () => this.jumpTo("stray", "shared"),
    });
    return (event) => (event.target.matches("input, select") && event.key.length > 1) || listener(event);
  }

  keyHint() {
    const key = (name) => html("kbd", {}, name);
    const has = (...kinds) => this.layouts[0].landmarks.some(({ kind }) => kinds.includes(kind));
    return html("p", { class: "hint" }, "Click a cell to choose it. ", key("←↑↓→"), " move, ", key("+"), " ", key("-"), " zoom",
      this.layouts[0].planes.length > 1 && [", ", key("Page Up"), " ", key("Page Down"), " slice"],
      has("worst") && [", ", key("w"), " worst"],
      has("stray", "shared") && [", ", key("n"), " NaN"]);
  }

  makeToolbar() {
    const [{ landmarks, shape, slices }] = this.layouts;
    const button = (name, label, act, more = {}) => {
      const onclick = () => (act(), this.stage.focus({ preventScroll: true }));
      return html("button", { type: "button", name, onclick, ...more }, label);
    };
    const option = ({ down, across }) => html("option", { value: axesOf({ down, across }) },
      `${down} and ${across} (${counted(shape[down])} × ${counted(shape[across])})`);
    this.axes = html("select", { name: "axes", onchange: () => this.drawAxes(this.axes.value) },
      this.layouts.length > 1 && this.layouts.map(option));
    this.slider = html("input", { type: "range", min: 0, oninput: () => this.showSlice(Number(this.slider.value)) });
    this.sliceLabel = html("span", { class: "name" });
    this.closeUp = button("close-up", "Exact close-up", () => this.toggleCloseUp());
    this.zoomOut = button("zoom-out", "−", () => this.zoomBy(0.5), { "aria-label": "Zoom out" });
    this.zoomIn = button("zoom-in", "+", () => this.zoomBy(2), { "aria-label": "Zoom in" });
    return [
      slices > 1 && html("div", { class: "toolbar" },
        html("label", { class: "slice" }, "Slice", this.slider, this.sliceLabel),
        this.layouts.length > 1 && html("label", { class: "slice" }, "Axes drawn", this.axes)),
      html("div", { class: "toolbar" }, this.readout,
        landmarks.map(({ kind, name }) => button(kind, `Jump to ${name}`, () => this.jumpTo(kind))),
        this.closeUp, html("span", { class: "zoom" }, this.zoomOut, this.zoomIn)),
    ];
  }

  draw(view) {
    Object.assign(this, { view, zoom: 1, target: view.landmarks[0] });
    this.axes.value = axesOf(view);
    Object.assign(this.slider, { max: view.planes.length - 1, hidden: view.planes.length < 2 });
    this.charts.replaceChildren(
      ...[view.histogram && chartFigure(view.histogram, 130), view.profile && chartFigure(view.profile, 130, this.stems())].filter(Boolean));
    this.load(view.planes.find((plane) => plane.number === view.first), this.target?.position);
  }

  drawAxes(axes) {
    const view = this.layouts.find((each) => axesOf(each) === axes);
    if (!view || view === this.view) return;
    const index = this.cells.index(this.cell);
    this.draw(view);
    this.goTo(index);
  }

  /** Each stem of the chart of slices opens its slice, or the worst of those that it stands for. */
  stems() {
    const { stems, stem_step: step, planes } = this.view;
    const held = (position) => planes.filter((plane) => Math.floor(plane.number / step) === position)
      .sort((a, b) => a.order - b.order)[0];
    return {
      count: stems.length,
      flagged: [],
      describe: (position) => {
        const [label, error] = stems[position];
        if (held(position)) return [held(position).label, error];
        const advice = step > 1 ? "--slice narrows a tensor" : `--slice ${label.replace(/[[\] ]/g, "")} shows it`;
        return [step > 1 ? `${step} slices from ${label}` : label, `${error}. Not in this page; ${advice}.`];
      },
      open: (position) => {
        if (!held(position)) return;
        this.zoom = 1;
        this.load(held(position));
        this.stage.focus({ preventScroll: true });
        this.stage.scrollIntoView({ block: "nearest" });
      },
    };
  }

  /** Show a plane or a close-up, with the cursor at a row and column of it or else on its worst cell. */
  load(plane, position = null) {
    this.cells = new Cells(this.view, plane, this.data);
    this.cell = position ? this.cells.cellAt(position) : plane.worst;
    this.slice = Math.max(this.view.planes.findLastIndex((each) => each.number <= plane.number), 0);
    this.reframe();
  }

  /** Go to an element by its index, if the page holds its slice. */
  goTo(index) {
    const { down, across, planes } = this.view;
    const plane = planes.find((each) => each.index.every((at, axis) => axis === down || axis === across || at === index[axis]));
    if (plane) this.load(plane, [index[down] ?? 0, index[across] ?? 0]);
  }

  isCloseUp() {
    return !this.view.planes.includes(this.cells.plane);
  }

  showSlice(slice) {
    if (this.isCloseUp()) this.zoom = 1;
    this.load(this.view.planes[clamp(slice, 0, this.view.planes.length - 1)], this.cells.position(this.cell));
  }

  /** To the first of these kinds of landmark that the tensor has; in its close-up, if its cell shows another value. */
  jumpTo(...kinds) {
    const target = kinds.map((kind) => this.landmark(kind)).find(Boolean);
    if (!target) return;
    this.target = target;
    this.goTo(target.index);
    if (String(this.cells.index(this.cell)) !== String(target.index)) return this.showCloseUp();
    this.zoom = 2 ** Math.max(0, Math.ceil(Math.log2(Math.max(this.cells.width, this.cells.height) / JUMP_FRAME)));
    this.reframe();
  }

  showCloseUp() {
    this.zoom = 1;
    this.load(this.target.close_up, this.target.position);
  }

  toggleCloseUp() {
    if (this.isCloseUp()) this.showSlice(this.slice);
    else this.showCloseUp();
  }

  zoomBy(factor) {
    if ((factor > 1 ? this.zoomIn : this.zoomOut).getAttribute("aria-disabled") === "true") return;
    this.zoom *= factor;
    this.reframe();
  }

  moveTo(cell) {
    this.cell = cell;
    const [row, column] = this.cells.place(cell);
    const [down, across] = [row - this.frame.top, column - this.frame.left];
    if (down < 0 || across < 0 || down >= this.frame.rows || across >= this.frame.columns) return this.reframe();
    this.showCursor();
    this.changed();
  }

  /** Centre the frame on the cursor, and show everything afresh. */
  reframe() {
    const { width, height, plane } = this.cells;
    const [row, column] = this.cells.place(this.cell);
    const [rows, columns] = [height, width].map((length) => clamp(Math.ceil(length / this.zoom), Math.min(length, LEAST_FRAME), length));
    const [top, left] = [clamp(row - (rows >> 1), 0, height - rows), clamp(column - (columns >> 1), 0, width - columns)];
    this.frame = { top, left, rows, columns };
    this.slider.value = this.slice;
    this.slider.setAttribute("aria-valuetext", plane.label);
    this.sliceLabel.textContent = plane.label;
    this.closeUp.hidden = !this.target?.close_up;
    this.closeUp.setAttribute("aria-pressed", this.isCloseUp());
    this.zoomOut.setAttribute("aria-disabled", this.zoom === 1);
    this.zoomIn.setAttribute("aria-disabled", Math.max(rows, columns) <= LEAST_FRAME);
    this.note.textContent = this.sentences().filter(Boolean).join(" ");
    this.paint();
    this.showCursor();
    if (this.element.isConnected) this.changed();
  }

  /** What the address holds of this viewer. */
  state() {
    return {
      axes: this.view !== this.layouts[0] && axesOf(this.view),
      at: String(this.cells.index(this.cell)),
      zoom: this.zoom > 1 && this.zoom,
      "close-up": this.isCloseUp() && this.target.kind,
    };
  }

  /** Anyone may have edited an address, so what does not fit the tensor is ignored. */
  restore({ axes, at = "", zoom, "close-up": kind }) {
    this.drawAxes(axes);
    const index = at.split(",").map((part) => parseInt(part, 10));
    if (index.length !== this.view.shape.length || !index.every((part) => part >= 0)) return;
    if (this.landmark(kind)?.close_up) {
      this.target = this.landmark(kind);
      this.load(this.target.close_up, [index[this.view.down] ?? 0, index[this.view.across] ?? 0]);
    } else this.goTo(index);
    for (let times = Math.min(Math.log2(zoom), 30); times >= 1; times--) this.zoomBy(2);
  }

  sentences() {
    const { planes, slices } = this.view;
    const { plane, wrapped, width } = this.cells;
    const kept = planes.length > 1 ? `${counted(planes.length)} ${this.linked ? "worst " : ""}` : this.linked ? "worst " : "one ";
    return [
      plane.note || "Each cell is one exact value.",
      wrapped && `The vector is wrapped, ${counted(width)} cells to a row.`,
      planes.length < slices && `This page holds ${this.linked ? "the " : ""}${kept}of ${counted(slices)} slices.`,
      this.zoom > 1 && `Zoomed ${this.zoom}×.`,
    ];
  }

  paint() {
    for (const panel of this.panels) panel.paint(this.cells, this.frame);
  }

  showCursor(cell = this.cell) {
    for (const panel of this.panels) panel.showCursor(this.cells, this.frame, cell, this.cell);
    const shade = this.cells.shades.at(-1)[cell];
    const outside = this.cells.plane.panels.at(-1).palette === "error" && isFailing(shade);
    const standing = shade === MASKED ? "masked out" : outside ? "outside tolerance" : "within tolerance";
    const spoken = this.panels.map(({ role, value }) => `${role} ${value.textContent}`).join(", ");
    this.readout.replaceChildren(
      html("span", { class: "name index" }, `[${this.cells.index(cell).join(", ")}]`),
      html("span", { class: "unseen" }, spoken),
      this.linked ? html("span", { class: `standing ${outside ? "outside" : "muted"}` }, standing) : "",
    );
  }
}
