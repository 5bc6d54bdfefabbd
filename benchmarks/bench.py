"""Times Headscope against PyTorch's CPU attention, and measures the memory that it adds.

The contenders take turns, and each ratio is the median over rounds of its time to SDPA's in the
same round, so that a machine whose speed drifts treats them alike.
"""

import argparse
import functools
import math
import multiprocessing
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from dense_baseline import Grid, dense_profile

import headscope as hs

HEAD_SIZE = 128
SAMPLE = 256
SDPA, FUSED, PROFILE = "PyTorch SDPA", "attention + profile", "profile"
SAMPLED, ATTENTION, DENSE = f"profile, sample={SAMPLE}", "attention", "dense map in PyTorch"
CAPTURED = "SDPA under capture"
MEMORY_GOAL = 100e6


@dataclass(frozen=True)
class Shape:
    grid: Grid
    heads: int
    goals: dict[str, float]
    text_tokens: int | None = None

    @property
    def queries(self) -> int:
        return math.prod(self.grid)

    @property
    def keys(self) -> int:
        return self.text_tokens or self.queries

    def __str__(self) -> str:
        grid = "x".join(map(str, self.grid))
        return f"{grid} ({self.queries:,} x {self.keys:,} tokens), {self.heads} heads"


SHAPES = {
    "small": Shape((16, 11, 20), 32, {FUSED: 1.0, PROFILE: 0.6}),
    "large": Shape((16, 22, 40), 4, {FUSED: 1.0, PROFILE: 0.6, SAMPLED: 0.05}),
    "text": Shape((16, 22, 40), 32, {}, text_tokens=1024),
}


class Sdpa(torch.nn.Module):
    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(*(tensor.transpose(1, 2) for tensor in tensors))


def contenders(shape: Shape, dtype: torch.dtype, threads: int) -> dict[str, Callable[[], object]]:
    torch.manual_seed(0)
    q, k, v = (
        torch.randn(1, tokens, shape.heads, HEAD_SIZE, dtype=dtype)
        for tokens in (shape.queries, shape.keys, shape.keys)
    )
    options = {"grid": shape.grid, "threads": threads}
    model = Sdpa()

    def captured() -> None:
        with hs.capture(model, quiet=True, **options):
            model(q, k, v)

    return {
        SDPA: lambda: model(q, k, v),
        FUSED: lambda: hs.attention_with_profile(q, k, v, **options),
        PROFILE: lambda: hs.profile(q, k, **options),
        SAMPLED: lambda: hs.profile(q, k, sample=SAMPLE, **options),
        ATTENTION: lambda: hs.attention(q, k, v, threads=threads),
        CAPTURED: captured,
        DENSE: lambda: dense_profile(q, k, None if shape.text_tokens else shape.grid),
    }


def operations(shape: Shape, name: str) -> int:
    """Counts only the matrix products, as is usual for attention."""
    products = {SDPA: 2, FUSED: 2, ATTENTION: 2, CAPTURED: 3}.get(name, 1)
    queries = SAMPLE if name == SAMPLED else shape.queries
    return 2 * products * queries * shape.keys * shape.heads * HEAD_SIZE


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    results = []
    taken = seconds(lambda: results.append(work()))
    return results[0], taken


def matrix_product_rate() -> float:
    matrix = torch.randn(3072, 3072)
    return 2 * 3072**3 / min(seconds(lambda: matrix @ matrix) for _ in range(8))


def peak_tensor_bytes(run: Callable[[], object]) -> int:
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profiled:
        run()
    events = profiled.profiler.kineto_results.events()
    changes = sorted((one.start_ns(), one.nbytes()) for one in events if one.name() == "[memory]")
    return int(torch.tensor([size for _, size in changes]).cumsum(0).max())


def verdict(value: float, goal: float | None, shown: str) -> str:
    return "" if goal is None else f"<= {shown}, {'met' if value <= goal else 'MISSED'}"


def time_shape(shape: Shape, dtype: torch.dtype, options: argparse.Namespace, peak: float) -> None:
    work = contenders(shape, dtype, options.threads)
    dense = work.pop(DENSE)
    work[SDPA]()
    rounds = [{name: seconds(run) for name, run in work.items()} for _ in range(options.rounds)]
    if not options.no_dense:
        rounds[-1][DENSE] = seconds(dense)

    print(f"\n{shape}, {str(dtype).removeprefix('torch.')}")
    print(f"  {'':22}{'seconds':>8}{'x SDPA':>8}{'range':>14}{'GFLOP/s':>9}{'of matmul':>11}  goal")
    for name in rounds[-1]:
        taken = statistics.median(times[name] for times in rounds if name in times)
        ratios = [times[name] / times[SDPA] for times in rounds if name in times]
        ratio, rate, goal = (
            statistics.median(ratios),
            operations(shape, name) / taken,
            shape.goals.get(name),
        )
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
        line = (
            f"  {name:22}{taken:8.3f}{ratio:8.3f}{spread:>14}{rate / 1e9:9.0f}{rate / peak:11.0%}"
        )
        print(f"{line}  {verdict(ratio, goal, str(goal))}".rstrip(), flush=True)


def memory_status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def resident_rise(work: Callable[[], object]) -> int:
    """Of the peak memory, results included. Only a fresh process has no freed memory to reuse."""
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_status("VmRSS")
    work()
    return memory_status("VmHWM") - before


def added_memory(name: str, dtype: torch.dtype) -> int:
    torch.set_num_threads(2)
    return resident_rise(contenders(SHAPES["large"], dtype, threads=2)[name])


def report_memory(options: argparse.Namespace) -> None:
    print(f"\nMemory added at {SHAPES['large']}, 2 threads, results included")
    if sys.platform != "linux":
        print("  measured only on Linux")
        return
    for name in [FUSED, PROFILE] if options.no_dense else [FUSED, PROFILE, DENSE]:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            sizes = pool.map(
                functools.partial(added_memory, name), [torch.float32, torch.bfloat16], 1
            )
        note = verdict(max(sizes), None if name == DENSE else MEMORY_GOAL, "100 MB")
        single, half = (size / 1e6 for size in sizes)
        print(f"  {name:22}{single:8.0f} MB fp32{half:8.0f} MB bf16  {note}".rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--no-dense", action="store_true", help="skip the baseline, which needs 10 GB"
    )
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    peak = matrix_product_rate()
    print(f"{platform.machine()}, {hs._core.cpu_instruction_set()}, {options.threads} threads")
    print(f"PyTorch {torch.__version__}: fp32 matrix product at {peak / 1e9:.0f} GFLOP/s")
    for name in options.shapes:
        for dtype in (torch.float32, torch.bfloat16):
            time_shape(SHAPES[name], dtype, options, peak)
    if "large" in options.shapes:
        report_memory(options)


if __name__ == "__main__":
    main()
