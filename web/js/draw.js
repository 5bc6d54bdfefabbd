// Elements, canvases and colours.

function byId(id) {
  return document.getElementById(id);
}

/** All text goes in through textContent, so nothing from a run is ever read as markup. */
function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** Fills a menu, with the reader's last choice if that is on offer. Returns the index chosen. */
function offer(id, values, labels = values, fallback = 0) {
  const menu = byId(id);
  const offered = [...menu.options].map((option) => `${option.value} ${option.text}`);
  if (String(offered) === String(values.map((value, i) => `${value} ${labels[i]}`))) {
    return menu.selectedIndex;
  }
  const chosen = values.map(String).indexOf(menu.dataset.wanted);
  menu.replaceChildren(...values.map((value, i) => new Option(labels[i], value)));
  menu.selectedIndex = chosen >= 0 ? chosen : fallback;
  return menu.selectedIndex;
}

function formatNumber(value, digits = 4) {
  if (Number.isNaN(value)) return "no value";
  if (value === 0) return "0";
  if (Math.abs(value) < 1e-3) return value.toExponential(digits - 2);
  return Math.abs(value) >= 10 ** digits ? value.toFixed(0) : value.toPrecision(digits);
}

function formatRange({ low, high }) {
  return Number.isNaN(low) ? "no value" : `${formatNumber(low)} to ${formatNumber(high)}`;
}

/** Columns with no value are left out. */
function fillTable(table, [titles, ...rows]) {
  const used = [...titles.keys()].filter((i) => rows.some((row) => row[i] !== null));
  const addRow = (tag, texts) => table.insertRow().append(...texts.map((text) => element(tag, text)));
  const textOf = (cell) => (typeof cell === "number" && cell % 1 !== 0 ? formatNumber(cell, 3) : cell);
  addRow("th", used.map((i) => titles[i].replace("_", " ")));
  for (const row of rows) addRow("td", used.map((i) => textOf(row[i])));
  return table;
}

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name);
}

/** Sizes and clears a canvas. Its context then counts in CSS pixels. */
function prepare(canvas, width, height) {
  const density = Math.ceil(window.devicePixelRatio);
  Object.assign(canvas, { width: width * density, height: height * density });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(density, density);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  context.fillStyle = themeColour("--muted");
  return context;
}

/** A scale is { colours, low, high }. Returns [red, green, blue]. */
function colourOf(scale, value) {
  const span = scale.high - scale.low;
  const flat = span <= 4e-6 * Math.max(Math.abs(scale.low), Math.abs(scale.high));
  const share = flat ? 0.5 : (value - scale.low) / span;
  const level = Math.max(0, Math.min(255, Math.floor(share * 256)));
  return decoded(data.colours, scale.colours, "bytes").subarray(3 * level, 3 * level + 3);
}

function hatch(context, width, height) {
  context.save();
  context.beginPath();
  context.rect(0, 0, width, height);
  context.clip();
  context.beginPath();
  for (let x = 0; x < width + height; x += 6) {
    context.moveTo(x, 0);
    context.lineTo(x - height, height);
  }
  context.strokeStyle = themeColour("--missing");
  context.lineWidth = 1.5;
  context.stroke();
  context.restore();
}

/** Stretches rows x columns values over a size from the origin. Those with no value stay clear. */
function drawValues(context, valueAt, { rows, columns }, scale, { width, height, smooth = false }) {
  const image = new ImageData(columns, rows);
  for (let i = 0; i < rows * columns; i++) {
    const value = valueAt(Math.floor(i / columns), i % columns);
    if (Number.isNaN(value)) continue;
    image.data.set(colourOf(scale, value), 4 * i);
    image.data[4 * i + 3] = 255;
  }
  const small = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  small.getContext("2d").putImageData(image, 0, 0);
  context.imageSmoothingEnabled = smooth;
  context.drawImage(small, 0, 0, width, height);
  context.imageSmoothingEnabled = true;
}

function cssGradient(scale) {
  const stops = Array.from({ length: 17 }, (_, i) => scale.low + ((scale.high - scale.low) * i) / 16);
  return stops.map((value) => `rgb(${colourOf(scale, value)})`);
}

const videoPictures = new Map();

/** Resolves once the video's frames can be drawn. */
function loadVideo() {
  const pictures = data.video === undefined ? {} : data.video.pictures;
  for (const [name, url] of Object.entries(pictures)) {
    videoPictures.set(name, Object.assign(new Image(), { src: url }));
  }
  return Promise.all([...videoPictures.values()].map((picture) => picture.decode()));
}

/** The picture under a latent frame, or undefined. */
function videoFrame(view, frame) {
  return data.video && videoPictures.get(data.video.stages[view.stage][frame]);
}

/** One frame of a map, over the video if there is one. */
function drawMap(context, values, side, scale, size, picture) {
  if (picture) {
    context.filter = "grayscale(1)";
    context.drawImage(picture, 0, 0, size.width, size.height);
    context.filter = "none";
    context.globalAlpha = 0.6;
  } else {
    hatch(context, size.width, size.height);
  }
  const valueAt = (row, column) => values[row * side.columns + column];
  drawValues(context, valueAt, side, scale, { ...size, smooth: Boolean(picture) });
  context.globalAlpha = 1;
}
