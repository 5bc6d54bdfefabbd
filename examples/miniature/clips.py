"""The training data: a coloured shape that moves over a still background, and its sound."""

from typing import NamedTuple

import torch
from torch import Tensor

GRID = FRAMES, ROWS, COLUMNS = (5, 6, 6)
PATCH = 3
SIZE = ROWS * PATCH
SPEED = 2.25
"""Pixels a frame."""

COLOURS = {
    "red": (1, 0.15, 0.1),
    "green": (0.1, 1, 0.2),
    "blue": (0.2, 0.45, 1),
    "yellow": (1, 0.9, 0.1),
}
SHAPES = ("disc", "square")
DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
WORDS = ("a", *COLOURS, *SHAPES, "moves", *DIRECTIONS)


class Prompt(NamedTuple):
    colour: str
    shape: str
    direction: str

    def words(self) -> list[str]:
        return ["a", self.colour, self.shape, "moves", self.direction]

    def embedding(self) -> Tensor:
        return torch.eye(len(WORDS))[[WORDS.index(word) for word in self.words()]]


def random_prompt(generator: torch.Generator) -> Prompt:
    choices = [list(COLOURS), SHAPES, list(DIRECTIONS)]
    return Prompt(*(one[torch.randint(len(one), (), generator=generator)] for one in choices))


def make_clip(prompt: Prompt, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Pixels of [frames, height, width, 3] from 0 to 1; and each frame's pitch and pan."""
    direction = torch.tensor(DIRECTIONS[prompt.direction])
    room = SIZE - 6 - SPEED * (FRAMES - 1) * direction.abs()
    middle = SIZE / 2 + room * (torch.rand(2, generator=generator) - 0.5)
    centres = middle + SPEED * (torch.arange(FRAMES)[:, None] - (FRAMES - 1) / 2) * direction

    return draw([(prompt.colour, prompt.shape, centres)], generator)


def draw(
    shapes: list[tuple[str, str, Tensor]], generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """From each one's colour, shape and centre in every frame. The first makes the sound."""
    places = torch.cartesian_prod(*[torch.arange(SIZE) + 0.5] * 2).view(SIZE, SIZE, 2)
    top, bottom = 0.35 * torch.rand(2, 3, generator=generator)
    pixels = torch.lerp(top, bottom, places[..., :1] / SIZE)
    for colour, shape, centres in shapes:
        away = (places - centres[:, None, None]).abs()
        distance = away.norm(dim=-1) if shape == "disc" else away.amax(-1)
        cover = (3.5 - distance).clamp(0, 1)[..., None]
        pixels = torch.lerp(pixels, torch.tensor(COLOURS[colour]).float(), cover)
    return pixels, 4 * (shapes[0][2] / SIZE - 0.5) * torch.tensor([-1, 1])


def to_tokens(pixels: Tensor) -> Tensor:
    """The latent is the clip itself, in patches: [batch, tokens, channels]."""
    patches = pixels.view(-1, FRAMES, ROWS, PATCH, COLUMNS, PATCH, 3).transpose(3, 4)
    return 4 * (patches.flatten(4).flatten(1, 3) - 0.25)


def to_pixels(tokens: Tensor) -> Tensor:
    patches = (tokens / 4 + 0.25).view(-1, FRAMES, ROWS, COLUMNS, PATCH, PATCH, 3)
    return patches.transpose(3, 4).reshape(-1, FRAMES, SIZE, SIZE, 3).clamp(0, 1)
