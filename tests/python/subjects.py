"""A still and a moving subject on a grid of 3x8x12, as tokens and as pixels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import headscope as hs

GRID = (3, 8, 12)
STILL = np.zeros(GRID[1:], bool)
STILL[1:4, 1:6] = True
MOVING = np.stack([np.roll(STILL, 3 * frame, 1) for frame in range(3)])


def pixels(tokens, side=16):
    return np.kron(tokens, np.full((side, side), 255)).astype(np.uint8)


MASK = pixels(STILL)
CLIP = np.stack([pixels(MOVING[(frame + 7) // 8]) for frame in range(17)])
COLOURS = np.stack([CLIP // 2, CLIP // 3 + 40, 200 - CLIP // 2], -1)


class Attention(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x)


def model_and_input():
    x = torch.randn(1, 2, int(np.prod(GRID)), 8, generator=torch.Generator().manual_seed(0))
    return nn.Sequential(Attention()), x


def make_run():
    model, x = model_and_input()
    with hs.capture(model, grid=GRID, quiet=True) as run:
        model(x)
    return run


RUN = make_run()


def assert_zone(mask, tokens=STILL, **options):
    found = hs.zone(RUN, mask, **options).mask
    np.testing.assert_array_equal(found, np.broadcast_to(tokens, GRID))


def assert_edits_zone(edit, tokens=STILL):
    """For an edit that zeroes head 0."""
    model, x = model_and_input()
    with hs.steer(model, edit, grid=GRID):
        is_zeroed = (model(x)[0, 0] == 0).all(-1)
    np.testing.assert_array_equal(is_zeroed.view(GRID), np.broadcast_to(tokens, GRID))


def backdrop(frames):
    figure = hs.plot.key_map(RUN, heads=0, frames=frames, frame_mode="all", cell_size=32, opacity=0)
    return figure.array().astype(int)


def assert_frames(frames, expected=COLOURS, levels=1):
    np.testing.assert_allclose(backdrop(frames), backdrop(expected), rtol=0, atol=levels)
