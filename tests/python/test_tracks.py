"""Tracks, on heads whose q and k are planted."""

import csv
import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import headscope as hs
from support import assert_close, headscope
from test_edits import Bare

GRID = FRAMES, ROWS, COLUMNS = (4, 9, 12)
SIZE = (240, 90)
SHIFTS = [(0, 0), (1, 2), (2, 3), (2, 5)]
"""Of the picture in each frame, in rows and columns. What leaves the frame is gone."""
STAYS, FOLLOWS, NOISE = range(3)


def planted_tensors():
    def features(*shape):
        return 6 * F.normalize(torch.randn(*shape, 32), dim=-1)

    picture = features(ROWS + 2, COLUMNS + 5)
    moving = torch.stack(
        [picture[2 - down :, 5 - right :][:ROWS, :COLUMNS] for down, right in SHIFTS]
    )
    heads = [features(ROWS, COLUMNS).expand(FRAMES, -1, -1, -1), moving]
    return [torch.stack([*heads, features(*GRID)], 3).flatten(0, 2)[None] for _ in "qk"]


def run_of(q, k, **options):
    model = Bare()
    with hs.capture(model, **{"grid": GRID, "keep_qk": "all", "quiet": True} | options) as run:
        model(q, k, k)
    return run


@pytest.fixture
def run():
    return run_of(*planted_tensors())


def test_the_head_that_follows_is_picked_and_points_move_with_the_picture(run):
    tracks = hs.track(run, [(0, 43, 27), (2, 150, 50)], frame_size=SIZE)
    assert tracks.heads[0]["head"] == FOLLOWS
    [stays] = [row for row in tracks.heads if row["head"] == STAYS]
    assert (stays["score"], stays["returned"], stays["stayed"]) == (0, 1, 1)
    moves = np.array(SHIFTS)[:, ::-1] * (20, 10)
    assert (
        abs(tracks.points - [np.add(moves, (43, 27)), np.add(moves - moves[2], (150, 50))]).max()
        < 1
    )
    assert tracks.visible.all()


def test_a_head_with_nan_is_left_out():
    q, k = planted_tensors()
    k[0, 150, FOLLOWS] = torch.nan
    with pytest.warns(UserWarning, match="NaN|no kept head follows"):
        tracks = hs.track(run_of(q, k), [(0, 43, 27)])
    assert {row["head"] for row in tracks.heads} == {STAYS, NOISE}
    assert np.isfinite(tracks.points).all()


def test_a_point_that_leaves_the_frame_is_hidden(run):
    tracks = hs.track(run, [(0, 170, 5)], frame_size=SIZE, heads=FOLLOWS)
    assert tracks.visible.tolist() == [[True, True, True, False]]


def test_places_and_confidence_equal_float64_among_other_tokens():
    q, k = torch.randn(2, 1, 3 + 432 + 2, 2, 8)
    tracks = hs.track(run_of(q, k, extra=(3, 2)), [(1, 5.5, 4.5)], frame_size=(COLUMNS, ROWS))
    keys = k[0, 3:-2].double().view(FRAMES, -1, 2, 8)
    scores = torch.einsum("hd,fthd->fht", q[0, 3 + 108 + 4 * COLUMNS + 5].double(), keys) / 8**0.5
    places = torch.cartesian_prod(torch.arange(ROWS), torch.arange(COLUMNS))
    for frame in (0, 2, 3):
        weights = scores[frame].softmax(-1).mean(0)
        near = weights * ((places - places[weights.argmax()]).abs() <= 1).all(1)
        assert_close(tracks.points[0, frame], (near @ places.double() / near.sum()).flip(0) + 0.5)
        assert_close(tracks.confidence[0, frame], weights.max())


def test_the_picture_has_the_point_on_each_frame(run, tmp_path):
    tracks = hs.track(run, [(0, 43, 27)], frame_size=SIZE, best=1)
    figure = tracks.plot(
        frames=np.zeros((FRAMES, 90, 120, 3), np.uint8), cell_size=90, colormap="hot"
    )
    figure.save(tmp_path / "tracks.gif")
    assert Image.open(tmp_path / "tracks.gif").n_frames == figure.pages == FRAMES
    is_red = [
        (page[..., 0] > 200) & (page[..., 2] < 60) for page in map(figure.array, range(FRAMES))
    ]
    rightmost = [np.nonzero(one)[1].max() for one in is_red]
    assert np.diff(rightmost).tolist() == [40, 20, 40]
    assert tracks.plot(frame_mode="all").pages == 1


def test_the_command_gives_the_same(run, tmp_path):
    run.save(tmp_path / "run")
    line = f"track {tmp_path}/run --at 0,43,27 --at 2,150,50 --frame-size 240x90 --best 1"
    rows = csv.DictReader(io.StringIO(headscope(f"{line} --format csv -o {tmp_path}/t.png").stdout))
    expected = hs.track(run, [(0, 43, 27), (2, 150, 50)], frame_size=SIZE, best=1)
    assert_close(
        [[float(row[name]) for name in "xy"] for row in rows], expected.points.reshape(-1, 2)
    )
    assert Image.open(tmp_path / "t.png").width > 1000
    assert headscope(f"track {tmp_path}/run --format targets").stdout.startswith(f"0,{FOLLOWS}\n")


def test_in_the_report_a_click_shows_the_track(browser, tmp_path):
    path = run_of(*planted_tensors(), keep_qk=f"0:{FOLLOWS}").report(tmp_path / "report.html")
    page = browser.new_page()
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")
    page.locator("#track-start").click(position={"x": 30 * 8.5, "y": 30 * 0.5})
    assert page.locator("#track-frames figcaption").all_inner_texts() == [
        "frame 1: row 1, column 10",
        "frame 2: row 2, column 11",
        "frame 3: hidden",
    ]


@pytest.mark.parametrize(
    ("points", "options", "words"),
    [
        ([(4, 0, 0)], {}, "frames count the grid's, 0 to 3"),
        ([(0, 500, 0)], {"frame_size": SIZE}, "outside the frame of 240x90"),
        ((0, 5, 5), {}, r"list of \(frame, x, y\)"),
        ([(0.5, 5, 5)], {}, "whole number"),
        ([], {"best": 0}, "at least 1"),
        ([], {"frame_size": (0, 3)}, "frame_size="),
    ],
)
def test_mistakes_are_named(run, points, options, words):
    with pytest.raises(hs.Error, match=words):
        hs.track(run, points, **options)


def test_a_run_that_cannot_be_tracked_says_what_it_lacks():
    tensors = planted_tensors()
    for options, words in (
        ({"keep_qk": None}, "keep_qk="),
        ({"grid": None}, "grid="),
        ({"grid": (1, 36, 12)}, "several frames"),
    ):
        with pytest.raises(hs.Error, match=words):
            hs.track(run_of(*tensors, **options))
