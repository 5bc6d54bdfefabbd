"""Tokens that sparse attention can gain on, and a model that attends with them."""

import torch
import torch.nn.functional as F
from torch import nn

from support import dense_weights

COUNT = 2200


def clustered(queries=COUNT, keys=COUNT, batch=1, heads=2, size=16, key_heads=None, seed=0):
    """q, k and v. Each query attends mostly to the keys of its own cluster."""
    generator = torch.Generator().manual_seed(seed)
    centres = 1.5 * torch.randn(6, size, generator=generator)

    def scattered(count, heads):
        own = centres[torch.randint(len(centres), (batch, count, heads), generator=generator)]
        return own + 0.3 * torch.randn(own.shape, generator=generator)

    k = scattered(keys, key_heads or heads)
    return scattered(queries, heads), k, torch.randn(k.shape, generator=generator)


def exact(q, k, v, mask=None):
    """In float64. A query with no key gives 0."""
    q, k, v = (one.transpose(1, 2).cpu() for one in (q, k, v))
    weights = dense_weights(q, k, attn_mask=None if mask is None else mask.cpu()).nan_to_num()
    return (weights @ v.double().repeat_interleave(q.shape[1] // v.shape[1], 1)).transpose(1, 2)


def errors_of(output, expected):
    """[batch, heads]"""
    squares = (output.cpu().double() - expected).square().sum((1, 3))
    return (squares / expected.square().sum((1, 3))).sqrt()


class Attention(nn.Module):
    """With `slices`, it computes its queries in so many calls, or cut at those places."""

    def forward(self, q, k, v, slices=1):
        k, v = k.transpose(1, 2), v.transpose(1, 2)
        parts = q.transpose(1, 2).tensor_split(slices, 2)
        return torch.cat([F.scaled_dot_product_attention(one, k, v) for one in parts], 2).transpose(
            1, 2
        )
