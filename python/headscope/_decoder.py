"""LTX-2's diffusion video decoder."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from typing_extensions import Unpack

from . import _core
from ._call import Array, for_core, is_torch
from ._core import Error
from ._kernels import Floats
from ._options import PathLike, fill, path_of, real_number, whole_number


class DecodeOptions(TypedDict, total=False):
    steps: int | None
    """Default: the checkpoint's."""
    memory_budget: str | int
    """For weights and activations; "8GB" by default. The video is the same under any."""
    threads: int | None


class Decoder:
    """Turns latents into video on the CPU, without PyTorch. Get one from `Decoder.load`.

    A latent is a NumPy array or a torch tensor of [batch, channels, frames, rows, columns],
    normalised as a sampler leaves it, or the path of a file from ComfyUI's Save Latent.
    """

    def __init__(self, native: _core.Decoder) -> None:
        if not isinstance(native, _core.Decoder):
            raise Error("open a checkpoint with hs.Decoder.load(path)")
        self._native = native

    @classmethod
    def load(cls, path: PathLike) -> "Decoder":
        """Maps one of Lightricks' safetensors files, or a diffusers folder."""
        return cls(_core.Decoder(path_of("path", path)))

    def decode(
        self,
        latent: Array,
        noise: Array | None = None,
        seed: int = 0,
        **options: Unpack[DecodeOptions],
    ) -> Array:
        """float32 [batch, 3, frames, height, width], nominally from -1 to 1, on the CPU.

        `noise` gives the starting pixels, of `plan(latent).noise_shape`; otherwise `seed` does.
        """
        video = self._call(latent, noise, seed, options).decode()
        if not is_torch(latent):
            return video
        import torch

        return torch.from_numpy(video)

    def stream(
        self,
        latent: Array,
        on_frame: Callable[[int, int, Floats], object],
        noise: Array | None = None,
        seed: int = 0,
        **options: Unpack[DecodeOptions],
    ) -> None:
        """Calls `on_frame(video, frame, pixels)` in order, with pixels of [3, height, width]."""

        def take(video: int, frame: int, pixels: Floats) -> None:
            on_frame(video, frame, pixels)

        self._call(latent, noise, seed, options).stream(take)

    def save(
        self,
        latent: Array,
        path: PathLike,
        noise: Array | None = None,
        seed: int = 0,
        frame_rate: float = 24,
        **options: Unpack[DecodeOptions],
    ) -> Path:
        """Streams to a .safetensors file, a video (through ffmpeg), or a folder of PNG frames."""
        target = Path(path_of("path", path))
        self._call(latent, noise, seed, options).save(target, real_number("frame_rate", frame_rate))
        return target

    def plan(self, latent: Array, **options: Unpack[DecodeOptions]) -> _core.DecodePlan:
        """Its `video_shape`, `noise_shape`, `tiles`, `peak_bytes` and `operations`."""
        return self._call(latent, None, 0, options).plan()

    def __repr__(self) -> str:
        return f"<Decoder: {self._native.describe()}>"

    def _call(
        self, latent: Array, noise: Array | None, seed: int, options: DecodeOptions
    ) -> _core.DecodeCall:
        if unknown := options.keys() - DecodeOptions.__annotations__.keys():
            raise Error(f"{min(unknown)}= is no option; there are steps, memory_budget and threads")
        if isinstance(latent, str | os.PathLike):
            latent = _core.load_latent(path_of("latent", latent))
        if latent is None:
            raise Error("the latent cannot be None")
        latent, noise = (x.cpu() if is_torch(x) else x for x in (latent, noise))  # type: ignore[union-attr]
        native = fill(
            _core.DecodeOptions(),
            seed=seed,
            steps=options.get("steps"),
            memory_budget=str(options.get("memory_budget", "8GB")),
        )
        threads = whole_number("threads", options.get("threads") or 0)
        arrays = for_core("the latent", latent), for_core("the noise", noise)
        return _core.DecodeCall(self._native, *arrays, native, threads)
