"""Named segments, from the form that users write to the core's and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .. import _core
from .._core import GRID_SEGMENT, Error
from .options import Grid, layout_of, plain_text, whole_number

Segments: TypeAlias = Mapping[str, int | Grid] | Iterable[tuple[str, int | Grid]]
"""A sequence's parts in order: a number of tokens each, or (frames, rows, columns) for "grid"."""

SegmentList: TypeAlias = list[tuple[str, int | tuple[int, int, int]]]

_EXAMPLE = "such as {'text': 77, 'grid': (3, 8, 12)} or [('text', 77), ('grid', (3, 8, 12))]"


def _pairs_of(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        value = value.items()
    elif isinstance(value, str | set | frozenset) or not isinstance(value, Iterable):
        raise Error(f"segments= lists names and sizes in the order of the tokens, {_EXAMPLE}")
    pairs = []
    for pair in value:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], str):
            raise Error(f"each of segments= is a name and a size, {_EXAMPLE}")
        if plain_text(pair[0]) != pair[0]:
            raise Error(f"the segment's name {pair[0]!a} holds a lone surrogate")
        pairs.append((pair[0], pair[1]))
    if not pairs:
        raise Error(f"segments= is empty; name the parts of the sequence, {_EXAMPLE}")
    return pairs


def _tokens_of(name: str, size: Any) -> int:
    if name == GRID_SEGMENT:
        if size is None or (grid := layout_of(size, (0, 0))) is None:
            raise Error("the segment 'grid' takes (frames, rows, columns); an image has 1 frame")
        return grid.tokens
    if isinstance(size, Sequence) and not isinstance(size, str):
        raise Error(
            f"the segment {name!r} takes a number of tokens; only the one named 'grid' takes "
            "(frames, rows, columns)"
        )
    return whole_number(f"segments[{name!r}]", size)


def segments_of(value: Segments | None) -> tuple[_core.TokenLayout | None, list[_core.Segment]]:
    """The layout that a sequence's segments imply, if one of them is the grid, and the segments."""
    if value is None:
        return None, []
    pairs = _pairs_of(value)
    segments = [_core.Segment(name, _tokens_of(name, size)) for name, size in pairs]
    _core.check_segments(segments)
    for place, (name, size) in enumerate(pairs):
        if name == GRID_SEGMENT:
            before = sum(one.tokens for one in segments[:place])
            after = sum(one.tokens for one in segments[place + 1 :])
            return layout_of(size, (before, after)), segments
    return None, segments


def with_segments(
    stage: _core.Stage, streams: Iterable[_core.Stream], segments: list[_core.Segment]
) -> _core.Stage:
    """Gives the segments to the self-attention on the video, among the streams of a model."""
    stream = _core.parse_streams("sa", list(streams))[0]
    declared = stage.segments | {stream: _core.StreamSegments(segments, segments)}
    return _core.Stage(stage.video, stage.audio, declared)


@dataclass(frozen=True)
class GivenLayout:
    """What the user says of the self-attention's tokens. It replaces what the host finds."""

    grid: _core.TokenLayout | None = None
    segments: Sequence[_core.Segment] = ()

    @classmethod
    def of(
        cls, grid: Grid | None, extra: Sequence[int], segments: Segments | None
    ) -> "GivenLayout":
        layout = layout_of(grid, extra)
        if layout is not None and segments is not None:
            raise Error(
                "give grid= or segments=, not both; list the grid among the segments as 'grid'"
            )
        implied, parts = segments_of(segments)
        return cls(layout or implied, parts)

    def apply_to(self, forward: _core.Forward, streams: Iterable[_core.Stream]) -> str:
        """Returns a warning, or nothing."""
        found = forward.layouts
        if (self.grid is None and not self.segments) or self._leaves_it_to(forward):
            return ""
        stage = found if self.grid is None else _core.Stage(self._compressed_as(found), found.audio)
        warning = ""
        if forward.layouts_are_inferred and not self.segments and self.grid and found.video:
            warning = (
                f"{_describe(self.grid)} is used as given, but this model has "
                f"{_describe(found.video)}; leave both out"
            )
        if self.segments:
            stage = with_segments(stage, streams, list(self.segments))
        forward.layouts, forward.call_segments, forward.layouts_are_inferred = stage, [], False
        return warning

    def _leaves_it_to(self, forward: _core.Forward) -> bool:
        """One `extra` cannot be right for all passes and refiners, so a known model's own holds,
        unless the user splits the very same tokens in another way."""
        given, found = self.grid, forward.layouts.video
        if self.segments or given is None or found is None or not forward.layouts_are_inferred:
            return False
        is_same_split = given.extra_before == found.extra_before or given.tokens != found.tokens
        return _sizes_of(given) == _sizes_of(found) and is_same_split

    def _compressed_as(self, found: _core.Stage) -> _core.TokenLayout | None:
        if self.grid is None or found.video is None:
            return self.grid
        grid = _core.TokenLayout(
            *_sizes_of(self.grid), self.grid.extra_before, self.grid.extra_after
        )
        grid.compression = found.video.compression
        return grid


def _sizes_of(grid: _core.TokenLayout) -> tuple[int, int, int]:
    return grid.frames, grid.rows, grid.columns


def _describe(grid: _core.TokenLayout) -> str:
    return f"grid={_sizes_of(grid)}, extra={(grid.extra_before, grid.extra_after)}"


def _as_written(segments: Sequence[_core.Segment], grid: _core.TokenLayout | None) -> SegmentList:
    sizes: SegmentList = []
    for one in segments:
        is_grid = one.name == GRID_SEGMENT
        if is_grid and grid is not None and grid.frames * grid.rows * grid.columns == one.tokens:
            sizes.append((one.name, (grid.frames, grid.rows, grid.columns)))
        else:
            sizes.append((one.name, one.tokens))
    return sizes


def segments_of_run(run: _core.Run) -> list[dict[str, dict[str, SegmentList]]]:
    return [
        {
            stream.name: {
                "queries": _as_written(sides.queries, stage.video),
                "keys": _as_written(sides.keys, stage.video),
            }
            for stream, sides in by_stream.items()
        }
        for stage, by_stream in zip(run.stages, run.segments(), strict=True)
    ]
