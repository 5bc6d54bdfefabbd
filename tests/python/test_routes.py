"""Routes, and the time of every edit, against their definitions in float64."""

import json
import math

import pytest
import torch

import headscope as hs
from clustered import clustered
from support import GRID, assert_close, column, dense_weights, entropy_of, run_python
from test_edits import HEADS, IN_ZONE, ZONE, Bare, attend, captured, in_cpp, in_torch, tensors

EXTRA = (0, 6)
"""Without segments, tokens after the grid are a reference."""
TEXT, TOKENS = 5, 29
SEGMENTS = {"text": TEXT, "grid": GRID}
FRAME_OF = torch.arange(24) // 12
pytestmark = pytest.mark.filterwarnings("ignore:.*a time is placed as in LTX-2")
both_hosts = pytest.mark.parametrize("steered", [in_torch, in_cpp])


def bias_of(factors, keys, heads=range(HEADS), tokens=TOKENS):
    """[heads, queries, keys]: ln m on the keys."""
    bias = torch.zeros(HEADS, len(factors), tokens, dtype=torch.float64)
    for head in heads:
        bias[head][:, keys] = factors.double().log()[:, None]
    return bias


def joint_bias(coverage, keys, weight=1.0, outside=1.0, **more):
    """The text comes first. Of it, only the phrase itself lies inside."""
    coverage = torch.cat([torch.zeros(TEXT), coverage.flatten().float()])
    coverage[keys] = 1
    return bias_of(outside + (weight - outside) * coverage, keys, **more)


def joint(edits, live, mask=None, cuts=()):
    model = Bare()
    with hs.steer(model, edits, segments=SEGMENTS):
        return model(*live, mask, cuts)


def reference_route(**options):
    return hs.Route(keys="reference", **options)


@both_hosts
@pytest.mark.parametrize("cuts", [(), (7, 16)])
@pytest.mark.parametrize("is_masked", [False, True])
def test_routes_add_their_bias_to_the_live_mask(steered, is_masked, cuts):
    live = tensors(0, 30, kv_heads=2)
    mask = (torch.rand(2, HEADS, 30, 30) < 0.7) if is_masked else None
    edits = [
        reference_route(zone=ZONE, weight=3, outside=0, targets="0:1,3"),
        reference_route(frames=(1, 8), weight=0.5, outside=2, targets="0:3"),
    ]
    own, keys = torch.ones(6), list(range(24, 30))
    in_zone = torch.cat([IN_ZONE[:, 0].float(), own])
    in_time = torch.cat([FRAME_OF.float(), own])
    bias = bias_of(3 * in_zone, keys, [1, 3], 30) + bias_of(2 - 1.5 * in_time, keys, [3], 30)
    output = steered(edits, [live], mask, cuts, extra=EXTRA)
    assert_close(output, attend(*live, bias if mask is None else bias + mask.double().log()))
    plain = steered([], [live], mask, cuts, extra=EXTRA)
    assert torch.equal(output[:, :, [0, 2]], plain[:, :, [0, 2]])


@both_hosts
def test_a_query_with_no_key_left_is_dead(steered):
    live = tensors(0, 30)
    mask = torch.ones(1, 1, 30, 30, dtype=torch.bool)
    mask[..., :12, :24] = False
    output = steered(reference_route(zone=ZONE, outside=0), [live], mask, extra=EXTRA)
    is_dead = torch.zeros(30, dtype=torch.bool)
    is_dead[:12] = ~IN_ZONE[:12, 0]
    assert torch.equal((output == 0).all(-1), is_dead[:, None].expand(2, 30, HEADS))


def test_a_route_that_changes_nothing_keeps_every_bit():
    live = tensors(0, TOKENS)
    assert torch.equal(joint(hs.Route(tokens="1-2", zone=ZONE), live), Bare()(*live))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
@pytest.mark.parametrize("backend", [None, "sdpa", "cpu"])
def test_words_in_a_joint_sequence_in_each_type_and_backend(dtype, tolerance, backend):
    live = [one.to(dtype) for one in tensors(0, TOKENS)]
    edits = [hs.Route(tokens="1-2", zone=ZONE, outside=0), hs.Route(tokens=4, weight=2.5)]
    bias = joint_bias(IN_ZONE, [1, 2], outside=0) + bias_of(torch.full([TOKENS], 2.5), [4])
    model = Bare()
    pin = hs.pin_backend(model, backend) if backend else torch.no_grad()
    with pin, hs.steer(model, edits, segments=SEGMENTS):
        assert_close(model(*live), attend(*live, bias), tolerance)


def test_a_soft_zone_counts_by_the_share_that_is_covered():
    live = tensors(0, TOKENS)
    mask = torch.rand(3, 4)
    edit = hs.Route(tokens=0, zone=mask, threshold=None, weight=2, outside=0.25)
    bias = joint_bias(mask.expand(GRID), [0], 2, 0.25)
    assert_close(joint(edit, live), attend(*live, bias))


def test_other_edits_act_on_the_routed_attention():
    (q, k, v), source = tensors(0, TOKENS), tensors(1, TOKENS)
    model = Bare()
    with hs.capture(model, segments=SEGMENTS, keep_qkv="all", quiet=True) as run:
        model(*source)
    edits = [
        hs.Scale("0:0", qk=2, vo=3),
        hs.Transfer("0:1", run, use="kv"),
        hs.Freeze("0:2", run),
        hs.Route(tokens="1-2", zone=ZONE, weight=2, outside=0),
        hs.Skip("0:3", keep=0.5),
    ]
    bias = joint_bias(IN_ZONE, [1, 2], 2, 0)
    heads = [
        3 * attend(2 * q, k, v, bias),
        attend(q, *source[1:], bias),
        attend(*source[:2], v, bias),
        (attend(q, k, v, bias) + v) / 2,
    ]
    expected = torch.stack([output[:, :, head] for head, output in enumerate(heads)], 2)
    assert_close(joint(edits, (q, k, v)), expected)


def test_sparse_attention_keeps_a_route_and_its_budget():
    q, k, v = clustered(4104, 4104)
    model, segments = Bare(), {"text": 8, "grid": (4, 32, 32)}
    route = hs.Route(tokens="0-7", zone=ZONE, weight=500, outside=0)
    with hs.steer(model, route, segments=segments):
        exact = model(q, k, v)
    with (
        hs.steer(model, route, hs.Sparse(budget=0.05), segments=segments),
        hs.capture(model, segments=segments, sample=1, quiet=True) as run,
    ):
        error = (model(q, k, v) - exact).norm() / exact.norm()
    assert max(column(run.metrics(), "density")) < 0.6
    assert error < 0.07 < 0.2 < (model(q, k, v) - exact).norm() / exact.norm()


def test_gradients_pass_through_a_route():
    live = [one.requires_grad_() for one in tensors(0, TOKENS)]
    bias = joint_bias(IN_ZONE, [1, 2], 2, 0)
    with torch.enable_grad():
        output = joint(hs.Route(tokens="1-2", zone=ZONE, weight=2, outside=0), live)
        found = torch.autograd.grad(output.square().sum(), live)
        expected = torch.autograd.grad(attend(*live, bias).square().sum(), live)
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("engine", ["cpu", "torch", "reference", "cuda"])
def test_a_capture_shows_the_attention_with_and_without_the_routes(engine, request, tmp_path):
    q, k, _ = live = tensors(0, TOKENS, batch=1)
    tolerance = 1e-4
    if engine == "cuda":
        request.getfixturevalue("counters")
        q, k, _ = live = [one.repeat(1, 1, 1, 8).half() / 2 for one in live]
        tolerance = 2**-10  # Its mask is in float16.
    edit = hs.Route("fox", tokens="1-2", zone=ZONE, weight=2, outside=0)
    model = Bare()
    options = {"segments": SEGMENTS, "engine": engine, "keep_qk": "0:1", "quiet": True}
    with hs.steer(model, edit, segments=SEGMENTS), hs.capture(model, **options) as run:
        model(*live)
    run.save(tmp_path / "run")
    run = hs.load(tmp_path / "run")
    plain, routed = (
        dense_weights(q.transpose(1, 2), k.transpose(1, 2), attn_mask=bias)[0]
        for bias in (None, joint_bias(IN_ZONE, [1, 2], 2, 0))
    )
    assert_close(column(run.metrics(), "entropy"), entropy_of(routed), tolerance)
    assert_close(run.attention_map(0, 1), routed[1])
    shares = torch.stack([one[:, TEXT:, 1:3].sum(-1).mean(0) for one in (plain, routed)])
    assert_close(hs.plot.routes(run).values, shares.view(1, 2, *GRID), tolerance)


@pytest.mark.parametrize("engine", ["cpu", "torch", "reference"])
@pytest.mark.parametrize("heads", [(0, 2), (1, 3)])
def test_a_capture_shows_a_route_only_in_its_heads_under_a_shared_mask(engine, heads):
    q, k, _ = live = tensors(0, TOKENS, batch=1)
    mask = (torch.arange(TOKENS) != 4)[None, None, None]
    edit = hs.Route(tokens="1-2", zone=ZONE, weight=2, outside=0, targets=[(0, h) for h in heads])
    model = Bare()
    options = {"segments": SEGMENTS, "engine": engine, "quiet": True}
    with hs.steer(model, edit, segments=SEGMENTS), hs.capture(model, **options) as run:
        model(*live, mask)
    bias = joint_bias(IN_ZONE, [1, 2], 2, 0, heads=heads).masked_fill(~mask[0], -math.inf)
    [routed] = dense_weights(q.transpose(1, 2), k.transpose(1, 2), attn_mask=bias)
    assert_close(column(run.metrics(), "entropy"), entropy_of(routed))


@pytest.mark.parametrize("engine", ["cpu", "torch", "cuda"])
def test_a_route_that_opens_later_has_the_mean_of_its_own_steps(engine, request):
    steps, tolerance = [tensors(step, TOKENS, batch=1) for step in range(4)], 1e-4
    if engine == "cuda":
        request.getfixturevalue("counters")
        steps = [[one.repeat(1, 1, 1, 8).half() / 2 for one in live] for live in steps]
        tolerance = 2**-10  # Its mask is in float16.
    model, edit = Bare(), hs.Route("fox", tokens="1-2", zone=ZONE, weight=2, outside=0)
    with hs.capture(model, segments=SEGMENTS, engine=engine, quiet=True) as run:
        model(*steps[0])
        with hs.steer(model, edit, segments=SEGMENTS):
            for live in steps[1:]:
                model(*live)
    biases = [None, *[joint_bias(IN_ZONE, [1, 2], 2, 0)] * 3]
    weights = torch.stack(
        [
            dense_weights(q.transpose(1, 2), k.transpose(1, 2), attn_mask=bias)[0]
            for (q, k, _), bias in zip(steps, biases, strict=True)
        ]
    )
    assert_close(run.key_map(0, 1), weights[:, 1].mean((0, 1)), tolerance)
    share = weights[1:, :, TEXT:, 1:3].sum(-1).mean((0, 1))
    assert_close(hs.plot.routes(run).values[0, 1], share.view(GRID), tolerance)


def test_probes_and_phrases_of_one_name_are_kept_apart():
    model, layout = Bare(), {"segments": SEGMENTS}
    with (
        hs.steer(model, hs.Route("fox", tokens=1, weight=0.5), **layout),
        hs.steer(model, hs.Route("fox", tokens=3, weight=2), **layout),
        hs.capture(model, probes={"text": {"fox": "0-4"}}, quiet=True, **layout) as run,
    ):
        model(*tensors(0, TOKENS, batch=1))
    (weak, weaker), (strong, stronger) = hs.plot.routes(run).values
    assert (weaker < weak).all()
    assert (stronger > strong).all()


def test_without_routes_the_picture_says_what_to_capture():
    with pytest.raises(hs.Error, match="no routed phrase"):
        hs.plot.routes(captured(tensors(0)))


def timed_edits(source, **time):
    return {
        "scale": hs.Scale("all", qk=3, vo=0.5, **time),
        "sharpen": hs.Scale("all", qk=3, **time),
        "skip": hs.Skip("all", **time),
        "freeze": hs.Freeze("all", source, **time),
        "transfer": hs.Transfer("all", source, use="kv", **time),
    }


@both_hosts
@pytest.mark.parametrize("kind", ["scale", "sharpen", "skip", "freeze", "transfer"])
@pytest.mark.parametrize(
    ("time", "by_frame"),
    [
        ({"frames": (9, 20)}, [0, 0, 1, 4 / 8, 0, 0]),
        ({"frames": (0, 8), "fade": 4}, [1, 1, (0.75 + 0.5 + 0.25) / 8, 0, 0, 0]),
        ({"seconds": (1, 2), "fps": 8}, [0, 1 / 8, 7 / 8, 0, 0, 0]),
        ({"seconds": (4, None), "fps": 8, "fade": 0.25}, [0, 0, 0, 0, 1.5 / 8, 1]),
    ],
)
def test_an_edit_is_mixed_with_the_plain_result_by_its_time(steered, kind, time, by_frame):
    grid, live = (6, 1, 4), tensors(0)
    source = captured(tensors(1), grid=grid)
    whole = steered(timed_edits(source)[kind], [live], grid=grid).double()
    share = torch.tensor(by_frame).double().repeat_interleave(4)[:, None, None]
    output = steered(timed_edits(source, **time)[kind], [live], grid=grid)
    assert_close(output, attend(*live).lerp(whole, share))


def test_a_reference_has_its_strength_only_in_its_time():
    live = tensors(0, 36)
    edit = hs.Reference(strength=0.25, grid=(1, 3, 4), frames=(1, 8))
    factors = torch.cat([1 - 0.75 * FRAME_OF, torch.ones(12)])
    expected = attend(*live, bias_of(factors, list(range(24, 36)), tokens=36))
    assert_close(in_torch(edit, [live], extra=(0, 12)), expected)


def test_a_recipe_keeps_routes_and_times(tmp_path):
    edits = [
        hs.Route(
            "=renard 狐",
            tokens="1-2",
            zone=torch.randint(256, (3, 4)) / 255,
            threshold=None,
            outside=0.1,
        ),
        hs.Route(tokens=3, seconds=(0.5, None), fps=2, fade=0.25, weight=2),
        hs.Scale("0:1", vo=0, frames=(0, 0)),
    ]
    hs.save_recipe(edits, tmp_path / "recipe.json")
    written = json.loads((tmp_path / "recipe.json").read_text(encoding="utf-8"))["edits"]
    assert (written[0]["words"], written[1]["seconds"]) == ("=renard 狐", [0.5, None])
    live = tensors(0, TOKENS)
    assert_close(joint(tmp_path / "recipe.json", live), joint(edits, live))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either tokens="),
        ({"words": "fox"}, "give prompt= and tokenizer="),
        ({"tokens": 1, "keys": "text"}, "either tokens="),
        ({"tokens": 1, "weight": -1}, "negative"),
        ({"tokens": 1, "weight": math.nan}, "finite|number"),
        ({"tokens": 1, "outside": 0}, "needs a zone"),
        ({"tokens": 1, "frames": (3, 1)}, "no range"),
        ({"tokens": 1, "frames": (0.5, 2)}, "seconds="),
        ({"tokens": 1, "frames": 3}, "no pair"),
        ({"tokens": 1, "frames": (0, 1), "seconds": (0, 1)}, "not both"),
        ({"tokens": 1, "fade": 1}, "belongs to a time"),
        ({"tokens": 1, "weight": 2, "seconds": (0, 1)}, "give fps="),
        ({"tokens": 1, "weight": 2, "frames": (40, None)}, "holds no frame"),
        ({"tokens": 1, "weight": 2, "frames": (40, 50)}, "holds no frame"),
        ({"words": "fox", "tokens": "4-5", "weight": 2}, "'fox' does not lie within the 5 tokens"),
        ({"keys": "reference", "weight": 2}, "never applied"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(hs.Error, match=words):
        joint(hs.Route(**options), tensors(0, TOKENS))


def test_a_time_in_an_unknown_model_says_how_it_is_placed():
    with pytest.warns(hs.SteerWarning, match="placed as in LTX-2"):
        joint(hs.Scale("0:0", vo=0, frames=(0, 0)), tensors(0, TOKENS))


def test_the_plan_has_each_frames_factor():
    edits = [hs.Route(tokens=1, seconds=(1, 2), zone=ZONE, weight=2, outside=0.5)]
    values = hs.plot.route_plan(edits, frames=6, size=(128, 96), fps=2).values
    expected = torch.full((1, 6, 3, 4), 0.5)
    expected[:, 2:4, :, :2] = 2
    assert_close(values, expected)


PEAK_MEMORY = """
import resource, sys, torch, headscope as hs
import torch.nn.functional as F

class Attention(torch.nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x)

model, x = Attention(), torch.randn(1, 1, 20_480, 8)
edit = {
    "route": hs.Route(keys="reference", zone=(0, 0, 0.5, 1), outside=0),
    "reference": hs.Reference(strength=0.5, grid=(4, 32, 32)),
}[sys.argv[1]]
layout = {"grid": (16, 32, 32), "extra": (0, 4096)}
model(x)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with hs.steer(model, edit, **layout), hs.capture(model, sample=64, quiet=True, **layout):
    model(x)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


@pytest.mark.parametrize("kind", ["route", "reference"])
def test_no_array_has_all_pairs_of_tokens(kind):
    """With one byte for each pair, it would have 400 MB."""
    assert int(run_python(PEAK_MEMORY, kind)) < 100
