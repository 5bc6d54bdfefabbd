"""The nodes Attribute Heads and Patch Heads."""

import pytest
import torch

import comfy_families as families
import headscope as hs
from comfy_host import (
    SIGMAS,
    captured,
    denoised_steps,
    empty_latent,
    flat,
    make_model,
    prompt,
    run_node,
    sample,
    samplers,
)
from headscope._attribution.objective import Objective
from headscope.comfy import attribution
from support import assert_close
from test_attribution import cubes

pytestmark = pytest.mark.usefixtures("comfy_folders")
[H3] = [case for case in families.CASES if case.name == "MiniMax-H3"]


def attribute(model, latent=None, prompts=None, **widgets):
    positive, negative = prompts or (prompt(1), prompt(2))
    given = {"positive": positive, "negative": negative, "latent": latent or empty_latent()}
    given |= {"sampler": samplers.sampler_object("euler"), "sigmas": SIGMAS, "seeds": 1}
    return run_node("HeadscopeAttribute", model=model, **given | widgets)


@pytest.mark.parametrize(
    "case",
    [None, *(case for case in families.CASES if case is not H3)],
    ids=lambda case: case.name if case else "LTX-2",
)
def test_gradients_in_inference_mode_equal_finite_differences(case, monkeypatch):
    """The node has only named scores, so one with a sign takes their place."""
    with torch.inference_mode():
        model = case.model() if case else make_model()
    sampled, rankings = case.sampled() if case else {}, []
    monkeypatch.setattr(attribution, "Objective", lambda _, *rest: Objective(cubes, *rest))
    monkeypatch.setattr(attribution, "image_of", rankings.append)
    _, table, best = attribute(model, steps="0", top_k=2, **sampled)
    first_block = min(int(line.split()[0]) for line in table.splitlines()[3:])

    def mean_of_first_step(head, factor):
        widgets = {"targets": "{}:{}".format(*head), "apply_ca": False, "vo_mult": factor}
        edited = run_node("LTXQKVMultiplier", model=model, **widgets)
        return cubes(denoised_steps(edited, cfg=1.0, **sampled)[0][0].double())

    heads = hs.parse_targets(best)
    found = torch.tensor([rankings[0].values[block - first_block, head] for block, head in heads])
    slopes = torch.stack(
        [(mean_of_first_step(one, 0.98) - mean_of_first_step(one, 1.02)) / 0.04 for one in heads]
    )
    assert_close(found / slopes.abs().max(), slopes / slopes.abs().max(), 1e-3)


def test_a_kernel_without_a_gradient_is_named():
    with pytest.raises(hs.Error, match=r"has no gradient.*comfy_kitchen"):
        attribute(H3.model(), **H3.sampled())


@pytest.mark.parametrize("score", ["motion", "inside"])
def test_the_best_targets_are_the_tables_first(score):
    zone = torch.zeros(1, 64, 96)
    zone[..., :32] = 1
    model = make_model()
    plain = flat(sample(model))
    heatmap, table, best = attribute(model, score=score, zone=zone, top_k=3, probes=1)
    assert heatmap.std() > 0.1
    assert best.split() == [",".join(line.split()[:2]) for line in table.splitlines()[3:6]]
    assert torch.equal(flat(sample(model)), plain)


def test_patch_heads_takes_a_runs_outputs_or_their_mean():
    model = make_model()
    handle = captured(model, {"seed": 1}, "HeadscopeCapture", keep_output="1:2")
    widgets = {"model": model, "targets": "1:2", "store_handle": handle}
    runs = {
        source: captured(
            run_node("HeadscopePatch", source=source, **widgets),
            None,
            "HeadscopeCapture",
            keep_output="1:2",
        ).run()
        for source in ("store", "mean")
    }
    assert (runs["store"].output(1, 2, step=1) == handle.run().output(1, 2, step=1)).all()
    mean = runs["mean"].output(1, 2, step=1)
    assert (mean == mean[0]).all()
