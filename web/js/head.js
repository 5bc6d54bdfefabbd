// The open head: its curve over steps, and its maps across frames.

const CURVE_MARGIN = { left: 64, top: 8, right: 12, bottom: 34 };
const CURVE_HEIGHT = 160;
const MOST_LARGE_MAPS = 24;

const MAP_TITLES = {
  key_map: "Key map: what is looked at (1 = uniform)",
  query_map: "Query map: who looks sharply (0 = uniform)",
};

function strokeCurve(context, points, colour, dashes) {
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: 2 });
  context.setLineDash(dashes);
  context.beginPath();
  points.forEach(([x, y], i) => {
    if (i > 0 && Number.isNaN(points[i - 1][1])) context.moveTo(x, y);
    else context.lineTo(x, y);
  });
  context.stroke();
  for (const [x, y] of points) {
    context.beginPath();
    context.arc(x, y, 2.5, 0, 2 * Math.PI);
    context.fill();
  }
}

function renderCurve({ view, metric, step }, cell, room) {
  const steps = view.steps.slice(1);
  const curveOf = (field) =>
    metric[field] ? steps.map((_, i) => cellsOf(view, metric, field, i + 1)[cell]) : [];
  const [own, other] = [curveOf("values"), curveOf("against")];
  const { low, high } = rangeOf([...own, ...other]);
  const width = room - CURVE_MARGIN.left - CURVE_MARGIN.right;
  const height = CURVE_HEIGHT - CURVE_MARGIN.top - CURVE_MARGIN.bottom;
  const span = steps.at(-1) - steps[0];
  const xOf = (i) => (span > 0 ? (steps[i] - steps[0]) / span : 0.5) * width;
  const yOf = (value) => (high > low ? (high - value) / (high - low) : 0.5 + value - low) * height;

  const context = prepare(byId("curve"), room, CURVE_HEIGHT);
  context.translate(CURVE_MARGIN.left, CURVE_MARGIN.top);
  const levels = high > low ? [low, (low + high) / 2, high] : [low];
  context.textAlign = "right";
  for (const value of levels) context.fillText(formatNumber(value), -8, yOf(value));
  context.textAlign = "center";
  steps.forEach((number, i) => {
    if (i % labelStride(width / steps.length, 26) === 0) context.fillText(number, xOf(i), height + 12);
  });
  context.fillText("step", width / 2, height + 27);
  context.fillStyle = themeColour("--line");
  for (const value of levels) context.fillRect(0, Math.floor(yOf(value)), width, 1);
  if (step > 0) context.fillRect(xOf(step - 1) - 3, 0, 6, height);

  const pointsOf = (values) => values.map((value, i) => [xOf(i), yOf(value)]);
  strokeCurve(context, pointsOf(other), themeColour("--other"), [5, 4]);
  strokeCurve(context, pointsOf(own), themeColour("--accent"), []);
  const caption = `${metric.name} over steps${other.length > 0 ? "; run B is dashed" : ""}`;
  byId("curve-caption").textContent = caption;
  byId("curve").setAttribute("aria-label", `${caption}: ${own.map((v) => formatNumber(v)).join(", ")}`);
}

function mapFigure(values, side, scale, width, caption, picture) {
  const aspect = picture ? picture.width / picture.height : side.columns / side.rows;
  const size = { width, height: side.on_grid ? Math.round(width / aspect) : 28 };
  const canvas = element("canvas");
  drawMap(prepare(canvas, size.width, size.height), values, side, scale, size, picture);
  const figure = element("figure");
  figure.append(canvas, element("figcaption", caption));
  return figure;
}

function colourLegend(scale) {
  const ramp = element("span", "", "ramp");
  ramp.style.background = `linear-gradient(to right, ${cssGradient(scale).join(", ")})`;
  const legend = element("p");
  legend.append(formatNumber(scale.low, 3), ramp, formatNumber(scale.high, 3));
  return legend;
}

/** The maximum of each few tokens, so that a peak survives in a strip with fewer pixels. */
function pooled(values, width) {
  const pool = Math.ceil(values.length / width);
  const peakOf = (_, i) => rangeOf(values.subarray(i * pool, (i + 1) * pool)).high;
  return Float32Array.from({ length: Math.ceil(values.length / pool) }, peakOf);
}

function mapSection(view, name, cell, room) {
  const side = view[name];
  const heading = element("h3", MAP_TITLES[name]);
  const frames = frameMaps(side, cell);
  const maps = frames || [meanMap(side, cell)];
  if (maps[0] === null) return [heading, element("p", "The report had no room for this map.")];

  const scale = { colours: "inferno", ...rangeOf(maps.flatMap((map) => [...map])) };
  const sheet = element("div", "", `frames ${name}`);
  if (side.on_grid) {
    const areSmall = side.columns < side.rows || maps.length > MOST_LARGE_MAPS;
    const across = Math.min(maps.length, areSmall ? 6 : 4);
    const width = Math.min(Math.floor((room - 4 * (across - 1)) / across), 400);
    maps.forEach((map, frame) => {
      const caption = frames ? `frame ${frame}` : "mean over frames";
      const picture = videoFrame(view, frames ? frame : Math.floor(side.frames / 2));
      sheet.append(mapFigure(map, side, scale, width, caption, picture));
    });
  } else {
    const strip = pooled(maps[0], room);
    const caption = `${side.kind}s 0 to ${side.columns - 1}`;
    sheet.append(mapFigure(strip, { rows: 1, columns: strip.length }, scale, room, caption));
  }
  return Number.isNaN(scale.low) ? [heading, sheet] : [heading, colourLegend(scale), sheet];
}

function describeCoverage(view) {
  const sides = [view.key_map, view.query_map].filter(Boolean);
  const side = sides.find((one) => one.on_grid) || sides[0];
  if (side === undefined) return [`No maps: ${view.why_no_maps}.`];
  const names = [...side.details.keys()]
    .filter((cell) => side.details[cell] !== null)
    .map((cell) => nameOf(view, cell));
  const start = view.step_count > 1 ? "Maps are means over steps. " : "";
  if (names.length === cellCount(view)) return [`${start}Every head has maps for each frame.`];
  const list = element("details");
  list.append(element("summary", "Which heads"), targetString(names));
  return [
    `${start}${names.length} of ${cellCount(view)} heads have maps for each frame: those given ` +
      "as the report's targets, then those at either end of a metric.",
    list,
  ];
}

function renderHead(state) {
  const { view, focus, selected } = state;
  const cell = cellNamed(view, focus);
  const room = Math.floor(byId("head-maps").getBoundingClientRect().width); // clientWidth may round up.
  byId("head-title").textContent = `Block ${placeOf(view, cell)}`;
  byId("head-role").textContent = describeRole(view, cell);
  byId("select-head").textContent = selected.has(focus) ? "Deselect" : "Select";
  renderCurve(state, cell, room);
  for (const id of ["curve", "curve-caption"]) byId(id).hidden = view.step_count === 1;
  const held = Object.keys(MAP_TITLES).filter((name) => name in view);
  byId("head-maps").replaceChildren(...held.flatMap((name) => mapSection(view, name, cell, room)));
  byId("coverage").replaceChildren(...describeCoverage(view));
}
