"""Runs nodes on the ComfyUI that COMFYUI_PATH names, or else on a stand-in."""

import os
import sys

import torch

from headscope.comfy import NODE_CLASS_MAPPINGS

COMFYUI_PATH = os.environ.get("COMFYUI_PATH")
if COMFYUI_PATH:
    sys.path.append(COMFYUI_PATH)
    from comfy.cli_args import args

    args.cpu = args.use_pytorch_cross_attention = True
    import comfy_tiny as models
else:
    import comfy_stand_in as models

    models.install()

import folder_paths  # noqa: E402
from comfy import model_management, nested_tensor, samplers  # noqa: E402
from comfy import sample as sampling  # noqa: E402
from comfy.ldm.modules import attention  # noqa: E402

__all__ = ["attention", "folder_paths", "model_management", "samplers"]

BLOCKS, HEADS = 3, 4
GRID = (3, 4, 6)
SIGMAS = torch.tensor([0.99, 0.7, 0.3, 0.0])


def make_model():
    return models.make_model(BLOCKS, HEADS)


def run_node(class_id, **given):
    """As a queue does: widgets that are not given have their defaults."""
    node = NODE_CLASS_MAPPINGS[class_id]
    required = node.INPUT_TYPES()["required"]
    defaults = {name: spec[1]["default"] for name, spec in required.items() if "default" in spec[1]}
    with torch.inference_mode():
        outputs = getattr(node(), node.FUNCTION)(**defaults | given)
    assert len(outputs) == len(node.RETURN_TYPES)
    return outputs[0] if len(outputs) == 1 else outputs


def prompt(seed, tokens=7, **more):
    text = torch.randn(1, tokens, models.TEXT_WIDTH, generator=torch.Generator().manual_seed(seed))
    return [[text, more]]


def latent_of(video, audio):
    return {"samples": nested_tensor.NestedTensor([video, audio])}


def empty_latent(grid=GRID, audio=True):
    video = torch.zeros(1, 128, *grid)
    return latent_of(video, torch.zeros(1, 8, 9, 16)) if audio else {"samples": video}


def flat(latent):
    samples = latent["samples"]
    return torch.cat([x.flatten() for x in (samples.unbind() if samples.is_nested else [samples])])


def sample(
    model, seed=0, cfg=3.0, sampler="euler", latent=None, guider=None, prompts=None, **options
):
    latent = latent or empty_latent()
    guider = (guider or samplers.CFGGuider)(model)
    guider.set_conds(*prompts or (prompt(1), prompt(2)))
    guider.set_cfg(*cfg if isinstance(cfg, tuple) else [cfg])
    noise = sampling.prepare_noise(latent["samples"], seed)
    with torch.inference_mode():
        arguments = (noise, latent["samples"], samplers.sampler_object(sampler), SIGMAS)
        return {"samples": guider.sample(*arguments, seed=seed, **options)}


def denoised_steps(model, **sampled):
    """The guided prediction of each step, as its video and any audio."""
    latent = sampled.get("latent") or empty_latent()
    samples = latent["samples"]
    shapes = [part.shape for part in (samples.unbind() if samples.is_nested else [samples])]
    steps = []

    def keep(step, denoised, *_):
        values = flat({"samples": denoised}).split([shape.numel() for shape in shapes])
        steps.append([part.view(shape) for part, shape in zip(values, shapes, strict=True)])

    sample(model, callback=keep, **sampled)
    return steps


def transformer_of(model):
    return model.get_model_object("diffusion_model")


def captured(model, sampled=None, node="LTXAttentionCaptureSetup", **widgets):
    """The handle of a run, by way of Collect Run."""
    if node == "LTXAttentionCaptureSetup":
        widgets = {"target_blocks": "all"} | widgets
    patched, _ = run_node(node, model=model, **widgets)
    return run_node("HeadscopeCollect", latent=sample(patched, **sampled or {}))[0]
