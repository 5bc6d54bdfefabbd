"""What is particular to one family in diffusers: refiners, padding, experts and references."""

import dataclasses
import functools
from types import SimpleNamespace
from unittest import mock

import diffusers
import numpy as np
import pytest
import torch
import transformers
from diffusers.modular_pipelines.minimax_h3 import before_denoise, modular_blocks_minimax_h3
from PIL import Image

import headscope as hs
import tiny_families as tiny
from clustered import errors_of, exact
from marked import calls_of
from support import Model, assert_close, column, sites, tokens
from tiny_families import noise

PICTURE = Image.new("RGB", (80, 64), "orange")


def captured(case, pipeline=None, generate=None, **options):
    pipeline = pipeline or case.pipeline()
    with hs.capture(pipeline, quiet=True, **options) as run:
        case.generate(pipeline, **generate or {})
    return run


@pytest.mark.parametrize(
    ("case", "refiner", "first_main"),
    [
        (tiny.HUNYUAN_VIDEO, "token_refiner.refiner_blocks.0", "2"),
        (tiny.MINIMAX_H3, "token_refiner.refiner_blocks.0", "2"),
        (tiny.Z_IMAGE, "noise_refiner.0", "4"),
    ],
)
def test_an_edit_on_a_refiner_names_it_and_the_first_main_block(case, refiner, first_main):
    pipeline = case.pipeline()
    plain = case.generate(pipeline)
    with pytest.warns(hs.SteerWarning) as told, hs.steer(pipeline, hs.Scale("0:1", vo=0)):
        assert not torch.equal(case.generate(pipeline), plain)
    [message] = [str(one.message) for one in told]
    assert refiner in message
    assert first_main in message.partition(refiner)[2]


def test_blocks_go_by_their_own_names_too():
    run = captured(
        tiny.FLUX2, blocks="single_transformer_blocks.1", keep_qk="single_transformer_blocks.1:0"
    )
    assert sites(run, "block", "block_name") == [(3, "single_transformer_blocks.1")]
    assert np.array_equal(run.key_map("single_transformer_blocks.1", 0), run.key_map(3, 0))
    with pytest.raises(hs.Error, match="single_transformer_blocks"):
        captured(tiny.FLUX2, blocks="layers.1")


def test_a_text_refiner_is_ranked_when_asked_for_and_has_no_place():
    run = captured(tiny.Z_IMAGE)
    assert not {2, 3} & set(column(run.metrics(sort="entropy", mean_steps=True), "block"))
    asked = run.metrics(sort="entropy", mean_steps=True, blocks="2-3")
    assert set(column(asked, "block")) == {2, 3}
    assert np.isnan(column(asked, "spatial")).all()


def test_an_extra_that_fits_the_noise_refiner_gives_the_text_refiner_no_grid():
    run = captured(tiny.Z_IMAGE, grid=tiny.IMAGE, extra=(0, 12))
    assert np.isnan(column(run.metrics(blocks="2-3"), "spatial")).all()
    assert str(run.metrics()) == str(captured(tiny.Z_IMAGE).metrics())


def test_a_swapped_extra_is_told():
    right = captured(tiny.COGVIDEOX, grid=tiny.VIDEO, extra=(7, 0))
    assert str(right.metrics()) == str(captured(tiny.COGVIDEOX).metrics())
    with pytest.warns(hs.CaptureWarning, match=r"this model has .*extra=\(7, 0\)"):
        captured(tiny.COGVIDEOX, grid=tiny.VIDEO, extra=(0, 7))


def test_masked_padding_changes_no_map():
    case = tiny.QWEN_IMAGE
    padded = torch.cat([case.prompt(), noise(2, 40, tiny.TEXT_WIDTH, seed=5)], 1)
    short, long = (captured(case, generate={"prompt": one}) for one in (case.prompt(), padded))
    assert_close(long.key_map(1, 1)[-20:], short.key_map(1, 1)[-20:])
    for name in ("entropy", "on_text", "spatial_dist_mean"):
        assert_close(column(long.metrics(), name), column(short.metrics(), name))
    zones = (hs.zone(run, (0, 0, 0.4, 1)) for run in (long, short))
    assert len({zone.targets() for zone in zones}) == 1


def test_a_negative_prompt_of_another_length_has_its_own_layout():
    case = tiny.QWEN_IMAGE
    pipeline = case.pipeline()
    with calls_of(pipeline.transformer.transformer_blocks[0].attn) as calls:
        case.generate(pipeline)
    rows = captured(case, pipeline, passes="all").metrics(passes="uncond", blocks=0, steps=0, row=0)
    of_grid = calls[1].weights[0, :, 4:]
    assert_close(column(rows, "on_text"), of_grid[..., :4].sum(-1).mean(-1))
    assert_close(column(rows, "spatial"), of_grid[..., 4:].sum(-1).mean(-1))


def test_cogvideox_has_its_passes_and_the_schedulers_noise_level():
    case = tiny.COGVIDEOX
    pipeline = case.pipeline()
    with calls_of(pipeline.transformer.transformer_blocks[0].attn1) as calls:
        case.generate(pipeline)
    run = captured(case, pipeline, passes="all")
    uncond = torch.special.entr(calls[0].weights[0]).sum(-1).mean(-1)
    assert_close(column(run.metrics(passes="uncond", blocks=0, steps=0, row=0), "entropy"), uncond)
    ones, scheduler = torch.ones(tiny.STEPS), pipeline.scheduler
    levels = scheduler.add_noise(0 * ones, ones, scheduler.timesteps)
    assert_close([sigma for _, sigma in sites(run, "step", "sigma")], levels)


def test_a_sweeps_motion_on_cogvideox_runs_along_frames():
    case = tiny.COGVIDEOX
    pipeline = case.pipeline()
    generate = functools.partial(case.generate, pipeline)

    def motion(**options):
        return hs.sweep(pipeline, generate, "1:0", seeds=[0], quiet=True, **options)[0]["motion"]

    assert motion() == motion(output_axes="bfchw") != motion(output_axes="bcfhw")


def two_experts():
    return tiny.wan(transformer_2=tiny.wan_model(), boundary_ratio=0.5)


EXPERTS = dataclasses.replace(tiny.WAN, build=two_experts)


def test_both_of_wans_experts_are_in_one_run_and_told_apart():
    pipeline = EXPERTS.pipeline()
    with calls_of(pipeline.transformer_2.blocks[1].attn1) as calls:
        plain = EXPERTS.generate(pipeline, num_inference_steps=4)
    with hs.capture(pipeline, quiet=True) as run:
        assert torch.equal(EXPERTS.generate(pipeline, num_inference_steps=4), plain)
    assert [stage["model"] for stage in run.info["stages"]] == ["transformer", "transformer_2"]
    assert sites(run, "stage", "step") == [(0, 0), (0, 1), (1, 2), (1, 3)]
    entropy = torch.special.entr(calls[0].weights[0]).sum(-1).mean(-1)
    assert_close(column(run.metrics(streams="sa", blocks=1, steps=2, row=0), "entropy"), entropy)


@pytest.mark.parametrize(
    ("stages", "names"), [(0, ["transformer"]), ("0-", ["transformer", "transformer_2"])]
)
def test_an_edit_reaches_the_experts_of_its_stages(stages, names):
    pipeline = EXPERTS.pipeline()
    with hs.steer(pipeline, hs.Scale("1:0", vo=0, stages=stages)):
        edited = EXPERTS.generate(pipeline, num_inference_steps=4)
    for name in names:
        getattr(pipeline, name).blocks[1].attn1.to_out[0].weight[:, :12] = 0
    assert_close(edited, EXPERTS.generate(pipeline, num_inference_steps=4), 1e-6)


def test_editing_both_experts_alike_is_told():
    pipeline = EXPERTS.pipeline()
    with pytest.warns(hs.SteerWarning, match="both experts"), hs.steer(pipeline, hs.Skip("1:0")):
        EXPERTS.generate(pipeline, num_inference_steps=4)


@pytest.mark.parametrize("name", ["transformer", "transformer_2"])
def test_an_expert_is_edited_alone_in_every_generation(name):
    pipeline = EXPERTS.pipeline()
    generate = functools.partial(EXPERTS.generate, pipeline, num_inference_steps=4)
    with hs.steer(getattr(pipeline, name), hs.Scale("1:0", vo=0)):
        edited = [generate(), generate()]
    getattr(pipeline, name).blocks[1].attn1.to_out[0].weight[:, :12] = 0
    for one in edited:
        assert_close(one, generate(), 1e-6)


def test_each_expert_borrows_from_its_own_stage_and_owns_its_steps():
    pipeline = EXPERTS.pipeline()
    generate = functools.partial(EXPERTS.generate, pipeline, num_inference_steps=4)
    with hs.capture(pipeline, keep_qkv="1:all", passes="all", quiet=True) as run:
        plain = generate()
    with hs.steer(pipeline, hs.Transfer("1:all", run)):
        for _ in range(2):
            assert_close(generate(), plain, 1e-6)
    with pytest.warns(hs.AnalysisWarning, match="stage=0"):
        assert hs.roles(run, step=0).targets() == hs.roles(run, step=0, stage=0).targets()


@pytest.mark.parametrize("kind", [hs.Transfer, hs.Freeze])
def test_a_shorter_prompts_masked_padding_is_not_borrowed(kind):
    case = tiny.QWEN_IMAGE
    pipeline = case.pipeline()
    outputs = []
    for seed in (1, 2):
        prompt = case.prompt()
        prompt[:, 3:] = noise(2, 4, tiny.TEXT_WIDTH, seed=seed)
        with mock.patch.object(tiny, "WORDS", (3, 3)):
            source = captured(case, pipeline, {"prompt": prompt}, keep_qkv="1:all")
        told = pytest.warns(hs.SteerWarning, match="only its grid")
        with told, hs.steer(pipeline, kind("1:all", source)):
            outputs.append(case.generate(pipeline, seed=3))
    assert_close(*outputs, 1e-6)


def wan_vae():
    return diffusers.AutoencoderKLWan(base_dim=3, dim_mult=[1, 1, 1, 1], num_res_blocks=1).eval()


def wan_options():
    prompts = {
        f"{side}prompt_embeds": noise(1, 7, 16, seed=len(side)) for side in ("", "negative_")
    }
    return {"height": 64, "width": 80, "output_type": "latent", **prompts}


def test_wans_video_to_video_has_its_steps_and_passes():
    model = tiny.wan_model(in_channels=16, out_channels=16)
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True
    )
    pipeline = diffusers.WanVideoToVideoPipeline(None, None, model, wan_vae(), scheduler)
    with hs.capture(pipeline, passes="all", quiet=True) as run:
        pipeline(video=[PICTURE] * 5, strength=0.5, num_inference_steps=6, **wan_options())
    assert sites(run, "step", "pass", "evaluation") == [
        (step, name, 0) for step in range(3) for name in ("cond", "uncond")
    ]
    assert_close([sigma for _, sigma in sites(run, "step", "sigma")], scheduler.sigmas[3:6])


def test_vaces_reference_is_no_frame_of_the_video():
    sizes = {"in_channels": 16, "out_channels": 16, "text_dim": 16, "freq_dim": 16, "ffn_dim": 32}
    model = diffusers.WanVACETransformer3DModel(
        num_attention_heads=2, attention_head_dim=12, num_layers=2, vace_layers=[0], **sizes
    )
    pipeline = diffusers.WanVACEPipeline(None, None, wan_vae(), tiny.FLOW(), model.eval())
    with hs.capture(pipeline, quiet=True) as run:
        pipeline(reference_images=[PICTURE], num_frames=5, num_inference_steps=1, **wan_options())
    assert run.segments[0]["self"]["keys"] == [("reference", 20), ("grid", (2, 4, 5))]


@pytest.mark.parametrize("times", [[2, 0, 1, 2], [0, 1, 2, 0]], ids=["before", "after"])
def test_ltx_videos_keyframes_lie_on_either_side(times):
    model = tiny.LTX_VIDEO.pipeline().transformer
    places = torch.cartesian_prod(torch.tensor(times), torch.arange(4), torch.arange(5)).T[None]
    inputs = noise(1, 80, 4, seed=1), noise(1, 7, 16, seed=2), torch.tensor([500]), None
    with hs.capture(model, quiet=True) as run:
        model(*inputs, video_coords=places.float())
    parts = [("keyframe", 20), ("grid", (3, 4, 5))]
    assert run.segments[0]["self"]["keys"] == (parts if times[0] else parts[::-1])


def test_a_batch_of_images_has_no_motion():
    pipeline = tiny.Z_IMAGE.pipeline()
    generate = functools.partial(tiny.Z_IMAGE.generate, pipeline)
    with pytest.raises(hs.Error, match="makes images"):
        hs.sweep(pipeline, generate, "4:0", seeds=[0], score="motion", quiet=True)


def test_one_expert_alone_says_that_there_is_another():
    pipeline = EXPERTS.pipeline()
    with pytest.warns(hs.CaptureWarning, match="transformer_2"), hs.capture(pipeline.transformer):
        EXPERTS.generate(pipeline, num_inference_steps=4)


def test_wans_image_keys_are_a_stream_of_their_own():
    model = tiny.wan_model(image_dim=6, added_kv_proj_dim=24)
    text, image = noise(1, 512, tiny.TEXT_WIDTH, seed=1), noise(1, 9, 6, seed=2)
    forward = functools.partial(model, tiny.WAN.latent()[:1], torch.tensor([500]), text, image)
    with calls_of(model.blocks[0].attn2) as calls:
        plain = forward().sample
    with hs.capture(model, quiet=True) as run:
        assert torch.equal(forward().sample, plain)
    for stream, call in zip(("cross_image", "cross"), calls, strict=False):
        assert_close(run.key_map(0, 1, stream=stream), call.weights[0, 1].mean(0))
    assert run.metrics()[0]["sigma"] == 0.5

    with hs.steer(model, hs.Scale("0:1", vo=0, stream="cross_image")):
        edited = forward().sample
    for values in model.blocks[0].attn2.add_v_proj.parameters():
        values[12:] = 0
    assert_close(edited, forward().sample, 1e-6)


def ids(picture, rows, columns):
    return torch.cartesian_prod(torch.tensor([picture]), *map(torch.arange, (rows, columns, 1)))


def flux2_with_references():
    model = tiny.FLUX2.pipeline().transformer
    places = torch.cat([ids(0, 4, 5), ids(10, 2, 3), ids(20, 2, 2)])
    inputs = {"img_ids": places, "txt_ids": torch.zeros(7, 4)}
    return model, inputs


def qwen_image_with_references():
    inputs = {"img_shapes": [[(1, 4, 5), (1, 2, 3), (1, 2, 2)]]}
    return tiny.QWEN_IMAGE.pipeline().transformer, inputs


@pytest.mark.parametrize("make", [flux2_with_references, qwen_image_with_references])
def test_reference_images_are_segments_that_can_be_weighted(make):
    model, inputs = make()
    inputs |= {"hidden_states": noise(1, 30, 16, seed=1), "timestep": torch.tensor([0.5])}
    inputs |= {"encoder_hidden_states": noise(1, 7, tiny.TEXT_WIDTH, seed=2)}
    with calls_of(model.transformer_blocks[0].attn) as calls:
        model(**inputs)
    of_grid = calls[0].weights[0, :, 7:27]
    with hs.capture(model, blocks=0, quiet=True) as run:
        model(**inputs)
    assert_close(column(run.metrics(), "on_reference"), of_grid[..., 27:].sum(-1).mean(-1))

    edits = hs.Reference(strength=1), hs.Reference(strength=0.25)
    with hs.steer(model, edits), hs.capture(model, blocks=0, quiet=True) as run:
        model(**inputs)
    weighted = of_grid * torch.tensor([1] * 33 + [0.25] * 4)
    shares = weighted[..., 27:].sum(-1) / weighted.sum(-1)
    assert_close(column(run.metrics(), "on_reference"), shares.mean(-1))


def captured_h3(model, places, tags, video, audio, text):
    inputs = {"token_tags": tags, "position_ids": places, "timestep_indices": (tags == 2).long()}
    inputs |= {"video_indices": video, "audio_indices": audio, "text_indices": text}
    widths = (video, 96), (audio, 32), (text, tiny.TEXT_WIDTH)
    states = [noise(1, len(indices), width, seed=width) for indices, width in widths]
    with hs.capture(model, quiet=True) as run:
        model(*states, timestep=torch.tensor([0.25, 0.5]), **inputs)
    return run


def test_minimax_h3_has_its_keyframes_and_audio():
    model = tiny.MINIMAX_H3.pipeline().transformer
    text_tags = torch.tensor([1, 0, 0, 1, 1, 1, 1])
    pack = before_denoise.MiniMaxH3PrepareLayoutStep.build_packed_sequence
    run = captured_h3(
        model, *pack(text_tags, 2, 6, 8, 3, (1, 2, 2), 2, 2, 0, ("first", "last"))[:5]
    )
    parts = [("vision", 3), ("text", 4), ("keyframe", 24), ("audio", 6), ("grid", (2, 3, 4))]
    assert run.segments[0]["self"]["keys"] == parts
    assert run.metrics()[0]["sigma"] == 0.75


def test_minimax_h3_has_each_reference():
    model = tiny.MINIMAX_H3.pipeline().transformer
    kinds = [("image", False), ("image", False), ("video", True)]
    references = [SimpleNamespace(kind=kind, has_audio=sounds) for kind, sounds in kinds]
    latents = [torch.zeros(1, 24, *sizes) for sizes in ((1, 4, 4), (1, 4, 6), (2, 4, 4))]
    pack = before_denoise.MiniMaxH3Ref2VAPrepareLayoutStep.build_ref2va_packed_sequence
    conditions = references, latents, [torch.zeros(4, 32)]
    packed = pack(torch.ones(7, dtype=torch.long), *conditions, 2, 6, 8, 3, (1, 2, 2), 2, 2, 0)
    run = captured_h3(model, *packed[:5])
    parts = [("reference", 4), ("reference", 6), ("reference_audio", 4), ("reference", 8)]
    assert run.segments[0]["self"]["keys"] == [
        ("text", 7),
        *parts,
        ("audio", 6),
        ("grid", (2, 3, 4)),
    ]


def first_attention(model, block, edits, generate):
    """The inputs and the output of a block's first call."""
    calls = []

    def keep(call):
        calls.append((call, call.attend()))
        return calls[-1][1]

    with hs.hook(model, keep, blocks=block), hs.steer(model, edits):
        generate()
    return calls[0]


@pytest.mark.parametrize(
    ("edits", "picture", "clip"),
    [
        ([hs.Reference(strength=0.25)], [0.25] * 4, [0.25] * 12),
        (
            [hs.Reference(torch.eye(2), grid=(1, 2, 2)), hs.Reference(strength=3)],
            [1, 0, 0, 1],
            [3] * 12,
        ),
    ],
    ids=["one for all", "one for each"],
)
def test_minimax_h3s_references_are_weighted_both_ways(edits, picture, clip):
    pipeline = tiny.minimax_h3(modular_blocks_minimax_h3.MiniMaxH3Ref2VACoreDenoiseStep)
    generate = functools.partial(
        tiny.MINIMAX_H3.generate,
        functools.partial(
            pipeline,
            normalized_references=[
                SimpleNamespace(kind="image", has_audio=False),
                SimpleNamespace(kind="video", has_audio=True),
            ],
            condition_latents=[noise(1, 24, 1, 4, 4, seed=1), noise(1, 24, 2, 4, 6, seed=2)],
            audio_condition_latents=[noise(4, 32, seed=3)],
        ),
    )
    with calls_of(pipeline.transformer_ref.transformer_blocks[0].attn) as calls:
        generate()
    call, output = first_attention(pipeline, 2, edits, generate)

    weights = calls[0].weights[0]
    for first, own in ((7, picture), (15, clip)):  # After the text, and after the clip's sound.
        is_own = torch.zeros(weights.shape[-1], dtype=torch.bool)
        is_own[first : first + len(own)] = True
        factors = torch.ones(len(is_own)).masked_scatter(is_own, torch.tensor(own).float())
        weights = weights * torch.where(is_own[:, None] == is_own, 1, factors[:, None] * factors)
    weights /= weights.sum(-1, keepdim=True)
    assert_close(output[0].transpose(0, 1), weights @ call.v[0].double().transpose(0, 1))


def test_sparse_attention_keeps_its_budget_on_the_grid_and_qwen_images_text_exact():
    model = tiny.QWEN_IMAGE.pipeline().transformer
    words, text, budget = 5, tiny.TEXT_TOKENS, 0.1
    forward = functools.partial(
        model,
        hidden_states=noise(1, 46 * 46, 16, seed=1),
        encoder_hidden_states=noise(1, text, tiny.TEXT_WIDTH, seed=2),
        encoder_hidden_states_mask=tiny.mask_of([words]),
        timestep=torch.tensor([0.5]),
        img_shapes=[[(1, 46, 46)]],
    )
    with hs.capture(model, blocks=0, sample=2, quiet=True) as run:
        call, output = first_attention(model, 0, hs.Sparse("0:all", budget=budget), forward)
    assert max(column(run.metrics(), "density")) < 0.9

    is_seen = torch.ones(call.k.shape[1], dtype=torch.bool)
    is_seen[words:text] = False
    expected = exact(call.q, call.k, call.v, is_seen)
    assert_close(output[:, :words], expected[:, :words])
    errors = errors_of(output[:, text:], expected[:, text:])
    assert 1e-3 < errors.min() <= errors.max() < 1.4 * budget  # Past that, a head is left dense.


@pytest.mark.parametrize(
    ("name", "options", "before"),
    [("ViT", {}, 1), ("Dinov2", {}, 1), ("Dinov2WithRegisters", {"num_register_tokens": 3}, 4)],
)
def test_an_image_encoder_has_its_class_token_and_grid(name, options, before):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
    config = getattr(transformers, f"{name}Config")(
        **sizes, **options, image_size=16, initializer_range=0.5
    )
    model = getattr(transformers, f"{name}Model")(config).eval()
    given = {"interpolate_pos_encoding": True} if name == "ViT" else {}
    forward = functools.partial(model, noise(1, 3, 12, 20, seed=1), **given)
    with calls_of(model) as calls:
        forward()
    with hs.capture(model, quiet=True) as run:
        forward()
    assert run.info["stages"][0]["video"]["grid"] == [1, 3, 5]
    on_class = [call.weights[0, :, before:, 0].mean(-1) for call in calls]
    assert_close(column(run.metrics(), "on_class"), torch.cat(on_class))


def test_an_unknown_model_with_no_layout_is_shown_the_line_to_add():
    model = Model()
    with hs.capture(model, quiet=True) as run:
        model(tokens())
    with pytest.raises(hs.Error, match=r"grid=\(frames, rows, columns\)"):
        hs.zone(run, (0, 0, 0.5, 1))
