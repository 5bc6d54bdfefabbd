"""Sweeps, against edits and scores that are made by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import headscope as hs
import tiny_families as tiny
import tiny_ltx2
import tiny_ltx_core
from recorded import ALL_HEADS, pairs
from support import Model, assert_close, assert_untouched, tokens
from sweep_script import GRID, denoise

LEFT = (0, 0, 0.5, 1)


@pytest.fixture
def model():
    return Model()


def sweep(model, *targets, generate=None, **options):
    generate = generate or (lambda seed: denoise(model, seed))
    return hs.sweep(model, generate, *targets, **{"grid": GRID, "quiet": True} | options)


def change(model, edit, seed):
    """[frames, rows, columns, channels]"""
    plain = denoise(model, seed)
    with hs.steer(model, edit):
        return (denoise(model, seed) - plain).view(*GRID, -1).double()


def test_scores_spreads_and_controls(model):
    result = sweep(model, zone=LEFT, seeds=[4, 9])
    assert sorted(pairs(result)) == ALL_HEADS
    assert [row["score"] for row in result] == sorted(
        (row["score"] for row in result), reverse=True
    )
    scores = {f"{row['block']}:{row['head']}": row["score"] for row in result}
    for row in result:
        changes = torch.stack([change(model, hs.Scale([row], vo=0), seed) for seed in (4, 9)])
        by_seed = changes.abs().flatten(1).mean(1)
        expected = {
            "score": by_seed.mean(),
            "by_seed": by_seed,
            "spread": by_seed.std(),
            "motion": changes.diff(dim=1).abs().mean(),
            "inside": changes[..., :3, :].abs().mean(),
            "outside": changes[..., 3:, :].abs().mean(),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(row[name], value, rtol=1e-4)
        assert row["controls"] == f"{row['block']}:{1 - row['head']}"
        assert row["ratio"] == row["score"] / scores[row["controls"]]
        assert result.plot().values[row["block"], row["head"]] == np.float32(row["score"])
    assert result.forwards == result.exhaustive_forwards == 3 * (2 * (6 + 1) + 1)
    assert_untouched(model)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda video: video,
        lambda video: video[None].numpy(),
        lambda video: (video.permute(3, 0, 1, 2)[None], "audio"),
        lambda video: {"frames": video.permute(0, 3, 1, 2)[None]},
    ],
)
def test_pixels_in_any_usual_order_are_taken_to_their_tokens(model, arrange):
    def pixels(latent):
        frames = latent.view(*GRID, -1)[..., :3].repeat_interleave(torch.tensor([1, 8, 8]), 0)
        return frames.repeat_interleave(2, 1).repeat_interleave(2, 2)

    zone = torch.zeros(GRID)
    zone[1, :, :2] = 1
    generate = lambda seed: arrange(pixels(denoise(model, seed)))  # noqa: E731
    [row] = sweep(model, "1:0", generate=generate, zone=zone, seeds=[0], score="inside")
    difference = pixels(change(model, hs.Scale("1:0", vo=0), 0))
    np.testing.assert_allclose(row["score"], difference[1:9, :, :4].abs().mean(), rtol=1e-4)
    np.testing.assert_allclose(row["motion"], difference.diff(dim=0).abs().mean(), rtol=1e-4)
    assert math.isnan(row["spread"])


def decoded(latent, stride, channels):
    """[frames, height, width, channels]. Pixels go from 0 to 1, in steps of 1/255."""
    frames = latent.view(*GRID, -1)[..., :channels]
    frames = frames.sigmoid() if channels <= 4 else 3 * frames  # Latents are about normal.
    frames = frames.repeat_interleave(torch.tensor([1, stride, stride]), 0)
    return (255 * frames).round().repeat_interleave(2, 1).repeat_interleave(2, 2) / 255


def as_images(video):
    return [Image.fromarray(frame) for frame in (255 * video).round().byte().numpy()]


@pytest.mark.parametrize(
    ("stride", "channels", "arrange", "options"),
    [
        (8, 3, lambda video: SimpleNamespace(frames=[as_images(video)]), {}),
        (8, 3, lambda video: tuple(as_images(video)), {}),
        (8, 3, lambda video: list(video.permute(0, 3, 1, 2)), {}),
        (4, 3, lambda video: [video.permute(3, 0, 1, 2)], {}),
        (8, 1, lambda video: video.permute(0, 3, 1, 2), {}),
        (8, 4, lambda video: video.permute(0, 3, 1, 2)[None], {}),
        (1, 8, lambda video: video, {}),
        (1, 8, lambda video: video.permute(0, 3, 1, 2)[None], {}),
        (1, 8, lambda video: video.permute(3, 0, 1, 2)[None], {}),
        (1, 3, lambda video: video.permute(0, 3, 1, 2)[None], {"output_axes": "BTCHW"}),
        (1, 3, lambda video: video.permute(3, 0, 1, 2)[None], {"output_axes": "cfhw"}),
        (8, 1, lambda video: video[..., 0], {"output_axes": "fhw"}),
    ],
)
def test_motion_and_zones_follow_the_frames(model, stride, channels, arrange, options):
    def video(seed):
        return decoded(denoise(model, seed), stride, channels)

    zone = torch.zeros(GRID)
    zone[1, :, :2] = 1
    options |= {"generate": lambda seed: arrange(video(seed)), "seeds": [0], "score": "motion"}
    [row] = sweep(model, "1:0", zone=zone, **options)
    with hs.steer(model, hs.Scale("1:0", vo=0)):
        edited = video(0)
    difference = edited - video(0)
    expected = [difference.diff(dim=0), difference[1 : 1 + stride, :, :4]]
    shares = np.array([one.abs().mean() / difference.abs().mean() for one in expected])
    np.testing.assert_allclose([row["score"], row["inside"]], shares * row["overall"], rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "grid"),
    [((3, 3, 8, 12), GRID), ((4, 3, 8, 12), None), ((1, 16, 3, 8, 12), None), ((5, 8, 6, 6), None)],
)
def test_a_shape_with_two_readings_is_asked_about_after_one_generation(model, shape, grid):
    seeds = []

    def generate(seed):
        seeds.append(seed)
        return denoise(model, seed).flatten().repeat(9)[: math.prod(shape)].view(shape)

    with pytest.raises(hs.Error, match=r"which axis is the frames\. Give output_axes="):
        sweep(model, "1:0", generate=generate, grid=grid, score="motion")
    assert seeds == [0]
    assert sweep(model, "1:0", generate=generate, grid=grid, seeds=[0])[0].get("motion") is None


def test_a_replay_keeps_the_number_of_a_stage_after_one_that_lacks_the_step(model):
    def generate(seed):
        denoise(model, seed, steps=2)
        return denoise(model, seed, steps=4)

    def scores(generate, **options):
        return sweep(model, "2:0", generate=generate, seeds=[0], replay=3, **options)[0]["score"]

    assert scores(generate, stages=1) == scores(lambda seed: denoise(model, seed, steps=4)) > 0
    with pytest.raises(hs.Error, match="never applied"):
        scores(generate, stages=0)


def test_freeze_transfer_another_stream_and_the_user_s_own(model):
    with hs.capture(model, keep_qkv="all", quiet=True) as source:
        denoise(model, 50)
    cases = [
        ({"edit": "freeze"}, hs.Freeze("1:1", source_step=0)),
        ({"edit": "transfer", "source": source, "use": "k"}, hs.Transfer("1:1", source, use="k")),
        ({"stream": "cross", "steps": 1}, hs.Scale("1:1", vo=0, stream="cross", steps=1)),
        ({"edit": hs.Skip, "keep": 0.5}, hs.Skip("1:1", keep=0.5)),
    ]
    for options, edit in cases:
        [row] = sweep(model, "1:1", seeds=[0], score=lambda a, b: -a.sub_(b).min(), **options)
        assert row["score"] == change(model, edit, 0).max() > 0


def test_groups_get_controls_from_their_own_blocks():
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer(blocks=3, heads=6))
    generate = lambda seed: tiny_ltx2.generate(pipeline, (2, 2, 3), 2, prompt=seed)  # noqa: E731
    groups = ["0:0,1 | 1:2", [(0, 3)], "2:all"]
    with pytest.warns(hs.AnalysisWarning, match="for 1 of the candidates"):
        result = hs.sweep(pipeline, generate, groups=groups, seeds=[0], quiet=True)
    controls = {row["heads"]: hs.parse_targets(row["controls"]) for row in result}
    assert [block for block, _ in controls["0:0-1 | 1:2"]] == [0, 0, 1]
    assert sorted(controls["0:0-1 | 1:2"][:2] + controls["0:3"]) == [(0, 2), (0, 4), (0, 5)]
    assert controls["2:0-5"] == hs.parse_targets("1:0-5")
    assert all(row["motion"] > 0 for row in result)
    assert hs.parse_targets(result[:1]) == hs.parse_targets(result[0]["heads"])


def test_blocks_are_searched_first(model):
    whole, result = sweep(model), sweep(model, best_blocks=1)
    effects = [
        np.mean(
            [change(model, hs.Scale(f"{block}:all", vo=0), seed).abs().mean() for seed in range(3)]
        )
        for block in range(3)
    ]
    assert_close([row["score"] for row in result.blocks], sorted(effects, reverse=True))
    assert list(result) == [row for row in whole if row["block"] == np.argmax(effects)]
    assert (result.forwards, result.exhaustive_forwards) == (3 * (3 * 6 + 1), whole.forwards)
    assert np.isnan(result.plot().values).sum() == 4


def test_a_replayed_step_starts_from_the_plain_latent(model):
    [row] = result = sweep(model, "2:0", replay=1, seeds=[0], steps=1)
    start = tokens(72) - 0.3 * model(tokens(72), tokens(7))
    plain = model(start, tokens(7))
    with hs.steer(model, hs.Scale("2:0", vo=0)):
        np.testing.assert_allclose(
            row["score"], (model(start, tokens(7)) - plain).abs().mean(), 1e-5
        )
    assert (result.forwards, result.exhaustive_forwards) == (3 + 3, 3 * 4)


def test_seeds_take_the_replayed_steps_in_turns(model):
    [row] = sweep(model, "2:0", replay="1-2", steps_per_seed=1)
    alone = [sweep(model, "2:0", replay=step)[0]["by_seed"] for step in (1, 2)]
    assert row["by_seed"] == [alone[0][0], alone[1][1], alone[0][2]]
    with pytest.warns(hs.AnalysisWarning, match=r"no seed replayed the steps \[2\]"):
        sweep(model, "2:0", replay="1-2", steps_per_seed=1, seeds=[0, 2])


def test_replay_in_a_guided_pipeline_scores_the_denoised_video():
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())

    def generate(seed):
        return tiny_ltx2.generate(pipeline, (2, 2, 3), 3, prompt=seed)

    def rows(**options):
        return hs.sweep(pipeline, generate, "0:1", replay="2", seeds=[0], quiet=True, **options)

    both, cond, uncond = (rows(passes=passes)[0] for passes in ("all", "cond", "uncond"))
    assert both["motion"] > 0
    np.testing.assert_allclose([cond["score"], uncond["score"]], [both["score"], 0], atol=1e-6)


def test_ltx_core_is_swept_whole_and_by_replay(tmp_path):
    model = tiny_ltx_core.make_model()
    for replay in (None, "1"):
        [row] = hs.sweep(
            model, lambda _: tiny_ltx_core.denoise(model), "0:1", seeds=[0], replay=replay
        )
        assert row["score"] > 0
    assert row["motion"] > 0
    with pytest.raises(hs.Error, match="leave out replay="):
        hs.sweep(tiny_ltx_core.make_pipeline(tmp_path), print, replay=0)


def test_a_generation_that_ignores_its_seed_is_pointed_out(model):
    with pytest.warns(hs.AnalysisWarning, match="is noise"):
        sweep(model, "0:0", generate=lambda _: model(torch.randn(1, 72, tokens().shape[2])))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"targets": "7:0"}, "block 7"),
        ({"targets": ""}, "targets are empty"),
        ({"groups": ["all"]}, "over half"),
        ({"groups": "0:0"}, "list of targets"),
        ({"groups": ["0:0"], "best_blocks": 1}, "leave out"),
        ({"seeds": []}, "seeds= is empty"),
        ({"seeds": 4}, r"range\(4\)"),
        ({"seeds": [1, 1]}, "twice"),
        ({"controls": 0}, "always runs"),
        ({"score": "blur"}, "choose from"),
        ({"score": "inside"}, "needs zone="),
        ({"score": "motion", "grid": None}, "cannot be measured"),
        ({"output_axes": "fchw"}, "does not fit an output of shape"),
        ({"edit": "remove"}, "not ablate"),
        ({"edit": "transfer"}, "needs source="),
        ({"replay": "5"}, "replay step 5"),
        ({"generate": lambda _: torch.ones(3)}, "must call the model"),
    ],
)
def test_bad_options_name_their_cause(model, options, words):
    with pytest.raises(hs.Error, match=words):
        sweep(model, **options)
    assert_untouched(model)


def test_the_axes_of_the_video_do_not_count_for_a_replayed_prediction():
    pipeline = tiny.WAN.pipeline()
    options = {"score": "motion", "replay": 0, "seeds": [0], "quiet": True}
    plain, with_axes = (
        hs.sweep(pipeline, lambda _: tiny.WAN.generate(pipeline), "0:0", **options | axes)
        for axes in ({}, {"output_axes": "fchw"})
    )
    assert with_axes.csv() == plain.csv()
