"""Z-Image: the image and the text in one sequence, after a refiner of each."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from .._base.segments import SegmentList
from .layout import Compression, Layout, NoGridError, comfy_grid, patched
from .predictions import by_flow, by_flow_to_data
from .prompts import Template, qwen3_chat
from .registry import Arguments, Family, sigma_from

_GROUP = 32
"""A learned token fills the image and the text up to a multiple of this. It is not masked."""


def _in_diffusers(model: Any, given: Arguments) -> list[Layout]:
    if isinstance(given["x"][0], list):
        raise NoGridError("no grid is found for Z-Image's omni mode; give segments=")
    side = given.get("patch_size", 2)
    grids = {patched(x.shape[1:], (given.get("f_patch_size", 1), side, side)) for x in given["x"]}
    if len(grids) > 1:
        raise NoGridError("the images of the batch differ in size, so they have no one grid")
    [grid] = grids
    image: SegmentList = [("grid", grid), ("padding", -math.prod(grid) % _GROUP)]
    lengths = [len(text) for text in given["cap_feats"]]
    longest = max(lengths) + -max(lengths) % _GROUP
    layouts = []
    for length in lengths:
        text: SegmentList = [("text", length), ("padding", longest - length)]
        refiners = {"noise_refiner": image, "context_refiner": text}
        compression = Compression(1, 1, pixels=8 * side)
        layouts.append(Layout([*image, *text], refiners=refiners, compression=compression))
    return layouts


def _in_comfyui(model: Any, given: Arguments) -> Layout:
    """Here the text comes first. The class also serves Lumina 2, which has no groups."""
    if given.get("ref_latents") or given.get("ref_contexts"):
        raise NoGridError("no grid is found for Z-Image's omni mode")
    group = model.pad_tokens_multiple or 1
    grid, length = comfy_grid(model, given["x"].shape), given["context"].shape[1]
    image: SegmentList = [("grid", grid), ("padding", -math.prod(grid) % group)]
    text: SegmentList = [("text", length), ("padding", -length % group)]
    refiners = {"noise_refiner": image, "context_refiner": text}
    return Layout([*text, *image], {}, refiners, Compression(1, 1, pixels=8 * model.patch_size))


def _template(pipeline: Any, prompt: str, images: Sequence[Any]) -> Template:
    return qwen3_chat(pipeline.tokenizer, prompt, thinks=True)


_DIFFUSERS = Family(
    "Z-Image",
    classes="diffusers.ZImageTransformer2DModel",
    blocks=("noise_refiner", "context_refiner", "siglip_refiner", "layers"),
    attentions={"self": "attention"},
    segments=_in_diffusers,
    denoised=by_flow_to_data,
    refiners=("noise_refiner", "siglip_refiner"),
    text_refiners="context_refiner",
    sigma=sigma_from("t", noisiest=0, cleanest=1),
    guided_batch=("cond", "uncond"),
    latent_axes="bchw",
    template=_template,
)

FAMILIES = [
    _DIFFUSERS,
    dataclasses.replace(
        _DIFFUSERS,
        name="Z-Image in ComfyUI",
        classes="comfy.NextDiT",
        segments=_in_comfyui,
        denoised=by_flow,
    ),
]
