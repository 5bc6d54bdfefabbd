"""The report, as a browser shows it."""

import html
import json
import re
import shutil
import subprocess

import pytest

import headscope as hs
from support import GRID, Model, tokens

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")

HELPERS = """
const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);
function choose(id, value) {
  byId(id).value = value;
  byId(id).dispatchEvent(new Event("change", { bubbles: true }));
}
function hover(x, y) {
  const canvas = document.querySelector("canvas");
  const box = canvas.getBoundingClientRect();
  canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.x + x, clientY: box.y + y }));
  return texts("#tooltip strong, #tooltip dd");
}
function colour(x, y) {
  return [...document.querySelector("canvas").getContext("2d").getImageData(x, y, 1, 1).data];
}
"""


def evaluate(run, folder, expression, title=""):
    """Opens the run's report and returns the value of a JavaScript expression there."""
    page = run.report(folder / "report.html", title=title)
    answer = f"document.body.textContent = JSON.stringify({expression})"
    page.write_text(page.read_text() + f"<script>{HELPERS}{answer}</script>")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    line = [BROWSER, *options, f"--user-data-dir={folder / 'browser'}", page.as_uri()]
    document = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", document, re.DOTALL)[1]))


def record(**options):
    model = Model()
    with hs.capture(model, grid=GRID, **options) as run:
        for step in range(2):
            model(tokens(seed=step), tokens(7))
    return run


def test_each_stream_has_a_heatmap_of_each_of_its_metrics(tmp_path):
    run = record()
    own, cross = evaluate(run, tmp_path, '[texts("h2"), (choose("stream", "cross"), texts("h2"))]')
    assert sorted(own) == sorted(list(run.metrics()[0])[8:])
    assert own[-1] == "extra"
    assert cross == ["entropy", "entropy_norm", "sink"]


def test_cells_show_the_run_s_numbers(tmp_path):
    run = record(blocks="1-2")
    rows = run.metrics(streams="self", steps=1, sort="entropy")
    # Two blocks by two heads make cells of 128 x 60 pixels, from (44, 4).
    points = [(108 + 128 * row["head"], 34 + 60 * (row["block"] - 1)) for row in rows]
    looks = ",".join(f"[hover{point}, colour{point}]" for point in points)
    seen = evaluate(run, tmp_path, f'(choose("step", 1), [{looks}])')
    for row, (tooltip, _) in zip(rows, seen, strict=True):
        assert tooltip[0] == f"block {row['block']}, head {row['head']}"
        assert float(tooltip[1]) == pytest.approx(row["entropy"], rel=1e-3)
    assert (seen[0][1], seen[-1][1]) == ([253, 231, 37, 255], [68, 1, 84, 255])


def test_a_sampled_run_says_so(tmp_path):
    title, tooltip = evaluate(record(sample=6), tmp_path, '[texts("h2")[0], hover(60, 10)]')
    assert title == "entropy (sampled)"
    assert "±" in tooltip[1]


def test_text_stays_text(tmp_path):
    text = '</script><b>bold</b> /*DATA*/ & "quotes"'
    found = evaluate(
        record(note=text), tmp_path, '[texts("h1"), texts("#facts dd"), texts("b")]', text
    )
    assert found[0] == [text]
    assert text in found[1]
    assert found[2] == []
