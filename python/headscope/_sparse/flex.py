"""Sparse attention on any device: it regroups and chooses there, and runs on FlexAttention.

The summaries are appended to the keys as further blocks, so that one softmax covers both.
"""

import contextlib
import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from .. import _core
from .._base.call import Call, compact
from .._base.exact import error_by_head, exact_rows, spread_sample
from .._engines.tiled import ABSORBING_BIAS
from .._engines.transfers import send
from .choice import KeyBlocks, Summaries, choose_blocks, summarize
from .grouping import BLOCK, rows_at, similar_order
from .result import SparseResult

_SAMPLED = 192
_LONGEST = 64
"""So many queries and keys are exact. They can decide a head's error, which a sample would miss."""
_TOKENS_AT_ONCE = 2**19
"""Over the heads that are worked on together. The choice takes about 5 kB for each."""


def has_key_mask(call: Call) -> bool:
    """Whether any mask is the same for all queries, as far as its shape shows."""
    return call.mask is None or compact(call.mask).shape[2] == 1


@functools.cache
def _kernel_for(device_type: str) -> Any:
    """Uncompiled, FlexAttention builds the whole map, which will do for tests on the CPU."""
    if device_type == "cpu":
        return flex_attention
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def _in_blocks(tokens: Tensor, before: int, after: int) -> tuple[Tensor, Tensor, int]:
    """The token at each place, and which places are no padding. So many blocks are grouped, and
    those with the extra and the longest tokens follow."""
    heads, count, _ = tokens.shape
    lengths = torch.linalg.vector_norm(tokens[:, before : count - after], dim=2)
    by_length = before + lengths.argsort(dim=1, descending=True, stable=True)
    usual = by_length[:, _LONGEST:].sort().values
    grouped = usual.gather(1, similar_order(rows_at(tokens, usual)))
    numbers = torch.arange(count, device=tokens.device)
    extra = torch.cat([numbers[:before], numbers[count - after :]]).expand(heads, -1)
    extra = torch.cat([extra, by_length[:, :_LONGEST]], 1)
    parts = [F.pad(part, (0, -part.shape[1] % BLOCK), value=-1) for part in (grouped, extra)]
    order = torch.cat(parts, 1)
    return order.where(order >= 0, grouped[:, -1:]), order[0] >= 0, parts[0].shape[1] // BLOCK


def _listed(is_taken: Tensor) -> tuple[Tensor, Tensor]:
    """As a `BlockMask` has them: how many blocks each row takes, and those first."""
    first = is_taken.int().argsort(dim=-1, descending=True, stable=True)
    return is_taken.sum(-1).int()[None], first.int()[None]


def _attend(
    q: Tensor, keys: KeyBlocks, summaries: Summaries, is_exact: Tensor, scale: float
) -> Tensor:
    blocks = is_exact.shape[2]
    padding = -blocks % BLOCK
    k, v = (
        torch.cat([own.flatten(1, 2), F.pad(mean, (0, 0, 0, padding)).to(own.dtype)], 1)
        for own, mean in ((keys.k, summaries.k), (keys.v, summaries.v))
    )
    bias = torch.cat([keys.bias.flatten(1), F.pad(summaries.bias, (0, padding))], 1)
    is_seen = torch.cat([is_exact, F.pad(~is_exact, (0, padding))], 2)
    own_keys = blocks * BLOCK

    def add_bias(score: Tensor, _: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return score + bias[head, key]

    def sees(_: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        column = torch.where(key < own_keys, key // BLOCK, key - own_keys + blocks)
        return is_seen[head, query // BLOCK, column]

    summary_blocks = (0, (blocks + padding) // BLOCK)
    whole = F.pad(is_exact, summary_blocks)
    masked = F.pad(torch.zeros_like(is_exact), summary_blocks, value=True)
    mask = BlockMask.from_kv_blocks(*_listed(masked), *_listed(whole), BLOCK, sees)
    # A capture may have switched compilation off.
    stance = contextlib.nullcontext() if q.is_cpu else torch.compiler.set_stance("default")
    with stance:
        output: Tensor = _kernel_for(q.device.type)(
            q[None], k[None], v[None], add_bias, mask, scale
        )
    return output[0]


def _key_bias(call: Call) -> Tensor:
    """[heads, keys], of a call with one batch row."""
    shape = call.q.shape[2], call.k.shape[1]
    if call.mask is None:
        return torch.zeros(shape, device=call.q.device)
    mask: Tensor = compact(call.mask)[0, :, 0]
    bias = mask.float().log() if mask.dtype == torch.bool else mask.float()
    return bias.expand(shape)


def _extra_queries(call: Call, options: _core.SparseOptions) -> tuple[int, int]:
    queries, keys = call.q.shape[1], call.k.shape[1]
    if call.query_offset is None and queries != keys:
        return options.exact_before, options.exact_after
    first = call.query_offset or 0
    before = max(options.extra_before - first, options.exact_before)
    return before, max(first + queries - (keys - options.extra_after), options.exact_after)


def has_room(call: Call, options: _core.SparseOptions) -> bool:
    """A slice may hold mostly extra queries."""
    return bool(call.q.shape[1] - sum(_extra_queries(call, options)) >= 4 * _SAMPLED)


def _of_some_heads(call: Call, options: _core.SparseOptions) -> tuple[Tensor, Tensor, Tensor]:
    """The output, density and error of a call with one batch row, and a k and v for each head."""
    q, k, v = (one[0].transpose(0, 1).to(call.q.dtype) for one in (call.q, call.k, call.values))
    scale = call.described.scale
    key_order, is_key, grouped_keys = _in_blocks(k, options.extra_before, options.extra_after)
    bias = _key_bias(call)
    highest = bias.amax(1, keepdim=True).nan_to_num(neginf=0)
    bias = (bias - highest).gather(1, key_order).where(is_key, -math.inf)
    blocked = (
        one.unflatten(1, (-1, BLOCK))
        for one in (rows_at(k, key_order), rows_at(v, key_order), bias)
    )
    keys = KeyBlocks(next(blocked), next(blocked), next(blocked), grouped_keys)
    before, after = _extra_queries(call, options)
    order, is_query, grouped_queries = _in_blocks(q, before, after)
    q = rows_at(q, order)
    if call.mask is not None:  # A vast bias swallows the scores.
        q.masked_fill_(highest[..., None].abs() >= ABSORBING_BIAS, 0)

    # The choice takes its sample from the even places, and the check from the odd ones.
    generator = torch.Generator().manual_seed(options.seed)
    count = call.q.shape[1] - before - after - _LONGEST
    choosing, checking = (
        send(2 * spread_sample(_SAMPLED, count // 2, generator) + side, q.device) for side in (0, 1)
    )
    summaries = summarize(keys, q, scale)
    is_exact = choose_blocks(q, keys, summaries, choosing, scale, options.budget)
    is_exact[:, grouped_queries:] = True
    regrouped = _attend(q, keys, summaries, is_exact, scale)

    places = torch.arange(order.shape[1], device=q.device).expand_as(order)
    own_places = torch.empty_like(order[:, : call.q.shape[1]])
    own_places.scatter_reduce_(1, order, places, "amin", include_self=False)
    sample = q[:, checking].transpose(0, 1)[None]
    exact = exact_rows(Call(sample, call.k, call.v, call.mask, scale=scale))
    error = error_by_head(regrouped[:, checking].transpose(0, 1)[None], exact)[0]
    sizes = (one.view(-1, BLOCK).sum(1).float() for one in (is_query, is_key))
    pairs = next(sizes)[:, None] * next(sizes)
    density = 1 - (~is_exact * pairs).sum((1, 2)) / pairs.sum()
    return rows_at(regrouped, own_places).transpose(0, 1), density, error.where(density < 1, 0)


@torch.no_grad()
def on_device(call: Call, options: _core.SparseOptions) -> SparseResult:
    """For torch tensors with four axes, that `has_key_mask` and `has_room`."""
    batch, queries, heads, _ = call.q.shape
    output = call.q.new_empty(batch, queries, heads, call.values.shape[3])
    density, error = torch.empty(2, batch, heads, device=call.q.device)
    at_once = max(1, _TOKENS_AT_ONCE // max(queries, call.k.shape[1]))
    with torch.autocast(call.q.device.type, enabled=False):
        for row in range(batch):
            own = call.with_rows(slice(row, row + 1))
            for first in range(0, heads, at_once):
                end = min(first + at_once, heads)
                results = _of_some_heads(own.with_heads(list(range(first, end))), options)
                output[row, :, first:end], density[row, first:end], error[row, first:end] = results
    return SparseResult(output, density, error, {})
