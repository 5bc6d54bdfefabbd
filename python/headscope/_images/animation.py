"""Writes the pages of a figure as one animation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._core import Error

_MILLISECONDS_A_PAGE = 200


def write_gif(pages: Sequence[NDArray[np.uint8]], path: Path) -> None:
    first, *others = map(Image.fromarray, pages)
    try:
        first.save(path, save_all=True, append_images=others, duration=_MILLISECONDS_A_PAGE, loop=0)
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}") from error
