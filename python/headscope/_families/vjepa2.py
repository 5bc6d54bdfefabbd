"""V-JEPA 2, from transformers."""

import sys
from collections.abc import Mapping
from typing import Any

from .layout import Compression, Layout, NoGridError
from .registry import Family


def _predictor_only_seems_on_grid(arguments: Mapping[str, Any], tokens: int) -> bool:
    """A grid applies to each attention with its number of tokens. V-JEPA 2's predictor has those
    that its two masks pick, sorted by position: the grid itself only if each is picked once."""
    masks: list[Any] = [arguments.get("context_mask"), arguments.get("target_mask")]
    if arguments.get("skip_predictor") or not all(masks):
        return False
    torch = sys.modules["torch"]
    positions = torch.cat([torch.cat(mask) for mask in masks], dim=1)
    if positions.shape[1] != tokens:
        return False
    return bool((positions.sort().values != torch.arange(tokens, device=positions.device)).any())


def _segments(model: Any, arguments: Mapping[str, Any]) -> Layout | None:
    """A token is a tubelet: one patch of a few consecutive frames. There is no class token."""
    video: Any = arguments.get("pixel_values_videos")
    if getattr(video, "ndim", 0) != 5:
        return None
    config = model.config
    _, frames, _, height, width = video.shape
    if frames < config.tubelet_size:  # The model repeats so short a clip.
        frames *= config.tubelet_size
    frames //= config.tubelet_size
    rows, columns = height // config.patch_size, width // config.patch_size
    tokens = frames * rows * columns
    if _predictor_only_seems_on_grid(arguments, tokens):
        raise NoGridError(
            "the predictor's masks pick as many tokens as the grid has, but not each of them once, "
            "so no grid is found for this forward; capture model.encoder, or call the model with "
            "skip_predictor=True"
        )
    compression = Compression(config.tubelet_size, config.tubelet_size, config.patch_size)
    return Layout({"grid": (frames, rows, columns)}, compression=compression) if tokens else None


FAMILIES = [
    Family(
        "V-JEPA 2",
        # The classifier's pooler keeps the encoder's token order.
        classes=("VJEPA2Model", "VJEPA2Encoder", "VJEPA2ForVideoClassification"),
        segments=_segments,
    ),
]
