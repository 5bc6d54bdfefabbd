"""A small run for the analyses and pictures, and the dense maps that it is checked against."""

import functools
import math

import numpy as np
import torch

import headscope as hs
from support import Model, spy_on_sdpa, tokens

VIDEO = (3, 4, 6)
TEXT = 7
STEPS, BLOCKS, HEADS = 3, 3, 2
ALL_HEADS = [(block, head) for block in range(BLOCKS) for head in range(HEADS)]


def generate(model, seed=0, count=72, **options):
    for step in range(STEPS):
        model(tokens(count, seed=10 * seed + step), tokens(TEXT, seed=seed), **options)


def record(seed=0, grid=VIDEO, extra=(0, 0), attn_mask=None, **options):
    model = Model(BLOCKS)
    with hs.capture(model, grid=grid, extra=extra, quiet=True, **options) as run:
        generate(model, seed, math.prod(grid) + sum(extra), attn_mask=attn_mask)
    return run


@functools.cache
def dense(stream="self", seed=0, count=72, attn_mask=None):
    """[step, block, head, query, key], in float64."""
    with spy_on_sdpa() as maps:
        generate(Model(BLOCKS), seed, count, attn_mask=attn_mask)
    of_stream = maps[0::2] if stream == "self" else maps[1::2]
    return torch.cat(of_stream).unflatten(0, (STEPS, BLOCKS)).numpy()


def row_entropy(weights):
    return torch.special.entr(torch.from_numpy(weights)).sum(-1).numpy()


def focus(weights):
    return 1 - row_entropy(weights) / np.log(weights.shape[-1])


def by_head(rows, name):
    """[block, head], from rows in any order."""
    table = np.full((BLOCKS, HEADS), np.nan)
    for row in rows:
        table[row["block"], row["head"]] = row[name]
    return table


def pairs(rows):
    return [(row["block"], row["head"]) for row in rows]


def ranked(table):
    """Heads by their values, highest first."""
    return sorted(ALL_HEADS, key=lambda pair: -table[pair])
