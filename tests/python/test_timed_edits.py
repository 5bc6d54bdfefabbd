"""`frames`, `seconds` and `fade` of the edits `Patch`, `STG` and `Sparse`, against float64."""

import dataclasses

import pytest
import torch

import headscope as hs
import tiny_families as tiny
from clustered import clustered, errors_of, exact
from support import assert_close
from test_edits import attend, captured, in_cpp, in_torch, on_heads, tensors
from tiny_ltx2 import generate, make_pipeline, make_transformer

GRID, FPS = (6, 1, 4), 8
"""As in LTX-2, the first latent frame holds one frame of the output, and each other one eight."""
pytestmark = pytest.mark.filterwarnings("ignore:.*a time is placed as in LTX-2")
both_hosts = pytest.mark.parametrize("steered", [in_torch, in_cpp])
each_time = pytest.mark.parametrize(
    ("time", "by_frame"),
    [
        ({"frames": (9, 20)}, [0, 0, 1, 4 / 8, 0, 0]),
        ({"frames": (0, 8), "fade": 4}, [1, 1, (0.75 + 0.5 + 0.25) / 8, 0, 0, 0]),
        ({"seconds": (4, None), "fade": 0.25}, [0, 0, 0, 0, 1.5 / 8, 1]),
    ],
)


def shares_of(by_frame):
    return torch.tensor(by_frame).double().repeat_interleave(4)[:, None, None]


@both_hosts
@each_time
def test_a_patch_is_mixed_with_the_plain_result_by_its_time(steered, time, by_frame):
    live, source = tensors(0), tensors(1)
    run = captured(source, grid=GRID, keep_output="all")
    edits = [
        hs.Patch("0:1", run, blend=0.75, fps=FPS, **time),
        hs.Patch("0:2", "mean", fps=FPS, **time),
    ]
    plain, share = attend(*live), shares_of(by_frame)
    expected = on_heads([1], plain.lerp(attend(*source), 0.75 * share), plain)
    expected = on_heads([2], plain.lerp(plain.mean(1, keepdim=True), share), expected)
    assert_close(steered(edits, [live], grid=GRID), expected)


@pytest.fixture(scope="module")
def pipeline():
    return make_pipeline(make_transformer())


@each_time
def test_stg_skips_in_the_perturbed_pass_by_its_time_at_the_pipelines_rate(
    pipeline, time, by_frame
):
    calls = []

    def keep(call):
        calls.append((call.attend(), exact(call.q, call.k, call.v), call.v))
        return calls[-1][0]

    with hs.hook(pipeline, keep, stream="sa", blocks=0), hs.steer(pipeline, hs.STG("0:1", **time)):
        generate(pipeline, GRID, 2, frame_rate=FPS)
    assert len(calls) == 2 * 3  # Cond with uncond, perturbed, and isolated.
    for number, (output, expected, v) in enumerate(calls):
        if number % 3 == 1:
            expected[:, :, 1:] = expected.lerp(v.double(), shares_of(by_frame))[:, :, 1:]
        assert_close(output, expected)


def test_the_pass_that_stg_adds_keeps_to_its_time():
    case = dataclasses.replace(tiny.WAN, grid=(3, 2, 2))
    pipeline = case.pipeline()
    share = shares_of([0, (0 + 0 + 0.5 + 1) / 4, 1])  # Wan has four frames in one, and 16 a second.

    def skip(call):
        output = exact(call.q, call.k, call.v)
        output[:, :, 1:2] = output.lerp(call.v.double(), share)[:, :, 1:2]
        return output.float()

    def sample():
        return case.generate(pipeline, num_inference_steps=1, guidance_scale=1)

    plain = sample()
    with hs.hook(pipeline, skip, stream="sa", blocks=0):
        shift = 2 * (plain - sample())
    assert shift.abs().max() > 1e-2
    with hs.steer(pipeline, hs.STG("0:1", scale=2, seconds=(0.25, None), fade=0.125)):
        assert_close(sample(), plain + shift)


@pytest.fixture(scope="module")
def long_clip():
    """q, k and v for 6x20x20, and their exact attention."""
    live = clustered(2400, 2400, heads=1)
    return live, exact(*live)


@both_hosts
@pytest.mark.parametrize(
    ("time", "sparse_frames"),
    [
        ({"frames": (9, 32)}, [2, 3, 4]),
        ({"frames": (0, 24), "fade": 12}, [0, 1, 2, 3]),
        ({"seconds": (1.5, None), "fps": FPS}, [3, 4, 5]),  # Latent frame 2 is partly inside.
    ],
)
def test_sparse_attention_is_exact_outside_its_time_and_in_its_fade(
    steered, long_clip, time, sparse_frames
):
    live, expected = long_clip
    output = steered(hs.Sparse(**time), [live], grid=(6, 20, 20))
    assert errors_of(output, expected) < 0.14
    for frame, pair in enumerate(zip(output.chunk(6, 1), expected.chunk(6, 1), strict=True)):
        if frame in sparse_frames:
            assert errors_of(*pair) > 1e-3
        else:
            assert_close(*pair)
