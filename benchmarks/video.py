"""What a capture of all heads adds to V-JEPA 2's forward at 8,192 tokens, on the CPU.

As in block.py, a forward drifts by more than a sampled capture costs. So the capture's own work is
clocked apart, and the cost of its hooks is taken from a clip of one token. Whole forwards are
timed too, each against the plain ones before and after it, to show any cost that falls elsewhere.
"""

import argparse
import statistics
import sys
from pathlib import Path

import torch
from bench import SAMPLE, seconds
from block import captured_seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))  # Before this file's own name.
import video
import video_clip

CASES = {"exact": (None, 0.30), f"sample={SAMPLE}": (SAMPLE, 0.03)}


class Forward:
    """Runs the model, and stops the benchmark if any output differs from the first by a bit."""

    def __init__(self, model: torch.nn.Module, pixels: torch.Tensor) -> None:
        self._model = model
        self._pixels = pixels
        self._first: torch.Tensor | None = None

    def __call__(self) -> None:
        output = self._model(self._pixels, skip_predictor=True).last_hidden_state
        if self._first is None:
            self._first = output
        if not torch.equal(output.view(torch.int32), self._first.view(torch.int32)):
            sys.exit("FAILED: the output is not bit-identical")


def cost_of_hooks(model: torch.nn.Module, pixels: torch.Tensor) -> float:
    forward = Forward(model, pixels[:, :2, :, :16, :16])
    added = []
    for _ in range(11):
        plain = seconds(forward)
        whole, own = captured_seconds(model, forward, None)
        added.append(whole - own - plain)
    return max(0, statistics.median(added))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=24, help="run only the first few of the 24")
    parser.add_argument("--rounds", type=int, default=1, help="each adds three forwards")
    options = parser.parse_args()
    if not 1 <= options.blocks <= 24 or options.rounds < 1:
        parser.error("give 1 to 24 blocks, and at least one round")

    model = video.load_model("cpu")
    del model.encoder.layer[options.blocks :]
    pixels = video.to_pixel_values(video_clip.sample_clip().frames)
    hooks = cost_of_hooks(model, pixels)
    print(f"{options.blocks} float32 blocks at 8,192 tokens. Hooks cost {1e3 * hooks:.0f} ms.")

    forward = Forward(model, pixels)
    plain = [seconds(forward)]
    shares: dict[str, list[float]] = {name: [] for name in CASES}
    ratios: dict[str, list[float]] = {name: [] for name in CASES}
    for _ in range(options.rounds):
        times = {name: captured_seconds(model, forward, case[0]) for name, case in CASES.items()}
        plain.append(seconds(forward))
        for name, (whole, own) in times.items():
            shares[name].append((own + hooks) / (whole - own - hooks))
            ratios[name].append(whole / statistics.mean(plain[-2:]))

    print(f"A plain forward takes {statistics.median(plain):.1f} s. All outputs are bit-identical.")
    for name, (_, goal) in CASES.items():
        share, whole = statistics.median(shares[name]), ratios[name]
        print(
            f"{name}: adds {share:.1%} (goal {goal:.0%}, {'met' if share <= goal else 'MISSED'}); "
            f"whole forwards took {statistics.median(whole):.3f} of a plain one "
            f"({min(whole):.3f} to {max(whole):.3f})"
        )


if __name__ == "__main__":
    main()
