"""How a family says what the tokens of a forward are."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._base.segments import SegmentList, Segments
from .._core import Error


@dataclass(frozen=True)
class Compression:
    """How many frames and pixels of a video make one token, so that masks find their tokens.

    Attributes:
        first_frames: The video's frames in the first latent frame.
        later_frames: Those in each later one.
        pixels: Along a token's side.
        period: Unless 0, every so many latent frames one is a first again.

    Example:
        >>> four_frames_a_token = hs.Compression(first_frames=1, later_frames=4, pixels=16)
    """

    first_frames: int = 1
    later_frames: int = 8
    pixels: int = 32
    period: int = 0


@dataclass(frozen=True)
class Layout:
    """The tokens of one batch row of a forward, as a `Family` finds them.

    Attributes:
        segments: The parts of the self-attention's sequence, as `capture` takes them.
        keys: For each cross-attention that runs, by stream, the parts of its keys.
        refiners: For each list of blocks that sees another sequence, by path, the parts of that.
        compression: Of the grid. The default is LTX-2's.
        caution: Why the prompt may not begin where the text does. A capture that can give word
            maps warns of it.
        fps: The frame rate that the model makes, for edits that have `seconds`.
        audio_rate: If the last segment "audio" is the video's sound, its tokens in a second.
        audio_channels: That segment has all the tokens of one channel before the next one's.

    Example:
        >>> layout = hs.Layout({"grid": (3, 8, 12)}, keys={"cross": {"text": 20, "padding": 57}})
    """

    segments: Segments
    keys: Mapping[str, Segments] = field(default_factory=dict)
    refiners: Mapping[str, Segments] = field(default_factory=dict)
    compression: Compression = Compression()
    caution: str = ""
    fps: float | None = None
    audio_rate: float | None = None
    audio_channels: int = 1


class NoGridError(Error):
    """From a family's `segments`: this forward has no grid, and the user should be told why."""


def patched(sizes: Sequence[int], patch: Sequence[int]) -> tuple[int, int, int]:
    """The grid of a latent. What does not fill a patch is padded to one."""
    frames, rows, columns = (-(-size // step) for size, step in zip(sizes, patch, strict=True))
    return frames, rows, columns


def runs_of(names: Iterable[str]) -> SegmentList:
    """From a name for each token."""
    return [(name, len(list(run))) for name, run in itertools.groupby(names)]


def texts_of(embeddings: Any, mask: Any) -> list[SegmentList]:
    """Each row's text and padding. `mask` is None, or [rows, tokens] and true for the text."""
    rows, tokens = embeddings.shape[:2]
    if mask is None:
        return [[("text", tokens)]] * rows
    kept = mask.reshape(-1, tokens).expand(rows, -1).tolist()
    return [runs_of("text" if one else "padding" for one in row) for row in kept]


def kept_by(mask: Any) -> Any:
    """ComfyUI's text masks are true for the text, or are already a bias."""
    return mask > -1 if mask is not None and mask.is_floating_point() else mask


def comfy_grid(model: Any, latent_shape: Sequence[int]) -> tuple[int, int, int]:
    """Of a latent of a model in ComfyUI: [batch, channels, (frames,) height, width]."""
    patch = getattr(model, "patch_size", 1)
    if isinstance(patch, int):
        patch = getattr(model, "patch_size_t", None) or 1, patch, patch
    return patched([1, *latent_shape[2:]][-3:], [1, *patch][-3:])


def comfy_references(model: Any, latents: Iterable[Any] | None) -> SegmentList:
    given = (latent for latent in latents or () if latent is not None)
    return [("reference", math.prod(comfy_grid(model, latent.shape))) for latent in given]
