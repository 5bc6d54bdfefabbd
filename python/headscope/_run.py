"""A recorded run: its metrics, maps and kept tensors."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

from typing_extensions import Unpack

from . import _core
from ._core import Error
from ._kernels import Floats
from ._options import (
    Indices,
    Names,
    PathLike,
    fill,
    index_array,
    index_text,
    names_text,
    path_of,
    plain_text,
    whole_number,
)


class CaptureWarning(UserWarning):
    """Part of a model could not be recorded as asked. The run lists these too."""


class Where(TypedDict, total=False):
    """Narrows a head down to some of its records."""

    stream: str | None
    stage: int | None
    step: int | None
    evaluation: int | None
    passes: str | None
    row: int | None


class Run:
    """What a capture recorded. It comes from `capture` or `load`.

    The methods that take a block and a head also take `stream` (default: the run's first, such as
    video_self), `stage` (the last), `evaluation` (0), `passes` (cond), `step` and `row`. They
    average over the steps and over the videos of a batch unless one is chosen.
    """

    def __init__(self, native: _core.Run) -> None:
        self._native = native
        self._labeller: Callable[..., None] | None = None

    def label(
        self,
        *,
        step: int | None = None,
        passes: Names | None = None,
        stage: int | None = None,
        sigma: float | None = None,
    ) -> None:
        """Names the next forward, in a hand-written loop under `capture`.

        `passes` splits its batch into equal parts, such as ["uncond", "cond"].
        """
        if self._labeller is None:
            raise Error("label() names the next forward, so it works only inside the capture")
        self._labeller(step=step, passes=passes, stage=stage, sigma=sigma)

    @property
    def info(self) -> dict[str, Any]:
        """The model, versions, settings, stages, contents and warnings."""
        described: dict[str, Any] = json.loads(self._native.describe("json"))
        return described

    def metrics(
        self,
        *,
        streams: Names = "all",
        blocks: Indices = "all",
        heads: Indices = "all",
        steps: Indices = "all",
        passes: Names = "all",
        stage: int | None = None,
        evaluation: int | None = None,
        row: int | None = None,
        mean_steps: bool = False,
        sort: str | None = None,
        ascending: bool = False,
        top: int | None = None,
    ) -> list[dict[str, Any]]:
        """A dict for each head and step: stream, block, head, stage, step, evaluation, sigma, pass
        and each metric. A sampled run adds `<metric>_error`.

        The videos of a batch are averaged unless `row` chooses one, and `mean_steps` averages the
        steps too. `sort` ranks by a metric, highest first, and `top` keeps the first rows. A
        ranking takes the last stage and evaluation 0 unless others are chosen.
        """
        query = fill(
            _core.MetricsQuery(),
            streams=names_text("streams", streams),
            blocks=index_text("blocks", blocks),
            heads=index_text("heads", heads),
            steps=index_text("steps", steps),
            passes=names_text("passes", passes),
            stage=stage,
            evaluation=evaluation,
            row=row,
            mean_steps=bool(mean_steps),
            ascending=bool(ascending),
            top=top,
        )
        if sort is not None:
            query.sort_by(str(sort))
        if note := self._native.note_defaults(query):
            warnings.warn(note, stacklevel=2)
        return self._native.metrics(query)

    def key_map(self, block: int, head: int, **where: Unpack[Where]) -> Floats:
        """[keys]: the mean attention that each key receives."""
        return self._native.key_map(self._query(block, head, where))

    def query_map(self, block: int, head: int, **where: Unpack[Where]) -> Floats:
        """[queries]: each query's focus, from 0 (uniform) to 1 (one key)."""
        return self._native.query_map(self._query(block, head, where))

    def probe_map(self, name: str, block: int, head: int, **where: Unpack[Where]) -> Floats:
        """[queries]: each query's attention on a probe that was declared at capture."""
        return self._native.probe_map(str(name), self._query(block, head, where))

    def kept(self, block: int, head: int, **where: Unpack[Where]) -> dict[str, Floats]:
        """A kept head's "q", "k" and perhaps "v" at one step and row, each [tokens, dim]."""
        return self._native.kept(self._query(block, head, where))

    def attention_map(
        self,
        block: int,
        head: int,
        *,
        queries: Any = None,
        keys: Any = None,
        max_size: str | int = "2GB",
        **where: Unpack[Where],
    ) -> Floats:
        """[queries, keys] of a kept head's attention, recomputed from its q, k and mask.

        `queries` picks rows and `keys` columns: a token number or a list of them.
        A result over `max_size` is refused.
        """
        part = fill(
            _core.MapPart(),
            queries=None if queries is None else index_array("queries", queries),
            keys=None if keys is None else index_array("keys", keys),
            max_size=str(max_size),
        )
        return self._native.attention_map(self._query(block, head, where), part)

    def save(self, path: PathLike) -> None:
        """Writes a safetensors file. An existing one is replaced whole or not at all."""
        self._native.save(path_of("path", path))

    def report(self, path: PathLike, *, title: str = "") -> Path:
        """Writes one HTML file with a blocks x heads heatmap of each metric."""
        destination = path_of("path", path)
        self._native.report(destination, plain_text(title))
        return destination

    def __str__(self) -> str:
        return self._native.describe("table").rstrip()

    def __repr__(self) -> str:
        return f"<Run with {self._native.record_count} records; print it for its contents>"

    def _query(self, block: int, head: int, where: Where) -> _core.HeadQuery:
        if unknown := where.keys() - Where.__annotations__.keys():
            known = ", ".join(Where.__annotations__)
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}; choose from {known}")
        query = fill(
            _core.HeadQuery(),
            block=whole_number("block", block),
            head=whole_number("head", head),
            **where,
        )
        if note := self._native.note_defaults(query):
            warnings.warn(note, stacklevel=3)
        return query


def load(path: PathLike) -> Run:
    """Opens a run file. Its arrays are read only as they are used."""
    return Run(_core.load_run(path_of("path", path)))
