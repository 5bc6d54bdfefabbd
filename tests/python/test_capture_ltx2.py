"""Capture through diffusers' real LTX-2 classes."""

import copy
from unittest import mock

import diffusers
import pytest
import torch
import torch.nn.functional as F
from diffusers.models.transformers import transformer_ltx2

import headscope as hs
from support import GRID, assert_close, assert_untouched, column, entropy_of, sites, spy_on_sdpa
from tiny_ltx2 import CHANNELS, TEXT_WIDTH, generate, make_pipeline, make_transformer

# In the order in which a diffusers block calls them.
STREAMS = [
    "video_self",
    "audio_self",
    "video_text",
    "audio_text",
    "audio_to_video",
    "video_to_audio",
]
PASSES = ["cond", "uncond", "perturbed", "isolated"]
NO_GUIDANCE = {
    "guidance_scale": 1.0,
    "audio_guidance_scale": 1.0,
    "stg_scale": 0.0,
    "audio_stg_scale": 0.0,
    "modality_scale": 1.0,
    "audio_modality_scale": 1.0,
}


@pytest.fixture
def model():
    return make_transformer()


@pytest.fixture
def pipeline(model):
    return make_pipeline(model)


def inputs(batch=1, sigma=0.5, appended=0, dtype=torch.float32, **more):
    generator = torch.Generator().manual_seed(1)

    def noise(tokens, width):
        return torch.randn(batch, tokens, width, generator=generator).to(dtype)

    # Audio and text are equally long, so that shapes cannot tell their streams apart.
    return {
        "hidden_states": noise(24 + appended, CHANNELS),
        "audio_hidden_states": noise(9, CHANNELS),
        "encoder_hidden_states": noise(9, TEXT_WIDTH),
        "audio_encoder_hidden_states": noise(9, TEXT_WIDTH),
        "timestep": torch.full((batch,), sigma * 1000),
        "num_frames": 2,
        "height": 3,
        "width": 4,
        "audio_num_frames": 9,
    } | more


def entropies(run, **where):
    return column(run.metrics(**where), "entropy")


@pytest.mark.parametrize("engine", ["cpu", "torch"])
@pytest.mark.parametrize("perturbed_attn", [False, True])
def test_all_six_streams_match_the_dense_maps(perturbed_attn, engine):
    model = make_transformer(perturbed_attn=perturbed_attn)
    text_mask = torch.tensor([[1] * 9, [1] * 5 + [0] * 4])
    arguments = inputs(batch=2, encoder_attention_mask=text_mask)
    with spy_on_sdpa() as maps:
        model(**arguments)
    with hs.capture(model, keep_qk="all:1", engine=engine) as run:
        model(**arguments)

    assert len(maps) == 12
    for index, weights in enumerate(maps):
        block, stream = index // 6, STREAMS[index % 6]
        for row in (0, 1):
            assert_close(
                entropies(run, streams=stream, blocks=block, row=row), entropy_of(weights[row])
            )
            assert_close(run.key_map(block, 0, stream=stream, row=row), weights[row, 0].mean(0))
            assert_close(run.attention_map(block, 1, stream=stream, row=row), weights[row, 1])
    assert run.info["stages"] == [
        {
            "video": {"grid": [2, 3, 4], "extra": [0, 0]},
            "audio": {"grid": [9, 1, 1], "extra": [0, 0]},
        }
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_output_is_bit_identical(model, dtype):
    model.to(dtype)
    plain = model(**inputs(dtype=dtype))
    with hs.capture(model, keep_qkv="all"):
        captured = model(**inputs(dtype=dtype))
    assert torch.equal(captured.sample, plain.sample)
    assert torch.equal(captured.audio_sample, plain.audio_sample)
    assert_untouched(model)


@pytest.mark.parametrize("target", ["pipeline", "model"])
def test_pipeline_gives_steps_sigmas_and_true_passes(pipeline, target, request):
    options = {"videos": 2, "spatio_temporal_guidance_blocks": [0]}
    with spy_on_sdpa() as maps:
        plain = generate(pipeline, GRID, 3, **options)
    with hs.capture(request.getfixturevalue(target), passes="all") as run:
        captured = generate(pipeline, GRID, 3, **options)
    assert torch.equal(captured.frames, plain.frames)
    assert torch.equal(captured.audio, plain.audio)

    assert sites(run, "stage", "step", "evaluation") == [(0, 0, 0), (0, 1, 0), (0, 2, 0)]
    assert_close([sigma for _, sigma in sites(run, "step", "sigma")], pipeline.scheduler.sigmas[:3])
    # Block 0 of the STG pass makes no call, so a step has five video self-attentions.
    video = [weights for weights in maps if weights.shape[-2:] == (24, 24)][10:]
    expected = {
        "uncond": video[1][:2],
        "cond": video[1][2:],
        "perturbed": video[2],
        "isolated": video[4],
    }
    for name, weights in expected.items():
        for row in (0, 1):
            found = entropies(run, streams="sa", blocks=1, steps=2, passes=name, row=row)
            assert_close(found, entropy_of(weights[row]), 1e-5)
    recorded = sites(run, "pass", "stream", "block")
    assert ("perturbed", "video_self", 0) not in recorded
    assert ("isolated", "audio_to_video", 0) not in recorded


def test_cond_is_the_positive_prompt_with_and_without_guidance(pipeline):
    with hs.capture(pipeline) as guided:
        generate(pipeline, GRID, 1, videos=2)
    with hs.capture(pipeline, passes="all") as unguided:
        generate(pipeline, GRID, 1, videos=2, **NO_GUIDANCE)
    assert sites(guided, "pass") == sites(unguided, "pass") == [("cond",)]
    assert_close(entropies(guided, row=1), entropies(unguided, row=1), 1e-5)


def test_stages_stay_apart(pipeline):
    with hs.capture(pipeline, streams="sa") as run:
        generate(pipeline, GRID, 2)
        generate(pipeline, GRID, 1)
        generate(pipeline, (2, 4, 6), 2)
    assert sites(run, "stage", "step") == [(0, 0), (0, 1), (1, 0), (2, 0), (2, 1)]
    assert run.key_map(0, 0, stage=0).shape == (24,)
    with pytest.warns(UserWarning, match="taking stage=2"):
        assert run.key_map(0, 0).shape == (48,)
    with pytest.warns(UserWarning, match="taking stage=2"):
        assert set(column(run.metrics(sort="sink"), "stage")) == {2}


def test_image_to_video_has_the_sampler_sigma_despite_its_clean_first_frame(model):
    pipeline = make_pipeline(model, diffusers.LTX2ImageToVideoPipeline)
    pipeline.vae.latents_std.fill_(1)
    with hs.capture(pipeline, passes="all") as run:
        generate(pipeline, GRID, 2, latents=torch.randn(1, CHANNELS, *GRID))
    assert {name for (name,) in sites(run, "pass")} == set(PASSES)
    assert_close([sigma for _, sigma in sites(run, "step", "sigma")], pipeline.scheduler.sigmas[:2])


def test_the_modular_pipeline_gives_stages_and_passes(pipeline):
    from diffusers.modular_pipelines.ltx2.modular_blocks_ltx2 import LTX2CoreDenoiseStep

    modular = LTX2CoreDenoiseStep().init_pipeline()
    parts = {name: part for name, part in pipeline.components.items() if part is not None}
    modular.update_components(
        **{name: parts[name] for name in parts.keys() & modular.component_names}
    )
    settings = {
        "batch_size": 1,
        "dtype": torch.float32,
        "height": 96,
        "width": 128,
        "num_frames": 9,
    }
    for prefix in ("connector", "negative_connector"):
        settings[f"{prefix}_prompt_embeds"] = torch.randn(1, 5, TEXT_WIDTH)
        settings[f"{prefix}_audio_prompt_embeds"] = torch.randn(1, 5, TEXT_WIDTH)
        settings[f"{prefix}_attention_mask"] = torch.ones(1, 5)
    with hs.capture(modular, passes="all") as run:
        modular(**settings, sigmas=[1.0, 0.6])
        modular(**settings, sigmas=[0.5])
    assert sites(run, "stage", "step", "evaluation") == [(0, 0, 0), (0, 1, 0), (1, 0, 0)]
    assert {name for (name,) in sites(run, "pass")} == set(PASSES)


@pytest.mark.parametrize("order", [PASSES, PASSES[::-1], PASSES[1::-1], PASSES[2:3]])
def test_separate_forwards_name_their_own_pass(model, order):
    extras = {
        "perturbed": {"spatio_temporal_guidance_blocks": [1]},
        "isolated": {"isolate_modalities": True},
    }
    with hs.capture(model, passes="all") as run:
        for sigma in (0.9, 0.4):
            for name in order:
                # These are the names that the modular pipeline gives.
                with model.cache_context("pred_uncond" if name == "uncond" else "pred_cond"):
                    model(**inputs(batch=2, sigma=sigma, **extras.get(name, {})))
    assert sites(run, "step", "evaluation", "pass") == sorted(
        (s, 0, p) for s in (0, 1) for p in order
    )


def test_rows_whose_attention_stg_throws_away_are_not_recorded(model):
    stg = {
        "spatio_temporal_guidance_blocks": [1],
        "perturbation_mask": torch.tensor([1.0, 0.0, 1.0]),
    }
    with hs.capture(model, streams="sa", passes="all") as run:
        model(**inputs(batch=3, **stg))
    assert sites(run, "block", "pass") == [(0, "cond"), (0, "perturbed"), (1, "cond")]
    assert len(run.metrics(passes="cond", row=1)) == 4


@pytest.mark.parametrize("sizes", [{}, {"num_frames": None, "height": None, "width": None}])
def test_appended_reference_tokens_are_extra(model, sizes):
    coords = model.rope.prepare_video_coords(1, 2, 3, 4, "cpu")
    coords = torch.cat([coords, coords[:, :, :14]], dim=2)
    with hs.capture(model) as run:
        model(**inputs(appended=14, video_coords=coords, **sizes))
    assert run.info["stages"][0]["video"] == {"grid": [2, 3, 4], "extra": [0, 14]}
    assert run.metrics()[0]["extra"] > 0


def test_a_keyframe_late_in_the_clip_is_not_a_frame(model):
    coords = model.rope.prepare_video_coords(1, 2, 3, 4, "cpu")
    keyframe = coords[:, :, :12].clone()
    keyframe[:, 0] += 8 / 24
    sizes = {"num_frames": None, "height": None, "width": None}
    with hs.capture(model) as run:
        model(**inputs(appended=12, video_coords=torch.cat([coords, keyframe], 2), **sizes))
    assert run.info["stages"][0]["video"] == {"grid": [2, 3, 4], "extra": [0, 12]}


def test_captures_close_in_any_order_and_a_copy_is_not_captured(model):
    first, second = hs.capture(model), hs.capture(model, passes="uncond")
    first.__enter__()
    run = second.__enter__()
    twin = copy.deepcopy(model)
    model(**inputs())
    first.__exit__(None, None, None)
    with twin.cache_context("cond"), model.cache_context("uncond"):
        twin(**inputs())
        model(**inputs())
    second.__exit__(None, None, None)
    assert sites(run, "pass", "evaluation") == [("uncond", 0)]
    assert_untouched(model)


def test_an_extra_attention_call_moves_no_label(model):
    with hs.capture(model) as plain:
        model(**inputs())

    def attend_to_noise(module, arguments):
        F.scaled_dot_product_attention(*torch.randn(3, 1, 2, 5, 16))

    model.transformer_blocks[0].ff.register_forward_pre_hook(attend_to_noise)
    model.transformer_blocks[1].attn2.to_q.register_forward_pre_hook(attend_to_noise)
    with (
        pytest.warns(hs.CaptureWarning, match="video_text makes attention calls"),
        hs.capture(model) as run,
    ):
        model(**inputs())
    assert entropies(run) == entropies(plain)


def test_sliced_self_attention_is_one_record(model):
    mask = (torch.rand(1, 24, 24) > 0.3).float()
    with hs.capture(model, keep_qk="1:1") as whole:
        model(**inputs(video_self_attention_mask=mask))
    dispatch = transformer_ltx2.dispatch_attention_fn

    def in_slices(query, key, value, attn_mask, **options):
        if not query.shape[1] == key.shape[1] == 24:
            return dispatch(query, key, value, attn_mask=attn_mask, **options)
        parts = zip(query.split([15, 6, 3], 1), attn_mask.split([15, 6, 3], 2), strict=True)
        return torch.cat([dispatch(q, key, value, attn_mask=m, **options) for q, m in parts], 1)

    patch = mock.patch.object(transformer_ltx2, "dispatch_attention_fn", in_slices)
    with patch, hs.capture(model, keep_qk="1:1") as sliced:
        model(**inputs(video_self_attention_mask=mask))
    for metric in ("entropy", "tube", "spatial_dist_std"):
        assert_close(column(sliced.metrics(), metric), column(whole.metrics(), metric), 1e-5)
    assert_close(sliced.attention_map(1, 1), whole.attention_map(1, 1), 1e-5)


def test_a_replaced_forward_is_named_in_a_warning(model):
    model.transformer_blocks[1].attn1.forward = lambda hidden_states, **_: hidden_states
    with (
        pytest.warns(hs.CaptureWarning, match="missed video_self in block 1:"),
        hs.capture(model) as run,
    ):
        model(**inputs())
    assert "missed video_self" in run.info["warnings"][0]


def test_a_backend_that_bypasses_sdpa_is_an_error(model):
    patch = mock.patch.object(
        transformer_ltx2, "dispatch_attention_fn", lambda query, *_, **__: query
    )
    with (
        pytest.warns(hs.CaptureWarning, match="in block 0-1"),
        pytest.raises(hs.Error, match="no attention call was seen"),
        patch,
        hs.capture(model),
    ):
        model(**inputs())


def test_filters_keep_the_model_s_own_numbers(pipeline):
    with hs.capture(
        pipeline, streams="ca", blocks=1, heads=[1], steps="1-99", passes="uncond"
    ) as run:
        generate(pipeline, GRID, 3)
    found = sites(run, "stream", "block", "head", "step", "pass")
    assert found == [("video_text", 1, 1, step, "uncond") for step in (1, 2)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"blocks": "2"}, "block 2 is out of range; choose from 0-1"),
        ({"heads": "1-5"}, "head 5 is out of range"),
        ({"keep_qk": "0:7"}, "head 7 is out of range"),
        ({"keep_qk": "1:0", "blocks": "0"}, "names no head that is captured"),
        ({"streams": "self"}, "choose from video_self"),
        ({"passes": "positive"}, "choose from cond"),
        ({"maps": "all"}, "mean, steps or none"),
        ({"memory_budget": "lots"}, "cannot read the size"),
        ({"grid": (2, 3, 5)}, "30 tokens, but .* has 24"),
        ({"probes": {"cat": [1]}}, "under their stream"),
        (
            {"keep_qkv": "all", "memory_budget": "1kB", "disk_budget": 0},
            r"needs \d+ kB.*keep fewer",
        ),
    ],
)
def test_a_wrong_request_is_refused_before_the_first_block(pipeline, model, options, words):
    block = mock.Mock(side_effect=AssertionError("a block ran"))
    model.transformer_blocks[0].forward = block
    with pytest.raises(hs.Error, match=words), hs.capture(pipeline, **options):
        generate(pipeline, GRID, 2)
    assert_untouched(model)


@pytest.mark.parametrize(
    "options", [{}, {"maps": "steps"}, {"keep_qkv": "all", "passes": "cond,uncond"}]
)
def test_the_stated_size_is_the_real_one(pipeline, options, capsys, tmp_path):
    with hs.capture(pipeline, **options) as run:
        generate(pipeline, (4, 12, 16), 3)
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("over 3 steps")
    number, unit = line.split()[6:8]
    run.save(tmp_path / "run")
    stated = float(number) * {"kB": 1e3, "MB": 1e6}[unit]
    assert stated == pytest.approx((tmp_path / "run").stat().st_size, rel=0.1)


def test_the_run_says_what_made_it(pipeline):
    with hs.capture(pipeline, sample=8, note="a test") as run:
        generate(pipeline, GRID, 1)
    info = run.info
    assert info["model"]["name"] == "LTX2VideoTransformer3DModel"
    assert info["model"]["config"]["num_layers"] == 2
    assert info["versions"]["diffusers"] == diffusers.__version__
    assert info["versions"]["headscope"] == hs.__version__
    assert (info["settings"]["sample"], info["note"], info["complete"]) == (8, "a test", True)
