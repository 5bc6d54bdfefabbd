"""The inputs that several nodes share, and their way to the library and back."""

from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from .._choice import Heads
from .._core import indices_below
from .._figure import Figure
from .._run import Run
from ._nodes import choice, hidden, socket, text, whole

STREAMS = "video_self video_text audio_self audio_text audio_to_video video_to_audio"
_METRICS = (
    "entropy temporal spatial sink frame_dist_mean frame_dist_std frame_dist_mean_norm "
    "frame_dist_std_norm spatial_dist_mean spatial_dist_std spatial_dist_mean_norm "
    "spatial_dist_std_norm entropy_norm tube extra"
)
TARGETS_HELP = "Heads such as 24:8,12 | 32:all, or a pasted ranking."
FRAMES = socket("IMAGE", "The decoded video, to lay the maps over.")

Model = Annotated[Any, socket("MODEL", "An LTX-2 model.")]
NodeId = Annotated[str | None, hidden("UNIQUE_ID")]
Store = Annotated[
    str, text("", "Link Collect Run here, or type a store's name. Blank is the newest.")
]
AttnType = Annotated[str, choice("sa ca", "sa: video to video. ca: video to text.")]
Metric = Annotated[str, choice(_METRICS, "What to measure of each head.")]
MeanStep = Annotated[int, whole(-1, -1, 255, "The sampler's step, from 0. -1 is the mean of all.")]
Block = Annotated[int, whole(0, 0, 47, "The transformer block.")]
CellSize = Annotated[int, whole(16, 4, 64, "The size of a head's cell, in pixels.")]
Frames = Annotated[Tensor | None, FRAMES]
Stream = Annotated[str, choice(f"attn_type {STREAMS}", "Another stream, in place of attn_type.")]
GuidancePass = Annotated[
    str, choice("default cond uncond perturbed isolated", "Default: the positive prompt's.")
]
Stage = Annotated[int, whole(-1, -1, 255, "The sampler call, from 0. -1 is the last.")]


def where(
    attn_type: str,
    step: int,
    stream: str = "attn_type",
    guidance_pass: str = "default",
    stage: int = -1,
) -> Heads:
    return {
        "stream": attn_type if stream == "attn_type" else stream,
        "step": None if step < 0 else step,
        "passes": None if guidance_pass == "default" else guidance_pass,
        "stage": None if stage < 0 else stage,
    }


def held(run: Run, chosen: Heads, column: str) -> list[int]:
    """The "blocks", "heads" or "steps" that a run has where a viewer looks."""
    stage = chosen.get("stage")
    contents = [one for one in run.info["contents"] if stage in (None, one["stage"])]
    stream = {"sa": "video_self", "ca": "video_text"}.get(str(chosen["stream"]), chosen["stream"])
    contents = [one for one in contents if one["stream"] == stream]
    last = [one for one in contents if one["stage"] == contents[-1]["stage"]]
    return indices_below(last[0][column], 100_000) if last else []


def among_held(selection: str, run: Run, chosen: Heads, column: str) -> str | list[int]:
    """Widgets keep lists such as 0,4,8,16 whatever was captured; a viewer shows those it has."""
    selection = selection.strip() or "all"
    numbers = held(run, chosen, column)
    return [
        one for one in indices_below(selection, max(numbers, default=0) + 1) if one in numbers
    ] or selection


def image_of(figure: Figure) -> Tensor:
    """[pages, height, width, 3] from 0 to 1."""
    pages = [figure.array(page) for page in range(figure.pages)]
    height, width = np.max([page.shape[:2] for page in pages], axis=0)
    image = torch.full((len(pages), height, width, 3), 255.0)
    for target, page in zip(image, pages, strict=True):
        target[: page.shape[0], : page.shape[1]] = torch.from_numpy(page)
    return image.div_(255)
