// Putting the page together, and showing the chosen tensor.

const ROW_MARGIN = 80; // pixels that stay in view above a chosen row
const { entries, steps } = manifest;
const reasons = (await unpack("reasons")).content;
const detail = byId("detail");
const viewChanged = () => "ready" in document.body.dataset && address.update(currentView);
const table = byId("tensors") && new Table(entries, { open, peek, walk, changed: viewChanged });
let viewers = [];
let latest = null;

/** Show an entry below the table. Resolves to whether it is still the one that is wanted. */
async function choose(at) {
  const entry = entries[(latest = at)];
  const listed = entry.unlisted ? entries.findIndex((other) => other.replay === at) : at;
  table?.mark(listed);
  const payload = byId(`payload-${at}`) && (await unpack(`payload-${at}`));
  if (latest !== at) return false;
  viewers = (payload?.content ?? []).map((layouts) => new Viewer(layouts, payload.data, viewChanged));
  const link = (label, onclick) => html("button", { type: "button", class: "link", onclick }, label);
  const fact = ([label, text, ...kinds]) => {
    const kind = kinds.find((each) => viewers[0]?.landmark(each));
    const go = () => (viewers[0].jumpTo(kind), follow());
    return html("div", {}, html("dt", {}, label), html("dd", {}, kind ? link(text, go) : text));
  };
  detail.style.minHeight = `${Math.min(detail.offsetHeight, innerHeight)}px`; // so that the page does not jump
  detail.replaceChildren();
  fill(detail, { "data-entry": at }, [
    html("div", { class: "toolbar" },
      entry.name && html("h2", {}, entry.name),
      entry.name && statusBadge(entry.status),
      html("span", { class: "muted spacer" }, entry.type),
      entry.replay && link("Show only the error that its node adds", () => open(entry.replay)),
      entry.unlisted && listed >= 0 && link("Show with inherited error", () => open(listed))),
    entry.node && html("p", { class: "muted" }, `From the ${entry.operator} node `, html("code", {}, entry.node)),
    entry.sentences?.map((sentence) => html("p", {}, sentence)),
    entry.decide && [html("p", {}, "To decide, compare again with:"), html("ul", {}, entry.decide.map((way) => html("li", {}, way)))],
    html("dl", { class: "facts" }, entry.facts?.map(fact)),
    !payload && html("p", { class: "reason" }, entry.reason ?? reasons[at] ?? withoutValues(entry)),
    html("div", { class: viewers.length > 1 && "sidelong" }, viewers.map((viewer) => viewer.element)),
  ]);
  detail.hidden = false;
  for (const viewer of viewers) viewer.paint();
  return true;
}

function withoutValues({ status, only }) {
  if (status === "identical") return "Every value is identical, so there is nothing to draw.";
  return ["Its values are not in this page. To see them, compare again with ", html("code", {}, only)];
}

/** Take the reader and the keyboard to the heatmaps, with as much of what stands above them as fits. */
function follow() {
  const stage = viewers[0]?.stage;
  (stage ?? detail).focus({ preventScroll: true });
  detail.scrollIntoView();
  if (stage?.getBoundingClientRect().bottom > innerHeight) {
    stage.scrollIntoView(false);
    if (viewers[0].element.getBoundingClientRect().top < 0) viewers[0].element.scrollIntoView();
  }
}

async function open(at) {
  if (!(await choose(at))) return;
  address.write(currentView(), true);
  follow();
}

/** Show it, and leave the keyboard in the table, which stays in view. */
async function peek(at) {
  if (!(await choose(at))) return;
  address.write(currentView(), true);
  const below = (viewers[0]?.stage ?? detail.querySelector(".reason")).getBoundingClientRect().bottom - innerHeight;
  const above = table.body.querySelector("[aria-current]").getBoundingClientRect().top - ROW_MARGIN;
  if (below > 0 && above > 0) scrollBy(0, Math.min(below + 8, above));
}

async function walk(at) {
  if (await choose(at)) viewChanged();
}

function currentView() {
  const shown = entries[detail.dataset.entry];
  const { theme } = document.documentElement.dataset;
  return { tensor: shown?.name, ...table?.state(), ...(viewers.length === 1 ? viewers[0].state() : {}), theme };
}

async function showAddressedView() {
  clearTimeout(address.timer);
  delete document.body.dataset.ready; // so that restoring a view does not record one
  const view = address.read();
  if (view.theme === "light" || view.theme === "dark") setTheme(view.theme);
  table?.restore(view);
  const named = entries.findIndex((entry) => entry.name === view.tensor);
  const at = named < 0 ? manifest.first : named;
  if (at !== null && (await choose(at)) && viewers.length === 1) viewers[0].restore(view);
  if (named < 0 && manifest.by_share && table) table.scroller.scrollTop = 0; // the ranking says more than the output's row
  document.body.dataset.ready = "";
  return named >= 0 && named !== manifest.first;
}

function overviewPoints(chart) {
  const points = steps ?? entries.filter((entry) => !entry.is_replay).map(({ name, status, relative }, at) =>
    [name, relative ? `${status}; relative L2 ${relative[1]}` : status, at]);
  const flagged = chart.series.find((series) => series.kind === "diamonds")?.x ?? [];
  return {
    count: points.length,
    describe: (position) => points[position],
    open: (position) => points[position][2] !== null && open(points[position][2]),
    flagged: flagged.map((at) => Math.floor(at * points.length)),
  };
}

function setTheme(name) {
  if (name) document.documentElement.dataset.theme = name;
  byId("theme").textContent = theme() === "dark" ? "Light theme" : "Dark theme";
  for (const viewer of viewers) viewer.paint();
}

byId("theme").addEventListener("click", () => (setTheme(theme() === "dark" ? "light" : "dark"), viewChanged()));
prefersDark().addEventListener("change", () => setTheme());
setTheme();

for (const button of document.querySelectorAll("#causes [data-entry]")) {
  button.addEventListener("click", () => open(Number(button.dataset.entry)));
}
for (const name of ["shares", "trend"].filter((each) => manifest[each])) {
  byId(name).append(chartFigure(manifest[name], 170, overviewPoints(manifest[name])));
  byId(name).hidden = false;
}
byId("coordinates").append(...manifest.coordinates.map((chart) => chartFigure(chart, 170)));
byId("coordinates").hidden = !manifest.coordinates.length;
addEventListener("popstate", showAddressedView);
const isReloaded = performance.getEntriesByType("navigation")[0]?.type !== "navigate"; // the browser scrolls back itself
if ((await showAddressedView()) && !isReloaded) follow();
