"""Regroups tokens into blocks of similar ones, for many heads at once on any device.

It halves groups along their main axes as src/kernels/sparse/grouping.cpp does. The groups' sizes
follow from the number of tokens alone, so all of one level are halved together, by a sort.
"""

import functools
import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from .._engines.transfers import send

BLOCK = 128
"""The tokens of one of FlexAttention's blocks."""

_SAMPLED = 128
_POWER_ROUNDS, _SIDE_ROUNDS = 2, 2


def rows_at(tokens: Tensor, places: Tensor) -> Tensor:
    """From [heads, tokens, dim] and [heads, places]."""
    return tokens.gather(1, places[..., None].expand(-1, -1, tokens.shape[2]))


@functools.lru_cache(16)
def _levels(count: int, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """For each halving: the group of each place, and the places of each group's sample."""
    levels, edges = [], [0, count]
    with torch.inference_mode(False), torch.device("cpu"):
        while len(edges) - 1 < -(-count // BLOCK):
            starts, sizes = torch.tensor(edges[:-1]), torch.tensor(edges).diff()
            sampled = starts[:, None] + sizes[:, None] * torch.arange(_SAMPLED) // _SAMPLED
            groups = torch.repeat_interleave(sizes)
            levels.append((send(groups, device), send(sampled.flatten(), device)))
            halves = (a + -(-(b - a) // BLOCK) // 2 * BLOCK for a, b in itertools.pairwise(edges))
            edges = sorted({*edges, *halves})
    return levels


def _main_axes(samples: Tensor) -> Tensor:
    """From [heads, groups, sampled, dim]."""
    centred = samples - samples.mean(2, keepdim=True)
    axes = centred[:, :, :1] - centred[:, :, -1:]
    for round_number in range(_POWER_ROUNDS + _SIDE_ROUNDS):
        weights = F.normalize(axes, dim=-1, eps=1e-4) @ centred.mT
        weights = (
            weights.sign()
            if round_number >= _POWER_ROUNDS
            else F.normalize(weights, dim=-1, eps=1e-4)
        )
        axes = weights @ centred
    return F.normalize(axes[:, :, 0], dim=-1, eps=1e-4)


def similar_order(tokens: Tensor) -> Tensor:
    """[heads, tokens]: an order in which each run of `BLOCK` tokens is alike."""
    heads, count, _ = tokens.shape
    order = torch.arange(count, device=tokens.device).expand(heads, -1)
    for groups, sampled in _levels(count, tokens.device):
        axes = _main_axes(rows_at(tokens, order[:, sampled]).unflatten(1, (-1, _SAMPLED)))
        own_groups = torch.empty_like(order).scatter_(1, order, groups.expand(heads, -1))
        along = (tokens @ axes.mT).gather(2, own_groups[..., None])[..., 0].float().nan_to_num()
        # Each group keeps to its own stretch of the keys, so one sort orders them all.
        within = along / along.abs().amax(1, keepdim=True).clamp(min=1e-30)
        order = (own_groups.double() * 4 + within).argsort(dim=1, stable=True)
    return order
