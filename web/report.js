"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const VIEW_FIELDS = ["stage", "stream", "pass", "evaluation"];
const MARGIN = { left: 44, top: 4, right: 72, bottom: 38 };
const PLOT = { width: 256, minHeight: 120, maxHeight: 432 };
// Viridis, at even steps.
const COLOURS = [
  [68, 1, 84], [71, 45, 123], [59, 82, 139], [44, 114, 142], [33, 145, 140],
  [40, 174, 128], [94, 201, 98], [173, 220, 48], [253, 231, 37],
];

/** All text goes in through textContent, so nothing from a run is ever read as markup. */
function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function decodeFloats(text) {
  const bytes = atob(text);
  const buffer = new Uint8Array(bytes.length);
  for (let i = 0; i < bytes.length; i++) buffer[i] = bytes.charCodeAt(i);
  return new Float32Array(buffer.buffer);
}

/** One step of a metric's "values" or "errors", as [block][head]. */
function cellsOf(view, metric, field, step) {
  if (typeof metric[field] === "string") metric[field] = decodeFloats(metric[field]);
  const count = view.blocks.length * view.heads.length;
  return metric[field].subarray(step * count, (step + 1) * count);
}

function formatNumber(value, digits = 4) {
  if (Number.isNaN(value)) return "no value";
  if (value === 0) return "0";
  return Math.abs(value) < 1e-3 ? value.toExponential(digits - 2) : value.toPrecision(digits);
}

function colourAt(share) {
  const position = share * (COLOURS.length - 1);
  const low = Math.min(Math.floor(position), COLOURS.length - 2);
  const mix = (channel, i) => channel + (COLOURS[low + 1][i] - channel) * (position - low);
  return `rgb(${COLOURS[low].map(mix).map(Math.round).join(",")})`;
}

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name);
}

/** The indices of the cells that have a value, highest value first. */
function rankCells(cells) {
  const present = [...cells.keys()].filter((cell) => !Number.isNaN(cells[cell]));
  return present.sort((a, b) => cells[b] - cells[a] || a - b);
}

function headOf(view, cell) {
  const count = view.heads.length;
  return { block: view.blocks[Math.floor(cell / count)], head: view.heads[cell % count] };
}

function layOut(view) {
  const cellWidth = Math.max(3, Math.floor(PLOT.width / view.heads.length));
  const tallest = Math.max(3, Math.floor(PLOT.maxHeight / view.blocks.length));
  const wanted = Math.max(Math.min(cellWidth, 32), Math.ceil(PLOT.minHeight / view.blocks.length));
  const cellHeight = Math.min(wanted, tallest);
  return {
    cellWidth,
    cellHeight,
    width: cellWidth * view.heads.length,
    height: cellHeight * view.blocks.length,
  };
}

/** Every how many cells an axis gets a label: a power of two, with room for the text. */
function labelStride(cellSize, textSize) {
  return 2 ** Math.max(0, Math.ceil(Math.log2(textSize / cellSize)));
}

function drawAxes(context, view, layout) {
  context.textAlign = "center";
  view.heads.forEach((head, i) => {
    if (i % labelStride(layout.cellWidth, 22) !== 0) return;
    context.fillText(head, (i + 0.5) * layout.cellWidth, layout.height + 11);
  });
  context.fillText("head", layout.width / 2, layout.height + 28);
  context.save();
  context.rotate(-Math.PI / 2);
  context.fillText("block", -layout.height / 2, -36);
  context.restore();
  context.textAlign = "right";
  view.blocks.forEach((block, i) => {
    if (i % labelStride(layout.cellHeight, 16) !== 0) return;
    context.fillText(block, -6, (i + 0.5) * layout.cellHeight);
  });
}

function drawColourBar(context, layout, low, high) {
  const left = layout.width + 8;
  context.textAlign = "left";
  for (const share of high > low ? [0, 0.5, 1] : [0.5]) {
    const y = 5 + (1 - share) * (layout.height - 10);
    context.fillText(formatNumber(low + share * (high - low), 3), left + 14, y);
  }
  const gradient = context.createLinearGradient(0, layout.height, 0, 0);
  COLOURS.forEach((_, i) => {
    const share = i / (COLOURS.length - 1);
    gradient.addColorStop(share, colourAt(high > low ? share : 0));
  });
  context.fillStyle = gradient;
  context.fillRect(left, 0, 10, layout.height);
}

function drawHeatmap(view, cells, ranked, layout) {
  const canvas = element("canvas");
  const width = MARGIN.left + Math.max(layout.width, PLOT.width) + MARGIN.right;
  const height = MARGIN.top + layout.height + MARGIN.bottom;
  const density = Math.ceil(window.devicePixelRatio);
  Object.assign(canvas, { width: width * density, height: height * density });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });

  const context = canvas.getContext("2d");
  context.scale(density, density);
  context.translate(MARGIN.left, MARGIN.top);
  const low = cells[ranked.at(-1)];
  const high = cells[ranked[0]];
  const missing = themeColour("--missing");
  cells.forEach((value, cell) => {
    const share = high > low ? (value - low) / (high - low) : 0;
    context.fillStyle = Number.isNaN(value) ? missing : colourAt(share);
    const x = (cell % view.heads.length) * layout.cellWidth;
    const y = Math.floor(cell / view.heads.length) * layout.cellHeight;
    context.fillRect(x, y, layout.cellWidth, layout.cellHeight);
  });

  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  context.fillStyle = themeColour("--muted");
  drawAxes(context, view, layout);
  if (ranked.length > 0) drawColourBar(context, layout, low, high);
  return canvas;
}

function showTooltip(event, view, step, current, layout) {
  const tooltip = byId("tooltip");
  const column = Math.floor((event.offsetX - MARGIN.left) / layout.cellWidth);
  const row = Math.floor((event.offsetY - MARGIN.top) / layout.cellHeight);
  tooltip.hidden = !(column in view.heads && row in view.blocks);
  if (tooltip.hidden) return;

  const cell = row * view.heads.length + column;
  const list = element("dl");
  for (const metric of view.metrics) {
    let text = formatNumber(cellsOf(view, metric, "values", step)[cell]);
    if (metric.errors) text += ` ± ${formatNumber(cellsOf(view, metric, "errors", step)[cell], 2)}`;
    const className = metric === current ? "current" : "";
    list.append(element("dt", metric.name, className), element("dd", text, className));
  }
  const { block, head } = headOf(view, cell);
  tooltip.replaceChildren(element("strong", `block ${block}, head ${head}`), list);

  const fitsRight = event.clientX + tooltip.offsetWidth + 32 < window.innerWidth;
  const left = fitsRight ? event.clientX + 16 : event.clientX - tooltip.offsetWidth - 16;
  const top = Math.min(event.clientY + 16, window.innerHeight - tooltip.offsetHeight - 8);
  Object.assign(tooltip.style, { left: `${Math.max(left, 0)}px`, top: `${Math.max(top, 0)}px` });
}

function describeExtremes(view, cells, ranked) {
  if (ranked.length === 0) return "No head has a value at this step";
  if (cells[ranked[0]] === cells[ranked.at(-1)]) return "The same for every head";
  const count = Math.min(3, Math.floor(ranked.length / 2));
  const name = (cell) => Object.values(headOf(view, cell)).join(":");
  const names = (some) => some.map(name).join(", ");
  return `Highest ${names(ranked.slice(0, count))} · lowest ${names(ranked.slice(-count).reverse())}`;
}

function makeFigure(view, metric, step) {
  const cells = cellsOf(view, metric, "values", step);
  const ranked = rankCells(cells);
  const layout = layOut(view);
  const extremes = describeExtremes(view, cells, ranked);
  const canvas = drawHeatmap(view, cells, ranked, layout);
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${metric.name} by block and head. ${extremes}`);
  canvas.addEventListener("pointermove", (event) => showTooltip(event, view, step, metric, layout));
  canvas.addEventListener("pointerleave", () => (byId("tooltip").hidden = true));

  const figure = element("figure");
  const title = data.sample ? `${metric.name} (sampled)` : metric.name;
  figure.append(element("h2", title), element("p", metric.meaning), canvas, element("p", extremes));
  return figure;
}

/** Fills a menu, keeping its choice if that is still on offer. Returns the index chosen. */
function offer(id, values, labels, fallback) {
  const menu = byId(id);
  const chosen = values.map(String).indexOf(menu.value);
  menu.replaceChildren(...values.map((value, i) => new Option(labels[i], value)));
  menu.selectedIndex = chosen >= 0 ? chosen : fallback;
  return menu.selectedIndex;
}

function chooseView() {
  let views = data.views;
  for (const field of VIEW_FIELDS) {
    const values = [...new Set(views.map((view) => view[field]))];
    const chosen = values[offer(field, values, values, field === "stage" ? values.length - 1 : 0)];
    byId(field).parentElement.hidden = values.length === 1 && typeof chosen === "number";
    views = views.filter((view) => view[field] === chosen);
  }
  return views[0];
}

function stepLabel(view, index) {
  const count = view.steps.length - 1;
  if (index === 0) return `mean of ${count} ${count === 1 ? "step" : "steps"}`;
  const sigma = view.sigmas[index];
  return sigma === null ? `${view.steps[index]}` : `${view.steps[index]} (σ ${sigma.toFixed(3)})`;
}

function render() {
  const view = chooseView();
  const labels = view.steps.map((_, index) => stepLabel(view, index));
  const step = offer("step", view.steps, labels, 0);
  // A metric that is the same everywhere, such as `temporal` for an image, goes to the end.
  const isConstant = (metric) => new Set(cellsOf(view, metric, "values", 0)).size === 1;
  const metrics = [...view.metrics].sort((a, b) => isConstant(a) - isConstant(b));
  const figures = metrics.map((metric) => makeFigure(view, metric, step));
  if (figures.length === 0) figures.push(element("p", "No head has a value here."));
  byId("heatmaps").replaceChildren(...figures);
}

document.title = `${data.title} · Headscope`;
byId("title").textContent = data.title;
for (const [label, text] of data.facts) {
  byId("facts").append(element("dt", label), element("dd", text));
}
byId("warnings").append(...data.warnings.map((warning) => element("li", warning)));
document.querySelector("nav").addEventListener("change", render);
window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
render();
