"""Nodes that write and read files.

A writer is never cached, which would leave another queue's file in place.
"""

import logging
from pathlib import Path
from typing import Annotated, Any

from .. import _core
from .._analysis.toolkit import import_toolkit
from .._base.options import fill
from .._core import Error
from .._steer.edits import Edit
from .._steer.recipes import save_recipe, wrap_edit
from .._store.run import Run, load
from .._store.run import merge as merge_runs
from ._comfyui import confined, file_version, path_to_read, path_to_write
from ._inputs import TARGETS_HELP, Frames, Model, Store
from ._nodes import choice, never_cached, node, switch, text, whole
from ._ordering import DEFAULT_STORE
from ._patch import SamplerStart, patch_of, patched
from ._stores import STORES
from .steer import matching_stage

_SAVED = {"saved_path": "STRING"}
_IN_OUTPUT = "A name in ComfyUI's output folder."
_IN_EITHER = "A name in ComfyUI's output or input folder."


def _load_version(widgets: dict[str, Any]) -> str:
    origin = file_version(widgets.get("input_path"))
    store = (widgets.get("handle") or "").strip() or DEFAULT_STORE
    return f"{origin} {STORES.departures(store, origin)}"


@node("LTXStoreDump", "Store Dump", _SAVED, is_output=True, version=never_cached)
def store_dump(
    output_path: Annotated[str, text("ltx_store.pt", f"{_IN_OUTPUT} It ends in .safetensors.")],
    include_full_maps: Annotated[bool, switch(True, "Off leaves out q and k that have no v.")],
    handle: Store,
) -> str:
    """Saves a run, for Store Load, Python or the headscope command."""
    run = STORES.get(handle).run()
    path = path_to_write(output_path, ".safetensors")
    (run._native if include_full_maps else _core.without_full_maps(run._native)).save(path)
    return str(path)


@node(
    "LTXStoreLoad",
    "Store Load",
    {"summary": "STRING", "handle": "STRING"},
    is_output=True,
    version=_load_version,
)
def store_load(
    input_path: Annotated[
        str, text("ltx_store.pt", f"{_IN_EITHER} A run, or a dump of the toolkit.")
    ],
    merge: Annotated[bool, switch(False, "Join it with what the store holds already.")],
    handle: Annotated[str, text("", "The store to load it into. Blank is default.")],
    *,
    toolkit_pass: Annotated[
        str,
        choice(
            "cond uncond",
            "A dump made with cfg above 1 holds uncond. To compare, keep cond.",
        ),
    ],
) -> tuple[str, str]:
    """Opens a run, or converts a dump of the toolkit, without running any code in it."""
    path = path_to_read(input_path)
    with path.open("rb") as file:
        is_dump = file.read(4) == b"PK\x03\x04"
    run: Run = import_toolkit(path, passes=toolkit_pass) if is_dump else load(path)
    name = handle.strip() or DEFAULT_STORE
    earlier = STORES.find(name) if merge else None
    if earlier is not None:
        run = merge_runs(earlier.run(), run)
    if is_dump or earlier is not None:
        STORES.count_in(run)
    return f"file      {path.name}\n{run}", STORES.put(name, [run], file_version(input_path))


@node(
    "HeadscopeReport",
    "HTML Report",
    _SAVED,
    is_output=True,
    version=never_cached,
)
def report(
    store_handle: Store,
    file_name: Annotated[str, text("headscope_report.html", _IN_OUTPUT)],
    *,
    against: Annotated[str, text("", "A second run to compare with. Blank is none.")],
    targets: Annotated[str, text("", f"These get maps for each frame first. {TARGETS_HELP}")],
    frames: Frames,
) -> str:
    """Writes one interactive page that works offline: hover, click, paint a zone, copy heads."""
    handle = STORES.get(store_handle)
    other = STORES.get(against).run() if against.strip() else None
    path = path_to_write(file_name, ".html")
    return str(
        handle.run().report(path, title=handle, against=other, frames=frames, targets=targets)
    )


@node("HeadscopeSaveRecipe", "Save Recipe", _SAVED, is_output=True, version=never_cached)
def save_edits(model: Model, file_name: Annotated[str, text("recipe.json", _IN_OUTPUT)]) -> str:
    """Saves the edits of the nodes before it as JSON, with their source runs beside it."""
    edits = [edit for make in patch_of(model).edits for edit in make(None)]
    if not edits:
        raise Error("the model has no edits; link it after a node such as Head Freeze")
    path = path_to_write(file_name, ".json")
    sources = {edit._source: i for i, edit in enumerate(edits) if edit._source is not None}
    for source, number in sources.items():
        source.save(path_to_write(f"{path.with_suffix('')}.source{number}", ".safetensors"))
    save_recipe(edits, path)
    return str(path)


@node(
    "HeadscopeApplyRecipe",
    "Apply Recipe",
    {"steered_model": "MODEL", "edits": "STRING"},
    version=lambda widgets: file_version(widgets.get("file_name"), ".json"),
)
def apply_recipe(
    model: Model,
    file_name: Annotated[str, text("recipe.json", _IN_EITHER)],
    *,
    stage: Annotated[
        int,
        whole(
            0, 0, 255, "Which of the recipe's stages this model runs: 1 for Wan's second expert."
        ),
    ],
) -> tuple[Any, str]:
    """Applies the edits of a recipe, from Save Recipe or from Python."""
    path = path_to_read(file_name, ".json")
    natives = _core.load_recipe(path, lambda source: confined(Path(source)))
    listed = "\n".join(repr(wrap_edit(native)) for native in natives)
    own = [one for one in natives if _core.IndexList(one.stages, "stage").contains(stage)]
    if len(own) < len(natives):
        logging.warning("Headscope: some edits of the recipe are not for stage %d", stage)

    def edits(start: SamplerStart | None) -> list[Edit]:
        return [_for_sampler(native, start) for native in own]

    return patched(model, edits=edits), listed


def _for_sampler(native: _core.Edit, start: SamplerStart | None) -> Edit:
    """A sampler call is stage 0 to its edits, and borrows from the stage most like it."""
    edit = fill(_core.Edit(native), stages="all")
    if edit.source is not None and edit.source_stage is None:
        edit.source_stage = matching_stage(Run(edit.source), start, edit.source_step)
    return wrap_edit(edit)
