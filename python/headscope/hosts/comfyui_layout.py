"""The token layouts and the context window of a forward of LTX-2 in ComfyUI."""

from typing import Any

from torch import Tensor

from .. import _core

UNLISTED_WINDOWS = (
    "the context windows do not list their frames, so each is taken for the whole clip"
)

_FRAME_AXIS = 2


def parts_of(latent: Any) -> list[Tensor]:
    """The video, [batch, channels, frames, rows, columns], and any audio."""
    return list(latent) if isinstance(latent, list | tuple) else [latent]


def video_layout(video: Tensor, arguments: dict[str, Any]) -> _core.TokenLayout:
    """Guides are appended as frames, less the tokens that a negative denoise mask drops."""
    frames, rows, columns = video.shape[2:]
    guides = arguments.get("keyframe_idxs")
    if guides is None or guides.shape[2] == 0:  # A context window may hold none of them.
        return _core.TokenLayout(frames, rows, columns, 0, 0)
    dropped = (arguments["denoise_mask"][0] < 0).any(0).expand(frames, rows, columns).sum()
    own_frames = frames - guides.shape[2] // (rows * columns)
    return _core.TokenLayout(own_frames, rows, columns, 0, guides.shape[2] - int(dropped))


def audio_layout(parts: list[Tensor], arguments: dict[str, Any]) -> _core.TokenLayout | None:
    if len(parts) < 2 or parts[1].numel() == 0:
        return None
    reference = arguments.get("ref_audio")
    prepended = 0 if reference is None else reference["tokens"].shape[1]
    return _core.TokenLayout(parts[1].shape[2], 1, 1, prepended, 0)


def context_window(window: Any, handler: Any, latent_frames: int) -> _core.ContextWindow | None:
    """From ComfyUI's window, if it lists a part of the grid. `latent_frames` counts guides too."""
    if not hasattr(window, "index_list") or window.dim < _FRAME_AXIS:
        return None
    indices = [int(index) for index in window.index_list]
    if (anchor := getattr(window, "causal_anchor_index", None)) is not None:
        indices.insert(0, int(anchor))
    for retained in getattr(handler, "latent_retain_index_list", ()):
        indices[retained] = retained % window.total_frames
    guides = list(getattr(window, "guide_frames_indices", ()))
    appended = latent_frames - window.total_frames if guides else 0
    axis = window.dim - _FRAME_AXIS
    return _core.ContextWindow(axis, window.total_frames, indices, appended, guides)
