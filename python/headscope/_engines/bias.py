"""A call's bias terms as tensors on its device."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .._base.call import BiasTerm, Call, compact
from .transfers import send

MOST_MASK_ELEMENTS = 2**24
"""Of a mask that is built from terms."""


def _product(term: BiasTerm, queries: Tensor | slice, device: torch.device) -> Tensor:
    """[queries, keys]"""
    of_queries, of_keys = (send(torch.from_numpy(one), device) for one in (term.queries, term.keys))
    return torch.outer(of_queries[queries], of_keys).nan_to_num_(0, neginf=-torch.inf)


def bias_of_tile(call: Call, row: int, heads: Tensor, queries: Tensor) -> Tensor | None:
    """[heads or 1, queries, keys], in float32."""
    bias = None
    for term in (term for term in call.bias if term.row == row):
        own = _product(term, queries, queries.device)[None]
        if len(term.heads) < call.q.shape[2]:
            is_biased = np.isin(np.arange(call.q.shape[2]), term.heads)
            own = own.where(send(torch.from_numpy(is_biased), heads.device)[heads, None, None], 0)
        bias = own if bias is None else bias + own
    return bias


def mask_elements(call: Call) -> int:
    """The size of the mask of `with_dense_bias`."""
    batch, queries, heads, _ = call.q.shape
    is_shared = all(len(term.heads) == heads for term in call.bias)
    if call.mask is not None and compact(call.mask).shape[1] > 1:
        is_shared = False
    return int(batch * (1 if is_shared else heads) * queries * call.k.shape[1])


def with_dense_bias(call: Call, queries: slice = slice(None)) -> Call:
    """Some queries of a call, with the terms in its mask."""
    device, (batch, count, heads, _) = call.q.device, call.q.shape
    numbers = torch.arange(count, device=device)[queries]
    all_heads = torch.arange(heads, device=device)
    tiles = (bias_of_tile(call, row, all_heads, numbers) for row in range(batch))
    zeros = torch.zeros(1, len(numbers), call.k.shape[1], device=device)
    bias = torch.stack(torch.broadcast_tensors(*(zeros if one is None else one for one in tiles)))
    if call.mask is not None:
        mask = compact(call.mask)
        mask = mask if mask.shape[2] == 1 else mask[:, :, queries]
        bias = bias.where(mask, -torch.inf) if mask.dtype == torch.bool else bias + mask
    if call.causal:
        ahead = torch.arange(call.k.shape[1], device=device) > numbers[:, None] + (
            call.query_offset or 0
        )
        bias = bias.masked_fill(ahead, -torch.inf)
    offset = None if call.query_offset is None else call.query_offset + (queries.start or 0)
    mask = bias.to(call.q.dtype)
    return dataclasses.replace(
        call, q=call.q[:, queries], mask=mask, causal=False, query_offset=offset, bias=()
    )


def alike_parts(call: Call) -> Iterator[tuple[slice, list[int]]]:
    """Rows and heads that have the same terms. Neighbouring rows with none come together."""
    batch, _, heads, _ = call.q.shape
    first = 0
    for row in sorted({term.row for term in call.bias}):
        if first < row:
            yield slice(first, row), list(range(heads))
        first = row + 1
        terms = [set(term.heads) for term in call.bias if term.row == row]
        groups: dict[tuple[bool, ...], list[int]] = {}
        for head in range(heads):
            groups.setdefault(tuple(head in term for term in terms), []).append(head)
        yield from ((slice(row, first), group) for group in groups.values())
    if first < batch:
        yield slice(first, batch), list(range(heads))
