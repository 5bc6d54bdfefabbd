"""Three ways to work: profile a run, freeze a head, and transfer between prompts.

They run on a small LTX-2 with random weights. With a real `LTX2Pipeline`, only `generate` changes.

Usage: python examples/workflows.py [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any

import torch

import headscope as hs
import tiny_ltx2


def make_pipeline() -> Any:
    return tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer(blocks=4, heads=4))


def generate(pipeline: Any, prompt: int = 0) -> torch.Tensor:
    """The video's latent, always from the same noise."""
    return tiny_ltx2.generate(pipeline, grid=(3, 4, 6), steps=5, prompt=prompt).frames


def profile(pipeline: Any, folder: Path) -> None:
    with hs.capture(pipeline) as run:
        generate(pipeline)
    hs.plot.metrics(run, "entropy").save(folder / "entropy.png")
    hs.plot.evolution(run, "temporal", blocks=2).save(folder / "evolution.png")
    run.report(folder / "profile.html")
    print(hs.guidance.diagnose(run))


def freeze(pipeline: Any, folder: Path) -> None:
    with hs.capture(pipeline, keep_qk="2:1", keep_steps=1, streams="video_self") as reference:
        plain = generate(pipeline)
    reference.save(folder / "reference.safetensors")

    edit = hs.Freeze("2:1", reference, source_step=1, steps="2-")
    hs.save_recipe(edit, folder / "freeze.json")
    with hs.steer(pipeline, folder / "freeze.json"):
        frozen = generate(pipeline)
    print(f"{edit} changed the video by {(frozen - plain).norm() / plain.norm():.2%}")


def transfer(pipeline: Any, folder: Path) -> None:
    streams = "video_self,video_text"
    with hs.capture(pipeline, keep_qkv="all", streams=streams, passes="all") as source:
        first = generate(pipeline, prompt=1)
    source.save(folder / "source.safetensors")
    second = generate(pipeline, prompt=2)

    edit = hs.Transfer("1-3:all", source, use="kv", blend=0.7, stream=streams)
    with hs.steer(pipeline, edit):
        mixed = generate(pipeline, prompt=2)
    share = 1 - (mixed - first).norm() / (second - first).norm()
    print(f"{edit} took the second prompt's video {share:.1%} of the way to the first's")


if __name__ == "__main__":
    output = Path(sys.argv[1] if len(sys.argv) > 1 else "out/workflows")
    output.mkdir(parents=True, exist_ok=True)
    for workflow in (profile, freeze, transfer):
        workflow(make_pipeline(), output)
