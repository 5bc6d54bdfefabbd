"""Masks and video frames, in the forms that Python users have them."""

import os
from collections.abc import Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.call import is_torch
from .._base.options import fill, path_of
from .._core import Error
from .frame_arrays import clip_of_arrays, frame_of, frames_of, refuse_batch

Frames: TypeAlias = Any
"""The path of a picture, animation, video or folder of frames; an array, tensor or PIL image; or a
list of pictures or of their paths."""

Mask: TypeAlias = Any
"""As `Frames`, or a box (left, top, right, bottom)."""


def is_pil_image(value: Any) -> bool:
    return hasattr(value, "getbands")


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def as_array(name: str, value: Any) -> NDArray[Any]:
    if is_torch(value):
        tensor = value.detach().cpu()
        value = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    elif is_pil_image(value):
        from .media import picture_of  # Pillow is loaded only for those who need it.

        value = picture_of(name, value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise Error(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise Error(f"{name} is a {type(value).__name__} that holds no numbers")
    return array


def _clip_of_images(name: str, images: Sequence[Any], is_mask: bool) -> _core.Clip:
    from .media import clip_of_images

    return clip_of_images(name, images, is_mask)


def _is_list_of_pictures(value: Any) -> bool:
    """Rather than an array, or one picture as nested lists of numbers."""
    if not isinstance(value, list | tuple) or not value:
        return False
    first = value[0]
    if isinstance(first, list | tuple):
        return len(first) > 0 and not isinstance(first[0], Real | np.generic)
    return _is_path(first) or is_pil_image(first) or getattr(first, "ndim", 0) >= 2


def _is_video(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and (is_pil_image(value[0]) or getattr(value[0], "ndim", 0) >= 2)
    return getattr(value, "ndim", 0) >= 4 and len(value) > 1


def _is_batch(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and _is_video(value[0])
    return getattr(value, "ndim", 0) == 5


def _clip_of_list(name: str, entries: Sequence[Any], is_mask: bool) -> _core.Clip:
    first = entries[0]
    if len(entries) == 1 and (_is_path(first) or _is_video(first)):
        return clip_of(name, first, is_mask=is_mask)
    if _is_video(first):
        raise refuse_batch(name, len(entries))
    if _is_path(first):
        return _core.open_frames([path_of(name, entry) for entry in entries])
    if all(map(is_pil_image, entries)):
        return _clip_of_images(name, entries, is_mask)
    frames = [frame_of(name, as_array(name, entry)) for entry in entries]
    return clip_of_arrays(name, frames, is_mask, [])


def clip_of(name: str, value: Frames, *, is_mask: bool = False) -> _core.Clip:
    value = getattr(value, "frames", value)  # A pipeline's whole output.
    if isinstance(value, tuple) and len(value) == 2 and _is_batch(value[0]):  # With its audio.
        value = value[0]
    if _is_path(value):
        return _core.open_clip(path_of(name, value))
    if is_pil_image(value):
        return _clip_of_images(name, [value], is_mask)
    if _is_list_of_pictures(value):
        return _clip_of_list(name, value, is_mask)
    notes: list[str] = []
    frames = frames_of(name, as_array(name, value), is_mask, notes)
    return clip_of_arrays(name, list(frames), is_mask, notes)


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
