"""Finds the models that a pipeline denoises with."""

import sys
from typing import Any

_FIRST_NAMES = ("transformer", "unet")
_FURTHER_NAMES = ("transformer_2", "transformer_ref")
"""Wan 2.2's expert for the later steps, and MiniMax-H3's model for references."""


def denoisers_of(pipeline: object) -> dict[str, Any]:
    """By their names in the pipeline. One that it holds twice is listed once."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    parts = {name: getattr(pipeline, name, None) for name in (*_FIRST_NAMES, *_FURTHER_NAMES)}
    found: dict[str, Any] = {}
    for name, part in parts.items():
        is_second_first = bool(found) and name in _FIRST_NAMES
        if isinstance(part, torch.nn.Module) and part not in found.values() and not is_second_first:
            found[name] = part
    return found
