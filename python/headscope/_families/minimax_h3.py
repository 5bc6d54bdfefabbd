"""MiniMax-H3: text, keyframes or references, audio and video in one sequence."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

from .._base.segments import SegmentList
from .layout import Compression, Layout, comfy_grid
from .predictions import by_flow, by_flow_to_data
from .prompts import Template
from .registry import Arguments, Family

_COMPRESSION = Compression(1, 4, pixels=32, period=5)
_REFINER = "token_refiner.refiner_blocks"
_VIDEO_TAG, _AUDIO_TAG = 0, 2
_LABEL_FIRST = (
    "the last reference is audio, so its label, such as '<Audio 1>: ', comes before the prompt in "
    "the text; find words in the prompt with that label in front"
)
_COMFYUI_NAMES = {
    "cond": "keyframe",
    "cond_audio": "keyframe_audio",
    "ref_img": "reference",
    "ref_audio": "reference_audio",
}


def _text_of(tags: list[int]) -> SegmentList:
    """The text encoder is shown the pictures first, each after a label."""
    shown = max((place + 1 for place, tag in enumerate(tags) if tag == _VIDEO_TAG), default=0)
    return [("vision", shown), ("text", len(tags) - shown)]


def _conditions_of(tags: list[int], times: list[float], start: float) -> SegmentList:
    """References lie before the video's `start` in time, and a picture takes 1 of it."""
    segments: SegmentList = []
    last_time = math.nan
    for (tag, time), run in itertools.groupby(zip(tags, times, strict=True)):
        if tag == _AUDIO_TAG:
            name = "reference_audio" if time < start else "audio"
        else:
            name = "reference" if time < start else "keyframe"
        tokens: Any = len(list(run))
        follows_picture = name == "reference" and math.isclose(time - last_time, 1)
        if segments and segments[-1][0] == name and not follows_picture:
            tokens += segments.pop()[1]
        segments.append((name, tokens))
        last_time = time
    return segments


def _in_diffusers(model: Any, given: Arguments) -> Layout:
    """The video comes last, after its audio."""
    first = int(given["audio_indices"].max()) + 1
    tokens = len(given["text_indices"])
    positions = given["position_ids"].cpu()
    frames, rows, columns = (len(axis.unique()) for axis in positions[first:].unbind(1))
    tags, times = given["token_tags"][:first].tolist(), positions[: first + 1, 0].tolist()
    text = _text_of(tags[:tokens])
    conditions = _conditions_of(tags[tokens:], times[tokens:first], times[first])
    segments = [*text, *conditions, ("grid", (frames, rows, columns))]
    return _layout(segments, {_REFINER: text}, conditions)


def _layout(
    segments: SegmentList, refiners: dict[str, SegmentList], conditions: SegmentList
) -> Layout:
    names = [name for name, _ in conditions]
    caution = _LABEL_FIRST if names[-2:] == ["reference_audio", "audio"] else ""
    return Layout(
        segments, {}, refiners, _COMPRESSION, caution, fps=24, audio_rate=40, audio_channels=2
    )


def _in_comfyui(model: Any, given: Arguments) -> Layout:
    (video, audio), payload = given["x"], given.get("minimax_payload") or {}
    tokens = given["context"].shape[1]
    frames, rows, columns = comfy_grid(model, video.shape)
    sizes = tokens, frames, 2 * rows, 2 * columns, audio.shape[-1]
    packed = payload.get("layout")
    if packed is None or packed.signature != sizes:  # As in a context window.
        make = sys.modules["comfy.ldm.minimax.model"].PackedLayout
        packed = make(*sizes, keyframes=payload.get("keyframes"), refs=payload.get("refs"))
    tags = payload.get("text_token_tags")
    text = [("text", tokens)] if tags is None else _text_of(tags.flatten().tolist())
    conditions: SegmentList = [
        (_COMFYUI_NAMES.get(kind, kind), end - start) for start, end, kind in packed.segments[1:-1]
    ]
    segments = [*text, *conditions, ("grid", (frames, rows, columns))]
    return _layout(segments, {"token_refiner.blocks": text}, conditions)


def _sigma(given: Arguments) -> float:
    """Time runs from 0 to 1, and the audio and the conditions have their own."""
    return 1 - float(given["timestep"][given["timestep_indices"][-1]])


def _template(pipeline: Any, prompt: str, images: Sequence[Any]) -> Template:
    return Template(pipeline.tokenizer, prompt, adds_special_tokens=False)


FAMILIES = [
    Family(
        "MiniMax-H3",
        classes="diffusers.MiniMaxH3Transformer3DModel",
        blocks=(_REFINER, "transformer_blocks"),
        attentions={"self": "attn"},
        segments=_in_diffusers,
        denoised=by_flow_to_data,
        text_refiners=_REFINER,
        sigma=_sigma,
        latent_axes="bcfhw",
        template=_template,
    ),
    Family(
        "MiniMax-H3 in ComfyUI",
        classes="comfy.MiniMaxH3Model",
        blocks=("token_refiner.blocks", "blocks"),
        attentions={"self": "attn"},
        segments=_in_comfyui,
        denoised=by_flow,
        text_refiners="token_refiner.blocks",
    ),
]
