"""The example workflows, as ComfyUI's front end reads them and its server runs them."""

import copy
import io
import json
import os
import re

import numpy as np
import pytest
from PIL import Image

import headscope as hs
from comfy_server import open_front_end, serving
from headscope.comfy import NODE_CLASS_MAPPINGS
from support import ROOT

COMFYUI_PATH = os.environ.get("COMFYUI_PATH")
pytestmark = pytest.mark.skipif(not COMFYUI_PATH, reason="COMFYUI_PATH names no real ComfyUI")

SMALLER = {
    "EmptyLTXVLatentVideo": {"width": 192, "height": 128, "length": 17},
    "LTXVEmptyLatentAudio": {"frames_number": 9},
    "EmptyHunyuanLatentVideo": {"width": 96, "height": 64, "length": 9},
    "KSampler": {"steps": 5},
}
TINY_OUTPUTS = {
    "CheckpointLoaderSimple": (0, 1, 2),
    "LTXAVTextEncoderLoader": (1,),
    "LTXVAudioVAELoader": (2,),
    "UNETLoader": (3,),
    "CLIPLoader": (1,),
    "VAELoader": (4,),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(COMFYUI_PATH, tmp_path_factory.mktemp("comfyui")) as running:
        yield running


@pytest.fixture(scope="module")
def page(browser, server):
    return open_front_end(browser, server)


def made_tiny(prompt):
    loaders = {
        number: TINY_OUTPUTS[node["class_type"]]
        for number, node in prompt.items()
        if node["class_type"] in TINY_OUTPUTS
    }
    for node in prompt.values():
        node["inputs"] |= SMALLER.get(node["class_type"], {})
        for name, value in node["inputs"].items():
            if isinstance(value, list) and value[0] in loaders:
                node["inputs"][name] = ["tiny", loaders[value[0]][value[1]]]
    rest = {number: node for number, node in prompt.items() if number not in loaders}
    return rest | {"tiny": {"class_type": "TinyLoader", "inputs": {}, "_meta": {"title": "Tiny"}}}


def example(page, name, bypassed=None):
    workflow = json.loads((ROOT / f"example_workflows/{name}.json").read_text(encoding="utf-8"))
    for node in workflow["nodes"]:
        if node["type"] == bypassed:
            node["mode"] = 4
    page.evaluate("workflow => app.loadGraphData(workflow)", workflow)
    return made_tiny(page.evaluate("async () => (await app.graphToPrompt()).output"))


def find(prompt, class_type):
    return next((key, node) for key, node in prompt.items() if node["class_type"] == class_type)


def shown(server, prompt):
    """The first picture or the text of each preview, by its title."""
    results = {}
    for number, output in server.queue(prompt).items():
        title = prompt[number]["_meta"]["title"]
        if "images" in output:
            data = server.get("view", **output["images"][0])
            results[title] = np.asarray(Image.open(io.BytesIO(data)))
        else:
            results[title] = output["text"][0]
    return results


def test_profile(server, page):
    results = shown(server, example(page, "profile"))
    assert "grid 3x4x6" in results["The run"]
    assert re.search(r"0 +uncond +0-4 +CFG", results["The run"])
    for title in ("Temporal share by head", "Where block 24 looks"):
        assert len(np.unique(results[title].reshape(-1, 3), axis=0)) > 100
    assert (server.folder / "output/headscope_report.html").stat().st_size > 100_000


def test_the_tutorial_ends_in_a_finding(server, page):
    prompt = example(page, "tutorial")
    find(prompt, "BasicScheduler")[1]["inputs"]["steps"] = 2
    results = shown(server, prompt)
    assert len(hs.parse_targets(results["The top heads"])) == 3
    assert "controls" in results["The finding"]


def test_wan_has_a_stage_for_each_expert(server, page):
    results = shown(server, example(page, "wan"))
    assert results["The run"].count("grid 3x4x6") == 2
    high, low = (results[f"Temporal share, {name} noise"] for name in ("high", "low"))
    assert not np.array_equal(high, low)
    assert results["Where block 24 looks"].std() > 10


def test_zone_to_freeze_and_a_bypass_leaves_nothing_behind(server, page):
    results = shown(server, example(page, "zone_to_freeze"))
    assert not np.array_equal(results["Plain"], results["Frozen"])
    assert "ratio" in results["The top heads"]
    after = shown(server, example(page, "zone_to_freeze", bypassed="LTXAttentionHeadFreeze"))
    assert np.array_equal(after["Frozen"], results["Plain"])


def test_transfer(server, page):
    steered = shown(server, example(page, "transfer"))
    plain = shown(server, example(page, "transfer", bypassed="LTXQKVTransfer"))
    assert not np.array_equal(steered["B"], plain["B"])


def test_compare(server, page):
    results = shown(server, example(page, "compare"))
    assert "temporal" in results["The largest changes"]
    assert "control" in results["Candidates and controls"].lower()
    assert results["Temporal share, A less B"].std() > 10


@pytest.mark.parametrize("use", ["weights", "times", "regions", "speakers"])
def test_each_use_of_routes(server, page, use):
    prompt = example(page, f"route_{use}")
    if use == "times":  # The tiny video lasts 0.68 seconds.
        inputs = find(prompt, "HeadscopeRoutePrompt")[1]["inputs"]
        inputs["prompt"] = inputs["prompt"].replace("2s", "0.4s")
    routed = shown(server, prompt)
    assert all(picture.std() > 10 for picture in routed.values())
    if use == "speakers":
        find(prompt, "HeadscopeSpeakers")[1]["inputs"]["silent_strength"] = 1
    else:
        inputs = find(prompt, "HeadscopeRoutePrompt")[1]["inputs"]
        inputs |= {"outside": 1, "prompt": re.sub(r":[\d.]+", ":1", inputs["prompt"])}
    assert not np.array_equal(shown(server, prompt)["Video"], routed["Video"])


def test_seeds_1_2_1_show_the_first_run_again(server, page):
    prompt = example(page, "profile")
    pictures = []
    for seed in (1, 2, 1):
        find(prompt, "KSampler")[1]["inputs"]["seed"] = seed
        pictures.append(shown(server, prompt)["Temporal share by head"])
    assert not np.array_equal(pictures[0], pictures[1])
    assert np.array_equal(pictures[0], pictures[2])


def test_two_samplers_in_a_queue_are_two_stages(server, page):
    prompt = example(page, "profile")
    first, sampler = find(prompt, "KSampler")
    sampler["inputs"]["seed"] = 3
    prompt["second"] = copy.deepcopy(sampler)
    prompt["second"]["inputs"] |= {"latent_image": [first, 0], "steps": 2, "denoise": 0.4}
    find(prompt, "HeadscopeCollect")[1]["inputs"]["latent"] = ["second", 0]
    summary = shown(server, prompt)["The run"]
    assert re.search(r"0 +uncond +0-4 +CFG", summary)
    assert re.search(r"1 +uncond +0-1 +CFG", summary)


def new_node(class_type, **inputs):
    required = NODE_CLASS_MAPPINGS[class_type].INPUT_TYPES()["required"]
    defaults = {name: spec[1]["default"] for name, spec in required.items() if "default" in spec[1]}
    return {"class_type": class_type, "inputs": defaults | inputs, "_meta": {"title": class_type}}


def test_the_toolkit_s_wiring_reads_and_saves_the_run_of_its_own_queue(server, page):
    prompt = example(page, "profile")
    prompt["dump"] = new_node(
        "LTXStoreDump", output_path="x", handle=[find(prompt, "LTXAttentionCaptureSetup")[0], 1]
    )
    find(prompt, "LTXAttentionMetricsViz")[1]["inputs"]["store_handle"] = ""
    pictures, dumps = [], []
    for seed in (11, 12, 11):
        find(prompt, "KSampler")[1]["inputs"]["seed"] = seed
        pictures.append(shown(server, prompt)["Temporal share by head"])
        dumps.append(hs.load(server.folder / "output/x.safetensors").key_map(3, 5))
    assert np.allclose(dumps[0], dumps[2], atol=1e-6)
    assert not np.allclose(dumps[0], dumps[1], atol=1e-4)
    assert np.array_equal(pictures[0], pictures[2])
    assert not np.array_equal(pictures[0], pictures[1])


def test_a_transfer_follows_the_file_that_is_loaded_under_its_typed_name(server, page):
    prompt = example(page, "transfer")
    for seed in (21, 22):
        find(prompt, "KSampler")[1]["inputs"]["seed"] = seed
        server.queue(prompt | {"dump": new_node("LTXStoreDump", output_path=str(seed))})
    find(prompt, "LTXQKVTransfer")[1]["inputs"]["handle"] = "source"
    videos = []
    for name in ("21", "22", "21"):
        prompt["load"] = new_node("LTXStoreLoad", input_path=name, handle="source")
        videos.append(shown(server, prompt)["B"])
    assert np.array_equal(videos[0], videos[2])
    assert not np.array_equal(videos[0], videos[1])
