"""Where and when an edit applies, from the options that all edits share."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from .._base.options import Indices, Names, index_text, names_text, real_number
from .._core import Error
from .._images.clips import Mask, zone_mask_of

Range: TypeAlias = tuple[float, float | None]


def scope_fields(
    stream: Names | None,
    steps: Indices | None,
    stages: Indices | None,
    passes: Names | None,
    rows: Indices | None,
    zone: Mask | None,
    threshold: float | None,
    invert: bool | None,
    frame_size: Sequence[int] | None,
) -> dict[str, object]:
    """Where an edit applies. None leaves an option at the core's default."""
    threshold = 0.5 if threshold is None else threshold
    if zone is None and (threshold != 0.5 or invert or frame_size is not None):
        raise Error("threshold=, invert= and frame_size= belong to a zone; give zone= too")
    mask = None if zone is None else zone_mask_of(zone, threshold, bool(invert), True, frame_size)
    return {
        "stream": None if stream is None else names_text("stream", stream),
        "steps": None if steps is None else index_text("steps", steps),
        "stages": None if stages is None else index_text("stages", stages),
        "passes": None if passes is None else names_text("passes", passes),
        "rows": None if rows is None else index_text("rows", rows),
        "zone": mask,
    }


def _range_of(name: str, given: Range | None) -> tuple[float, float] | None:
    if given is None:
        return None
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise Error(f"{name}={given!r} is no pair of a start and an end, such as (2, 5)")
    start, end = given
    return real_number(name, start), math.inf if end is None else real_number(name, end)


def time_fields(
    frames: Range | None, seconds: Range | None, fade: float, fps: float | None
) -> dict[str, Any]:
    return {
        "frames": _range_of("frames", frames),
        "seconds": _range_of("seconds", seconds),
        "fade": real_number("fade", fade),
        "fps": None if fps is None else real_number("fps", fps),
    }
