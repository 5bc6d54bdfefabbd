"""How time and memory grow with ten times the tokens, the steps or the blocks.

The model's own attention is left out and the profile is sampled, so each job is tenfold too.
"""

import math
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import headscope as hs

USUAL: dict[str, Any] = {"grid": (16, 22, 40), "steps": 8, "blocks": 48}
TENFOLD = {"tokens": {"grid": (40, 44, 80)}, "steps": {"steps": 80}, "blocks": {"blocks": 480}}
HEADS, HEAD_SIZE = 2, 16


class Block(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(x, x, x)


class WithoutAttention(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is F.scaled_dot_product_attention else func(*args, **kwargs or {})


def measure(grid: tuple[int, int, int], steps: int, blocks: int) -> dict[str, float]:
    figures = {}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        """The best of up to five tries, where they are quick."""
        times: list[float] = []
        while len(times) < 5 and sum(times) < 0.5:
            result = None  # Two at once would count as more memory.
            start = time.perf_counter()
            result = work()
            times.append(time.perf_counter() - start)
        figures[f"{name}, s"] = min(times)
        return result

    def capture(**options: Any) -> hs.Run:
        options |= {"grid": grid, "sample": 32, "keep_qk": "0:0", "quiet": True}
        with WithoutAttention(), hs.capture(model, **options) as run:
            for _ in range(steps):
                model(x)
        return run

    model = nn.Sequential(*(Block() for _ in range(blocks)))
    x = torch.randn(1, HEADS, math.prod(grid), HEAD_SIZE)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.safetensors")
        timed("capture that spills", lambda: capture(memory_budget=0, spill_dir=folder))
        run = timed("capture", capture)
        timed("save", lambda: run.save(path))
        figures["memory added, MB"] = (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        ) / 1e3
        run = timed("load", lambda: hs.load(path))
        timed("metrics", run.metrics)
        timed("100 key maps", lambda: [run.key_map(1, 1) for _ in range(100)])
        timed("zone", lambda: hs.zone(run, (0, 0, 0.5, 1)))
        timed("roles", lambda: hs.roles(run))
        timed("report", lambda: run.report(path.with_suffix(".html")))
    return figures


def main() -> None:
    def in_a_new_process(sizes: dict[str, Any]) -> dict[str, float]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(measure, kwds=USUAL | sizes)

    usual = in_a_new_process({})
    larger = [in_a_new_process(sizes) for sizes in TENFOLD.values()]
    print("| | Usual | " + " | ".join(f"Tenfold {name}" for name in TENFOLD) + " |")
    for name, value in usual.items():
        growths = " | ".join(f"{one[name] / value:.1f}" for one in larger)
        print(f"| {name} | {value:.3g} | {growths} |")


if __name__ == "__main__":
    main()
