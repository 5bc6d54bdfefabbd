"""Captures a generation of a small LTX-2, and writes its run, report and pictures.

Usage: python examples/demo.py [FOLDER]
"""

import sys
from pathlib import Path

import headscope as hs
import tiny_ltx2

NOTE = "The weights are random: this shows the tool, and says nothing about the real LTX-2."

RANKINGS = [
    # A title, the metric, whether lowest comes first, and what the number means.
    ("Most local", "spatial_dist_mean", True, "patches to the keys in its own frame"),
    ("Most temporal", "temporal", False, "share of attention on other frames"),
    ("Most sink-like", "sink", False, "share of attention on the first and last token"),
]


def main(folder: Path) -> None:
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer(blocks=8, heads=8))
    with hs.capture(pipeline, keep_qk="4:0", note=NOTE) as run:
        tiny_ltx2.generate(pipeline, grid=(5, 8, 12), steps=6)

    folder.mkdir(parents=True, exist_ok=True)
    run.save(folder / "run.safetensors")
    report = run.report(folder / "report.html", title="A small LTX-2 with random weights")

    hs.plot.metrics(run, "temporal").save(folder / "temporal.png")
    hs.plot.grid(run).save(folder / "key_maps.png")

    print(NOTE)
    for title, metric, ascending, meaning in RANKINGS:
        print(f"\n{title} heads ({metric}: {meaning})")
        best = run.metrics(
            streams="video_self", mean_steps=True, sort=metric, ascending=ascending, top=3
        )
        for row in best:
            print(f"  block {row['block']}, head {row['head']}: {row[metric]:.4f}")
    print(f"\nThe run and two pictures are in {folder}. Open {report} in a browser.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo"))
