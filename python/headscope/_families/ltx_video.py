"""LTX-Video, the model before LTX-2. The text is a cross-attention."""

import itertools
from typing import Any

from .._base.segments import SegmentList
from .layout import Layout, texts_of
from .predictions import by_flow
from .prompts import plain
from .registry import Arguments, Family, sigma_from


def _from_positions(positions: Any) -> SegmentList:
    """Time turns back between the video and any keyframes, and the video is the longest stretch."""
    tokens = positions.shape[1]
    turns = (positions[0].diff().lt(0).nonzero().flatten() + 1).tolist()
    stretches = itertools.pairwise([0, *turns, tokens])
    first, end = max(stretches, key=lambda stretch: (stretch[1] - stretch[0], stretch[0]))
    frames, rows, columns = (len(axis.unique()) for axis in positions[:, first:end])
    return [("keyframe", first), ("grid", (frames, rows, columns)), ("keyframe", tokens - end)]


def _in_diffusers(model: Any, given: Arguments) -> list[Layout]:
    if (positions := given.get("video_coords")) is not None:
        segments = _from_positions(positions[0].cpu())
    else:
        segments = [("grid", (given["num_frames"], given["height"], given["width"]))]
    mask = given["encoder_attention_mask"]
    if mask is not None and mask.ndim != 2:  # It is a bias already.
        mask = mask > -1
    texts = texts_of(given["encoder_hidden_states"], mask)
    return [Layout(segments, keys={"cross": text}) for text in texts]


FAMILIES = [
    Family(
        "LTX-Video",
        classes="diffusers.LTXVideoTransformer3DModel",
        blocks="transformer_blocks",
        attentions={"self": "attn1", "cross": "attn2"},
        segments=_in_diffusers,
        denoised=by_flow,
        sigma=sigma_from("timestep", 1000),
        guided_batch=("uncond", "cond"),
        template=plain,
    ),
]
