"""The engine for tensors on any device: PyTorch, on one tile of the attention map at a time.

It measures the same columns for each query as the native engine (src/kernels/row_statistics.h),
and the core makes the profile from them.
"""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from . import _core
from ._call import Array, Call, compact
from ._core import Error

TILE_ELEMENTS = 2**24
"""Scores held at once, in fp32. The temporaries of a tile take a few times that."""

_ABSORBING_BIAS = 2.0**53  # As in src/kernels/cpu/block_worker.cpp.


def _as_tensor(array: Array, device: torch.device | None = None) -> Tensor:
    if isinstance(array, Tensor):
        return array.detach().to(device)
    # PyTorch takes no NumPy array that is read-only, reversed or byte-swapped.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C")).to(device)


class _Tiles:
    """Cuts one call into tiles of attention weights, [heads, queries, keys]."""

    def __init__(self, call: Call) -> None:
        native = call.native()
        q = _as_tensor(call.q)
        self.device = q.device

        def split_heads(array: Array) -> Tensor:
            tensor = _as_tensor(array, self.device)
            return tensor.unflatten(2, (native.heads, -1)) if tensor.ndim == 3 else tensor

        self.q, self.k = split_heads(q), split_heads(call.k)
        self.v = None if call.v is None else split_heads(call.v)
        self.mask = None if call.mask is None else compact(_as_tensor(call.mask, self.device))
        self.scale = native.scale
        self.causal = call.causal
        self.offset = call.query_offset or 0
        self.keys = self.k.shape[1]

    def groups(self, heads: Sequence[int], queries: int) -> Iterator[tuple[int, slice, Tensor]]:
        """(batch row, place in `heads`, head numbers), with as many heads as fill a tile."""
        per_head = max(queries, self.k.shape[3]) * self.keys
        size = max(1, TILE_ELEMENTS // per_head)
        numbers = torch.tensor(heads, device=self.device)
        for batch in range(self.q.shape[0]):
            for first in range(0, len(heads), size):
                yield batch, slice(first, first + size), numbers[first : first + size]

    def load(self, tensor: Tensor, batch: int, heads: Tensor) -> Tensor:
        """fp32 [heads, tokens, dim] of q, k or v."""
        group = self.q.shape[2] // tensor.shape[2]
        return tensor[batch].transpose(0, 1)[heads // group].float()

    def weights(
        self, q: Tensor, k: Tensor, batch: int, heads: Tensor, queries: Tensor
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """(place in `queries`, weights, whether each query is dead). A dead query's are zero."""
        size = max(1, TILE_ELEMENTS // (len(heads) * self.keys))
        for first in range(0, len(queries), size):
            some = queries[first : first + size]
            scores = (q[:, some] * self.scale) @ k.mT
            dead = torch.zeros_like(scores[..., :1], dtype=torch.bool)
            if (bias := self._bias(batch, heads, some)) is not None:
                peak = bias.amax(-1, keepdim=True)
                dead = dead | (peak == -torch.inf)
                scores.masked_fill_(peak.abs() >= _ABSORBING_BIAS, 0).add_(bias - peak)
            yield slice(first, first + len(some)), scores.softmax(-1).masked_fill_(dead, 0), dead

    def _bias(self, batch: int, heads: Tensor, queries: Tensor) -> Tensor | None:
        bias = None
        if self.mask is not None:
            mask = self.mask[batch if self.mask.shape[0] > 1 else 0]
            # An axis of length 1 is read at index 0, and so goes on broadcasting.
            heads = heads if mask.shape[0] > 1 else heads[:1] * 0
            part = mask[heads[:, None], queries if mask.shape[1] > 1 else queries[:1] * 0]
            if part.dtype == torch.float64:
                largest = torch.finfo(torch.float32).max
                part = part.clamp(-largest, largest).where(part.isfinite(), part)
            bias = part.float().log() if part.dtype == torch.bool else part.float()
        if self.causal:
            ahead = torch.arange(self.keys, device=self.device) > (queries + self.offset)[:, None]
            bias = torch.where(ahead, -torch.inf, 0.0 if bias is None else bias)
        return bias


def _mean_and_variance(mass: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
    total = mass.sum(-1, keepdim=True)
    share = mass / total.where(total > 0, 1)
    mean = (share * distance).sum(-1, keepdim=True)
    return mean[..., 0], (share * (distance - mean).square()).sum(-1)


def _positional_columns(weights: Tensor, tokens: Tensor, layout: _core.TokenLayout) -> list[Tensor]:
    """Queries off the grid get values too, which the core leaves out."""
    frames, rows, columns = layout.frames, layout.rows, layout.columns
    begin, end = layout.extra_before, layout.tokens - layout.extra_after
    grid = weights[..., begin:end].unflatten(-1, (frames, rows * columns))
    extra = weights[..., :begin].sum(-1) + weights[..., end:].sum(-1)

    def count_to(limit: int) -> Tensor:
        return torch.arange(limit, device=weights.device)

    place = (tokens - begin).clamp(0, end - begin - 1)[:, None]
    frame, row, column = place // (rows * columns), place // columns % rows, place % columns
    frame_distance = (count_to(frames) - frame).abs()
    elsewhere = frame_distance > 0
    frame_mass = grid.sum(-1)

    own_frame = grid[:, count_to(len(tokens)), frame[:, 0]]
    down = (count_to(rows) - row).float()[:, :, None]
    across = (count_to(columns) - column).float()[:, None, :]
    distance = (down.square() + across.square()).sqrt().flatten(1)

    near_row, near_column = row + count_to(9) // 3 - 1, column + count_to(9) % 3 - 1
    inside = (near_row >= 0) & (near_row < rows) & (near_column >= 0) & (near_column < columns)
    near = (near_row * columns + near_column) * inside
    beside = grid.gather(-1, near[None, :, None, :].expand(*grid.shape[:3], 9))
    tube = (beside * (elsewhere[:, :, None] & inside[:, None, :])).sum((-2, -1))

    return [
        own_frame.sum(-1),
        (frame_mass * elsewhere).sum(-1),
        extra,
        tube,
        *_mean_and_variance(frame_mass, frame_distance),
        *_mean_and_variance(own_frame, distance),
    ]


def _measure_slice(call: Call, plan: _core.Plan, statistics: _core.RowStatistics) -> None:
    tiles = _Tiles(call)
    first_row, query_list = plan.rows_in(call.native())
    queries = torch.tensor(query_list, dtype=torch.long, device=tiles.device)
    probes = [torch.tensor(keys, device=tiles.device) for keys in plan.probes]
    all_values = statistics.values()[..., first_row : first_row + len(queries)]

    # Results gather on the device, and cross to the host once.
    values = torch.empty(all_values.shape, dtype=torch.float32, device=tiles.device)
    key_mass = values.new_zeros(statistics.key_mass().shape)
    finite = values.new_ones(values.shape[:2], dtype=torch.bool)
    for batch, place, heads in tiles.groups(plan.heads, len(queries)):
        q, k = tiles.load(tiles.q, batch, heads), tiles.load(tiles.k, batch, heads)
        finite[batch, place] = q.isfinite().flatten(1).all(1) & k.isfinite().flatten(1).all(1)
        for rows, weights, dead in tiles.weights(q, k, batch, heads, queries):
            entropy = torch.special.entr(weights).sum(-1).masked_fill(dead[..., 0], torch.nan)
            columns = [entropy, weights[..., 0] + weights[..., -1] * (tiles.keys > 1)]
            if plan.layout is not None:
                columns += _positional_columns(weights, queries[rows] + tiles.offset, plan.layout)
            columns += [weights[..., keys].sum(-1) for keys in probes]
            values[batch, place, :, rows] = torch.stack(columns, 1)
            key_mass[batch, place] += weights.sum(1)

    all_values[...] = values.cpu().numpy()
    statistics.key_mass()[...] += key_mass.cpu().numpy()
    statistics.non_finite()[...] |= ~(finite & key_mass.isfinite().all(-1)).cpu().numpy()


def _in_fp32(call: Call) -> contextlib.AbstractContextManager[object]:
    """Stops a host's autocast from lowering the precision of our products."""
    device = call.q.device.type if isinstance(call.q, Tensor) else "cpu"
    if torch.amp.autocast_mode.is_autocast_available(device):
        return torch.autocast(device, enabled=False)
    return contextlib.nullcontext()


def profile(slices: Sequence[Call], options: _core.ProfileOptions) -> _core.Profile:
    plan = _core.Plan([call.native() for call in slices], options)
    statistics = _core.RowStatistics(plan)
    for call in slices:
        with _in_fp32(call):
            _measure_slice(call, plan, statistics)
    return _core.summarize(plan, statistics)


def attention(call: Call) -> Tensor:
    tiles = _Tiles(call)
    if tiles.v is None:
        raise Error("the attention output needs v")
    _, count, all_heads, _ = tiles.q.shape
    output = tiles.q.new_empty(*tiles.q.shape[:3], tiles.v.shape[3])
    queries = torch.arange(count, device=tiles.device)
    with _in_fp32(call):
        for batch, place, heads in tiles.groups(range(all_heads), count):
            q, k, v = (tiles.load(tensor, batch, heads) for tensor in (tiles.q, tiles.k, tiles.v))
            for rows, weights, dead in tiles.weights(q, k, batch, heads, queries):
                output[batch, rows, place] = (weights @ v).masked_fill_(dead, 0).transpose(0, 1)
    return output
