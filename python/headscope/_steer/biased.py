"""Attention under bias terms, with no array of all queries and keys.

A term is one number for each query times one for each key, just as a channel of q and k is. So it
becomes a further channel, and PyTorch's fused kernels need no mask for it. Heads and rows without
terms go to the host's attention as they are.
"""

import dataclasses
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _core
from .._base.call import BiasTerm, Call
from .._base.exact import exact_rows
from .._core import Error
from .._engines.bias import MOST_MASK_ELEMENTS, alike_parts, mask_elements, with_dense_bias
from .._engines.transfers import send, upload
from .._hooks.calls import Attend

_HIDING = -8192.0
"""Stands for -infinity. It leaves no weight, and its channel still fits float16."""

_GAIN = 2.0**14
"""For the side of a term that is 0 or 1, so that the other's channel stays small."""

_CHANNEL_MULTIPLE = 8
"""Of the head sizes that fused kernels take."""

_ELEMENTS_AT_ONCE = 2**24
"""Of q, in the heads that are copied and computed together."""


def _is_switch(values: NDArray[np.float32]) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _channels_of(term: BiasTerm, scale: float) -> tuple[NDArray[np.float32], ...]:
    """For q and for k."""
    sides = term.queries, term.keys
    factors = (
        (1 / (scale * _GAIN), _GAIN) if _is_switch(term.keys) else (_GAIN, 1 / (scale * _GAIN))
    )
    return tuple(
        np.maximum(one, _HIDING) * np.float32(f) for one, f in zip(sides, factors, strict=True)
    )


def _appended(tensor: Tensor, channels: list[NDArray[np.float32]]) -> Tensor:
    """With those channels for every head, and zeros up to the next size that kernels take."""
    padding = -(tensor.shape[3] + len(channels)) % _CHANNEL_MULTIPLE
    stacked = np.pad(np.stack(channels, 1), ((0, 0), (0, padding)))
    added = send(torch.from_numpy(stacked), tensor.device).to(tensor.dtype)
    return torch.cat([tensor, added[None, :, None].expand(*tensor.shape[:3], -1)], 3)


def has_room_for_channels(call: Call) -> bool:
    return bool(call.q.shape[3] + len(call.bias) <= _core.MAX_HEAD_SIZE and call.described.scale)


def with_channels(call: Call) -> Call:
    """For one row, whose heads all have every term."""
    if not call.bias:
        return call
    scale = call.described.scale
    of_q, of_k = zip(*(_channels_of(term, scale) for term in call.bias), strict=True)
    q, k = _appended(call.q, list(of_q)), _appended(call.k, list(of_k))
    return dataclasses.replace(call, q=q, k=k, scale=scale, bias=())


def _by_channels(call: Call) -> Tensor:
    """v must be as wide as q. Its further channels measure the attention on each term's keys, and a
    query that attends to hidden ones has no other left."""
    size, terms = call.values.shape[3], call.bias
    v = _appended(call.values, [(term.keys != 0).astype(np.float32) for term in terms])
    output = exact_rows(dataclasses.replace(with_channels(call), v=v))
    hides = np.stack([term.queries == -np.inf for term in terms], 1)
    if not hides.any():
        return output[..., :size]
    on_hidden = (
        output[..., size : size + len(terms)] * send(torch.from_numpy(hides), v.device)[:, None]
    )
    return output[..., :size] * (on_hidden.sum(3, keepdim=True) < 0.5)


def _by_masks(call: Call, attend: Attend) -> Tensor:
    """A stretch of queries at a time."""
    queries = call.q.shape[1]
    step = max(1, queries * MOST_MASK_ELEMENTS // mask_elements(call))
    parts = []
    for first in range(0, queries, step):
        part = with_dense_bias(call, slice(first, first + step))
        mask = cast(Tensor, part.mask)
        is_dead = mask.amax(3, keepdim=True) == -torch.inf  # Some backends would give NaN.
        output = attend(dataclasses.replace(part, mask=mask.masked_fill(is_dead, 0)))
        parts.append(output.masked_fill(is_dead.transpose(1, 2), 0))
    return torch.cat(parts, 1)


def part_of(call: Call, rows: slice, heads: list[int]) -> Call:
    own = call if rows == slice(0, len(call.q)) else call.with_rows(rows)
    if len(heads) == call.q.shape[2]:
        return own
    return own.with_heads(heads)


def attend_biased(attend: Attend, is_pinned: bool, call: Call) -> Tensor:
    """A pinned backend must run, and so gets the terms as masks."""
    if not call.bias:
        return attend(call)
    if any(len(term.keys) != call.k.shape[1] for term in call.bias):
        raise Error(
            f"a transfer's source has {call.k.shape[1]} keys, and the routed attention "
            f"{len(call.bias[0].keys)}; pad both prompts to one length"
        )
    output: Tensor = call.values.new_empty(*call.q.shape[:3], call.values.shape[3])
    at_once = max(1, _ELEMENTS_AT_ONCE // (call.q.shape[1] * call.q.shape[3]))
    for rows, heads in alike_parts(call):
        has_terms = any(term.row == rows.start and heads[0] in term.heads for term in call.bias)
        takes_channels = has_terms and not is_pinned and has_room_for_channels(call)
        step = at_once if takes_channels else len(heads)
        for some in (heads[first : first + step] for first in range(0, len(heads), step)):
            part = part_of(call, rows, some)
            if takes_channels:
                result = _by_channels(part)
            else:
                result = _by_masks(part, attend) if has_terms else attend(part)
            is_run = some[-1] - some[0] + 1 == len(some)
            places = slice(some[0], some[-1] + 1) if is_run else upload(some, output.device)
            output[rows, :, places] = result.to(output.dtype)
    return output
