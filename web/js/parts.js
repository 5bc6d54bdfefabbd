// The parts that the report's maker added: text, tables, pictures and clips.

const FRAME_MILLISECONDS = 250;
const STRIP_FRAMES = 5;

function pictureOf(url, alt) {
  return Object.assign(element("img"), { src: url, alt });
}

/** It plays, above a strip of its frames. */
function clipOf({ name, frames }) {
  let shown = Math.floor(frames.length / 2);
  const player = pictureOf(frames[shown], name);
  if (!window.matchMedia("(prefers-reduced-motion: reduce)").matches) {
    window.setInterval(() => (player.src = frames[++shown % frames.length]), FRAME_MILLISECONDS);
  }
  const strip = element("div", "", "strip");
  const count = Math.min(STRIP_FRAMES, frames.length);
  for (let i = 0; i < count; ++i) {
    const index = Math.round((i * (frames.length - 1)) / Math.max(count - 1, 1));
    strip.append(pictureOf(frames[index], `${name}, frame ${index}`));
  }
  const clip = element("figure", "", "clip");
  clip.append(element("figcaption", name), player, strip);
  return clip;
}

function nodesOf(item) {
  if (item.text !== undefined) return [element("p", item.text)];
  if (item.pictures) {
    return item.pictures.map(({ url, width }) => Object.assign(pictureOf(url, item.about), { width }));
  }
  const box = element("div", "", item.clips ? "clips" : "scrolls");
  box.append(...(item.clips ? item.clips.map(clipOf) : [fillTable(element("table"), item.table)]));
  return [box];
}

function renderParts() {
  for (const { title, items } of data.parts) {
    const body = element("div", "", "items");
    body.append(...items.flatMap(nodesOf));
    const section = element("section");
    section.append(element("h2", title), body);
    byId("parts").append(section);
  }
  byId("parts").hidden = data.parts.length === 0;
}
