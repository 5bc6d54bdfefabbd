"""The processes that share a sweep under torchrun."""

import atexit
import datetime
import os
from collections.abc import Sequence
from typing import Any, TypeVar

import torch.distributed as dist

from .. import _core

T = TypeVar("T")

_PATIENCE = datetime.timedelta(days=7)
"""A fast GPU waits for a slow one for as long as its share takes."""


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


class Peers:
    def __init__(self, shard: bool) -> None:
        self.rank, self.count = 0, 1
        self._group: Any = None
        if not shard or not dist.is_available():
            return
        if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            dist.init_process_group("gloo")
            atexit.register(_leave)
        if dist.is_initialized():
            self.rank, self.count = dist.get_rank(), dist.get_world_size()
            self._group = dist.new_group(backend="gloo", timeout=_PATIENCE)

    def own_share(self, work: Sequence[T]) -> Sequence[T]:
        """A stretch of it, so that few processes need each seed's plain run."""
        first, end = (len(work) * rank // self.count for rank in (self.rank, self.rank + 1))
        return work[first:end]

    def exchange(self, text: str) -> list[str]:
        """What each of the others sent. It waits for them all."""
        texts = [""] * self.count
        if self.count > 1:
            dist.all_gather_object(texts, text, self._group)
        return texts[: self.rank] + texts[self.rank + 1 :]

    def pool(self, book: _core.Sweep | _core.Attribution) -> None:
        """Gives every process what the others have finished."""
        if self.count > 1:
            for shared in self.exchange(book.share()):
                book.adopt(shared)

    def tidy(self, book: _core.Sweep | _core.Attribution) -> None:
        self.exchange("")  # Once all are here, none writes any more.
        if self.rank == 0:
            book.tidy()
