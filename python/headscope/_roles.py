"""The role of each head."""

from typing_extensions import Unpack

from . import _core
from ._choice import Heads, HeatmapStyle, selection_of, style_of, warn_of
from ._figure import Figure
from ._options import fill, whole_number
from ._rankings import Ranking
from ._run import Run, native_run


class Roles(Ranking):
    """Rows of block, head, role, stability, each role's excess, and the window test's errors."""

    def __init__(self, native: _core.Roles, top: int | None) -> None:
        table = native.table(None if top is None else whole_number("top", top))
        super().__init__(table, native.remarks)
        self._native = native
        self.caption += f"\n{native.counts()}"

    def plot(self, **style: Unpack[HeatmapStyle]) -> Figure:
        """Every head in the colour of its role."""
        return Figure(_core.plot_roles(self._native, style_of(style, HeatmapStyle)))


def roles(
    run: Run,
    only: str | None = None,
    *,
    threshold: float = 0.2,
    window_queries: int = 64,
    top: int | None = None,
    **heads: Unpack[Heads],
) -> Roles:
    """Labels each self-attention head spatial, temporal, sink, conditioning or diffuse.

    A head takes the role in which it most exceeds uniform attention, if that excess, from 0 to 1,
    reaches `threshold`. `only` lists one role's heads, the clearest first. Heads with q, k and v
    kept also get Sparse VideoGen's window test, on `window_queries` queries a step.
    """
    options = fill(
        _core.RoleOptions(), only=only, threshold=threshold, window_queries=window_queries
    )
    native = _core.find_roles(native_run("run", run), options, selection_of(heads))
    warn_of(native.remarks.notes)
    return Roles(native, top)
