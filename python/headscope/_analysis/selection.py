"""The options with which analyses and pictures choose heads. `Run` describes them."""

from typing import TypedDict

from .. import _core
from .._base.options import Indices, Targets, fill, index_text, targets_text


class Heads(TypedDict, total=False):
    """The options as a dict, for code that passes them on with `**`."""

    targets: Targets | None
    blocks: Indices | None
    heads: Indices | None
    stream: str | None
    stage: int | None
    step: int | None
    evaluation: int | None
    passes: str | None
    row: int | None


def selection_of(
    targets: Targets | None,
    blocks: Indices | None,
    heads: Indices | None,
    stream: str | None,
    stage: int | None,
    step: int | None,
    evaluation: int | None,
    passes: str | None,
    row: int | None,
) -> _core.Selection:
    """None leaves an option at the core's default."""
    return fill(
        _core.Selection(),
        targets=None if targets is None else targets_text("targets", targets),
        blocks=None if blocks is None else index_text("blocks", blocks),
        heads=None if heads is None else index_text("heads", heads),
        stream=stream,
        stage=stage,
        step=step,
        evaluation=evaluation,
        passes=passes,
        row=row,
    )
