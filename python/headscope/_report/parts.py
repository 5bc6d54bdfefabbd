"""What a user adds to a report."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from .. import _core
from .._base.options import plain_text
from .._core import Error
from .._figures.figure import Figure
from .._images.clips import clip_of

Parts: TypeAlias = Mapping[str, Any]
"""By title: text, a figure, a ranking, a mapping of names to clips, or a list of those."""


def _items_of(content: object) -> Iterator[Any]:
    if isinstance(content, str):
        yield plain_text(content)
    elif isinstance(content, Figure):
        yield content._native
    elif isinstance(content, Mapping) and {"block", "heads"} & content.keys():
        raise Error("a part of a report takes a whole ranking, and not rows or a slice of one")
    elif isinstance(content, Mapping):
        yield [(plain_text(name), clip_of(str(name), clip)) for name, clip in content.items()]
    elif hasattr(content, "_report_items"):
        for item in content._report_items():
            yield item._native if isinstance(item, Figure) else item
    elif isinstance(content, list | tuple):
        for item in content:
            yield from _items_of(item)
    else:
        raise Error(
            f"a part of a report cannot hold a {type(content).__name__}; give text, a figure, a "
            "ranking, or clips by name such as {'plain': video}"
        )


def native_parts(parts: Parts) -> list[_core.ReportPart]:
    if not isinstance(parts, Mapping):
        raise Error("parts go under their titles, such as {'Ablations': result}")
    return [
        _core.ReportPart(plain_text(title), list(_items_of(content)))
        for title, content in parts.items()
    ]
