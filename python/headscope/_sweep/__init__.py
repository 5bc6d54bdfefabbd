"""Ranks heads by what an edit to them changes."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _core
from .._analysis.notes import warn_of
from .._analysis.rankings import Ranking
from .._base.options import (
    Grid,
    Indices,
    PathLike,
    Targets,
    fill,
    index_text,
    names_text,
    notes_on_stream,
    path_of,
    ranked_stream,
    targets_text,
    whole_number,
)
from .._base.segments import GivenLayout, Segments
from .._core import Error
from .._figures.figure import Figure
from .._figures.style import style_of
from .._images.clips import Mask, zone_mask_of
from .._steer.edits import Freeze, Patch, Scale, Transfer
from .._steer.recipes import Edits, native_edits
from .._store.run import load
from .outcomes import OwnScore, Scoring, check_experiment, needs_zone


class SweepRanking(Ranking):
    """What `sweep` returns: a `Ranking` of heads or groups, the largest change first.

    A row has `score` and its `spread` over the seeds, the same for its controls as `control` and
    `control_spread`, their `ratio`, the other scores, and `by_seed` and `control_by_seed`.

    Attributes:
        blocks: A ranking of the blocks, if `best_blocks` had them searched first.
        forwards: How many forwards of the model the sweep cost.
        exhaustive_forwards: What whole generations for every head would have cost.
        estimates: With `screen`, the ranking of `attribute`. Each row then has its `estimate`.
        agreement: With `screen`, the rank correlation of the estimates and the scores.

    Example:
        >>> best = hs.sweep(model, generate, "1:all", seeds=[0])[0]
        >>> best["head"], best["score"], best["control"]
    """

    def __init__(self, native: _core.SweepResult, estimates: Ranking | None = None) -> None:
        super().__init__(native.table(), native.remarks)
        self._native = native
        for row, own in zip(self, native.rows, strict=True):
            row |= {"by_seed": own.by_seed, "control_by_seed": own.control_by_seed}
        self.blocks = Ranking(native.block_table(), native.remarks)
        self.estimates, self.agreement = estimates, native.agreement
        self.forwards = native.forwards
        self.exhaustive_forwards = native.exhaustive_forwards

    def plot(
        self,
        *,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
        percentile: float | None = None,
    ) -> Figure:
        """Draws every head's score as a heatmap. `Figure` describes the options.

        Example:
            >>> hs.sweep(model, generate, "1:all", seeds=[0]).plot().save("sweep.png")
        """
        style = style_of(title, colormap, cell_size, percentile)
        return Figure(_core.plot_sweep(self._native, style))

    def _report_items(self) -> list[Any]:
        blocks = [self.blocks._table] if self.blocks else []
        estimates = self.estimates._report_items() if self.estimates else []
        return [*self._native.remarks.notes, *super()._report_items(), *blocks, *estimates]


def edit_maker(edit: str | Callable[..., Edits], options: dict[str, Any]) -> Callable[[str], Edits]:
    if callable(edit):
        return functools.partial(edit, **options)
    if edit == "patch" and options.get("source") in (None, "mean"):
        options = options | {"source": "mean"}
    elif isinstance(options.get("source"), str | os.PathLike):
        options = options | {"source": load(options["source"])}
    if edit == "ablate":
        return functools.partial(functools.partial(Scale, vo=0), **options)
    if edit == "freeze":
        defaults: dict[str, Any] = {} if options.get("source") else {"source_step": 0}
        return functools.partial(Freeze, **defaults | options)
    if edit == "patch":
        return functools.partial(Patch, **options)
    if edit != "transfer":
        raise Error(
            f"edit={edit!r} is not ablate, patch, freeze, transfer, or a function of the heads"
        )
    if options.get("source") is None:
        raise Error("a transfer needs source=, a run that kept q, k and v of the controls too")
    return functools.partial(Transfer, **options)


def _stream_in(groups: Iterable[Targets]) -> str | None:
    """That of an attribution's rows."""
    rows = [row for group in groups if isinstance(group, list) for row in group]
    estimates = [row for row in rows if isinstance(row, dict) and "effect" in row]
    targets_text("groups", estimates)  # Fails if they are of several streams.
    return ranked_stream(estimates)


def _notes_on_own_edit(make_edit: Callable[[str], Edits], stream: _core.Stream) -> list[str]:
    """A function of the user's is given the heads as text, which has no stream."""
    if stream in (_core.Stream.video_self, _core.Stream.self):
        return []
    if any(edit.stream != "sa" or edit.tokens for edit in native_edits(make_edit("0:0"))):
        return []
    return [
        f"the heads are those of {stream.name}, but the function given as edit= changes the "
        f"video's self-attention; give its edits stream='{stream.name}'"
    ]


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
    output_axes: str | None = None,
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
    segments: Segments | None = None,
    quiet: bool = False,
    screen: int | None = None,
    **edit_options: Any,
) -> SweepRanking:
    """Finds the heads that matter: edits each in turn, and ranks them by the change in the output.

    Each trial generates again with one head or group edited, and is compared with the plain output
    of the same seed. Other heads of the same blocks are tried as controls.

    Args:
        model: Whatever `steer` takes.
        generate: Takes a seed, runs the model, and returns the video or its latent.
        targets, groups: Heads to try one by one, or else sets of heads to try together.
        edit: "ablate" (switches the heads off), "patch" (their mean output, or a `source`'s),
            "freeze", "transfer", or a function from targets to edits.
        stream: Whose heads these are. Default: that of an attribution's rows, or else the video's
            self-attention.
        seeds: Each trial runs once for each.
        score: The change to rank by: "overall", "motion", "inside" or "outside" the `zone`; or a
            function of the plain and the edited output.
        output_axes: The order of the output's batch, frames, channels, height and width, such as
            "bcfhw" or "fchw". It is asked for if the shape has two readings.
        zone, threshold, invert, frame_size: As in `hs.zone`. They do not limit the edit.
        controls, control_seed: How many groups of as many heads from the same blocks each
            candidate is set against, and which.
        replay: Runs only these steps again, such as "0,2", and scores their predictions.
        steps_per_seed: Each seed replays only so many of those steps: with 1, the first seed
            replays the first step, the second seed the second, and so on.
        best_blocks: Tries whole blocks first, and then the heads of only this many.
        journal: A file that keeps each finished trial, so that a second call resumes.
        shard: Under torchrun, the processes share the trials. False if they share one model.
        grid, extra, segments: The token layout as in `capture`, if the model's is not known.
        quiet: Shows no progress.
        screen: Estimates all the targets with `attribute`, and ablates only so many of the best.
        **edit_options: Go to the edit or your own `edit` function, such as `steps` and `source`.

    Example:
        >>> def generate(seed):
        ...     generator = torch.Generator().manual_seed(seed)
        ...     return pipeline(prompt="a fox", generator=generator, output_type="latent")
        >>> print(hs.sweep(pipeline, generate, "24:all", score="motion", journal="fox.jsonl"))
    """
    try:
        from .._steer.steerer import notes_on_stages
        from ..hosts import host_for
        from .peers import Peers
        from .subjects import Generations, Replays
        from .trials import Experiment, ProgressLine
    except ModuleNotFoundError as error:
        raise Error(f"sweep needs PyTorch: {error}") from error

    check_experiment(generate, seeds, score, zone)
    if groups is not None and (isinstance(groups, str) or not (groups := list(groups))):
        raise Error("groups must be a list of targets, such as ['24:0-3', '25:8 | 26:8']")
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
    stream = stream or _stream_in(groups or [targets])
    warn_of({note for one in groups or [targets] for note in notes_on_stream(one, stream or "sa")})
    host = host_for(model)
    warn_of(notes_on_stages(host))
    options.block_lists = host.block_lists
    streams = _core.parse_streams(stream or "sa", list(host.streams))
    if len(streams) != 1:
        raise Error(f"stream={stream!r} names {len(streams)} streams; a sweep takes one")
    estimates = None
    if screen is not None:
        from .screen import screen_heads

        others = {"edit": edit != "ablate", "groups": groups, "best_blocks": best_blocks}
        if unfit := [*edit_options, *(name for name, given in others.items() if given)]:
            raise Error(f"screen= estimates whole ablations of single heads; leave out {unfit[0]}=")
        if callable(score) and replay is not None and host.family is not None:
            raise Error("with screen= and replay=, this model takes only a named score")
        shared: dict[str, Any] = {
            "zone": zone if needs_zone(score) else None,
            "threshold": threshold,
            "invert": invert,
            "frame_size": frame_size,
        }
        shared |= {
            "stream": streams[0].name,
            "replay": replay,
            "output_axes": output_axes,
            "quiet": quiet,
        }
        shared |= {"shard": shard, "grid": grid, "extra": extra, "segments": segments}
        estimates = screen_heads(model, generate, screen, score, options, shared)
    if stream is not None and not callable(edit):
        edit_options["stream"] = stream
    make_edit = edit_maker(edit, edit_options)
    if callable(edit):
        warn_of(_notes_on_own_edit(make_edit, streams[0]))

    arguments = (host, generate, streams[0], GivenLayout.of(grid, extra, segments))
    subject = Generations(*arguments)
    if replay is not None:
        steps = _core.IndexList(index_text("replay", replay), "replay step")
        subject = Replays(steps, steps_per_seed, *arguments)
    peers = Peers(shard)
    experiment = Experiment(
        subject,
        make_edit,
        Scoring(
            None if zone is None else zone_mask_of(zone, threshold, invert, True, frame_size),
            score if callable(score) else None,
            names_text("output_axes", output_axes or ""),
        ),
        peers,
        None if quiet or peers.rank > 0 else ProgressLine(),
    )
    result = experiment.run(options, subject.describe())
    result.remarks.stream = streams[0]
    if estimates is not None:
        _core.add_estimates(estimates._native, result)
    warn_of([*result.remarks.notes, *subject.cautions(options.seeds)])
    return SweepRanking(result, estimates)
