"""CogVideoX: text and video in one sequence. Padding is not masked, and counts as text."""

from typing import Any

from .layout import Compression, Layout, comfy_grid, patched
from .predictions import by_v_prediction, by_v_prediction_in_comfyui
from .prompts import plain
from .registry import Arguments, Family


def _fps_of(patch_frames: int | None) -> int:
    """Version 1.5 has patches in time, and twice the frames."""
    return 16 if patch_frames else 8


def _in_diffusers(model: Any, given: Arguments) -> Layout:
    config = model.config
    _, frames, _, height, width = given["hidden_states"].shape
    in_time, side = config.patch_size_t or 1, config.patch_size
    grid = patched((frames, height, width), (in_time, side, side))
    compression = Compression(1, in_time * config.temporal_compression_ratio, pixels=8 * side)
    segments = {"text": given["encoder_hidden_states"].shape[1], "grid": grid}
    return Layout(segments, compression=compression, fps=_fps_of(config.patch_size_t))


def _in_comfyui(model: Any, given: Arguments) -> Layout:
    frames = (model.patch_size_t or 1) * model.temporal_compression_ratio
    segments = {"text": given["context"].shape[1], "grid": comfy_grid(model, given["x"].shape)}
    compression = Compression(1, frames, pixels=8 * model.patch_size)
    return Layout(segments, compression=compression, fps=_fps_of(model.patch_size_t))


FAMILIES = [
    Family(
        "CogVideoX",
        classes="diffusers.CogVideoXTransformer3DModel",
        blocks="transformer_blocks",
        attentions={"self": "attn1"},
        segments=_in_diffusers,
        denoised=by_v_prediction,
        guided_batch=("uncond", "cond"),
        latent_axes="bfchw",
        template=plain,
    ),
    Family(
        "CogVideoX in ComfyUI",
        classes="comfy.CogVideoXTransformer3DModel",
        blocks="blocks",
        attentions={"self": ""},
        segments=_in_comfyui,
        denoised=by_v_prediction_in_comfyui,
    ),
]
