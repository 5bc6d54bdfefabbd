"""The options that say how a picture looks. `Figure` describes them."""

from .. import _core
from .._base.options import Indices, fill, index_text, plain_text
from .._images.clips import Frames, clip_of


def style_of(
    title: str | None,
    colormap: str | None,
    cell_size: int | None = None,
    percentile: float | None = None,
    frame_mode: Indices | None = None,
    normalize: str | None = None,
    frames: Frames | None = None,
    opacity: float | None = None,
) -> _core.PlotOptions:
    """A heatmap has the first four, and a map all. None leaves one at the core's default."""
    return fill(
        _core.PlotOptions(),
        title=None if title is None else plain_text(title),
        colormap=colormap,
        cell_size=cell_size,
        percentile=percentile,
        frame_mode=None if frame_mode is None else index_text("frame_mode", frame_mode),
        normalize=normalize,
        frames=None if frames is None else clip_of("frames", frames),
        opacity=opacity,
    )
