"""Ranks heads by what an edit to them changes."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _core
from .._choice import HeatmapStyle, style_of, warn_of
from .._clips import Mask, zone_mask_of
from .._core import Error
from .._edits import Edits, Freeze, Scale, Transfer
from .._figure import Figure
from .._options import (
    Grid,
    Indices,
    PathLike,
    Targets,
    fill,
    index_text,
    layout_of,
    path_of,
    targets_text,
    whole_number,
)
from .._rankings import Ranking
from .._run import load
from .outcomes import OwnScore, Scoring


class SweepRanking(Ranking):
    """A row for each head or group, the largest change first.

    A row has `score` and its `spread` over the seeds, the same for its `controls` as `control` and
    `control_spread`, their `ratio`, the other scores, and `by_seed` and `control_by_seed`.
    `blocks` ranks the blocks, if they were searched first. `forwards` is the cost, and
    `exhaustive_forwards` that of whole generations for every head.
    """

    def __init__(self, native: _core.SweepResult) -> None:
        super().__init__(native.table(), native.remarks)
        self._native = native
        for row, own in zip(self, native.rows, strict=True):
            row |= {"by_seed": own.by_seed, "control_by_seed": own.control_by_seed}
        self.blocks = Ranking(native.block_table(), native.remarks)
        self.forwards = native.forwards
        self.exhaustive_forwards = native.exhaustive_forwards

    def plot(self, **style: Any) -> Figure:
        """A heatmap of the scores. It takes `title`, `colormap`, `cell_size` and `percentile`."""
        return Figure(_core.plot_sweep(self._native, style_of(style, HeatmapStyle)))

    def _report_items(self) -> list[Any]:
        blocks = [self.blocks._table] if self.blocks else []
        return [*self._native.remarks.notes, *super()._report_items(), *blocks]


def edit_maker(edit: str | Callable[..., Edits], options: dict[str, Any]) -> Callable[[str], Edits]:
    if callable(edit):
        return functools.partial(edit, **options)
    if isinstance(options.get("source"), str | os.PathLike):
        options = options | {"source": load(options["source"])}
    if edit == "ablate":
        return functools.partial(functools.partial(Scale, vo=0), **options)
    if edit == "freeze":
        defaults: dict[str, Any] = {} if options.get("source") else {"source_step": 0}
        return functools.partial(Freeze, **defaults | options)
    if edit != "transfer":
        raise Error(f"edit={edit!r} is not ablate, freeze, transfer, or a function of the heads")
    if options.get("source") is None:
        raise Error("a transfer needs source=, a run that kept q, k and v of the controls too")
    return functools.partial(Transfer, **options)


def sweep(
    model: object,
    generate: Callable[[int], Any],
    targets: Targets = "all",
    *,
    groups: Iterable[Targets] | None = None,
    edit: str | Callable[..., Edits] = "ablate",
    stream: str | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    score: str | OwnScore = "overall",
    zone: Mask | None = None,
    threshold: float = 0.5,
    invert: bool = False,
    frame_size: Sequence[int] | None = None,
    controls: int = 1,
    control_seed: int = 0,
    replay: Indices | None = None,
    steps_per_seed: int | None = None,
    best_blocks: int | None = None,
    journal: PathLike | None = None,
    shard: bool = True,
    grid: Grid | None = None,
    extra: Sequence[int] = (0, 0),
    quiet: bool = False,
    **edit_options: Any,
) -> SweepRanking:
    """Edits each head or group in turn, and ranks them by the change in the output.

    Args:
        model: Whatever `steer` takes.
        generate: Takes a seed, runs the model, and returns the video or its latent.
        targets, groups: Heads to try one by one, or else sets of heads to try together.
        edit: "ablate", "freeze", "transfer", or a function from targets to edits. Other keywords,
            such as `source` and `steps`, go to it.
        stream: Whose heads these are. Default: the video's self-attention.
        seeds: Each trial runs once for each.
        score: "overall", "motion", "inside" or "outside" the `zone`; or a function of the plain and
            the edited output.
        zone, threshold, invert, frame_size: As in `hs.zone`. They do not limit the edit.
        controls, control_seed: How many groups of as many heads from the same blocks each
            candidate is set against, and which.
        replay: Runs only these steps again, such as "0,2", and scores their predictions.
        steps_per_seed: Each seed replays only so many of those steps, in turns.
        best_blocks: Tries whole blocks first, and then the heads of only this many.
        journal: A file that keeps each finished trial, so that a second call resumes.
        shard: Under torchrun, the processes share the trials. False if they share one model.
        grid, extra: The token layout. LTX-2's is found automatically.
        quiet: Shows no progress.
    """
    try:
        from ..hosts import host_for
        from .peers import Peers
        from .subjects import Generations, Replays
        from .trials import Experiment, ProgressLine
    except ModuleNotFoundError as error:
        raise Error(f"sweep needs PyTorch: {error}") from error

    if not callable(generate):
        raise Error("generate must be a function that takes a seed and returns the video")
    if not isinstance(seeds, Iterable):
        raise Error(f"seeds={seeds} is not a list of seeds; give one such as range({seeds})")
    if groups is not None and (isinstance(groups, str) or not (groups := list(groups))):
        raise Error("groups must be a list of targets, such as ['24:0-3', '25:8 | 26:8']")
    if score in ("inside", "outside") and zone is None:
        raise Error(f"score={score!r} needs zone=")
    if steps_per_seed is not None and (
        replay is None or whole_number("steps_per_seed", steps_per_seed) < 1
    ):
        raise Error("steps_per_seed= needs replay=, and must be at least 1")
    options = fill(
        _core.SweepOptions(),
        targets=targets_text("targets", targets),
        groups=groups and [targets_text("groups", group) for group in groups],
        seeds=list(seeds),
        score="own" if callable(score) else score,
        controls=controls,
        control_seed=control_seed,
        best_blocks=best_blocks,
        journal=None if journal is None else path_of("journal", journal),
    )
    host = host_for(model)
    streams = _core.parse_streams(stream or "sa", list(host.streams))
    if len(streams) != 1:
        raise Error(f"stream={stream!r} names {len(streams)} streams; a sweep takes one")
    if stream is not None and not callable(edit):
        edit_options["stream"] = stream

    arguments = (host, generate, streams[0], layout_of(grid, extra))
    subject = Generations(*arguments)
    if replay is not None:
        steps = _core.IndexList(index_text("replay", replay), "replay step")
        subject = Replays(steps, steps_per_seed, *arguments)
    peers = Peers(shard)
    experiment = Experiment(
        subject,
        edit_maker(edit, edit_options),
        Scoring(
            None if zone is None else zone_mask_of(zone, threshold, invert, True, frame_size),
            score if callable(score) else None,
        ),
        peers,
        None if quiet or peers.rank > 0 else ProgressLine(),
    )
    result = experiment.run(options, subject.describe())
    warn_of([*result.remarks.notes, *subject.cautions(options.seeds)])
    return SweepRanking(result)
