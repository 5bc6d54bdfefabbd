"""The inputs that several nodes share, and their way to the library and back."""

from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from .._analysis.selection import Heads
from .._core import METRICS, Pass, indices_below
from .._figures.figure import Figure
from .._store.run import Run
from ..hosts.ltx2 import MODULE_NAMES
from ._nodes import choice, hidden, socket, text, whole

STREAMS = " ".join(one.name for one in MODULE_NAMES) + " cross_image"
MOST_HEADS = 4096
# The menu starts as the toolkit's does.
_TOOLKIT_METRICS = [
    "entropy",
    "temporal",
    "spatial",
    "sink",
    *(n for n in METRICS if "_dist_" in n),
]
_METRIC_MENU = list(dict.fromkeys([*_TOOLKIT_METRICS, "entropy_norm", "tube", *METRICS]))
PASSES = [one.name for one in Pass]
PASSES_HELP = f"all, or any of {', '.join(PASSES)}."
TARGETS_HELP = "Heads such as 24:8,12 | 32:all, or a pasted ranking."
FRAMES = socket("IMAGE", "The decoded video, to lay the maps over.")

Model = Annotated[Any, socket("MODEL", "The diffusion model.")]
NodeId = Annotated[str | None, hidden("UNIQUE_ID")]
Store = Annotated[
    str, text("", "Link Collect Run here, or type a store's name. Blank is the newest.")
]
AttnType = Annotated[str, choice("sa ca", "sa: video to video. ca: video to text.")]
Metric = Annotated[str, choice(_METRIC_MENU, "What to measure of each head.")]
MeanStep = Annotated[int, whole(-1, -1, 255, "The sampler's step, from 0. -1 is the mean of all.")]
Block = Annotated[int, whole(0, 0, 255, "The transformer block.")]
CellSize = Annotated[int, whole(16, 4, 64, "The size of a head's cell, in pixels.")]
Frames = Annotated[Tensor | None, FRAMES]
Stream = Annotated[str, choice(f"attn_type {STREAMS}", "Another stream, in place of attn_type.")]
GuidancePass = Annotated[str, choice(["default", *PASSES], "Default: the positive prompt's.")]
_STAGE_HELP = (
    "From 0; -1 is the last. A sampler call is one stage, or under context windows several."
)
Stage = Annotated[int, whole(-1, -1, 255, _STAGE_HELP)]


def in_any_model(stream: str) -> str:
    """The menus have LTX-2's names for the two streams that other models have too."""
    return {"video_self": "sa", "video_text": "ca"}.get(stream, stream)


def where(
    attn_type: str,
    step: int,
    stream: str = "attn_type",
    guidance_pass: str = "default",
    stage: int = -1,
) -> Heads:
    return {
        "stream": in_any_model(attn_type if stream == "attn_type" else stream),
        "step": None if step < 0 else step,
        "passes": None if guidance_pass == "default" else guidance_pass,
        "stage": None if stage < 0 else stage,
    }


def held(run: Run, chosen: Heads, column: str) -> list[int]:
    """The "blocks", "heads" or "steps" that a run has where a viewer looks."""
    stage = chosen.get("stage")
    contents = [one for one in run.info["contents"] if stage in (None, one["stage"])]
    stream = str(chosen["stream"])
    names = {"sa": ("video_self", "self"), "ca": ("video_text", "cross")}.get(stream, (stream,))
    contents = [one for one in contents if one["stream"] in names]
    last = [one for one in contents if one["stage"] == contents[-1]["stage"]]
    return indices_below(last[0][column], 100_000) if last else []


def among_held(selection: str, run: Run, chosen: Heads, column: str) -> str | list[int]:
    """Widgets keep lists such as 0,4,8,16 whatever was captured; a viewer shows those it has."""
    if selection.strip() in ("", "all"):
        return "all"
    numbers = held(run, chosen, column)
    return [
        one for one in indices_below(selection, max(numbers, default=0) + 1) if one in numbers
    ] or selection


def masks_in(mask: Tensor) -> list[Tensor]:
    """A MASK is one, or a batch that has one for each frame."""
    return list(mask.reshape(-1, *mask.shape[-2:]))


def image_of(figure: Figure) -> Tensor:
    """[pages, height, width, 3] from 0 to 1."""
    pages = [figure.array(page) for page in range(figure.pages)]
    height, width = np.max([page.shape[:2] for page in pages], axis=0)
    image = torch.full((len(pages), height, width, 3), 255.0)
    for target, page in zip(image, pages, strict=True):
        target[: page.shape[0], : page.shape[1]] = torch.from_numpy(page)
    return image.div_(255)
