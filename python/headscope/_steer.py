"""The `steer` context."""

import contextlib
from collections.abc import Iterator, Sequence

from ._core import Error
from ._edits import Edits, native_edits
from ._options import Grid, layout_of
from ._run import Labelled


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
        from ._audience import attending
        from ._steerer import Steerer
        from .hosts import host_for
    except ModuleNotFoundError as error:
        raise Error(f"steer needs PyTorch: {error}") from error

    host = host_for(model)
    steerer = Steerer(host, list(native_edits(edits)), layout_of(grid, extra))
    handle = Labelled()
    with attending(host, steerer) as audience, handle._labelling(audience.label):
        yield handle
    steerer.native.finish()
