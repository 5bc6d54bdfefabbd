"""Times the cpu engine with a mask against itself with none, and against SDPA with that mask."""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from bench import HEAD_SIZE, SHAPES, seconds, verdict
from torch import Tensor

import headscope as hs

HEADS, ROUNDS, LIVE_KEYS, GOAL = 8, 7, 128, 0.3
TEXT = SHAPES["text"]


def padding(first_live: int, bias: float) -> dict[str, Any]:
    mask = torch.full((1, TEXT.keys), bias)
    mask[:, first_live : first_live + LIVE_KEYS] = 0
    return {"mask": mask}


def sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False) -> None:
    F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), mask, is_causal=causal)


def ratio(work: Callable[[], object], peer: Callable[[], object]) -> float:
    return statistics.median(seconds(work) / seconds(peer) for _ in range(ROUNDS))


def compare(
    name: str, tokens: tuple[int, int], options: dict[str, Any], goal: float | None
) -> None:
    q, k, v = (torch.randn(1, count, HEADS, HEAD_SIZE) for count in (*tokens, tokens[1]))
    profile = functools.partial(hs.profile, q, k)
    attention = functools.partial(hs.attention, q, k, v)
    both = functools.partial(hs.attention_with_profile, q, k, v)
    ratios = [ratio(functools.partial(one, **options), one) for one in (profile, attention, both)]
    peer = ratio(lambda: attention(**options), lambda: sdpa(q, k, v, **options))
    cells = "".join(f"{one:11.2f}" for one in ratios)
    print(f"{name:38}{cells}{peer:18.2f}  {verdict(max(ratios), goal, str(goal))}")


def main() -> None:
    print(f"{'Times the unmasked call':38}{'profile':>11}{'attention':>11}{'both':>11}", end="")
    print(f"{'attention / SDPA':>18}")
    text = (TEXT.queries, TEXT.keys)
    compare("128 of 1,024 keys, then -inf", text, padding(0, -math.inf), GOAL)
    compare("128 of 1,024 keys, after -10000", text, padding(TEXT.keys - LIVE_KEYS, -1e4), GOAL)
    compare("Causal, 4,096 tokens", (4096, 4096), {"causal": True}, None)


if __name__ == "__main__":
    main()
