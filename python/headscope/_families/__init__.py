"""The model families that are built in, one to a file."""

from . import (
    cogvideox,
    flux2,
    hunyuan_video,
    ltx_video,
    minimax_h3,
    qwen_image,
    vit,
    vjepa2,
    wan,
    z_image,
)
from .layout import Compression, Layout
from .registry import Family, family_of, is_a, register_family

__all__ = ["Compression", "Family", "Layout", "family_of", "is_a", "register_family"]

BUILT_IN = [
    *wan.FAMILIES,
    *minimax_h3.FAMILIES,
    *hunyuan_video.FAMILIES,
    *flux2.FAMILIES,
    *qwen_image.FAMILIES,
    *cogvideox.FAMILIES,
    *ltx_video.FAMILIES,
    *z_image.FAMILIES,
    *vjepa2.FAMILIES,
    *vit.FAMILIES,
]

for _family in BUILT_IN:
    register_family(_family)
