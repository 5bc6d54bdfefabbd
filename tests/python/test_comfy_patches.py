"""Capture and edits beside the patches of other packs."""

import contextlib
import copy
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import comfy_others as others
import headscope as hs
from comfy_host import (
    attention,
    captured,
    empty_latent,
    flat,
    make_model,
    prompt,
    run_node,
    sample,
    samplers,
    transformer_of,
)
from support import (
    assert_close,
    assert_untouched,
    column,
    dense_weights,
    entropy_of,
    sites,
    spy_on_sdpa,
)

pytestmark = pytest.mark.usefixtures("comfy_folders")
ALL_STREAMS = {"node": "HeadscopeCapture", "passes": "all"}


def all_of_kjnodes(model):
    return others.nag(others.chunked_feed_forward(others.tuner(others.sage(model))))


PATCHES = [
    others.nag,
    others.tuner,
    others.sage,
    others.chunked_feed_forward,
    others.attention_backend,
    others.sparse_attention,
    all_of_kjnodes,
]


@pytest.fixture
def model():
    return make_model()


def zero_values(module, head):
    for parameter in module.to_v.parameters():
        parameter.data.unflatten(0, (module.heads, -1))[head] = 0


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("patch", PATCHES)
def test_all_is_seen_and_edited_in_either_order(model, patch, ours_first):
    def beside(add_ours):
        return patch(add_ours(model)) if ours_first else add_ours(patch(model))

    latent = sample(beside(lambda one: run_node("HeadscopeCapture", model=one)[0]))
    assert torch.equal(flat(latent), flat(sample(patch(model))))
    run = run_node("HeadscopeCollect", latent=latent)[0].run()
    assert len(sites(run, "stream", "block", "step")) == 6 * 3 * 3
    assert (run.info["warnings"], hs.guidance.diagnose(run).findings) == ([], [])

    off = beside(lambda one: run_node("LTXQKVMultiplier", model=one, targets="1:2", vo_mult=0))
    steered = flat(sample(off))
    assert_untouched(transformer_of(model))
    block = transformer_of(model).transformer_blocks[1]
    zero_values(block.attn1, 2)
    zero_values(block.attn2, 2)
    assert torch.equal(steered, flat(sample(patch(model))))
    assert not torch.equal(steered, flat(latent))


@contextlib.contextmanager
def by_hand(model, **changes):
    """Lists head 1:2's q, k, v and output at each step. A change gives another in its place."""
    module = transformer_of(model).transformer_blocks[1].attn1
    seen = {name: [] for name in ("q", "k", "v", "output")}

    def visit(name, tensor):
        heads = tensor.unflatten(-1, (module.heads, -1)).clone()
        seen[name].append(heads[:, :, 2].clone())
        if name in changes:
            heads[:, :, 2] = changes[name](seen)
        return heads.flatten(2)

    with (
        getattr(module, "q_norm", module.to_q).register_forward_hook(lambda *x: visit("q", x[2])),
        getattr(module, "k_norm", module.to_k).register_forward_hook(lambda *x: visit("k", x[2])),
        module.to_v.register_forward_hook(lambda *x: visit("v", x[2])),
        module.to_out.register_forward_pre_hook(lambda _, x: visit("output", x[0])),
    ):
        yield seen


def skipped(patched):
    return "HeadscopeSkip", {}, {"output": lambda seen: seen["v"][-1]}


def patched_with_the_mean(patched):
    changes = {"output": lambda seen: seen["output"][-1].mean(1, keepdim=True)}
    return "HeadscopePatch", {"source": "mean"}, changes


def another_run(patched, **kept):
    with by_hand(patched) as theirs:
        sample(patched, seed=1)
    return captured(patched, {"seed": 1}, **ALL_STREAMS, **kept), theirs


def patched_from_a_run(patched):
    handle, theirs = another_run(patched, keep_output="1:2")
    changes = {"output": lambda seen: theirs["output"][len(seen["output"]) - 1]}
    return "HeadscopePatch", {"source": "store", "store_handle": handle}, changes


FIRST_STEP = {"freeze_from_step": 0, "freeze_step_source": 0}


def frozen(patched):
    changes = {"q": lambda seen: seen["q"][0], "k": lambda seen: seen["k"][0]}
    return "LTXAttentionHeadFreeze", {"source": "this run", **FIRST_STEP}, changes


def frozen_to_a_run(patched):
    handle, theirs = another_run(patched, keep_qk="1:2")
    changes = {"q": lambda _: theirs["q"][0], "k": lambda _: theirs["k"][0]}
    return "LTXAttentionHeadFreeze", {"store_handle": handle, **FIRST_STEP}, changes


@pytest.mark.parametrize("patch", [others.tuner, others.sage, others.sparse_attention])
@pytest.mark.parametrize(
    "edit", [skipped, patched_with_the_mean, patched_from_a_run, frozen, frozen_to_a_run]
)
def test_heads_are_skipped_patched_and_frozen_in_either_order(model, edit, patch):
    for name, values in transformer_of(model).named_parameters():
        if "attn1.to_gate_logits" in name:  # Gates of 1, so that `to_out` gets the heads' outputs.
            values.data.zero_()
    node, widgets, changes = edit(patch(model))
    with by_hand(model, **changes):
        expected = flat(sample(patch(model)))
    assert (expected - flat(sample(patch(model)))).abs().max() > 1e-3

    def ours(model):
        return run_node(node, model=model, targets="1:2", **widgets)

    for steered in (patch(ours(model)), ours(patch(model))):
        assert_close(flat(sample(steered)), expected)
    assert_untouched(transformer_of(model))


@pytest.mark.parametrize("patch", [others.nag, others.tuner, others.sage, others.sparse_attention])
def test_heads_transfer_and_freeze_to_themselves(model, patch):
    patched = patch(model)
    plain = flat(sample(patched))
    handle = captured(patched, keep_qkv="1:1,3", **ALL_STREAMS)
    for kind in ("sa", "ca"):
        itself = {"targets": "1:1,3", "handle": handle, "same_step": True, "attn_type": kind}
        for use in ("use_q", "use_map"):
            steered = run_node("LTXQKVTransfer", model=patched, **itself, **{use: True})
            assert_close(flat(sample(steered)), plain)


@pytest.mark.parametrize("patch", [others.tuner, others.sage])
def test_the_video_s_self_attention_is_recorded_as_the_model_made_it(model, patch):
    widgets = {"node": "HeadscopeCapture", "blocks": "0", "keep_qk": "0:1"}
    with spy_on_sdpa() as maps:
        sample(model, cfg=1)
    run = captured(patch(model), {"cfg": 1}, **widgets).run()
    assert_close(run.attention_map(0, 1, step=0), maps[0][0, 1])


@pytest.mark.parametrize(
    ("patch", "name"), [(others.tuner, "LTX2ForwardPatch"), (others.sage, "ltx2_sageattn_forward")]
)
def test_a_patch_that_ignores_stg_is_named_and_nothing_else_counts_as_skipped(model, patch, name):
    diagnosis = hs.guidance.diagnose(captured(patch(others.stg(model)), {"cfg": 1}).run())
    assert diagnosis.rows[1]["skipped"] == "audio_self 1:all"
    assert f"STG does not skip video_self in block 1: the patch {name}" in repr(diagnosis)


@pytest.mark.parametrize("patch", [others.tuner, others.sage])
def test_stg_by_head_works_where_a_patch_ignores_core_s(model, patch):
    guided = run_node("HeadscopeSTG", model=patch(model), targets="1:all")
    rows = hs.guidance.diagnose(captured(guided, {"cfg": 1}).run()).rows
    assert rows[1]["skipped"] == "video_self 1:all"
    assert rows[1]["video_term"] > 1e-3


def test_a_capture_lets_sage_free_its_inputs(model):
    still_held = []

    def kernel(qkv, dtype):
        inputs = [weakref.ref(tensor) for tensor in qkv]
        output = others.sage_kernel(qkv, dtype)
        still_held.extend(reference() is not None for reference in inputs)
        return output

    with mock.patch.object(others.kjnodes(), "_sageattn_int8_fp8_nhd", kernel):
        captured(others.sage(model))
        assert others.kjnodes()._sageattn_int8_fp8_nhd is kernel
    assert still_held == [False] * 27


MASKED = {"attention_mask": torch.tensor([[1, 1, 1, 1, 1, 0, 0]])}


@pytest.mark.parametrize(
    ("sampled", "order"),
    [
        ({"cfg": 1}, ["cond", "nag"]),
        ({"cfg": 3}, ["uncond", "nag", "cond"]),
        ({"cfg": 1, "prompts": (prompt(1, **MASKED), prompt(2, **MASKED))}, ["cond", "nag"]),
    ],
    ids=["cfg 1", "cfg 3", "masked"],
)
def test_nag_s_call_is_a_pass_and_edits_reach_it(model, sampled, order):
    patched = others.nag(model)
    with spy_on_sdpa() as maps:
        plain = flat(sample(patched, **sampled))
    run = captured(patched, sampled, **ALL_STREAMS).run()
    for name, weights in zip(order, maps[1:], strict=False):
        rows = run.metrics(streams="ca", blocks=0, steps=0, passes=name)
        assert_close(column(rows, "entropy"), entropy_of(weights[0]))
    alone = captured(patched, sampled, "HeadscopeCapture", passes="nag").run()
    assert (sites(alone, "stream", "pass"), alone.info["warnings"]) == ([("video_text", "nag")], [])

    off = {"model": patched, "targets": "1:2", "vo_mult": 0, "apply_sa": False}
    steered, in_nag = (
        flat(sample(run_node("LTXQKVMultiplier", passes=passes, **off), **sampled))
        for passes in ("all", "nag")
    )
    zero_values(transformer_of(model).transformer_blocks[1].attn2, 2)
    assert torch.equal(steered, flat(sample(patched, **sampled)))
    assert not torch.equal(in_nag, steered)
    assert not torch.equal(in_nag, plain)


@pytest.mark.parametrize("node", ["LTXQKVTransfer", "LTXAttentionHeadFreeze"])
def test_nag_borrows_from_cond_only_if_it_is_named(model, node):
    patched = others.nag(model, tokens=7)
    kept = {"keep_qkv": "all:all", "streams": "all"}
    source = captured(patched, {"cfg": 1}, "HeadscopeCapture", **kept)
    own = {"handle": source, "same_step": True, "attn_type": "ca"}
    if node == "LTXAttentionHeadFreeze":
        own = {
            "store_handle": source,
            "stream": "video_text",
            "freeze_from_step": 0,
            "freeze_step_source": 0,
        }
    everywhere, in_cond, named = (
        flat(sample(run_node(node, model=patched, targets="1:all", passes=passes, **own), cfg=1))
        for passes in ("all", "cond", "cond,nag")
    )
    assert torch.equal(everywhere, in_cond)
    assert (named - in_cond).abs().max() > 1e-3


def test_nag_on_a_batch_of_videos(model):
    sampled = {"latent": {"samples": empty_latent(audio=False)["samples"].repeat(2, 1, 1, 1, 1)}}
    with spy_on_sdpa() as maps:
        sample(others.nag(model), **sampled)
    run = captured(others.nag(model), sampled, **ALL_STREAMS).run()
    for name, weights in zip(("uncond", "nag", "cond"), maps[1:], strict=False):
        for video in range(2):
            rows = run.metrics(streams="ca", blocks=0, steps=0, passes=name, row=video)
            assert_close(column(rows, "entropy"), entropy_of(weights[video]))


@pytest.mark.parametrize("ours_first", [True, False])
def test_a_step_that_a_cache_reuses_is_told_by_the_run_and_the_edit(model, ours_first, caplog):
    def ours(model):
        return run_node("HeadscopeCapture", model=run_node("HeadscopeSkip", model=model, **skip))[0]

    skip = {"targets": "1:2", "from_step": 2}
    latent = sample(
        others.easy_cache(ours(model)) if ours_first else ours(others.easy_cache(model))
    )
    assert torch.equal(flat(latent), flat(sample(others.easy_cache(model))))
    run = run_node("HeadscopeCollect", latent=latent)[0].run()
    assert sites(run, "step") == [(0,), (1,)]
    [warning] = run.info["warnings"]
    assert warning.startswith("the run lacks every block at step 2 of stage 0")
    assert "never applied: no attention call was seen in any block at step 2" in caplog.text


def opaque_forward(self, x, **_):
    return self.to_out(self.to_v(x).cumsum(1) / x.shape[1])


def test_a_hidden_call_is_told_with_its_blocks_and_patch_and_is_not_skipped(model, tmp_path):
    hidden = model
    for block in (0, 1):
        hidden = others.with_forward(hidden, f"{block}.attn1", opaque_forward)
    patch = r"block 0-1.*the patch opaque_forward \(test_comfy_patches.py\) skips or hides it"
    with pytest.raises(hs.Error, match=patch):
        sample(run_node("HeadscopeSkip", model=hidden, targets="all"))
    with pytest.raises(hs.Error, match="block 0: the patch opaque_forward"):
        sample(run_node("HeadscopeBackend", model=hidden, backend="headscope"))

    guided = run_node("HeadscopeSTG", model=hidden, targets="2:0")
    captured(guided, {"cfg": 1}).run().save(tmp_path / "run")
    run = hs.load(tmp_path / "run")
    [warning] = run.info["warnings"]
    assert warning.startswith("missed video_self in block 0-1")
    assert "the patch opaque_forward" in warning
    diagnosis = hs.guidance.diagnose(run)
    assert column(diagnosis.rows[:2], "skipped") == ["none", "video_self 2:0"]
    assert column(diagnosis.rows[:2], "not_seen") == ["video_self 0-1"] * 2
    assert "No call was seen of video_self in block 0-1: the patch opaque" in repr(diagnosis)

    diagnosis = hs.guidance.diagnose(captured(others.stg(hidden), {"cfg": 1}).run())
    assert diagnosis.rows[1]["skipped"] == "audio_self 1:all"
    assert "skipped no" not in repr(diagnosis)


def heads_first(x, heads):
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def by_keyword(q, k, v, heads, **options):
    return attention.optimized_attention(q, k, v, heads=heads, mask=None, scale=0.2, **options)


def unreshaped(q, k, v, heads, **options):
    q, k, v = (heads_first(x, heads) for x in (q, k, v))
    return attention.optimized_attention(q, k, v, heads, skip_reshape=True, **options)


def all_by_position(q, k, v, heads, **options):
    q, k, v = (heads_first(x, heads) for x in (q, k, v))
    mask = torch.linspace(0, 3, k.shape[2]).expand(q.shape[2], -1)
    output = attention.optimized_attention(q, k, v, heads, mask, None, True, True, **options)
    return output.transpose(1, 2).flatten(2)


def grouped(q, k, v, heads, **options):
    k, v = (x[..., : x.shape[-1] // 2] for x in (k, v))
    return attention.optimized_attention(q, k, v, heads, enable_gqa=True, **options)


def straight_to_sdpa(q, k, v, heads, **options):
    q, k, v = (heads_first(x, heads) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    "form", [by_keyword, unreshaped, all_by_position, grouped, straight_to_sdpa]
)
def test_each_form_of_call_is_recorded_and_edited(model, form):
    def with_form(sharpness):
        def forward(self, x, transformer_options, **_):
            q = self.to_q(x).unflatten(-1, (self.heads, -1)) * sharpness[:, None]
            tensors = q.flatten(2), self.to_k(x), self.to_v(x)
            return self.to_out(form(*tensors, self.heads, transformer_options=transformer_options))

        return others.with_forward(model, "0.attn1", forward)

    if form is grouped and not others.has_grouped_queries():
        pytest.skip("needs enable_gqa")
    patched = with_form(torch.ones(4))
    with spy_on_sdpa() as maps:
        plain = flat(sample(patched, cfg=1))
    handle = captured(patched, {"cfg": 1}, capture_qkv=True, qkv_targets="0:3")
    assert_close(handle.run().attention_map(0, 3, step=0), maps[0][0, 3])
    itself = {"targets": "0:3", "handle": handle, "same_step": True, "use_q": True}
    assert_close(flat(sample(run_node("LTXQKVTransfer", model=patched, **itself), cfg=1)), plain)
    sharp = run_node("LTXQKVMultiplier", model=patched, targets="0:3", qk_mult=4, apply_ca=False)
    assert_close(flat(sample(sharp)), flat(sample(with_form(torch.tensor([1.0, 1, 1, 4])))), 1e-6)


def test_a_chunked_override_gives_way_only_in_the_blocks_asked_for(model):
    answered = []

    def offering_chunks(self, x, transformer_options, **more):
        tensors = self.to_q(x), self.to_k(x), self.to_v(x)
        output = transformer_options["chunked_attention_override"](lambda: tensors, self.heads)
        answered.append(output is not None)
        if output is None:
            output = unreshaped(*tensors, self.heads, transformer_options=transformer_options)
        return self.to_out(output)

    def in_chunks(make_chunks, heads):
        q, k, v = (heads_first(x, heads) for x in make_chunks())
        return (dense_weights(q, k).float() @ v).transpose(1, 2).flatten(2)

    for block in range(3):
        model = others.with_forward(model, f"{block}.attn1", offering_chunks)
    model.model_options["transformer_options"]["chunked_attention_override"] = in_chunks
    skipping = run_node("HeadscopeSkip", model=model, targets="2:0")
    run = captured(skipping, target_blocks="1").run()
    assert answered == [True, False, False] * 3
    assert sites(run, "stream", "block") == [("video_self", 1), ("video_text", 1)]
    assert ["not in chunks" in warning for warning in run.info["warnings"]] == [True]
    assert hs.guidance.diagnose(run).rows[0]["ran"] == "all streams 0-2"


class TwoGpuGuider(samplers.CFGGuider):
    """Each prompt on a thread, with its own copy of the model."""

    def predict_noise(self, x, sigma, model_options, seed=None):
        def run(name, model):
            flags = model_options["transformer_options"] | {"multigpu_thread_device": x.device}
            options = model_options | {"transformer_options": flags}
            with torch.no_grad():
                return samplers.calc_cond_batch(model, [self.conds[name]], x, sigma, options)[0]

        other = copy.copy(self.inner_model)
        vars(other)["diffusion_model"] = copy.deepcopy(other.diffusion_model)
        with ThreadPoolExecutor(2) as threads:
            cond, uncond = threads.map(run, ("positive", "negative"), (other, self.inner_model))
        return uncond + self.cfg * (cond - uncond)


def test_prompts_on_threads_with_copies_of_the_model(model):
    steered = run_node("LTXQKVMultiplier", model=model, targets="1:2", vo_mult=0)
    runs = [
        captured(steered, {"guider": guider, "sampler": "heun"}, **ALL_STREAMS).run()
        for guider in (TwoGpuGuider, samplers.CFGGuider)
    ]
    labels = ("step", "evaluation", "pass", "stream", "block")
    assert sites(runs[0], *labels) == sites(runs[1], *labels)
    assert_close(*(column(run.metrics(), "entropy") for run in runs))
    assert runs[0].info["warnings"] == ["the GPUs take turns, so that each forward is seen whole"]
