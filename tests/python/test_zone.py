"""Zone ratios against dense maps, and masks in every form."""

import numpy as np
import pytest
import torch
from PIL import Image

import headscope as hs
import planted
from recorded import VIDEO, by_head, dense, focus, pairs, ranked, record
from support import Model, assert_close, tokens

MODES = ["key_mass", "query_mass", "both", "within"]
ZONE = np.zeros(VIDEO[1:], dtype=bool)
ZONE[1:3, 2:5] = True
PIXELS = np.kron(ZONE, np.ones((8, 8), dtype=bool))


def expected_ratios(weights, mode, zone, grid):
    """`zone` and `grid` are token numbers, and `weights` is [step, block, head, query, key]."""
    if mode == "both":
        return np.mean([expected_ratios(weights, one, zone, grid) for one in MODES[:2]], axis=0)
    if mode == "query_mass":
        sharpness = focus(weights).mean(0)
        return sharpness[..., zone].mean(-1) / sharpness[..., grid].mean(-1)
    key_map = (weights[..., zone, :] if mode == "within" else weights).mean((0, 3))
    return key_map[..., zone].sum(-1) / key_map[..., grid].sum(-1) / (len(zone) / len(grid))


@pytest.fixture(scope="module")
def run():
    return record(keep_qk="all", probes={"cross": {"cat": [2, 3]}})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("frames", [3, 1])
def test_ratios_leave_out_extra_tokens(mode, frames):
    run = record(extra=(2, 3), keep_qk="all" if mode == "within" else None)
    zone = 2 + np.flatnonzero(np.tile(ZONE, (frames, 1, 1)))
    expected = expected_ratios(dense(count=77), mode, zone, 2 + np.arange(frames * ZONE.size))
    result = hs.zone(run, PIXELS, mode, aggregate_time=frames > 1)
    assert_close(by_head(result, "ratio"), expected)
    assert pairs(result) == ranked(expected)


@pytest.mark.parametrize("mode", MODES)
def test_a_moving_zone_at_one_step_of_a_masked_call(mode):
    attn_mask = torch.rand(72, 72) < 0.7
    moving = np.stack([np.roll(ZONE, frame - 1, axis=1) for frame in range(3)])
    run = record(attn_mask=attn_mask, keep_qk="all", maps="steps")
    weights = dense(attn_mask=attn_mask)[1:2]
    expected = expected_ratios(weights, mode, np.flatnonzero(moving), np.arange(72))
    # The maps of single steps are stored in float16.
    tolerance = 1e-4 if mode == "within" else 1e-3
    assert_close(by_head(hs.zone(run, moving, mode, step=1), "ratio"), expected, tolerance)


@pytest.mark.parametrize("mode", MODES)
def test_uniform_attention_gives_one(mode):
    model = Model(1)
    with hs.capture(model, grid=VIDEO, keep_qk="all", quiet=True) as run:
        model(torch.ones_like(tokens(72)))
    assert_close([row["ratio"] for row in hs.zone(run, ZONE, mode)], [1, 1])


@pytest.mark.parametrize(("word", "keys"), [("cat", [2, 3]), ("2-3", [2, 3]), ([0, 5], [0, 5])])
def test_a_word_replaces_focus(run, word, keys):
    mass = dense("cross")[..., keys].sum(-1).mean(0)
    expected = mass[..., np.tile(ZONE.ravel(), 3)].mean(-1) / mass.mean(-1)
    assert_close(by_head(hs.zone(run, ZONE, "query_mass", word=word), "ratio"), expected)


def test_the_heads_planted_on_a_moving_ball_lead():
    model = planted.Model(blocks=4)
    found = hs.zone(planted.record(model, steps=2), planted.ball_masks(), threshold=0.3)
    on_ball = model.heads_with("ball")
    assert len(on_ball) > 1
    assert sorted(pairs(found[: len(on_ball)])) == on_ball


def painted(inside, outside, dtype=np.uint8):
    where = PIXELS[..., None] if np.ndim(inside) else PIXELS
    return Image.fromarray(np.where(where, inside, outside).astype(dtype))


def with_palette(colours):
    image = painted(1, 0)
    image.putpalette(colours)
    return image


FILES = {
    "one bit.png": (lambda: Image.fromarray(PIXELS), {}),
    "grey.png": (lambda: painted(255, 0), {}),
    "16 bits.png": (lambda: painted(60_000, 255, np.uint16), {}),
    "red.png": (lambda: painted((255, 0, 0), (0, 0, 0)), {}),
    "opaque.png": (lambda: painted((255, 255, 255, 255), (0, 0, 0, 255)), {}),
    "cut out.png": (lambda: painted((0, 0, 0, 255), (255, 255, 255, 0)), {}),
    "grey and alpha.png": (lambda: painted((0, 255), (255, 0)), {}),
    "palette.png": (lambda: with_palette([0, 0, 0, 0, 0, 255]), {}),
    "clear palette.png": (lambda: with_palette([255] * 3 + [0] * 3), {"transparency": 0}),
    "interlaced.JPG": (lambda: painted(255, 0), {"progressive": True}),
    "colour.jpeg": (lambda: painted((0, 255, 0), (0, 0, 0)), {}),
    "名前.png": (lambda: painted(255, 0), {}),
}


@pytest.mark.parametrize("name", FILES)
def test_image_files(run, tmp_path, name):
    make, options = FILES[name]
    make().save(tmp_path / name, **options)
    assert (hs.zone(run, tmp_path / name).mask == ZONE).all()
    assert (hs.zone(run, Image.open(tmp_path / name)).mask == ZONE).all()


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (PIXELS.astype(np.uint8), {}),
        (PIXELS * np.uint8(255), {}),
        (PIXELS * 254.0 + 1, {}),
        (PIXELS.tolist(), {}),
        (torch.from_numpy(PIXELS).bfloat16()[None], {}),
        (np.stack([PIXELS] * 3, -1), {}),
        (~PIXELS, {"invert": True}),
        (PIXELS * 0.3, {"threshold": 0.2}),
        ((2 / 6, 1 / 4, 5 / 6, 3 / 4), {}),
        ((64, 32, 160, 96), {}),
        (np.array([20, 10, 50, 30]), {"frame_size": (60, 40)}),
    ],
)
def test_arrays_and_boxes(run, mask, options):
    assert (hs.zone(run, mask, **options).mask == ZONE).all()


def test_a_mask_is_reduced_by_area_whatever_its_size(run):
    pixels = np.random.default_rng(0).random((7, 11))
    shares = np.kron(pixels, np.ones((4, 6))).reshape(4, 7, 6, 11).mean((1, 3))
    assert (hs.zone(run, pixels).mask == (shares > 0.5)).all()


def test_a_token_covered_exactly_to_the_threshold_is_out(run):
    assert (hs.zone(run, (48, 32, 176, 96)).mask == ZONE).all()


def test_a_folder_of_video_frames_follows_a_subject(run, tmp_path):
    frames = np.stack([np.roll(PIXELS, 3 * index, axis=1) for index in range(17)])
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"frame{index}.png")
    (tmp_path / "._frame0.png").write_text("what macOS leaves beside a file")
    (tmp_path / "notes.txt").write_text("not a frame")
    latent = np.stack([frames[0], frames[1:9].mean(0), frames[9:].mean(0)])
    expected = latent.reshape(3, 4, 8, 6, 8).mean((2, 4)) > 0.5
    assert (expected[1] != expected[2]).any()
    assert (hs.zone(run, tmp_path).mask == expected).all()


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        ((0, 0, 32, 32), "under 4 tokens a frame"),
        (np.ones((4, 6)), "whole video"),
        (PIXELS * np.linspace(0.3, 0.4, PIXELS.size).reshape(32, 48), "only runs from 0 to 0.37"),
        (PIXELS.T, "32 wide and 48 high, and is stretched"),
    ],
)
def test_doubtful_masks_get_a_warning(run, mask, words):
    with pytest.warns(hs.AnalysisWarning, match=words):
        hs.zone(run, mask)


@pytest.mark.parametrize(
    ("mask", "options", "words"),
    [
        (np.full((4, 6), 0.3), {}, "zone is empty.*more than 0.3.*threshold=0.5"),
        (np.stack([PIXELS] * 5), {}, "5 frames.*takes 1, 3 or 17"),
        (PIXELS * np.nan, {}, "NaN"),
        ((0.5, 0, 0.2, 1), {}, "no area"),
        ((0, 0, 1), {}, "left,top,right,bottom"),
        (None, {}, "holds no numbers"),
        ("gone.png", {}, "no file 'gone.png'"),
        (__file__, {}, "cannot read a video or picture"),
        (ZONE, {"threshold": 1}, "below 1"),
        (ZONE, {"mode": "inside"}, "key_mass, query_mass"),
        (ZONE, {"mode": "within"}, "keeps none.*keep_qk="),
        (ZONE, {"step": 1}, "maps='steps'"),
        (ZONE, {"stream": "cross"}, "needs keys on the video's grid"),
        (ZONE, {"mode": "query_mass", "word": "dog"}, "no probe 'dog'.*probes="),
    ],
)
def test_mistakes(mask, options, words):
    with pytest.raises(hs.Error, match=words):
        hs.zone(record(), mask, **options)


def test_a_run_without_maps_says_how_to_get_them():
    with pytest.raises(hs.Error, match="maps="):
        hs.zone(record(maps="none"), ZONE)


@pytest.mark.parametrize("mode", MODES[:3])
def test_kept_heads_stand_in_for_the_maps_of_one_step(mode):
    expected = expected_ratios(dense()[1:2], mode, np.flatnonzero([ZONE] * 3), np.arange(72))
    with pytest.warns(hs.AnalysisWarning, match="only for its 2 kept heads"):
        found = hs.zone(record(keep_qk="1:all"), ZONE, mode, step=1)
    assert_close(by_head(found, "ratio")[1], expected[1])


def test_a_transparent_edge_does_not_hide_a_black_and_white_mask(run):
    pixels = np.array(painted((255, 255, 255, 255), (0, 0, 0, 255)))
    pixels[:, :2, 3] = 0
    assert (hs.zone(run, pixels).mask == ZONE).all()
