"""Times neighborhood attention and the decoder, and measures the decoder's memory.

Rates count only useful operations. Each round compares their mean over two seconds or more with
that of PyTorch's matrix product, and the median round is shown.
"""

import argparse
import contextlib
import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from bench import seconds
from diffusers import LTX2VideoDiffusionDecoderModel
from safetensors.numpy import save_file

import headscope as hs

GRID, HEADS, HEAD_SIZE = (13, 64, 64), 4, 64
GOALS = {(3, 7, 7): 0.4, (11, 11, 11): 0.45}
SMALL_KERNELS = {"decoder_stage_kernels": ((3, 3, 3),) * 4}
NARROW = {
    "decoder_stage_channels": (512, 256, 128, 128, 64),
    "decoder_stage_depths": (2, 2, 2, 2, 4),
}
COMMAND = Path(__file__).parents[1] / "build/bin/headscope"


def at_least(value: float, goal: float) -> str:
    return f">= {goal}, {'met' if value >= goal else 'MISSED'}"


def repeated_seconds(work: Callable[[], object]) -> list[float]:
    times = [seconds(work)]
    while sum(times) < 2:
        times.append(seconds(work))
    return times


def time_against_product(
    work: Callable[[], object], operations: float, rounds: int, goal: float | None
) -> float:
    """Prints the shares, and returns the seconds."""
    matrix = torch.randn(3072, 3072)
    results = []
    for _ in range(rounds):
        products = repeated_seconds(lambda: matrix @ matrix)
        taken = statistics.mean(repeated_seconds(work))
        share = operations / taken / (2 * len(matrix) ** 3)
        results.append((taken, share * statistics.mean(products), share * min(products)))
    taken, of_mean, of_best = map(statistics.median, zip(*results, strict=True))
    verdict = "" if goal is None else f"  {at_least(of_mean, goal)}"
    print(f"{taken:7.3f} s, {of_mean:.2f} of the product ({of_best:.2f} of its best){verdict}")
    return taken


def time_operator(kernel: tuple[int, int, int], backend: str, rounds: int) -> None:
    q, k, v = torch.randn(3, 1, *GRID, HEADS, HEAD_SIZE)
    print(f"  {'x'.join(map(str, kernel)):10}{backend:7}", end="")
    time_against_product(
        lambda: hs.neighborhood_attention(q, k, v, kernel=kernel, backend=backend),
        4 * q.numel() * math.prod(kernel),
        rounds if backend == "cpu" else 1,
        GOALS[kernel] if backend == "cpu" else None,
    )


def saved_model(folder: Path, **config: object) -> LTX2VideoDiffusionDecoderModel:
    """Random weights; the class's defaults are the released settings."""
    model = LTX2VideoDiffusionDecoderModel(**config).eval()
    model.save_pretrained(folder)
    return model


def time_decoder(folder: Path, rounds: int) -> None:
    model, latent = saved_model(folder), torch.randn(1, 128, 3, 8, 8)
    decoder = hs.Decoder.load(folder)
    plan = decoder.plan(latent)
    print(f"\nThe released decoder: {plan}")
    taken = time_against_product(lambda: decoder.decode(latent), plan.operations, rounds, 0.6)
    with hs.patch_decoder(model, "torch"):
        ratio = seconds(lambda: model.decode(latent)) / taken
    print(f"  {ratio:.1f} x as fast as diffusers with our tiled PyTorch attention")


def time_against_diffusers(folder: Path, rounds: int) -> None:
    """Its own attention holds all scores, which for the smallest released latent take 45 GB."""
    model, latent = saved_model(folder, **SMALL_KERNELS), torch.randn(1, 128, 3, 3, 3)
    decoder = hs.Decoder.load(folder)
    ours = statistics.median(seconds(lambda: decoder.decode(latent)) for _ in range(rounds))
    ratio = seconds(lambda: model.decode(latent)) / ours
    print(f"\nThe same with 3x3x3 windows in stages 1 to 4: {decoder.plan(latent)}")
    print(f"  {ours:.1f} s, {ratio:.1f} x as fast as diffusers as it comes  {at_least(ratio, 2)}")


def show_peak(folder: Path, grid: tuple[int, int, int], budget: str) -> None:
    """The peak resident memory of the whole command."""
    latent = np.random.default_rng(0).standard_normal((1, 128, *grid), np.float32)
    save_file({"latent": latent}, folder / "x.latent")
    line = [COMMAND, "decode", folder, folder / "x.latent", "-o", folder / "out.safetensors"]
    peak = 0
    with subprocess.Popen([*line, "--memory-budget", budget, "--quiet"]) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    if process.returncode != 0:
        sys.exit("the decode failed")
    plan = hs.Decoder.load(folder).plan(latent, memory_budget=budget)
    print(f"  {plan}: peak {peak * 1024 / 1e6:.0f} MB of {budget}")


def main() -> None:
    parts = ["operator", "decoder", "diffusers", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*parts, "full-size"], default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{hs._core.cpu_instruction_set()}, {torch.get_num_threads()} threads")
    if "operator" in options.parts:
        print(f"\nNeighborhood attention at {GRID}, {HEADS} heads x {HEAD_SIZE}")
        for kernel in GOALS:
            for backend in ("cpu", "torch"):
                time_operator(kernel, backend, options.rounds)
    with torch.no_grad(), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "decoder" in options.parts:
            time_decoder(folder / "released", options.rounds)
        if "diffusers" in options.parts:
            time_against_diffusers(folder / "small", options.rounds)
        if "memory" in options.parts and sys.platform == "linux":
            print("\nA narrow decoder's memory, as the frames grow tenfold")
            saved_model(folder / "narrow", **NARROW)
            for frames in (7, 63):
                show_peak(folder / "narrow", (frames, 7, 7), "250MB")
        if "full-size" in options.parts:
            saved_model(folder / "full")
            show_peak(folder / "full", (16, 16, 24), "8GB")


if __name__ == "__main__":
    main()
