"""Chooses the key blocks that each query block attends to exactly, for many heads at once.

The method is that of src/kernels/sparse/sparse.cpp. Nothing here waits for the device.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .grouping import BLOCK

_VOTER_STRIDE = 2
_VARIANCE_QUERIES = 48
_DENSITIES = [0.01 * 90 ** (place / 47) for place in range(48)]
"""Those that are tried, from 0.01 to 0.9."""


@dataclass(frozen=True)
class KeyBlocks:
    """k and v are [heads, blocks, BLOCK, dim], and the bias is without the last axis."""

    k: Tensor
    v: Tensor
    bias: Tensor
    grouped: int
    """The blocks after these are always exact."""


@dataclass(frozen=True)
class Summaries:
    """In float32, with an entry for each head and block."""

    k: Tensor
    v: Tensor
    bias: Tensor
    spread: Tensor
    """How much the summary misses, for its weight."""


def _lift_of(variance: Tensor) -> Tensor:
    """See `lift_of` in src/kernels/sparse/head.cpp."""
    log_keys = math.log(BLOCK)
    highest = (2 * variance * log_keys).sqrt() - log_keys
    return torch.where(variance < 2 * log_keys, variance / 2, highest) / 2


def summarize(keys: KeyBlocks, q: Tensor, scale: float) -> Summaries:
    """`q` is [heads, queries, dim]."""
    weights = keys.bias.softmax(-1).nan_to_num()[:, :, None]
    k, v = keys.k.float(), keys.v.float()
    mean_k, mean_v = weights @ k, weights @ v
    sample = scale * q[:, :: q.shape[1] // _VARIANCE_QUERIES].float()
    deviations = (k - mean_k).flatten(1, 2) @ sample.mT
    score_variance = (weights[:, :, 0] * deviations.square().mean(-1).view_as(keys.bias)).sum(-1)
    from_centre = (v - mean_v.mean(1, keepdim=True)).square().sum(-1)
    spread = score_variance * (weights[:, :, 0] * from_centre).sum(-1)
    bias = keys.bias.logsumexp(-1) + _lift_of(score_variance)
    return Summaries(mean_k[:, :, 0], mean_v[:, :, 0], bias, spread)


def needs_of(q: Tensor, summaries: Summaries, scale: float) -> Tensor:
    """[heads, query blocks, key blocks]"""
    scores = scale * q[:, ::_VOTER_STRIDE].float() @ summaries.k.mT + summaries.bias[:, None]
    votes = scores.softmax(-1).square().unflatten(1, (-1, BLOCK // _VOTER_STRIDE)).sum(2)
    needs: Tensor = votes * summaries.spread[:, None]
    return needs


def _errors_by_threshold(
    q: Tensor, keys: KeyBlocks, summaries: Summaries, is_exact: Tensor
) -> Tensor:
    """[heads, thresholds]. For a scaled sample `q`, with [heads, q, thresholds, blocks]."""
    scores = (q @ keys.k.float().flatten(1, 2).mT).unflatten(2, (-1, BLOCK)) + keys.bias[:, None]
    highest = scores.amax((2, 3), keepdim=True)
    probabilities = (scores - highest).exp()
    numerators = (probabilities.transpose(1, 2) @ keys.v.float()).transpose(1, 2)
    denominators = probabilities.sum(-1, keepdim=True)
    exact = numerators.sum(2, keepdim=True) / denominators.sum(2, keepdim=True)

    standing_in = (q @ summaries.k.mT + summaries.bias[:, None] - highest[..., 0]).exp()
    kept = is_exact.float()
    left = (1 - kept) * standing_in[:, :, None]
    sums = kept @ numerators + left @ summaries.v[:, None]
    outputs = sums / (kept @ denominators + left.sum(-1, keepdim=True))
    errors: Tensor = (outputs - exact).square().sum((1, 3)) / exact.square().sum((1, 3))
    return errors.sqrt()


def choose_blocks(
    q: Tensor, keys: KeyBlocks, summaries: Summaries, sampled: Tensor, scale: float, budget: float
) -> Tensor:
    """[heads, query blocks, key blocks]: true where exact. `sampled` are places in `q`."""
    needs = needs_of(q, summaries, scale)
    ranked = needs[..., : keys.grouped].flatten(1).sort(descending=True).values
    thresholds = torch.stack([ranked[:, int(share * ranked.shape[1])] for share in _DENSITIES], 1)
    needs[..., keys.grouped :] = math.inf
    is_exact = needs[:, sampled // BLOCK, None] >= thresholds[:, None, :, None]
    errors = _errors_by_threshold(scale * q[:, sampled].float(), keys, summaries, is_exact)

    # The least density from which all higher ones keep to the budget. NaN does not.
    keeping = (errors <= budget).flip(1).long().cumprod(1).sum(1, keepdim=True)
    chosen = thresholds.gather(1, (len(_DENSITIES) - keeping).clamp(max=len(_DENSITIES) - 1))
    return (needs >= chosen[..., None]) | (keeping[..., None] == 0)
