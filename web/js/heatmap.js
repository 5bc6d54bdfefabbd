// The blocks x heads heatmap, its tooltip, and the small ones of all metrics.

const MARGIN = { left: 42, top: 4, right: 78, bottom: 36 };

/** Where the heatmap was last drawn. */
const heatmapLayout = { size: 0, width: 0, height: 0 };

/** Every how many cells an axis gets a label: a power of two, with room for the text. */
function labelStride(cellSize, textSize) {
  return 2 ** Math.max(0, Math.ceil(Math.log2(textSize / cellSize)));
}

function drawCells(context, view, cells, scale, size) {
  const shape = { rows: view.heads.length, columns: view.blocks.length };
  hatch(context, size.width, size.height);
  drawValues(context, (row, column) => cells[column * shape.rows + row], shape, scale, size);
}

function drawAxes(context, view, { size, width, height }) {
  context.textAlign = "center";
  view.blocks.forEach((block, i) => {
    if (i % labelStride(size, 22) === 0) context.fillText(block, (i + 0.5) * size, height + 11);
  });
  context.fillText("block", width / 2, height + 28);
  context.save();
  context.rotate(-Math.PI / 2);
  context.fillText("head", -height / 2, -34);
  context.restore();
  context.textAlign = "right";
  view.heads.forEach((head, i) => {
    if (i % labelStride(size, 16) === 0) context.fillText(head, -6, (i + 0.5) * size);
  });
  context.fillStyle = themeColour("--card");
  for (let x = 8 * size; x < width; x += 8 * size) context.fillRect(x, 0, 1, height);
  for (let y = 8 * size; y < height; y += 8 * size) context.fillRect(0, y, width, 1);
}

function drawColourBar(context, scale, { width, height }) {
  const left = width + 10;
  context.textAlign = "left";
  context.fillStyle = themeColour("--muted");
  for (const share of scale.high > scale.low ? [0, 0.5, 1] : [0.5]) {
    const value = scale.low + share * (scale.high - scale.low);
    context.fillText(formatNumber(value), left + 15, 5 + (1 - share) * (height - 10));
  }
  const gradient = context.createLinearGradient(0, height, 0, 0);
  cssGradient(scale).forEach((colour, i, all) => gradient.addColorStop(i / (all.length - 1), colour));
  context.fillStyle = gradient;
  context.fillRect(left, 0, 10, height);
}

/** A dot on each selected head, and a frame around the one that is open. */
function drawMarks(context, { view, focus, selected }, size) {
  const corner = (cell) => [
    Math.floor(cell / view.heads.length) * size,
    (cell % view.heads.length) * size,
  ];
  for (const cell of [...selected].map((name) => cellNamed(view, name))) {
    if (cell < 0) continue;
    const [x, y] = corner(cell);
    context.beginPath();
    context.arc(x + size / 2, y + size / 2, Math.min(size / 4, 5), 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: "white", strokeStyle: "black", lineWidth: 1 });
    context.fill();
    context.stroke();
  }
  for (const [strokeStyle, lineWidth] of [["white", 4], [themeColour("--focus"), 2]]) {
    Object.assign(context, { strokeStyle, lineWidth });
    context.strokeRect(...corner(cellNamed(view, focus)), size, size);
  }
}

function renderHeatmap(state) {
  const { view, shown } = state;
  const room = byId("heatmap-room").clientWidth - MARGIN.left - MARGIN.right;
  const fitting = Math.floor(Math.min(room / view.blocks.length, 416 / view.heads.length));
  const size = Math.max(4, Math.min(fitting, 56));
  const width = size * view.blocks.length;
  const height = size * view.heads.length;
  Object.assign(heatmapLayout, { size, width, height });

  const canvas = byId("heatmap");
  const context = prepare(canvas, MARGIN.left + width + MARGIN.right, MARGIN.top + height + MARGIN.bottom);
  context.translate(MARGIN.left, MARGIN.top);
  drawCells(context, view, shown.cells, shown.scale, heatmapLayout);
  drawAxes(context, view, heatmapLayout);
  if (!Number.isNaN(shown.scale.low)) drawColourBar(context, shown.scale, heatmapLayout);
  drawMarks(context, state, size);
  canvas.setAttribute("aria-label", `${shown.title}, by block and head`);
  byId("heatmap-title").textContent = shown.title;
  byId("heatmap-caption").textContent = shown.caption;
}

/** The cell under the pointer, or -1. */
function cellAt(view, event) {
  const column = Math.floor((event.offsetX - MARGIN.left) / heatmapLayout.size);
  const row = Math.floor((event.offsetY - MARGIN.top) / heatmapLayout.size);
  return column in view.blocks && row in view.heads ? column * view.heads.length + row : -1;
}

function describeCell({ view, step }, metric, cell) {
  const at = (field) => cellsOf(view, metric, field, step)[cell];
  let text = formatNumber(at("values"));
  if (metric.errors) text += ` ± ${formatNumber(at("errors"), 2)}`;
  if (metric.against) text += ` (B ${formatNumber(at("against"))})`;
  return text;
}

function showTooltip(state, event) {
  const tooltip = byId("tooltip");
  const cell = cellAt(state.view, event);
  tooltip.hidden = cell < 0;
  if (tooltip.hidden) return;

  const list = element("dl");
  const addLine = (name, text, current) => {
    list.append(element("dt", name, current ? "current" : ""), element("dd", text, current ? "current" : ""));
  };
  if (state.show !== "metric") addLine(state.shown.title, formatNumber(state.shown.cells[cell]), true);
  for (const metric of state.view.metrics) {
    addLine(metric.name, describeCell(state, metric, cell), metric === state.metric);
  }
  tooltip.replaceChildren(element("strong", `block ${placeOf(state.view, cell)}`), list);

  const fitsRight = event.clientX + tooltip.offsetWidth + 32 < window.innerWidth;
  const left = fitsRight ? event.clientX + 16 : event.clientX - tooltip.offsetWidth - 16;
  const top = Math.min(event.clientY + 16, window.innerHeight - tooltip.offsetHeight - 8);
  Object.assign(tooltip.style, { left: `${Math.max(left, 0)}px`, top: `${Math.max(top, 0)}px` });
}

function renderThumbnails({ view, step, metric: current }, choose) {
  const size = { width: 192, height: 128 };
  const buttons = view.metrics.map((metric) => {
    const cells = cellsOf(view, metric, "values", step);
    const range = rangeOf(cells);
    const canvas = element("canvas");
    drawCells(prepare(canvas, size.width, size.height), view, cells, { colours: "viridis", ...range }, size);
    const button = element("button", "", metric === current ? "current" : "");
    button.title = metric.meaning;
    button.append(element("strong", metric.name), canvas, element("span", formatRange(range)));
    button.addEventListener("click", () => choose(metric.name));
    return button;
  });
  byId("thumbnails").replaceChildren(...buttons);
}
