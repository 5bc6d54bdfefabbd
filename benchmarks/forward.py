"""What a capture with default options costs the host in one forward of LTX-2 on a GPU.

The model is a stand-in with LTX-2's 48 blocks of six attentions at 14,080 tokens, and no more.
Its batch is diffusers' two guidance passes. Without a GPU the kernels are queued on the emulator,
which counts them and does not run them. The device's time is clocked apart and left out.
"""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from bench import SHAPES, verdict
from emulator import emulated_gpu
from torch import Tensor, nn
from traffic import Traffic

import headscope as hs
from headscope._engines import cuda
from headscope._hooks.dispatcher import HookDispatcher
from headscope.hosts import sdpa

HEADS, AUDIO_TOKENS, TEXT_TOKENS, LIVE_TEXT_TOKENS, CHANNELS = 32, 126, 1024, 128, 128
BYTES_GOAL, SECONDS_GOAL, ROUNDS = 20e6, 0.05, 21


class DeviceClock:
    def __init__(self) -> None:
        self.seconds = 0.0

    def run(self, work: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds += time.perf_counter() - start
        return result


CLOCK = DeviceClock()


def idle_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Any:
    """Stands for SDPA where there is no GPU to run it."""
    if torch.overrides.has_torch_function_unary(q):
        return torch.overrides.handle_torch_function(idle_attention, (q,), q, k, v, mask)
    return q


class Attention(nn.Module):
    def __init__(self, q: Tensor, k: Tensor, mask: Tensor | None = None) -> None:
        super().__init__()
        self.heads, self.head_dim = q.shape[2:]
        self.processor = None
        self._arguments = q.transpose(1, 2), k.transpose(1, 2), k.transpose(1, 2), mask
        self._attend = F.scaled_dot_product_attention if q.is_cuda else idle_attention

    def forward(self) -> None:
        self._attend(*self._arguments)
        CLOCK.run(lambda: None)  # Otherwise a full queue would hold up the next launch.


class LTX2VideoTransformer3DModel(nn.Module):
    """Headscope knows diffusers' model by this name."""

    def __init__(self, blocks: int, grid: tuple[int, int, int], device: str) -> None:
        super().__init__()
        self.config = SimpleNamespace(
            vae_scale_factors=(8, 32, 32),
            audio_sampling_rate=16_000,
            audio_hop_length=160,
            audio_scale_factor=4,
            patch_size=1,
            patch_size_t=1,
            timestep_scale_multiplier=1000,
        )

        def tokens(count: int, *shape: int) -> Tensor:
            return torch.randn(1, count, *shape, dtype=torch.bfloat16, device=device).expand(
                2, count, *shape
            )

        counts = (math.prod(grid), AUDIO_TOKENS, TEXT_TOKENS)
        wide_video, _, wide_text = (tokens(count, HEADS, 128) for count in counts)
        video, audio, text = (tokens(count, HEADS, 64) for count in counts)
        padding = torch.zeros(2, 1, 1, TEXT_TOKENS, dtype=torch.bfloat16, device=device)
        padding[..., :-LIVE_TEXT_TOKENS] = -10000
        calls = {
            "attn1": (wide_video, wide_video),
            "audio_attn1": (audio, audio),
            "attn2": (wide_video, wide_text, padding),
            "audio_attn2": (audio, text, padding),
            "audio_to_video_attn": (video, audio),
            "video_to_audio_attn": (audio, video),
        }
        self.transformer_blocks = nn.ModuleList(
            nn.ModuleDict({name: Attention(*call) for name, call in calls.items()})
            for _ in range(blocks)
        )
        names = ("hidden_states", "audio_hidden_states", "encoder_hidden_states")
        self.inputs: dict[str, Any] = {
            name: tokens(count, CHANNELS) for name, count in zip(names, counts, strict=True)
        }
        self.inputs["audio_encoder_hidden_states"] = self.inputs["encoder_hidden_states"]
        self.inputs["timestep"] = torch.full((2,), 500.0, device=device)
        self.inputs |= zip(("num_frames", "height", "width"), grid, strict=True)

    def forward(self, **inputs: Any) -> tuple[Tensor, Tensor]:
        for block in self.transformer_blocks:
            for attention in block.children():
                attention()
        return inputs["hidden_states"], inputs["audio_hidden_states"]


@contextlib.contextmanager
def without_a_gpu() -> Iterator[Any]:
    """What the device would compute is skipped or clocked apart."""
    launch, predict = cuda._Job.launch, HookDispatcher.tell_prediction

    def launch_and_fill(job: Any, profile: Any, output: Tensor | None) -> None:
        launch(job, profile, output)
        CLOCK.run(lambda: profile.summaries.fill_(1))

    def skip(*_: object) -> None:
        pass

    little = torch.ones(2, 1, HEADS, 1, dtype=torch.bfloat16)

    def norms_of_little(_: Tensor) -> Any:
        """The same one operation as on a device."""
        return torch.linalg.vector_norm(little, dim=(1, 3), dtype=torch.float32)

    def predict_apart(
        dispatcher: HookDispatcher, modality: Any, denoise: Callable[[], Tensor]
    ) -> None:
        predict(dispatcher, modality, lambda: CLOCK.run(denoise))

    with (
        emulated_gpu(is_dry=True) as counters,
        mock.patch.object(sdpa, "_SDPA", idle_attention),
        mock.patch.object(cuda._Job, "launch", launch_and_fill),
        mock.patch.object(HookDispatcher, "tell_prediction", predict_apart),
        mock.patch("headscope._hooks.dispatcher.norms_by_head", norms_of_little),
        mock.patch.object(Tensor, "lerp_", skip),
    ):
        yield counters


def host_seconds(work: Callable[[], object]) -> float:
    start, device_start = time.perf_counter(), CLOCK.seconds
    work()
    return time.perf_counter() - start - (CLOCK.seconds - device_start)


def count_launches(work: Callable[[], object], counters: Any) -> int:
    if counters is not None:
        before = counters.launches
        work()
        return int(counters.launches - before)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    return sum("headscope" in event.name for event in profiler.events())


@torch.no_grad()
def main(blocks: int = 48, grid: tuple[int, int, int] = SHAPES["large"].grid) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = LTX2VideoTransformer3DModel(blocks, grid, device)
    plain = statistics.median(host_seconds(lambda: model(**model.inputs)) for _ in range(ROUNDS))
    steps = iter(range(ROUNDS + 3))
    with (
        contextlib.nullcontext() if device == "cuda" else without_a_gpu() as counters,
        hs.capture(model, engine="cuda", quiet=True) as run,
    ):

        def forward() -> None:
            run.label(step=next(steps), passes=["uncond", "cond"])
            model(**model.inputs)

        forward()
        added = statistics.median(host_seconds(forward) for _ in range(ROUNDS)) - plain
        launches = count_launches(forward, counters)
        with Traffic(device) as traffic:
            forward()
        with Traffic(device) as at_the_end:
            last = host_seconds(lambda: run.info)

    place = "on the GPU" if device == "cuda" else "on the emulator"
    print(f"One forward of {blocks} blocks at {math.prod(grid):,} tokens, {place}")
    size = traffic.downloaded
    print(f"  downloaded {size / 1e6:10.1f} MB  {verdict(size, BYTES_GOAL, '20 MB')}")
    print(f"  host work  {1e3 * added:10.1f} ms  {verdict(added, SECONDS_GOAL, '50 ms')}")
    print(f"  launches   {launches:10}\n  syncs      {traffic.syncs:10}")
    print(f"Once a stage, the mean maps: {at_the_end.downloaded / 1e6:.0f} MB, {last:.2f} s")


if __name__ == "__main__":
    torch.set_num_threads(1)  # Idle threads spin, which slows the one that is timed.
    main()
