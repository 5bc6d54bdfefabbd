"""Finds a model's order of tokens by marking one, and its metrics from dense maps in float64."""

import contextlib
import math
from types import SimpleNamespace
from unittest import mock

import torch
import torch.nn.functional as F

from support import dense_weights

MARK = 300.0


@contextlib.contextmanager
def calls_of(module):
    """The q, k and dense map of each SDPA call that a module makes."""
    calls, inside = [], []
    original = F.scaled_dot_product_attention

    def spy(query, key, value, attn_mask=None, *more, **options):
        output = original(query, key, value, attn_mask, *more, **options)
        if inside:
            weights = dense_weights(query, key, attn_mask=attn_mask, scale=options.get("scale"))
            calls.append(SimpleNamespace(q=query.clone(), k=key.clone(), weights=weights))
        return output

    with (
        mock.patch.object(F, "scaled_dot_product_attention", spy),
        module.register_forward_pre_hook(lambda *_: inside.append(True)),
        module.register_forward_hook(lambda *_: inside.clear()),
    ):
        yield calls


def most_changed(before, after):
    """The token of [heads, tokens, dim] that a mark reached."""
    return int((after - before).norm(dim=(0, 2)).argmax())


def marked_latent(latent, patch, frame, row, column):
    marked = latent.clone()
    marked[:, 0, frame, row * patch, column * patch] += MARK
    return marked


def marked_prompt(prompt, word):
    marked = prompt.clone()
    marked[:, word] *= -1
    return marked


def grid_start(keys_of, latent, patch, grid):
    """Where the grid begins, having checked that it runs by frame, row and column from there."""
    plain = keys_of(latent)
    start = most_changed(plain, keys_of(marked_latent(latent, patch, 0, 0, 0)))
    frame, row, column = grid[0] - 1, 1, 2
    inner = most_changed(plain, keys_of(marked_latent(latent, patch, frame, row, column)))
    assert inner - start == (frame * grid[1] + row) * grid[2] + column
    return start


def moments(weights, distances):
    mean = (weights * distances).sum((1, 2)) / weights.sum((1, 2))
    square = (weights * distances**2).sum((1, 2)) / weights.sum((1, 2))
    return mean, (square - mean**2).clamp(min=0).sqrt()


def dense_metrics(weights, grid, start, queries):
    """Each for [heads], from [heads, queries, keys]. `queries` are those that are no padding."""
    own = slice(start, start + math.prod(grid))
    on_grid = weights[:, own, own]
    places = torch.cartesian_prod(*map(torch.arange, grid)).double()
    frames, rows, columns = (places[:, None] - places).abs().unbind(-1)
    is_near = (frames > 0) & (rows <= 1) & (columns <= 1)
    live = weights[:, queries]
    metrics = {
        "entropy": torch.special.entr(live).sum(-1).mean(-1),
        "sink": (live[..., 0] + live[..., -1]).mean(-1),
        "spatial": (on_grid * (frames == 0)).sum(-1).mean(-1),
        "temporal": (on_grid * (frames > 0)).sum(-1).mean(-1),
        "tube": (on_grid * is_near).sum(-1).mean(-1),
        "extra": 1 - on_grid.sum(-1).mean(-1),
    }
    metrics["entropy_norm"] = metrics["entropy"] / math.log(weights.shape[-1])
    distances = {
        "frame": (moments(on_grid, frames), max(grid[0] - 1, 1)),
        "spatial": (moments(on_grid * (frames == 0), rows.hypot(columns)), math.hypot(*grid[1:])),
    }
    for kind, ((mean, deviation), largest) in distances.items():
        for name, value in ((f"{kind}_dist_mean", mean), (f"{kind}_dist_std", deviation)):
            metrics |= {name: value, f"{name}_norm": value / largest}
    return metrics
