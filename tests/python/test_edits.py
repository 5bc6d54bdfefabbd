"""Each edit against its definition in float64, in a PyTorch host and in the C++ library."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import headscope as hs
from headscope import _core
from headscope._base.call import Call
from headscope._base.options import layout_of
from headscope._steer.apply import on_device
from headscope._steer.recipes import native_edits
from support import GRID, assert_close, dense_weights

HEADS = 4
ZONE = (0, 0, 0.5, 1)
IN_ZONE = (torch.arange(24) % 4 < 2)[:, None]


class Bare(nn.Module):
    """One attention on [batch, tokens, heads, dim], whole or in slices of its queries."""

    def forward(self, q, k, v, mask=None, cuts=()):
        outputs = []
        for rows in torch.arange(q.shape[1]).tensor_split(cuts):
            part = mask if mask is None or mask.shape[-2] == 1 else mask[..., rows, :]
            tensors = (x.transpose(1, 2) for x in (q[:, rows], k, v))
            outputs.append(F.scaled_dot_product_attention(*tensors, part, enable_gqa=True))
        return torch.cat(outputs, 2).transpose(1, 2)


def tensors(seed, tokens=24, batch=2, kv_heads=HEADS):
    generator = torch.Generator().manual_seed(seed)
    sizes = (HEADS, kv_heads, kv_heads)
    return [torch.randn(batch, tokens, heads, 8, generator=generator) for heads in sizes]


def captured(*steps, grid=GRID, **options):
    model = Bare()
    with hs.capture(model, grid=grid, quiet=True, **{"keep_qkv": "all"} | options) as run:
        for step in steps:
            model(*step)
    return run


def in_torch(edits, steps, mask=None, cuts=(), grid=GRID, extra=(0, 0)):
    model = Bare()
    with hs.steer(model, edits, grid=grid, extra=extra):
        return [model(*step, mask, cuts) for step in steps][-1]


def in_cpp(edits, steps, mask=None, cuts=(), grid=GRID, extra=(0, 0)):
    steering = _core.Steering(list(native_edits(edits)), [_core.Stream.self])
    for q, k, v in steps:
        forward = _core.Forward()
        forward.layouts = _core.Stage(layout_of(grid, extra), None)
        steering.begin_forward(forward)
        outputs = []
        for rows in torch.arange(q.shape[1]).tensor_split(cuts):
            part = mask if mask is None or mask.shape[-2] == 1 else mask[..., rows, :]
            call = Call(q[:, rows], k, v, part, query_offset=int(rows[0]))
            output = steering.attend(_core.Stream.self, 0, call.native())
            outputs.append(on_device(output, q.device))
    steering.finish()
    return torch.cat(outputs, 1)


@pytest.fixture(params=[in_torch, in_cpp])
def steered(request):
    return request.param


@pytest.fixture(params=["plain", "masked", "masked slices"])
def call(request):
    mask = None if request.param == "plain" else torch.rand(2, HEADS, 24, 24) < 0.7
    return {"mask": mask, "cuts": (7, 16) if "slices" in request.param else ()}


def attend(q, k, v, mask=None):
    q, k, v = (x.transpose(1, 2).double() for x in (q, k, v))
    weights = dense_weights(q, k, attn_mask=mask)
    return (weights @ v.repeat_interleave(HEADS // v.shape[1], 1)).transpose(1, 2)


def on_heads(heads, edited, plain):
    return torch.where(torch.isin(torch.arange(HEADS), torch.tensor(heads))[:, None], edited, plain)


def test_scale(steered, call):
    q, k, v = live = tensors(0)
    edits = [hs.Scale("0:1,3", qk=0.5, vo=-2), hs.Scale("0:3", qk=4)]
    plain = attend(*live, call["mask"])
    expected = on_heads([1], -2 * attend(q / 2, k, v, call["mask"]), plain)
    expected = on_heads([3], -2 * attend(2 * q, k, v, call["mask"]), expected)
    output = steered(edits, [live], **call)
    assert_close(output, expected)
    assert torch.equal(output[:, :, [0, 2]], steered([], [live], **call)[:, :, [0, 2]])


@pytest.mark.parametrize("use", ["q", "k", "v", "qk", "qv", "kv", "qkv", "map"])
def test_transfer(steered, call, use):
    live, source = tensors(0), tensors(1)
    names = "qk" if use == "map" else use
    mixed = [source[i] if name in names else live[i] for i, name in enumerate("qkv")]
    plain = attend(*live, call["mask"])
    expected = on_heads([0, 2], plain.lerp(attend(*mixed, call["mask"]), 0.7), plain)
    edit = hs.Transfer("0:0,2", captured(source), use=use, blend=0.7)
    assert_close(steered(edit, [live], **call), expected)


def test_a_similarity_filter_passes_only_like_queries(steered, call):
    live, source = tensors(0), tensors(1)
    alike = F.cosine_similarity(live[0], source[0], dim=-1)[..., None] > 0.2
    assert 0.1 < alike.float().mean() < 0.9
    changed = attend(live[0], *source[1:], call["mask"])
    expected = torch.where(alike, changed, attend(*live, call["mask"]))
    assert_close(
        steered(hs.Transfer("all", captured(source), similarity=0.2), [live], **call), expected
    )


def test_a_freeze_is_the_source_s_map_times_live_values(steered, call):
    source = captured(tensors(1), tensors(2), keep_qkv=None, keep_qk="0:1")
    live = tensors(0)
    frozen = attend(*tensors(2)[:2], live[2], call["mask"])
    expected = on_heads([1], frozen, attend(*live, call["mask"]))
    assert_close(steered(hs.Freeze("all", source, source_step=1), [live], **call), expected)


def test_a_freeze_holds_the_present_run_s_pivot(steered, call):
    steps = [tensors(step) for step in range(4)]
    frozen = attend(*steps[1][:2], steps[3][2], call["mask"])
    expected = on_heads([1, 2], frozen, attend(*steps[3], call["mask"]))
    assert_close(steered(hs.Freeze("0:1-2", source_step=1), steps, **call), expected)


def test_a_freeze_takes_an_imported_map(steered, call, tmp_path):
    q, k, _ = tensors(1, batch=1)
    weights = dense_weights(q.transpose(1, 2), k.transpose(1, 2))[0].half()
    flat = torch.ones(HEADS, *GRID)
    entry = {"map": {1: weights[1], 3: weights[3]}, "key_map": flat, "query_map": flat}
    torch.save({"attn": {"sa": {0: {1: entry}}}}, tmp_path / "dump.pt")
    hs.import_toolkit(tmp_path / "dump.pt").save(tmp_path / "run")
    live = tensors(0)
    kept = weights.double() * (1 if call["mask"] is None else call["mask"])
    frozen = (F.normalize(kept, p=1, dim=-1) @ live[2].transpose(1, 2).double()).transpose(1, 2)
    expected = on_heads([1, 3], frozen, attend(*live, call["mask"]))
    assert_close(steered(hs.Freeze("0:all", tmp_path / "run"), [live], **call), expected)


def test_all_edits_stack_on_one_head_in_their_defined_order(steered, call):
    live, a, b = (tensors(seed) for seed in range(3))
    (q, k, v), mask = live, call["mask"]
    expected = attend(1.5 * q, k, v, mask)
    expected = expected.lerp(attend(1.5 * a[0], k, a[2], mask), 0.5)
    expected = expected.lerp(attend(1.5 * q, b[1], v, mask), 0.25)
    expected = expected.lerp(attend(a[0], a[1], v, mask), 0.6)
    expected = 3 * (0.8 * expected + 0.2 * v)
    edits = [
        hs.Scale("all", vo=3),
        hs.Skip("all", keep=0.8),
        hs.Freeze("all", captured(a), blend=0.6),
        hs.Transfer("all", captured(a), use="qv", blend=0.5),
        hs.Transfer("all", captured(b), use="k", blend=0.25),
        hs.Scale("all", qk=1.5),
    ]
    assert_close(steered(edits, [live], **call), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda **scope: hs.Scale("0:1", qk=0, vo=2, **scope),
        lambda **scope: hs.Skip("all", **scope),
        lambda **scope: hs.Freeze("0:1", captured(tensors(1)), **scope),
        lambda **scope: hs.Transfer("0:1", captured(tensors(1)), similarity=0, **scope),
    ],
)
def test_a_zone_and_rows_limit_an_edit(steered, call, make):
    live = [tensors(0)]
    everywhere, plain = steered(make(), live, **call), steered([], live, **call)
    expected = torch.stack([plain[0], torch.where(IN_ZONE[..., None], everywhere[1], plain[1])])
    assert_close(steered(make(zone=ZONE, rows=1), live, **call), expected, 1e-6)


def test_heads_that_share_keys_and_values(steered):
    q, _, v = live = tensors(0, kv_heads=2)
    source = tensors(1, kv_heads=2)
    expected = on_heads([1], v.repeat_interleave(2, 2), attend(*live))
    expected = on_heads([2], attend(2 * q, source[1], v), expected)
    edits = [hs.Skip("0:1"), hs.Transfer("0:2", captured(source), use="k"), hs.Scale("0:2", qk=2)]
    assert_close(steered(edits, [live]), expected)


def resampled(tokens, grid, size):
    volume = tokens.double().flatten(2).mT.unflatten(2, grid)
    return F.interpolate(volume, size, mode="trilinear").flatten(2).mT.unflatten(2, (HEADS, -1))


@pytest.mark.parametrize("cuts", [(), (9,)])
@pytest.mark.parametrize("other", [(2, 6, 8), (3, 2, 3), (2, 4, 3)])
def test_another_grid_is_resampled_along_its_axes(steered, other, cuts):
    """Two tokens follow the live grid, and one precedes the source's; they take no part."""
    q, k, v = live = tensors(0, tokens=26)
    source = tensors(1, tokens=1 + other[0] * other[1] * other[2])
    run = captured(source, grid=other, extra=(1, 0))
    theirs = [x[:, 1:] for x in source]
    options = {"extra": (0, 2), "cuts": cuts}

    on_source = attend(*theirs[:2], resampled(v[:, :24], GRID, other))
    expected = torch.cat([resampled(on_source, other, GRID), attend(*live)[:, 24:]], 1)
    assert_close(steered(hs.Freeze("all", run), [live], **options), expected)

    q, k = (torch.cat([resampled(theirs[i], other, GRID), live[i][:, 24:]], 1) for i in (0, 1))
    edit = hs.Transfer("all", run, use="qk")
    if steered is in_cpp:
        assert_close(steered(edit, [live], **options), attend(q, k, v))
        return
    with pytest.warns(hs.SteerWarning, match="resamples"):
        assert_close(steered(edit, [live], **options), attend(q, k, v))


def test_a_resampled_freeze_keeps_the_live_mask(steered):
    live, source = tensors(0), tensors(1, tokens=96)
    first_frame = (torch.arange(24) < 12)[None, None, None]
    values = resampled(live[2], GRID, (2, 6, 8))
    on_source = attend(*source[:2], values, torch.arange(96) < 48)
    output = steered(hs.Freeze("all", captured(source, grid=(2, 6, 8))), [live], first_frame)
    assert_close(output, resampled(on_source, (2, 6, 8), GRID))


def test_gradients_flow_through_edits():
    live = [x.requires_grad_() for x in tensors(0)]
    with torch.enable_grad():
        edits = [hs.Scale("0:1", qk=2, vo=3), hs.Skip("0:2")]
        actual = torch.autograd.grad(in_torch(edits, [live]).square().sum(), live)
        expected = on_heads([1], 3 * attend(2 * live[0], *live[1:]), attend(*live))
        expected = torch.autograd.grad(on_heads([2], live[2], expected).square().sum(), live)
    assert_close(torch.stack(actual), torch.stack(expected))
