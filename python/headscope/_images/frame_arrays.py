"""Finds the frames and channels among an array's axes, and the black and white of its values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import Error

_CHANNELS = (1, 3, 4)
_SMALLEST_IMAGE = 16


def _refuse_shape(name: str, shape: Sequence[int], problem: str = "") -> Error:
    return Error(
        f"{name} has the shape {list(shape)}{problem}; give [height, width], with or without an "
        "axis of frames before it and one of channels after it"
    )


def refuse_batch(name: str, count: int) -> Error:
    return Error(f"{name} holds a batch of {count} videos; give one of them, such as {name}[0]")


def _repeats_along(video: NDArray[Any], axis: int) -> bool:
    return video.shape[axis] > 1 and bool((video == video.take([0], axis)).all())


def _channel_axis(name: str, video: NDArray[Any], is_mask: bool, was_batched: bool) -> int:
    first, second, _, last = video.shape
    could_be_latent = was_batched and first in _CHANNELS and min(video.shape[1:3]) < _SMALLEST_IMAGE
    if last <= 4 and not could_be_latent:
        return 3
    possible = [axis for axis in (0, 1) if video.shape[axis] in _CHANNELS]
    if not possible:
        raise _refuse_shape(
            name, video.shape, ", with no axis of 1, 3 or 4 channels (is it a latent?)"
        )
    if len(possible) == 1 or first == second == 1:
        return possible[0]
    # Masks have one channel, or equal ones, and frames have three.
    if (is_mask and second == 1) or (not is_mask and second == 3 and first != 3):
        return 1
    for axis in possible:
        if is_mask and _repeats_along(video, axis):
            return axis
    if was_batched and first != second:
        return 0  # As LTX-2's decoder has it.
    raise _refuse_shape(name, video.shape, ", in which the frames could be either of two axes")


def _could_be_colours(planes: NDArray[Any], is_mask: bool) -> bool:
    """A mask in a pure colour has an empty plane, and its others are equal."""
    if not is_mask:
        return not _repeats_along(planes, 0)
    if min(planes.shape[1:]) < _SMALLEST_IMAGE:  # A mask of tokens.
        return False
    painted = planes[planes.any((1, 2))]
    return 0 < len(painted) < len(planes) and bool((painted == painted[0]).all())


def frames_of(name: str, array: NDArray[Any], is_mask: bool, notes: list[str]) -> NDArray[Any]:
    """[frames, height, width], with or without channels after them."""
    was_batched = array.ndim == 5
    if was_batched and len(array) > 1:
        raise refuse_batch(name, len(array))
    if was_batched:
        array = array[0]
    if array.ndim == 4:
        return np.moveaxis(array, _channel_axis(name, array, is_mask, was_batched), 3)
    if array.ndim not in (2, 3):
        raise _refuse_shape(name, array.shape)
    could_be_latent = is_mask and min(array.shape[:2]) < _SMALLEST_IMAGE
    if array.ndim == 2 or (array.shape[2] <= 4 and not could_be_latent):
        return array[None]
    _core.check_frame_size(name, array.shape[2], array.shape[1])
    if len(array) == 3 and _could_be_colours(array, is_mask):
        notes.append(
            f"{name} of the shape {list(array.shape)} is read as three grey frames; if it is one "
            "picture with its channels first, put them last"
        )
    return array


def frame_of(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """One entry of a list of frames, with any channels last."""
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4):
        return array
    if array.ndim == 3 and array.dtype == np.bool_:  # A segmenter's mask for each object.
        return np.asarray(array.any(0))
    if array.ndim == 3 and len(array) in _CHANNELS:
        return np.moveaxis(array, 0, 2)
    raise _refuse_shape(f"an entry of {name}", array.shape, ", and is no single frame")


def _is_signed(frames: Sequence[NDArray[Any]]) -> bool:
    """Whether the dark values lie below 0, rather than at it with some ringing from a resize."""
    ringing = 0.03
    below = sum(np.count_nonzero(frame < -ringing) for frame in frames)
    return bool(2 * below > sum(np.count_nonzero(frame <= 0) for frame in frames))


def _scale_of(
    name: str, frames: Sequence[NDArray[Any]], is_mask: bool
) -> Callable[[NDArray[np.float32]], NDArray[Any]]:
    """What brings the values to 0 to 1. It is one for all frames, as some may be dark."""
    lowest = float(np.min([frame.min() for frame in frames]))
    highest = float(np.max([frame.max() for frame in frames]))
    if np.isnan(highest):
        raise Error(f"{name} holds NaN")
    dtype = frames[0].dtype
    if is_mask and dtype.kind in "iu" and (lowest < 0 or highest > 65535):  # Labels.
        return lambda frame: frame > min(lowest, 0)
    if lowest < 0 and _is_signed(frames):
        reach = max(-lowest, highest)
        if reach <= (1.1 if is_mask else 2):  # A decoder overshoots a little.
            return lambda frame: (frame + 1) / 2
        if is_mask:  # Logits.
            return lambda frame: frame > 0
        if highest < 20:
            raise Error(
                f"{name} has values from {lowest:.3g} to {highest:.3g}; give 0 to 1, -1 to 1 or 0 "
                "to 255. Decode a latent first, and undo a model's normalisation"
            )
    if highest < 2:
        return lambda frame: frame
    # Floats that were made from pixels are often left unscaled, and a resize overshoots 255.
    is_deep = dtype == np.uint16 or highest > (340 if dtype.kind == "f" else 256)
    white = 65535 if is_deep else 255
    if is_mask and highest > 0.9 * white:  # Frames of 0 and 1 may come from another tool.
        return lambda frame: frame if frame.max() == 1 else frame / white
    return lambda frame: frame / white


def clip_of_arrays(
    name: str, frames: Sequence[NDArray[Any]], is_mask: bool, notes: list[str]
) -> _core.Clip:
    by_dtype: dict[np.dtype[Any], list[NDArray[Any]]] = {}
    for frame in frames:
        _core.check_frame_size(name, frame.shape[1], frame.shape[0])
        by_dtype.setdefault(frame.dtype, []).append(frame)
    scales = {dtype: _scale_of(name, alike, is_mask) for dtype, alike in by_dtype.items()}

    def read(index: int) -> NDArray[np.float32]:
        scaled = scales[frames[index].dtype](frames[index].astype(np.float32))
        return np.atleast_3d(np.asarray(scaled, np.float32))

    return _core.Clip(len(frames), read, notes)
