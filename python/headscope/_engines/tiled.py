"""The torch engine, for tensors on any device: PyTorch, on one tile of the map at a time.

The attention map of a video is too large to hold. But a softmax needs only its own row, so the map
is cut into *tiles* of whole rows: a few heads, as many queries as fit `TILE_ELEMENTS`, and all
keys. For each tile:

1. A batched product gives the scores, and the mask is added, less each of its rows' maximum.
2. `log_softmax` and `exp` give the weights. The two buffers for that serve every tile in turn.
3. The weights are multiplied with v for the output. For a profile, they are summed into the same
   columns for each query as in the native engines (src/kernels/row_columns.h), and the key map.

Each step is a pass over the tile in memory, which makes this slower than those engines, but it runs
wherever PyTorch does. Nothing here reads a value back, so the host never waits for the device.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import _core
from .._base.call import Array, Call, compact
from .bias import bias_of_tile
from .positions import Positions
from .queued_profile import OnDevice
from .summaries import summarize
from .transfers import as_tensor, upload

TILE_ELEMENTS = {"cpu": 2**21, "other": 2**25}
"""Scores held at once, in each of two fp32 buffers. A CPU wants its cache, a GPU few launches."""

ABSORBING_BIAS = 2.0**53  # As in src/kernels/row_columns.h.
_EXCLUDED = -1e30
"""Finite, so that a weight of 0 times its logarithm is 0."""


@functools.cache
def _multiplies_into_fp32(device: torch.device, dtype: torch.dtype) -> bool:
    """16-bit products are exact if they are summed in fp32, which only some devices offer."""
    if dtype.itemsize != 2 or device.type != "cuda":
        return False
    one = torch.ones(1, 8, 8, dtype=dtype, device=device)
    try:
        torch.baddbmm(one.float(), one, one, torch.float32, beta=0, alpha=2, out=one.float())
    except (RuntimeError, TypeError):
        return False
    return True


@dataclass
class _Tile:
    """[heads, queries, keys] of one batch row. Its tensors last until the next tile is made."""

    rows: slice
    log_weights: Tensor
    weights: Tensor
    dead: Tensor | None
    """[heads, queries, 1]. A dead query's weights mean nothing."""


class _Tiles:
    def __init__(self, call: Call) -> None:
        native = call.native()
        q = as_tensor(call.q)
        self.device = q.device

        def split_heads(array: Array) -> Tensor:
            tensor = as_tensor(array, self.device)
            return tensor.unflatten(2, (native.heads, -1)) if tensor.ndim == 3 else tensor

        self.q, self.k = split_heads(q), split_heads(call.k)
        self.v = None if call.v is None else split_heads(call.v)
        self.mask = None if call.mask is None else compact(as_tensor(call.mask, self.device))
        self._call = call
        self.scale = native.scale
        self.causal = call.causal
        self.offset = call.query_offset or 0
        self.keys = self.k.shape[1]
        is_narrow = self.k.dtype == q.dtype and _multiplies_into_fp32(self.device, q.dtype)
        self.product_dtype = q.dtype if is_narrow else torch.float32
        self._elements = TILE_ELEMENTS.get(self.device.type, TILE_ELEMENTS["other"])
        self._buffers = torch.empty(2, 0, dtype=torch.float32, device=self.device)

    def groups(self, heads: Sequence[int], queries: int) -> Iterator[tuple[int, slice, Tensor]]:
        """(batch row, place in `heads`, head numbers), with as many heads as fill a tile."""
        size = max(1, self._elements // (max(queries, self.k.shape[3]) * self.keys))
        numbers = upload(heads, self.device)
        for batch in range(self.q.shape[0]):
            for first in range(0, len(heads), size):
                yield batch, slice(first, first + size), numbers[first : first + size]

    def load(self, tensor: Tensor, batch: int, heads: Tensor, dtype: torch.dtype) -> Tensor:
        """[heads, tokens, dim] of q, k or v."""
        group = self.q.shape[2] // tensor.shape[2]
        return tensor[batch].transpose(0, 1).index_select(0, heads // group).to(dtype)

    def sweep(
        self, q: Tensor, k: Tensor, batch: int, heads: Tensor, queries: Tensor
    ) -> Iterator[_Tile]:
        """`q` holds only the queries that are listed."""
        size = max(1, self._elements // (len(heads) * self.keys))
        for first in range(0, len(queries), size):
            rows = slice(first, first + size)
            scores, spare = self._two_buffers(len(heads), len(queries[rows]))
            if q.dtype == torch.float32:  # With beta=0, MPS would still read the old scores.
                torch.bmm(q[:, rows] * self.scale, k.mT, out=scores)
            else:
                scaling = {"beta": 0, "alpha": self.scale}
                torch.baddbmm(scores, q[:, rows], k.mT, torch.float32, **scaling, out=scores)
            dead = None
            if (bias := self._bias(batch, heads, queries[rows])) is not None:
                row_max = bias.amax(-1, keepdim=True)
                dead = (row_max == -torch.inf).expand(*scores.shape[:2], 1)
                bias = (bias - row_max.nan_to_num(torch.nan, torch.inf, 0)).clamp_(min=_EXCLUDED)
                torch.addcmul(bias, scores, (row_max.abs() < ABSORBING_BIAS).float(), out=scores)
            log_weights = torch.log_softmax(scores, -1, out=spare)
            yield _Tile(rows, log_weights, torch.exp(log_weights, out=scores), dead)

    def _two_buffers(self, heads: int, queries: int) -> tuple[Tensor, ...]:
        count = heads * queries * self.keys
        if self._buffers.shape[1] < count:
            self._buffers = self._buffers.new_empty(2, count)
        return tuple(one[:count].view(heads, queries, self.keys) for one in self._buffers)

    def _bias(self, batch: int, heads: Tensor, queries: Tensor) -> Tensor | None:
        bias = None
        if self.mask is not None:
            mask = self.mask[batch if self.mask.shape[0] > 1 else 0]
            # An axis of length 1 is read at index 0, and so goes on broadcasting.
            planes = heads if mask.shape[0] > 1 else heads[:1] * 0
            part = mask[planes[:, None], queries if mask.shape[1] > 1 else queries[:1] * 0]
            if part.dtype == torch.float64:
                largest = torch.finfo(torch.float32).max
                part = part.clamp(-largest, largest).where(part.isfinite(), part)
            bias = torch.where(part, 0, -torch.inf) if part.dtype == torch.bool else part
        if (terms := bias_of_tile(self._call, batch, heads, queries)) is not None:
            bias = terms if bias is None else bias + terms
        if self.causal:
            ahead = torch.arange(self.keys, device=self.device) > (queries + self.offset)[:, None]
            bias = torch.where(ahead, -torch.inf, 0.0 if bias is None else bias)
        return None if bias is None else bias.float()


def _measure_slice(call: Call, plan: _core.Plan, values: Tensor, key_mass: Tensor) -> None:
    """Input that is not finite shows as NaN in the key mass."""
    tiles = _Tiles(call)
    first_row, query_list = plan.rows_in(call.native())
    if not query_list:
        return
    values = values[..., first_row : first_row + len(query_list)]
    if plan.row_count == plan.queries:
        queries = torch.arange(len(query_list), device=tiles.device)
    else:
        queries = upload(query_list, tiles.device)
    probes = [upload(keys, tiles.device) for keys in plan.probes]
    positions = plan.layout and Positions(plan.layout, queries + tiles.offset)
    chosen = tiles.q if len(queries) == tiles.q.shape[1] else tiles.q.index_select(1, queries)
    for batch, place, heads in tiles.groups(plan.heads, len(queries)):
        q, k = (tiles.load(x, batch, heads, tiles.product_dtype) for x in (chosen, tiles.k))
        for tile in tiles.sweep(q, k, batch, heads, queries):
            weights = tile.weights
            entropy = -tile.log_weights.mul_(weights).sum(-1)
            key_mass[batch, place] += 0 * entropy.sum(-1, keepdim=True)
            if tile.dead is not None:
                entropy.masked_fill_(tile.dead[..., 0], torch.nan)
                weights.masked_fill_(tile.dead, 0)
            columns = [entropy, weights[..., 0] + weights[..., -1] * (tiles.keys > 1)]
            columns += positions.columns(weights, tile.rows) if positions else []
            columns += [weights.index_select(-1, keys).sum(-1) for keys in probes]
            values[batch, place, :, tile.rows] = torch.stack(columns, 1)
            key_mass[batch, place] += weights.sum(1)


def _device_of(call: Call) -> torch.device:
    return call.q.device if isinstance(call.q, Tensor) else torch.device("cpu")


def in_own_precision(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Stops a host's autocast from lowering the precision of our products."""
    if torch.amp.autocast_mode.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def start_profile(slices: Sequence[Call], options: _core.ProfileOptions) -> OnDevice:
    plan = _core.Plan([call.native() for call in slices], options)
    device = _device_of(slices[0])
    heads = (plan.batch, len(plan.heads))
    values = torch.empty(
        *heads, plan.column_count, plan.row_count, dtype=torch.float32, device=device
    )
    key_mass = values.new_zeros(*heads, plan.keys)
    with in_own_precision(device):
        for call in slices:
            _measure_slice(call, plan, values, key_mass)
        return summarize(plan, values, key_mass)


def attention(call: Call) -> Tensor:
    tiles = _Tiles(call)
    _, count, all_heads, _ = tiles.q.shape
    if tiles.v is None:
        raise _core.Error("the attention output needs v")
    output = tiles.q.new_empty(*tiles.q.shape[:3], tiles.v.shape[3])
    queries = torch.arange(count, device=tiles.device)
    with in_own_precision(tiles.device):
        for batch, place, heads in tiles.groups(range(all_heads), count):
            q, k = (tiles.load(x, batch, heads, tiles.product_dtype) for x in (tiles.q, tiles.k))
            v = tiles.load(tiles.v, batch, heads, torch.float32)
            for tile in tiles.sweep(q, k, batch, heads, queries):
                result = tile.weights @ v
                if tile.dead is not None:
                    result.masked_fill_(tile.dead, 0)
                output[batch, tile.rows, place] = result.transpose(0, 1)
    return output


def attention_with_profile(call: Call, options: _core.ProfileOptions) -> tuple[Tensor, OnDevice]:
    return attention(call), start_profile([call], options)
