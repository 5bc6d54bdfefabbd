// What the reader has chosen, and the events that change it.

const VIEW_FIELDS = ["stage", "stream", "pass", "evaluation"];
const RANKED = 14;
const ZONE_RANKED = 12;

const SHOW_LABELS = {
  metric: "the metric",
  absolute: "A − B",
  relative_pct: "A − B in percent",
  zscore: "A − B in deviations",
  zone: "the zone's ratio",
};

/** Heads are held by name, such as "24:8", so that they outlast a change of view. */
const state = { focus: "", selected: new Set() };

function chooseView() {
  let views = data.views;
  for (const field of VIEW_FIELDS) {
    const values = [...new Set(views.map((view) => view[field]))];
    const expertOf = (stage) => views.find((view) => view.stage === stage).expert;
    const labels = field === "stage" ? values.map((one) => `${one} ${expertOf(one)}`.trim()) : values;
    const chosen = values[offer(field, values, labels)];
    byId(field).parentElement.hidden = values.length === 1 && typeof chosen === "number";
    views = views.filter((view) => view[field] === chosen);
  }
  return views[0];
}

function stepLabel(view, index) {
  if (index === 0) return `mean of ${view.step_count} ${view.step_count === 1 ? "step" : "steps"}`;
  const sigma = view.sigmas[index];
  return sigma === null ? `${view.steps[index]}` : `${view.steps[index]} (σ ${sigma.toFixed(3)})`;
}

function showMetric({ view, metric, step }) {
  const cells = cellsOf(view, metric, "values", step);
  const thinned = view.steps.length - 1 < view.step_count;
  const remarks = [
    metric.meaning,
    thinned && "Some steps are left out to keep the report small",
    !metric.against && view.about_b,
    known(cells).length < cells.length && view.nan,
  ];
  return {
    cells,
    scale: { colours: "viridis", ...rangeOf(cells) },
    title: data.sample ? `${metric.name} (sampled)` : metric.name,
    caption: `${remarks.filter(Boolean).join(". ")}.`,
  };
}

function showDifference({ view, metric, step, show }) {
  const [a, b] = ["values", "against"].map((field) => cellsOf(view, metric, field, step));
  const cells = differences(a, b, show);
  const reach = rangeOf(cells.map(Math.abs)).high;
  const hint = view.grids_differ && !metric.name.endsWith("_norm");
  return {
    cells,
    score: Math.abs,
    scale: { colours: "coolwarm", low: -reach, high: reach },
    title: `${metric.name}: ${SHOW_LABELS[show]}`,
    caption:
      `A is this run: ${formatRange(rangeOf(a))}. B is ${data.against.name || "the other"}: ` +
      `${formatRange(rangeOf(b))}. ${view.about_b}.` +
      (hint ? " Their grids differ; the _norm metrics allow for that." : ""),
  };
}

function showZone({ zoneCells }) {
  return {
    cells: zoneCells,
    scale: { colours: "viridis", ...rangeOf(zoneCells) },
    title: `zone ratio (${byId("zone-mode").value})`,
    caption: "Attention on the painted zone, averaged over steps. Uniform attention is 1.",
  };
}

function readMenus() {
  const view = chooseView();
  const names = view.metrics.map((metric) => metric.name);
  const metric = view.metrics[offer("metric", names)];
  const step = offer("step", view.steps, view.steps.map((_, index) => stepLabel(view, index)));
  byId("step").parentElement.hidden = view.step_count === 1;
  Object.assign(state, { view, metric, step });
}

function computeCells() {
  const { view, metric } = state;
  const modes = zoneModes(view);
  const mode = modes[offer("zone-mode", modes)];
  const places = [...paintedPlaces(view)];
  state.zoneCells = places.length > 0 ? zoneRatios(view, places, mode) : new Float32Array();

  const shows = ["metric"];
  if (metric.against) shows.push("absolute", "relative_pct", "zscore");
  if (places.length > 0) shows.push("zone");
  state.show = shows[offer("show", shows, shows.map((show) => SHOW_LABELS[show]), metric.against ? 1 : 0)];
  byId("show").parentElement.hidden = shows.length === 1;
  state.shown = ({ metric: showMetric, zone: showZone }[state.show] || showDifference)(state);

  const score = state.shown.score || ((value) => value);
  const sign = byId("order").value === "highest" ? 1 : -1;
  state.ranked = rankCells(state.shown.cells, (value) => sign * score(value)).slice(0, RANKED);
  state.zoneRanked = rankCells(state.zoneCells).slice(0, ZONE_RANKED);
  if (cellNamed(view, state.focus) < 0) state.focus = nameOf(view, state.ranked[0] || 0);
}

function toggle(name) {
  if (!state.selected.delete(name)) state.selected.add(name);
}

/** Runs a change and draws the page again. */
function then(change) {
  return (event) => {
    change(event);
    render();
  };
}

function renderRanking(id, ranked, cells) {
  const list = byId(id);
  const focused = [...list.querySelectorAll("input, button")].indexOf(document.activeElement);
  const items = ranked.map((cell) => {
    const name = nameOf(state.view, cell);
    const tick = Object.assign(element("input"), { type: "checkbox", checked: state.selected.has(name) });
    tick.setAttribute("aria-label", `Select ${name}`);
    tick.addEventListener("change", then(() => toggle(name)));
    const open = element("button", "", name === state.focus ? "current" : "");
    open.append(element("span", name), element("span", formatNumber(cells[cell])));
    open.addEventListener("click", then(() => (state.focus = name)));
    const item = element("li");
    item.append(tick, open);
    return item;
  });
  list.replaceChildren(...items);
  const controls = list.querySelectorAll("input, button");
  if (focused in controls) controls[focused].focus();
}

/** All that painting changes. */
function renderRankings() {
  computeCells();
  renderHeatmap(state);
  renderZone(state);
  renderRanking("ranking", state.ranked, state.shown.cells);
  renderRanking("zone-ranking", state.zoneRanked, state.zoneCells);
  byId("select-zone-ranked").hidden = state.zoneRanked.length === 0;
}

function chooseMetric(name) {
  byId("metric").value = byId("metric").dataset.wanted = name;
  render();
  window.scrollTo({ top: byId("parts").offsetHeight, behavior: "smooth" });
}

function render() {
  readMenus();
  document.querySelector("main").hidden = state.metric === undefined;
  byId("empty").hidden = state.metric !== undefined;
  if (state.metric === undefined) return;
  renderRankings();
  renderHead(state);
  renderRoles(state);
  renderThumbnails(state, chooseMetric);
  byId("targets").value = targetString(state.selected);
  byId("copy").textContent = "Copy";
  for (const id of ["copy", "clear-selection"]) byId(id).disabled = state.selected.size === 0;
}

async function copyTargets() {
  byId("targets").select();
  let copied = true;
  try {
    await navigator.clipboard.writeText(byId("targets").value);
  } catch (refused) {
    copied = document.execCommand("copy"); // Pages served without TLS have no clipboard object.
  }
  byId("copy").textContent = copied ? "Copied" : "Press Ctrl+C";
}

function clickHeatmap(event) {
  const cell = cellAt(state.view, event);
  if (cell < 0) return;
  state.focus = nameOf(state.view, cell);
  if (event.shiftKey || event.ctrlKey || event.metaKey) toggle(state.focus);
}

function selectAll(cells) {
  for (const cell of cells) state.selected.add(nameOf(state.view, cell));
}

function clickRoles({ target, shiftKey }) {
  const { head, role } = target.dataset;
  if (role !== undefined) selectAll(cellsWithRole(state.view, Number(role)));
  if (head === undefined) return;
  state.focus = head;
  if (shiftKey) toggle(head);
}

function listen() {
  const on = (id, type, listener) => byId(id).addEventListener(type, listener);
  document.addEventListener("change", ({ target }) => (target.dataset.wanted = target.value), true);
  document.querySelector("nav").addEventListener("change", render);
  window.addEventListener("resize", render);
  window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
  on("order", "change", render);
  on("heatmap", "pointermove", (event) => showTooltip(state, event));
  on("heatmap", "pointerleave", () => (byId("tooltip").hidden = true));
  on("heatmap", "click", then(clickHeatmap));
  on("select-head", "click", then(() => toggle(state.focus)));
  on("select-ranked", "click", then(() => selectAll(state.ranked)));
  on("select-zone-ranked", "click", then(() => selectAll(state.zoneRanked)));
  on("clear-selection", "click", then(() => state.selected.clear()));
  for (const id of ["role-grid", "role-keys"]) on(id, "click", then(clickRoles));
  on("copy", "click", copyTargets);
  on("zone-canvas", "pointerdown", (event) => paintZone(state.view, event, renderRankings));
  on("zone-mode", "change", renderRankings);
  on("zone-frame", "input", renderRankings);
  on("clear-zone", "click", then(() => paintedPlaces(state.view).clear()));
}

function renderHeader() {
  document.title = `${data.title} · Headscope`;
  byId("title").textContent = data.title;
  const others = data.against ? data.against.facts.map(([label, text]) => [`B: ${label}`, text]) : [];
  for (const [label, text] of [...data.facts, ...others]) {
    byId("facts").append(element("dt", label), element("dd", text));
  }
  const details = ["versions", "settings", "weights", "engine", "columns", "NaN"];
  const headline = data.facts.filter(([label]) => !details.includes(label));
  byId("summary").textContent = headline.map(([, text]) => text).join(" · ");
  const nan = [...data.facts, ...others].filter(([label]) => label.endsWith("NaN"));
  const warnings = [...nan.map(([label, text]) => `${label}: ${text}.`), ...data.warnings];
  byId("warnings").append(...warnings.map((warning) => element("li", warning)));
}

renderHeader();
renderParts();
renderGuidance();
loadVideo().then(() => {
  listen();
  render();
  renderTracks();
  document.body.dataset.ready = "true";
});
