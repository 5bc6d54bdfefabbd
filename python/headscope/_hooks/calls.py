"""Where an attention call lies in a model, and the host's way to compute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from torch import Tensor

from .. import _core
from .._base.call import Call

StreamBlock: TypeAlias = tuple[_core.Stream, int]

Attend: TypeAlias = Callable[[Call], Tensor]
"""The host's own attention, giving [batch, queries, heads, dim]."""


@dataclass(frozen=True)
class CallPosition:
    """Which part of which attention a call is."""

    stream: _core.Stream
    block: int
    first_query: int = 0
    all_queries: int | None = None
    first_head: int = 0
    all_heads: int | None = None
    first_row: int = 0
    all_rows: int | None = None
    is_nag: bool = False

    def shape(self, slices: Sequence[Call]) -> _core.CallShape:
        shape = _core.CallShape(self.stream, self.block, [call.described for call in slices])
        batch, _, heads, _ = slices[0].q.shape
        shape.queries = self.all_queries or shape.queries
        shape.first_head, shape.model_heads = self.first_head, self.all_heads or heads
        shape.first_row, shape.forward_batch = self.first_row, self.all_rows or batch
        shape.is_nag = self.is_nag
        return shape
