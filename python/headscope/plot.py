"""Pictures of a run. Each function returns a `Figure`.

All take the options that choose heads (`targets`, `blocks`, `heads`, `stream`, `step`, `passes`,
`stage`, `evaluation`, `row`) and a `title` and `colormap`. The results of `compare`, `zone`,
`word_maps`, `point_probe` and `region_probe` have a `plot` method of their own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from . import _choice, _core
from ._choice import selection_of, style_of, warn_of
from ._clips import as_array
from ._figure import Figure
from ._options import plain_text
from ._run import Run, native_run

__all__ = ["evolution", "grid", "key_map", "maps", "metrics", "query_map"]


class _HeatmapOptions(_choice.Heads, _choice.HeatmapStyle):
    pass


class _CurveOptions(_choice.Heads, _choice.CurveStyle):
    pass


class _MapOptions(_choice.Heads, _choice.PanelStyle):
    pass


class _GridOptions(_choice.Heads, _choice.GridStyle):
    pass


def _figure(native: _core.Figure) -> Figure:
    warn_of(native.notes, depth=2)
    return Figure(native)


def _maps_of(run: Run, view: str, options: Any, kind: type) -> tuple[_core.Maps, _core.PlotOptions]:
    selection, style = selection_of(options, kind), style_of(options, kind)
    return _core.maps_of_view(native_run("run", run), str(view), selection), style


def metrics(run: Run, metric: str = "entropy", **options: Unpack[_HeatmapOptions]) -> Figure:
    """A heatmap of one metric, with blocks across and heads down."""
    selection, style = selection_of(options, _HeatmapOptions), style_of(options, _HeatmapOptions)
    return _figure(_core.plot_metric(native_run("run", run), str(metric), selection, style))


def evolution(run: Run, metric: str = "entropy", **options: Unpack[_CurveOptions]) -> Figure:
    """A metric over the steps, with a curve for each head."""
    selection, style = selection_of(options, _CurveOptions), style_of(options, _CurveOptions)
    return _figure(_core.plot_evolution(native_run("run", run), str(metric), selection, style))


def key_map(run: Run, **options: Unpack[_MapOptions]) -> Figure:
    """What each head looks at. `frames` lays the maps over the video."""
    return _figure(_core.plot_maps(*_maps_of(run, "key_map", options, _MapOptions)))


def query_map(run: Run, **options: Unpack[_MapOptions]) -> Figure:
    """How sharply each head looks from each place. `frames` lays the maps over the video."""
    return _figure(_core.plot_maps(*_maps_of(run, "query_map", options, _MapOptions)))


def grid(run: Run, view: str = "key_map", **options: Unpack[_GridOptions]) -> Figure:
    """Every head's "key_map", "query_map" or their "diff", with blocks across and heads down."""
    return _figure(_core.plot_grid(*_maps_of(run, view, options, _GridOptions)))


def maps(values: Any, names: Sequence[str] = (), **style: Unpack[_choice.MapStyle]) -> Figure:
    """Any array of [rows, columns], [frames, rows, columns] or [maps, frames, rows, columns]."""
    array = as_array("values", values).astype(np.float32)
    labels = [plain_text(name) for name in ([names] if isinstance(names, str) else names)]
    native = _core.maps_of_array(array, labels)
    return _figure(_core.plot_maps(native, style_of(style, _choice.MapStyle)))
