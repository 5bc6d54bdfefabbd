// A click on the first frame shows where the kept heads follow that point to.

const TRACK_WIDTH = 360;
const TRACK_PANELS = 8;
const TRACK_COLOUR = "#00e5ff";

/** For each frame: its place, in tokens, and whether it is visible there. */
function trackOf(index) {
  const { frames } = data.tracks;
  const points = decoded(data.tracks, "points", "float32").subarray(2 * index * frames);
  const visible = decoded(data.tracks, "visible", "float32").subarray(index * frames);
  const at = (_, frame) => ({ x: points[2 * frame], y: points[2 * frame + 1], seen: visible[frame] > 0 });
  return Array.from({ length: frames }, at);
}

function trackNear(x, y) {
  const count = decoded(data.tracks, "visible", "float32").length / data.tracks.frames;
  const distance = ([start]) => Math.hypot(start.x - x, start.y - y);
  const all = Array.from({ length: count }, (_, index) => trackOf(index));
  return all.reduce((best, track) => (distance(track) < distance(best) ? track : best));
}

/** A frame with the point in it, and its way up to the frame `until`. */
function drawTrack(canvas, track, frame, until, width) {
  const { rows, columns } = data.tracks;
  const picture = videoFrame(data.tracks, frame);
  const height = Math.round(picture ? (width * picture.height) / picture.width : (width * rows) / columns);
  const context = prepare(canvas, width, height);
  context.fillStyle = "#3c4048";
  context.fillRect(0, 0, width, height);
  if (picture) context.drawImage(picture, 0, 0, width, height);
  const placeOfPoint = ({ x, y }) => [(x * width) / columns, (y * height) / rows];
  const way = track.slice(0, until + 1).filter(({ seen }) => seen);
  strokeCurve(context, way.map(placeOfPoint), TRACK_COLOUR, []);
  if (!track[frame].seen) return;
  context.strokeStyle = "white";
  context.beginPath();
  context.arc(...placeOfPoint(track[frame]), 6, 0, 2 * Math.PI);
  context.stroke();
}

function showTrack(track) {
  const last = track.length - 1;
  drawTrack(byId("track-start"), track, 0, last, Math.min(TRACK_WIDTH, byId("tracks").clientWidth - 40));
  const count = Math.min(TRACK_PANELS, last);
  const panels = Array.from({ length: count }, (_, panel) => {
    const frame = Math.round(((panel + 1) * last) / count);
    const { x, y, seen } = track[frame];
    const place = seen ? `row ${Math.floor(y)}, column ${Math.floor(x)}` : "hidden";
    const figure = element("figure");
    figure.append(element("canvas"), element("figcaption", `frame ${frame}: ${place}`));
    drawTrack(figure.firstChild, track, frame, frame, TRACK_WIDTH / 2);
    return figure;
  });
  byId("track-frames").replaceChildren(...panels);
}

function renderTracks() {
  byId("tracks").hidden = !data.tracks;
  if (!data.tracks) return;
  const { rows, columns, caption, notes } = data.tracks;
  byId("track-caption").textContent = [caption, ...notes].join("; ");
  showTrack(trackNear(columns / 2, rows / 2));
  byId("track-start").addEventListener("click", ({ target, offsetX, offsetY }) => {
    showTrack(trackNear((offsetX * columns) / target.clientWidth, (offsetY * rows) / target.clientHeight));
  });
}
