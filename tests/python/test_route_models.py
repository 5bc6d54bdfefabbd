"""Routes in the real classes of every family, against dense float64 attention."""

import math

import pytest
import torch

import headscope as hs
import tiny_families as tiny
from support import assert_close, dense_weights
from test_family_table import COND_ROW, each_family, found_order, prepared
from tiny_ltx2 import generate, make_pipeline, make_transformer

LEFT_COLUMN = {"zone": (0, 0, 0.25, 1), "weight": 3, "outside": 0}


def calls_under(model, edits, run, **where):
    """The inputs and the output of each attention call."""
    calls = []

    def keep(call):
        calls.append((call, call.attend()))
        return calls[-1][1]

    with hs.hook(model, keep, **where), hs.steer(model, edits):
        run()
    return calls


def routed(weights, v, factors, keys):
    """Multiplies [heads, queries, keys], and gives [queries, heads, dim]."""
    weights = weights.clone()
    weights[:, :, keys] *= factors.double()[:, None]
    weights /= weights.sum(-1, keepdim=True)
    return (weights @ v.double().transpose(0, 1)).transpose(0, 1)


def output_frames(case):
    """How many of the video's frames each latent frame holds."""
    if case is tiny.MINIMAX_H3:
        return [1, 4, 4, 4, 4, 1, 4]
    return [1] + [8 if case is tiny.LTX_VIDEO else 4] * (case.grid[0] - 1)


@each_family
def test_a_route_equals_dense_float64_and_spares_other_heads_and_passes(case):
    pipeline = prepared(case).pipeline
    first = 3 if case.frames > 1 else 0
    edit = hs.Route(
        tokens="1-2", frames=(first, None), targets=f"{case.first_main}:1", **LEFT_COLUMN
    )
    where = {"blocks": case.first_main, "stream": "sa" if case.is_joint else "ca", "steps": 0}
    plain, steered = (
        calls_under(pipeline, edits, lambda: case.generate(pipeline), **where)
        for edits in (hs.Scale(f"{case.first_main}:1", vo=2, steps=1), edit)
    )
    is_late = (torch.arange(case.frames) >= first).float()
    coverage = torch.zeros(case.grid)
    coverage[..., 0] = torch.stack([one.mean() for one in is_late.split(output_frames(case))])[
        :, None
    ]

    for row in range(case.rows):
        _, start, weights, words = found_order(case, row)
        place, on_grid = row + COND_ROW.get(case.family, 0), slice(start, start + coverage.numel())
        call, output = steered[0]
        expected = routed(weights[:, on_grid], call.v[place], 3 * coverage.flatten(), words[1:3])
        assert_close(output[place, on_grid, 1], expected[:, 1])
    for (call, output), (_, before) in zip(steered, plain, strict=True):
        is_other = torch.tensor([name != "cond" for name in call.passes])
        assert torch.equal(output[:, :, 0], before[:, :, 0])
        assert torch.equal(output[is_other], before[is_other])


@each_family
def test_a_route_as_it_comes_reaches_every_main_block_and_can_be_drawn(case):
    pipeline = prepared(case).pipeline
    with (
        hs.steer(pipeline, hs.Route("fox", tokens="1-2", **LEFT_COLUMN)),
        hs.capture(pipeline, quiet=True) as run,
    ):
        assert case.generate(pipeline).isfinite().all()
    [[without, with_route]] = hs.plot.routes(run, row=0).values
    assert with_route.shape == case.grid
    assert (with_route[..., 0] > without[..., 0]).all()
    assert with_route[..., 1:].max() == 0 < without.min()


@pytest.mark.parametrize(
    ("case", "fps"),
    [
        (tiny.WAN, 16),
        (tiny.HUNYUAN_VIDEO, 24),
        (tiny.MINIMAX_H3, 24),
        (tiny.COGVIDEOX, 8),
        (tiny.LTX_VIDEO, 25),
    ],
)
def test_seconds_have_the_models_frame_rate(case, fps):
    pipeline = prepared(case).pipeline
    outputs = []
    for time in ({"seconds": (2.5 / fps, 6.5 / fps)}, {"frames": (3, 6)}):
        with hs.steer(
            pipeline, hs.Scale(f"{case.first_main}:0", vo=0, zone=(0, 0, 1, 0.5), **time)
        ):
            outputs.append(case.generate(pipeline))
    assert torch.equal(*outputs)
    assert not torch.equal(outputs[0], prepared(case).plain)


def test_one_timed_route_moves_ltx2s_picture_and_sound():
    pipeline = make_pipeline(make_transformer())
    edit = hs.Route(tokens="2-4", seconds=(0.2, 0.5), fade=0.1, **LEFT_COLUMN)
    calls = calls_under(
        pipeline,
        edit,
        lambda: generate(pipeline, (3, 2, 4), steps=1, frame_rate=20.0),
        stream="video_text,audio_text",
        blocks=0,
    )[:2]

    def means(moments, first, later):
        coverage = (1 - torch.maximum(0.2 - moments, moments - 0.5) / 0.1).clamp(0, 1)
        return torch.cat([coverage[:first], coverage[first:].view(-1, later).mean(1)])

    audio, _ = calls[1]
    of_video = torch.zeros(3, 2, 4)
    of_video[..., 0] = means(torch.arange(17) / 20, 1, 8)[:, None]
    # The audio's own positions, in seconds, are the independent clock.
    starts = pipeline.transformer.audio_rope.prepare_audio_coords(1, audio.q.shape[1], "cpu")
    ticks = torch.arange(round(100 * float(starts[0, 0, -1, 1]))) / 100
    assert math.isclose(ticks[5], starts[0, 0, 2, 0], abs_tol=1e-6)
    for (call, output), coverage in zip(calls, (of_video, means(ticks, 1, 4)), strict=True):
        row = call.passes.index("cond")
        weights = dense_weights(call.q[row].transpose(0, 1), call.k[row].transpose(0, 1))
        assert_close(output[row], routed(weights, call.v[row], 3 * coverage.flatten(), [2, 3, 4]))
