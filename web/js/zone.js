// Painting a zone on a frame.

const ZONE_CANVAS = { width: 520, height: 300 };
const FEW_TOKENS = 4;

/** The painted places, and the size of the frame that they are on. */
const painted = { rows: 1, columns: 1, places: new Set() };

function zoneSide(view) {
  return zoneModes(view)[0] === "key_mass" ? view.key_map : view.query_map;
}

function paintedPlaces(view) {
  if (zoneModes(view).length === 0) return new Set();
  const side = zoneSide(view);
  if (side.rows !== painted.rows || side.columns !== painted.columns) {
    const before = (index, axis) => Math.floor(((index + 0.5) * painted[axis]) / side[axis]);
    const wasPainted = (row, column) =>
      painted.places.has(before(row, "rows") * painted.columns + before(column, "columns"));
    const places = new Set(placesWhere(side, wasPainted));
    Object.assign(painted, { rows: side.rows, columns: side.columns, places });
  }
  return painted.places;
}

function drawZone(view, cell) {
  const side = zoneSide(view);
  const picture = videoFrame(view, byId("zone-frame").value);
  const aspect = picture ? picture.width / picture.height : side.columns / side.rows;
  const widest = Math.min(ZONE_CANVAS.width, byId("zone-room").clientWidth);
  const width = Math.floor(Math.min(widest, ZONE_CANVAS.height * aspect));
  const height = Math.round(width / aspect);
  const context = prepare(byId("zone-canvas"), width, height);
  if (picture) {
    context.drawImage(picture, 0, 0, width, height);
  } else {
    const map = meanMap(side, cell);
    drawMap(context, map, side, { colours: "inferno", ...rangeOf(map) }, { width, height });
  }

  const places = paintedPlaces(view);
  const xOf = (column) => Math.round((column * width) / side.columns);
  const yOf = (row) => Math.round((row * height) / side.rows);
  for (const place of places) {
    const [row, column] = [Math.floor(place / side.columns), place % side.columns];
    const [x, y] = [xOf(column), yOf(row)];
    const [across, down] = [xOf(column + 1) - x, yOf(row + 1) - y];
    context.fillStyle = "rgb(0 190 255 / 35%)";
    context.fillRect(x, y, across, down);
    context.fillStyle = "rgb(0 220 255)";
    if (!places.has(place - side.columns)) context.fillRect(x, y, across, 2);
    if (!places.has(place + side.columns)) context.fillRect(x, y + down - 2, across, 2);
    if (column === 0 || !places.has(place - 1)) context.fillRect(x, y, 2, down);
    if (column === side.columns - 1 || !places.has(place + 1)) context.fillRect(x + across - 2, y, 2, down);
  }
}

function describeZone(view, zoneRanked) {
  if (zoneModes(view).length === 0) {
    const onGrid = [view.key_map, view.query_map].some((side) => side && side.on_grid);
    if (onGrid) return "The report had no room for these maps; raise its max_size.";
    return view.why_no_maps ? `No maps: ${view.why_no_maps}.` : "This stream has no tokens on a frame.";
  }
  const count = paintedPlaces(view).size;
  if (count === 0) {
    const surface = data.video ? "frame" : "open head's map";
    return `Drag over the ${surface} to rank the heads by their attention there.`;
  }
  if (view.nan && zoneRanked.length === 0) return `No head has a ratio: ${view.nan}.`;
  if (data.sample && zoneRanked.length === 0) return "No sampled query lies in the zone; enlarge it.";
  const caution = count < FEW_TOKENS ? " So small a zone gives noisy ratios." : "";
  const tokens = count === 1 ? "1 token" : `${count} tokens`;
  return `${tokens} a frame, on all frames, averaged over steps. Uniform attention is 1.${caution}`;
}

function renderZone({ view, focus, zoneRanked }) {
  byId("zone-caption").textContent = describeZone(view, zoneRanked);
  byId("zone").hidden = zoneModes(view).length === 0;
  if (byId("zone").hidden) return;
  const slider = byId("zone-frame");
  slider.max = zoneSide(view).frames - 1;
  slider.parentElement.hidden = !data.video || zoneSide(view).frames === 1;
  drawZone(view, cellNamed(view, focus));
}

/** The row and column under the pointer, with their fractions. */
function pointerPlace(side, event) {
  const box = byId("zone-canvas").getBoundingClientRect();
  const within = (share, count) => Math.max(0, Math.min(count - 1e-6, share * count));
  return {
    row: within((event.clientY - box.top) / box.height, side.rows),
    column: within((event.clientX - box.left) / box.width, side.columns),
  };
}

function placesWhere(side, test) {
  const all = Array.from({ length: side.rows * side.columns }, (_, place) => place);
  return all.filter((place) => test(Math.floor(place / side.columns), place % side.columns));
}

function placesInBox(side, from, to) {
  const between = (index, a, b) => index >= Math.floor(Math.min(a, b)) && index <= Math.max(a, b);
  return placesWhere(
    side,
    (row, column) => between(row, from.row, to.row) && between(column, from.column, to.column),
  );
}

/** Those near a line, so that a quick stroke leaves no gaps. */
function placesAlong(side, from, to) {
  const radius = Math.max(0.71, Math.min(side.rows, side.columns) / 16);
  const [down, across] = [to.row - from.row, to.column - from.column];
  return placesWhere(side, (row, column) => {
    const [y, x] = [row + 0.5 - from.row, column + 0.5 - from.column];
    const along = Math.max(0, Math.min(1, (y * down + x * across) / (down ** 2 + across ** 2 || 1)));
    return Math.hypot(y - along * down, x - along * across) <= radius;
  });
}

/** Follows one drag from its first event, calling `changed` as the zone changes. */
function paintZone(view, start, changed) {
  const side = zoneSide(view);
  const places = paintedPlaces(view);
  const before = [...places];
  const tool = start.shiftKey ? "eraser" : byId("tool").value;
  let from = pointerPlace(side, start);
  const follow = (event) => {
    const to = pointerPlace(side, event);
    if (tool === "box") {
      places.clear();
      for (const place of [...before, ...placesInBox(side, from, to)]) places.add(place);
    } else {
      for (const place of placesAlong(side, from, to)) places[tool === "eraser" ? "delete" : "add"](place);
      from = to;
    }
    changed();
  };
  const canvas = byId("zone-canvas");
  canvas.setPointerCapture(start.pointerId);
  canvas.onpointermove = follow;
  canvas.onlostpointercapture = () => (canvas.onpointermove = null);
  follow(start);
}
