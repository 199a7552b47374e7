// Linked heatmaps of one tensor: one cursor, one slice and one zoom for all of its panels.

const LEAST_FRAME = 6; // cells along a side, at the greatest zoom
const SPECIAL_NAMES = { [NAN]: "NaN", [INFINITE]: "infinite", [MASKED]: "masked out" };

function colourKey(role, panel, shades) {
  const colours = palette(panel.palette);
  const bar = (first, stop, ends, kind = "") => {
    const stops = Array.from({ length: 13 }, (_, n) => rgb(colours[Math.round(first + ((stop - 1 - first) * n) / 12)]));
    const style = `background-image:linear-gradient(to right,${stops})`;
    return html("div", { class: `bar ${kind}`, style }, ends.map((end) => html("span", {}, end)));
  };
  const bars = panel.palette === "value" ? [bar(0, RAMP, panel.ends)]
    : panel.scaled ? [bar(0, FIRST_FAILING, ["within tolerance"], "within"), bar(FIRST_FAILING, RAMP, panel.ends)]
    : [bar(0, FIRST_FAILING, ["within tolerance", panel.ends[1]])];
  const specials = [NAN, INFINITE, MASKED].filter((shade) => shades.includes(shade)).map((shade) =>
    html("span", {}, html("i", { class: "swatch", style: `background:${rgb(colours[shade])}` }),
      role === "error" && shade === NAN ? "off by NaN or infinity" : SPECIAL_NAMES[shade]));
  return [html("div", { class: "scale" }, bars), ...specials];
}

class Viewer {
  constructor(view, data) {
    Object.assign(this, { view, data, linked: view.roles.includes("error") });
    this.worstSlice = view.planes.findIndex((plane) => plane.number === view.worst);
    this.panels = view.roles.map((role) => this.makePanel(role));
    this.readout = html("p", { class: "readout", role: "status" });
    this.note = html("p", { class: "hint note" });
    const key = (name) => html("kbd", {}, name);
    const keys = [key("←↑↓→"), " move, ", key("+"), " ", key("-"), " zoom"];
    if (view.planes.length > 1) keys.push(", ", key("Page Up"), " ", key("Page Down"), " slice");
    if (this.linked) keys.push(", ", key("w"), " worst");
    this.element = html("div", { class: "viewer" },
      this.makeToolbar(), this.makeStage(), this.note, html("p", { class: "hint" }, keys));
    this.showWorst(false);
    onWidth(this.element, () => this.paint());
  }

  makePanel(role) {
    const [title, value, key] = [html("strong"), html("output", { "aria-live": "off" }), html("div", { class: "key" })];
    const [canvas, cursor] = [html("canvas"), html("div", { class: "cursor" })];
    const point = (event) => {
      const box = canvas.getBoundingClientRect();
      const { top, left, rows, columns } = this.frame;
      const row = clamp(Math.floor(((event.clientY - box.top) / box.height) * rows), 0, rows - 1);
      const column = clamp(Math.floor(((event.clientX - box.left) / box.width) * columns), 0, columns - 1);
      this.moveTo(top + row, left + column);
    };
    const listeners = { onpointermove: point, onpointerdown: point, ondblclick: () => this.zoomBy(2) };
    const map = html("div", { class: "map", ...listeners }, canvas, cursor);
    const figure = html("figure", { class: `panel ${role}` }, html("figcaption", {}, title, value), map, key);
    return { role, title, value, key, canvas, cursor, map, figure };
  }

  makeToolbar() {
    const { planes, close_up: closeUp } = this.view;
    const button = (name, label, onclick, more = {}) => html("button", { type: "button", name, onclick, ...more }, label);
    this.slider = html("input", {
      type: "range", min: 0, max: planes.length - 1, oninput: () => this.showSlice(Number(this.slider.value)),
    });
    this.sliceLabel = html("span", { class: "name" });
    this.closeUp = closeUp && button("close-up", "Exact close-up", () => this.toggleCloseUp());
    this.zoomOut = button("zoom-out", "−", () => this.zoomBy(0.5), { "aria-label": "Zoom out" });
    this.zoomIn = button("zoom-in", "+", () => this.zoomBy(2), { "aria-label": "Zoom in" });
    return html("div", { class: "toolbar" },
      this.view.slices > 1 && html("label", { class: "slice" }, "Slice", planes.length > 1 && this.slider, this.sliceLabel),
      this.readout,
      this.linked && button("worst", "Jump to worst", () => this.showWorst(true)),
      this.closeUp, this.zoomOut, this.zoomIn);
  }

  makeStage() {
    const step = (down, across) => (event) => {
      const [row, column] = this.place();
      const stride = event.shiftKey ? 10 : 1;
      this.moveTo(row + down * stride, column + across * stride);
    };
    const onkeydown = onKeys({
      ArrowLeft: step(0, -1), ArrowRight: step(0, 1), ArrowUp: step(-1, 0), ArrowDown: step(1, 0),
      PageUp: () => this.showSlice(this.slice - 1), PageDown: () => this.showSlice(this.slice + 1),
      "+": () => this.zoomBy(2), "=": () => this.zoomBy(2), "-": () => this.zoomBy(0.5), w: () => this.showWorst(true),
    });
    const attributes = { class: "panels", tabindex: 0, role: "application", "aria-label": "Heatmaps", onkeydown };
    return html("div", attributes, this.panels.map((panel) => panel.figure));
  }

  /** The cursor's row and column on the screen. */
  place() {
    return [Math.floor(this.cell / this.cells.width), this.cell % this.cells.width];
  }

  /** Show a plane, with the cursor at a row and column of it or else on its worst cell. */
  load(plane, position = null) {
    this.cells = new Cells(this.view, plane, this.data);
    this.cell = position ? this.cells.cellAt(position) : plane.worst;
  }

  showSlice(slice) {
    if (this.cells.plane === this.view.close_up) this.zoom = 1;
    this.slice = clamp(slice, 0, this.view.planes.length - 1);
    this.load(this.view.planes[this.slice], this.cells.position(this.cell));
    this.reframe();
  }

  showWorst(zoomed) {
    this.slice = this.worstSlice;
    this.load(this.view.planes[this.slice]);
    const longest = Math.max(this.cells.width, this.cells.height);
    this.zoom = zoomed ? 2 ** Math.max(0, Math.ceil(Math.log2(longest / 48))) : 1;
    this.reframe();
  }

  toggleCloseUp() {
    if (this.cells.plane === this.view.close_up) return this.showWorst(false);
    Object.assign(this, { slice: this.worstSlice, zoom: 1 });
    this.load(this.view.close_up);
    this.reframe();
  }

  zoomBy(factor) {
    if ((factor > 1 ? this.zoomIn : this.zoomOut).getAttribute("aria-disabled") === "true") return;
    this.zoom *= factor;
    this.reframe();
  }

  moveTo(row, column) {
    const { width, height, count } = this.cells;
    this.cell = Math.min(clamp(row, 0, height - 1) * width + clamp(column, 0, width - 1), count - 1);
    const [down, across] = [this.place()[0] - this.frame.top, this.place()[1] - this.frame.left];
    if (down < 0 || across < 0 || down >= this.frame.rows || across >= this.frame.columns) this.reframe();
    else this.showCursor();
  }

  /** Centre the frame on the cursor, and show everything afresh. */
  reframe() {
    const { width, height, plane } = this.cells;
    const [row, column] = this.place();
    const [rows, columns] = [height, width].map((length) => clamp(Math.ceil(length / this.zoom), Math.min(length, LEAST_FRAME), length));
    const [top, left] = [clamp(row - (rows >> 1), 0, height - rows), clamp(column - (columns >> 1), 0, width - columns)];
    this.frame = { top, left, rows, columns };
    this.slider.value = this.slice;
    this.slider.setAttribute("aria-valuetext", plane.label);
    this.sliceLabel.textContent = plane.label;
    this.closeUp?.setAttribute("aria-pressed", plane === this.view.close_up);
    this.zoomOut.setAttribute("aria-disabled", this.zoom === 1);
    this.zoomIn.setAttribute("aria-disabled", Math.max(rows, columns) <= LEAST_FRAME);
    this.note.textContent = this.sentences().filter(Boolean).join(" ");
    this.paint();
    this.showCursor();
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
    const { plane, shades, wrapped, width, height } = this.cells;
    const extent = ([start, stop]) => stop - start;
    const aspect = wrapped ? height / width : extent(plane.rows) / extent(plane.columns);
    this.panels.forEach(({ role, title, key, canvas, map }, panel) => {
      title.textContent = role === "error" ? "Error" : plane.panels[panel].title; // its value has a sign
      key.replaceChildren(...colourKey(role, plane.panels[panel], shades[panel]));
      if (!map.clientWidth) return;
      const tall = Math.round(clamp(map.clientWidth * aspect, height > 1 ? 160 : 72, 420));
      map.style.height = `${tall}px`;
      canvas.width = Math.round(map.clientWidth * devicePixelRatio);
      canvas.height = Math.round(tall * devicePixelRatio);
      this.cells.paint(canvas, panel, this.frame);
    });
  }

  showCursor() {
    const { top, left, rows, columns } = this.frame;
    const [row, column] = this.place();
    const percent = (part, whole) => `${(100 * part) / whole}%`;
    this.panels.forEach(({ value, cursor }, panel) => {
      value.textContent = this.cells.text(panel, this.cell);
      Object.assign(cursor.style, {
        top: percent(row - top + 0.5, rows), left: percent(column - left + 0.5, columns),
        height: percent(1, rows), width: percent(1, columns),
      });
    });
    const shade = this.cells.shades.at(-1)[this.cell];
    const outside = this.cells.plane.panels.at(-1).palette === "error" && isFailing(shade);
    const standing = shade === MASKED ? "masked out" : outside ? "outside tolerance" : "within tolerance";
    const spoken = this.panels.map(({ role, value }) => `${role} ${value.textContent}`).join(", ");
    this.readout.replaceChildren(
      html("span", { class: "name index" }, `[${this.cells.index(this.cell).join(", ")}]`),
      html("span", { class: "unseen" }, spoken),
      this.linked ? html("span", { class: `standing ${outside ? "outside" : "muted"}` }, standing) : "",
    );
  }
}
