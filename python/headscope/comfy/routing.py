"""Nodes that route words to places and times, and the sound to the face that speaks."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from torch import Tensor

from .. import _core, plot
from .._core import Error
from .._steer.edits import Edit, Scale
from .._steer.routes import route_prompt
from ._inputs import TARGETS_HELP, MeanStep, Model, Stage, Store, image_of, masks_in
from ._model import idle_host
from ._nodes import node, number, socket, switch, text, whole
from ._patch import patch_of, patched
from ._stores import STORES, store_version
from ._tokenizer import ClipTokenizer, literal

Seconds = tuple[float, float]

_SYNTAX = (
    "(fox:1.5) weights words. [2-5s], [48-96f], [@left] and [2-5s @left] keep the words after them "
    "to a time or region, up to the next such marker or the line's end."
)
_BETWEEN_NAMES = "[,;|\n\uff0c\uff1b\uff5c\u3001]"  # Full-width ones too.

Region = Annotated[Tensor | None, socket("MASK", "One mask, or one for each frame of the video.")]
Speaking = Annotated[str, text("", "When that face speaks, such as 0-2, 4.5-6. Blank is never.")]
Rate = Annotated[float, number(0, 0, 240, "The frame rate. 0 takes the model's.", step=0.01)]


def _edits_of(model: Any) -> list[Edit]:
    return [edit for make in patch_of(model).edits for edit in make(None)]


def _regions_of(names: str, masks: Sequence[Tensor | None]) -> dict[str, list[Tensor]]:
    """A mask that `names` does not reach is known by its input's name."""
    given = [name.strip().removeprefix("@") for name in re.split(_BETWEEN_NAMES, names)]
    regions = {}
    for place, (name, mask) in enumerate(itertools.zip_longest(given, masks), start=1):
        if name and mask is None:
            raise Error(f"mask_names has '{name[:60]}', and nothing is linked to mask_{place}")
        if name in regions:
            raise Error(f"mask_names has '{name[:60]}' twice")
        if mask is not None:
            regions[name or f"mask_{place}"] = masks_in(mask)
    return regions


@node(
    "HeadscopeRoutePrompt",
    "Route Prompt",
    {"routed_model": "MODEL", "positive": "CONDITIONING", "plain_prompt": "STRING"},
)
def routed_prompt(
    model: Model,
    clip: Annotated[Any, socket("CLIP", "The text encoder.")],
    prompt: Annotated[str, text("", _SYNTAX, multiline=True)],
    *,
    mask_1: Region,
    mask_2: Region,
    mask_3: Region,
    mask_4: Region,
    mask_names: Annotated[
        str, text("", "Of the masks, in order: anna, ben. left, right, top and bottom need none.")
    ],
    outside: Annotated[float, number(0, 0, 1, "A phrase's weight outside its time and region.")],
    fade: Annotated[float, number(0, 0, 100, "Around each time, in its own seconds or frames.")],
    soft_masks: Annotated[bool, switch(False, "Let a mask's greys and edges count in part.")],
    fps: Rate,
    to_step: Annotated[int, whole(999, 0, 999, "The last step that is routed.")],
) -> tuple[Any, Any, str]:
    """Encodes a prompt that says how strongly, where and when its phrases act."""
    if any(edit._native.tokens for edit in _edits_of(model)):
        raise Error(
            "the model has the routes of another prompt, and all routes act on the positive one; "
            "link the model from before them, and give a negative prompt to CLIP Text Encode"
        )
    plain, routes = route_prompt(
        prompt,
        ClipTokenizer(clip, literal),
        _regions_of(mask_names, (mask_1, mask_2, mask_3, mask_4)),
        fade=fade,
        outside=outside,
        threshold=None if soft_masks else 0.5,
        fps=fps or None,
        steps=f"0-{to_step}",
    )
    conditioning = clip.encode_from_tokens_scheduled(clip.tokenize(literal(plain)))
    return patched(model, edits=lambda _: routes), conditioning, plain


def _ranges_in(typed: str) -> Iterator[str]:
    """A comma between digits is a decimal one, unless just one stands between each two ranges."""
    plain = re.sub("[\u2010-\u2015\u2212~]| to ", "-", typed)
    for part in re.split(r"[;|\n\uff0c\uff1b\u3001]|,(?!\d)|(?<=[\ds]) +(?=\d)", plain):
        has_parting_commas = part.count(",") == part.count("-") - 1
        yield from filter(str.strip, part.split(",") if has_parting_commas else [part])


def parse_seconds(name: str, typed: str) -> list[Seconds]:
    ranges = []
    for one in _ranges_in(typed):
        try:
            marker = _core.parse_marker(re.sub(r"(?<=\d)(?=\W*$)", "s", one), [])
        except Error:
            marker = None
        if marker is None or marker.seconds is None:
            raise Error(
                f"{name}: '{one.strip()[:60]}' is no range of seconds; write 0-2, 4.5-6, with a "
                "space after each comma"
            )
        ranges.append((marker.seconds[0], marker.seconds[1]))
    return sorted(ranges)


def _silences(speaking: Sequence[Seconds], fade: float) -> Iterator[tuple[Seconds, float]]:
    """The times between, each with its fade. That lies inside it, so that no word is cut short."""
    start = 0.0
    for end, following in (*speaking, (math.inf, math.inf)):
        if start < end:
            own = min(fade, (end - start) / 3)
            yield (start + own if start else 0, end - own), own
        start = max(start, following)


@node("HeadscopeSpeakers", "Speakers", {"routed_model": "MODEL"})
def speakers(
    model: Model,
    face_1: Annotated[Tensor, socket("MASK", "One mask, or one for each frame of the video.")],
    seconds_1: Speaking,
    *,
    face_2: Region,
    seconds_2: Speaking,
    face_3: Region,
    seconds_3: Speaking,
    face_4: Region,
    seconds_4: Speaking,
    fade: Annotated[float, number(0.2, 0, 5, "The seconds in which a face falls silent.")],
    silent_strength: Annotated[
        float, number(0, 0, 1, "How much a face follows the sound while it does not speak.")
    ],
    fps: Rate,
) -> Any:
    """Lets each face follow the sound only in its own seconds. For LTX-2."""
    if _core.Stream.audio_to_video not in idle_host(model).streams:
        raise Error(
            "this model has no attention from the video to the sound; Speakers is for LTX-2"
        )
    faces = (face_1, seconds_1), (face_2, seconds_2), (face_3, seconds_3), (face_4, seconds_4)
    edits: list[Edit] = []
    for place, (face, seconds) in enumerate(faces, start=1):
        speaking = parse_seconds(f"seconds_{place}", seconds)
        if face is None:
            if speaking:
                raise Error(f"seconds_{place} is given, and nothing is linked to face_{place}")
            continue
        scope: Any = {"stream": "audio_to_video", "zone": masks_in(face), "fps": fps or None}
        for silence, own_fade in _silences(speaking, fade):
            edits.append(Scale("all", vo=silent_strength, seconds=silence, fade=own_fade, **scope))
            edits[-1]._native.words = f"face_{place} is silent"
    return patched(model, edits=lambda _: edits)


def _has_place_or_time(edit: _core.Edit) -> bool:
    return edit.kind is _core.EditKind.route or any((edit.zone, edit.frames, edit.seconds))


@node("HeadscopeRoutePreview", "Preview Routes", {"image": "IMAGE"})
def preview_routes(
    model: Annotated[Any, socket("MODEL", "From Route Prompt, Speakers or both.")],
    width: Annotated[int, whole(768, 32, 8192, "Of the video, in pixels.")],
    height: Annotated[int, whole(512, 32, 8192, "Of the video, in pixels.")],
    length: Annotated[int, whole(97, 1, 4096, "Of the video, in frames.")],
    fps: Annotated[float, number(25, 1, 240, "The frame rate.", step=0.01)],
) -> Tensor:
    """Draws when and where each phrase and face will act, without sampling."""
    placed = [edit for edit in _edits_of(model) if _has_place_or_time(edit._native)]
    if not placed:
        raise Error("the model has no routes; link that of Route Prompt or Speakers")
    return image_of(plot.route_plan(placed, frames=length, size=(width, height), fps=fps))


@node(
    "HeadscopeRouteCheck", "Check Routes", {"image": "IMAGE"}, version=store_version("store_handle")
)
def check_routes(
    store_handle: Store,
    targets: Annotated[str, text("all", TARGETS_HELP, multiline=True)],
    step_idx: MeanStep,
    *,
    stage: Stage,
) -> Tensor:
    """Each phrase's share of the attention, with and without its route, from a captured run."""
    step, chosen_stage = (None if one < 0 else one for one in (step_idx, stage))
    run = STORES.get(store_handle).run()
    return image_of(plot.routes(run, targets=targets, step=step, stage=chosen_stage))
