"""The same checks on every family, through its real pipeline in diffusers."""

import base64
import functools
import json
import math
import re
from types import SimpleNamespace
from unittest import mock

import diffusers
import numpy as np
import peft
import pytest
import torch
from diffusers.models import attention_dispatch

import headscope as hs
import tiny_families as tiny
from headscope._core import METRICS
from headscope.hosts.blocks import Blocks
from marked import calls_of, dense_metrics, grid_start, marked_prompt, most_changed
from support import assert_close, column, dense_weights, sites
from test_offloading import in_groups, layer_by_layer

each_family = pytest.mark.parametrize("case", tiny.CASES, ids=lambda case: case.family)
COND_ROW = {"CogVideoX": 2, "LTX-Video": 2}
"""Of the first prompt in the batch of the first forward, where that is not 0."""

HALF = 2**-11
"""A step's maps are stored as float16."""
NOISE_REFINER = pytest.mark.filterwarnings("ignore:4 heads, such as a refiner")


@functools.cache
def prepared(case):
    """A pipeline with its plain output and a full capture, which tests share and leave as it is."""
    pipeline = case.pipeline()
    plain = case.generate(pipeline)
    options = {"passes": "all", "keep_qkv": f"{case.first_main}:all", "maps": "steps"}
    with hs.capture(pipeline, probes={"text": {"word": "1-2"}}, quiet=True, **options) as run:
        captured = case.generate(pipeline)
    return SimpleNamespace(pipeline=pipeline, plain=plain, captured=captured, run=run)


def first_call(case, path, row=0, **inputs):
    pipeline = prepared(case).pipeline
    with calls_of(pipeline.transformer.get_submodule(path)) as calls:
        case.generate(pipeline, **inputs)
    row += COND_ROW.get(case.family, 0)
    return SimpleNamespace(k=calls[0].k[row], weights=calls[0].weights[row])


def found_order(case, row):
    """The dense maps of the first main block, and where a mark shows its grid and words to lie."""
    own = case.main_blocks[0]
    on_text = own if case.is_joint else own.replace("attn1", "attn2")
    call = functools.partial(first_call, case, row=row)
    start = grid_start(
        lambda latent: call(own, latent=latent).k, case.latent(), case.patch, case.grid
    )
    text = call(on_text)
    first_word = most_changed(text.k, call(on_text, prompt=marked_prompt(case.prompt(), 0)).k)
    words = tiny.WORDS[row] if case.knows_padding else tiny.TEXT_TOKENS
    return call(own).weights, start, text.weights, list(range(first_word, first_word + words))


def queries_of(case, tokens, start, words):
    """All but the padding."""
    if not case.is_joint or not case.knows_padding:
        return list(range(tokens))
    grid = range(start, start + math.prod(case.grid))
    glyphs = range(grid.stop, words[0]) if case is tiny.HUNYUAN_VIDEO else ()
    return sorted([*grid, *glyphs, *words])


@each_family
def test_a_capture_keeps_every_bit_and_needs_no_argument(case):
    found = prepared(case)
    assert torch.equal(found.captured, found.plain)
    info = found.run.info
    assert info["model"]["family"] == case.family
    assert [tuple(stage["video"]["grid"]) for stage in info["stages"]] == [case.grid]
    rows = found.run.metrics(streams="sa")
    blocks = case.first_main + len(case.main_blocks)
    assert {(row["block"], row["head"], row["step"], row["pass"]) for row in rows} == {
        (block, head, step, name)
        for block in range(blocks)
        for head in range(tiny.HEADS)
        for step in range(tiny.STEPS)
        for name in case.passes
    }
    sigmas = [sigma for _, sigma in sites(found.run, "step", "sigma")]
    if case is not tiny.COGVIDEOX:
        assert_close(sigmas, found.pipeline.scheduler.sigmas[: tiny.STEPS])


@each_family
def test_blocks_have_the_numbers_of_an_unknown_model(case):
    found = prepared(case)
    model = found.pipeline.transformer
    paths = found.run.info["model"]["blocks"]["self"]
    guessed = Blocks(model)
    assert {
        int(block): guessed.number(model.get_submodule(path)) for block, path in paths.items()
    } == {block: block for block in range(len(paths))}
    assert paths[str(case.first_main)] == case.main_blocks[0]


@each_family
def test_metrics_and_maps_equal_dense_float64(case):
    run = prepared(case).run
    for row in range(case.rows):
        weights, start, on_text, words = found_order(case, row)
        queries = queries_of(case, weights.shape[1], start, words)
        where = {"blocks": case.first_main, "step": 0, "passes": "cond", "row": row}
        expected = dense_metrics(weights, case.grid, start, queries)
        assert expected.keys() == set(METRICS)
        metrics = functools.partial(
            run.metrics, blocks=case.first_main, steps=0, passes="cond", row=row
        )
        rows = metrics(streams="sa")
        for name, values in expected.items():
            assert_close(column(rows, name), values)

        of_grid = on_text[:, start : start + math.prod(case.grid)]
        rows = metrics(streams="sa" if case.is_joint else "ca")
        assert_close(column(rows, "on_text"), of_grid[..., words].sum(-1).mean(-1))
        for words_asked in (None, {"word": [1, 2]}):  # From the probe, and from the kept heads.
            maps = hs.word_maps(run, words_asked, per_head=True, **where)
            assert_close(maps.values.flatten(), of_grid[..., words[1:3]].sum(-1).flatten(), HALF)

        point = hs.point_probe(run, (0, 1, 2), stream="sa", **where).values
        seen = weights[:, start + case.grid[2] + 2, start : start + math.prod(case.grid)]
        assert_close(point.flatten(), seen.flatten())


def outputs_of_heads(case, pipeline, *edits):
    """[batch, queries, heads, dim] of the first main block in the first forward."""
    outputs = []

    def keep(call):
        outputs.append(call.attend())
        return outputs[-1]

    with hs.hook(pipeline, keep, blocks=case.first_main, stream="sa"), hs.steer(pipeline, edits):
        case.generate(pipeline)
    return outputs[0]


@each_family
@pytest.mark.parametrize("kind", ["scale", "skip", "freeze", "transfer"])
def test_an_edit_changes_only_its_head_and_zone(case, kind):
    pipeline = prepared(case).pipeline
    head = f"{case.main_blocks[0].rpartition('.')[0]}:1"  # By the model's own name for the block.
    scope = {"zone": (0, 0, 1, 1 / case.grid[1]), "passes": "all"}
    source = {"source": prepared(case).run, "source_step": 1, **scope}
    edit = {
        "scale": lambda: hs.Scale(head, qk=2, vo=0.5, **scope),
        "skip": lambda: hs.Skip(head, **scope),
        "freeze": lambda: hs.Freeze(head, steps="all", **source),
        "transfer": lambda: hs.Transfer(head, use="kv", **source),
    }[kind]()
    plain = outputs_of_heads(case, pipeline, hs.Scale(head, vo=2, steps=1))
    changed = (outputs_of_heads(case, pipeline, edit) != plain).any(-1)
    start = prepared(case).run.info["stages"][0]["video"]["extra"][0]
    top_row = torch.zeros(case.grid, dtype=torch.bool)
    top_row[:, 0] = True
    expected = torch.zeros_like(changed)
    expected[:, start : start + top_row.numel(), 1] = top_row.flatten()
    assert torch.equal(changed, expected)


@each_family
@pytest.mark.filterwarnings("ignore::headscope.AnalysisWarning")
def test_a_moving_mask_has_the_models_own_frames(case):
    mask = torch.zeros(case.frames, *case.grid[1:])
    mask[-8 if case is tiny.LTX_VIDEO else -4 :] = 1
    mask[..., 3:] = 0
    zone = torch.as_tensor(hs.zone(prepared(case).run, mask).mask)
    assert zone.shape == case.grid
    assert zone.flatten(1).any(1).tolist() == [False] * (case.grid[0] - 1) + [True]


@each_family
@NOISE_REFINER
def test_the_analyses_leave_text_refiners_out(case, tmp_path):
    found = prepared(case)
    with hs.capture(found.pipeline, quiet=True) as other:
        case.generate(found.pipeline, seed=1)
    main_blocks = set(range(case.first_main, case.first_main + len(case.main_blocks)))
    assert set(column(hs.zone(found.run, (0, 0, 0.5, 1)), "block")) == main_blocks
    noise_refiners = {0, 1} if case is tiny.Z_IMAGE else set()
    for ranking in (hs.compare(found.run, other), hs.roles(other)):
        assert set(column(ranking, "block")) - noise_refiners == main_blocks
    found.run.save(tmp_path / "run")
    loaded = hs.load(tmp_path / "run")
    assert str(loaded.metrics()) == str(found.run.metrics())
    assert loaded.info == found.run.info


@each_family
def test_a_report_holds_the_heads_of_the_run(case, tmp_path):
    run = prepared(case).run
    page = run.report(tmp_path / "report.html").read_text()
    views = json.loads(re.search(r'<script id="data".*?>(.*?)</script>', page, re.DOTALL)[1])[
        "views"
    ]
    assert sorted((view["stream"], view["pass"]) for view in views) == sites(run, "stream", "pass")
    noise_refiners = [0, 1] if case is tiny.Z_IMAGE else []
    blocks = [*noise_refiners, *range(case.first_main, case.first_main + len(case.main_blocks))]
    for view in views:
        assert (view["blocks"], view["heads"]) == (blocks, list(range(tiny.HEADS)))
        [held] = [one["values"] for one in view["metrics"] if one["name"] == "entropy"]
        values = np.frombuffer(base64.b64decode(held), np.float32).copy()
        rows = functools.partial(
            run.metrics, streams=view["stream"], passes=view["pass"], blocks=blocks
        )
        steps = torch.tensor([column(rows(steps=step), "entropy") for step in range(tiny.STEPS)])
        assert_close(values, torch.cat([steps.mean(0), *steps]))


@each_family
def test_stg_adds_its_scale_times_what_the_heads_did(case):
    pipeline = prepared(case).pipeline
    head = f"{case.first_main}:1"

    def predictions(*edits):
        outputs = []
        with hs.steer(pipeline, edits):
            hook = pipeline.transformer.register_forward_hook(lambda *call: outputs.append(call[2]))
            with hook:
                case.generate(pipeline)
        return [torch.stack(list(output[0])) for output in outputs]

    plain, skipped = predictions(hs.Scale(head, vo=2, steps=1))[0], predictions(hs.Skip(head))[0]
    guided = predictions(hs.STG(head, scale=2))[1]  # The added forward ends first.
    cond = slice(COND_ROW.get(case.family, 0), COND_ROW.get(case.family, 0) + case.rows)
    shift = 2 * (plain - skipped)[cond]
    assert shift.abs().max() > 1e-3
    assert_close(guided, plain + torch.cat([shift] * (len(plain) // case.rows)))


@each_family
@pytest.mark.parametrize("replay", [None, 1])
def test_a_sweep_gives_a_dead_head_no_effect(case, replay):
    pipeline = case.pipeline()
    attention = pipeline.transformer.get_submodule(case.main_blocks[0])
    for name, layer in attention.named_children():
        if name in ("to_v", "add_v_proj"):
            for values in layer.parameters():
                values[: len(values) // tiny.HEADS] = 0
    generate = functools.partial(case.generate, pipeline)
    options = {"seeds": [0], "replay": replay, "quiet": True}
    rows = hs.sweep(pipeline, generate, f"{case.first_main}:all", **options)
    changes = [(row["head"], row["score"] > 0) for row in rows if row["block"] == case.first_main]
    assert changes == [(1, True), (0, False)]


@each_family
def test_a_pinned_backend_gives_the_same_result(case):
    found = prepared(case)
    with hs.pin_backend(found.pipeline, "cpu"):
        pinned = case.generate(found.pipeline)
    assert not torch.equal(pinned, found.plain)
    assert_close(pinned, found.plain)


def with_lora(model):
    config = peft.LoraConfig(r=2, target_modules=["to_q", "to_k"], init_lora_weights=False)
    torch.manual_seed(1)
    peft.inject_adapter_in_model(config, model).eval()


def with_merged_lora(model):
    with_lora(model)
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.merge()


def fused(model):
    attentions = [part for part in model.modules() if hasattr(part, "fuse_projections")]
    if not hasattr(model, "fuse_qkv_projections") or not attentions:
        pytest.skip("diffusers cannot fuse this model's projections")
    model.fuse_qkv_projections()


def edited_and_captured(case, change):
    pipeline = case.pipeline()
    change(pipeline.transformer)
    plain = case.generate(pipeline)
    with hs.capture(pipeline, quiet=True):
        assert torch.equal(case.generate(pipeline), plain)
    edit = hs.Scale(f"{case.first_main}:1", vo=0)
    with hs.steer(pipeline, edit), hs.capture(pipeline, quiet=True) as run:
        output = case.generate(pipeline)
    assert not torch.equal(output, plain)
    return output, column(run.metrics(), "entropy")


as_reference = functools.cache(edited_and_captured)


@each_family
@pytest.mark.parametrize(
    ("change", "equivalent"),
    [(layer_by_layer, id), (in_groups, id), (with_lora, with_merged_lora), (fused, id)],
    ids=["offloaded", "offloaded in groups", "lora", "fused"],
)
def test_additions_change_no_result(case, change, equivalent):
    pairs = edited_and_captured(case, change), as_reference(case, equivalent)
    for actual, expected in zip(*pairs, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("case", [tiny.WAN, tiny.QWEN_IMAGE, tiny.COGVIDEOX, tiny.LTX_VIDEO])
def test_what_a_step_cache_skips_is_told(case):
    pipeline = case.pipeline()
    pipeline.transformer.enable_cache(diffusers.FirstBlockCacheConfig(threshold=1e6))
    plain = case.generate(pipeline)
    told = pytest.warns(hs.CaptureWarning, match="lacks .* block 1-2 at step 1")
    with told, hs.capture(pipeline, quiet=True) as run:
        assert torch.equal(case.generate(pipeline), plain)
    assert sites(run, "step", "block") == [(0, 0), (0, 1), (0, 2), (1, 0)]


def taylor_seer(model):
    model.enable_cache(diffusers.TaylorSeerCacheConfig(disable_cache_before_step=1))


def attention_broadcast(model):
    """Z-Image has no `enable_cache`, and its pipeline tells a cache no timestep."""
    config = diffusers.PyramidAttentionBroadcastConfig(2, current_timestep_callback=lambda: 500)
    diffusers.apply_pyramid_attention_broadcast(model, config)


@pytest.mark.filterwarnings("ignore:`current_timestep_callback` is deprecated")
@pytest.mark.parametrize(
    ("case", "add_cache"),
    [
        (tiny.HUNYUAN_VIDEO, taylor_seer),
        (tiny.MINIMAX_H3, taylor_seer),
        (tiny.FLUX2, taylor_seer),
        (tiny.Z_IMAGE, attention_broadcast),
    ],
)
def test_what_a_cache_of_attentions_skips_is_told(case, add_cache):
    """These are the families on which diffusers' FirstBlockCache does not run."""
    pipeline = case.pipeline()
    add_cache(pipeline.transformer)
    with calls_of(pipeline.transformer.get_submodule(case.main_blocks[-1])) as calls:
        plain = case.generate(pipeline)
    assert sum(len(call.q) for call in calls) == case.rows * len(case.passes)  # One step's.
    first, last = case.first_main, case.first_main + len(case.main_blocks) - 1
    told = pytest.warns(hs.CaptureWarning, match=f"lacks .* block {first}-{last} at step 1")
    with told, hs.capture(pipeline, quiet=True) as run:
        assert torch.equal(case.generate(pipeline), plain)
    refiners = [(1, block) for block in range(first)]
    assert sites(run, "step", "block") == [(0, block) for block in range(last + 1)] + refiners


def flash(query, key, value, attn_mask=None, scale=None, **_):
    """Like the real backends, it calls no SDPA."""
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    if attn_mask is not None and attn_mask.ndim == 2:
        attn_mask = attn_mask[:, None, None]
    weights = dense_weights(q, k, attn_mask=attn_mask, scale=scale).nan_to_num()
    return (weights @ v.double()).transpose(1, 2).to(query.dtype)


@pytest.mark.parametrize("case", [one for one in tiny.CASES if one is not tiny.COGVIDEOX])
def test_a_backend_that_calls_no_sdpa_is_seen_and_edited(case, monkeypatch):
    expected_output, expected_entropy = as_reference(case, id)
    registry, name = (
        attention_dispatch._AttentionBackendRegistry,
        attention_dispatch.AttentionBackendName.FLASH,
    )
    backend = mock.Mock(side_effect=flash)
    monkeypatch.setitem(registry._backends, name, backend)
    monkeypatch.setattr(registry, "_active_backend", name)
    output, entropy = edited_and_captured(case, id)
    assert_close(output, expected_output)
    assert_close(entropy, expected_entropy)
    assert backend.call_count >= 3 * len(case.main_blocks) * tiny.STEPS
    assert registry._backends[name] is backend
