"""The sweep node, against edits that are made with the other nodes."""

import json

import pytest
import torch

import comfy_others as others
import headscope as hs
from comfy_host import (
    SIGMAS,
    captured,
    empty_latent,
    make_model,
    prompt,
    run_node,
    sample,
    samplers,
)
from headscope.comfy._stores import STORES

pytestmark = pytest.mark.usefixtures("comfy_folders")


def sweep(model, **widgets):
    sampling = {
        "positive": prompt(1),
        "negative": prompt(2),
        "sampler": samplers.sampler_object("euler"),
        "sigmas": SIGMAS,
        "latent": empty_latent(),
        "seeds": 1,
    }
    return run_node("HeadscopeSweep", model=model, **sampling | widgets)


def test_candidates_are_ranked_by_the_change_in_the_video(comfy_folders):
    model = make_model()
    plain = sample(model, 5)["samples"].unbind()[0]
    changes = {}
    for head in ("0,1", "2,3"):
        off = run_node("LTXQKVMultiplier", model=model, targets=head, vo_mult=0, apply_ca=False)
        changes[head] = float((sample(off, 5)["samples"].unbind()[0] - plain).abs().mean())

    capturing, _ = run_node(
        "LTXAttentionCaptureSetup", model=model, store_name="untouched", target_blocks="all"
    )
    widgets = {"targets": "0,1\n2,3", "first_seed": 5, "top_k": 1, "journal": "trials"}
    image, table, best = sweep(capturing, **widgets)
    assert best == max(changes, key=changes.get)
    scores = [float(line.split()[2]) for line in table.splitlines()[-2:]]
    assert scores == pytest.approx(sorted(changes.values(), reverse=True), rel=0.01)
    assert image.shape[::3] == (1, 3)
    assert (comfy_folders["output"] / "trials.jsonl").exists()
    assert sweep(model, **widgets)[1] == table
    with pytest.raises(hs.Error):
        STORES.get("untouched")


def test_a_group_is_frozen_or_transferred_and_scored_in_a_zone():
    model = make_model()
    source = captured(model, {"seed": 9}, "HeadscopeCapture", keep_qkv="all", sample=0)
    zone = torch.zeros(1, 32, 48)
    zone[..., :24] = 1
    for edit in ("freeze", "transfer"):
        widgets = {"edit": edit, "store_handle": source, "zone": zone, "score": "inside"}
        _, table, best = sweep(model, targets="1:0,1", together=True, **widgets)
        assert best == "1:0-1"
        assert table.splitlines()[-1].endswith("1:2-3")
        assert float(table.splitlines()[-1].split()[1]) > 0
    with pytest.raises(hs.Error, match="needs a zone"):
        sweep(model, targets="1:0", score="outside")


@pytest.mark.parametrize("edit", ["mean", "patch"])
def test_a_patched_head_scores_as_with_the_patch_node(edit, comfy_folders):
    model = make_model()
    source = captured(model, {"seed": 9}, "HeadscopeCapture", keep_output="all")
    widgets = {"targets": "2:3", "store_handle": source}
    patched = run_node(
        "HeadscopePatch", model=model, source="mean" if edit == "mean" else "store", **widgets
    )
    plain, changed = (sample(one, 5)["samples"].unbind()[0] for one in (model, patched))
    sweep(model, edit=edit, first_seed=5, journal="trials", **widgets)
    trials = map(json.loads, (comfy_folders["output"] / "trials.jsonl").read_text().splitlines())
    [score] = [trial["scores"]["overall"] for trial in trials if trial.get("heads") == "2:3"]
    assert score == pytest.approx(float((changed - plain).abs().mean()), rel=1e-4)


def test_a_source_that_lacks_the_controls_is_refused_before_sampling():
    model = make_model()
    source = captured(model, node="HeadscopeCapture", keep_qkv="1:0")
    unusable = {"model": model, "targets": "1:0", "sampler": None}
    with pytest.raises(hs.Error, match=r"their controls, the source lacks v of 1:[123]"):
        sweep(edit="transfer", store_handle=source, **unusable)
    with pytest.raises(hs.Error, match="no step to freeze"):
        sweep(edit="freeze", source_step=2, **unusable)


def test_a_sweep_beside_guidance_windows_and_patches():
    model = others.nag(others.sage(others.stg(others.context_windows(make_model(), length=2))))
    plain = sample(model, 5)["samples"].unbind()[0]
    off = run_node("LTXQKVMultiplier", model=model, targets="2:3", vo_mult=0, apply_ca=False)
    change = float((sample(off, 5)["samples"].unbind()[0] - plain).abs().mean())
    _, table, _ = sweep(model, targets="2:3", first_seed=5)
    assert float(table.splitlines()[-1].split()[2]) == pytest.approx(change, rel=0.01)
