"""Lists of edits, and their files."""

import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from .. import _core
from .._base.options import PathLike, path_of
from .._core import Error
from .edits import STG, Edit, Freeze, Patch, Reference, Scale, Skip, Sparse, Transfer
from .routes import Route

Edits: TypeAlias = Edit | PathLike | Iterable["Edits"]
"""An edit, a recipe's path, a keep-mask, or a list of those."""


def wrap_edit(native: _core.Edit) -> Edit:
    kinds = (Scale, Transfer, Freeze, Skip, STG, Reference, Sparse, Route, Patch)
    edit: Edit = object.__new__(kinds[native.kind.value])
    edit._native, edit._factors = native, {}
    return edit


def flat_edits(edits: Edits) -> Iterator[Edit]:
    """Each edit of nested lists, keep-masks and recipes, in order."""
    if isinstance(edits, Edit):
        yield edits
    elif isinstance(edits, str | os.PathLike):
        yield from load_recipe(edits)
    elif isinstance(edits, Iterable) and not isinstance(edits, dict | bytes):
        for part in edits:
            yield from flat_edits(part)
    else:
        raise Error(f"a {type(edits).__name__} is not an edit, such as hs.Scale, or a recipe")


def native_edits(edits: Edits) -> Iterator[_core.Edit]:
    """For the core, with the present values of factors that are tensors."""
    return (edit._refreshed() for edit in flat_edits(edits))


def save_recipe(edits: Edits, path: PathLike) -> None:
    """Writes edits to a JSON file, a recipe, which `steer` and the ComfyUI nodes take.

    Args:
        edits: An edit or a list of them. The recipe names their source runs, so save those first.
            A factor that is a tensor is written as its present value.
        path: The file to write.

    Example:
        >>> hs.save_recipe([hs.Scale("24:8", vo=0), hs.Skip("28:all")], "recipe.json")
    """
    _core.save_recipe(list(native_edits(edits)), path_of("path", path))


def load_recipe(path: PathLike) -> list[Edit]:
    """Reads the edits of a recipe. To apply them all, `steer` takes the path itself.

    Args:
        path: A file from `save_recipe`, or one written by hand.

    Example:
        >>> hs.save_recipe(hs.Scale("24:8", vo=0), "recipe.json")
        >>> [edit] = hs.load_recipe("recipe.json")
    """
    return [wrap_edit(native) for native in _core.load_recipe(path_of("path", path))]
