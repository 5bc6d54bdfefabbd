"""Times the command on a run of 48 blocks x 32 heads x 8 steps at 16x22x40.

Each figure is the median over rounds of a whole process, with the run in the page cache. The peer
does the bare arithmetic in NumPy, in a process that has already started, and takes turns with it.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from large_run import BLOCKS, GRID, HEADS, write_large_run
from matplotlib import colormaps
from PIL import Image
from playwright.sync_api import sync_playwright
from safetensors import safe_open

PROGRAM = Path(__file__).parents[1] / "build/bin/headscope"

# A child's peak memory starts at its parent's, so a small process starts the command.
LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], {}, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


def mean_key_maps() -> np.ndarray:
    """[block, head, row, column]"""
    with safe_open("a.st", "np") as run:
        [name] = {"key_map.0", "mean.key_map.0"} & set(run.keys())
        maps = run.get_tensor(name).reshape(-1, BLOCKS, HEADS, *GRID)
    return maps.mean((0, 3), dtype=np.float32)


def zone_in_numpy() -> None:
    maps = mean_key_maps()
    np.argsort(maps[..., :11, :20].mean((2, 3)) / maps.mean((2, 3)), axis=None)


def grid_in_numpy() -> None:
    maps = mean_key_maps()
    shares = (maps - maps.min((2, 3), keepdims=True)) / np.ptp(maps, (2, 3), keepdims=True)
    mosaic = shares.transpose(1, 2, 0, 3).reshape(HEADS * GRID[1], -1)
    Image.fromarray(colormaps["inferno"](mosaic, bytes=True)[..., :3]).save("peer.png")


COMMANDS: dict[str, Callable[[], None] | None] = {
    "inspect a.st": None,
    "metrics a.st --format csv": None,
    "compare a.st b.st": None,
    "zone a.st --box 0,0,0.5,0.5": zone_in_numpy,
    "plot grid a.st -o grid.png": grid_in_numpy,
    "report a.st --against b.st": None,
}

METRICS_USES = {
    "Python with the run loaded": "",
    "metrics()": "run.metrics()",
    "and a loop over its rows": "for row in run.metrics(): pass",
    "and list(rows)": "list(run.metrics())",
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_command(line: str, peer: Callable[[], None] | None, rounds: int) -> None:
    times, peaks, ratios = [], [], []
    for _ in range(rounds):
        launch = [sys.executable, "-S", "-c", LAUNCHER, PROGRAM, *line.split()]
        taken, peak = map(float, subprocess.check_output(launch).split())
        times.append(taken)
        peaks.append(peak)
        if peer:
            ratios.append(taken / seconds(peer))
    ratio = f"{statistics.median(ratios):9.2f}" if ratios else ""
    print(f"  {line:30}{statistics.median(times):8.2f}{max(peaks) / 1e6:9.0f}{ratio}", flush=True)


def time_report(path: Path, rounds: int) -> None:
    if not (chromium := shutil.which("chromium")):
        print("  opening the report needs Chromium")
        return
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for _ in range(rounds):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-ready]")
            times.append(time.perf_counter() - start)
            page.close()
    size = path.stat().st_size / 1e6
    print(f"  the report has {size:.1f} MB, and opens in {statistics.median(times):.2f} s")


def measure_metrics() -> None:
    """In Python, on six streams and 40 steps."""
    write_large_run(Path("long.st"), "none", steps=40, streams=6)
    print(f"\nrun.metrics() of a run of {Path('long.st').stat().st_size / 1e6:.0f} MB")
    print(f"  {'':30}{'seconds':>8}{'peak MB':>9}")
    load = "import headscope; run = headscope.load('long.st')"
    for name, code in METRICS_USES.items():
        launch = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, "-c", f"{load}\n{code}"]
        taken, peak = map(float, subprocess.check_output(launch).split())
        print(f"  {name:30}{taken:8.2f}{peak / 1e6:9.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only-metrics", action="store_true", help="only run.metrics() in Python")
    options = parser.parse_args()
    rounds = options.rounds
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure_metrics()
        for maps in () if options.only_metrics else ("mean", "steps"):
            for seed, name in enumerate(("a.st", "b.st")):
                write_large_run(Path(name), maps, seed)
            print(f"\nmaps={maps!r}: a run of {Path('a.st').stat().st_size / 1e6:.0f} MB")
            print(f"  {'headscope':30}{'seconds':>8}{'peak MB':>9}{'x NumPy':>9}")
            for line, peer in COMMANDS.items():
                time_command(line, peer, rounds)
            time_report(Path("a.html").absolute(), rounds)


if __name__ == "__main__":
    main()
