"""Times the cuda and torch engines against PyTorch's attention on an NVIDIA GPU.

Each time is a whole call's, from Python to its result on the host. Under capture nothing comes back
until the end of the forward, so the cost of a call there is shown too.
"""

import argparse
import contextlib
import functools
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import forward
import torch
from bench import HEAD_SIZE, SAMPLE, SHAPES, Sdpa, verdict
from emulator import emulated_gpu
from torch import Tensor

import headscope as hs
from headscope._base.call import Call
from headscope._base.exact import error_by_head, exact_rows


@dataclass(frozen=True)
class Setting:
    device: str
    grid: tuple[int, int, int]
    heads: int
    blocks: int
    rounds: int


FULL = Setting("cuda", SHAPES["large"].grid, heads=32, blocks=24, rounds=7)
REHEARSAL = Setting("cpu", (2, 8, 8), heads=1, blocks=2, rounds=1)


class Blocks(torch.nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.blocks = torch.nn.ModuleList(Sdpa() for _ in range(count))

    def forward(self, *tensors: Tensor) -> None:
        for block in self.blocks:
            block(*tensors)


def seconds(work: Callable[[], object], setting: Setting) -> float:
    device = torch.get_device_module(setting.device)
    times = []
    for _ in range(1 + setting.rounds):
        device.synchronize()
        start = time.perf_counter()
        work()
        device.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def show(name: str, taken: float, peer: float, goal: float | None = None) -> None:
    ratio = taken / peer
    print(f"  {name:44}{1e3 * taken:9.2f} ms{ratio:8.3f} x  {verdict(ratio, goal, str(goal))}")


def time_engines(q: Tensor, k: Tensor, v: Tensor, setting: Setting) -> None:
    model = Blocks(setting.blocks)
    sdpa = seconds(lambda: model(q, k, v), setting) / setting.blocks
    print(f"Against SDPA, which takes {1e3 * sdpa:.2f} ms")

    def time_profile(engine: str, sample: int | None, goal: float | None) -> None:
        options = {"grid": setting.grid, "engine": engine, "sample": sample}
        name = f"{engine}, {'exact' if sample is None else f'sample={sample}'}"
        show(name, seconds(lambda: hs.profile(q, k, **options), setting), sdpa, goal)
        with hs.capture(model, quiet=True, **options):
            captured = seconds(lambda: model(q, k, v), setting) / setting.blocks
        show(f"{name}, added under capture", captured - sdpa, sdpa, goal)

    time_profile("cuda", None, 1.5)
    time_profile("cuda", SAMPLE, 0.05)
    show("cuda, attention", seconds(lambda: hs.attention(q, k, v, backend="cuda"), setting), sdpa)
    options = {"grid": setting.grid, "engine": "cuda"}
    fused = seconds(lambda: hs.attention_with_profile(q, k, v, **options), setting)
    show("cuda, attention + profile", fused, sdpa)
    time_profile("torch", None, None)
    time_profile("torch", SAMPLE, None)


def masks_for(q: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Made one at a time, as most are as large as the map."""
    tokens = q.shape[1]
    key = torch.arange(tokens, device=q.device)
    query = key[:, None]
    return {
        "key padding, a tenth": lambda: (key >= 0.9 * tokens) * -10000.0,
        "key padding, seven eighths": lambda: (key >= tokens / 8) * -10000.0,
        "a weight on each key": lambda: (key % 7) * -0.25,
        "three distinct rows, interleaved": lambda: ((query % 3 + key) % 7) * -0.25,
        "a window of a quarter": lambda: torch.where(
            (query - key).abs() < tokens / 8, 0, -math.inf
        ),
        "every row distinct": lambda: torch.randn(tokens, tokens, device=q.device),
    }


def time_masks(q: Tensor, k: Tensor, setting: Setting) -> None:
    def time_profile(mask: Tensor | None) -> float:
        options = {"mask": mask, "grid": setting.grid, "engine": "cuda"}
        return seconds(lambda: hs.profile(q, k, **options), setting)

    plain = time_profile(None)
    print("The exact profile with a mask, against none")
    for name, make in masks_for(q).items():
        show(name, time_profile(make().to(q.dtype)), plain)


@torch.no_grad()
def time_sparse(setting: Setting) -> None:
    """Tokens that lie in clusters stand in for a model's, so the densities are not a model's."""
    counts = (2048,) if setting is REHEARSAL else (14_080, 32_760, 75_600)
    for count in counts:
        shape = (1, count, min(setting.heads, 8), HEAD_SIZE)
        centres = torch.randn(1, count // 256, *shape[2:], device=setting.device)
        scattered = [0.3 * torch.randn(shape, device=setting.device) for _ in range(2)]
        q, k = (one + centres[:, torch.randint(count // 256, (count,))] for one in scattered)
        call = Call(*(one.bfloat16() for one in (q, k, torch.randn_like(q))))
        sparse = functools.partial(hs.sparse_attention, call.q, call.k, call.v, engine="torch")
        output, report = sparse()
        error = error_by_head(output, exact_rows(call)).mean()
        peer = seconds(functools.partial(exact_rows, call), setting)
        name = f"sparse, {count:,} tokens: density {report.density.mean():.2f}, error {error:.3f}"
        show(name, seconds(sparse, setting), peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny sizes on the emulator; no time means anything"
    )
    setting = REHEARSAL if parser.parse_args().rehearse else FULL
    if setting is FULL and not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device")
    name = torch.cuda.get_device_name() if setting is FULL else "The emulator"
    print(f"{name}, PyTorch {torch.__version__}")
    shape = (3, 1, math.prod(setting.grid), setting.heads, HEAD_SIZE)
    q, k, v = torch.randn(shape, dtype=torch.bfloat16, device=setting.device)
    with contextlib.nullcontext() if setting is FULL else emulated_gpu():
        time_engines(q, k, v, setting)
        time_masks(q, k, setting)
    time_sparse(setting)
    forward.main(2 * setting.blocks, setting.grid)


if __name__ == "__main__":
    main()
