"""Measures how far each head's output lies from exact attention, whatever computed it."""

import functools

import torch
from torch import Tensor

from .._base.call import Call
from .._base.error_column import ERROR, ERROR_WEIGHT
from .._base.exact import error_by_head, exact_rows, mean_square_by_head, spread_sample
from .._base.memory import surviving_out_of_memory
from .._base.options import whole_number
from .._core import Error
from .._engines.transfers import send
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.clients import Layer, Watcher, Wrapper, Wrapping
from ..hosts.checkpointing import is_recomputing


@functools.lru_cache(32)
def _sample_on(device: torch.device, count: int, queries: int, seed: int) -> Tensor:
    with torch.inference_mode(False):
        return send(spread_sample(count, queries, torch.Generator().manual_seed(seed)), device)


class Auditor(Wrapper):
    """It records the column `output_error` in the calls that its capture wants."""

    layer = Layer.AUDIT

    def __init__(self, capture: Watcher, queries: int, seed: int) -> None:
        if whole_number("audit", queries) < 1:
            raise Error(
                f"audit={queries} is too few; give the queries to check in each head, such as 64"
            )
        self._capture, self._queries, self._seed = capture, queries, seed

    def covers(self, site: StreamBlock) -> bool:
        return self._capture.wants(site)

    def wrap(self, position: CallPosition, call: Call) -> Wrapping | None:
        site = position.stream, position.block
        auditors = [one for one in self.dispatcher.clients_of(Auditor) if one.covers(site)]
        # Open captures share the column, so the largest sample serves them all.
        if max(auditors, key=lambda one: one._queries, default=None) is not self:
            return None
        return Wrapping(functools.partial(self._audited, call.columns))

    def _audited(self, columns: dict[str, Tensor], call: Call, attend: Attend) -> Tensor:
        if is_recomputing():
            return attend(call)
        sampled = _sample_on(call.q.device, self._queries, call.q.shape[1], self._seed)
        exact = None
        with torch.no_grad(), surviving_out_of_memory():
            exact = exact_rows(call, sampled)  # First, as some backends centre k in place.
        output = attend(call)
        if exact is not None:
            columns[ERROR] = error_by_head(output.detach()[:, sampled], exact)
            columns[ERROR_WEIGHT] = mean_square_by_head(exact)
        return output
