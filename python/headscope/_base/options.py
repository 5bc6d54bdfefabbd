"""Turns the arguments that Python users give into the core's types."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .. import _core
from .._core import Error

Indices: TypeAlias = str | int | Iterable[int]
Names: TypeAlias = str | Iterable[str]
Targets: TypeAlias = str | Iterable[tuple[int, int]] | Iterable[Mapping[str, Any]]
Grid: TypeAlias = str | Sequence[int]
PathLike: TypeAlias = str | os.PathLike[str]

T = TypeVar("T")


def _refuse(name: str, value: object, wanted: str) -> Error:
    shown = " ".join(repr(value).split())
    return Error(f"{name}={shown[:60]} is not {wanted}")


def fill(target: T, **fields: object) -> T:
    """Sets the fields that are not None on one of the core's option structs."""
    for name, value in fields.items():
        if value is None:
            continue
        try:
            setattr(target, name, value)
        except TypeError:
            raise _refuse(name, value, "of a type or size that this option takes") from None
    return target


def whole_number(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise _refuse(name, value, "a whole number") from None
    if abs(number) >= 2**31:
        raise _refuse(name, value, "below 2^31")
    return number


def real_number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise _refuse(name, value, "a number") from None


def index_array(name: str, value: Any) -> list[int]:
    """From one number or several."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    try:
        array = np.asarray(list(value) if isinstance(value, Iterable) else value)
    except ValueError:
        raise _refuse(name, value, "a list of whole numbers") from None
    if array.dtype == np.bool_:
        raise Error(f"{name} takes numbers, not booleans; for a mask, give np.flatnonzero(mask)")
    if array.size > 0 and (array.dtype.kind not in "iu" or array.ndim > 1):
        raise _refuse(name, value, "a list of whole numbers")
    return [whole_number(name, index) for index in array.ravel().tolist()]


def index_text(name: str, value: Indices) -> str:
    return value if isinstance(value, str) else ",".join(map(str, index_array(name, value)))


def names_text(name: str, value: Names) -> str:
    try:
        return value if isinstance(value, str) else ",".join(value)
    except TypeError:
        raise _refuse(name, value, "a name or a list of names") from None


def _entry_text(entry: Any) -> str:
    if isinstance(entry, Mapping) and isinstance(entry.get("heads"), str):  # A group in a sweep.
        return str(entry["heads"])
    block, head = (entry["block"], entry["head"]) if isinstance(entry, Mapping) else entry
    return f"{operator.index(block)},{operator.index(head)}"


def targets_text(name: str, value: Targets | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        entries = list(value)
        text = "|".join(map(_entry_text, entries))
    except (KeyError, TypeError, ValueError):
        wanted = "text such as '24:8,12', (block, head) pairs, or rows of a ranking"
        raise _refuse(name, value, wanted) from None
    estimates = (one for one in entries if isinstance(one, Mapping) and "effect" in one)
    if len({one.get("stream") for one in estimates}) > 1:
        raise Error("these heads are of several streams; choose one with ranking.part(stream)")
    return text


def ranked_stream(targets: Targets) -> str | None:
    """That of a ranking's heads, unless it is the default: the video's self-attention."""
    rows = targets if isinstance(targets, list) else ()
    streams = {row.get("stream") for row in rows if isinstance(row, Mapping)}
    stream = getattr(targets, "_stream", None) or (streams.pop() if len(streams) == 1 else None)
    return None if stream in ("video_self", "self") else stream


def notes_on_stream(targets: Targets, stream: object) -> list[str]:
    """Heads of two streams share nothing but their numbers."""
    if stream != "sa" or (ranked := ranked_stream(targets)) is None:
        return []
    return [
        f"these heads were ranked in {ranked}, but those of the same numbers in the video's "
        f"self-attention are taken; give stream='{ranked}', or name the other to mean it"
    ]


def plain_text(value: object) -> str:
    """Without the lone surrogates that UTF-8 cannot hold."""
    return str(value).encode(errors="replace").decode()


def path_of(name: str, value: PathLike) -> Path:
    try:
        path = Path(value).expanduser()
    except TypeError:
        raise _refuse(name, value, "a path") from None
    if "\0" in str(path):
        raise _refuse(name, value, "a path without a null character")
    return path


def _whole_numbers(name: str, value: Any, count: int, meaning: str) -> list[int]:
    if not isinstance(value, Iterable) or len(numbers := list(value)) != count:
        raise _refuse(name, value, meaning)
    return [whole_number(name, number) for number in numbers]


def layout_of(grid: Grid | None, extra: Sequence[int]) -> _core.TokenLayout | None:
    before, after = _whole_numbers("extra", extra, 2, "(tokens before the grid, tokens after it)")
    if grid is None:
        if before or after:
            raise Error("extra tokens lie around a grid; give grid=(frames, rows, columns) too")
        return None
    if isinstance(grid, str):
        parsed = _core.parse_grid(grid)
        grid = (parsed.frames, parsed.rows, parsed.columns)
    meaning = "(frames, rows, columns); an image has 1 frame"
    frames, rows, columns = _whole_numbers("grid", grid, 3, meaning)
    layout = _core.TokenLayout(frames, rows, columns, before, after)
    layout.validate()
    return layout


def probes_of(probes: Mapping[str, Indices] | None) -> dict[str, _core.IndexList]:
    if probes is None:
        return {}
    if not isinstance(probes, Mapping):
        raise _refuse("probes", probes, "a mapping from names to keys")
    return {
        str(name): _core.IndexList(index_text("probes", keys), f"probe '{name}': key")
        for name, keys in probes.items()
    }


def parse_targets(text: str, num_blocks: int = 48, num_heads: int = 32) -> list[tuple[int, int]]:
    """Lists the heads that a text of targets names.

    Args:
        text: Entries split by "|", each `block,head` or `blocks:heads`; or a pasted table.
        num_blocks, num_heads: The model's size, which gives "all" its meaning. The defaults are
            LTX-2's.

    Returns:
        Sorted (block, head) pairs.

    Example:
        >>> hs.parse_targets("24:8,12 | 32:all", num_heads=16)[:3]
        [(24, 8), (24, 12), (32, 0)]
    """
    return _core.parse_targets(
        targets_text("text", text),
        whole_number("num_blocks", num_blocks),
        whole_number("num_heads", num_heads),
    )
