"""The node that pins an attention backend."""

from typing import Annotated, Any

from .._backends import ONLY_WINDOWS
from .._backends.pin import Pin
from .._core import Backend
from ._inputs import Model
from ._nodes import choice, node, text
from ._patch import patched

_NAMES = [
    "auto",
    "headscope",
    *(backend.name for backend in Backend if backend not in ONLY_WINDOWS),
]


@node("HeadscopeBackend", "Attention Backend", {"patched_model": "MODEL"})
def pin_backend(
    model: Model,
    backend: Annotated[str, choice(_NAMES, "headscope also profiles in the same pass.")],
    masked: Annotated[
        str, choice(["same", *_NAMES], "For calls with a mask, which flash refuses.")
    ],
    blocks: Annotated[str, text("all", "all, or a list such as 0,8-16.")],
    streams: Annotated[str, text("all", "all, or names such as video_self,audio_self.")],
) -> Any:
    """Has one backend compute the attention. It runs or fails, and is never replaced by another."""
    scope = (
        None if masked == "same" else masked,
        blocks.strip() or "all",
        streams.strip() or "all",
    )
    return patched(model, wrapper=lambda host: Pin(host, backend, *scope))
