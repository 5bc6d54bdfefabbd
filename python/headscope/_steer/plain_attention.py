"""The attention that edits start from: dense, sparse, or none for a head that they replace."""

import dataclasses
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from .. import _core
from .._base.call import Call
from .._base.error_column import ERROR, ERROR_WEIGHT
from .._base.exact import mean_square_by_head
from .._engines.bias import alike_parts
from .._engines.transfers import upload
from .._hooks.calls import Attend, CallPosition
from .._sparse.result import SparseResult, on_cpu, refusal_of
from .biased import has_room_for_channels, part_of, with_channels

_LEAST_SPARED_KEYS = {"cpu": 128, "cuda": 1024}
"""Leaving heads out copies the others. That pays once the keys, times the share of heads that is
left out, are so many."""


@dataclasses.dataclass(frozen=True)
class PlainAttention:
    """`columns` are those of the call that captures see. `tell` gets each reason why sparse heads
    ran dense, and an empty one if some did not."""

    plan: _core.SteerPlan
    position: CallPosition
    columns: dict[str, Tensor] | None
    tell: Callable[[str], None]
    is_pinned: bool

    def __call__(self, call: Call, attend: Attend) -> Tensor:
        if self.columns is None or not self.plan.is_sparse:
            return self._output(call, attend)
        shape = call.q.shape[0], call.q.shape[2]
        self.columns["density"] = torch.ones(shape, device="cpu")
        self.columns[ERROR] = torch.zeros(shape, device="cpu")
        output = self._output(call, attend)
        self.columns[ERROR_WEIGHT] = mean_square_by_head(output)
        return output

    def _output(self, call: Call, attend: Attend) -> Tensor:
        batch, queries, heads, _ = call.q.shape
        parts = self.plan.work(batch, heads)
        needed = sum(part.rows * len(_heads_in(part)) for part in parts)
        if not self._has_sparse(call, parts):
            spared_keys = call.k.shape[1] * (1 - needed / (batch * heads))
            is_little = spared_keys < _LEAST_SPARED_KEYS["cpu" if call.q.is_cpu else "cuda"]
            if (needed and is_little) or _needs_gradient(call):
                return attend(call)

        pieces = []
        for part in parts:
            rows = slice(part.first_row, part.first_row + part.rows)
            own = call.with_rows(rows)
            if part.dense:
                pieces.append((rows, part.dense, attend(_with_heads(own, part.dense))))
            for sparse in part.sparse:
                pieces += self._sparse_pieces(_with_heads(own, sparse.heads), rows, sparse, attend)
        if len(pieces) == 1 and needed == batch * heads:
            return pieces[0][2]
        output: Tensor = call.values.new_zeros(batch, queries, heads, call.values.shape[3])
        for rows, places, values in pieces:
            output[rows, :, upload(places, output.device)] = values.to(output.dtype)
        return output

    def _sparse_pieces(
        self, call: Call, place: slice, sparse: _core.SparseHeads, attend: Attend
    ) -> Iterator[tuple[slice, list[int], Tensor]]:
        for own_rows, own_heads in alike_parts(call):
            result = self._sparse(part_of(call, own_rows, own_heads), sparse.options, attend)
            rows = slice(place.start + own_rows.start, place.start + own_rows.stop)
            heads = [sparse.heads[head] for head in own_heads]
            self._record(result, rows, heads)
            yield rows, heads, call.like_q(result.output)

    def _has_sparse(self, call: Call, parts: list[_core.RowWork]) -> bool:
        """Otherwise the host's attention gets the call as it is, and so gives the same bits."""
        reasons = [self._refusal(call, one.options) for part in parts for one in part.sparse]
        for reason in filter(None, reasons):
            self.tell(reason)
        return not all(reasons)

    def _refusal(self, call: Call, options: _core.SparseOptions) -> str:
        if self.is_pinned:
            return "a backend is pinned there"
        if _needs_gradient(call):
            return "a gradient is needed; run the model under torch.no_grad()"
        if call.bias and not has_room_for_channels(call):
            return _core.describe_dense_reason(_core.DenseReason.mask)
        return refusal_of(call, options)

    def _sparse(self, call: Call, options: _core.SparseOptions, attend: Attend) -> SparseResult:
        if reason := self._refusal(call, options):
            return SparseResult.dense(attend(call), reason)
        placed = with_channels(call)
        if self.position.all_queries == call.k.shape[1]:
            placed = dataclasses.replace(placed, query_offset=self.position.first_query)
        if call.q.is_cpu:
            return on_cpu(placed, options)
        from .._sparse.trial import if_it_gains

        site = self.position.stream, self.position.block
        return if_it_gains(placed, options, lambda: attend(call), site)

    def _record(self, result: SparseResult, rows: slice, heads: list[int]) -> None:
        for reason in set(result.reasons.values()):
            self.tell(reason)
        if len(result.reasons) < len(result.density) * len(heads):
            self.tell("")
        if self.columns is None:
            return
        for name, values in (("density", result.density), (ERROR, result.error)):
            self.columns[name][rows, heads] = torch.as_tensor(values).cpu()


def _needs_gradient(call: Call) -> bool:
    tensors = call.q, call.k, call.values
    return torch.is_grad_enabled() and any(one.requires_grad for one in tensors)


def _heads_in(part: _core.RowWork) -> list[int]:
    return [*part.dense, *(head for sparse in part.sparse for head in sparse.heads)]


def _with_heads(call: Call, heads: list[int]) -> Call:
    return call if len(heads) == call.q.shape[2] else call.with_heads(heads)
