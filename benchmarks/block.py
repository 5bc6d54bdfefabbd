"""What a capture of all six streams adds to one LTX-2 block of the real width, in diffusers.

A forward drifts by more than a sampled capture costs. So the time in the capture's own work is
clocked apart, and the cost of its hooks is taken from a block too small to have any other.
"""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from bench import seconds
from diffusers import LTX2VideoTransformer3DModel

import headscope as hs
from headscope._hooks.dispatcher import HookDispatcher

GRID, AUDIO_TOKENS, TEXT_TOKENS = (16, 11, 20), 126, 1024
CASES = {"exact": (None, 0.15), "sample=256": (256, 0.03)}
ROUNDS = 3


def make_forward(
    grid: tuple[int, int, int], head_size: int, text_tokens: int
) -> tuple[Any, Callable[[], object]]:
    width, audio_width = 32 * head_size, 16 * head_size
    model = LTX2VideoTransformer3DModel(
        num_layers=1,
        attention_head_dim=head_size,
        cross_attention_dim=width,
        audio_attention_head_dim=head_size // 2,
        audio_cross_attention_dim=audio_width,
        use_prompt_embeddings=False,
        rope_type="split",
    ).eval()
    sizes = (
        (math.prod(grid), 128),
        (AUDIO_TOKENS, 128),
        (text_tokens, width),
        (text_tokens, audio_width),
    )
    inputs = [torch.randn(1, *size) for size in sizes]
    layout = dict(zip(("num_frames", "height", "width"), grid, strict=True))
    timestep = torch.tensor([500.0])
    return model, lambda: model(*inputs, timestep, audio_num_frames=AUDIO_TOKENS, **layout)


@contextlib.contextmanager
def clocking_the_capture() -> Iterator[list[float]]:
    spent: list[float] = []

    def clocked(method: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: spent.append(seconds(lambda: method(*arguments)))

    with mock.patch.multiple(
        HookDispatcher,
        watch=clocked(HookDispatcher.watch),
        tell_prediction=clocked(HookDispatcher.tell_prediction),
    ):
        yield spent


def captured_seconds(
    model: Any, forward: Callable[[], object], sample: int | None
) -> tuple[float, float]:
    """In all, and in the capture's own work."""
    with clocking_the_capture() as spent:
        start = time.perf_counter()
        with hs.capture(model, sample=sample, quiet=True):
            forward()
        return time.perf_counter() - start, sum(spent)


def cost_of_hooks() -> float:
    model, forward = make_forward((2, 2, 2), 8, 4)
    added = []
    for _ in range(21):
        whole, own = captured_seconds(model, forward, None)
        added.append(whole - own - seconds(forward))
    return statistics.median(added)


@torch.no_grad()
def main() -> None:
    hooks = cost_of_hooks()
    model, forward = make_forward(GRID, 128, TEXT_TOKENS)
    print(f"One float32 block at {math.prod(GRID):,} tokens. Hooks cost {1e3 * hooks:.1f} ms.")
    for name, (sample, goal) in CASES.items():
        shares, ratios = [], []
        for _ in range(ROUNDS):
            plain = seconds(forward)
            whole, own = captured_seconds(model, forward, sample)
            shares.append((own + hooks) / (whole - own - hooks))
            ratios.append(whole / plain)
        share = statistics.median(shares)
        print(
            f"{name}: adds {share:.1%} (goal {goal:.0%}, {'met' if share <= goal else 'MISSED'}); "
            f"whole forwards took {min(ratios):.2f} to {max(ratios):.2f} of a plain {plain:.1f} s"
        )


if __name__ == "__main__":
    main()
