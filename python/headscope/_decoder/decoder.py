"""LTX-2's diffusion video decoder."""

import os
from collections.abc import Callable
from pathlib import Path

from .. import _core
from .._base.call import Array, for_core, is_torch
from .._base.options import PathLike, fill, path_of, real_number, whole_number
from .._core import Error
from .._kernels.attention import Floats


class Decoder:
    """LTX-2's diffusion decoder, which turns latents into video, on the CPU and without PyTorch.

    Get one from `Decoder.load`.

    Example:
        >>> decoder = hs.Decoder.load("ltx-2.5.safetensors")
        >>> decoder.save("fox.latent", "fox.mp4")
    """

    def __init__(self, native: _core.Decoder) -> None:
        if not isinstance(native, _core.Decoder):
            raise Error("open a checkpoint with hs.Decoder.load(path)")
        self._native = native

    @classmethod
    def load(cls, path: PathLike) -> "Decoder":
        """Opens a checkpoint. Its weights are mapped, and read as they are needed.

        Args:
            path: One of Lightricks' safetensors files, or a diffusers folder. Checkpoints up to
                LTX-2.3 have the convolutional decoder, and are refused.

        Example:
            >>> decoder = hs.Decoder.load("ltx-2.5.safetensors")
        """
        return cls(_core.Decoder(path_of("path", path)))

    def decode(
        self,
        latent: Array,
        noise: Array | None = None,
        seed: int = 0,
        *,
        steps: int | None = None,
        memory_budget: str | int | None = "8GB",
        threads: int | None = None,
    ) -> Array:
        """Decodes a latent, and returns the whole video.

        Args:
            latent: An array or tensor of [batch, channels, frames, rows, columns], normalised as
                a sampler leaves it; or the path of a file from ComfyUI's Save Latent.
            noise: The starting pixels, of `plan(latent).noise_shape`.
            seed: Draws the starting pixels if `noise` is not given.
            steps: The decoder's own denoising steps. Default: the checkpoint's.
            memory_budget: For weights and activations, but not the result. In bytes, or as text.
                The video is the same under any budget.
            threads: All cores by default. The video does not depend on it.

        Returns:
            float32 [batch, 3, frames, height, width], nominally from -1 to 1. It is a tensor on
            the CPU if `latent` is a tensor, and otherwise a NumPy array.

        Example:
            >>> video = decoder.decode(latent, seed=0)
        """
        video = self._call(latent, noise, seed, steps, memory_budget, threads).decode()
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
        *,
        steps: int | None = None,
        memory_budget: str | int | None = "8GB",
        threads: int | None = None,
    ) -> None:
        """Decodes a latent frame by frame, so that the video is never whole in memory.

        The other arguments are those of `decode`.

        Args:
            on_frame: Gets, in order, the video's row in the batch, the frame's number, and its
                float32 pixels of [3, height, width].

        Example:
            >>> means = []
            >>> decoder.stream(latent, lambda video, frame, pixels: means.append(pixels.mean()))
        """

        def take(video: int, frame: int, pixels: Floats) -> None:
            on_frame(video, frame, pixels)

        self._call(latent, noise, seed, steps, memory_budget, threads).stream(take)

    def save(
        self,
        latent: Array,
        path: PathLike,
        noise: Array | None = None,
        seed: int = 0,
        frame_rate: float = 24,
        *,
        steps: int | None = None,
        memory_budget: str | int | None = "8GB",
        threads: int | None = None,
    ) -> Path:
        """Decodes a latent straight to disk, frame by frame.

        The other arguments are those of `decode`.

        Args:
            path: A .safetensors file, a video such as .mp4 (which needs ffmpeg), or a new folder
                for PNG frames.
            frame_rate: Of a video, in frames a second.

        Returns:
            The path that it wrote.

        Example:
            >>> decoder.save(latent, "fox.mp4", memory_budget="4GB")
        """
        target = Path(path_of("path", path))
        call = self._call(latent, noise, seed, steps, memory_budget, threads)
        call.save(target, real_number("frame_rate", frame_rate))
        return target

    def plan(
        self,
        latent: Array,
        *,
        steps: int | None = None,
        memory_budget: str | int | None = "8GB",
        threads: int | None = None,
    ) -> _core.DecodePlan:
        """Says what decoding a latent would take, without doing it. The arguments are `decode`'s.

        Returns:
            An object with `video_shape` and `noise_shape`, the number of `tiles` that the picture
            is cut into to fit the budget, whether frames flow through all layers at once
            (`streams`), the memory in `peak_bytes`, and the arithmetic in `operations`.

        Example:
            >>> decoder.plan(latent, memory_budget="4GB").peak_bytes
        """
        return self._call(latent, None, 0, steps, memory_budget, threads).plan()

    def __repr__(self) -> str:
        return f"<Decoder: {self._native.describe()}>"

    def _call(
        self,
        latent: Array,
        noise: Array | None,
        seed: int,
        steps: int | None,
        memory_budget: str | int | None,
        threads: int | None,
    ) -> _core.DecodeCall:
        if isinstance(latent, str | os.PathLike):
            latent = _core.load_latent(path_of("latent", latent))
        if latent is None:
            raise Error("the latent cannot be None")
        latent, noise = (x.cpu() if is_torch(x) else x for x in (latent, noise))  # type: ignore[union-attr]
        native = fill(
            _core.DecodeOptions(),
            seed=seed,
            steps=steps,
            memory_budget=None if memory_budget is None else str(memory_budget),
        )
        threads = whole_number("threads", threads or 0)
        arrays = for_core("the latent", latent), for_core("the noise", noise)
        return _core.DecodeCall(self._native, *arrays, native, threads)
