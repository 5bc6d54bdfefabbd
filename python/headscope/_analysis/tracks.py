"""Points that are followed through a clip by the attention of some heads."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.options import Indices, Targets, fill, real_number
from .._core import Error
from .._figures.figure import Figure
from .._figures.style import style_of
from .._images.clips import Frames
from .._kernels.attention import Floats
from .._store.run import Run, native_run
from .notes import warn_of
from .rankings import Ranking
from .selection import selection_of


class Tracks:
    """What `track` returns. Frames are the grid's. `print` shows a table.

    Attributes:
        points: [points, frames, 2]: x and y in pixels.
        visible: [points, frames]: false where the match does not lead back to the point.
        confidence: [points, frames]: the weight of the match in its frame, from 0 to 1.
        heads: A `Ranking` of the kept heads by `score`, the share of points that moved and were
            followed back again. The first few made the tracks.

    Example:
        >>> last_places = hs.track(run, [(0, 40, 40)]).points[:, -1]
    """

    def __init__(self, native: _core.Tracks) -> None:
        self._native = native
        self.points: Floats = native.points()
        self.visible: NDArray[np.bool_] = native.visible() > 0
        self.confidence: Floats = native.confidence()
        self.heads = Ranking(native.head_table(), native.remarks)

    def plot(
        self,
        *,
        frames: Frames | None = None,
        frame_mode: str | None = None,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
    ) -> Figure:
        """Draws the points and their trails on each frame. `Figure` describes the options.

        Args:
            frame_mode: "sequence" gives a page for each frame, for a .gif, and "all" one sheet.

        Example:
            >>> hs.track(run, [(0, 40, 40)]).plot().save("tracks.gif")
        """
        style = style_of(title, colormap, cell_size, frame_mode=frame_mode, frames=frames)
        figure = _core.plot_tracks(self._native, style)
        warn_of([note for note in figure.notes if note not in self._native.remarks.notes])
        return Figure(figure)

    def _report_items(self) -> list[Any]:
        return [self.plot(frame_mode="all"), self.heads._table]

    def __repr__(self) -> str:
        return f"{self.heads.caption}\n\n{self._native.table().text('table').rstrip()}"


def _point_of(point: Any) -> _core.TrackPoint:
    if not isinstance(point, Iterable) or isinstance(point, str) or len(list(point)) != 3:
        raise Error("points is a list of (frame, x, y), such as [(0, 120, 80)]")
    frame, x, y = (real_number("points", number) for number in point)
    if not (frame.is_integer() and abs(frame) < 2**31):
        raise Error(f"a point's frame is {frame:g}; it comes first, and is a whole number")
    return _core.TrackPoint(int(frame), x, y)


def track(
    run: Run,
    points: Iterable[Sequence[float]] | None = None,
    *,
    frame_size: Sequence[int] | None = None,
    best: int = 4,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
) -> Tracks:
    """Follows points through the clip, with the kept heads that track best.

    The other keywords are the head and record options of `Run`. Of several steps, the default is
    the middle one.

    Args:
        run: Captured with `keep_qk`.
        points: Each is (frame, x, y): a frame of the grid, and pixels from the top left. With none,
            the heads are only ranked.
        frame_size: The video's (width, height). Default: the size that the model makes.
        best: How many of the heads to use, at most. None counts with under half the best score.

    Example:
        >>> tracks = hs.track(run, [(0, 120, 80)], frame_size=(192, 128))
        >>> tracks.points.shape
        (1, 3, 2)
    """
    options = fill(_core.TrackOptions(), frame_size=frame_size, best=best)
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.track(
        native_run("run", run),
        [_point_of(one) for one in (() if points is None else points)],
        options,
        selection,
    )
    warn_of(native.remarks.notes)
    return Tracks(native)
