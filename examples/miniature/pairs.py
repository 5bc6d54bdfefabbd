"""A second miniature, whose prompts can name two shapes, or two motions in turn.

Its text encoder keeps no order of the words, so a prompt cannot say which shape is on the left, or
which motion comes first. It was trained without any routes.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import LTX2VideoTransformer3DModel
from safetensors.torch import load_file
from torch import Tensor

from . import clips
from .clips import COLOURS, DIRECTIONS, FRAMES, SHAPES, SIZE, SPEED, draw
from .model import denoise, make_model, noise

WEIGHTS = Path(__file__).with_name("pairs.safetensors")
WORDS = (*clips.WORDS, "and")
TOKENS = 7


def tokenizer(prompt: str, **_: Any) -> dict[str, list[tuple[int, int]]]:
    """As much of one from transformers as Headscope asks for. Each word is a token."""
    return {"offset_mapping": [word.span() for word in re.finditer(r"\w+", prompt)]}


def embedding(prompt: str) -> Tensor:
    """As in a real encoder, neighbours mix: a colour and its shape each hold some of the other."""
    words = re.findall(r"\w+", prompt)
    if len(words) > TOKENS or not set(words) <= set(WORDS):
        raise ValueError(f"a prompt has up to {TOKENS} of these words: {', '.join(WORDS)}")
    own = torch.eye(len(WORDS))[[WORDS.index(word) for word in words]]
    mixed = torch.zeros(TOKENS, len(WORDS))
    mixed[: len(words)] = own
    for place, word in enumerate(words[:-1]):
        if word in COLOURS:
            mixed[place : place + 2] += 0.5 * own[place : place + 2].flip(0)
    return mixed


def _pick(choices: Sequence[str], generator: torch.Generator) -> str:
    return choices[torch.randint(len(choices), (), generator=generator)]


def two_shapes(generator: torch.Generator) -> list[tuple[str, str]]:
    """The colour and shape of each. Their colours differ."""
    first = _pick(list(COLOURS), generator)
    second = _pick([colour for colour in COLOURS if colour != first], generator)
    return [(colour, _pick(SHAPES, generator)) for colour in (first, second)]


def two_motions(generator: torch.Generator) -> list[str]:
    """At right angles."""
    first = _pick(list(DIRECTIONS), generator)
    across = ("up", "down") if first in ("left", "right") else ("left", "right")
    return [first, _pick(across, generator)]


def _side_by_side(generator: torch.Generator, count: int) -> tuple[str, Tensor, Tensor]:
    shapes = two_shapes(generator)[:count]
    sides = torch.randperm(2, generator=generator)[:count]
    placed = []
    for (colour, shape), side in zip(shapes, sides, strict=True):
        row, column = torch.rand(2, generator=generator) - 0.5
        centre = torch.stack([SIZE / 2 + (SIZE - 7) * row, SIZE * (0.25 + side / 2) + 1.5 * column])
        placed.append((colour, shape, centre.expand(FRAMES, 2)))
    return " and ".join(f"a {colour} {shape}" for colour, shape in shapes), *draw(placed, generator)


def _turning(generator: torch.Generator, count: int) -> tuple[str, Tensor, Tensor]:
    (colour, shape), _ = two_shapes(generator)
    motions = two_motions(generator)[:count]
    order = torch.randperm(count, generator=generator)
    before, after = (torch.tensor(DIRECTIONS[motions[place]]) for place in (order[0], order[-1]))
    moments = torch.arange(FRAMES)[:, None] - (FRAMES - 1) / 2
    corner = SIZE / 2 + 3 * (torch.rand(2, generator=generator) - 0.5)
    centres = corner + SPEED * moments * torch.where(moments < 0, before, after)
    prompt = f"a {colour} {shape} moves {' and '.join(motions)}"
    return prompt, *draw([(colour, shape, centres)], generator)


def make_example(generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Pixels, sound and text. A third of the prompts name only one shape or motion."""
    kind, number = torch.rand(2, generator=generator)
    make = _side_by_side if kind < 0.5 else _turning
    prompt, pixels, audio = make(generator, 1 if number < 1 / 3 else 2)
    return pixels, audio, embedding(prompt)


def load() -> LTX2VideoTransformer3DModel:
    model = make_model(len(WORDS))
    model.load_state_dict(load_file(WEIGHTS))
    return model.eval().requires_grad_(False)


def sample(
    model: LTX2VideoTransformer3DModel, prompts: str | Sequence[str], first_seed: int = 0
) -> Tensor:
    """A clip for each prompt, [prompts, frames, height, width, 3]. Their seeds count up."""
    starts = [
        (*noise(torch.Generator().manual_seed(seed)), embedding(prompt))
        for seed, prompt in enumerate(
            [prompts] if isinstance(prompts, str) else prompts, first_seed
        )
    ]
    return denoise(model, *map(torch.stack, zip(*starts, strict=True)))
