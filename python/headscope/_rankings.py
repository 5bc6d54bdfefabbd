"""Rankings of heads: between two runs, and by a zone of the video."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from . import _core
from ._choice import Heads, HeatmapStyle, selection_of, style_of, warn_of
from ._clips import Mask, zone_mask_of
from ._figure import Figure
from ._options import Indices, Names, fill, index_text, names_text, targets_text, whole_number
from ._run import Run, native_run

_LINES_SHOWN = 30


class HeadRows(list[dict[str, Any]]):
    """Dicts that each name a head."""

    def targets(self) -> str:
        """A `block,head` line for each head, or a line for each group of heads."""
        return "".join(f"{targets_text('rows', [row])}\n" for row in self)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        found = super().__getitem__(index)
        return HeadRows(found) if isinstance(found, list) else found


class Ranking(HeadRows):
    """A list with a dict for each head, best first. `print` shows it as a table.

    Any option that takes targets takes it too, or a slice of it.
    """

    def __init__(self, table: _core.Table, remarks: _core.Remarks) -> None:
        super().__init__(table.rows())
        self._table = table
        self.caption = remarks.caption

    def csv(self) -> str:
        """All columns, with their titles. Target fields read it."""
        return self._table.text("csv")

    def _report_items(self) -> list[Any]:
        plot = getattr(self, "plot", None)
        return [self.caption if plot is None else plot(), self._table]

    def __str__(self) -> str:
        return f"{self.caption}\n\n{self._table.text('table').rstrip()}"

    def __repr__(self) -> str:
        lines = str(self).splitlines()
        rest = len(lines) - _LINES_SHOWN
        return "\n".join(lines[:_LINES_SHOWN] + [f"and {rest} more; print shows all"] * (rest > 0))


def _top(top: int | None) -> int | None:
    return None if top is None else whole_number("top", top)


class Comparison(Ranking):
    """Rows of block, head, a, b and difference. `ranges` has each run's min, max, mean and std."""

    def __init__(self, native: _core.Comparison, top: int | None) -> None:
        super().__init__(native.table(_top(top)), native.remarks)
        self._native = native
        self.ranges = {
            name: {"min": one.min, "max": one.max, "mean": one.mean, "std": one.std}
            for name, one in (("a", native.a), ("b", native.b))
        }
        self.caption += f"\nA: {native.a.describe()}\nB: {native.b.describe()}"

    def plot(self, **style: Unpack[HeatmapStyle]) -> Figure:
        """A heatmap of every head's difference."""
        return Figure(_core.plot_comparison(self._native, style_of(style, HeatmapStyle)))


class Candidates(Ranking):
    """Rows of block, head, group, score and each metric's z-score. `controls` is a like list."""

    def __init__(self, native: _core.Candidates) -> None:
        super().__init__(native.table("candidates"), native.remarks)
        self.controls = Ranking(native.table("controls"), native.remarks)
        self._both = native.table("both")

    def __str__(self) -> str:
        return f"{self.caption}\n\n{self._both.text('table').rstrip()}"


class ZoneRanking(Ranking):
    """Rows of block, head and ratio."""

    def __init__(self, native: _core.ZoneRanking, top: int | None) -> None:
        super().__init__(native.table(_top(top)), native.remarks)
        self._native = native

    @property
    def mask(self) -> NDArray[np.bool_]:
        """[frames, rows, columns]: the tokens that the zone came to."""
        grid = self._native.layout
        inside = np.zeros((grid.frames, grid.rows, grid.columns), dtype=bool)
        inside.flat[np.array(self._native.tokens) - grid.extra_before] = True
        return inside

    def plot(self, **style: Unpack[HeatmapStyle]) -> Figure:
        """A heatmap of every head's ratio."""
        return Figure(_core.plot_zone(self._native, style_of(style, HeatmapStyle)))


def compare(
    a: Run,
    b: Run,
    metric: str = "entropy",
    *,
    mode: str = "absolute",
    top: int | None = None,
    **heads: Unpack[Heads],
) -> Comparison:
    """Ranks the heads that two runs share by how much a metric differs.

    `mode` is "absolute" (A - B), "relative_pct" (over the larger of the two) or "zscore" (over the
    standard deviation of both runs together). Steps are averaged unless one is chosen.
    """
    native = _core.compare(
        native_run("a", a), native_run("b", b), str(metric), str(mode), selection_of(heads)
    )
    warn_of(native.remarks.notes)
    return Comparison(native, top)


def candidates(
    a: Run,
    b: Run,
    metrics: Names = ("temporal", "frame_dist_mean_norm", "frame_dist_std_norm"),
    *,
    top: int = 12,
    controls: int = 12,
    control_mode: str = "lowest_score",
    seed: int = 0,
    **heads: Unpack[Heads],
) -> Candidates:
    """The `top` heads by their mean absolute z-score over `metrics`, and a control group.

    The controls are the other heads with the lowest scores, or with `control_mode="random"` a
    draw from them by `seed`.
    """
    options = fill(
        _core.CandidateOptions(),
        metrics=names_text("metrics", metrics),
        top=top,
        controls=controls,
        control_mode=control_mode,
        seed=seed,
    )
    native = _core.candidates(native_run("a", a), native_run("b", b), options, selection_of(heads))
    warn_of(native.remarks.notes)
    return Candidates(native)


def zone(
    run: Run,
    mask: Mask,
    mode: str = "key_mass",
    *,
    word: Indices | None = None,
    threshold: float = 0.5,
    invert: bool = False,
    aggregate_time: bool = True,
    frame_size: Sequence[int] | None = None,
    top: int | None = None,
    **heads: Unpack[Heads],
) -> ZoneRanking:
    """Ranks heads by their attention on a part of the video. Uniform attention gives 1.

    `mask` is a PNG or JPEG, a folder of them, an array, or a box (left, top, right, bottom) in
    shares of the frame or in pixels of `frame_size` (width, height).

    `mode` is "key_mass" (the zone is looked at), "query_mass" (the zone looks sharply, or at
    `word`: a probe's name or text tokens), "both", or "within" (the zone looks at itself; needs
    kept q and k). `aggregate_time=False` counts only frame 0.
    """
    zone_mask = zone_mask_of(mask, threshold, invert, aggregate_time, frame_size)
    options = fill(
        _core.ZoneOptions(), mode=mode, word=None if word is None else index_text("word", word)
    )
    native = _core.rank_zone(native_run("run", run), zone_mask, options, selection_of(heads))
    warn_of(native.remarks.notes)
    return ZoneRanking(native, top)
