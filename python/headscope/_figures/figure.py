"""A finished picture."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._analysis.notes import warn_of
from .._base.options import PathLike, path_of, real_number, whole_number
from .._kernels.attention import Floats


class Figure:
    """A picture, from a function of `headscope.plot` or from a result's `plot` method.

    A notebook shows it inline. Missing values are hatched.

    The functions that draw take those of the **style options** that apply to their picture:

    - `title`: in place of the picture's own.
    - `colormap`: "viridis", "inferno", "magma", "plasma", "hot", "turbo", "gray", "coolwarm", or
      "diverging", which has black at 0.
    - `cell_size`: the height of a head's cell or map, in pixels.
    - `percentile`: where the colours end, with 1 for the highest value. Default: 0.98 for a
      comparison, and otherwise 1.
    - `frame_mode`: how a map's frames are shown: their "mean" or "max", the "first", "all" side by
      side, a "sequence" with a page for each, or frame numbers such as [3, 7].
    - `normalize`: which maps share a range of colours: "per_cell" (none), "per_block", "per_head"
      or "global".
    - `frames`: the video to lay the maps over: the path of a picture, video or folder of frames,
      an array, a tensor, PIL images, or a pipeline's output.
    - `opacity`: of the maps over that video, from 0 to 1.
    - `width`, `height`: the size in pixels of a picture of curves, as a few maps of audio are.

    Example:
        >>> figure = hs.plot.metrics(run, title="A fox", colormap="magma")
        >>> figure.save("entropy.png")
    """

    def __init__(self, native: _core.Figure) -> None:
        self._native = native
        self._page_of_warning: dict[str, int] = {}

    @property
    def pages(self) -> int:
        """How many pages it has: one for each frame with `frame_mode="sequence"`, or else 1.

        Example:
            >>> hs.plot.key_map(run, frame_mode="sequence").pages
            3
        """
        return self._native.pages

    @property
    def values(self) -> Floats:
        """The numbers behind the picture. The function that drew it gives their shape.

        Example:
            >>> hs.plot.metrics(run).values.shape  # blocks, heads
            (3, 2)
        """
        return self._native.values()

    @property
    def summary(self) -> str:
        """The statistics of `values`, in words.

        Example:
            >>> print(hs.plot.metrics(run).summary)
        """
        return self._native.summary

    def save(self, path: PathLike, *, scale: float = 1) -> list[Path]:
        """Writes the picture to a file.

        Args:
            path: Ends in .png or .svg, or in .npy for `values`. Several pages get numbered names,
                or with .gif they become one animation.
            scale: Multiplies the resolution; 3 suits print.

        Returns:
            The files that it wrote.

        Example:
            >>> [path] = hs.plot.metrics(run).save("entropy.png", scale=3)
        """
        destination = path_of("path", path)
        if destination.suffix.lower() == ".gif":
            from .._images.animation import write_gif  # Pillow is loaded only when needed.

            write_gif([self.array(page, scale=scale) for page in range(self.pages)], destination)
            return [destination]
        written = self._native.save(destination, real_number("scale", scale))
        warn_of(self._native.font_warnings_for(destination))
        return written

    def array(self, page: int = 0, *, scale: float = 1) -> NDArray[np.uint8]:
        """The picture's RGB pixels, as uint8 [height, width, 3].

        Args:
            page: Counted from 0.
            scale: Multiplies the resolution.

        Example:
            >>> hs.plot.evolution(run, width=640, height=360).array().shape
            (360, 640, 3)
        """
        return self._native.pixels(self._checked_page(page), real_number("scale", scale))

    def png(self, page: int = 0, *, scale: float = 1) -> bytes:
        """The bytes of a PNG file of the picture.

        Args:
            page: Counted from 0.
            scale: Multiplies the resolution.

        Example:
            >>> data = hs.plot.metrics(run).png(scale=2)
        """
        return self._native.png(self._checked_page(page), real_number("scale", scale))

    def svg(self, page: int = 0) -> str:
        """The text of an SVG file of the picture. Its labels stay text, in any script.

        Args:
            page: Counted from 0.

        Example:
            >>> markup = hs.plot.metrics(run).svg()
        """
        return self._native.svg(whole_number("page", page))

    def _checked_page(self, page: int) -> int:
        """Warns of text that pixels cannot show. A title that all pages share counts for one."""
        page = whole_number("page", page)
        for warning in self._native.font_warnings(page):
            if self._page_of_warning.setdefault(warning, page) == page:
                warn_of([warning], depth=2)
        return page

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.array(), dtype=dtype)

    def _repr_png_(self) -> bytes:
        return self.png()

    def _repr_html_(self) -> str | None:
        if self.pages == 1:
            return None
        pages = (base64.b64encode(self.png(page)).decode() for page in range(self.pages))
        return "".join(f'<img src="data:image/png;base64,{page}">' for page in pages)

    def __repr__(self) -> str:
        return f"<Figure of {self.pages} page{'s' * (self.pages > 1)}; save() writes it>"
