"""Profiles a trained model, facebook/dinov2-small, on a photograph of a cat.

Usage: python examples/dinov2.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data
from transformers import AutoModel

import headscope as hs

MODEL = "facebook/dinov2-small"
PATCH = 14
ROWS, COLUMNS = 16, 24


def load_photograph() -> Image.Image:
    return Image.fromarray(data.chelsea()).resize((COLUMNS * PATCH, ROWS * PATCH))


def to_pixel_values(photograph: Image.Image) -> torch.Tensor:
    imagenet_mean, imagenet_std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    pixels = (np.asarray(photograph) / 255 - imagenet_mean) / imagenet_std
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]


def profile_photograph(photograph: Image.Image) -> hs.Run:
    model = AutoModel.from_pretrained(MODEL, attn_implementation="sdpa").eval()
    # One class token comes before the patches of a single frame.
    capture = hs.capture(model, grid=(1, ROWS, COLUMNS), extra=(1, 0), keep_qk="11:all")
    with torch.no_grad(), capture as run:
        model(to_pixel_values(photograph))
    return run


def main(folder: Path) -> None:
    photograph = load_photograph()
    run = profile_photograph(photograph)
    folder.mkdir(parents=True, exist_ok=True)
    run.save(folder / "run.safetensors")
    run.report(folder / "report.html", title="DINOv2-small on a cat", frames=photograph)
    class_token = hs.point_probe(run, 0, blocks=11)
    class_token.plot(frames=photograph).save(folder / "class_attention.png")

    print("Most local heads (mean distance to their keys, in patches)")
    for row in run.metrics(sort="spatial_dist_mean", ascending=True, top=3):
        print(f"  block {row['block']}, head {row['head']}: {row['spatial_dist_mean']:.2f}")
    print(f"Wrote run.safetensors, report.html and class_attention.png in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out/dinov2"))
