"""What a host adapter gives, and whom it tells."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from .. import _core
from .._call import Call

Site: TypeAlias = tuple[_core.Stream, int]
"""A stream and a block."""

Outline: TypeAlias = Callable[[], _core.StageOutline]


class Listener(Protocol):
    def begin_forward(self, forward: _core.Forward) -> None: ...

    def outline(self, make: Outline) -> None:
        """Offered in each forward, as early as its calls are known; made only for a new stage."""

    def attention(self, site: Site, slices: Sequence[Call], skipped: _core.Pass | None) -> None:
        """One attention, whole or as slices of its queries. `skipped` rows are thrown away."""

    def name_blocks(self, modules: Mapping[Site, str]) -> None:
        """The module behind each site, where the numbers are ours and not the model's."""

    def warn(self, warning: str) -> None: ...

    def end_forward(self, expected: Sequence[Site]) -> None:
        """`expected` are sites at which an attention should have been seen."""


class Host(Protocol):
    name: str
    streams: tuple[_core.Stream, ...]

    def describe_model(self) -> dict[str, Any]: ...

    def attached(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        """Reports to the listener while it is open, and leaves nothing on the model after."""
