"""The nodes' signatures, viewers, stores and files."""

import gc
import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import headscope as hs
from comfy_host import (
    GRID,
    captured,
    empty_latent,
    flat,
    make_model,
    model_management,
    run_node,
    sample,
)
from comfy_tiny import Clip
from headscope.comfy import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS
from headscope.comfy._stores import STORES
from support import ROOT, assert_close, reference_data, run_python, sites

pytestmark = pytest.mark.usefixtures("comfy_folders")
MASK = torch.zeros(1, 128, 192)
MASK[:, 32:96, 64:160] = 1
FRAMES = torch.rand(17, 128, 192, 3, generator=torch.Generator().manual_seed(0))

LOAD_PACK = """
import importlib.util, logging, sys
logging.basicConfig(stream=sys.stdout)
if sys.argv[2:]:
    sys.modules["headscope._core"] = None
spec = importlib.util.spec_from_file_location("some_pack", sys.argv[1] + "/__init__.py")
pack = importlib.util.module_from_spec(spec)
spec.loader.exec_module(pack)
print(len([node.INPUT_TYPES() for node in pack.NODE_CLASS_MAPPINGS.values()]), "nodes")
"""


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture
def handle(model):
    return captured(model, store_mode="full_fp16", store_name="fox")


def assert_shows(image, figure):
    assert image.dtype == torch.float32
    assert_close(image[0] * 255, figure.array(), 1e-3)


def test_the_toolkit_s_nodes_keep_their_inputs_and_outputs():
    nodes = json.loads(reference_data("reference/toolkit-nodes.json").read_text(encoding="utf-8"))
    assert len(nodes) == 20
    for theirs in nodes:
        ours = NODE_CLASS_MAPPINGS[theirs["class_id"]]
        types = ours.INPUT_TYPES()
        inputs = [
            (section, *item)
            for section in ("required", "optional")
            for item in types.get(section, {}).items()
        ]
        assert all(section == "optional" for section, *_ in inputs[len(theirs["inputs"]) :])
        for wanted, (section, name, (kind, options)) in zip(theirs["inputs"], inputs, strict=False):
            assert (section, name) == (wanted["section"], wanted["name"])
            if "choices_from" not in wanted:
                expected = wanted.get("choices", wanted["type"])
                assert kind[: len(expected)] == expected
            for key in wanted.keys() & {"default", "min", "step", "multiline"}:
                assert options[key] == wanted[key], (theirs["class_id"], name, key)
            if "max" in wanted:  # Other models have more blocks and heads.
                assert options["max"] >= wanted["max"], (theirs["class_id"], name)
        assert len(inputs) >= len(theirs["inputs"])
        outputs = [(one["name"], one["type"]) for one in theirs["outputs"]]
        assert list(zip(ours.RETURN_NAMES, ours.RETURN_TYPES, strict=True)) == outputs
        assert theirs["output_node"] == ours.OUTPUT_NODE
        assert NODE_DISPLAY_NAME_MAPPINGS[theirs["class_id"]] == theirs["display_name"]


def test_every_node_is_described_documented_and_tested():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("*comfy*.py"))
    docs = (ROOT / "docs/comfyui.md").read_text(encoding="utf-8")
    for class_id, node in NODE_CLASS_MAPPINGS.items():
        types = node.INPUT_TYPES()
        assert all(
            spec[1]["tooltip"] for spec in (types["required"] | types.get("optional", {})).values()
        )
        assert node.DESCRIPTION
        assert f'"{class_id}"' in tests
        assert NODE_DISPLAY_NAME_MAPPINGS[class_id].split(" — ")[1].split(" (")[0] in docs


def test_the_pack_loads_without_comfyui_and_says_what_is_amiss(tmp_path):
    pack = tmp_path / "custom_nodes/headscope"
    pack.mkdir(parents=True)
    for name in ("__init__.py", "pyproject.toml"):
        shutil.copy(ROOT / name, pack)
    assert run_python(LOAD_PACK, pack) == f"{len(NODE_CLASS_MAPPINGS)} nodes\n"
    (pack.parent / "ComfyUI-LTX-Attention-Toolkit").mkdir()
    assert run_python(LOAD_PACK, pack).count("installed too") == 1
    message, count = run_python(LOAD_PACK, pack, "without the native module").splitlines()
    assert f'-m pip install "{pack}"' in message
    assert count == "0 nodes"


def test_viewers_draw_what_the_library_draws_whatever_the_geometry_widgets_say(handle):
    run, store = handle.run(), {"store_handle": handle}
    panel = {"blocks": 1, "step": 2, "cell_size": 96}
    assert_shows(
        run_node("LTXAttentionKeyMap", block_idx=1, num_frames=99, **store),
        hs.plot.key_map(run, **panel),
    )
    assert_shows(
        run_node(
            "LTXAttentionQueryMap", block_idx=1, attn_type="ca", head_indices="1,3,31", **store
        ),
        hs.plot.query_map(run, stream="ca", heads="1,3", **panel),
    )
    assert_shows(
        run_node("LTXAttentionKeyMap", block_idx=1, query_token_idx=9, **store),
        hs.point_probe(run, 9, blocks=1, step=2).plot(cell_size=96),
    )
    assert_shows(
        run_node("LTXAttentionQueryMap", block_idx=1, key_token_idx=3, **store),
        hs.word_maps(run, {"key 3": 3}, per_head=True, stream="sa", blocks=1, step=2).plot(
            cell_size=96
        ),
    )
    image, text = run_node("LTXAttentionMetricsViz", metric="temporal", **store)
    assert_shows(image, hs.plot.metrics(run, "temporal", cell_size=16))
    assert "highest" in text
    image, _ = run_node("LTXAttentionTimestepEvolution", **store)
    assert_shows(
        image, hs.plot.evolution(run, targets="0:0", width=512, height=256, colormap="turbo")
    )
    image, text = run_node("LTXAttentionGridViz", view="diff", frame_mode="sequence", **store)
    assert_shows(
        image, hs.plot.grid(run, "diff", frame_mode="sequence", upsample=4, colormap="inferno")
    )
    assert text.startswith("3 of")
    assert run_node("LTXLatentDims", latent=empty_latent()) == GRID


def test_map_downsample_pools_a_token_s_map(model):
    run = captured(model, store_mode="full_fp16", map_downsample=2).run()
    fine = hs.point_probe(run, 9, blocks=0, step=2)
    pooled = hs.Maps(hs._core.pooled_maps(fine._native, 2))
    assert_close(pooled.values, fine.values.reshape(4, 3, 2, 2, 3, 2).mean((3, 5)), 1e-6)
    assert_shows(run_node("LTXAttentionKeyMap", query_token_idx=9), pooled.plot(cell_size=96))


def test_rankings_link_to_targets(model, handle):
    _, ranked = run_node("LTXAttentionZoneAnalysis", zone_mask=MASK, top_k=3)
    expected = hs.zone(handle.run(), (64, 32, 160, 96), top=3)
    assert hs.parse_targets(ranked) == hs.parse_targets(expected)

    pair = {"store_handle_a": "fox", "store_handle_b": captured(model, {"seed": 1})}
    _, text = run_node("LTXAttentionCompareRuns", diff_mode="zscore", **pair)
    top = hs.compare(handle.run(), pair["store_handle_b"].run(), mode="zscore")[0]
    assert f"{top['difference']:.4f}" in text
    _, candidates, controls = run_node("LTXAttentionHeadCandidates", top_k=2, control_k=3, **pair)
    assert [
        len(hs.parse_targets(one)) for one in (candidates, controls, f"{candidates}\n{controls}")
    ] == [2, 3, 5]


def test_words_points_regions_and_overlays(model):
    words = run_node(
        "HeadscopeFindWords", clip=Clip(), prompt="a snowfox, a cat", words="snowfox, cat"
    )
    assert words == "snowfox=2,3,4 | cat=7"
    handle = captured(
        model, node="HeadscopeCapture", words="fox=2-4 | cat=6", keep_qk="1:2", sample=0
    )
    run, store = handle.run(), {"store_handle": handle}
    image, peaks = run_node("HeadscopeWordMaps", frames=FRAMES, **store)
    assert_shows(image, hs.word_maps(run).plot(frame_mode="all", frames=FRAMES))
    assert "fox" in peaks
    image, _ = run_node("HeadscopePointProbe", frame=1, row=2, column=3, **store)
    assert_shows(image, hs.point_probe(run, (1, 2, 3)).plot(frame_mode="all"))
    assert_shows(
        run_node("HeadscopeRegionProbe", mask=MASK, **store)[0], hs.region_probe(run, MASK).plot()
    )
    assert len(run_node("HeadscopeOverlay", frames=FRAMES, targets="0:1", **store)) == GRID[0]
    assert "video_to_audio" in run_node("LTXQKVStoreInspect", trigger=handle)
    assert captured(model, node="HeadscopeCapture", sample=8).run().info["sample"] == 8


def test_each_latent_finds_its_own_run_and_a_typed_name_the_newest(model):
    patched, name = run_node(
        "LTXAttentionCaptureSetup", model=model, target_blocks="0", store_name="fox"
    )
    viewer = NODE_CLASS_MAPPINGS["LTXAttentionMetricsViz"]
    latents, versions = [], []
    for seed in (1, 2):
        latents.append(sample(patched, seed))
        versions.append(viewer.IS_CHANGED(store_handle=name))
    handles = [run_node("HeadscopeCollect", latent=latent)[0] for latent in latents]
    texts = [
        run_node(viewer.__name__, store_handle=one)[1]
        for one in (*handles, name, "", handles[0][:])
    ]
    assert texts[0] == texts[4] != texts[1] == texts[2] == texts[3]
    assert versions[0] != versions[1]
    with pytest.raises(hs.Error, match="no captured run made this latent"):
        run_node("HeadscopeCollect", latent=sample(model, 3))


def test_a_store_that_is_not_reset_gains_stages(model):
    for seed in (1, 2):
        captured(model, {"seed": seed}, store_name="both", reset_store=False)
    assert sites(STORES.get("both").run(), "stage") == [(0,), (1,)]


def test_stores_obey_a_budget_and_can_be_freed(model, comfy_folders, monkeypatch):
    old = captured(model, store_name="old").run()
    expected, size = old.key_map(0, 0), old._native.byte_size()
    del old
    monkeypatch.setenv("HEADSCOPE_MEMORY_BUDGET", str(size * 3 // 2))
    captured(model, {"seed": 1}, store_name="new")
    assert len(list(comfy_folders["temp"].iterdir())) == 1
    assert_close(STORES.get("old").run().key_map(0, 0), expected, 0)
    assert run_node("HeadscopeFreeStore", store_handle="old") == "old"
    gc.collect()
    assert list(comfy_folders["temp"].iterdir()) == []
    with pytest.raises(hs.Error, match=r"stores: 'new'.*Collect Run"):
        run_node("LTXAttentionMetricsViz", store_handle="old")


def test_dump_and_load(handle, comfy_folders):
    precious = comfy_folders["output"] / "ltx_store.pt"
    precious.write_text("a dump of the toolkit")
    os.utime(precious, (0, 0))
    saved = run_node("LTXStoreDump")
    assert saved == str(precious.with_suffix(".safetensors"))
    assert precious.read_text() == "a dump of the toolkit"
    _, loaded = run_node("LTXStoreLoad", handle="again")
    assert loaded == "again"
    assert_close(STORES.get("again").run().attention_map(1, 2), handle.run().attention_map(1, 2), 0)
    small = run_node("LTXStoreDump", output_path="runs/small.v1", include_full_maps=False)
    assert {row["kept_heads"] for row in hs.load(small).info["contents"]} == {0}


def test_load_merges_and_converts(model, comfy_folders):
    for block in "01":
        captured(model, target_blocks=block)
        run_node("LTXStoreDump", output_path=f"{block}.pt")
    for block in "01":
        _, both = run_node("LTXStoreLoad", input_path=f"{block}.pt", merge=True)
    assert sites(both.run(), "block") == [(0,), (1,)]

    flat_maps = torch.full((2, *GRID), 1 / 72)
    entry = {"entropy": torch.tensor([1.0, 2.0]), "key_map": flat_maps, "query_map": flat_maps}
    torch.save({"attn": {"sa": {5: {1: entry}}}}, comfy_folders["input"] / "theirs.pt")
    run_node("LTXStoreLoad", input_path="theirs.pt")
    assert "5:1 (2)" in run_node("LTXAttentionMetricsViz")[1]


def test_paths_stay_in_comfyui_s_folders(model, handle, tmp_path, comfy_folders, monkeypatch):
    outside = tmp_path / "outside"
    outside.mkdir()
    handle.run().save(outside / "run.safetensors")
    (comfy_folders["output"] / "link").symlink_to(outside)
    hs.save_recipe(
        hs.Freeze("0:0", outside / "run.safetensors"), comfy_folders["input"] / "far.json"
    )
    for folder in (outside, "../outside", "link"):
        for node, widgets in [
            ("LTXStoreDump", {"output_path": f"{folder}/new"}),
            ("LTXStoreLoad", {"input_path": f"{folder}/run.safetensors"}),
            ("HeadscopeReport", {"file_name": f"{folder}/new"}),
            ("HeadscopeApplyRecipe", {"model": model, "file_name": "far.json"}),
        ]:
            with pytest.raises(hs.Error, match=r"outside.*HEADSCOPE_FOLDERS"):
                run_node(node, **widgets)
    assert len(list(outside.iterdir())) == 1
    monkeypatch.setenv("HEADSCOPE_FOLDERS", str(outside))
    assert run_node("LTXStoreDump", output_path=f"{outside}/new") == str(
        outside / "new.safetensors"
    )


def test_a_report_and_a_recipe(model, handle):
    page = run_node("HeadscopeReport", store_handle=handle, against="fox", frames=FRAMES)
    assert '"pictures"' in Path(page).read_text(encoding="utf-8")

    steered = run_node(
        "LTXAttentionHeadFreeze",
        model=model,
        targets="1:2",
        freeze_from_step=1,
        freeze_step_source=0,
        zone=MASK,
    )
    steered = run_node("LTXQKVMultiplier", model=steered, targets="0:0", qk_mult=2.0)
    run_node("HeadscopeSaveRecipe", model=steered)
    again, listed = run_node("HeadscopeApplyRecipe", model=model)
    assert len(listed.splitlines()) == 2
    assert torch.equal(flat(sample(again)), flat(sample(steered)))


def test_a_recipe_saves_a_source_once_for_all_its_edits(model, comfy_folders):
    handle = captured(model, {"seed": 9}, "HeadscopeCapture", keep_qkv="1:all")
    steered = model
    for targets in ("1:0", "1:2"):
        steered = run_node("LTXQKVTransfer", model=steered, handle=handle, targets=targets)
    run_node("HeadscopeSaveRecipe", model=steered)
    assert len(list(comfy_folders["output"].glob("*.safetensors"))) == 1
    again, _ = run_node("HeadscopeApplyRecipe", model=model)
    assert torch.equal(flat(sample(again)), flat(sample(steered)))


def test_comfyui_s_interrupt_stops_native_work(model):
    handle = captured(
        model, {"latent": empty_latent((8, 16, 16))}, store_mode="full_fp16", capture_ca=False
    )
    model_management.interrupt_current_processing()
    with pytest.raises(model_management.InterruptProcessingException):
        run_node(
            "LTXAttentionZoneAnalysis",
            zone_mask=torch.ones(1, 16, 16),
            query_mode="within",
            store_handle=handle,
        )


@pytest.mark.parametrize(
    ("widgets", "words"),
    [
        ({"target_blocks": "0,8"}, "block 8.*0-2"),
        ({"target_blocks": "0", "capture_steps": "3-1"}, "backwards"),
        ({"capture_sa": False, "capture_ca": False}, "both off"),
    ],
)
def test_setup_refuses_mistakes_before_sampling(model, widgets, words):
    with pytest.raises(hs.Error, match=words):
        run_node("LTXAttentionCaptureSetup", model=model, **widgets)


@pytest.mark.parametrize(
    "name", sorted(path.stem for path in ROOT.glob("example_workflows/*.json"))
)
def test_the_example_workflows_fit_the_nodes(name):
    workflow = json.loads((ROOT / f"example_workflows/{name}.json").read_text(encoding="utf-8"))
    ours = [
        node for node in workflow["nodes"] if node["type"].startswith(("LTXAtt", "LTXQ", "Head"))
    ]
    assert len(ours) >= 2
    for saved in ours:
        node = NODE_CLASS_MAPPINGS[saved["type"]]
        inputs = node.INPUT_TYPES()["required"] | node.INPUT_TYPES().get("optional", {})
        widgets = [one["name"] for one in saved["inputs"] if "widget" in one]
        assert {one["name"] for one in saved["inputs"]} <= set(inputs)
        assert widgets == [name for name in inputs if name in widgets]
        assert [one["type"] for one in saved["outputs"]] == list(node.RETURN_TYPES)
