"""`hs.hook`: what the function gets, what it can change, and how it nests."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import comfy_host
import headscope as hs
import tiny_ltx2
import tiny_ltx_core
from support import GRID, Calls, Model, assert_close, tokens


def attend(q, k, v, mask=None, scale=None):
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale).transpose(1, 2)


def sharpen(call):
    return call.attend(q=call.q * 2)


def test_a_function_that_returns_none_or_the_plain_output_keeps_every_bit():
    model, x = Model(2), tokens()
    plain = model(x)
    for function in (lambda call: None, lambda call: call.attend()):
        with hs.hook(model, function):
            assert torch.equal(model(x), plain)


def test_attend_takes_other_tensors_a_mask_and_a_scale():
    mask = torch.rand(24, 12) < 0.8

    def check(call):
        k, v = call.k[:, :12], -call.v[:, 12:]
        assert_close(call.attend(), attend(call.q, call.k, call.v, scale=call.scale))
        assert_close(call.attend(k=k, v=v, mask=mask, scale=0.1), attend(call.q, k, v, mask, 0.1))

    model = Model(1)
    with hs.hook(model, check):
        model(tokens())


def test_a_hook_is_told_where_it_is_and_runs_only_there():
    model, seen = Model(3), []

    def note(call):
        seen.append((call.stream, call.block, call.step, call.passes, call.grid, call.segments))

    with hs.hook(model, note, stream="self", blocks="1-", steps=1, grid=GRID) as hook:
        for step in range(3):
            hook.label(step=step, passes=["uncond", "cond"])
            model(torch.cat([tokens(), tokens()]))
    labels = (1, ("uncond", "cond"), GRID, [("grid", range(24))])
    assert seen == [("self", 1, *labels), ("self", 2, *labels)]


@pytest.mark.parametrize("hook_first", [True, False])
def test_hooks_lie_outside_edits_and_captures_see_neither(hook_first):
    model, x, outputs = Model(1), tokens(), []

    def outer(call):
        outputs.append(call.attend(q=call.q * 2))
        expected = attend(call.q * 2 * 1.5, call.k, call.v + 1)
        expected[:, :, 1] *= 3
        assert_close(outputs[-1], expected)
        return outputs[-1]

    def inner(call):
        return call.attend(q=call.q * 1.5, v=call.v + 1)

    with hs.capture(model, quiet=True) as plain:
        model(x)
    contexts = [hs.hook(model, outer), hs.steer(model, hs.Scale("0:1", vo=3))]
    first, second = contexts if hook_first else reversed(contexts)
    with first, second, hs.hook(model, inner), hs.capture(model, quiet=True) as run:
        model(x)
    assert len(outputs) == 1
    assert np.array_equal(run.key_map(0, 1), plain.key_map(0, 1))


def test_a_recorded_column_works_like_a_metric(tmp_path):
    model, norms = Model(2), {}

    def measure(call):
        norms[call.block] = call.q.norm(dim=-1).mean(1)
        call.record("q_norm", norms[call.block])

    with hs.hook(model, measure), hs.capture(model, quiet=True) as run:
        model(tokens())
    run.save(tmp_path / "run")
    rows = hs.load(tmp_path / "run").metrics(sort="q_norm")
    expected = torch.cat([norms[0][0], norms[1][0]]).sort(descending=True).values
    assert_close([row["q_norm"] for row in rows], expected)
    assert_close(hs.plot.metrics(run, "q_norm").values, torch.cat([norms[0], norms[1]]))


def in_diffusers():
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())
    return pipeline, lambda: tiny_ltx2.generate(pipeline, GRID, 2)[0]


def in_ltx_core():
    model = tiny_ltx_core.make_model()
    return model, lambda: model(*tiny_ltx_core.modalities(), None)[0]


@pytest.mark.parametrize("make", [in_diffusers, in_ltx_core])
def test_a_hook_equals_the_same_edit_in_ltx2(make):
    model, generate = make()
    with hs.steer(model, hs.Scale("1:all", qk=2)):
        edited = generate()
    with hs.hook(model, sharpen, stream="sa", blocks=1):
        assert torch.equal(generate(), edited)
    assert not torch.equal(generate(), edited)


@pytest.mark.usefixtures("comfy_folders")
def test_a_hook_equals_the_same_edit_in_comfyui():
    model = comfy_host.make_model()
    plain = comfy_host.flat(comfy_host.sample(model))
    scaled = comfy_host.run_node(
        "LTXQKVMultiplier", model=model, targets="1:all", qk_mult=2.0, apply_ca=False
    )
    with hs.hook(model, sharpen, stream="sa", blocks=1):
        hooked = comfy_host.flat(comfy_host.sample(model))
    assert torch.equal(hooked, comfy_host.flat(comfy_host.sample(scaled)))
    assert not torch.equal(hooked, plain)
    assert torch.equal(comfy_host.flat(comfy_host.sample(model)), plain)


def test_a_column_is_the_mean_over_slices_of_the_queries():
    x = tokens().unflatten(2, (2, 8))

    def in_slices(_):
        q = x.transpose(1, 2)
        return [F.scaled_dot_product_attention(part, q, q) for part in q.split([5, 19], 2)]

    model = Calls(in_slices)
    with (
        hs.hook(model, lambda call: call.record("q_norm", call.q.norm(dim=-1).mean(1))),
        hs.capture(model, quiet=True) as run,
    ):
        model(tokens())
    assert_close([row["q_norm"] for row in run.metrics()], x.norm(dim=-1).mean(1)[0])


def test_each_call_of_a_module_keeps_its_own_column():
    x = tokens().unflatten(2, (2, 8)).transpose(1, 2)
    keys = x.repeat(1, 1, 3, 1)
    model = Calls(lambda _: [F.scaled_dot_product_attention(x * n, keys, keys) for n in (1, 3)])
    with (
        pytest.warns(hs.CaptureWarning, match="several attention calls"),
        hs.hook(model, lambda call: call.record("q_norm", call.q.norm(dim=-1).mean(1))),
        hs.capture(model, quiet=True) as run,
    ):
        model(tokens())
    norms = x.norm(dim=-1).mean(2)[0]
    for evaluation, factor in enumerate((1, 3)):
        assert_close([row["q_norm"] for row in run.metrics(evaluation=evaluation)], factor * norms)


def test_narrower_queries_and_keys_keep_the_calls_scale():
    def check(call):
        q, k = call.q[..., :2], call.k[..., :2]
        assert_close(call.attend(q, k), attend(q, k, call.v, scale=call.scale))
        assert_close(call.attend(q, k, scale=0.1), attend(q, k, call.v, scale=0.1))

    model = Model(1)
    with hs.hook(model, check):
        model(tokens())


def test_a_hook_that_hides_an_edit_says_so():
    model = Model(1)
    with (
        pytest.warns(hs.SteerWarning, match="does not call attend"),
        hs.hook(model, lambda call: call.v),
        hs.steer(model, hs.Scale("0:1", vo=0)),
    ):
        model(tokens())


@pytest.mark.usefixtures("comfy_folders")
def test_a_hook_in_comfyui_that_no_sampler_used_says_so():
    with (
        pytest.warns(hs.SteerWarning, match="has not run"),
        hs.hook(comfy_host.make_model(), sharpen),
    ):
        pass


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        ("sharpen", {}, "takes a function"),
        (lambda call: setattr(call, "q", call.k), {}, "call.q cannot be set"),
        (lambda call: call.attend(q=call.q.mul_(2)), {}, "changed q, k or v in place"),
        (sharpen, {"blocks": 5}, "the hook sharpen never ran"),
        (sharpen, {"steps": 5}, "never ran.*steps 5"),
        (lambda call: call.q[0], {}, r"returned \[24, 2, 8\] for self in block 0"),
        (lambda call: call.attend(q=call.q[0]), {}, r"q as a tensor of \[batch, tokens"),
        (lambda call: call.record("norm", call.q.norm()), {}, r"\[batch, heads\], here \[1, 2\]"),
    ],
)
def test_mistakes_leave_the_model_as_it_was(function, options, words):
    model, x = Model(1), tokens()
    plain = model(x)
    with pytest.raises(hs.Error, match=words), hs.hook(model, function, **options):
        model(x)
    assert torch.equal(model(x), plain)
