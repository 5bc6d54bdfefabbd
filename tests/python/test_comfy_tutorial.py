"""The video maker's tutorial: its workflow file, run with stand-ins for ComfyUI's own nodes."""

import functools
import json
import re

import pytest
import torch

import headscope as hs
from comfy_host import SIGMAS, empty_latent, make_model, prompt, run_node, sample, samplers
from comfy_tiny import Vae
from headscope.comfy import NODE_CLASS_MAPPINGS
from support import ROOT

pytestmark = pytest.mark.usefixtures("comfy_folders")


def pasted(destination, source, x, y, operation):
    assert operation == "add"
    mask = destination.clone()
    mask[:, y : y + source.shape[1], x : x + source.shape[2]] += source
    return [mask]


def sampled(model, positive, negative, latent_image, seed, **_):
    return [sample(model, seed, latent=latent_image, prompts=(positive, negative))]


CORE_NODES = {
    "CheckpointLoaderSimple": lambda **_: [make_model(), None, Vae()],
    "CLIPTextEncode": lambda text, **_: [prompt(len(text))],
    "LTXAVTextEncoderLoader": lambda **_: [None],
    "LTXVAudioVAELoader": lambda **_: [None],
    "EmptyLTXVLatentVideo": lambda **_: [None],
    "LTXVEmptyLatentAudio": lambda **_: [None],
    "LTXVConcatAVLatent": lambda **_: [empty_latent()],
    "LTXVConditioning": lambda positive, negative, **_: [positive, negative],
    "SolidMask": lambda value, width, height: [torch.full((1, height, width), float(value))],
    "MaskComposite": pasted,
    "KSampler": sampled,
    "KSamplerSelect": lambda sampler_name: [samplers.sampler_object(sampler_name)],
    "BasicScheduler": lambda **_: [SIGMAS],
    "VAEDecode": lambda samples, vae: [vae.decode(samples["samples"].unbind()[0])],
    "PreviewImage": lambda images: [images],
    "PreviewAny": lambda source: [source],
}


def queue(workflow):
    """The first output of each node that has a title, by that title."""
    nodes = {node["id"]: node for node in workflow["nodes"]}
    sources = {link: (node, slot) for link, node, slot, *_ in workflow["links"]}

    @functools.cache
    def outputs(number):
        node = nodes[number]
        widgets = [one["name"] for one in node["inputs"] if "widget" in one]
        given = dict(zip(widgets, node.get("widgets_values", []), strict=False))
        for one in node["inputs"]:
            if one["link"] is not None:
                source, slot = sources[one["link"]]
                given[one["name"]] = outputs(source)[slot]
        if node["type"] not in NODE_CLASS_MAPPINGS:
            return CORE_NODES[node["type"]](**given)
        assert len(widgets) == len(node["widgets_values"])
        return run_node(node["type"], **given)

    return {node["title"]: outputs(number)[0] for number, node in nodes.items() if "title" in node}


def test_the_tutorial_s_workflow_ends_in_a_true_finding():
    workflow = json.loads((ROOT / "example_workflows/tutorial.json").read_text(encoding="utf-8"))
    shown = queue(workflow)
    print(shown["The top heads"], shown["The finding"], sep="\n")  # The page's sample output.
    assert len(hs.parse_targets(shown["The top heads"])) == 3
    header, row = (re.split(r" {2,}", line) for line in shown["The finding"].splitlines()[-2:])
    finding = dict(zip(header, row, strict=True))
    assert hs.parse_targets(finding["heads"]) == hs.parse_targets(shown["The top heads"])

    model, prompts = make_model(), (shown["Prompt"], shown["Negative prompt"])

    def zone_of(one, seed):
        return sample(one, seed, prompts=prompts)["samples"].unbind()[0][..., 1:3, 2:4]

    for column, heads in (("score", finding["heads"]), ("control", finding["controls"])):
        off = run_node("LTXQKVMultiplier", model=model, targets=heads, vo_mult=0, apply_ca=False)
        changes = [(zone_of(off, seed) - zone_of(model, seed)).abs().mean() for seed in (2, 3)]
        assert float(finding[column]) == pytest.approx(float(sum(changes)) / 2, abs=1e-4)

    page = (ROOT / "docs/tutorial-comfyui.md").read_text(encoding="utf-8")
    assert header in [line.split() for line in page.splitlines()]
    named_nodes = re.findall(r"\*\*((?:The|Who) [a-z ]+)\*\*", page)
    assert set(named_nodes) <= {title.partition(" (")[0] for title in shown}
