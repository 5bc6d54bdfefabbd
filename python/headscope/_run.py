"""A recorded run: its metrics, maps and kept tensors."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from . import _core
from ._choice import Where, check_keywords, warn_of
from ._clips import Frames, clip_of
from ._core import Error
from ._kernels import Floats
from ._options import (
    Indices,
    Names,
    PathLike,
    Targets,
    fill,
    index_array,
    index_text,
    names_text,
    path_of,
    plain_text,
    targets_text,
    whole_number,
)
from ._parts import Parts, native_parts


class CaptureWarning(UserWarning):
    """Part of a model could not be recorded as asked. The run lists these too."""


class Labelled:
    """What an open capture or steering gives a hand-written loop."""

    _labeller: Callable[..., None] | None = None

    @contextlib.contextmanager
    def _labelling(self, labeller: Callable[..., None]) -> Iterator[None]:
        self._labeller = labeller
        try:
            yield
        finally:
            self._labeller = None

    def label(
        self,
        *,
        step: int | None = None,
        passes: Names | None = None,
        stage: int | None = None,
        sigma: float | None = None,
    ) -> None:
        """Names the next forward, in a hand-written loop under `capture` or `steer`.

        `passes` splits its batch into equal parts, such as ["uncond", "cond"].
        """
        if self._labeller is None:
            raise Error(
                "label() names the next forward, so it works only inside the capture or steer"
            )
        self._labeller(step=step, passes=passes, stage=stage, sigma=sigma)


class Run(Labelled):
    """What a capture recorded. It comes from `capture` or `load`.

    The methods that take a block and a head also take `stream` (default: the run's first, such as
    video_self), `stage` (the last), `evaluation` (0), `passes` (cond), `step` and `row`. They
    average over the steps and over the videos of a batch unless one is chosen.
    """

    def __init__(self, native: _core.Run) -> None:
        self._native = native
        self.path: Path | None = None
        """The file that it was loaded from or last saved to."""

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
            warn_of([note])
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
        self.path = path_of("path", path).absolute()

    def report(
        self,
        path: PathLike,
        *,
        title: str = "",
        against: "Run | None" = None,
        frames: Frames | None = None,
        streams: Names = "all",
        passes: Names = "all",
        stage: int | None = None,
        targets: Targets | None = None,
        parts: Parts | None = None,
        max_size: str | int = "30MB",
    ) -> Path:
        """Writes one interactive HTML file that works offline.

        `against` is a run to compare with, and `frames` the video to show under maps and zones.
        Per-frame maps go in for `targets`, then for as many leading heads as fit in `max_size`.
        Choosing `streams`, `passes` or a `stage` leaves more room for them.

        `parts` go first, by title: text, figures, rankings such as a sweep's, and clips by name.
        """
        destination = path_of("path", path)
        options = fill(
            _core.ReportOptions(),
            title=plain_text(title),
            frames=None if frames is None else clip_of("frames", frames),
            streams=names_text("streams", streams),
            passes=names_text("passes", passes),
            stage=stage,
            targets=targets_text("targets", targets),
            parts=None if parts is None else native_parts(parts),
            max_size=str(max_size),
        )
        other = None if against is None else native_run("against", against)
        _core.write_report(self._native, other, destination, options)
        return destination

    def __str__(self) -> str:
        return self._native.describe("table").rstrip()

    def __repr__(self) -> str:
        return f"<Run with {self._native.record_count} records; print it for its contents>"

    def _query(self, block: int, head: int, where: Where) -> _core.HeadQuery:
        check_keywords(where, Where)
        query = fill(
            _core.HeadQuery(),
            block=whole_number("block", block),
            head=whole_number("head", head),
            **where,
        )
        if note := self._native.note_defaults(query):
            warn_of([note], depth=2)
        return query


def native_run(name: str, run: Run) -> _core.Run:
    if not isinstance(run, Run):
        raise Error(f"{name} is a {type(run).__name__}; give a run, from hs.capture or hs.load")
    return run._native


def merge(*runs: Run | Iterable[Run]) -> Run:
    """Joins runs of one generation that hold different streams, blocks, heads, steps or passes.

    Runs that disagree on the model, a grid, a sigma, the sampling or a record are refused.
    """
    parts = [run for one in runs for run in (one if isinstance(one, Iterable) else [one])]
    return Run(_core.merge_runs([native_run("a part", part) for part in parts]))


def load(path: PathLike) -> Run:
    """Opens a run file. Its arrays are read only as they are used."""
    run = Run(_core.load_run(path_of("path", path)))
    run.path = path_of("path", path).absolute()
    return run
