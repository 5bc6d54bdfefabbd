"""How well a sweep's shortcuts find the heads that whole generations find, on the miniature.

Usage: python benchmarks/shortcuts.py [--seeds N] [--first-seed N]
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

import headscope as hs

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import miniature

TOP = 10
SHORTCUTS: list[dict[str, Any]] = [
    {"replay": "0"},
    {"replay": "4"},
    {"replay": "all", "steps_per_seed": 1},
    {"replay": "all", "steps_per_seed": 2, "best_blocks": 3},
    {"replay": "all"},
    {"best_blocks": 3},
]


def heads_of(ranking: Any) -> list[tuple[int, int]]:
    return [(row["block"], row["head"]) for row in ranking]


def describe(name: str, ranking: Any, truth: Any) -> str:
    found, true = heads_of(ranking), heads_of(truth)
    shared = len(set(found[:TOP]) & set(true[:TOP]))
    spearman = np.corrcoef(range(len(found)), np.argsort(np.argsort([*map(true.index, found)])))
    cost = ranking.forwards / truth.forwards
    return f"| {name} | {shared} | {spearman[0, 1]:.2f} | {ranking.forwards} | {cost:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = miniature.load()

    def sweep(first_seed: int = arguments.first_seed, **options: Any) -> Any:
        seeds = range(first_seed, first_seed + arguments.seeds)
        return hs.sweep(
            model, lambda seed: miniature.sample(model, seed), seeds=seeds, quiet=True, **options
        )

    truth = sweep()
    print(f"| Sweep | Of the true top {TOP} | Rank correlation | Forwards | Cost |")
    print("|---" * 5 + "|")
    print(describe("Whole generations", truth, truth), flush=True)
    for options in SHORTCUTS:
        name = ", ".join(f"`{option}={value!r}`" for option, value in options.items())
        print(describe(name, sweep(**options), truth), flush=True)
    other = sweep(arguments.first_seed + arguments.seeds)
    print(describe("Whole generations, with other seeds", other, truth))


if __name__ == "__main__":
    main()
