"""Wan 2.1 and 2.2. The text is a cross-attention, and in image-to-video so is the image."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .._base.segments import SegmentList, Segments
from .layout import Compression, Layout, comfy_grid, comfy_references, patched, texts_of
from .predictions import by_flow
from .prompts import Template
from .registry import Arguments, Family, sigma_from

_CHANNELS_OF_5B = 48
"""The 5B model's VAE halves each side once more."""
_SECOND_LATENT = slice(16, 32)


def _layouts(segments: Segments, text: Any, image_keys: int, channels: int) -> list[Layout]:
    """The text is padded with zeros, which are not masked."""
    image = {"cross_image": {"image": image_keys}} if image_keys else {}
    compression = Compression(1, 4, pixels=32 if channels == _CHANNELS_OF_5B else 16)
    fps = 24 if channels == _CHANNELS_OF_5B else 16
    return [
        Layout(segments, keys={"cross": row, **image}, compression=compression, fps=fps)
        for row in texts_of(text, text.ne(0).any(-1))
    ]


def _video_in(grid: tuple[int, int, int], control: Any) -> SegmentList:
    """VACE puts its references before the video, as frames whose second latent is zero."""
    frames, rows, columns = grid
    references = 0
    if control is not None:
        is_zero = control[_SECOND_LATENT].abs().amax((0, 2, 3)) < 1e-2
        references = int(is_zero.cumprod(0).sum()) % frames  # With no control, all are zero.
    return [
        ("reference", references * rows * columns),
        ("grid", (frames - references, rows, columns)),
    ]


def _in_diffusers(model: Any, given: Arguments) -> list[Layout]:
    grid = patched(given["hidden_states"].shape[2:], model.config.patch_size)
    text, image = given["encoder_hidden_states"], given.get("encoder_hidden_states_image")
    # A first and a last frame come as two rows.
    image_keys = 0 if image is None else image.shape[0] * image.shape[1] // len(text)
    control = given.get("control_hidden_states")
    video = _video_in(grid, None if control is None else control[0])
    return _layouts(video, text, image_keys, model.config.out_channels)


def _in_comfyui(model: Any, given: Arguments) -> list[Layout]:
    first = given.get("reference_latent") if model.ref_conv is not None else None
    later = [given.get("time_dim_concat"), *(given.get("context_latents") or ())]
    control = given.get("vace_context")
    segments = [
        *comfy_references(model, [first]),
        *_video_in(comfy_grid(model, given["x"].shape), None if control is None else control[0, 0]),
        *comfy_references(model, later),
    ]
    text, image = given["context"], given.get("clip_fea")
    image_keys = 0
    if hasattr(model.blocks[0].cross_attn, "k_img"):  # Without an image, it takes the text for one.
        image_keys = (text if image is None else image).shape[-2]
    return _layouts(segments, text, image_keys, model.out_dim)


def _template(pipeline: Any, prompt: str, images: Sequence[Any]) -> Template:
    from diffusers.pipelines.wan.pipeline_wan import prompt_clean

    return Template(pipeline.tokenizer, prompt_clean(prompt))


_DIFFUSERS = Family(
    "Wan",
    classes="diffusers.WanTransformer3DModel",
    blocks="blocks",
    attentions={"self": "attn1", "cross_image": "attn2", "cross": "attn2"},
    segments=_in_diffusers,
    denoised=by_flow,
    sigma=sigma_from("timestep", 1000),
    latent_axes="bcfhw",
    template=_template,
)

_COMFYUI = Family(
    "Wan in ComfyUI",
    classes="comfy.WanModel",
    blocks="blocks",
    attentions={"self": "self_attn", "cross_image": "cross_attn", "cross": "cross_attn"},
    segments=_in_comfyui,
    denoised=by_flow,
)

FAMILIES = [
    _DIFFUSERS,
    dataclasses.replace(
        _DIFFUSERS,
        name="Wan VACE",
        classes="diffusers.WanVACETransformer3DModel",
        blocks=("blocks", "vace_blocks"),
    ),
    _COMFYUI,
    dataclasses.replace(
        _COMFYUI,
        name="Wan VACE in ComfyUI",
        classes="comfy.VaceWanModel",
        blocks=("blocks", "vace_blocks"),
    ),
]
