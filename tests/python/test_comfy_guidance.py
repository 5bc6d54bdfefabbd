"""Passes and their terms, beside ComfyUI's own guidance nodes."""

import math

import pytest
import torch

import comfy_others as others
import headscope as hs
from comfy_host import (
    captured,
    denoised_steps,
    flat,
    make_model,
    prompt,
    run_node,
    sample,
    samplers,
)
from support import assert_close, column, sites

pytestmark = pytest.mark.usefixtures("comfy_folders")
ALL_STREAMS = {"node": "HeadscopeCapture", "passes": "all"}


@pytest.fixture
def model():
    return make_model()


def diagnosis_of(model, **sampled):
    return hs.guidance.diagnose(captured(model, sampled, "HeadscopeCapture", blocks="0").run())


def terms_of(row):
    return [row["video_term"], row["audio_term"]]


def true_terms(guided, plain):
    """How far guidance moved the first step's video and audio, over their size."""
    return [float((a - b).norm() / b.norm()) for a, b in zip(guided[0], plain[0], strict=True)]


def test_the_pass_without_the_reference_audio_is_its_own(model, tmp_path):
    guided, prompts = others.reference_audio(model, 3.0)
    captured(guided, {"prompts": prompts, "cfg": 1}, **ALL_STREAMS).run().save(tmp_path / "run")
    run = hs.load(tmp_path / "run")
    assert sites(run, "stage", "pass") == [(0, "cond"), (0, "no_reference")]
    assert run.info["stages"][0]["audio"] == {"grid": [9, 1, 1], "extra": [4, 0]}
    assert run.metrics(streams="audio_self", passes="no_reference")[0]["temporal"] > 0

    diagnosis = hs.guidance.diagnose(run)
    steps = [denoised_steps(one, prompts=prompts, cfg=1) for one in (guided, model)]
    assert diagnosis.rows[1]["term"] == "identity"
    assert terms_of(diagnosis.rows[1]) == pytest.approx(true_terms(*steps), rel=1e-3)
    assert diagnosis.findings == []


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("theirs", ["reference", "stg", "modality"])
def test_stg_by_head_leaves_the_passes_of_other_nodes_alone(model, theirs, ours_first):
    def ours(model):
        return run_node("HeadscopeSTG", model=model, targets="0:all", scale=1e-6)

    guide = {
        "reference": lambda model: others.reference_audio(model)[0],
        "stg": others.stg,
        "modality": others.modality_guidance,
    }[theirs]
    prompts = others.reference_audio(model)[1]
    both = guide(ours(model)) if ours_first else ours(guide(model))
    assert_close(*(flat(sample(one, prompts=prompts)) for one in (both, guide(model))))


def test_stg_by_head_at_0_takes_over_core_s_pass(model):
    taken = run_node("HeadscopeSTG", model=others.stg(model, 2.0, "0"), targets="1:2", scale=0.0)
    added = run_node("HeadscopeSTG", model=model, targets="1:2", scale=2.0)
    assert_close(flat(sample(taken)), flat(sample(added)), 1e-5)
    both_streams = {"targets": "1:all", "stream": "video_self,audio_self", "scale": 2.0}
    whole = run_node("HeadscopeSTG", model=model, **both_streams)
    assert_close(flat(sample(whole)), flat(sample(others.stg(model, 2.0, "1"))), 1e-5)


@pytest.mark.parametrize(
    ("guide", "skipped"),
    [
        (others.stg, "video_self 1:all; audio_self 1:all"),
        (others.modality_guidance, "audio_to_video 0-2:all; video_to_audio 0-2:all"),
    ],
)
def test_core_s_nodes_have_their_true_terms(model, guide, skipped):
    diagnosis = diagnosis_of(guide(model), cfg=1)
    steps = [denoised_steps(one, cfg=1) for one in (guide(model), model)]
    assert terms_of(diagnosis.rows[1]) == pytest.approx(true_terms(*steps), rel=1e-3)
    assert (diagnosis.rows[1]["skipped"], diagnosis.findings) == (skipped, [])


def test_two_passes_of_one_kind_are_each_compared_with_their_own_cond(model):
    first, second = (2.0, "0"), (0.5, "2")
    both = others.stg(others.stg(model, *first), *second)
    rows = diagnosis_of(both, cfg=1, sampler="heun").rows
    perturbed = [row for row in rows if row["pass"] == "perturbed"]
    plain = denoised_steps(model, cfg=1)
    for row, settings in zip(perturbed, (first, second), strict=False):
        alone = denoised_steps(others.stg(model, *settings), cfg=1)
        assert terms_of(row) == pytest.approx(true_terms(alone, plain), rel=1e-3)
    assert len(perturbed) == 10
    assert all(row["video_term"] > 0 for row in perturbed)


def test_dual_cfg_has_a_scale_for_each_modality(model):
    dual = {"guider": others.core("Guider_LTXAVDualCFG"), "cfg": (3.0, 7.0)}
    row = diagnosis_of(model, **dual).rows[1]
    assert terms_of(row) == [2 * row["video_difference"], 6 * row["audio_difference"]]
    steps = denoised_steps(model, **dual), denoised_steps(model, cfg=1)
    assert terms_of(row) == pytest.approx(true_terms(*steps), rel=1e-3)


def without_block_1(step):
    """A post-CFG function that guides away from a pass with a block left out."""
    options = dict(step["model_options"])
    slots = {"dit": {("double_block", 1): lambda given, _: given}}
    options["transformer_options"] = options["transformer_options"] | {"patches_replace": slots}
    arguments = step["model"], [step["cond"]], step["input"], step["sigma"], options
    return step["denoised"] + step["cond_denoised"] - samplers.calc_cond_batch(*arguments)[0]


def test_an_unknown_node_s_perturbed_pass_stays_its_own_and_its_term_is_unknown(model):
    guided = model.clone()
    guided.set_model_sampler_post_cfg_function(without_block_1)
    diagnosis = diagnosis_of(run_node("HeadscopeSkip", model=guided, targets="1:0"), cfg=1)
    row = diagnosis.rows[1]
    assert (row["pass"], row["ran"]) == ("perturbed", "all streams 0,2")
    assert row["video_difference"] > 0
    assert math.isnan(row["video_term"])
    [finding] = diagnosis.findings
    assert "perturbed pass is unknown: without_block_1" in finding
    faint = run_node("HeadscopeSTG", model=guided, targets="0:all", scale=1e-6)
    assert_close(flat(sample(faint)), flat(sample(guided)))


def test_skip_layer_guidance_is_the_perturbed_pass(model):
    node = others.core("SkipLayerGuidanceDiT", "nodes_slg")
    guided = node.execute(model, 3.0, 0.0, 1.0, "1", "")[0]
    diagnosis = diagnosis_of(guided, cfg=1)
    steps = [denoised_steps(one, cfg=1) for one in (guided, model)]
    assert (diagnosis.rows[1]["pass"], diagnosis.findings) == ("perturbed", [])
    assert terms_of(diagnosis.rows[1]) == pytest.approx(true_terms(*steps), rel=1e-3)
    edited = run_node("HeadscopeSkip", model=guided, targets="0:1", passes="perturbed")
    assert not torch.equal(flat(sample(edited)), flat(sample(guided)))

    rescaled = diagnosis_of(node.execute(model, 3.0, 0.0, 1.0, "1", "", 0.5)[0])
    assert column(rescaled.rows[:3], "pass") == ["cond", "uncond", "perturbed"]
    assert all(math.isnan(row["video_term"]) for row in rescaled.rows)


def test_blocks_that_uncond_leaves_out_are_one_note_and_its_term_is_true(model):
    node = others.core("SkipLayerGuidanceDiTSimple", "nodes_slg")
    guided = node.execute(model, 0.0, 1.0, "1", "")[0]
    diagnosis = diagnosis_of(guided, cfg=3)
    steps = denoised_steps(guided, cfg=3), denoised_steps(model, cfg=1)
    assert terms_of(diagnosis.rows[1]) == pytest.approx(true_terms(*steps), rel=1e-3)
    [finding] = diagnosis.findings
    assert "in block 1: the patch" in finding
    assert finding.endswith("skips or hides it.")


@pytest.mark.parametrize("stg_first", [True, False])
def test_a_node_that_rescales_after_cfg_makes_the_terms_before_it_unknown(model, stg_first):
    def normed(model):
        return others.core("CFGNorm", "nodes_cfg").execute(model, 1.0)[0]

    guided = normed(others.stg(model)) if stg_first else others.stg(normed(model))
    diagnosis = diagnosis_of(guided, cfg=3)
    _, uncond, perturbed = diagnosis.rows[:3]
    assert uncond["video_difference"] > 0
    assert math.isnan(uncond["video_term"])
    assert math.isnan(perturbed["video_term"]) == stg_first
    assert len(diagnosis.findings) == 1 + stg_first
    assert all("is unknown: CFGNorm" in finding for finding in diagnosis.findings)


def doubled_passes(batch):
    arguments = (batch[name] for name in ("model", "conds", "input", "sigma", "model_options"))
    return [2 * one for one in samplers.calc_cond_batch(*arguments)]


def test_a_node_that_runs_the_passes_itself_makes_the_terms_unknown(model):
    guided = model.clone()
    guided.model_options["sampler_calc_cond_batch_function"] = doubled_passes
    diagnosis = diagnosis_of(guided, cfg=3)
    assert math.isnan(diagnosis.rows[1]["video_term"])
    assert "uncond pass is unknown: doubled_passes" in repr(diagnosis)


def test_a_pass_that_is_added_once_sampling_has_begun_has_an_unknown_term(model):
    late = others.stg(model).model_options["sampler_post_cfg_function"]

    def add_stg(executor, *args, **kwargs):
        executor.class_obj.model_options["sampler_post_cfg_function"] = late
        return executor(*args, **kwargs)

    capturing, _ = run_node("HeadscopeCapture", model=model, blocks="0")
    capturing.add_wrapper_with_key("outer_sample", "late", add_stg)
    handle, _ = run_node("HeadscopeCollect", latent=sample(capturing, cfg=1))
    diagnosis = hs.guidance.diagnose(handle.run())
    assert math.isnan(diagnosis.rows[1]["video_term"])
    assert "perturbed pass is unknown" in repr(diagnosis)


class ThreePromptGuider(samplers.CFGGuider):
    def set_conds(self, positive, negative):
        self.inner_set_conds({"positive": positive, "middle": prompt(3), "negative": negative})

    def predict_noise(self, x, sigma, model_options, seed=None):
        conds = [self.conds[name] for name in ("negative", "middle", "positive")]
        negative, middle, positive = samplers.calc_cond_batch(
            self.inner_model, conds, x, sigma, model_options
        )
        return negative + 2 * (middle - negative) + 4 * (positive - middle)


def test_the_terms_of_another_formula_are_unknown(model):
    diagnosis = diagnosis_of(model, guider=ThreePromptGuider)
    assert column(diagnosis.rows[:3], "pass") == ["cond", "uncond", "other"]
    assert all(math.isnan(row["video_term"]) for row in diagnosis.rows)
    assert "uncond pass is unknown: ThreePromptGuider" in repr(diagnosis)

    rescaled = model.clone()
    rescaled.set_model_sampler_cfg_function(lambda noise: noise["cond"])
    diagnosis = diagnosis_of(rescaled)
    assert math.isnan(diagnosis.rows[1]["video_term"])
    assert "uncond pass is unknown" in repr(diagnosis)


def test_all_guidance_together_keeps_its_bits_and_its_passes(model):
    guided, prompts = others.reference_audio(others.modality_guidance(others.stg(model)))
    sampled = {"guider": others.core("Guider_LTXAVDualCFG"), "cfg": (3.0, 7.0), "prompts": prompts}
    capturing, _ = run_node("HeadscopeCapture", model=guided, passes="all", keep_qkv="1:all")
    latent = sample(capturing, **sampled)
    assert torch.equal(flat(latent), flat(sample(guided, **sampled)))
    handle, _ = run_node("HeadscopeCollect", latent=latent)
    passes = column(hs.guidance.diagnose(handle.run()).rows, "pass")
    assert passes == 3 * ["cond", "uncond", "perturbed", "isolated", "no_reference"]
    for stream in ("video_self", "audio_self", "audio_to_video"):
        itself = {"targets": "1:all", "handle": handle, "same_step": True, "stream": stream}
        steered = run_node("LTXQKVTransfer", model=guided, **itself)
        assert_close(flat(sample(steered, **sampled)), flat(latent))
