"""What an audited run says: which heads and blocks a fast attention gets most wrong."""

import math
import statistics
from typing import Any

from .. import plot
from .._base.error_column import BROKEN, ERROR
from .._base.options import index_text, whole_number
from .._core import Error
from .._figures.figure import Figure
from .._store.run import Run
from .rankings import HeadRows

_MOST_NAMED = 8


class Audit(HeadRows):
    """What `audit` returns: a dict for each head, the worst first. `print` shows a summary.

    Each dict has `block`, `head` and `output_error`.

    Example:
        >>> with hs.capture(model, audit=16, quiet=True) as audited:
        ...     output = model(latents)
        >>> worst = hs.audit(audited)[0]["output_error"]
    """

    def __init__(
        self, run: Run, rows: list[dict[str, Any]], chosen: dict[str, Any], peaks: dict[str, float]
    ) -> None:
        super().__init__({name: row[name] for name in ("block", "head", ERROR)} for row in rows)
        self._run, self._chosen, self._peaks = run, chosen, peaks

    def worst_blocks(self, count: int | None = None) -> str:
        """The blocks whose heads err most, by their mean square, as text for any `blocks` option.

        Args:
            count: How many. Default: an eighth of them.

        Example:
            >>> with hs.capture(model, audit=16, quiet=True) as audited:
            ...     output = model(latents)
            >>> exact = hs.pin_backend(model, "sdpa", blocks=hs.audit(audited).worst_blocks())
        """
        squares: dict[int, list[float]] = {}
        for row in self:
            squares.setdefault(row["block"], []).append(row[ERROR] ** 2)
        count = math.ceil(len(squares) / 8) if count is None else whole_number("count", count)
        if count < 1:
            raise Error(f"count={count} names no block; give at least 1")
        ranked = sorted(squares, key=lambda block: -statistics.fmean(squares[block]))
        return index_text("blocks", sorted(ranked[:count]))

    def plot(
        self, *, title: str | None = None, colormap: str | None = None, cell_size: int | None = None
    ) -> Figure:
        """Draws every head's error as a heatmap. `Figure` describes the options.

        Example:
            >>> with hs.capture(model, audit=16, quiet=True) as audited:
            ...     output = model(latents)
            >>> hs.audit(audited).plot().save("errors.png")
        """
        title = "How far each head's output is from exact" if title is None else title
        style: dict[str, Any] = {"title": title, "colormap": colormap, "cell_size": cell_size}
        return plot.metrics(self._run, ERROR, **self._chosen, **style)

    def _report_items(self) -> list[Any]:
        return [str(self), self.plot()]

    def __repr__(self) -> str:
        sentences = []
        if broken := [name for name, peak in self._peaks.items() if peak >= BROKEN]:
            listed = ", ".join(broken[:_MOST_NAMED]) + (", ..." if broken[_MOST_NAMED:] else "")
            sentences.append(f"The output is NaN, infinite or huge in these heads: {listed}.")
        if sound := [row for row in self if self._peaks[_name_of(row)] < BROKEN]:
            mean = statistics.fmean(row[ERROR] for row in sound)
            sentences.append(
                f"The outputs of {len(sound)} heads are off by {mean:.2%} on average, and by "
                f"{sound[0][ERROR]:.2%} in the worst, {_name_of(sound[0])}."
            )
            peak = max(self._peaks[_name_of(row)] for row in sound)
            if peak > sound[0][ERROR] + 1e-4:
                sentences.append(f"Those are means over steps; one step reached {peak:.2%}.")
        return " ".join([*sentences, f"The worst blocks: {self.worst_blocks()}."])


def _name_of(row: dict[str, Any]) -> str:
    return f"{row['block']}:{row['head']}"


def audit(
    run: Run, *, stream: str = "sa", stage: int | None = None, step: int | None = None
) -> Audit:
    """Ranks the heads by how far their output was from exact attention, as under SageAttention.

    Args:
        run: A run captured with `audit=`, or under a `Sparse` edit.
        stream, stage: Which records. Default: the video's self-attention, in the last stage.
        step: One step, in place of the mean of all.

    Example:
        >>> with hs.capture(model, audit=16, quiet=True) as audited:
        ...     output = model(latents)
        >>> summary = str(hs.audit(audited))
    """
    if not isinstance(run, Run) or ERROR not in run.columns:
        raise Error("the run has no output_error; capture with audit=64")
    steps = "all" if step is None else step
    rows = run.metrics(streams=stream, stage=stage, steps=steps, mean_steps=True, sort=ERROR)
    rows = [row for row in rows if not math.isnan(row[ERROR])]
    peaks = {_name_of(row): row[ERROR] for row in rows}
    for row in run.metrics(streams=stream, stage=stage, steps=steps):
        if row[ERROR] > peaks.get(_name_of(row), math.inf):
            peaks[_name_of(row)] = row[ERROR]
    return Audit(run, rows, {"stream": stream, "stage": stage, "step": step}, peaks)
