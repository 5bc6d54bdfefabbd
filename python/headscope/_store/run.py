"""A recorded run: its metrics, maps and kept tensors."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._analysis.notes import warn_of
from .._base.options import (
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
from .._base.segments import SegmentList, segments_of_run
from .._capture.recovery import Recovery, refuse_recovery_file
from .._core import Error
from .._images.clips import Frames, clip_of
from .._kernels.attention import Floats
from .._report.parts import Parts, native_parts
from .rows import rows_of


class CaptureWarning(UserWarning):
    """Part of a model could not be recorded as asked. The run lists these warnings too.

    Example:
        >>> warnings.simplefilter("error", hs.CaptureWarning)  # stop at the first one
    """


class Labelled:
    """What `steer` yields, and a part of `Run`: it lets a hand-written loop name its forwards.

    Example:
        >>> with hs.steer(model, hs.Scale("1:0", vo=0, steps=2)) as steering:
        ...     steering.label(step=2)
        ...     output = model(latents)
    """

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
        """Names the model's next forward, in a hand-written loop under `capture` or `steer`.

        A known pipeline needs no labels: its steps and passes are found automatically.

        Args:
            step: The denoising step, counted from 0.
            passes: The guidance pass, such as "uncond". A list splits the batch into equal
                parts, such as ["uncond", "cond"].
            stage: The sampler call, counted from 0.
            sigma: The step's noise level.

        Example:
            >>> with hs.capture(model, passes="all") as run:
            ...     for step in range(2):
            ...         run.label(step=step, passes=["uncond", "cond"])
            ...         output = model(torch.cat([latents, latents]))
        """
        if self._labeller is None:
            raise Error(
                "label() names the next forward, so it works only inside the capture or steer"
            )
        self._labeller(step=step, passes=passes, stage=stage, sigma=sigma)


class Run(Labelled):
    """What a capture recorded of a model's attention. It comes from `capture` or `load`.

    A run holds a record for each stream, block, stage, step, evaluation, pass and row. A record
    has each head's metrics, and perhaps its maps and its kept q, k and v. All numbers count
    from 0.

    The **record options** choose among a head's records. The methods here that take a block and
    a head have them, as do all analyses and plots:

    - `stream`: the kind of attention, such as "video_self" (also "sa") or "video_text" ("ca").
      Default: the run's first that suits.
    - `stage`: one call of the sampler. Default: the last, with a warning if there are others.
    - `step`: one denoising step. Default: the mean of all. The maps of one step need
      `maps="steps"` at capture, or kept q and k.
    - `evaluation`: which forward of a step, for samplers that make several. Default: 0.
    - `passes`: one guidance pass, such as "uncond". Default: "cond", or else the run's first.
    - `row`: one video of the batch. Default: the mean of all.

    Analyses and plots also have the **head options**. A head must be in all three:

    - `targets`: text such as "24:8,12 | 32:all", (block, head) pairs, or a `Ranking`.
    - `blocks`, `heads`: numbers, or text such as "0,8-15".

    Attributes:
        path: The file that it was loaded from or last saved to, or None.

    Example:
        The `run` of all examples is a small one: 3 blocks of 2 heads, 3 steps, 7 text
        tokens, and a video of 3 frames, 4 rows and 6 columns, which makes 72 tokens.

        >>> run = hs.load("run.safetensors")
        >>> print(run)  # what it holds
        >>> run.key_map(1, 0, stream="ca").shape  # head 0 of block 1, on the text
        (7,)
    """

    def __init__(self, native: _core.Run) -> None:
        self._own = native
        self._flush: Callable[[], None] | None = None
        self._recovery: Recovery | None = None
        self._indexed: tuple[int, _core.RunIndex] | None = None
        self.path: Path | None = None

    @property
    def _native(self) -> _core.Run:
        if self._flush is not None:
            self._flush()
        return self._own

    @_native.setter
    def _native(self, native: _core.Run) -> None:
        self._own, self._indexed = native, None

    @property
    def _index(self) -> _core.RunIndex:
        """A capture only ever adds records, so their number tells whether it is out of date."""
        native = self._native
        if self._indexed is None or self._indexed[0] != native.record_count:
            self._indexed = native.record_count, _core.RunIndex(native)
        return self._indexed[1]

    @contextlib.contextmanager
    def _flushing(self, flush: Callable[[], None]) -> Iterator[None]:
        """While a capture is open, a device may hold part of the run until it is read."""
        self._flush = flush
        try:
            yield
        finally:
            self._flush = None

    @property
    def info(self) -> dict[str, Any]:
        """What `print(run)` shows, as a dict: model, versions, settings, contents and warnings.

        Example:
            >>> run.info["warnings"]
            []
        """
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
        """Lists or ranks the metrics of the heads, as rows that `pandas.DataFrame` takes.

        Args:
            streams, passes: Only these, by name.
            blocks, heads, steps: Only these: numbers, or text such as "0,8-15".
            stage, evaluation: Only this one. By default a list has all, and a ranking the last
                stage and evaluation 0.
            row: One video of the batch, in place of the mean of all.
            mean_steps: Averages the steps, so that a head has one row.
            sort: Ranks by this metric, highest first. Heads whose attention is NaN are left out,
                with a warning.
            ascending: Ranks the lowest first.
            top: Keeps only so many rows.

        Returns:
            A dict for each head and step, with `stream`, `block`, `head`, `stage`, `step`,
            `evaluation`, `sigma`, `pass` and each metric. A sampled run adds `<metric>_error`.
            A list of over 30,000 rows makes each dict when it is read. For YAML or
            `torch.save`, give `[dict(row) for row in rows]`.

        Example:
            >>> rows = run.metrics(streams="sa", mean_steps=True, sort="temporal", top=3)
            >>> most_temporal = rows[0]["block"], rows[0]["head"]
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
        maker, nan_note = self._native.metrics(query)
        if nan_note and sort is not None:
            warn_of([nan_note])
        return rows_of(maker)

    def key_map(
        self,
        block: int | str,
        head: int,
        *,
        stream: str | None = None,
        stage: int | None = None,
        step: int | None = None,
        evaluation: int | None = None,
        passes: str | None = None,
        row: int | None = None,
    ) -> Floats:
        """Where a head looks: the attention that each key receives, averaged over the queries.

        The keywords are the record options of `Run`.

        Args:
            block, head: Their numbers. A block may also go by its name, such as "layers.3".

        Returns:
            [keys], which sum to 1.

        Example:
            >>> run.key_map(1, 0).reshape(3, 4, 6).shape  # frames, rows, columns
            (3, 4, 6)
        """
        query = self._query(block, head, stream, stage, step, evaluation, passes, row)
        return self._explained(self._index.key_map(query), query)

    def query_map(
        self,
        block: int | str,
        head: int,
        *,
        stream: str | None = None,
        stage: int | None = None,
        step: int | None = None,
        evaluation: int | None = None,
        passes: str | None = None,
        row: int | None = None,
    ) -> Floats:
        """How sharply a head looks from each query.

        The keywords are the record options of `Run`.

        Args:
            block, head: Their numbers. A block may also go by its name, such as "layers.3".

        Returns:
            [queries]: each one's focus, from 0 (uniform attention) to 1 (all on one key).

        Example:
            >>> run.query_map(1, 0, stream="ca").shape
            (72,)
        """
        query = self._query(block, head, stream, stage, step, evaluation, passes, row)
        return self._explained(self._index.query_map(query), query)

    def probe_map(
        self,
        name: str,
        block: int | str,
        head: int,
        *,
        stream: str | None = None,
        stage: int | None = None,
        step: int | None = None,
        evaluation: int | None = None,
        passes: str | None = None,
        row: int | None = None,
    ) -> Floats:
        """How much each query attends to a probe, which is a named set of keys such as a word.

        The keywords are the record options of `Run`.

        Args:
            name: A probe that was declared in `capture`'s `probes`.
            block, head: Their numbers. A block may also go by its name, such as "layers.3".

        Returns:
            [queries]: the share of each one's attention that falls on the probe's keys.

        Example:
            >>> run.probe_map("fox", 1, 0, stream="ca").shape
            (72,)
        """
        query = self._query(block, head, stream, stage, step, evaluation, passes, row)
        return self._explained(self._index.probe_map(plain_text(name), query), query)

    def kept(
        self,
        block: int | str,
        head: int,
        *,
        stream: str | None = None,
        stage: int | None = None,
        step: int | None = None,
        evaluation: int | None = None,
        passes: str | None = None,
        row: int | None = None,
    ) -> dict[str, Floats]:
        """The tensors of a head that `capture` kept, with `keep_qk` or `keep_qkv`.

        The keywords are the record options of `Run`. Tensors are never averaged, so choose a
        `step` and a `row` if the run has several.

        Args:
            block, head: Their numbers. A block may also go by its name, such as "layers.3".

        Returns:
            "q", "k" and perhaps "v", each [tokens, dim].

        Example:
            >>> run.kept(1, 0, step=2)["q"].shape
            (72, 8)
        """
        query = self._query(block, head, stream, stage, step, evaluation, passes, row)
        return self._index.kept(query)

    def output(
        self,
        block: int | str,
        head: int,
        *,
        stream: str | None = None,
        stage: int | None = None,
        step: int | None = None,
        evaluation: int | None = None,
        passes: str | None = None,
        row: int | None = None,
    ) -> Floats:
        """A head's output, [queries, dim], if `capture` kept it. The arguments are as for `kept`.

        Example:
            >>> with hs.capture(model, keep_output="1:0", quiet=True) as kept:
            ...     output = model(latents)
            >>> kept.output(1, 0).shape
            (72, 8)
        """
        query = self._query(block, head, stream, stage, step, evaluation, passes, row)
        return self._index.output(query)

    def attention_map(
        self,
        block: int | str,
        head: int,
        *,
        queries: Any = None,
        keys: Any = None,
        max_size: str | int = "2GB",
        stream: str | None = None,
        stage: int | None = None,
        step: int | None = None,
        evaluation: int | None = None,
        passes: str | None = None,
        row: int | None = None,
    ) -> Floats:
        """A head's attention map, or part of it, recomputed from its kept q, k and mask.

        The other keywords are the record options of `Run`.

        Args:
            block, head: A head that `capture` kept, with `keep_qk` or `keep_qkv`.
            queries: Only these rows: a token number or a list of them.
            keys: Likewise, only these columns.
            max_size: A larger result is refused. In bytes, or as text such as "500MB".

        Returns:
            [queries, keys]. A whole row sums to 1.

        Example:
            >>> run.attention_map(1, 0, step=2, queries=[10]).shape  # what token 10 looks at
            (1, 72)
        """
        part = fill(
            _core.MapPart(),
            queries=None if queries is None else index_array("queries", queries),
            keys=None if keys is None else index_array("keys", keys),
            max_size=str(max_size),
        )
        query = self._query(block, head, stream, stage, step, evaluation, passes, row)
        return self._explained(self._index.attention_map(query, part), query)

    def save(self, path: PathLike) -> None:
        """Writes the run as a safetensors file, which `load` and the command open.

        Args:
            path: An existing file is replaced whole or not at all.

        Example:
            >>> run.save("fox.safetensors")
        """
        refuse_recovery_file(path_of("path", path))
        self._native.save(path_of("path", path))
        self.path = path_of("path", path).absolute()
        if self._recovery is not None:
            self._recovery.note_save()

    def close(self) -> None:
        """Deletes the recovery files of a capture that is not to be saved.

        A capture that outgrew its `memory_budget` and ended in an exception leaves such files
        until it is saved or closed. The run can still be read afterwards.

        Example:
            >>> run.close()
        """
        if self._recovery is not None:
            self._recovery.discard()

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
        """Writes an interactive page for exploring the run: one HTML file that works offline.

        Args:
            path: The file to write.
            title: The page's heading.
            against: Another run to compare with.
            frames: The video to show under maps and zones, in any form that `Figure` lists.
            streams, passes, stage: Only these, which leaves more room for maps.
            targets: The heads whose maps of each frame go in first. As many leading heads as
                fit follow them.
            parts: Your own sections, by title, which go first. Each is text, a `Figure`, a
                `Ranking`, a dict of videos by name, or a list of those.
            max_size: How large the file may get. In bytes, or as text such as "50MB".

        Returns:
            The file's path.

        Example:
            >>> path = run.report("fox.html", title="A fox", parts={"Roles": hs.roles(run)})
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

    def _number_of(self, block: int | str) -> int:
        if not isinstance(block, str):
            return whole_number("block", block)
        text = _core.IndexList(block, "block").numbered(self._native.block_lists).text()
        if not text.isdigit():
            raise Error(f"block={block!r} names several blocks; give one")
        return int(text)

    def _query(
        self,
        block: int | str,
        head: int,
        stream: str | None,
        stage: int | None,
        step: int | None,
        evaluation: int | None,
        passes: str | None,
        row: int | None,
    ) -> _core.HeadQuery:
        query = fill(
            _core.HeadQuery(),
            block=self._number_of(block),
            head=whole_number("head", head),
            stream=stream,
            stage=stage,
            step=step,
            evaluation=evaluation,
            passes=passes,
            row=row,
        )
        if note := self._index.note_defaults(query):
            warn_of([note], depth=2)
        return query

    def _explained(self, values: Floats, query: _core.HeadQuery) -> Floats:
        """Says so if a map is NaN because its head is."""
        # A sound head's maps may have gaps, as for the queries that a sample left out.
        is_nan = np.isnan(values).all() if values.ndim == 1 else np.isnan(values.sum())
        if is_nan and (note := self._index.note_nan(query)):
            warn_of([note], depth=2)
        return values

    @property
    def columns(self) -> list[str]:
        """The names of what the run holds for each head beside the built-in metrics: `on_NAME` for
        each segment, and what hooks recorded. They go wherever a metric's name does.

        Example:
            >>> own_columns = run.columns
        """
        return self._native.columns()

    @property
    def segments(self) -> list[dict[str, dict[str, SegmentList]]]:
        """For each stage and stream, what its "queries" and "keys" are made of, in order.

        `run.segments[0]["self"]["keys"]` may be `[("text", 77), ("grid", (3, 8, 12))]`.
        Unnamed tokens around the grid are "extra", and an empty list is unknown.

        Example:
            >>> keys = run.segments[0]["self"]["keys"]
        """
        return segments_of_run(self._native)


def native_run(name: str, run: Run) -> _core.Run:
    if not isinstance(run, Run):
        raise Error(f"{name} is a {type(run).__name__}; give a run, from hs.capture or hs.load")
    return run._native


def merge(*runs: Run | Iterable[Run]) -> Run:
    """Joins captures of one generation into one run.

    Args:
        *runs: Runs, or lists of runs, that hold different streams, blocks, heads, steps or passes.

    Raises:
        Error: If they disagree on the model, a grid, a sigma, the sampling or a record.

    Example:
        >>> with hs.capture(model, blocks="0") as early:
        ...     video = generate(seed=0)
        >>> with hs.capture(model, blocks="1-2") as late:
        ...     video = generate(seed=0)
        >>> whole = hs.merge(early, late)
    """
    parts = [run for one in runs for run in (one if isinstance(one, Iterable) else [one])]
    return Run(_core.merge_runs([native_run("a part", part) for part in parts]))


def load(path: PathLike) -> Run:
    """Opens a saved run. Its arrays are read only as they are used, so a large one opens fast.

    Args:
        path: A file from `Run.save`, the command or the ComfyUI nodes.

    Example:
        >>> run = hs.load("run.safetensors")
    """
    run = Run(_core.load_run(path_of("path", path)))
    run.path = path_of("path", path).absolute()
    return run
