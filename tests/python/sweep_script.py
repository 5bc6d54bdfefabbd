"""A sweep as a user's script, for tests that kill it or start it under torchrun.

Usage: sweep_script.py FOLDER [GENERATIONS BEFORE IT IS KILLED]
"""

import os
import signal
import sys
from pathlib import Path

import headscope as hs
from support import Model, tokens

GRID = (3, 4, 6)


def denoise(model, seed, steps=3):
    x = tokens(72, seed=seed)
    for step in range(steps):
        x = x - 0.3 * model(x, tokens(7, seed=seed), timestep=1 - step / steps)
    return x


def sweep(journal, before_each=lambda: None):
    model = Model()

    def generate(seed):
        before_each()
        return denoise(model, seed)

    return hs.sweep(model, generate, best_blocks=2, journal=journal, grid=GRID)


def main(folder, limit=None):
    count = 0

    def count_or_die():
        nonlocal count
        count += 1
        if str(count) == limit:
            os.kill(os.getpid(), signal.SIGKILL)

    result = sweep(Path(folder, "journal.jsonl"), count_or_die)
    Path(folder, f"rank{os.environ.get('RANK', 0)}").write_text(f"{count}\n{result.csv()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
