// The guidance diagnosis.

function renderGuidance() {
  if (data.guidance === undefined) return;
  byId("guidance").hidden = false;
  byId("findings").append(...data.guidance.findings.map((finding) => element("li", finding)));
  fillTable(byId("guidance-summary"), data.guidance.summary);
  fillTable(byId("guidance-steps"), data.guidance.steps);
}
