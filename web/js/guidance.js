// The guidance diagnosis.

/** Columns with no value are left out. */
function fillTable(id, [titles, ...rows]) {
  const used = [...titles.keys()].filter((i) => rows.some((row) => row[i] !== null));
  const addRow = (tag, texts) => byId(id).insertRow().append(...texts.map((text) => element(tag, text)));
  const textOf = (cell) => (typeof cell === "number" && cell % 1 !== 0 ? formatNumber(cell, 3) : cell);
  addRow("th", used.map((i) => titles[i].replace("_", " ")));
  for (const row of rows) addRow("td", used.map((i) => textOf(row[i])));
}

function renderGuidance() {
  if (data.guidance === undefined) return;
  byId("guidance").hidden = false;
  byId("findings").append(...data.guidance.findings.map((finding) => element("li", finding)));
  fillTable("guidance-summary", data.guidance.summary);
  fillTable("guidance-steps", data.guidance.steps);
}
