"""Pictures of a run. Each function returns a `Figure`.

`Run` describes the options that choose heads and records, and `Figure` those of style. The results
of `compare`, `zone`, `roles`, `sweep`, `word_maps`, `point_probe` and `region_probe` have a `plot`
method of their own.

Example:
    >>> hs.plot.metrics(run, "temporal").save("temporal.png")
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _core
from ._analysis.notes import warn_of
from ._analysis.selection import selection_of
from ._base.options import Indices, Targets, fill, plain_text, real_number, whole_number
from ._core import Error
from ._figures.figure import Figure
from ._figures.style import style_of
from ._images.clips import Frames, as_array
from ._steer.recipes import Edits, native_edits
from ._store.run import Run, native_run

__all__ = ["evolution", "grid", "key_map", "maps", "metrics", "query_map", "route_plan", "routes"]

_PLAN_CELL = 32


def _figure(native: _core.Figure) -> Figure:
    warn_of(native.notes, depth=2)
    return Figure(native)


def _maps_of(run: Run, view: str, selection: _core.Selection) -> _core.Maps:
    return _core.maps_of_view(native_run("run", run), str(view), selection)


def metrics(
    run: Run,
    metric: str = "entropy",
    *,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
    percentile: float | None = None,
) -> Figure:
    """Draws one metric of all heads as a heatmap, with blocks across and heads down.

    The keywords are the head and record options of `Run`, and the style options of `Figure`.

    Args:
        run: From `capture` or `load`.
        metric: The name of a metric, as in `Run.metrics`.

    Returns:
        A figure whose `values` are [blocks, heads].

    Example:
        >>> hs.plot.metrics(run, "temporal", step=0).save("temporal.png")
    """
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    style = style_of(title, colormap, cell_size, percentile)
    return _figure(_core.plot_metric(native_run("run", run), str(metric), selection, style))


def evolution(
    run: Run,
    metric: str = "entropy",
    *,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
    title: str | None = None,
    colormap: str | None = None,
    width: int | None = None,
    height: int | None = None,
) -> Figure:
    """Draws a metric over the denoising steps, with a curve for each head.

    The keywords are the head and record options of `Run`, and the style options of `Figure`.

    Args:
        run: From `capture` or `load`. A picture holds up to 64 of its heads.
        metric: The name of a metric, as in `Run.metrics`.

    Returns:
        A figure whose `values` are [heads, steps].

    Example:
        >>> hs.plot.evolution(run, "entropy", targets="1:0 | 2:1").values.shape
        (2, 3)
    """
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    style = fill(style_of(title, colormap), width=width, height=height)
    return _figure(_core.plot_evolution(native_run("run", run), str(metric), selection, style))


def key_map(
    run: Run,
    *,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
    percentile: float | None = None,
    frame_mode: Indices | None = "mean",
    normalize: str | None = "per_cell",
    frames: Frames | None = None,
    opacity: float | None = 0.6,
    width: int | None = None,
    height: int | None = None,
) -> Figure:
    """Draws what each head looks at: its `Run.key_map`, as multiples of uniform attention.

    The keywords are the head and record options of `Run`, and the style options of `Figure`.

    Args:
        run: From `capture` or `load`. A picture holds up to 256 panels; `grid` has no limit.

    Returns:
        A figure whose `values` are [heads, frames shown, rows, columns], or [heads, tokens] for
        text and audio.

    Example:
        >>> hs.plot.key_map(run, blocks=1, frames=video, frame_mode="all").values.shape
        (2, 3, 4, 6)
    """
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    style = style_of(title, colormap, cell_size, percentile, frame_mode, normalize, frames, opacity)
    fill(style, width=width, height=height)
    return _figure(_core.plot_maps(_maps_of(run, "key_map", selection), style))


def query_map(
    run: Run,
    *,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
    percentile: float | None = None,
    frame_mode: Indices | None = "mean",
    normalize: str | None = "per_cell",
    frames: Frames | None = None,
    opacity: float | None = 0.6,
    width: int | None = None,
    height: int | None = None,
) -> Figure:
    """Draws how sharply each head looks from each place: its `Run.query_map`.

    The keywords are the head and record options of `Run`, and the style options of `Figure`.

    Args:
        run: From `capture` or `load`. A picture holds up to 256 panels; `grid` has no limit.

    Returns:
        A figure whose `values` are [heads, frames shown, rows, columns], or [heads, tokens] for
        audio.

    Example:
        >>> hs.plot.query_map(run, blocks=1, normalize="global").save("focus.png")
    """
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    style = style_of(title, colormap, cell_size, percentile, frame_mode, normalize, frames, opacity)
    fill(style, width=width, height=height)
    return _figure(_core.plot_maps(_maps_of(run, "query_map", selection), style))


def grid(
    run: Run,
    view: str = "key_map",
    *,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
    percentile: float | None = None,
    frame_mode: Indices | None = "mean",
    normalize: str | None = "per_cell",
    frames: Frames | None = None,
    opacity: float | None = 0.6,
    upsample: int | None = None,
    padding: int | None = 2,
    labels: bool | None = True,
) -> Figure:
    """Draws the maps of all heads at once, with blocks across and heads down.

    The other keywords are the head and record options of `Run`, and the style options of `Figure`.

    Args:
        run: From `capture` or `load`.
        view: "key_map", "query_map", or "diff": the first less the second, after each is divided
            by its own mean.
        upsample: Pixels for each token, in place of `cell_size`.
        padding: Pixels between the cells.
        labels: False leaves the bare cells.

    Example:
        >>> hs.plot.grid(run, "query_map", upsample=8).save("all_heads.png")
    """
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    style = style_of(title, colormap, cell_size, percentile, frame_mode, normalize, frames, opacity)
    fill(style, upsample=upsample, padding=padding, labels=labels)
    return _figure(_core.plot_grid(_maps_of(run, view, selection), style))


def maps(
    values: Any,
    names: Sequence[str] = (),
    *,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
    percentile: float | None = None,
    frame_mode: Indices | None = "mean",
    normalize: str | None = "per_cell",
    frames: Frames | None = None,
    opacity: float | None = 0.6,
) -> Figure:
    """Draws an array of your own as the maps of a run are drawn.

    The keywords are the style options of `Figure`.

    Args:
        values: An array or tensor of [rows, columns], [frames, rows, columns] or
            [maps, frames, rows, columns].
        names: A label for each map.

    Example:
        >>> change = run.key_map(1, 0) - other.key_map(1, 0)
        >>> hs.plot.maps(change.reshape(3, 4, 6), ["change"], colormap="diverging").save("a.png")
    """
    array = as_array("values", values).astype(np.float32)
    labels = [plain_text(name) for name in ([names] if isinstance(names, str) else names)]
    style = style_of(title, colormap, cell_size, percentile, frame_mode, normalize, frames, opacity)
    return _figure(_core.plot_maps(_core.maps_of_array(array, labels), style))


def routes(
    run: Run,
    *,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stage: int | None = None,
    step: int | None = None,
    row: int | None = None,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
) -> Figure:
    """Draws each routed phrase's share of the attention, over time and over the frame.

    Beside the share with the routes is the one that the same queries and keys give without them.
    The keywords are the head and record options of `Run`, and the style options of `Figure`.

    Args:
        run: Captured while routes of words were applied.

    Returns:
        Its `values` are [phrases, without and with, frames, rows, columns].

    Example:
        >>> prompt, edits = hs.route_prompt("a (fox:2)", pipeline)
        >>> with hs.steer(pipeline, edits), hs.capture(pipeline, quiet=True) as routed:
        ...     pipeline(prompt=prompt)
        >>> hs.plot.routes(routed).save("routes.png")
    """
    selection = selection_of(targets, blocks, heads, None, stage, step, None, None, row)
    style = style_of(title, colormap, cell_size)
    return _figure(_core.plot_routes(native_run("run", run), selection, style))


def route_plan(
    edits: Edits,
    *,
    frames: int,
    size: Sequence[int],
    fps: float,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
) -> Figure:
    """Draws when and where edits will act, before anything is generated.

    It shows every frame, though a model takes the mean of those that make one token. The last
    keywords are the style options of `Figure`.

    Args:
        edits: Routes, or any edits with a zone or a time.
        frames, size, fps: Of the video. Its size is (width, height) in pixels.

    Returns:
        Its `values` are [edits, frames, rows, columns], on cells of 32 pixels.

    Example:
        >>> edits = hs.route_prompt("[0-2s] a fox [2s-] snow", pipeline).routes
        >>> hs.plot.route_plan(edits, frames=97, size=(768, 512), fps=24).save("plan.png")
    """
    if not isinstance(size, Sequence) or len(size) != 2:
        raise Error(f"size={size!r} is not a width and a height, such as (768, 512)")
    columns, rows = (max(1, round(whole_number("size", side) / _PLAN_CELL)) for side in size)
    grid = _core.TokenLayout(whole_number("frames", frames), rows, columns, 0, 0)
    grid.compression = _core.Compression(1, 1, 0, _PLAN_CELL)
    style = style_of(title, colormap, cell_size)
    return _figure(
        _core.plot_route_plan(list(native_edits(edits)), grid, real_number("fps", fps), style)
    )
