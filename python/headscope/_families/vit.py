"""ViT and DINOv2, from transformers: a class token, any registers, and the image's patches."""

from typing import Any

from .layout import Compression, Layout
from .registry import Arguments, Family


def _layout(model: Any, given: Arguments) -> Layout | None:
    if (image := given.get("pixel_values")) is None:
        return None
    patch = model.config.patch_size
    down, across = (patch, patch) if isinstance(patch, int) else patch
    segments = {
        "class": 1,
        "register": getattr(model.config, "num_register_tokens", 0),
        "grid": (1, image.shape[-2] // down, image.shape[-1] // across),
    }
    return Layout(segments, compression=Compression(1, 1, pixels=across))


FAMILIES = [
    Family("ViT", "transformers.ViTPreTrainedModel", segments=_layout),
    Family(
        "DINOv2",
        ("transformers.Dinov2PreTrainedModel", "transformers.Dinov2WithRegistersPreTrainedModel"),
        segments=_layout,
    ),
]
