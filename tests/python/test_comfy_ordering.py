"""Names of stores become links, and cached nodes notice when a store has changed."""

from types import SimpleNamespace

import pytest

import headscope as hs
from comfy_host import captured, make_model, run_node, sample
from headscope.comfy import NODE_CLASS_MAPPINGS
from headscope.comfy._ordering import link_stores

CLASSES = NODE_CLASS_MAPPINGS | {"KSampler": SimpleNamespace(RETURN_TYPES=("LATENT",))}

pytestmark = pytest.mark.usefixtures("comfy_folders")


def linked(**nodes):
    prompt = {
        name: {"class_type": class_type, "inputs": inputs}
        for name, (class_type, inputs) in nodes.items()
    }
    link_stores(prompt, CLASSES)
    return {name: node["inputs"] for name, node in prompt.items()}


@pytest.mark.parametrize("handle", ["", "mine", ["setup", 1]])
def test_a_reader_waits_for_the_last_sampler_of_its_capture(handle):
    inputs = linked(
        setup=("LTXAttentionCaptureSetup", {"store_name": "mine"}),
        second=("KSampler", {"model": ["setup", 0], "latent_image": ["first", 0]}),
        first=("KSampler", {"model": ["setup", 0]}),
        dump=("LTXStoreDump", {"handle": handle}),
        other=("LTXAttentionGridViz", {"store_handle": "earlier"}),
    )
    assert inputs[inputs["dump"]["handle"][0]] == {"latent": ["second", 0], "store_name": "mine"}
    assert inputs["other"] == {"store_handle": "earlier"}


def test_an_edit_takes_a_load_and_never_its_own_sampler():
    nodes = {
        "setup": ("LTXAttentionCaptureSetup", {}),
        "freeze": ("LTXAttentionHeadFreeze", {"model": ["setup", 0], "store_handle": ""}),
        "sampler": ("KSampler", {"model": ["freeze", 0]}),
    }
    assert linked(**nodes)["freeze"]["store_handle"] == ""
    assert linked(**nodes, load=("LTXStoreLoad", {}))["freeze"]["store_handle"] == ["load", 1]


def test_a_load_runs_again_only_once_its_store_has_lost_the_run():
    model, version = make_model(), NODE_CLASS_MAPPINGS["LTXStoreLoad"].IS_CHANGED
    run_node("LTXStoreDump", output_path="a", handle=captured(model))
    widgets = {"input_path": "a", "handle": "mine"}
    before = version(**widgets)
    run_node("LTXStoreLoad", **widgets)
    assert version(**widgets) == before
    captured(model, store_name="mine")
    assert version(**widgets) != before


@pytest.mark.parametrize(
    ("class_id", "widgets"),
    [("HeadscopePatch", {"source": "mean"}), ("HeadscopeSweep", {"edit": "mean"})],
)
def test_a_mean_depends_on_no_store(class_id, widgets):
    widgets = widgets | {"store_handle": ""}
    assert linked(edit=(class_id, dict(widgets)), load=("LTXStoreLoad", {}))["edit"] == widgets
    version = NODE_CLASS_MAPPINGS[class_id].IS_CHANGED
    before = version(**widgets)
    captured(make_model())
    assert version(**widgets) == before


def test_a_blank_source_is_not_replaced_by_the_steered_run():
    model, version = make_model(), NODE_CLASS_MAPPINGS["LTXAttentionHeadFreeze"].IS_CHANGED
    captured(model, store_mode="full_fp16", store_name="mine")
    before = version(store_handle="")
    steps = {"freeze_from_step": 1, "freeze_step_source": 0}
    frozen = run_node("LTXAttentionHeadFreeze", model=model, targets="1:1", **steps)
    captured(frozen, store_name="mine")
    assert version(store_handle="") == before


def test_errors_name_the_widgets_of_setup_capture():
    model = make_model()
    with pytest.raises(hs.Error, match=r"nothing was recorded.*capture_steps"):
        captured(model, capture_steps="9")
    freeze = {"targets": "1:1", "freeze_step_source": 0, "store_handle": captured(model)}
    with pytest.raises(hs.Error, match="store_mode full_fp16"):
        sample(run_node("LTXAttentionHeadFreeze", model=model, **freeze))


RANKING = "Heads for the face\nblock,head,ratio\n" + 20 * "1,2,1.2345\n2,3,1.2345\n0,1,1.2345\n"


@pytest.mark.parametrize(
    ("kept", "node", "widgets", "cause"),
    [
        (None, "LTXAttentionHeadFreeze", {}, "needs a source run, and no run has been captured"),
        (None, "LTXQKVTransfer", {"handle": RANKING}, "'Heads for the face...' is empty"),
        ({}, "LTXAttentionHeadFreeze", {"freeze_step_source": 0}, "lacks q and k of 1:2"),
        ({"keep_qk": "all"}, "LTXAttentionHeadFreeze", {}, "lacks q and k of 1:2 at step 3"),
        ({"keep_qk": "all"}, "LTXQKVTransfer", {}, "lacks v of 1:2"),
        ({"keep_qkv": "1:2"}, "LTXQKVTransfer", {"same_step": True}, "lacks v of 2:3"),
        ({"keep_qkv": "all", "streams": "ca"}, "LTXQKVTransfer", {}, "video_self it holds none"),
    ],
)
def test_an_edit_that_lacks_its_source_fails_at_its_own_node(kept, node, widgets, cause):
    model = make_model()
    if kept is not None:
        captured(model, node="HeadscopeCapture", **kept)
    with pytest.raises(hs.Error, match=cause) as caught:
        run_node(node, model=model, targets=RANKING, **widgets)
    assert len(str(caught.value)) < 320
    assert "1.2345" not in str(caught.value)


def test_a_pasted_ranking_is_described_by_its_first_heads():
    steered = run_node("HeadscopeSkip", model=make_model(), targets=RANKING)
    [description] = captured(steered).run().info["edits"]
    assert description.startswith("skip 1:2 | 2:3 | 0:1 |")
    assert len(description) < 120


@pytest.mark.parametrize("class_id", ["LTXStoreDump", "HeadscopeReport", "HeadscopeSaveRecipe"])
def test_a_writer_is_never_taken_from_the_cache(class_id):
    version = NODE_CLASS_MAPPINGS[class_id].IS_CHANGED
    assert (class_id, version()) != (class_id, version())  # ComfyUI's keys are tuples.
