"""Rankings of heads: between two runs, and by a zone of the video."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.options import (
    Indices,
    Names,
    Targets,
    fill,
    index_text,
    names_text,
    targets_text,
    whole_number,
)
from .._figures.figure import Figure
from .._figures.style import style_of
from .._images.clips import Mask, zone_mask_of
from .._store.run import Run, native_run
from .notes import warn_of
from .selection import selection_of

_LINES_SHOWN = 30


class HeadRows(list[dict[str, Any]]):
    """Dicts that each name a head, such as a slice of a `Ranking`.

    Example:
        >>> edit = hs.Scale(hs.roles(run)[:3], vo=0)
    """

    _stream: str | None = None
    """That of all its heads, where the rows do not tell it."""

    def targets(self) -> str:
        """The heads as text that any `targets` option or node takes.

        Returns:
            A `block,head` line for each head, or a line for each group of heads.

        Example:
            >>> print(hs.compare(run, other, targets="1:0").targets())
            1,0
        """
        return "".join(f"{targets_text('rows', [row])}\n" for row in self)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        found = super().__getitem__(index)
        if not isinstance(found, list):
            return found
        rows = HeadRows(found)
        rows._stream = self._stream
        return rows


class Ranking(HeadRows):
    """A list with a dict for each head, best first. Analyses and sweeps return one.

    Each dict has the `block`, the `head` and the analysis's own columns. `print` shows a table.
    Any option that takes targets takes a ranking too, or a slice of one.

    Attributes:
        caption: What was ranked, and from which records.

    Example:
        >>> ranking = hs.compare(run, other)
        >>> best = ranking[0]["block"], ranking[0]["head"]
        >>> figure = hs.plot.key_map(run, targets=ranking[:3])
    """

    def __init__(self, table: _core.Table, remarks: _core.Remarks) -> None:
        super().__init__(table.rows())
        self._table = table
        self._stream = None if remarks.stream is None else remarks.stream.name
        self.caption = remarks.caption

    def csv(self) -> str:
        """The whole table as CSV, for a spreadsheet. Any `targets` option reads it too.

        Example:
            >>> hs.compare(run, other).csv().splitlines()[0]
            'block,head,a,b,difference'
        """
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
    """What `compare` returns: a `Ranking` with the columns `a`, `b` and `difference`.

    Attributes:
        ranges: The metric's "min", "max", "mean" and "std" in run "a" and in run "b".

    Example:
        >>> highest = hs.compare(run, other).ranges["a"]["max"]
    """

    def __init__(self, native: _core.Comparison, top: int | None) -> None:
        super().__init__(native.table(_top(top)), native.remarks)
        self._native = native
        self.ranges = {
            name: {"min": one.min, "max": one.max, "mean": one.mean, "std": one.std}
            for name, one in (("a", native.a), ("b", native.b))
        }
        self.caption += f"\nA: {native.a.describe()}\nB: {native.b.describe()}"

    def plot(
        self,
        *,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
        percentile: float | None = None,
    ) -> Figure:
        """Draws every head's difference as a heatmap. `Figure` describes the options.

        Example:
            >>> hs.compare(run, other).plot().save("difference.png")
        """
        style = style_of(title, colormap, cell_size, percentile)
        return Figure(_core.plot_comparison(self._native, style))


class Candidates(Ranking):
    """What `candidates` returns: a `Ranking` with `group`, `score` and each metric's z-score.

    Attributes:
        controls: A ranking of the control heads, with the same columns.

    Example:
        >>> found = hs.candidates(run, other, top=2, controls=2)
        >>> control_edit = hs.Scale(found.controls, vo=0)
    """

    def __init__(self, native: _core.Candidates) -> None:
        super().__init__(native.table("candidates"), native.remarks)
        self.controls = Ranking(native.table("controls"), native.remarks)
        self._both = native.table("both")

    def __str__(self) -> str:
        return f"{self.caption}\n\n{self._both.text('table').rstrip()}"


class ZoneRanking(Ranking):
    """What `zone` returns: a `Ranking` with the column `ratio`, which is 1 for uniform attention.

    Example:
        >>> ratio = hs.zone(run, "face.png")[0]["ratio"]
    """

    def __init__(self, native: _core.ZoneRanking, top: int | None) -> None:
        super().__init__(native.table(_top(top)), native.remarks)
        self._native = native

    @property
    def mask(self) -> NDArray[np.bool_]:
        """[frames, rows, columns]: true for the tokens that the zone came to.

        Example:
            >>> hs.zone(run, "face.png").mask.shape
            (3, 4, 6)
        """
        grid = self._native.layout
        inside = np.zeros((grid.frames, grid.rows, grid.columns), dtype=bool)
        inside.flat[np.array(self._native.tokens) - grid.extra_before] = True
        return inside

    def plot(
        self,
        *,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
        percentile: float | None = None,
    ) -> Figure:
        """Draws every head's ratio as a heatmap. `Figure` describes the options.

        Example:
            >>> hs.zone(run, "face.png").plot().save("face_heads.png")
        """
        style = style_of(title, colormap, cell_size, percentile)
        return Figure(_core.plot_zone(self._native, style))


def compare(
    a: Run,
    b: Run,
    metric: str = "entropy",
    *,
    mode: str = "absolute",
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
) -> Comparison:
    """Ranks the heads that two runs share by how much a metric differs between them.

    Use it to find the heads that respond to a change of the prompt, a LoRA or an edit. The
    other keywords are the head and record options of `Run`.

    Args:
        a, b: The runs. If their grids differ, prefer the metrics that end in `_norm`.
        metric: The name of a metric, as in `Run.metrics`.
        mode: "absolute" is a - b. "relative_pct" is that as a percentage of the larger of the
            two, and "zscore" is that over the standard deviation of both runs together.
        top: Keeps only so many heads.

    Returns:
        Rows of `block`, `head`, `a`, `b` and `difference`, the largest difference first.

    Example:
        >>> print(hs.compare(run, other, "temporal", mode="zscore", top=3))
    """
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.compare(
        native_run("a", a), native_run("b", b), str(metric), str(mode), selection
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
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
) -> Candidates:
    """Picks heads for an experiment: those that differ most between two runs, and controls.

    A head's score is its mean absolute z-score over the metrics, as `compare` gives them. The
    other keywords are the head and record options of `Run`.

    Args:
        a, b: The runs.
        metrics: The names of one or more metrics.
        top: How many candidates to pick.
        controls: How many of the other heads to pick as the control group.
        control_mode: "lowest_score" picks those that differ least, and "random" draws them.
        seed: For that draw.

    Returns:
        The candidates, the highest score first. Its `controls` has the control group.

    Example:
        >>> found = hs.candidates(run, other, ["temporal", "entropy"], top=2, controls=3)
        >>> len(found), len(found.controls)
        (2, 3)
    """
    options = fill(
        _core.CandidateOptions(),
        metrics=names_text("metrics", metrics),
        top=top,
        controls=controls,
        control_mode=control_mode,
        seed=seed,
    )
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.candidates(native_run("a", a), native_run("b", b), options, selection)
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
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
) -> ZoneRanking:
    """Ranks heads by their attention on a zone: a part of the video, such as a face.

    The other keywords are the head and record options of `Run`.

    Args:
        run: It must know the video's grid.
        mask: Marks the zone. A picture or clip (a file, folder, array, tensor or PIL image), or a
            box (left, top, right, bottom) in shares of the frame.
        mode: "key_mass": the zone is looked at. "query_mass": the zone looks sharply, or at
            `word`. "both": the mean of those two. "within": the zone looks at itself, which
            needs kept q and k.
        word: For "query_mass": a probe's name, or the numbers of text tokens.
        threshold: A token is in the zone if more than this share of its area is marked.
        invert: Takes the rest as the zone.
        aggregate_time: False counts only frame 0.
        frame_size: The video's (width, height), if the box is in pixels.
        top: Keeps only so many heads.

    Returns:
        Rows of `block`, `head` and `ratio`, the highest first. Uniform attention gives 1, and a
        head that favours the zone more.

    Example:
        >>> print(hs.zone(run, "face.png", top=3))
        >>> left_half = hs.zone(run, (0, 0, 0.5, 1))
    """
    zone_mask = zone_mask_of(mask, threshold, invert, aggregate_time, frame_size)
    options = fill(
        _core.ZoneOptions(), mode=mode, word=None if word is None else index_text("word", word)
    )
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.rank_zone(native_run("run", run), zone_mask, options, selection)
    warn_of(native.remarks.notes)
    return ZoneRanking(native, top)
