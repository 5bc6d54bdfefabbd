"""Masks and video frames, in the forms that Python users have them."""

import os
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._call import is_torch
from ._core import Error
from ._options import fill, path_of

Frames: TypeAlias = Any
"""A PNG, JPEG, folder of them or video file; an array, tensor or PIL image; or a list of images."""

Mask: TypeAlias = Any
"""As `Frames`, or a box (left, top, right, bottom)."""

_SMALLEST_IMAGE = 16
_VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi", ".gif")


def as_array(name: str, value: Any) -> NDArray[Any]:
    if is_torch(value):
        tensor = value.detach().cpu()
        value = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    elif hasattr(value, "getbands") and not value.mode.startswith(("I", "F")):  # A PIL image.
        value = value.convert("RGBA")
    try:
        array = np.asarray(value)
    except ValueError:
        raise Error(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise Error(f"{name} is a {type(value).__name__} that holds no numbers")
    return array


def _as_frame(name: str, value: Any) -> NDArray[np.float32]:
    """[height, width, channels] from 0 to 1."""
    array = as_array(name, value)
    frame = array.astype(np.float32)
    highest = array.max()
    if highest >= 2:  # Floats that were made from pixels are often left unscaled.
        frame /= 65535 if array.dtype == np.uint16 or highest > 256 else 255
    return frame[..., None] if frame.ndim == 2 else frame


def _is_one_image(array: NDArray[Any], is_mask: bool) -> bool:
    """Three axes are [height, width, channels] or [frames, height, width]."""
    if array.ndim != 3:
        return array.ndim == 2
    could_be_latent = is_mask and min(array.shape[:2]) < _SMALLEST_IMAGE
    return array.shape[2] <= 4 and not could_be_latent


def _decode_video(path: Path) -> list[NDArray[Any]]:
    try:
        import av
    except ImportError:
        raise Error(
            f"reading '{path}' needs PyAV; install av, or give a folder of frames"
        ) from None
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    except (OSError, IndexError, av.FFmpegError) as error:
        raise Error(f"cannot read a video from '{path}': {error}") from error


def clip_of(name: str, value: Frames, *, is_mask: bool = False) -> _core.Clip:
    if isinstance(value, str | os.PathLike):
        path = path_of(name, value)
        if path.suffix.lower() not in _VIDEO_SUFFIXES:
            return _core.open_clip(path)
        value = _decode_video(path)
    if isinstance(value, list | tuple) and value and as_array(name, value[0]).ndim >= 2:
        frames: Any = value
    else:
        array = as_array(name, value)
        if (
            array.ndim == 5 and len(array) == 1
        ):  # [1, channels, frames, height, width], as in LTX-2.
            array = np.moveaxis(array[0], 0, -1)
        if not 2 <= array.ndim <= 4:
            raise Error(
                f"{name} has the shape {list(array.shape)}; give [height, width], with or without "
                "an axis of frames before it and one of channels after it"
            )
        frames = array[None] if _is_one_image(array, is_mask) else array
    return _core.Clip(len(frames), lambda index: _as_frame(name, frames[index]))


def zone_mask_of(
    mask: Mask,
    threshold: float,
    invert: bool,
    aggregate_time: bool,
    frame_size: Sequence[int] | str | None,
) -> _core.ZoneMask:
    native = fill(
        _core.ZoneMask(),
        threshold=threshold,
        invert=bool(invert),
        aggregate_time=bool(aggregate_time),
    )
    if getattr(mask, "ndim", None) == 1:
        mask = mask.tolist()
    if isinstance(mask, list | tuple) and all(isinstance(edge, Real) for edge in mask):
        size = None if frame_size is None else str(frame_size)
        native.use_box(",".join(map(str, mask)), size)
    else:
        native.use_clip(clip_of("mask", mask, is_mask=True))
    return native
