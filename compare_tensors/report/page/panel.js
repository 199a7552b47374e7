// One heatmap with its title, the value under the cursor, and the key to its colours.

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

class Panel {
  /** `number` is its place among the viewer's panels, and `listeners` go on the map. */
  constructor(role, number, listeners) {
    Object.assign(this, { role, number, title: html("strong"), value: html("output", { "aria-live": "off" }) });
    Object.assign(this, { key: html("div", { class: "key" }), canvas: html("canvas") });
    Object.assign(this, { cursor: html("div", { class: "cursor" }), pin: html("div", { class: "pin" }) });
    this.map = html("div", { class: "map", ...listeners }, this.canvas, this.pin, this.cursor);
    const caption = html("figcaption", {}, this.title, this.value);
    this.figure = html("figure", { class: `panel ${role}` }, caption, html("div", { class: "frame" }, this.map), this.key);
  }

  paint(cells, frame) {
    const { plane, shades, wrapped, width, height } = cells;
    const { role, number, map, canvas } = this;
    const extent = ([start, stop]) => stop - start;
    const aspect = wrapped ? height / width : extent(plane.rows) / extent(plane.columns);
    this.title.textContent = role === "error" ? "Error" : plane.panels[number].title; // its value has a sign
    this.key.replaceChildren(...colourKey(role, plane.panels[number], shades[number]));
    if (!map.clientWidth) return;
    const tall = Math.round(clamp(map.clientWidth * aspect, height > 1 ? 160 : 72, 420));
    map.style.height = `${tall}px`;
    canvas.width = Math.round(map.clientWidth * devicePixelRatio);
    canvas.height = Math.round(tall * devicePixelRatio);
    cells.paint(canvas, number, frame);
  }

  /** `cell` is being read, and `chosen` is where the cursor returns to. */
  showCursor(cells, { top, left, rows, columns }, cell, chosen) {
    const percent = (part, whole) => `${(100 * part) / whole}%`;
    this.value.textContent = cells.text(this.number, cell);
    for (const [mark, [row, column]] of [[this.cursor, cells.place(cell)], [this.pin, cells.place(chosen)]]) {
      Object.assign(mark.style, {
        top: percent(row - top + 0.5, rows), left: percent(column - left + 0.5, columns),
        height: percent(1, rows), width: percent(1, columns),
      });
    }
  }
}
