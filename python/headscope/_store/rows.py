"""The list that `Run.metrics` gives. A dict takes twenty times the memory of its numbers."""

import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex

from .. import _core

MOST_PLAIN_ROWS = 30_000
"""About 45 MB of dicts. Up to here the list is a plain one."""


def rows_of(maker: _core.RowMaker) -> list[dict[str, Any]]:
    if len(maker) > MOST_PLAIN_ROWS:
        return LazyRows(maker)
    return [maker.row(index) for index in range(len(maker))]


class _Unmade:
    """Holds a row's place, so that C code that reads the list's memory fails and is not misled."""

    def __repr__(self) -> str:
        return "<a row of run.metrics() that is not made yet; pass list(rows) here>"


_UNMADE: Any = _Unmade()


class _Row(dict[str, Any]):
    """Once it is changed, its list keeps it."""

    __slots__ = ("__weakref__", "index", "owner")
    index: int
    owner: "weakref.ref[LazyRows]"

    def keep(self) -> None:
        if (owner := self.owner()) is not None:
            owner._keep(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class LazyRows(list[dict[str, Any]]):
    """Makes each dict when it is read, and forgets it again unless it is changed or held.

    Whatever else a list can do, such as `sort`, first makes all of them.
    """

    def __new__(cls, maker: Any) -> Any:
        """Code that rebuilds a list by its type, as `dataclasses.asdict` does, gets a plain one."""
        return super().__new__(cls) if isinstance(maker, _core.RowMaker) else list(maker)

    def __init__(self, maker: _core.RowMaker) -> None:
        super().__init__([_UNMADE] * len(maker))
        self._maker: _core.RowMaker | None = maker
        self._held: weakref.WeakValueDictionary[int, _Row] = weakref.WeakValueDictionary()

    def _row(self, index: int) -> dict[str, Any]:
        if self._maker is None:
            return super().__getitem__(index)
        if (row := self._held.get(index)) is None:
            row = self._held[index] = _Row(self._maker.row(index))
            row.index, row.owner = index, weakref.ref(self)
        return row

    def _keep(self, row: _Row) -> None:
        if self._maker is not None:
            super().__setitem__(row.index, row)

    def _make_all(self) -> None:
        if self._maker is None:
            return
        rows = [self._held.get(index) for index in range(len(self))]
        for index, row in enumerate(rows):
            super().__setitem__(index, self._maker.row(index) if row is None else row)
        self._maker = None

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        super().__getitem__(index)  # For a list's own errors.
        places = range(len(self))[index]
        return self._row(places) if isinstance(places, int) else [*map(self._row, places)]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        index = 0
        while index < len(self):
            yield self._row(index)
            index += 1

    def __reversed__(self) -> Iterator[dict[str, Any]]:
        return map(self._row, reversed(range(len(self))))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __radd__(self, other: object) -> Any:
        self._make_all()
        return NotImplemented  # The other list now finds the rows where it looks for them.

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return list, (), None, iter(self)


def _after_keeping(name: str) -> Callable[..., Any]:
    def method(self: _Row, *args: Any, **kwargs: Any) -> Any:
        self.keep()
        return getattr(dict, name)(self, *args, **kwargs)

    return method


def _after_making_all(name: str) -> Callable[..., Any]:
    def method(self: LazyRows, *args: Any, **kwargs: Any) -> Any:
        for operand in (self, *args):
            if isinstance(operand, LazyRows):
                operand._make_all()
        return getattr(list, name)(self, *args, **kwargs)

    return method


_DICT_CHANGES = "__setitem__ __delitem__ __ior__ clear pop popitem setdefault update"
_OTHER_LIST_METHODS = (
    "__add__ __contains__ __delitem__ __ge__ __gt__ __iadd__ __imul__ __le__ __lt__ __mul__ "
    "__repr__ __rmul__ __setitem__ append clear copy count extend index insert pop remove reverse "
    "sort"
)
for _name in _DICT_CHANGES.split():
    setattr(_Row, _name, _after_keeping(_name))
for _name in _OTHER_LIST_METHODS.split():
    setattr(LazyRows, _name, _after_making_all(_name))
