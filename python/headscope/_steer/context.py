"""The contexts that change a model's attention: `steer` and `pin_backend`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .._base.options import Grid, Indices, Names
from .._base.segments import GivenLayout, Segments
from .._core import Error
from .._store.run import Labelled
from .recipes import Edits

if TYPE_CHECKING:
    from .._hooks.dispatcher import Host


@contextlib.contextmanager
def steer(
    model: object,
    *edits: Edits,
    grid: Grid | None = None,
    extra: Sequence[int] = (0, 0),
    segments: Segments | None = None,
) -> Iterator[Labelled]:
    """Applies edits to the attention that `model` runs inside the block.

    Args:
        model: Whatever `capture` takes.
        edits: `Scale`, `Freeze`, `Transfer`, `Patch`, `Skip`, `STG`, `Reference`, `Sparse` or
            `Route`; a keep-mask; the path of a recipe; or lists of those. They stack, also with
            other open contexts'.
        grid, extra, segments: The token layout as in `capture`, for zones and resampling.

    Yields:
        An object whose `label` names the next forward of a hand-written loop.

    An edit that never applied is an error at the end of the block.

    Example:
        >>> with hs.steer(model, hs.Scale("1:0", vo=0)):
        ...     without_the_head = model(latents)
    """
    try:
        from ..hosts import host_for
    except ModuleNotFoundError as error:
        raise Error(f"steer needs PyTorch: {error}") from error

    with steering(host_for(model), edits, GivenLayout.of(grid, extra, segments)) as handle:
        yield handle


@contextlib.contextmanager
def steering(
    host: "Host", edits: Edits, layout: GivenLayout, warns_of_refiners: bool = True
) -> Iterator[Labelled]:
    from .._hooks.dispatcher import attending
    from .steerer import Steerer

    steerer = Steerer(host, edits, layout, warns_of_refiners)
    handle = Labelled()
    with attending(host, steerer) as dispatcher, handle._labelling(dispatcher.label):
        yield handle
    steerer.finish()


@contextlib.contextmanager
def pin_backend(
    model: object,
    backend: str,
    *,
    masked: str | None = None,
    blocks: Indices = "all",
    streams: Names = "all",
) -> Iterator[None]:
    """Has one backend compute the attention that `model` runs inside the block, or fail.

    Args:
        model: Whatever `capture` takes.
        backend: A name from `backends`, "auto", or "headscope" for cpu or cuda. Under a capture,
            those two make the output and the profile in one pass.
        masked: Another backend for the calls that have a mask.
        blocks, streams: Only these. Where pins overlap, the last one opened runs.

    Example:
        >>> with torch.no_grad(), hs.pin_backend(model, "cpu"):
        ...     output = model(latents)
    """
    try:
        from .._backends.pin import Pin
        from .._hooks.dispatcher import attending
        from ..hosts import host_for
    except ModuleNotFoundError as error:
        raise Error(f"pin_backend needs PyTorch: {error}") from error

    host = host_for(model)
    pin = Pin(host, backend, masked, blocks, streams)
    with attending(host, pin):
        yield
    pin.finish()
