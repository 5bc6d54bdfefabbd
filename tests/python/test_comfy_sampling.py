"""Capture, steering and inversion around ComfyUI's samplers."""

import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import headscope as hs
from comfy_host import (
    GRID,
    captured,
    denoised_steps,
    empty_latent,
    flat,
    latent_of,
    make_model,
    model_management,
    prompt,
    run_node,
    sample,
    samplers,
)
from support import assert_close, assert_untouched, column, entropy_of, sites, spy_on_sdpa

pytestmark = pytest.mark.usefixtures("comfy_folders")
ALL_STREAMS = {"node": "HeadscopeCapture", "passes": "all"}


@pytest.fixture
def model():
    return make_model()


def with_override(model, override):
    clone = model.clone()
    clone.model_options["transformer_options"]["optimized_attention_override"] = override
    return clone


class FourPassGuider(samplers.CFGGuider):
    """Each pass in a call of its own, as Lightricks' multimodal guider makes them."""

    scales = SimpleNamespace(cfg_scale=3, stg_scale=1, modality_scale=2, skip_step=0)
    parameters = dict.fromkeys(("VIDEO", "AUDIO"), scales)

    def predict_noise(self, x, sigma, model_options, seed=None):
        def run(name, **flags):
            options = model_options | {
                "transformer_options": model_options["transformer_options"] | flags
            }
            return samplers.calc_cond_batch(
                self.inner_model, [self.conds[name]], x, sigma, options
            )[0]

        cond, uncond, perturbed = run("positive"), run("negative"), run("positive", ptb_index=0)
        isolated = run("positive", a2v_cross_attn=False, v2a_cross_attn=False)
        return cond + 2 * (cond - uncond) + (cond - perturbed) + (cond - isolated)


def test_the_positive_prompt_is_recorded_and_the_video_keeps_its_bits(model):
    with spy_on_sdpa() as maps:
        sample(model, cfg=1)
    patched, name = run_node(
        "LTXAttentionCaptureSetup", model=model, target_blocks="0-1", node_id="7"
    )
    latent = sample(patched)
    assert torch.equal(flat(latent), flat(sample(model)))
    assert_untouched(model.get_model_object("diffusion_model"))

    handle, _ = run_node("HeadscopeCollect", latent=latent)
    run = handle.run()
    assert (name, handle[:10]) == ("capture_7", "capture_7@")
    assert sites(run, "stream", "pass") == [("video_self", "cond"), ("video_text", "cond")]
    for stream, weights in zip(("sa", "ca"), maps, strict=False):
        assert_close(
            column(run.metrics(streams=stream, blocks=0, steps=0), "entropy"),
            entropy_of(weights[0]),
        )
    assert_close(run.key_map(0, 1, step=0), maps[0][0, 1].mean(0))
    assert run.info["stages"][0]["video"]["grid"] == list(GRID)


@pytest.mark.parametrize("sampler", ["heun", "dpm_2"])
def test_steps_are_the_sampler_s_own(model, sampler):
    run = captured(model, {"sampler": sampler}).run()
    assert sites(run, "step", "evaluation") == [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]
    assert [sigma for _, sigma in sites(run, "evaluation", "sigma")][:3] == pytest.approx(
        [0.3, 0.7, 0.99]
    )


def test_four_passes_in_calls_of_their_own(model):
    handle = captured(model, {"guider": FourPassGuider}, **ALL_STREAMS)
    diagnosis = hs.guidance.diagnose(handle.run())
    assert column(diagnosis.rows, "pass") == 3 * ["cond", "uncond", "perturbed", "isolated"]
    assert diagnosis.rows[1]["video_term"] == 2 * diagnosis.rows[1]["video_difference"] > 0
    assert diagnosis.rows[3]["skipped"] == "audio_to_video 0-2:all; video_to_audio 0-2:all"
    summary, steps = run_node("HeadscopeDiagnosis", store_handle=handle)
    assert "(STG) had no effect" in summary
    assert len(steps.splitlines()) == 13


def test_a_video_without_audio(model):
    run = captured(model, {"latent": empty_latent(audio=False)}, **ALL_STREAMS).run()
    assert sites(run, "stream") == [("video_self",), ("video_text",)]


def test_guide_tokens_are_extra_and_their_split_calls_are_one(model):
    guide = {
        "keyframe_idxs": torch.zeros(1, 3, 24, 2),
        "generated_keyframes": {
            "tokens_per_frame": 24,
            "first_latent_frame": 3,
            "num_keyframes": 1,
        },
        "guide_attention_entries": [
            {"pre_filter_count": 24, "strength": 0.5, "pixel_mask": None, "latent_shape": [1, 4, 6]}
        ],
    }
    mask = latent_of(torch.ones(1, 1, 4, 4, 6), torch.ones(1, 8, 9, 16))["samples"]
    sampled = {
        "latent": empty_latent((4, 4, 6)),
        "prompts": (prompt(1, **guide), prompt(2, **guide)),
        "denoise_mask": mask,
        "cfg": 1,
    }
    with spy_on_sdpa() as maps:
        plain = sample(model, **sampled)
    handle = captured(model, sampled, capture_qkv=True, qkv_targets="0:1")
    assert handle.run().info["stages"][0]["video"] == {"grid": [3, 4, 6], "extra": [0, 24]}
    assert_close(handle.run().attention_map(0, 1, step=0), torch.cat(maps[:2], 2)[0, 1])

    itself = {"targets": "0:1", "handle": handle, "same_step": True, "use_q": True}
    assert_close(
        flat(sample(run_node("LTXQKVTransfer", model=model, **itself), **sampled)),
        flat(plain),
        1e-6,
    )


@pytest.mark.parametrize("ours_first", [True, False])
def test_another_pack_s_override_still_runs(model, ours_first):
    calls = []

    def doubled(backend, *args, **kwargs):
        calls.append("transformer_options" in kwargs)
        return 2 * backend(*args, **kwargs)

    expected, count = flat(sample(with_override(model, doubled))), len(calls)
    patched = model if ours_first else with_override(model, doubled)
    patched, _ = run_node("LTXAttentionCaptureSetup", model=patched, target_blocks="all")
    assert torch.equal(
        flat(sample(with_override(patched, doubled) if ours_first else patched)), expected
    )
    assert calls == [True] * 2 * count


def test_patches_live_on_the_clone(model):
    plain = flat(sample(model))
    steered = run_node("LTXQKVMultiplier", model=model, targets="1:2", vo_mult=0)
    stacked = run_node("HeadscopeSkip", model=steered, targets="0:0")
    results = [flat(sample(one)) for one in (stacked, steered, model)]
    assert [torch.equal(a, b) for a, b in itertools.combinations(results, 2)] == [False] * 3
    assert torch.equal(results[2], plain)
    assert torch.equal(flat(sample(run_node("LTXResetPatches", model=stacked))), plain)
    assert torch.equal(flat(sample(stacked)), results[0])
    for node in ("LTXQKVMultiplier", "LTXAttentionHeadFreeze", "LTXQKVTransfer", "HeadscopeSTG"):
        assert torch.equal(flat(sample(run_node(node, model=model, targets=" "))), plain)


def test_an_interrupt_leaves_nothing_but_what_was_recorded(model):
    plain = flat(sample(model))
    patched, name = run_node("LTXAttentionCaptureSetup", model=model, target_blocks="all")
    patched = run_node("HeadscopeSkip", model=patched, targets="all")
    stop = mock.Mock(side_effect=model_management.InterruptProcessingException)
    block = model.get_model_object("diffusion_model").transformer_blocks[2]
    with (
        mock.patch.object(block.attn2, "forward", stop),
        pytest.raises(model_management.InterruptProcessingException),
    ):
        sample(patched)
    assert_untouched(model.get_model_object("diffusion_model"))
    assert torch.equal(flat(sample(model)), plain)
    assert "interrupted" in run_node("LTXAttentionStoreInspect", trigger=name)


def test_vo_mult_0_is_zeroing_the_head_s_columns(model):
    steered = flat(
        sample(run_node("LTXQKVMultiplier", model=model, targets="1:2", vo_mult=0, apply_ca=False))
    )
    projection = model.get_model_object("diffusion_model").transformer_blocks[1].attn1.to_out
    next(projection.parameters()).data.unflatten(1, (4, -1))[:, 2] = 0
    assert torch.equal(steered, flat(sample(model)))


def test_a_freeze_from_a_store_of_the_same_seed_is_a_freeze_of_this_run(model):
    handle = captured(model, {"cfg": 1}, store_mode="hybrid", full_blocks="", full_targets="1:2")
    widgets = {"model": model, "targets": "1:2", "freeze_from_step": 1, "freeze_step_source": 0}
    stored = sample(run_node("LTXAttentionHeadFreeze", store_handle=handle, **widgets), cfg=1)
    own = sample(run_node("LTXAttentionHeadFreeze", source="this run", **widgets), cfg=1)
    assert torch.equal(flat(stored), flat(own))
    assert not torch.equal(flat(own), flat(sample(model, cfg=1)))
    with pytest.raises(hs.Error, match=r"lacks q and k of 1:3.*holds 1:2"):
        sample(run_node("LTXAttentionHeadFreeze", **widgets | {"targets": "1:3"}))


def test_each_stage_takes_from_the_source_s_stage_on_its_grid(model):
    grids, handle = (GRID, (3, 2, 3)), None
    for grid in grids:
        patched, _ = run_node(
            "LTXAttentionCaptureSetup",
            model=model,
            target_blocks="0",
            capture_qkv=True,
            qkv_targets="1:2",
        )
        latent = sample(patched, cfg=1, latent=empty_latent(grid))
        handle, _ = run_node("HeadscopeCollect", latent=latent, earlier_stages=handle)
    assert [tuple(stage["video"]["grid"]) for stage in handle.run().info["stages"]] == list(grids)
    steered = run_node(
        "LTXQKVTransfer", model=model, targets="1:all", handle=handle, same_step=True
    )
    for grid in grids:
        sampled = {"cfg": 1, "latent": empty_latent(grid)}
        assert_close(flat(sample(steered, **sampled)), flat(sample(model, **sampled)), 1e-6)


def test_an_edit_past_the_last_step_warns_and_keeps_the_video(model, caplog):
    late = run_node("LTXQKVMultiplier", model=model, targets="0:0", vo_mult=0, from_step=9)
    assert torch.equal(flat(sample(late)), flat(sample(model)))
    assert "never applied" in caplog.text


def test_stg_by_head_adds_its_pass_or_takes_the_guider_s(model):
    skipping = run_node("HeadscopeSkip", model=model, targets="1:2")
    stg = run_node("HeadscopeSTG", model=model, targets="1:2", scale=2.0)
    first_steps = [denoised_steps(one, cfg=1)[0] for one in (model, skipping, stg)]
    for cond, perturbed, guided in zip(*first_steps, strict=True):
        assert_close(guided, cond + 2 * (cond - perturbed), 1e-5)

    inside = run_node("HeadscopeSTG", model=model, targets="1:2", scale=0.0)
    rows = hs.guidance.diagnose(captured(inside, {"guider": FourPassGuider}).run()).rows
    assert column(rows[:3], "skipped") == ["none", "none", "video_self 1:2"]


def test_a_keep_mask_is_comfyui_s_own_isolation(model):
    steered, picture = run_node(
        "HeadscopeKeepMask", model=model, audio_to_video="all", video_to_audio="0-2"
    )
    isolated = model.clone()
    isolated.model_options["transformer_options"] |= {
        "a2v_cross_attn": False,
        "v2a_cross_attn": False,
    }
    assert torch.equal(flat(sample(steered)), flat(sample(isolated)))
    assert picture.shape[::3] == (1, 3)


def source_latent():
    """Not random, or it would come from the very numbers that the sampler's seed gives."""
    parts = empty_latent()["samples"].unbind()
    return latent_of(*(1.5 * torch.arange(x.numel()).sin().view(x.shape) for x in parts))


def invert(model, source, steps, forward_eta=0.0, link=None, **widgets):
    shared = {
        "model": model,
        "positive": prompt(1),
        "negative": prompt(2),
        "steps": steps,
        "cfg": 1.0,
    }
    outputs = run_node(
        "LTXRFForwardSampler", latents=source, eta=forward_eta, end_step=200, **shared
    )
    guide = None if link is None else outputs[link]
    return outputs[0], run_node(
        "LTXRFReverseSampler", latents=outputs[0], inverted_latents=guide, **shared | widgets
    )


def test_inverting_and_reversing_recovers_the_latent_more_closely_with_more_steps(model):
    source = source_latent()
    errors = [
        (flat(invert(model, source, steps)[1]) - flat(source)).norm() / flat(source).norm()
        for steps in (5, 20, 80)
    ]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]
    assert errors[2] < 0.05


@pytest.mark.parametrize("link", [0, 1])
def test_full_control_gives_plain_noise_and_then_the_source(model, link):
    source = source_latent()
    noise, result = invert(model, source, 6, 1.0, link, eta=1.0, eta_trend="constant")
    assert abs(torch.corrcoef(torch.stack([flat(noise), flat(source)]))[0, 1]) < 0.05
    assert flat(noise).std() == pytest.approx(1, abs=0.05)
    assert_close(flat(result), flat(source))


def test_the_control_scales_with_the_step(model):
    source = source_latent()
    coarse, fine = (flat(invert(model, source, steps, 0.3)[0]) for steps in (40, 80))
    assert (coarse - fine).norm() / fine.norm() < 0.1


def test_inversion_leaves_what_a_noise_mask_holds(model):
    mask = torch.ones(1, 1, *GRID)
    mask[:, :, 0] = 0
    source = source_latent() | {"noise_mask": latent_of(mask, torch.ones(1, 8, 9, 16))["samples"]}
    noise, _ = invert(model, source, 4, 0.8)
    before, after = (one["samples"].unbind()[0] for one in (source, noise))
    is_held = [torch.equal(a, b) for a, b in zip(before.unbind(2), after.unbind(2), strict=True)]
    assert is_held == [True, False, False]


def test_a_pinned_backend_computes_the_attention_and_is_named(model):
    pinned = run_node("HeadscopeBackend", model=model, backend="headscope", blocks="1-")
    assert_close(flat(sample(pinned)), flat(sample(model)))
    info = captured(pinned).run().info
    assert info["backends"][0] == "cpu for unmasked calls, streams all, blocks 1-"
    assert info["engines"] == ["cpu", "cpu, in one pass with the attention"]
    with pytest.raises(hs.Error, match="'flash3' needs"):
        sample(run_node("HeadscopeBackend", model=model, backend="flash3"))
