"""Times an attention call under `hs.steer` against the plain call, at 14,080 tokens and 32 heads.

The whole call takes half a minute and drifts by more than an edit costs. So the time inside the
host's largest call is clocked apart and scaled to all heads, since an edit leaves out those that it
replaces. The steered call is given as a multiple of that. It includes all that steering adds:
hooks, planning, copies and further attention.
"""

import argparse
import math
import statistics
import time
from typing import Any

import torch
import torch.nn.functional as F
from bench import HEAD_SIZE, Sdpa, seconds, verdict

import headscope as hs

GRID, HEADS, TARGETS = (16, 22, 40), 32, "0:8,12,16"


class WholeCallClock(torch.overrides.TorchFunctionMode):
    seconds = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = func(*args, **kwargs or {})
        if func is F.scaled_dot_product_attention and result.shape[1] >= HEADS // 2:
            self.seconds += (time.perf_counter() - start) * HEADS / result.shape[1]
        return result


def cost_of(edit: Any, tensors: list[torch.Tensor]) -> float:
    model = Sdpa()
    with WholeCallClock() as clock, hs.steer(model, edit, grid=GRID):
        return seconds(lambda: model(*tensors)) / clock.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    torch.manual_seed(0)
    tensors = list(torch.randn(3, 1, math.prod(GRID), HEADS, HEAD_SIZE, dtype=torch.bfloat16))
    model = Sdpa()
    with hs.capture(model, grid=GRID, keep_qkv=TARGETS, sample=1, quiet=True) as source:
        model(*tensors)

    print(f"\nSteering some of {HEADS} heads at {math.prod(GRID):,} tokens, bfloat16")
    print(f"  {'':34}{'x plain':>8}{'range':>14}  goal")
    for edit, goal in [
        (hs.Freeze(TARGETS, source), 1.15),
        (hs.Transfer(TARGETS, source, blend=0.7), 1.15),
        (hs.Scale(TARGETS, qk=2, vo=0.5), 1.03),
        (hs.Skip("0:0-15"), 0.53),
    ]:
        ratios = [cost_of(edit, tensors) for _ in range(rounds)]
        ratio, spread = statistics.median(ratios), f"{min(ratios):.3f}-{max(ratios):.3f}"
        print(
            f"  {edit!r:34}{ratio:8.3f}{spread:>14}  {verdict(ratio, goal, str(goal))}", flush=True
        )


if __name__ == "__main__":
    main()
