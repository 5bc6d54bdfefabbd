"""The role of each head."""

from .. import _core
from .._base.options import Indices, Targets, fill, whole_number
from .._figures.figure import Figure
from .._figures.style import style_of
from .._store.run import Run, native_run
from .notes import warn_of
from .rankings import Ranking
from .selection import selection_of


class Roles(Ranking):
    """What `roles` returns: a `Ranking` with each head's `role` and its excess in every role.

    `stability` is the share of the steps at which the head has that role. Heads with kept q, k
    and v also have the window test's `spatial_error`, `temporal_error` and `window`.

    Example:
        >>> role_of = {(row["block"], row["head"]): row["role"] for row in hs.roles(run)}
    """

    def __init__(self, native: _core.Roles, top: int | None) -> None:
        table = native.table(None if top is None else whole_number("top", top))
        super().__init__(table, native.remarks)
        self._native = native
        self.caption += f"\n{native.counts()}"

    def plot(
        self,
        *,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
        percentile: float | None = None,
    ) -> Figure:
        """Draws every head in the colour of its role. `Figure` describes the options.

        Example:
            >>> hs.roles(run).plot().save("roles.png")
        """
        style = style_of(title, colormap, cell_size, percentile)
        return Figure(_core.plot_roles(self._native, style))


def roles(
    run: Run,
    only: str | None = None,
    *,
    threshold: float = 0.2,
    window_queries: int = 64,
    top: int | None = None,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
) -> Roles:
    """Labels each head of the video's self-attention by where it looks.

    A head is "spatial" (it looks within its own frame), "temporal" (at its own place in other
    frames), "sink" (at the first and last token), "conditioning" (at tokens off the grid, such as
    a reference's) or "diffuse". It takes the role in which it most exceeds uniform attention.
    That excess runs from 0 (uniform) to 1 (all of its attention).

    The other keywords are the head and record options of `Run`.

    Args:
        run: It must know the video's grid.
        only: Lists the heads of this role alone, the clearest first.
        threshold: The least excess for a role. A head that reaches it in none is diffuse.
        window_queries: The queries a step for Sparse VideoGen's window test, which heads with
            kept q, k and v also get.
        top: Keeps only so many heads.

    Example:
        >>> print(hs.roles(run))
        >>> temporal = hs.roles(run, "temporal", top=8)
    """
    options = fill(
        _core.RoleOptions(), only=only, threshold=threshold, window_queries=window_queries
    )
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.find_roles(native_run("run", run), options, selection)
    warn_of(native.remarks.notes)
    return Roles(native, top)
