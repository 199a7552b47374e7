// Putting the page together, and showing the chosen tensor.

const { entries, steps } = manifest;
const reasons = (await unpack("reasons")).content;
const NOT_INCLUDED = "Values are kept for the tensors that differ. To see this one, compare it alone with --only.";
const detail = byId("detail");
const table = byId("tensors") && new Table(entries, choose);
let viewers = [];
let latest = null;

/** Show an entry below the table; with `follow`, take the reader there too. */
async function choose(at, follow) {
  const entry = entries[(latest = at)];
  const listed = entry.unlisted ? entries.findIndex((other) => other.replay === at) : at;
  table?.mark(listed);
  const payload = byId(`payload-${at}`) && (await unpack(`payload-${at}`));
  if (latest !== at) return;
  const views = payload?.content ?? [];
  viewers = views.map((view) => new Viewer(view, payload.data));
  const link = (to, label) => html("button", { type: "button", class: "link", onclick: () => choose(to, true) }, label);
  detail.style.minHeight = `${detail.offsetHeight}px`; // so that the page does not jump under the reader
  detail.replaceChildren();
  fill(detail, { "data-entry": at }, [
    html("div", { class: "toolbar" },
      entry.name && html("h2", {}, entry.name),
      entry.name && statusBadge(entry.status),
      html("span", { class: "muted spacer" }, entry.type),
      entry.replay && link(entry.replay, "Show only the error that its node adds"),
      entry.unlisted && listed >= 0 && link(listed, "Show with inherited error")),
    entry.sentences?.map((sentence) => html("p", {}, sentence)),
    html("dl", { class: "facts" },
      entry.facts?.map(([label, text]) => html("div", {}, html("dt", {}, label), html("dd", {}, text)))),
    !payload && html("p", { class: "muted reason" }, entry.reason ?? reasons[at] ?? NOT_INCLUDED),
    html("div", { class: views[0]?.roles.length === 1 && "sidelong" }, viewers.map((viewer) => viewer.element)),
    html("div", { class: "charts" }, views.flatMap((view) => view.charts.map((chart) => chartFigure(chart, 130)))),
  ]);
  detail.hidden = false;
  for (const viewer of viewers) viewer.paint();
  if (follow) {
    detail.focus({ preventScroll: true });
    detail.scrollIntoView();
  }
}

function trendPoints() {
  const points = steps ?? entries.flatMap(({ name, status, relative, type }, at) =>
    type ? [[name, relative ? `${status}; relative L2 ${relative[1]}` : status, at]] : []);
  const flagged = manifest.trend.series.find((series) => series.kind === "diamonds")?.x ?? [];
  return {
    count: points.length,
    describe: (position) => points[position],
    open: (position) => points[position][2] !== null && choose(points[position][2], true),
    flagged: flagged.map((at) => Math.floor(at * points.length)),
  };
}

function showTheme() {
  byId("theme").textContent = theme() === "dark" ? "Light theme" : "Dark theme";
  for (const viewer of viewers) viewer.paint();
}

byId("theme").addEventListener("click", () => {
  document.documentElement.dataset.theme = theme() === "dark" ? "light" : "dark";
  showTheme();
});
prefersDark().addEventListener("change", showTheme);
showTheme();

for (const button of document.querySelectorAll("#causes [data-entry]")) {
  button.addEventListener("click", () => choose(Number(button.dataset.entry), true));
}
if (manifest.trend) {
  byId("trend").append(chartFigure(manifest.trend, 170, trendPoints()));
  byId("trend").hidden = false;
}
byId("coordinates").append(...manifest.coordinates.map((chart) => chartFigure(chart, 170)));
byId("coordinates").hidden = !manifest.coordinates.length;
if (manifest.first !== null) await choose(manifest.first, false);
document.body.dataset.ready = "";
