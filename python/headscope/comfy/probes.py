"""Nodes that ask one question of a run: about a word, a point or a region."""

import re
from typing import Annotated, Any

from torch import Tensor

from .. import plot
from .._analysis.probes import Maps, point_probe, region_probe, word_maps
from .._analysis.words import word_tokens
from .._base.options import index_text
from .._core import Error
from ._inputs import (
    FRAMES,
    STREAMS,
    TARGETS_HELP,
    Frames,
    MeanStep,
    Stage,
    Store,
    image_of,
    masks_in,
    where,
)
from ._nodes import choice, node, number, socket, switch, text, whole
from ._stores import STORES, store_version
from ._tokenizer import ClipTokenizer

_VERSION = store_version("store_handle")
_BETWEEN_WORDS = "[,;|\n\uff0c\uff1b\uff5c\u3001\uff64]"  # Full-width ones too.
_OUTPUTS = {"image": "IMAGE", "peaks": "STRING"}

Heads = Annotated[str, text("all", TARGETS_HELP, multiline=True)]
FrameMode = Annotated[
    str, text("all", "all, mean, max, sequence (an image each), or frames such as 3,7.")
]
MeanHeads = Annotated[bool, switch(True, "Show the mean of the heads, and not each.")]


def parse_words(words: str) -> dict[str, str]:
    """From "fox=2 | snow=5-6"."""
    parsed: dict[str, str] = {}
    for entry in filter(str.strip, re.split(r"[|;\n\uff5c\uff1b]", words)):
        *_, word, tokens = ["", *re.split(r"[=\uff1d](?=[^=\uff1d]*$)", entry)]
        if not re.search(r"\d", tokens) or re.search(r"[A-Za-z]", tokens):
            raise Error(
                f"cannot read the word '{entry.strip()[:60]}'; write fox=2 | snow=5-6, or link "
                "Find Words"
            )
        name = word.strip() or entry.strip()
        parsed[name] = f"{parsed[name]},{tokens}" if name in parsed else tokens.strip()
    return parsed


@node("HeadscopeFindWords", "Find Words", {"words": "STRING"})
def find_words(
    clip: Annotated[Any, socket("CLIP", "The text encoder.")],
    prompt: Annotated[str, text("", "The positive prompt.", multiline=True)],
    words: Annotated[str, text("", "Words or phrases of it, split by commas. Blank is all.")],
) -> str:
    """The text tokens of a prompt's words, for Capture and Word Maps."""
    wanted = [word.strip() for word in re.split(_BETWEEN_WORDS, words) if word.strip()]
    found = word_tokens(prompt, ClipTokenizer(clip), wanted or None)
    return " | ".join(f"{word}={index_text('tokens', tokens)}" for word, tokens in found.items())


def _shown(maps: Maps, frame_mode: str, frames: Tensor | None) -> tuple[Tensor, str]:
    return image_of(maps.plot(frame_mode=frame_mode.strip() or "all", frames=frames)), str(maps)


@node("HeadscopeWordMaps", "Word Maps", _OUTPUTS, version=_VERSION)
def words_in_video(
    store_handle: Store,
    words: Annotated[str, text("", "fox=2 | snow=5-6, from Find Words. Blank is those captured.")],
    targets: Heads,
    step_idx: MeanStep,
    mean_heads: MeanHeads,
    frame_mode: FrameMode,
    *,
    stage: Stage,
    frames: Frames,
) -> tuple[Tensor, str]:
    """Where in the video each word is attended."""
    chosen = where("ca", step_idx, stage=stage) | {"targets": targets}
    run = STORES.get(store_handle).run()
    maps = word_maps(run, parse_words(words) or None, per_head=not mean_heads, **chosen)
    return _shown(maps, frame_mode, frames)


@node("HeadscopePointProbe", "Point Probe", _OUTPUTS, version=_VERSION)
def point(
    store_handle: Store,
    frame: Annotated[int, whole(0, 0, 1023, "The latent frame.")],
    row: Annotated[
        int, whole(0, 0, 1023, "In tokens, which have 32 pixels in LTX-2 and 16 in Wan.")
    ],
    column: Annotated[
        int, whole(0, 0, 1023, "In tokens, which have 32 pixels in LTX-2 and 16 in Wan.")
    ],
    targets: Heads,
    stream: Annotated[str, choice("video_self video_text audio_to_video", "Which attention.")],
    step_idx: MeanStep,
    mean_heads: MeanHeads,
    frame_mode: FrameMode,
    *,
    stage: Stage,
    frames: Frames,
) -> tuple[Tensor, str]:
    """What one token of the video looks at, in heads whose q and k were kept."""
    chosen = where(stream, step_idx, stage=stage) | {"targets": targets}
    maps = point_probe(
        STORES.get(store_handle).run(), (frame, row, column), mean_heads=mean_heads, **chosen
    )
    return _shown(maps, frame_mode, frames if stream == "video_self" else None)


@node("HeadscopeRegionProbe", "Region Listens To", _OUTPUTS, version=_VERSION)
def region(
    store_handle: Store,
    mask: Annotated[Tensor, socket("MASK", "One mask, or one for each frame of the video.")],
    targets: Heads,
    step_idx: MeanStep,
    mean_heads: MeanHeads,
    *,
    stage: Stage,
) -> tuple[Tensor, str]:
    """The audio moments that a part of the video attends to, from kept audio_to_video heads."""
    chosen = where("audio_to_video", step_idx, stage=stage) | {"targets": targets}
    masks = masks_in(mask)
    return _shown(
        region_probe(STORES.get(store_handle).run(), masks, mean_heads=mean_heads, **chosen),
        "all",
        None,
    )


@node("HeadscopeOverlay", "Overlay on Video", {"image": "IMAGE"}, version=_VERSION)
def overlay(
    store_handle: Store,
    frames: Annotated[Tensor, FRAMES],
    targets: Annotated[str, text("24:8", TARGETS_HELP, multiline=True)],
    view: Annotated[str, choice("key_map query_map", "What is looked at, or who looks sharply.")],
    stream: Annotated[str, choice(STREAMS, "The map must lie on the video.")],
    step_idx: MeanStep,
    frame_mode: Annotated[
        str, text("sequence", "sequence (an image for each latent frame), all, mean, or 3,7.")
    ],
    opacity: Annotated[float, number(0.6, 0, 1, "Of the map over the video.")],
    *,
    stage: Stage,
) -> Tensor:
    """Lays heads' maps over the decoded video."""
    draw = plot.key_map if view == "key_map" else plot.query_map
    chosen = where(stream, step_idx, stage=stage) | {"targets": targets}
    run = STORES.get(store_handle).run()
    return image_of(draw(run, frames=frames, frame_mode=frame_mode, opacity=opacity, **chosen))
