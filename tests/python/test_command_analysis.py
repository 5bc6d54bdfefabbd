"""The analysis and picture commands give what Python gives."""

import csv
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

import headscope as hs
from recorded import pairs, record
from support import assert_close, column, headscope

BOX = (0, 0, 0.5, 0.5)


@pytest.fixture(scope="module")
def runs():
    return record(keep_qk="1:all", probes={"cross": {"=cat": [2, 3]}}), record(1)


@pytest.fixture(autouse=True)
def files(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs[0].save("a.st")
    runs[1].save("b.st")
    (tmp_path / "frames").mkdir()
    for frame in range(3):
        Image.fromarray(np.tri(32, 48, 8 * frame, dtype=bool)).save(f"frames/{frame}.png")


@pytest.mark.parametrize(
    ("line", "ask", "name"),
    [
        (
            "compare a.st b.st --metric tube --mode zscore --step 1 --top 4",
            lambda a, b: hs.compare(a, b, "tube", mode="zscore", step=1, top=4),
            "difference",
        ),
        (
            "candidates a.st b.st --metrics sink,tube --top 2 --controls 2 --control-mode random "
            "--seed 5 --group controls",
            lambda a, b: (
                hs.candidates(
                    a, b, "sink,tube", top=2, controls=2, control_mode="random", seed=5
                ).controls
            ),
            "score",
        ),
        (
            "zone a.st --mask frames --mode both --invert --threshold 0.3 --first-frame",
            lambda a, b: hs.zone(
                a, "frames", "both", invert=True, threshold=0.3, aggregate_time=False
            ),
            "ratio",
        ),
        (
            "zone a.st --box 0,0,30,20 --frame-size 60x40 --mode query_mass --word 2-3",
            lambda a, b: hs.zone(a, BOX, "query_mass", word="=cat"),
            "ratio",
        ),
        (
            "words a.st --word dog=4-5 --per-head --top 2",
            lambda a, b: hs.word_maps(a, {"dog": [4, 5]}, per_head=True).peaks(2),
            "value",
        ),
        ("point a.st --at 1,2,3", lambda a, b: hs.point_probe(a, (1, 2, 3)).peaks(), "value"),
        (
            "region a.st --box 0,0,0.5,0.5 --stream cross --mean-heads",
            lambda a, b: hs.region_probe(a, BOX, stream="cross", mean_heads=True).peaks(),
            "value",
        ),
    ],
)
def test_tables(runs, line, ask, name):
    rows, expected = json.loads(headscope(line + " --format json").stdout), ask(*runs)
    assert pairs(rows) == pairs(expected)
    assert_close(column(rows, name), column(expected, name), 1e-6)
    assert f"{expected[0][name]:.4f}" in headscope(line).stdout


@pytest.mark.parametrize(
    ("line", "ask"),
    [
        ("metrics a.st --metric sink", lambda a, b: hs.plot.metrics(a, "sink")),
        ("evolution a.st --block 1", lambda a, b: hs.plot.evolution(a, blocks=1)),
        (
            "key-map a.st --frames frames --frame-mode all --opacity 0.3",
            lambda a, b: hs.plot.key_map(a, frames="frames", frame_mode="all", opacity=0.3),
        ),
        ("query-map a.st --stream ca", lambda a, b: hs.plot.query_map(a, stream="cross")),
        (
            "grid a.st --view diff --normalize global --no-labels",
            lambda a, b: hs.plot.grid(a, "diff", normalize="global", labels=False),
        ),
        ("compare a.st b.st --colormap hot", lambda a, b: hs.compare(a, b).plot(colormap="hot")),
        ("zone a.st --box 0,0,.5,.5", lambda a, b: hs.zone(a, BOX).plot()),
        ("words a.st", lambda a, b: hs.word_maps(a).plot()),
        ("point a.st --at 5", lambda a, b: hs.point_probe(a, 5).plot()),
        (
            "region a.st --box 0,0,.5,.5 --stream sa",
            lambda a, b: hs.region_probe(a, BOX, stream="self").plot(),
        ),
    ],
)
def test_pictures(runs, tmp_path, line, ask):
    assert headscope(f"plot {line} -o picture.png").stdout == "picture.png\n"
    assert (tmp_path / "picture.png").read_bytes() == ask(*runs).png()


@pytest.mark.parametrize("form", ["csv", "targets"])
def test_candidates_paste_as_targets(runs, form):
    printed = headscope(f"candidates a.st b.st --top 2 --controls 2 --format {form}").stdout
    assert hs.parse_targets(printed) == sorted(pairs(hs.candidates(*runs, top=2, controls=2)))


def test_compare_prints_each_run_s_range(runs):
    ranges = hs.compare(*runs).ranges
    assert f"B b.st: min {ranges['b']['min']:.4g}, max" in headscope("compare a.st b.st").stdout


def test_a_name_cannot_become_a_spreadsheet_formula():
    rows = csv.DictReader(io.StringIO(headscope("words a.st --format csv").stdout))
    assert {row["word"] for row in rows} == {"'=cat"}


def test_merge():
    for head in (0, 1):
        record(heads=head).save(f"{head}.st")
    headscope("merge 0.st 1.st -o whole.st")
    assert str(hs.load("whole.st").metrics()) == str(record().metrics())


def test_a_report_with_another_run_and_frames(tmp_path):
    headscope("report a.st --against b.st --frames frames -o page.html")
    page = (tmp_path / "page.html").read_text()
    assert '"name":"b"' in page
    assert '"pictures"' in page


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("inspect dump.pt", 1, "hs.import_toolkit"),
        ("merge a.st b.st -o old.png", 2, "conflict"),
        ("merge a.st b.st -o b.st", 2, "also an input"),
        ("zone a.st", 2, "--mask or --box"),
        ("zone a.st --mask old.png", 1, "cannot read a video or picture"),
        ("zone a.st --mask cut.png", 1, "damaged"),
        ("zone a.st --box 0,0,1", 2, "left,top,right,bottom"),
        ("zone b.st --box 0,0,.5,.5 --mode within", 2, "keep_qk="),
        ("zone b.st --box 0,0,.5,.5 --step 1", 2, "maps='steps'"),
        ("compare a.st", 2, "RUN_B"),
        ("plot", 2, "plot --help"),
        ("plot grid a.st -o grid.jpg", 2, ".png, .svg or .npy"),
        ("plot grid a.st -o old.png --normalize all", 2, "per_cell"),
        ("plot zone a.st --mask cut.png -o cut.png", 2, "also an input"),
        ("plot key-map a.st --frames frames -o frames/0.png", 2, "also an input"),
        ("report a.st -o old.png", 2, "ending in .html"),
        ("plot key-map a.st --frames cut.png -o old.png", 1, "damaged"),
    ],
)
def test_a_mistake_gets_one_line_and_damages_nothing(tmp_path, line, status, words):
    torch.save({"attn": {}}, "dump.pt")
    (tmp_path / "old.png").write_text("precious")
    (tmp_path / "cut.png").write_bytes((tmp_path / "frames/0.png").read_bytes()[:-30])
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    done = headscope(line, status)
    [message] = done.stderr.splitlines()
    assert words in message
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before
