"""Masks and frames as segmenters, editors and pipelines hand them over."""

import re
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFilter

import headscope as hs
import planted
from subjects import (
    CLIP,
    COLOURS,
    GRID,
    MASK,
    MOVING,
    RUN,
    STILL,
    assert_edits_zone,
    assert_frames,
    assert_zone,
)

INSIDE = MASK > 0
LABELS = INSIDE * (1 + np.arange(MASK.shape[1]) // 32)
VIDEO = torch.from_numpy(COLOURS) / 255


def brush(colour, alpha):
    return Image.fromarray(np.dstack([*(MASK * 0 + level for level in colour), INSIDE * alpha]))


def palette(labels):
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 64, 0, 0])
    return image


STILLS = {
    "0 and 1": Image.fromarray(MASK // 255),
    "labels": Image.fromarray(LABELS.astype(np.uint8)),
    "labels far apart": Image.fromarray((LABELS**4).astype(np.uint8)),
    "labels in a palette": palette(LABELS),
    "labels in 16 bits": Image.fromarray(LABELS.astype(np.uint16)),
    "8 bits in 16": Image.fromarray(MASK.astype(np.uint16)),
    "half-transparent brush": brush((255, 0, 0), np.uint8(127)),
    "faint black brush": brush((0, 0, 0), np.uint8(20)),
    "grey on grey": Image.fromarray(MASK // 5 + 150),
    "labels as numbers": LABELS,
    "labels as floats": LABELS.astype(float),
    "labels on a ground of -1": LABELS - 1,
    "vast labels": LABELS * 1_000_003,
    "labels for each token": LABELS[::16, ::16],
    "logits": np.where(INSIDE, 3, -20) + np.random.default_rng(0).normal(0, 0.5, MASK.shape),
    "infinite logits": np.where(INSIDE, np.inf, -np.inf),
    "-1 and 1": MASK / 127.5 - 1,
    "resized with ringing": F.interpolate(
        torch.from_numpy(MASK[None, None, ::4, ::4] * 1.0), scale_factor=4, mode="bicubic"
    ),
    "RGB with its channels first": torch.from_numpy(MASK).expand(1, 3, -1, -1),
}


@pytest.mark.parametrize("name", STILLS)
def test_the_painted_part_is_the_zone(name, tmp_path):
    mask = STILLS[name]
    assert_zone(mask)
    assert_zone(mask, ~STILL, invert=True)
    if isinstance(mask, Image.Image):
        mask.save(tmp_path / "mask.png")
        assert_zone(tmp_path / "mask.png")


@pytest.mark.parametrize("name", STILLS)
def test_a_recipe_keeps_the_painted_part(name, tmp_path):
    hs.save_recipe(hs.Scale("0:0", vo=0, zone=STILLS[name]), tmp_path / "recipe.json")
    assert_edits_zone(tmp_path / "recipe.json")


@pytest.mark.parametrize("opacity", [0.2, 0.5, 0.8])
def test_a_faint_feathered_brush_gives_the_zone_of_an_opaque_one(opacity):
    image = Image.new("L", MASK.shape[::-1])
    ImageDraw.Draw(image).ellipse((21, 13, 140, 100), 255)
    opaque = np.asarray(image.filter(ImageFilter.GaussianBlur(5)))
    assert_zone((opaque * opacity).round().astype(np.uint8), hs.zone(RUN, opaque).mask)


def test_probabilities_and_a_threshold_that_suits_a_faint_mask_count_as_they_are():
    rng = np.random.default_rng(0)
    soft = 0.8 * rng.random(STILL.shape)
    assert_zone(soft, soft > 0.5)
    shifted = np.roll(INSIDE, 6, axis=1)
    assert_zone(0.3 * shifted, hs.zone(RUN, shifted).mask, threshold=0.15)


def test_dark_labels_beside_white_are_named():
    with pytest.warns(hs.AnalysisWarning, match="dark labels beside a bright"):
        hs.zone(RUN, np.where(LABELS == 3, 255, LABELS))


@pytest.mark.parametrize(("subject", "ground"), [(0.85, 0.1), (0.6, 0.1), (200, 16)])
def test_a_dim_patch_beside_a_bright_subject_is_left_out(subject, ground):
    mask = np.where(INSIDE, subject, ground * np.roll(INSIDE, 64, axis=0))
    with pytest.warns(hs.AnalysisWarning, match="dark labels"):
        assert_zone(mask)


def test_small_probabilities_are_no_mask():
    with pytest.raises(hs.Error, match="zone is empty"):
        hs.zone(RUN, 0.01 * INSIDE)


@pytest.mark.parametrize("name", ["0 and 1", "labels", "8 bits in 16", "logits"])
def test_a_reference_takes_a_segmenters_mask_as_whole_weights(name):
    np.testing.assert_array_equal(hs.guidance.reference_weights(STILLS[name], (1, 8, 12))[0], STILL)


@pytest.mark.parametrize("weight", [0.01, 0.3])
def test_a_reference_takes_a_grey_as_its_weight(weight):
    weights = hs.guidance.reference_weights(weight * INSIDE, (1, 8, 12))
    np.testing.assert_allclose(weights[0], weight * STILL, rtol=1e-5)


@pytest.mark.parametrize(
    "mask",
    [
        np.dstack([COLOURS[0], 255 - MASK]),
        np.dstack([COLOURS[0], 255 - MASK // 3]),
        255 - MASK,
        255 - MASK // 3,
        np.dstack([MASK * 0 + 255, 255 - MASK, 255 - MASK]),
    ],
    ids=["mask editor", "faint mask editor", "black on white", "grey on white", "red on white"],
)
def test_a_mask_that_looks_inverted_names_invert(mask):
    with pytest.warns(hs.AnalysisWarning, match="covers 84% of the video.*invert"):
        assert_zone(mask, ~STILL)
    assert_zone(mask, invert=True)


def test_an_edit_passes_on_the_doubts_about_its_mask():
    with pytest.warns(hs.SteerWarning, match="invert"):
        assert_edits_zone(hs.Scale("0:0", vo=0, zone=255 - MASK), ~STILL)


TRACKED = torch.from_numpy(CLIP > 0)


@pytest.mark.parametrize(
    "mask",
    [
        TRACKED[:, None],
        TRACKED[None],
        TRACKED[None, None],
        TRACKED[None, :, None],
        TRACKED[[0, 1, 9], None],
        TRACKED[None, None, [0, 1, 9]],
        TRACKED[None, None, [0, 1, 9]].expand(1, 3, -1, -1, -1),
        TRACKED[:, None].expand(-1, 3, -1, -1),
        TRACKED[[0, 0, 1, 1, 9, 9]],
        [torch.where(frame, 5.0, -8.0)[None, None] for frame in TRACKED],
        [torch.stack([frame, frame & False]) for frame in TRACKED],
        [frame * (1 + index // 9) for index, frame in enumerate(TRACKED)],
        torch.from_numpy(MOVING)[None, None],
        [CLIP[0] // 255, *CLIP[1:]],
    ],
)
def test_a_trackers_masks(mask):
    assert_zone(mask, MOVING)


@pytest.mark.parametrize(
    "frames",
    [
        [[Image.fromarray(frame) for frame in COLOURS]],
        types.SimpleNamespace(frames=VIDEO[None].numpy()),
        VIDEO.permute(0, 3, 1, 2)[None],
        VIDEO.permute(0, 3, 1, 2),
        VIDEO.permute(3, 0, 1, 2),
        VIDEO.permute(3, 0, 1, 2)[None] * 2 - 1,
        (VIDEO * 2 - 1).bfloat16(),
        VIDEO * 255,
        [VIDEO],
        (VIDEO[None], torch.zeros(1, 2, 100)),
        list(VIDEO.permute(0, 3, 1, 2)),
    ],
)
def test_a_pipelines_frames(frames):
    assert_frames(frames)


def test_one_picture_with_its_channels_first():
    picture = VIDEO[0].permute(2, 0, 1)
    assert_frames(picture[None], COLOURS[0])
    with pytest.warns(hs.AnalysisWarning, match="three grey frames"):
        hs.plot.key_map(RUN, frames=picture)
    with pytest.warns(hs.AnalysisWarning, match="three grey frames"):
        hs.zone(RUN, np.stack([MASK, 0 * MASK, 0 * MASK]))


def test_a_dark_frame_is_scaled_as_the_rest_of_its_clip():
    fading_in = COLOURS.copy()
    fading_in[0] = 1
    assert_frames(fading_in, fading_in / 255)


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (VIDEO[[0, 1, 9]].permute(0, 3, 1, 2), "either of two axes"),
        (VIDEO[[0, 1, 9]].permute(0, 3, 1, 2)[None], "either of two axes"),
        (VIDEO.expand(2, -1, -1, -1, -1), r"batch of 2 videos.*frames\[0\]"),
        ([list(COLOURS)] * 2, r"batch of 2 videos.*frames\[0\]"),
        (torch.randn(1, 128, 3, 8, 12), "Decode a latent"),
        (torch.randn(1, 128, 5, 8, 12), "is it a latent"),
        (np.broadcast_to(0.0, (1, 100_000)), "100000 x 1 pixels, over the limit"),
        (np.broadcast_to(0.0, (60_000, 60_000)), "over the limit"),
    ],
)
def test_frames_that_cannot_be_read(frames, words):
    with pytest.raises(hs.Error, match=words):
        hs.plot.key_map(RUN, frames=frames)


def test_a_sliver_of_a_frame_makes_no_vast_picture():
    with pytest.warns(hs.AnalysisWarning, match="stretched"):
        picture = hs.plot.key_map(RUN, frames=np.zeros((1, 30_000))).array()
    assert picture.shape[1] < 2000


@pytest.mark.parametrize(("length", "words"), [(10, "held"), (16, "held"), (24, "cut")])
def test_a_clip_within_a_latent_frame_of_the_models_length(length, words):
    order = np.minimum(np.arange(length), 16)
    words = f"has {length} frames and the model's video 17.*{words}"
    with pytest.warns(hs.AnalysisWarning, match=words):
        assert_zone(CLIP[order], MOVING)
    with pytest.warns(hs.AnalysisWarning, match=words):
        assert_frames(COLOURS[order])
    with pytest.warns(hs.AnalysisWarning, match=words):
        np.testing.assert_array_equal(hs.guidance.reference_weights(CLIP[order], GRID), MOVING)


@pytest.mark.parametrize("length", [9, 25])
def test_a_mask_that_is_a_latent_frame_off_is_refused(length):
    with pytest.raises(hs.Error, match="takes 1, 3 or 17"):
        hs.zone(RUN, [MASK] * length)


def test_a_face_smaller_than_a_token_gets_the_token_that_it_covers_most():
    faces = np.zeros((3, *MASK.shape), bool)
    faces[0, 30:36, 45:53] = faces[2, 70:76, 100:106] = True
    expected = np.zeros(GRID, bool)
    expected[0, 2, 3] = expected[2, 4, 6] = True
    for mask, tokens in [(faces, expected), ((90, 60, 106, 72), expected[0])]:
        with pytest.warns(hs.AnalysisWarning, match="too small to fill a token|noisy") as caught:
            assert_zone(mask, tokens)
        assert len(caught) == 2


def test_the_rankings_picture_shows_the_zone_in_each_frame():
    red = np.array([198, 47, 31])
    picture = hs.zone(RUN, CLIP).plot().array()
    rows, columns = np.nonzero((picture == red).all(-1))
    token = (rows.max() - rows.min() + 1) // 3
    assert len(rows) == MOVING.sum() * token**2
    starts = [columns.min(), *np.unique(columns)[1:][np.diff(np.unique(columns)) > 1]]
    panel = 12 * token + 6
    assert np.diff(starts).tolist() == [panel + 3 * token] * 2


@pytest.mark.parametrize("colormap", ["coolwarm", "diverging"])
def test_a_zones_colour_bar_does_not_go_below_0(colormap):
    model = planted.Model(blocks=12)
    ranking = hs.zone(planted.record(model, steps=1), planted.ball_masks(), threshold=0.3)
    assert ranking[0]["ratio"] > 2
    labels = re.findall(r">([^<]+)</text>", ranking.plot(colormap=colormap).svg())
    assert not [label for label in labels if label.startswith(("-", "\u2212"))]
