"""The keyword options that analyses and pictures share."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from . import _core
from ._clips import Frames, clip_of
from ._options import Indices, Targets, fill, index_text, plain_text, targets_text


class AnalysisWarning(UserWarning):
    """A result took a default among several, left heads out, or needs care."""


class Where(TypedDict, total=False):
    """Narrows a head down to some of its records."""

    stream: str | None
    stage: int | None
    step: int | None
    evaluation: int | None
    passes: str | None
    row: int | None


class Heads(Where, total=False):
    """Chooses heads: those in all of `targets`, `blocks` and `heads`."""

    targets: Targets | None
    blocks: Indices | None
    heads: Indices | None


class Style(TypedDict, total=False):
    title: str | None
    colormap: str | None


class CurveStyle(Style, total=False):
    width: int | None
    height: int | None


class HeatmapStyle(Style, total=False):
    cell_size: int | None
    percentile: float | None


class MapStyle(HeatmapStyle, total=False):
    frame_mode: Indices | None
    normalize: str | None
    frames: Frames | None
    opacity: float | None


class PanelStyle(MapStyle, CurveStyle, total=False):
    """A few maps of audio are drawn as curves, which take a width and height."""


class GridStyle(MapStyle, total=False):
    upsample: int | None
    padding: int | None
    labels: bool | None


def check_keywords(options: Mapping[str, Any], kind: type) -> None:
    if unknown := options.keys() - kind.__annotations__.keys():
        known = ", ".join(kind.__annotations__)
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}; choose from {known}")


def _given(options: Mapping[str, Any], *kinds: type) -> dict[str, Any]:
    names = {name for kind in kinds for name in kind.__annotations__}
    return {name: value for name, value in options.items() if name in names and value is not None}


def selection_of(options: Mapping[str, Any], kind: type = Heads) -> _core.Selection:
    """`kind` lists all the keywords that the caller takes."""
    check_keywords(options, kind)
    fields = _given(options, Heads)
    for name in fields.keys() & {"blocks", "heads"}:
        fields[name] = index_text(name, fields[name])
    if "targets" in fields:
        fields["targets"] = targets_text("targets", fields["targets"])
    return fill(_core.Selection(), **fields)


def style_of(options: Mapping[str, Any], kind: type) -> _core.PlotOptions:
    check_keywords(options, kind)
    fields = _given(options, GridStyle, CurveStyle)
    if "title" in fields:
        fields["title"] = plain_text(fields["title"])
    if "frame_mode" in fields:
        fields["frame_mode"] = index_text("frame_mode", fields["frame_mode"])
    if "frames" in fields:
        fields["frames"] = clip_of("frames", fields["frames"])
    return fill(_core.PlotOptions(), **fields)


def warn_of(notes: Iterable[str], depth: int = 1) -> None:
    """`depth` counts the calls between the user's code and this one."""
    for note in notes:
        warnings.warn(note, AnalysisWarning, stacklevel=2 + depth)
