// Drawing a chart, whose coordinates run from 0 to 1 (see visual/charts.py).

const GUTTER = 52;
const MARK_LINE = 19;
const LETTER = 7.3; // pixels, in the monospaced font of a label

function seriesShapes(series, x, y, plotWidth, crowd) {
  const ink = `var(--${series.ink})`;
  const path = (step) => series.x.map((at, n) => step(x(at), y(series.y[n]), n)).join("");
  const dot = crowd < 0.1 ? 6 : crowd < 1 ? 4 : 2.5;
  const dots = () =>
    svg("path", { d: path((h, v) => `M${h} ${v}h0`), stroke: ink, "stroke-width": dot, "stroke-linecap": "round" });
  if (series.kind === "bars") {
    const width = Math.max(series.width * plotWidth - 1, 1);
    return [svg("path", { d: path((h, v) => `M${h} ${y(0)}V${v}`), stroke: ink, "stroke-width": width })];
  }
  if (series.kind === "diamonds") {
    const r = series.x.length < 40 ? 6 : dot * 0.7;
    const d = path((h, v) => `M${h - r} ${v}l${r} ${r}l${r} ${-r}l${-r} ${-r}z`);
    return [svg("path", { d, fill: ink, class: "flagged" })];
  }
  if (series.kind === "line" && series.x.length > 1) {
    const d = path((h, v, n) => `${n ? "L" : "M"}${h} ${v}`);
    const width = series.x.length < 300 ? 2 : 1.2;
    return [svg("path", { d, stroke: ink, "stroke-width": width, "stroke-linejoin": "round" })];
  }
  if (series.kind !== "stems") return [dots()];
  const d = path((h, v) => `M${h} ${y(0)}V${v}`);
  return [svg("path", { d, stroke: ink, "stroke-width": crowd < 0.1 ? 2 : 1, opacity: 0.7 }), dots()];
}

/** A label takes the longest of its forms that fits between its point and the edge. */
function markShapes([across, up, forms], line, x, y) {
  const [level, flipped] = [18 + MARK_LINE * line, across > 0.5];
  const room = (flipped ? x(across) : x(1) - x(across)) - 6;
  const label = forms.find((form) => form.length * LETTER <= room) ?? forms.at(-1);
  const place = { x: x(across) + (flipped ? -6 : 6), y: level, "text-anchor": flipped && "end" };
  return {
    leader: svg("path", { d: `M${x(across)} ${level - 10}V${y(up)}`, stroke: "var(--differ)", "stroke-dasharray": "2 2" }),
    text: svg("text", { class: "mark", "data-across": across, ...place }, label),
  };
}

/** With `points` ({count, describe, open, flagged}), the pointer and the arrow keys walk along the chart and open one. */
function chartFigure(chart, height, points = null) {
  const top = 12 + MARK_LINE * chart.marks.length;
  const plot = svg("svg", { height: top + height + 24, role: "img", "aria-label": chart.title });
  const x = (at) => +(GUTTER + at * (plot.clientWidth - GUTTER - 8)).toFixed(1);
  const y = (at) => +(top + (1 - at) * height).toFixed(1);
  const guide = svg("line", { y1: y(0), y2: y(1), stroke: "var(--text)", opacity: 0.4, visibility: "hidden" });
  const legend = chart.series.filter((series) => series.label).map(({ kind, ink, label }) =>
    html("span", { class: "legend" }, html("i", { class: `swatch ${kind}`, style: `background:var(--${ink})` }), label));
  const figure = html("figure", { class: "chart" }, html("figcaption", {}, html("strong", {}, chart.title), legend));
  if (!chart.series.length) return fill(figure, {}, [html("p", { class: "muted" }, chart.note)]);
  figure.append(plot, html("div", { class: "foot" }, html("span", {}, chart.x_label), html("span", {}, chart.note)));

  onWidth(figure, () => {
    const [left, width] = [x(0), x(1) - x(0)];
    const fastX = (at) => +(left + at * width).toFixed(1); // reads no layout
    const crowd = chart.series.reduce((sum, series) => sum + (series.kind === "line" ? 0 : series.x.length), 0) / width;
    const every = Math.ceil((chart.x_ticks.length * 48) / width);
    const marks = chart.marks.map((mark, line) => markShapes(mark, line, fastX, y));
    plot.replaceChildren(
      ...chart.y_ticks.flatMap(([at, label]) => [
        svg("path", { d: `M${left} ${y(at)}h${width}`, stroke: "var(--line)" }),
        svg("text", { x: left - 8, y: y(at) + 4, "text-anchor": "end" }, label),
      ]),
      svg("path", { d: `M${left} ${y(0)}h${width}`, stroke: "var(--quiet)" }),
      ...chart.x_ticks.filter((_, n) => n % every === 0).flatMap(([at, label]) => [
        svg("path", { d: `M${fastX(at)} ${y(0)}v4`, stroke: "var(--quiet)" }),
        svg("text", { x: fastX(at), y: y(0) + 18, "text-anchor": "middle" }, label),
      ]),
      ...chart.series.flatMap((series) => seriesShapes(series, fastX, y, width, crowd)),
      guide,
      ...marks.map(({ leader }) => leader),
      ...marks.map(({ text }) => text),
    );
  });
  if (points) makeWalkable(figure, plot, guide, x, points);
  return figure;
}

function makeWalkable(figure, plot, guide, x, { count, describe, open, flagged }) {
  const tip = figure.appendChild(html("div", { class: "tip", role: "status", hidden: "" }));
  let current = flagged[0] ?? 0;
  const show = (position) => {
    current = clamp(position, 0, count - 1);
    const at = x((current + 0.5) / count);
    const [name, words] = describe(current);
    fill(guide, { x1: at, x2: at, visibility: "visible" }, []);
    tip.replaceChildren(html("div", { class: "name" }, name), html("div", { class: "muted" }, words));
    const side = current < count / 2 ? `left:${at + 12}px` : `right:${plot.clientWidth - at + 12}px`;
    tip.style.cssText = `${side};top:${figure.firstChild.offsetHeight + Number(guide.getAttribute("y2"))}px`;
    tip.hidden = false;
  };
  const hide = () => {
    tip.hidden = true;
    guide.setAttribute("visibility", "hidden");
  };
  // Where many points share a pixel, a flagged one near the pointer is the one that is meant.
  const point = (event) => {
    const perPixel = count / (x(1) - x(0));
    if (event.target.dataset.across) return show(Math.floor(event.target.dataset.across * count));
    const exact = (event.clientX - plot.getBoundingClientRect().left - x(0)) * perPixel - 0.5;
    const near = flagged.filter((position) => Math.abs(position - exact) < 4 * perPixel);
    show(near.sort((a, b) => Math.abs(a - exact) - Math.abs(b - exact))[0] ?? Math.round(exact));
  };
  fill(plot, {
    tabindex: 0,
    role: "application",
    "aria-label": `${plot.getAttribute("aria-label")}. Arrow keys move along it, and Enter opens a point.`,
    onpointermove: point,
    onpointerleave: hide,
    onfocus: () => show(current),
    onblur: hide,
    onclick: (event) => (point(event), open(current)),
    onkeydown: onKeys({
      ArrowLeft: () => show(current - 1),
      ArrowRight: () => show(current + 1),
      Home: () => show(0),
      End: () => show(count - 1),
      Enter: () => open(current),
    }),
  }, []);
}
