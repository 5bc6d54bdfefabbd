"""The contexts that change a model's attention: `steer` and `pin_backend`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ._core import Error, TokenLayout
from ._edits import Edits, native_edits
from ._options import Grid, Indices, Names, layout_of
from ._run import Labelled

if TYPE_CHECKING:
    from .hosts import Host


@contextlib.contextmanager
def steer(
    model: object, *edits: Edits, grid: Grid | None = None, extra: Sequence[int] = (0, 0)
) -> Iterator[Labelled]:
    """Applies edits to the attention that `model` runs inside the block.

    Args:
        model: Whatever `capture` takes.
        edits: `Scale`, `Freeze`, `Transfer`, `Skip`, `STG` or `Reference`; a keep-mask; the path of
            a recipe; or lists of those. They stack, with those of other open contexts too.
        grid, extra: The token layout, for zones and resampling. LTX-2's is found automatically.

    Yields:
        An object whose `label` names the next forward of a hand-written loop.

    An edit that never applied is an error at the end of the block.
    """
    try:
        from .hosts import host_for
    except ModuleNotFoundError as error:
        raise Error(f"steer needs PyTorch: {error}") from error

    with steering(host_for(model), edits, layout_of(grid, extra)) as handle:
        yield handle


@contextlib.contextmanager
def steering(host: "Host", edits: Edits, layout: TokenLayout | None) -> Iterator[Labelled]:
    from ._audience import attending
    from ._steerer import Steerer

    steerer = Steerer(host, list(native_edits(edits)), layout)
    handle = Labelled()
    with attending(host, steerer) as audience, handle._labelling(audience.label):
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
    """
    try:
        from ._audience import attending
        from ._backends.pin import Pin
        from .hosts import host_for
    except ModuleNotFoundError as error:
        raise Error(f"pin_backend needs PyTorch: {error}") from error

    host = host_for(model)
    structure = host.structure()
    count = None if structure is None else structure.blocks
    pin = Pin(host.streams, count, backend, masked, blocks, streams)
    with attending(host, pin):
        yield
    pin.finish()
