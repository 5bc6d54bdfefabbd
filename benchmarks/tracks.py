"""Tracks in V-JEPA 2, on a photograph that moves along a known curve.

Heads are picked without labels, from all 384. A point is held if it is within one patch of its true
place, in the frames after the first in which that place can be seen.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from skimage import data

import headscope as hs

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import video

FRAMES, SIDE, PATCH = 32, 256, 16
PATCHES = SIDE // PATCH

Array = NDArray[np.float64]


def path_of_camera() -> Array:
    """x and y of the frame's corner in the photograph: a half circle, and a drift."""
    angles = np.linspace(0, np.pi, FRAMES)
    return np.stack([40 - 40 * np.cos(angles) + 6 * angles, 42 * np.sin(angles)], 1).round()


def by_features(features: torch.Tensor, starts: Array) -> Array:
    """The most similar token of each frame, by the cosine of the model's final features."""
    tokens = F.normalize(features, dim=-1).view(FRAMES // 2, PATCHES**2, -1)
    columns, rows = (starts // PATCH).astype(int).T
    found = (
        torch.einsum("pd,ftd->pft", tokens[0, rows * PATCHES + columns], tokens).argmax(-1).numpy()
    )
    return (np.stack([found % PATCHES, found // PATCHES], -1) + 0.5) * PATCH


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", default="astronaut,coffee,chelsea", help="scikit-image's")
    parser.add_argument("--output", type=Path, help="a picture of the first one's tracks")
    options = parser.parse_args()
    model, camera = video.load_model("cpu"), path_of_camera()
    centres = (np.arange(2, PATCHES - 2) + 0.5) * PATCH
    starts = np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2)
    of_tokens = camera.reshape(-1, 2, 2).mean(1)  # A token holds two frames.
    truth = starts[:, None] - (of_tokens - of_tokens[0])
    counts = ((truth >= 0) & (truth < SIDE)).all(-1)
    counts[:, 0] = False

    def held(points: Array) -> str:
        return f"{(np.linalg.norm(points - truth, axis=-1) <= PATCH)[counts].mean():.1%}"

    for number, name in enumerate(options.photographs.split(",")):
        photograph = getattr(data, name)()
        clip = np.stack([photograph[y : y + SIDE, x : x + SIDE] for x, y in camera.astype(int)])
        with hs.capture(model, keep_qk="all", sample=1, maps="none", quiet=True) as run:
            features = model(video.to_pixel_values(clip), skip_predictor=True).last_hidden_state
        tracks = hs.track(run, [(0, x, y) for x, y in starts])
        print(
            f"{name}: {held(tracks.points)} held by {tracks.heads.caption.rpartition('by ')[2]}; "
            f"final features {held(by_features(features, starts))}; "
            f"standing still {held(starts[:, None])}",
            flush=True,
        )
        if options.output and number == 0:
            some = hs.track(run, [(0, x, y) for x, y in starts[5::17]], targets=tracks.heads[:4])
            some.plot(frames=clip, cell_size=SIDE).save(options.output)


if __name__ == "__main__":
    main()
