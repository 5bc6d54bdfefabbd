"""The usual way to profile attention: build the map in PyTorch, then reduce it."""

import math

import torch
from torch import Tensor

Grid = tuple[int, int, int]


def dense_profile(q: Tensor, k: Tensor, grid: Grid | None) -> dict[str, Tensor]:
    """q and k are [batch, tokens, heads, dim]. It leaves out `tube` and the spreads."""
    scores = q.transpose(1, 2).float() @ k.permute(0, 2, 3, 1).float()
    weights = scores.mul_(q.shape[-1] ** -0.5).softmax(-1)
    del scores
    row_entropy = -(weights * weights.clamp_min(1e-30).log()).sum(-1)
    found = {
        "entropy": row_entropy.mean(-1),
        "sink": (weights[..., 0] + weights[..., -1]).mean(-1),
        "key_map": weights.mean(-2),
        "query_map": 1 - row_entropy / math.log(k.shape[1]),
    }
    if grid is None:
        return found

    frames, rows, columns = grid
    by_frame = weights.unflatten(-1, (frames, -1)).unflatten(2, (frames, -1))
    frame_mass = by_frame.sum((3, 5))
    frame_distance = (torch.arange(frames)[:, None] - torch.arange(frames)).abs()
    own_frame = by_frame.diagonal(dim1=2, dim2=4).sum(-1)
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
    own_mass = own_frame.sum((-2, -1))
    return found | {
        "spatial": own_mass / q.shape[1],
        "frame_dist_mean": (frame_mass * frame_distance).sum((-2, -1)) / q.shape[1],
        "spatial_dist_mean": (own_frame * torch.cdist(places, places)).sum((-2, -1)) / own_mass,
    }
