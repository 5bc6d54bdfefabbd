// The run's numbers, as src/report writes them. A cell counts a view's heads within its blocks.

const data = JSON.parse(document.getElementById("data").textContent);

function decodeBytes(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

const HALF_VALUES = Float32Array.from({ length: 65536 }, (_, bits) => {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return NaN;
  const size = exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15);
  return bits & 32768 ? -size : size;
});

const DECODERS = {
  bytes: (bytes) => bytes,
  int32: (bytes) => new Int32Array(bytes.buffer),
  float32: (bytes) => new Float32Array(bytes.buffer),
  float16: (bytes) => {
    const halves = new Uint16Array(bytes.buffer);
    return new Float32Array(halves.length).map((_, i) => HALF_VALUES[halves[i]]);
  },
};

/** An array is decoded when it is first used, so that a large report opens quickly. */
function decoded(owner, field, type) {
  if (typeof owner[field] === "string") owner[field] = DECODERS[type](decodeBytes(owner[field]));
  return owner[field];
}

function cellCount(view) {
  return view.blocks.length * view.heads.length;
}

function headOf(view, cell) {
  const count = view.heads.length;
  return { block: view.blocks[Math.floor(cell / count)], head: view.heads[cell % count] };
}

// Such as "3 (layers.1), head 8", if the model has its own names for its blocks.
function placeOf(view, cell) {
  const { block, head } = headOf(view, cell);
  const name = view.block_names?.[view.blocks.indexOf(block)];
  return `${block}${name ? ` (${name})` : ""}, head ${head}`;
}

function nameOf(view, cell) {
  const { block, head } = headOf(view, cell);
  return `${block}:${head}`;
}

/** The cell of a name such as "24:8", or -1. */
function cellNamed(view, name) {
  const [block, head] = name.split(":").map(Number);
  if (!view.blocks.includes(block) || !view.heads.includes(head)) return -1;
  return view.blocks.indexOf(block) * view.heads.length + view.heads.indexOf(head);
}

/** A metric's "values", "errors" or "against" at one of the view's steps; step 0 is their mean. */
function cellsOf(view, metric, field, step) {
  const all = decoded(metric, field, field === "errors" ? "float16" : "float32");
  return all.subarray(step * cellCount(view), (step + 1) * cellCount(view));
}

function known(values) {
  return values.filter((value) => !Number.isNaN(value));
}

function rangeOf(values) {
  const some = known(values);
  if (some.length === 0) return { low: NaN, high: NaN };
  return { low: some.reduce((a, b) => Math.min(a, b)), high: some.reduce((a, b) => Math.max(a, b)) };
}

/** The cells that have a value, highest first. Ties go to the lower block, then head. */
function rankCells(cells, score = (value) => value) {
  const present = [...cells.keys()].filter((cell) => !Number.isNaN(cells[cell]));
  return present.sort((a, b) => score(cells[b]) - score(cells[a]) || a - b);
}

/** As the library's compare. */
function differences(a, b, mode) {
  const both = known([...a, ...b].filter((_, i) => !Number.isNaN(a[i % a.length] - b[i % a.length])));
  const mean = both.reduce((sum, value) => sum + value, 0) / both.length;
  const deviation = Math.sqrt(both.reduce((sum, value) => sum + (value - mean) ** 2, 0) / both.length);
  return Float64Array.from(a, (value, cell) => {
    const larger = Math.max(Math.abs(value), Math.abs(b[cell]));
    const unit = { absolute: 1, relative_pct: larger / 100, zscore: deviation }[mode];
    return value === b[cell] ? 0 : (value - b[cell]) / unit;
  });
}

function zoneModes(view) {
  const hasOverview = (side) => side !== undefined && side.overview !== undefined;
  const modes = [];
  if (hasOverview(view.key_map)) modes.push("key_mass");
  if (hasOverview(view.query_map)) modes.push("query_mass");
  return modes.length === 2 ? [...modes, "both"] : modes;
}

/** As the library's zone, for a list of places in the frame. */
function zoneRatios(view, places, mode) {
  if (mode === "both") {
    const others = zoneRatios(view, places, "query_mass");
    return zoneRatios(view, places, "key_mass").map((ratio, cell) => (ratio + others[cell]) / 2);
  }
  const side = mode === "key_mass" ? view.key_map : view.query_map;
  const overview = decoded(side, "overview", "float16");
  return Float64Array.from(side.counts_of_cell, (pattern, cell) => {
    const counts = decoded(side.counts, pattern, "int32");
    const start = cell * side.rows * side.columns;
    let sum = 0;
    let total = 0;
    for (const place of places) {
      if (counts[place] > 0) sum += counts[place] * overview[start + place];
      total += counts[place];
    }
    return sum / total;
  });
}

/** A head's map averaged over frames, or null. */
function meanMap(side, cell) {
  if (side.overview === undefined) return null;
  const size = side.rows * side.columns;
  const mean = decoded(side, "means", "float32")[cell];
  const ratios = decoded(side, "overview", "float16").subarray(cell * size, (cell + 1) * size);
  return ratios.map((ratio) => ratio * mean);
}

/** A head's map on each frame, or null if the report had no room for it. */
function frameMaps(side, cell) {
  const detail = side.details[cell];
  if (detail === null) return null;
  const noValue = 255;
  const values = Float32Array.from(decoded(detail, "levels", "bytes"), (level) =>
    level === noValue ? NaN : detail.low + ((detail.high - detail.low) * level) / (noValue - 1),
  );
  const size = side.rows * side.columns;
  return Array.from({ length: side.frames }, (_, i) => values.subarray(i * size, (i + 1) * size));
}

/** Names such as "24:8" in the form that every target field reads. */
function targetString(names) {
  const pairs = [...names].map((name) => name.split(":").map(Number));
  const headsOfBlock = new Map();
  for (const [block, head] of pairs.sort((a, b) => a[0] - b[0] || a[1] - b[1])) {
    headsOfBlock.set(block, [...(headsOfBlock.get(block) || []), head]);
  }
  return [...headsOfBlock].map(([block, heads]) => `${block}:${heads.join(",")}`).join(" | ");
}
