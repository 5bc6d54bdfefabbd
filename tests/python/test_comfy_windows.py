"""Capture and edits when ComfyUI samples a clip in context windows."""

import pytest
import torch

import comfy_others as others
import headscope as hs
from comfy_host import (
    captured,
    denoised_steps,
    empty_latent,
    flat,
    latent_of,
    make_model,
    prompt,
    run_node,
    sample,
)
from support import assert_close, column

pytestmark = pytest.mark.usefixtures("comfy_folders")
CLIP = (7, 4, 6)
SCHEDULES = ["standard_static", "standard_uniform"]


@pytest.fixture
def model():
    return make_model()


@pytest.fixture
def sampled():
    """Windows cut audio only since guides have been cut too."""
    has_audio = "latent_retain_index_list" in others.window_options()
    return {"latent": empty_latent(CLIP, audio=has_audio), "cfg": 1}


def moving_zone():
    """A column that moves to the right, and is gone in the last frames."""
    zone = torch.zeros(CLIP)
    for frame in range(5):
        zone[frame, :, frame] = 1
    return zone


@pytest.mark.parametrize(
    "windows",
    [*({"schedule": one} for one in SCHEDULES), {"latent_retain_index_list": "0"}],
    ids=str,
)
def test_each_window_gets_its_own_frames_of_a_mask(model, sampled, windows):
    """Nothing mixes the video's tokens after the last text attention, so just the zone changes."""
    windowed = others.context_windows(model, **windows)
    edit = {"targets": "2:all", "apply_sa": False, "vo_mult": 0, "from_step": 1}
    steered = run_node("LTXQKVMultiplier", model=windowed, zone=moving_zone(), **edit)
    plain, edited = (denoised_steps(one, **sampled)[1][0] for one in (windowed, steered))
    assert torch.equal((plain != edited).any(1)[0], moving_zone().bool())


def test_all_windows_are_stage_0_to_a_recipe(model, sampled, comfy_folders):
    windowed = others.context_windows(model)
    hs.save_recipe([hs.Scale("1:2", vo=0, stages=0)], comfy_folders["input"] / "recipe.json")
    by_recipe, _ = run_node("HeadscopeApplyRecipe", model=windowed)
    by_node = run_node("LTXQKVMultiplier", model=windowed, targets="1:2", vo_mult=0, apply_ca=False)
    assert torch.equal(flat(sample(by_recipe, **sampled)), flat(sample(by_node, **sampled)))


def test_a_mask_as_long_as_a_window_is_refused(model, sampled):
    edit = {"targets": "2:all", "vo_mult": 0, "zone": moving_zone()[:3]}
    steered = others.context_windows(run_node("LTXQKVMultiplier", model=model, **edit))
    with pytest.raises(hs.Error, match="the mask has 3 frames; a grid of 7x4x6 takes"):
        sample(steered, **sampled)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_window_transfers_from_itself(model, sampled, schedule, caplog):
    windowed = others.context_windows(model, schedule)
    capturing, _ = run_node("HeadscopeCapture", model=windowed, blocks="1", keep_qkv="1:all")
    latent = sample(capturing, **sampled)
    assert torch.equal(flat(latent), flat(sample(windowed, **sampled)))
    handle, _ = run_node("HeadscopeCollect", latent=latent)
    assert hs.guidance.diagnose(handle.run()).findings == []
    itself = {"targets": "1:all", "handle": handle, "same_step": True, "use_q": True}
    steered = run_node("LTXQKVTransfer", model=windowed, **itself)
    assert_close(flat(sample(steered, **sampled)), flat(latent), 1e-5)
    assert "takes from" not in caplog.text


@pytest.mark.parametrize("source", ["store", "this run"])
def test_each_window_is_frozen_to_its_own_attention(model, sampled, source, comfy_folders):
    windowed = others.context_windows(model)
    handle = captured(windowed, sampled, "HeadscopeCapture", blocks="1", keep_qk="1:all")
    handle.run().save(comfy_folders["input"] / "run.safetensors")
    loaded = run_node("LTXStoreLoad", input_path="run.safetensors")
    held = {"targets": "1:all", "freeze_from_step": 1, "freeze_step_source": 1, "source": source}
    frozen = run_node("LTXAttentionHeadFreeze", model=windowed, store_handle=loaded[1], **held)
    plain, edited = (denoised_steps(one, **sampled) for one in (windowed, frozen))
    assert_close(edited[1][0], plain[1][0], 1e-5)
    assert (edited[2][0] - plain[2][0]).abs().max() > 1e-4


def test_a_source_with_other_windows_is_warned_of(model, sampled, caplog):
    shifting = others.context_windows(model, "standard_uniform")
    held = {"targets": "1:0", "freeze_from_step": 1, "freeze_step_source": 0}
    sample(run_node("LTXAttentionHeadFreeze", model=shifting, source="this run", **held), **sampled)
    assert "each window takes from the nearest" in caplog.text
    for origin, target, warning in (
        (model, shifting, "each window takes from all of it"),
        (shifting, model, "the whole clip takes from one of them"),
    ):
        handle = captured(origin, sampled, "HeadscopeCapture", blocks="1", keep_qk="1:0")
        frozen = run_node("LTXAttentionHeadFreeze", model=target, store_handle=handle, **held)
        sample(frozen, **sampled)
        assert warning in caplog.text


@pytest.mark.filterwarnings("ignore:the zone has under")
def test_a_zone_is_ranked_on_its_frames_of_the_window(model, sampled):
    widgets = {"node": "HeadscopeCapture", "blocks": "0", "heads": "1", "maps": "steps"}
    run = captured(others.context_windows(model), sampled, **widgets).run()
    chosen = {"stage": 1, "step": 0, "evaluation": 0}
    [row] = hs.zone(run, list(moving_zone()), **chosen)
    inside = moving_zone()[1:5].flatten().bool()
    key_map = torch.as_tensor(run.key_map(0, 1, **chosen)).flatten()
    assert row["ratio"] == pytest.approx(float(key_map[inside].mean() / key_map.mean()), rel=1e-3)
    silent = sampled | {"latent": empty_latent(CLIP, audio=False)}
    shifting = captured(others.context_windows(model, "standard_uniform"), silent, **widgets)
    with pytest.raises(hs.Error, match=r"windows shift between steps.*maps='steps'"):
        hs.zone(shifting.run(), list(moving_zone()), stage=1, evaluation=0)
    with pytest.warns(match="this mean mixes different parts"):
        hs.zone(shifting.run(), torch.eye(4, 6), stage=1, evaluation=0)
    with pytest.warns(match="this mean mixes different parts"):
        hs.plot.key_map(shifting.run(), stage=1, evaluation=0)


def late_zone():
    zone = torch.zeros(CLIP)
    zone[5:, :, :3] = 1
    return zone


def last_window(run):
    [row] = [
        row
        for row in hs.guidance.diagnose(run).rows
        if (row["step"], row["window"]) == (0, "frames 3-6")
    ]
    return {"stage": row["stage"], "evaluation": row["evaluation"]}


@pytest.mark.filterwarnings("ignore:the zone has under")
def test_a_zone_takes_the_window_that_has_most_of_it(model):
    silent = {"latent": empty_latent(CLIP, audio=False), "cfg": 1}
    widgets = {"node": "HeadscopeCapture", "blocks": "0", "heads": "1"}
    run = captured(others.context_windows(model), silent, **widgets).run()
    with pytest.warns(match="taking the window of frames 3-6"):
        [row] = hs.zone(run, list(late_zone()))
    key_map = torch.as_tensor(run.key_map(0, 1, **last_window(run))).flatten()
    inside = late_zone()[3:].flatten().bool()
    assert row["ratio"] == pytest.approx(float(key_map[inside].mean() / key_map.mean()), rel=1e-3)
    with pytest.raises(hs.Error, match="empty in the window of frames 1-4"):
        hs.zone(run, list(late_zone()), stage=1, evaluation=0)


@pytest.mark.filterwarnings("ignore:the zone has under", "ignore:the point counts")
def test_a_region_takes_the_mask_of_the_whole_clip(model, sampled):
    widgets = {"node": "HeadscopeCapture", "blocks": "1", "keep_qk": "1:0"}
    run = captured(others.context_windows(model), sampled, **widgets).run()
    zone = torch.zeros(CLIP)
    zone[5, 2, 3] = 1
    chosen = {"stream": "video_self", "targets": "1:0"}
    with pytest.warns(match="taking the window of frames 3-6"):
        region = hs.region_probe(run, list(zone), **chosen)
    point = hs.point_probe(run, (2, 2, 3), **chosen, **last_window(run))
    assert_close(region.values, point.values)
    with pytest.raises(hs.Error, match="the mask has 4 frames"):
        hs.region_probe(run, list(zone[3:]), **chosen)


def test_a_window_s_maps_lie_over_its_own_frames(model, sampled):
    run = captured(others.context_windows(model), sampled, "HeadscopeCapture", blocks="0").run()

    def picture(*lit):
        frames = torch.zeros(7, 8, 12, 3)
        frames[list(lit)] = 1
        shown = {"targets": "0:0", "frames": frames, "frame_mode": "0", **last_window(run)}
        return torch.as_tensor(hs.plot.key_map(run, **shown).array(0))

    assert torch.equal(picture(0, 1, 2, 4, 5, 6), picture())
    assert not torch.equal(picture(3), picture())


def test_the_diagnosis_has_each_pass_of_each_window(model, sampled):
    guided = others.modality_guidance(others.stg(others.context_windows(model)))
    run = captured(guided, sampled | {"cfg": 3}, "HeadscopeCapture", blocks="0").run()
    diagnosis = hs.guidance.diagnose(run)
    for name in ("cond", "uncond", "perturbed", "isolated"):
        rows = [row for row in diagnosis.rows if (row["step"], row["pass"]) == (0, name)]
        assert column(rows, "window") == ["frames 0-2", "frames 1-4", "frames 3-6"]
        assert name == "cond" or all(row["video_term"] > 0 for row in rows)
    assert diagnosis.findings == []


def test_each_window_gets_its_own_frames_of_a_reference(model, comfy_folders):
    guide = {"pre_filter_count": 144, "strength": 1.0, "pixel_mask": None}
    guides = {
        "keyframe_idxs": torch.zeros(1, 3, 144, 2),
        "guide_attention_entries": [guide | {"latent_shape": [6, 4, 6]}],
    }
    sampled = {
        "latent": empty_latent((15, 4, 6)),
        "prompts": (prompt(1, **guides), prompt(2, **guides)),
        "denoise_mask": latent_of(torch.ones(1, 1, 15, 4, 6), torch.ones(1, 8, 9, 16))["samples"],
        "cfg": 1,
    }
    windowed = others.context_windows(model, overlap=0, latent_retain_index_list="")

    def first_video(*edits):
        hs.save_recipe(edits, comfy_folders["input"] / "recipe.json")
        steered = run_node("HeadscopeApplyRecipe", model=windowed)[0]
        return denoised_steps(steered, **sampled)[0][0]

    mask = [torch.full((4, 6), float(frame < 3)) for frame in range(6)]
    masked, full, none = (
        first_video(edit) for edit in (hs.Reference(mask), hs.Reference(), hs.Reference(strength=0))
    )
    assert_close(masked[:, :, :3], full[:, :, :3], 1e-6)
    assert_close(masked[:, :, 3:9], none[:, :, 3:9], 1e-6)
    assert (full - none)[:, :, :6].abs().amax((0, 1, 3, 4)).min() > 1e-3
