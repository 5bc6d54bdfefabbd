"""`hook`: the user's own function on a model's attention calls."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from .._base.options import Grid, Indices, Names
from .._base.segments import GivenLayout, Segments
from .._core import Error
from .._families import is_a
from .._store.run import Labelled
from .attention_call import AttentionCall

HookFunction: TypeAlias = Callable[[AttentionCall], Any]


@contextlib.contextmanager
def hook(
    model: object,
    function: HookFunction,
    *,
    stream: Names = "all",
    blocks: Indices = "all",
    steps: Indices = "all",
    grid: Grid | None = None,
    extra: Sequence[int] = (0, 0),
    segments: Segments | None = None,
) -> Iterator[Labelled]:
    """Calls `function` on each attention that `model` runs inside the block.

    Hooks lie outside edits and pinned backends, and the first one opened lies outermost. Captures
    see q, k and v before any hook.

    Args:
        model: Whatever `capture` takes, or a model in ComfyUI.
        function: Takes an `AttentionCall`. It returns the output, [batch, queries, heads, dim], or
            None to leave the call alone. Gradient checkpointing calls it again.
        stream, blocks, steps: Only these, such as blocks="24-30".
        grid, extra, segments: The token layout as in `capture`, if the model's is not known.

    Yields:
        An object whose `label` names the next forward of a hand-written loop.

    Example:
        >>> def sharpen(call):
        ...     call.record("q_norm", call.q.norm(dim=-1).mean(1))
        ...     return call.attend(q=call.q * 2)
        >>> with hs.hook(model, sharpen, blocks="1-2", stream="sa"):
        ...     output = model(latents)
    """
    try:
        from ..hosts import host_for
        from .dispatcher import attending
        from .user_hook import UserHook
    except ModuleNotFoundError as error:
        raise Error(f"hook needs PyTorch: {error}") from error

    layout = GivenLayout.of(grid, extra, segments)
    make = functools.partial(
        UserHook, function=function, stream=stream, blocks=blocks, steps=steps, layout=layout
    )
    handle = Labelled()
    if is_a(model, "ModelPatcher"):
        from ..comfy._patch import hooking

        with hooking(model, make):
            yield handle
        return
    host = host_for(model)
    client = make(host)
    with attending(host, client) as dispatcher, handle._labelling(dispatcher.label):
        yield handle
    client.finish()
