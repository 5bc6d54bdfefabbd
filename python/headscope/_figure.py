"""A finished picture."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._kernels import Floats
from ._options import PathLike, path_of, real_number, whole_number


class Figure:
    """A picture from `headscope.plot`. A notebook shows it inline.

    With `frame_mode="sequence"` it has a page for each frame. `scale` multiplies the resolution.
    """

    def __init__(self, native: _core.Figure) -> None:
        self._native = native

    @property
    def pages(self) -> int:
        return self._native.pages

    @property
    def values(self) -> Floats:
        """The numbers behind the picture."""
        return self._native.values()

    @property
    def summary(self) -> str:
        """Their statistics, in words."""
        return self._native.summary

    def save(self, path: PathLike, *, scale: float = 1) -> list[Path]:
        """Writes .png, .svg, or `values` as .npy. Several pages get numbered names."""
        return self._native.save(path_of("path", path), real_number("scale", scale))

    def array(self, page: int = 0, *, scale: float = 1) -> NDArray[np.uint8]:
        """RGB pixels, [height, width, 3]."""
        return self._native.pixels(whole_number("page", page), real_number("scale", scale))

    def png(self, page: int = 0, *, scale: float = 1) -> bytes:
        return self._native.png(whole_number("page", page), real_number("scale", scale))

    def svg(self, page: int = 0) -> str:
        return self._native.svg(whole_number("page", page))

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
