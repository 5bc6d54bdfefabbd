"""Puts the layouts that a family finds into a forward."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._base.segments import Segments, segments_of
from .._core import Error, Stream
from .._families import Family, Layout
from .._families.layout import NoGridError
from .._families.registry import Arguments
from .._hooks.dispatcher import HookDispatcher
from .._hooks.events import WordsShifted

_ALL_BLOCKS = _core.IndexList("all", "block")


def _rows_in(found: Any) -> list[Layout]:
    if isinstance(found, list) and found and isinstance(found[0], Layout):
        return found
    return [found if isinstance(found, Layout) else Layout(found)]


def _of_each_row(rows: Sequence[Segments], are_tidied: bool) -> list[list[_core.Segment]]:
    """If they `are_tidied`, all rows have the same names, and none that is empty in all of them."""
    parsed = [segments_of(row)[1] for row in rows]
    if not are_tidied:
        return parsed
    names = dict.fromkeys(one.name for row in parsed for one in row if one.tokens > 0)
    tidied = []
    for row in parsed:
        kept = [one for one in row if one.tokens > 0]
        lacking = [name for name in names if all(one.name != name for one in kept)]
        tidied.append(kept + [_core.Segment(name, 0) for name in lacking])
    return tidied


def _sides_by_stream(rows: list[Layout], are_tidied: bool) -> dict[Stream, list[Any]]:
    own = _of_each_row([row.segments for row in rows], are_tidied)
    sides = {}
    if len(own[0]) > 1:
        sides[Stream.self] = [_core.StreamSegments(one, one) for one in own]
    for stream in rows[0].keys:
        keys = _of_each_row([row.keys[stream] for row in rows], are_tidied)
        sides[Stream.named(stream)] = list(map(_core.StreamSegments, own, keys))
    return sides


def _fill(forward: _core.Forward, found: Any, lists: Sequence[_core.BlockList]) -> None:
    rows = _rows_in(found)
    are_tidied = rows[0].segments is not found  # Plain segments stay as they were written.
    numbers = [str(number) for number in range(len(rows))] if len(rows) > 1 else ["all"]
    row_lists = [_core.IndexList(number, "row") for number in numbers]
    calls = []
    for blocks in lists:
        if blocks.path in rows[0].refiners:
            last = blocks.first + blocks.count - 1
            numbered = _core.IndexList(f"{blocks.first}-{last}", "block")
            each = _of_each_row([row.refiners[blocks.path] for row in rows], are_tidied)
            for row, own in zip(row_lists, each, strict=True):
                sides = _core.StreamSegments(own, own)
                calls.append(_core.CallSegments(Stream.self, numbered, row, sides))
    by_stream = _sides_by_stream(rows, are_tidied)
    for stream, sides_of_rows in by_stream.items() if len(rows) > 1 else ():
        for row, sides in zip(row_lists, sides_of_rows, strict=True):
            calls.append(_core.CallSegments(stream, _ALL_BLOCKS, row, sides))

    # The forward's own layout is that of its first row of the positive prompt.
    passes = forward.passes
    first = passes.index(_core.Pass.cond) if _core.Pass.cond in passes else 0
    first = first * len(rows) // len(passes)
    grid, _ = segments_of(rows[first].segments)
    if grid is not None:
        size = rows[first].compression
        grid.compression = _core.Compression(
            size.first_frames, size.later_frames, size.period, size.pixels
        )
    segments = {stream: sides[first] for stream, sides in by_stream.items()}
    forward.layouts = _core.Stage(grid, None, segments)
    forward.call_segments = calls
    forward.fps = forward.fps or rows[first].fps
    if (rate := rows[first].audio_rate) is not None:
        forward.audio_timing = _core.AudioTiming(rate, 1, 1, rows[first].audio_channels)
    forward.layouts_are_inferred = True


def lay_out(
    forward: _core.Forward,
    family: Family,
    model: object,
    arguments: Arguments,
    dispatcher: HookDispatcher,
) -> None:
    """The forward has its passes already."""
    try:
        found = None if family.segments is None else family.segments(model, arguments)
    except NoGridError as reason:
        dispatcher.warn(str(reason))
        return
    except Error:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # A model's subclass may take other arguments, and is then as an unknown model.
        dispatcher.warn(
            f"the family {family.name} finds no layout in this call ({error!r}); give segments="
        )
        return
    if found is not None:
        _fill(forward, found, dispatcher.host.block_lists)
        if caution := _rows_in(found)[0].caution:
            dispatcher.tell(WordsShifted(caution))
