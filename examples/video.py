"""Profiles all 384 heads of a real video model, V-JEPA 2, on a clip, and writes the report.

Usage: python examples/video.py [FOLDER] [--clip PATH]

It needs the packages in requirements-video.txt, and downloads the model (1.3 GB, MIT licence).
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

import headscope as hs
from video_clip import Clip, ClipError, read_clip, sample_clip

MODEL = "facebook/vjepa2-vitl-fpc64-256"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# Picked from a run on the sample clip. Only these keep their q and k, which take 4 MB a head.
SHOWN_HEADS = {
    "stays in the query's frame": (9, 10),
    "stays at the query's place": (2, 12),
    "follows the moving subject": (16, 13),
}
QUERY = (8, 6, 8)
"""Frame, row and column of a token. In the sample clip it is on the rabbit's head."""
SHOWN_FRAMES = (2, 4, 6, 8, 12, 16, 20)


def load_model(device: str) -> torch.nn.Module:
    """The cuda engine takes 16 bits."""
    dtype = torch.float16 if device == "cuda" else torch.float32
    model = AutoModel.from_pretrained(MODEL, attn_implementation="sdpa", dtype=dtype)
    return model.to(device).eval()


def to_pixel_values(frames: np.ndarray) -> torch.Tensor:
    """[1, frames, 3, height, width]"""
    pixels = (frames / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return torch.from_numpy(pixels).float().permute(0, 3, 1, 2)[None]


def profile_clip(model: Any, clip: Clip) -> hs.Run:
    pixels = to_pixel_values(clip.frames).to(model.device)
    kept = list(SHOWN_HEADS.values())
    with torch.no_grad(), hs.capture(model, keep_qk=kept, note=clip.describe(), quiet=True) as run:
        model(pixels, skip_predictor=True)
    return run


def name_of(row: dict[str, Any]) -> str:
    return f"{row['block']}:{row['head']}"


def findings(run: hs.Run) -> list[str]:
    roles = hs.roles(run)
    temporal = [row["block"] for row in roles if row["role"] == "temporal"]
    spatial = [row["block"] for row in roles if row["role"] == "spatial"]
    [most_temporal] = run.metrics(sort="tube", top=1)
    [most_spatial] = run.metrics(sort="spatial", top=1)
    return [
        "Each head counted here gives over a fifth of its attention to one place or one frame.",
        f"{len(temporal)} of {len(roles)} heads watch one place through time{where(temporal)}. "
        f"Head {name_of(most_temporal)} puts {most_temporal['tube']:.0%} of its attention within "
        "one patch of the query's place in other frames; uniform attention would put 3% there.",
        f"{len(spatial)} heads keep to their own frame{where(spatial)}. Head "
        f"{name_of(most_spatial)} puts {most_spatial['spatial']:.0%} there, against a uniform 3%.",
        border_finding(run),
    ]


def where(blocks: list[int]) -> str:
    if not blocks:
        return ""
    first, last = np.quantile(blocks, (0.1, 0.9), method="nearest")
    count = sum(first <= block <= last for block in blocks)
    return f", {count} of them in blocks {first} to {last}"


def border_finding(run: hs.Run) -> str:
    """Key maps say what is looked at, whoever looks."""
    on_border = np.ones(run.info["stages"][0]["video"]["grid"], bool)
    on_border[:, 1:-1, 1:-1] = False
    shares: dict[int, list[float]] = {}
    for row in run.metrics():
        key_map = run.key_map(row["block"], row["head"])
        shares.setdefault(row["block"], []).append(key_map[on_border.ravel()].sum())
    block = max(shares, key=lambda block: np.mean(shares[block]))
    return (
        f"Block {block} looks most at the border of the picture: it gives the outermost patches "
        f"{np.mean(shares[block]):.0%} of its attention, against a uniform {on_border.mean():.0%}."
    )


def three_heads(run: hs.Run, clip: Clip) -> hs.Figure:
    probe = hs.point_probe(run, QUERY, targets=list(SHOWN_HEADS.values()))
    style = {"cell_size": 160, "opacity": 0.5, "percentile": 0.997}
    return probe.plot(frames=clip.frames, frame_mode=SHOWN_FRAMES, **style)


def write_report(run: hs.Run, clip: Clip, path: Path) -> Path:
    habits = ", ".join(f"{block}:{head} {habit}" for habit, (block, head) in SHOWN_HEADS.items())
    parts = {
        "What does one token look at?": [
            f"On the sample clip, head {habits}. A frame here is two of the model's 64.",
            three_heads(run, clip),
        ],
        "Where do the heads look?": [
            *findings(run),
            hs.plot.metrics(run, "tube", cell_size=18),
            hs.roles(run).plot(cell_size=18),
        ],
    }
    return run.report(path, title="V-JEPA 2's attention heads", frames=clip.frames, parts=parts)


def main(folder: Path, clip_path: Path | None = None) -> None:
    try:
        clip = sample_clip() if clip_path is None else read_clip(clip_path, clip_path.name)
        folder.mkdir(parents=True, exist_ok=True)
        print(clip.describe())
        device = "cuda" if torch.cuda.is_available() else "cpu"
        model = load_model(device)
    except (ClipError, OSError) as error:
        sys.exit(f"video.py: {error}")
    print(f"Profiling on the {'GPU' if device == 'cuda' else 'CPU; this takes a few minutes'}.")
    run = profile_clip(model, clip)
    run.save(folder / "run.safetensors")
    report = write_report(run, clip, folder / "report.html")
    print("", *findings(run), "", f"Open {report} in a browser.", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/video"))
    parser.add_argument("--clip", type=Path, help="a video file; its first seconds are used")
    options = parser.parse_args()
    main(options.folder, options.clip)
