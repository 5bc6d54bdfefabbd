"""How well gradients stand in for ablations, and what they cost in time and memory."""

import argparse
import functools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from bench import peak_tensor_bytes, seconds, timed
from scipy.stats import spearmanr
from vjepa import real_model

import headscope as hs

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import miniature
import tiny_ltx2

Head = tuple[int, int]

SEEDS = range(2000, 2008)
"""Fixed before any run, and used for nothing else."""
CHECKED_HEADS = 30
FORMS: dict[str, dict[str, Any]] = {
    "whole": {},
    "by step": {"replay": "all"},
    "by step, 2 probes": {"replay": "all", "probes": 2},
}


def by_head(rows: Iterable[dict[str, Any]], column: str) -> dict[Head, float]:
    return {(row["block"], row["head"]): row[column] for row in rows}


def correlation(first: dict[Head, float], second: dict[Head, float]) -> float:
    return float(spearmanr([first[head] for head in second], list(second.values())).statistic)


def best(effects: dict[Head, float], count: int) -> set[Head]:
    return set(sorted(effects, key=effects.__getitem__)[-count:])


def on_the_miniature(seeds: range) -> None:
    model = miniature.load()
    generate = functools.partial(miniature.sample, model)

    @torch.no_grad()
    def plain_seconds() -> float:
        return seconds(lambda: [generate(seed) for seed in seeds])

    swept = hs.sweep(model, generate, seeds=seeds, score="motion", quiet=True)
    print(f"The miniature, seeds {seeds.start}-{seeds.stop - 1}, against ablating all 48 heads")
    for score, column in (("overall", "overall"), ("motion", "score")):
        truth, found = by_head(swept, column), []
        for form, own_options in FORMS.items():
            options = {"seeds": seeds, "score": score, **own_options}
            before = plain_seconds()
            ranking, cost = timed(
                functools.partial(hs.attribute, model, generate, quiet=True, **options)
            )
            plain = (before + plain_seconds()) / 2  # The machine's speed drifts.
            found.append(by_head(ranking, "effect"))
            print(
                f"  {score:8}{form:18} rank correlation {correlation(found[-1], truth):.3f}, "
                f"{len(best(truth, 10) & best(found[-1], 20))} of the top 10 in its top 20, "
                f"{cost / plain:.1f} generations a seed"
            )
        agreement = correlation(found[0], found[1])
        print(f"  {score:8}the two forms' rank correlation {agreement:.3f}", flush=True)


def memory_of(blocks: int, grid: tuple[int, int, int], heads: int) -> tuple[int, int, int]:
    """The peak of a plain generation and of its attribution, and the size of a block's input."""
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer(blocks, heads))
    unguided = {
        "guidance_scale": 1,
        "audio_guidance_scale": 1,
        "stg_scale": 0,
        "audio_stg_scale": 0,
    }
    sizes = []

    def generate(_: int = 0) -> Any:
        return tiny_ltx2.generate(pipeline, grid, steps=2, **unguided)

    with pipeline.transformer.transformer_blocks[0].register_forward_hook(
        lambda _, __, output: sizes.append(sum(part.nbytes for part in output))
    ):
        plain = peak_tensor_bytes(generate)
    attributed = peak_tensor_bytes(
        lambda: hs.attribute(pipeline, generate, seeds=[0], probes=2, quiet=True)
    )
    return plain, attributed, sizes[0]


def memory() -> None:
    print("Peak MB of tensors: LTX-2's pipeline at 1,024 tokens and a width of 512")
    for blocks in (4, 40):
        plain, attributed, block_input = (size / 1e6 for size in memory_of(blocks, (4, 16, 16), 32))
        print(
            f"  {blocks:2} blocks: plain {plain:.0f}, attributed {attributed:.0f}, "
            f"a block's input {block_input:.2f}",
            flush=True,
        )


def on_vjepa(frames: int) -> None:
    model, forward = real_model("bikes.mp4", frames)
    options: dict[str, Any] = {"seeds": [0], "quiet": True}
    ranking = hs.attribute(model, lambda _: forward(), replay="all", probes=8, **options)
    spread = ranking[:: len(ranking) // CHECKED_HEADS][:CHECKED_HEADS]
    truth = {}
    with torch.no_grad():
        plain = forward()
        for head in by_head(spread, "effect"):
            with hs.steer(model, hs.Scale([head], vo=0)):
                truth[head] = float((forward() - plain).abs().mean())
    agreement = correlation(by_head(ranking, "effect"), truth)
    print(
        f"V-JEPA 2 on {frames} frames: rank correlation {agreement:.3f} "
        f"over {len(truth)} of {len(ranking)} heads"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="miniature,memory,vjepa")
    parser.add_argument("--first-seed", type=int, default=SEEDS.start)
    parser.add_argument("--frames", type=int, default=8, help="of V-JEPA 2's clip")
    options = parser.parse_args()
    if "memory" in options.parts:
        memory()
    if "vjepa" in options.parts:
        on_vjepa(options.frames)
    if "miniature" in options.parts:
        torch.set_num_threads(1)  # With matrices this small, more threads only wait.
        on_the_miniature(range(options.first_seed, options.first_seed + len(SEEDS)))


if __name__ == "__main__":
    main()
