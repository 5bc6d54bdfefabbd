"""Times the cuda and torch engines against PyTorch's attention on an NVIDIA GPU.

Each time is a whole call's, from Python to its result on the host. Under capture, the host's part
overlaps the GPU's next call, so the cost of a call there is shown too.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from bench import HEAD_SIZE, SAMPLE, SHAPES, Sdpa, verdict

import headscope as hs

GRID, HEADS, BLOCKS, ROUNDS = SHAPES["large"].grid, 32, 24, 7


class Blocks(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = torch.nn.ModuleList(Sdpa() for _ in range(BLOCKS))

    def forward(self, *tensors: torch.Tensor) -> None:
        for block in self.blocks:
            block(*tensors)


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(1 + ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device")
    shape = (3, 1, SHAPES["large"].queries, HEADS, HEAD_SIZE)
    q, k, v = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    model = Blocks()
    sdpa = seconds(lambda: model(q, k, v)) / BLOCKS
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: SDPA {1e3 * sdpa:.2f} ms")

    def show(name: str, taken: float, goal: float | None = None) -> None:
        ratio = taken / sdpa
        print(f"  {name:40}{1e3 * taken:8.2f} ms{ratio:7.3f} x  {verdict(ratio, goal, str(goal))}")

    def time_profile(engine: str, sample: int | None, goal: float | None) -> None:
        options = {"grid": GRID, "engine": engine, "sample": sample}

        def captured() -> None:
            with hs.capture(model, quiet=True, **options):
                model(q, k, v)

        name = f"{engine}, {'exact' if sample is None else f'sample={sample}'}"
        show(name, seconds(lambda: hs.profile(q, k, **options)), goal)
        show(f"{name}, added under capture", seconds(captured) / BLOCKS - sdpa, goal)

    time_profile("cuda", None, 2)
    time_profile("cuda", SAMPLE, 0.1)
    show("cuda, attention", seconds(lambda: hs.attention(q, k, v, backend="cuda")))
    fused = seconds(lambda: hs.attention_with_profile(q, k, v, grid=GRID, engine="cuda"))
    show("cuda, attention + profile", fused)
    time_profile("torch", None, None)
    time_profile("torch", SAMPLE, None)


if __name__ == "__main__":
    main()
