"""The nodes on each family, against dense maps whose order of tokens a mark finds."""

import dataclasses
import logging
import math
from types import SimpleNamespace

import pytest
import torch

import comfy_families as families
import comfy_host
import headscope as hs
from comfy_host import (
    COMFYUI_PATH,
    SIGMAS,
    captured,
    denoised_steps,
    flat,
    run_node,
    sample,
    samplers,
    transformer_of,
)
from headscope._core import indices_below
from headscope.comfy._stores import STORES
from headscope.comfy.probes import parse_words
from marked import calls_of, dense_metrics, grid_start, marked_prompt, most_changed
from support import assert_close, column, sites

pytestmark = pytest.mark.usefixtures("comfy_folders")
each_family = pytest.mark.parametrize("case", families.CASES, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def no_warning(caplog):
    yield
    told = [
        one.getMessage() for one in caplog.get_records("call") if one.levelno >= logging.WARNING
    ]
    assert not [text for text in told if "Headscope" in text and "refiner" not in text]


def calls_in(case, model, path, **marked):
    """Those of the first forward, without guidance."""
    with calls_of(transformer_of(model).get_submodule(path)) as calls:
        sample(model, cfg=1.0, **case.sampled(**marked))
    return calls[: len(calls) // (len(SIGMAS) - 1)]


@each_family
def test_setup_capture_as_it_comes_keeps_every_bit(case):
    model = case.model()
    patched, _ = run_node("LTXAttentionCaptureSetup", model=model)
    latent = sample(patched, **case.sampled())
    assert torch.equal(flat(latent), flat(sample(model, **case.sampled())))
    assert flat(latent).isfinite().all()
    run = STORES.get(run_node("HeadscopeCollect", latent=latent)[0]).run()
    assert sites(run, "block", "head", "step", "pass") == [
        (case.first_main + block, head, step, "cond")
        for block in range(3)
        for head in range(families.HEADS)
        for step in range(3)
    ]
    assert_close([sigma for _, sigma in sites(run, "step", "sigma")], SIGMAS[:-1])
    segments = run.segments[0]["self"]["keys"]
    assert tuple(name for name, _ in segments) == case.segments
    assert dict(segments)["grid"] == case.grid


@each_family
def test_metrics_and_word_maps_equal_dense_float64(case):
    model, own = case.model(), case.first_attention
    [plain] = calls_in(case, model, own)
    start = grid_start(
        lambda video: calls_in(case, model, own, video=video)[0].k[0],
        case.video(),
        case.patch,
        case.grid,
    )
    is_joint = "text" in case.segments
    path = own if is_joint else own.replace("self_attn", "cross_attn")
    on_text = calls_in(case, model, path)[-1]
    marked = marked_prompt(case.sampled()["prompts"][0][0][0], 0)
    first_word = most_changed(on_text.k[0], calls_in(case, model, path, text=marked)[-1].k[0])
    of_grid = on_text.weights[0, :, start : start + math.prod(case.grid)]
    of_words = of_grid[..., first_word : first_word + 7]

    handle = captured(model, case.sampled(), "HeadscopeCapture", words="fox=1-2", steps="0")
    run = STORES.get(handle).run()
    queries = list(range(plain.weights.shape[2]))
    if "padding" in case.segments:
        others = range(start + math.prod(case.grid), len(queries)) if case.name == "Flux 2" else ()
        queries = [
            *range(first_word, first_word + 7),
            *range(start, start + of_grid.shape[1]),
            *others,
        ]
    rows = run.metrics(blocks=case.first_main, streams="sa")
    for name, values in dense_metrics(plain.weights[0], case.grid, start, queries).items():
        assert_close(column(rows, name), values)
    rows = run.metrics(blocks=case.first_main, streams="sa" if is_joint else "ca")
    assert_close(column(rows, "on_text"), of_words.sum(-1).mean(-1))
    maps = hs.word_maps(run, blocks=case.first_main, per_head=True).values
    assert_close(maps.flatten(), of_words[..., 1:3].sum(-1).flatten())


def outputs_of_heads(case, model):
    outputs = []

    def keep(call):
        outputs.append(call.attend())
        return outputs[-1]

    with hs.hook(model, keep, blocks=case.first_main, stream="sa"):
        sample(model, cfg=1.0, **case.sampled())
    return outputs[0]


@each_family
def test_an_edit_changes_only_its_head_and_zone(case):
    model = case.model()
    zone = torch.zeros(1, *case.grid[1:])
    zone[:, 0] = 1
    targets = f"{case.first_attention.rpartition('.0')[0]}.0:1"
    edited = run_node("LTXQKVMultiplier", model=model, targets=targets, vo_mult=0.0, zone=zone)
    changed = (outputs_of_heads(case, edited) != outputs_of_heads(case, model)).any(-1)[0]
    start = grid_start(
        lambda video: calls_in(case, model, case.first_attention, video=video)[0].k[0],
        case.video(),
        case.patch,
        case.grid,
    )
    expected = torch.zeros_like(changed)
    expected[start : start + math.prod(case.grid), 1] = zone.expand(case.grid).flatten() > 0
    assert torch.equal(changed, expected)


@each_family
def test_stg_adds_its_scale_times_what_the_heads_did(case):
    model, options = case.model(), {"targets": f"{case.first_main}:1"}
    guided = run_node("HeadscopeSTG", model=model, scale=2.0, **options)
    skipping = run_node("HeadscopeSkip", model=model, **options)
    path = run_node("HeadscopeSaveRecipe", model=guided)
    applied, _ = run_node("HeadscopeApplyRecipe", model=model, file_name=path)
    plain, skipped, *both = (
        denoised_steps(one, cfg=1.0, **case.sampled())[0][0]
        for one in (model, skipping, guided, applied)
    )
    assert not torch.equal(plain, skipped)
    for prediction in both:
        assert_close(prediction, plain + 2 * (plain - skipped))


@each_family
def test_the_viewers_and_a_transfer_take_the_run(case):
    model, block = case.model(), case.first_main
    kept = {"keep_qkv": f"{block}:all", "maps": "steps"}
    handle = captured(model, case.sampled(), "HeadscopeCapture", **kept)
    mask = torch.zeros(1, *case.grid[1:])
    mask[..., :2] = 1
    viewers = {
        "LTXAttentionKeyMap": {"block_idx": block},
        "LTXAttentionQueryMap": {"block_idx": block},
        "LTXAttentionMetricsViz": {},
        "LTXAttentionGridViz": {},
        "LTXAttentionTimestepEvolution": {"block_idx": block},
        "LTXAttentionZoneAnalysis": {"zone_mask": mask},
        "HeadscopePointProbe": {},
        "HeadscopeWordMaps": {"words": "fox=1"},
    }
    for name, widgets in viewers.items():
        outputs = run_node(name, store_handle=handle, **widgets)
        image = outputs if isinstance(outputs, torch.Tensor) else outputs[0]
        assert image.std() > 0, name

    options = {"targets": f"{block}:all", "same_step": True, "use_q": True, "passes": "cond"}
    transferred = run_node("LTXQKVTransfer", model=model, handle=handle, **options)
    plain = flat(sample(model, **case.sampled()))
    assert_close(flat(sample(transferred, **case.sampled())), plain, 1e-3)  # Kept as float16.
    assert not torch.equal(
        *(flat(sample(one, 1, **case.sampled())) for one in (model, transferred))
    )


def best_of_sweep(case, **widgets):
    sampled = case.sampled()
    *_, best = run_node(
        "HeadscopeSweep",
        model=case.model(),
        positive=sampled["prompts"][0],
        negative=sampled["prompts"][1],
        sampler=samplers.sampler_object("euler"),
        sigmas=SIGMAS,
        latent=sampled["latent"],
        seeds=1,
        **widgets,
    )
    return hs.parse_targets(best)


@each_family
def test_a_sweep_scores_inside_a_zone(case):
    zone = torch.zeros(1, *case.grid[1:])
    zone[..., :2] = 1
    best = best_of_sweep(case, targets=f"{case.first_main}:1", score="inside", zone=zone)
    assert best == [(case.first_main, 1)]


def test_a_sweep_takes_the_model_s_own_name_for_a_block():
    assert best_of_sweep(families.WAN, targets="blocks.2:1") == [(2, 1)]


def test_a_recipe_gives_each_expert_its_own_edits_and_source(comfy_folders, monkeypatch, caplog):
    case, model = families.WAN, families.WAN.model()
    schedules = torch.tensor([0.99, 0.8, 0.6]), torch.tensor([0.6, 0.3, 0.0])

    def sampled(expert, stage):
        monkeypatch.setattr(comfy_host, "SIGMAS", schedules[stage])
        return sample(expert, **case.sampled())

    handle = None
    for stage in (0, 1):
        patched, _ = run_node("HeadscopeCapture", model=model, keep_qkv="1:all")
        latent = sampled(patched, stage)
        handle, _ = run_node("HeadscopeCollect", latent=latent, earlier_stages=handle)
    source, folder = STORES.get(handle).run(), comfy_folders["input"]
    source.save(folder / "source.safetensors")
    edits = [hs.Transfer("1:all", source), hs.Scale("0:0", vo=0, stages=0)]
    hs.save_recipe(edits, folder / "recipe.json")
    first, second = (run_node("HeadscopeApplyRecipe", model=model, stage=one)[0] for one in (0, 1))
    assert_close(flat(sampled(second, 1)), flat(sampled(model, 1)), 1e-6)
    assert (flat(sampled(first, 0)) - flat(sampled(model, 0))).abs().max() > 1e-3
    assert "not for stage 1" in caplog.text
    caplog.clear()


def test_a_block_that_a_patch_replaces_is_told(caplog):
    model = families.WAN.model().clone()
    model.set_model_patch_replace(lambda given, _: given, "dit", "double_block", 1)
    run = STORES.get(captured(model, families.WAN.sampled())).run()
    assert sites(run, "block") == [(0,), (2,)]
    assert "a patch of its block" in caplog.text
    caplog.clear()


def test_the_diagnosis_does_not_vouch_for_what_it_cannot_see():
    handle = captured(families.WAN.model(), families.WAN.sampled(), "HeadscopeCapture")
    summary, _ = run_node("HeadscopeDiagnosis", store_handle=handle)
    assert "their effect is unknown" in summary


@pytest.mark.skipif(not COMFYUI_PATH, reason="needs a real ComfyUI; set COMFYUI_PATH")
@pytest.mark.parametrize(
    ("module", "name", "dropped"),
    [
        ("qwen_image", "QwenImageTokenizer", 34),
        ("hunyuan_video", "HunyuanVideo15Tokenizer", 98),
        ("flux", "KleinTokenizer", 0),
        ("z_image", "ZImageTokenizer", 0),
        ("minimax", "MiniMaxH3Tokenizer", 0),
        ("cogvideo", "CogVideoXTokenizer", 0),
    ],
)
def test_find_words_allows_for_the_encoders_template(module, name, dropped):
    """Qwen 2.5's encoders drop the system's message, and the head of the user's."""
    tokenizer = getattr(pytest.importorskip(f"comfy.text_encoders.{module}"), name)()
    clip, prompt = SimpleNamespace(tokenize=tokenizer.tokenize_with_weights), "A red fox, in snow!"
    found = parse_words(run_node("HeadscopeFindWords", clip=clip, prompt=prompt, words="fox,snow"))
    [[tokens]] = clip.tokenize(prompt).values()
    decode = getattr(tokenizer, tokenizer.clip).tokenizer.decode
    for word, places in found.items():
        ids = [tokens[dropped + place][0] for place in indices_below(places, 512)]
        assert decode(ids).strip() == word


def test_the_audit_node_says_what_the_sparse_node_costs():
    case = dataclasses.replace(families.WAN, grid=(3, 28, 25))
    fast = run_node("HeadscopeSparse", model=case.model(), budget=0.3, keep_exact="1:all")
    options = {"audit": 300, "sample": 2, "streams": "sa"}
    handle = captured(fast, case.sampled() | {"cfg": 1.0}, "HeadscopeCapture", **options)
    rows = STORES.get(handle).run().metrics()
    for row in rows:
        is_exact = row["step"] == 0 or row["block"] == 1
        assert (row["output_error"] < 1e-5) == is_exact
        assert row["output_error"] < 1.4 * 0.3
    heatmap, summary, blocks, heads = run_node(
        "HeadscopeAudit", store_handle=handle, blocks=2, heads=4
    )
    assert (blocks, {block for block, _ in hs.parse_targets(heads)}) == ("0,2", {0, 2})
    assert "6 heads" in summary
    assert heatmap.std() > 0
