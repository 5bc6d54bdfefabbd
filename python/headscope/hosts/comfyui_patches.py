"""Finds and names what other node packs have put on a model."""

import functools
import inspect
from pathlib import Path
from typing import Any

from torch import nn


def function_of(patch: Any) -> Any:
    """The function or class behind a method, partial or callable object."""
    while isinstance(patch, functools.partial):
        patch = patch.func
    patch = getattr(patch, "__func__", patch)
    return patch if inspect.isfunction(patch) or inspect.isclass(patch) else type(patch)


def name_of(patch: Any) -> str:
    """Such as "LTX2ForwardPatch (ComfyUI-KJNodes)": its outermost class or function, and pack."""
    function = function_of(patch)
    name: str = function.__qualname__.partition(".")[0]
    try:
        parts = Path(inspect.getfile(function)).parts
    except (TypeError, OSError):  # Compiled code has no file.
        return name
    pack = parts[parts.index("custom_nodes") + 1] if "custom_nodes" in parts else parts[-1]
    return f"{name} ({pack})"


def replaced_forward(module: nn.Module) -> Any:
    """The forward of a module, on itself or on its class, if that is not the class's own."""
    function = function_of(module.forward)
    is_own = any(
        function.__module__ == base.__module__ and function is vars(base).get("forward")
        for base in type(module).__mro__
    )
    return None if is_own else module.forward


def block_patch(block: nn.Module, index: int, options: dict[str, Any]) -> Any:
    """What runs in place of a block's own forward, if anything."""
    slots = options.get("patches_replace", {}).get("dit", {})
    return replaced_forward(block) or slots.get(("double_block", index))
