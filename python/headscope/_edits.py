"""The edits that `steer` applies, and recipes of them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from typing_extensions import Unpack

from . import _core
from ._choice import check_keywords
from ._clips import Frames, Mask, clip_of, zone_mask_of
from ._core import EditKind, Error
from ._options import (
    Grid,
    Indices,
    Names,
    PathLike,
    Targets,
    fill,
    index_text,
    layout_of,
    names_text,
    path_of,
    real_number,
    targets_text,
    whole_number,
)
from ._run import Run, load, native_run

Source: TypeAlias = Run | PathLike
SourceStep: TypeAlias = int | Literal["same"]


class SteerWarning(UserWarning):
    """An edit applies, but not quite as asked."""


class Scope(TypedDict, total=False):
    """Where an edit applies."""

    stream: Names
    steps: Indices
    stages: Indices
    passes: Names | None
    rows: Indices
    zone: Mask | None
    threshold: float
    invert: bool
    frame_size: Sequence[int] | None


def _scope_fields(scope: Scope) -> dict[str, Any]:
    check_keywords(scope, Scope)
    given: dict[str, Any] = {name: value for name, value in scope.items() if value is not None}
    fields: dict[str, Any] = {}
    for name in given.keys() & {"stream", "passes"}:
        fields[name] = names_text(name, given[name])
    for name in given.keys() & {"steps", "stages", "rows"}:
        fields[name] = index_text(name, given[name])
    if "zone" in given:
        options = (given.get("threshold", 0.5), given.get("invert", False))
        fields["zone"] = zone_mask_of(given["zone"], *options, True, given.get("frame_size"))
    elif given.keys() & {"threshold", "invert", "frame_size"}:
        raise Error("threshold=, invert= and frame_size= belong to a zone; give zone= too")
    return fields


class Edit:
    """One change to attention. `repr` says what it does."""

    _source: Run | None = None

    def __init__(self, kind: EditKind, **fields: object) -> None:
        self._native = fill(_core.Edit(), kind=kind, **fields)
        self._native.validate()

    def __repr__(self) -> str:
        return f"<{self._native.describe()}>"


class _HeadEdit(Edit):
    def __init__(self, kind: EditKind, targets: Targets, scope: Scope, **fields: object) -> None:
        chosen = targets_text("targets", targets)
        super().__init__(kind, targets=chosen, **_scope_fields(scope), **fields)

    def _source_fields(
        self, source: Source | None, step: SourceStep, stage: int | None, blend: float
    ) -> dict[str, object]:
        if source is not None:
            self._source = load(source) if isinstance(source, str | os.PathLike) else source
        return {
            "source": None if self._source is None else native_run("source", self._source),
            "source_step": None if step == "same" else whole_number("source_step", step),
            "source_stage": stage,
            "blend": real_number("blend", blend),
        }


class Scale(_HeadEdit):
    """Multiplies heads' logits by `qk` (0 is uniform) and their output by `vo` (0 is off).

    Like all edits it takes `stream` (video_self), `steps`, `stages`, `passes`, `rows` and `zone`.
    """

    def __init__(
        self, targets: Targets, *, qk: float = 1, vo: float = 1, **scope: Unpack[Scope]
    ) -> None:
        factors = {"qk": real_number("qk", qk), "vo": real_number("vo", vo)}
        super().__init__(EditKind.scale, targets, scope, **factors)


class Freeze(_HeadEdit):
    """Makes heads attend as they did in `source`, which kept their q and k. Their values stay live.

    Without a source, it holds the present run's `source_step` for all later steps.
    """

    def __init__(
        self,
        targets: Targets,
        source: Source | None = None,
        *,
        source_step: SourceStep = "same",
        source_stage: int | None = None,
        blend: float = 1,
        **scope: Unpack[Scope],
    ) -> None:
        fields = self._source_fields(source, source_step, source_stage, blend)
        super().__init__(EditKind.freeze, targets, scope, **fields)


class Transfer(_HeadEdit):
    """Gives heads the tensors named in `use` ("q", "kv", "qkv", ...) that `source` kept.

    With `similarity`, only queries whose cosine to the source's query exceeds it change.
    """

    def __init__(
        self,
        targets: Targets,
        source: Source,
        *,
        use: Names = "kv",
        blend: float = 1,
        similarity: float | None = None,
        source_step: SourceStep = "same",
        source_stage: int | None = None,
        **scope: Unpack[Scope],
    ) -> None:
        fields = self._source_fields(source, source_step, source_stage, blend)
        fields["use"] = names_text("use", use)
        fields["similarity"] = None if similarity is None else real_number("similarity", similarity)
        super().__init__(EditKind.transfer, targets, scope, **fields)


class Skip(_HeadEdit):
    """Passes each token's own value through self-attention heads, or drops a cross-modal module.

    `keep` is the share of the attention that stays.
    """

    def __init__(self, targets: Targets, *, keep: float = 0, **scope: Unpack[Scope]) -> None:
        super().__init__(EditKind.skip, targets, scope, keep=real_number("keep", keep))


class STG(_HeadEdit):
    """Makes the pipeline's perturbed pass skip these heads, in place of the blocks it would."""

    def __init__(self, targets: Targets, *, keep: float = 0, **scope: Unpack[Scope]) -> None:
        if "passes" in scope:
            raise Error("STG acts in the perturbed pass; for other passes=, use Skip")
        super().__init__(EditKind.stg, targets, scope, keep=real_number("keep", keep))


class Reference(Edit):
    """Weights the attention between generated tokens and those of an appended reference video.

    A reference token's weight is `strength` times `mask` there: an image, frames or a video file.
    `grid` is the reference's latent grid, needed unless its tokens are a lone copy of the video's.
    """

    def __init__(
        self,
        mask: Frames | None = None,
        strength: float = 1,
        *,
        grid: Grid | None = None,
        stages: Indices = "all",
    ) -> None:
        super().__init__(
            EditKind.reference,
            mask=None if mask is None else clip_of("mask", mask, is_mask=True),
            strength=real_number("strength", strength),
            grid=layout_of(grid, (0, 0)),
            stages=index_text("stages", stages),
        )


Edits: TypeAlias = Edit | PathLike | Iterable["Edits"]
"""An edit, a recipe's path, a keep-mask, or a list of those."""


def wrap_edit(native: _core.Edit) -> Edit:
    kinds = (Scale, Transfer, Freeze, Skip, STG, Reference)
    edit: Edit = object.__new__(kinds[native.kind.value])
    edit._native = native
    return edit


def native_edits(edits: Edits) -> Iterator[_core.Edit]:
    if isinstance(edits, Edit):
        if edits._source is not None and edits._source.path is not None:
            edits._native.source_path = edits._source.path
        yield edits._native
    elif isinstance(edits, str | os.PathLike):
        yield from native_edits(load_recipe(edits))
    elif isinstance(edits, Iterable) and not isinstance(edits, dict | bytes):
        for part in edits:
            yield from native_edits(part)
    else:
        raise Error(f"a {type(edits).__name__} is not an edit, such as hs.Scale, or a recipe")


def save_recipe(edits: Edits, path: PathLike) -> None:
    """Writes edits as JSON. Their source runs must have been saved, since it names them."""
    _core.save_recipe(list(native_edits(edits)), path_of("path", path))


def load_recipe(path: PathLike) -> list[Edit]:
    return [wrap_edit(native) for native in _core.load_recipe(path_of("path", path))]
