"""What a host adapter gives, and whom it tells."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from torch import Tensor, nn

from .. import _core
from .._call import Call

Site: TypeAlias = tuple[_core.Stream, int]
"""A stream and a block."""

Outline: TypeAlias = Callable[[], _core.StageOutline]

Attend: TypeAlias = Callable[[Call], Tensor]
"""The host's own attention, giving [batch, queries, heads, dim]."""


@dataclass(frozen=True)
class Place:
    """Which part of which attention a call is."""

    stream: _core.Stream
    block: int
    first_query: int = 0
    all_queries: int | None = None
    first_head: int = 0
    all_heads: int | None = None

    def shape(self, slices: Sequence[Call]) -> _core.CallShape:
        shape = _core.CallShape(self.stream, self.block, [call.native() for call in slices])
        shape.queries = self.all_queries or shape.queries
        shape.first_head = self.first_head
        shape.model_heads = self.all_heads or slices[0].q.shape[2]
        return shape


class Listener(Protocol):
    @property
    def records(self) -> bool: ...

    @property
    def steers(self) -> bool:
        """Whether it may change how an attention is computed."""

    def begin_forward(self, forward: _core.Forward) -> None: ...

    def outline(self, make: Outline) -> None:
        """Offered in each forward, as early as its calls are known; made only for a new stage."""

    def replaces_stg(self) -> bool:
        """Whether the host must leave out its own STG in this forward."""

    def edit(self, place: Place | None, call: Call, attend: Attend) -> tuple[Call, Tensor]:
        """The call as it is to be recorded, and its output. With no place it is not edited."""

    def edit_module(self, site: Site, result: Tensor) -> Tensor:
        """Given the result of the module that has just made a call."""

    def wants(self, site: Site) -> bool:
        """Whether `attention` will read the call's values."""

    def attention(self, place: Place, slices: Sequence[Call], skipped: _core.Pass | None) -> None:
        """One attention, whole or as slices of its queries. `skipped` rows are thrown away."""

    def skipped(self, site: Site) -> None:
        """An attention that guidance leaves out for the whole batch."""

    def prediction(self, modality: _core.Modality, denoised: Tensor) -> None: ...

    def model_returned(self, model: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        """The call that was the forward, after any prediction."""

    def describe(self, model: Mapping[str, Any]) -> None:
        """What has become known of the model."""

    def warn(self, warning: str) -> None: ...

    def note(self, finding: str) -> None:
        """A fault of the host's guidance."""

    def end_forward(self, expected: Sequence[Site]) -> None:
        """`expected` are sites at which an attention should have been seen."""


class Host(Protocol):
    name: str
    streams: tuple[_core.Stream, ...]

    @property
    def subject(self) -> object:
        """Two hosts with one subject are the same host."""

    def watched(self) -> set[object]: ...

    def describe_model(self) -> dict[str, Any]: ...

    def structure(self) -> _core.StageOutline | None:
        """The blocks and heads, if they are known before the model runs."""

    def attached(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        """Reports to the listener while it is open, and leaves nothing on the model after."""
