"""Capture and steering through Lightricks' own classes, in whichever version is importable."""

import copy
import gc
import weakref
from dataclasses import replace
from unittest import mock

import pytest
import torch
from ltx_core.conditioning import (
    ConditioningItemAttentionStrengthWrapper,
    VideoConditionByReferenceLatent,
)

import headscope as hs
import tiny_ltx_core as tiny
from support import assert_close, assert_untouched, column, entropy_of, sites, spy_on_sdpa
from tiny_ltx_core import GUIDED, denoise, make_model, modalities, perturbed

# In the order in which a block calls them.
MODULES = {
    "video_self": "attn1",
    "video_text": "attn2",
    "audio_self": "audio_attn1",
    "audio_text": "audio_attn2",
    "audio_to_video": "audio_to_video_attn",
    "video_to_audio": "video_to_audio_attn",
}
PASSES = ["cond", "uncond", "perturbed", "isolated"]
STG = {"SKIP_VIDEO_SELF_ATTN": [1], "SKIP_AUDIO_SELF_ATTN": [1]}
ISOLATED = {"SKIP_A2V_CROSS_ATTN": None, "SKIP_V2A_CROSS_ATTN": None}
needs_1_2 = pytest.mark.skipif(not tiny.IS_1_2, reason="needs ltx_core 1.2 on PYTHONPATH")


def forward(model, perturbations=None, **options):
    return torch.cat([part.flatten() for part in model(*modalities(**options), perturbations)])


def reference(weights=None):
    latent = torch.randn(1, 128, 2, 2, 2, generator=torch.Generator().manual_seed(4))
    item = VideoConditionByReferenceLatent(latent, downscale_factor=2)
    if weights is not None:
        item = ConditioningItemAttentionStrengthWrapper(item, weights.flatten())
    return {"grid": (2, 4, 4), "conditionings": [item]}


def test_all_streams_match_the_dense_maps_with_a_weighted_reference_appended():
    model = make_model()
    options = reference(torch.rand(8))
    slots = [module.attention_function for module in model.modules() if hasattr(module, "to_q")]
    with spy_on_sdpa() as maps:
        plain = forward(model, **options)
    with hs.capture(model, keep_qk="all:1", quiet=True) as run:
        assert torch.equal(forward(model, **options), plain)
        twin = copy.deepcopy(model)
    for index, weights in enumerate(maps):
        block, stream = index // 6, list(MODULES)[index % 6]
        rows = run.metrics(streams=stream, blocks=block)
        assert_close(column(rows, "entropy"), entropy_of(weights[0]))
        assert_close(run.attention_map(block, 1, stream=stream), weights[0, 1])
    assert run.info["stages"][0]["video"] == {"grid": [2, 4, 4], "extra": [0, 8]}
    assert slots == [one.attention_function for one in model.modules() if hasattr(one, "to_q")]
    assert torch.equal(forward(twin, **options), plain)
    assert_untouched(model)


@pytest.mark.parametrize(
    "max_batch_size", [1, *(pytest.param(size, marks=needs_1_2) for size in (3, 8))]
)
def test_every_record_has_its_true_step_pass_and_row(max_batch_size):
    model = make_model()
    videos = 2 if tiny.IS_1_2 else 1  # The loops of 1.0 take one.
    with hs.capture(model, passes="all", quiet=True) as run:
        denoise(model, videos=videos, max_batch_size=max_batch_size, **GUIDED)
    assert sites(run, "stage", "step", "evaluation") == [(0, step, 0) for step in range(3)]
    assert sorted({row["sigma"] for row in run.metrics()}) == pytest.approx([0.4, 0.7, 1])

    video, audio = modalities(sigma=1.0, videos=videos)
    video_text, audio_text = tiny.texts(3, videos)
    calls = {
        "cond": (video, audio, None),
        "uncond": (replace(video, context=video_text), replace(audio, context=audio_text), None),
        "perturbed": (video, audio, perturbed(*[STG] * videos)),
        "isolated": (video, audio, perturbed(*[ISOLATED] * videos)),
    }
    for name, arguments in calls.items():
        with hs.capture(model, passes="all", quiet=True) as alone:
            model(*arguments)
        for row in range(videos):
            actual, expected = run.metrics(steps=0, passes=name, row=row), alone.metrics(row=row)
            assert column(actual, "stream") == column(expected, "stream")
            assert_close(column(actual, "entropy"), column(expected, "entropy"))


def test_a_bare_model_s_passes_are_told_by_their_order_and_perturbations():
    model = make_model()
    video, audio = modalities()
    with hs.capture(model, passes="all", quiet=True) as run:
        model(video, audio, None)
        model(replace(video, context=-video.context), audio, None)
        model(video, audio, perturbed(STG))
        model(video, audio, None)
        forward(model, perturbed({}, ISOLATED), sigma=0.2, videos=2)
    assert sites(run, "step", "evaluation", "pass") == [
        (0, 0, "cond"),
        (0, 0, "perturbed"),
        (0, 0, "uncond"),
        (0, 1, "cond"),
        (1, 0, "cond"),
        (1, 0, "isolated"),
    ]
    assert len({row["stream"] for row in run.metrics(passes="isolated")}) == 4


def test_res2s_evaluates_twice_in_each_step():
    model = make_model()
    with hs.capture(model, passes="all", quiet=True) as run:
        denoise(model, res2s=True, cfg_scale=3.0)
    moments = [(0, step, evaluation) for step in range(3) for evaluation in (0, 1)] + [(0, 3, 0)]
    expected = [(*moment, one) for moment in moments for one in PASSES[:2]]
    assert sites(run, "stage", "step", "evaluation", "pass") == expected


def test_a_pinned_backend_stands_in_for_the_model_s_own():
    model = make_model()
    options = reference(torch.rand(8))
    plain = forward(model, **options)
    with spy_on_sdpa() as maps, hs.pin_backend(model, "headscope"):
        pinned = forward(model, **options)
    assert not maps
    assert_close(pinned, plain)


def test_a_video_alone():
    model = make_model()
    with hs.capture(model, quiet=True) as run, hs.steer(model, hs.Scale("0:0", vo=0)):
        model(modalities()[0], None, None)
    assert sites(run, "stream") == [("video_self",), ("video_text",)]


def test_skips_are_the_host_s_perturbations():
    model = make_model()
    for theirs, ours in [
        (STG, hs.Skip("1:all", stream="video_self,audio_self")),
        (ISOLATED, hs.Skip("all", stream="audio_to_video,video_to_audio")),
    ]:
        expected = forward(model, perturbed(theirs))
        with hs.steer(model, ours):
            assert torch.equal(forward(model), expected)
    rows = [{}, STG, ISOLATED]
    expected = forward(model, perturbed(*rows), videos=3)
    with hs.steer(model, hs.guidance.KeepMask(rows, blocks=2)):
        assert torch.equal(forward(model, videos=3), expected)


@pytest.mark.parametrize("max_batch_size", [1, pytest.param(4, marks=needs_1_2)])
def test_stg_by_head_replaces_the_host_s(max_batch_size):
    model = make_model()
    expected = denoise(model, max_batch_size=max_batch_size, **GUIDED | {"stg_blocks": [0]})
    with hs.steer(model, hs.STG("0:all", stream="video_self,audio_self")):
        assert torch.equal(denoise(model, max_batch_size=max_batch_size, **GUIDED), expected)


@pytest.mark.parametrize("stream", MODULES)
def test_vo_0_is_zeroing_the_head_s_columns(stream):
    model, ablated = make_model(), make_model()
    attention = getattr(ablated.transformer_blocks[0], MODULES[stream])
    attention.to_out[0].weight.unflatten(1, (4, -1))[:, 2] = 0
    with hs.steer(model, hs.Scale("0:2", vo=0, stream=stream)):
        assert torch.equal(forward(model), forward(ablated))


def test_a_freeze_is_the_dense_map_times_live_v_and_other_heads_keep_their_bits():
    model = make_model()
    with spy_on_sdpa() as maps, hs.capture(model, keep_qk="0:1", quiet=True) as run:
        forward(model, sigma=0.9)
    attention, seen = model.transformer_blocks[0].attn1, {}
    attention.to_gate_logits = None
    attention.to_v.register_forward_hook(lambda _, __, v: seen.update(v=v.view(24, 4, 8)))
    attention.to_out.register_forward_pre_hook(
        lambda _, given: seen.update(o=given[0].view(24, 4, 8))
    )
    forward(model)
    plain = seen["o"]
    with hs.steer(model, hs.Freeze("0:1", run)):
        forward(model)
    assert_close(seen["o"][:, 1], maps[0][0, 1] @ seen["v"][:, 1].double(), 1e-5)
    assert torch.equal(seen["o"][:, [0, 2, 3]], plain[:, [0, 2, 3]])


def test_a_reference_is_weighted_as_the_host_weights_it():
    model = make_model()
    mask = torch.tensor([[0.0, 1], [0.5, 0.25]])
    expected = forward(model, **reference(0.6 * mask.expand(2, 2, 2)))
    with hs.steer(model, hs.Reference(mask, 0.6)):
        assert_close(forward(model, **reference()), expected, 1e-6)
    assert (forward(model, **reference()) - expected).abs().max() > 1e-3


def test_the_diagnosis_names_idle_passes_and_reused_steps():
    model = make_model()
    with hs.capture(model, quiet=True) as run:
        denoise(model, negative_seed=2, skip_step=1, **GUIDED | {"stg_blocks": []})
    diagnosis = hs.guidance.diagnose(run)
    reused, cfg, stg, *causes = diagnosis.findings
    assert ["skip_step=1" in cause for cause in causes] == [True, True]
    assert "did not run at step 1" in reused
    assert "(CFG) had no effect at step 0,2" in cfg
    assert "(STG) had no effect at step 0,2" in stg
    assert column(diagnosis.rows, "pass") == 2 * PASSES
    assert diagnosis.rows[3]["audio_term"] == diagnosis.rows[3]["audio_difference"] > 0


@pytest.fixture
def pipeline(tmp_path):
    with mock.patch("torch.cuda.synchronize"):
        yield tiny.make_pipeline(tmp_path)


def test_a_pipeline_that_rebuilds_its_model_for_each_stage(pipeline):
    plain = pipeline.generate()
    with hs.capture(pipeline, keep_qkv="1:2", passes="all", quiet=True) as run:
        assert all(map(torch.equal, pipeline.generate(), plain))
    assert [stage["video"]["grid"] for stage in run.info["stages"]] == [[2, 3, 4], [2, 6, 8]]
    assert sites(run, "stage", "pass") == sorted([(0, one) for one in PASSES] + [(1, "cond")])
    assert run.info["model"]["name"] == "LTXModel"

    with hs.steer(pipeline, hs.Transfer("all", run, use="qkv", stream="all")):
        assert all(map(torch.equal, pipeline.generate(), plain))
    with hs.steer(pipeline, hs.Freeze("1:2", source_step=0, stages=1)):
        assert list(map(torch.equal, pipeline.generate(), plain)) == [True, False]
    assert all(map(torch.equal, pipeline.generate(), plain))


@pytest.mark.skipif(tiny.IS_1_2, reason="1.2 keeps a weightless model itself")
def test_a_stage_s_model_is_not_kept_alive(pipeline):
    with hs.capture(pipeline, quiet=True):
        model = pipeline.model_ledger.transformer()
        denoise(model)
        alive = weakref.ref(model.velocity_model)
        del model
        gc.collect()
        assert alive() is None


def test_compiled_blocks():
    model = make_model()
    with hs.steer(model, hs.Skip("1:2")):
        expected = forward(model)
    if tiny.IS_1_2:
        from ltx_core.model.transformer.compiling import CompilationConfig, compile_transformer

        compile_transformer(model, CompilationConfig(backend="eager"))
    else:
        compiled = (torch.compile(block, backend="eager") for block in model.transformer_blocks)
        model.transformer_blocks = torch.nn.ModuleList(compiled)
    plain = forward(model)
    capture = hs.capture(model, quiet=True)
    with (
        pytest.warns((hs.CaptureWarning, hs.SteerWarning), match="compiled"),
        capture as run,
        hs.steer(model, hs.Skip("1:2")),
    ):
        assert_close(forward(model), expected, 1e-6)
    assert len(sites(run, "stream", "block")) == 12
    assert torch.equal(forward(model), plain)


def test_a_model_that_replays_cuda_graphs_is_refused():
    model = make_model()
    model._process_transformer_blocks = type("CudaGraphRunner", (), {})()
    with pytest.raises(hs.Error, match="CUDA graphs"), hs.capture(model):
        pass


def test_a_hand_written_loop_around_the_package_s_denoiser_is_one_stage():
    model = make_model()

    def denoiser(sigmas, step_index):
        return forward(model, sigma=float(sigmas[step_index]))

    with hs.capture(model, quiet=True) as run:
        for index in range(3):
            denoiser(tiny.SIGMAS.clone(), index)
    assert sites(run, "stage", "step") == [(0, 0), (0, 1), (0, 2)]


def test_the_diagnosis_says_where_nan_began():
    model = make_model()
    video, audio = modalities()
    with pytest.warns(hs.CaptureWarning, match="NaN"), hs.capture(model, passes="all") as run:  # noqa: PT031
        model(video, audio, None)
        model(replace(video, context=video.context * torch.nan), audio, None)
    assert "NaN or infinity in the uncond pass" in hs.guidance.diagnose(run).findings[0]


def test_a_merged_source_serves_each_head_in_its_own_passes():
    model, parts = make_model(), []
    for head, passes in enumerate(["cond", "all"]):
        with hs.capture(model, heads=head, keep_qkv=f"0:{head}", passes=passes, quiet=True) as run:
            plain = denoise(model, **GUIDED)
        parts.append(run)
    with hs.steer(model, hs.Transfer("0:0-1", hs.merge(parts), use="qkv")):
        assert torch.equal(denoise(model, **GUIDED), plain)


def test_a_keep_mask_must_fit_the_batch():
    model = make_model()
    mask = hs.guidance.KeepMask([STG, {}, {}], blocks=2)
    with pytest.raises(hs.Error, match="batch of 3 rows"), hs.steer(model, mask):
        forward(model, videos=2)
