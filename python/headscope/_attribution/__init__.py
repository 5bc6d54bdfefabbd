"""Estimates from gradients what every head does."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _core
from .._analysis.notes import warn_of
from .._analysis.rankings import Ranking
from .._base.options import (
    Grid,
    Indices,
    Names,
    PathLike,
    Targets,
    fill,
    index_text,
    names_text,
    notes_on_stream,
    path_of,
    targets_text,
    whole_number,
)
from .._base.segments import GivenLayout, Segments
from .._core import Error
from .._figures.figure import Figure
from .._figures.style import style_of
from .._images.clips import Mask, zone_mask_of
from .._sweep.outcomes import Scoring, check_experiment


class AttributionRanking(Ranking):
    """What `attribute` returns: a `Ranking` of heads, the largest effect first whatever its sign.

    A row has its `stream`, `effect`, its `spread` over the seeds, `by_seed`, and `by_step`, a dict.

    Example:
        >>> best = hs.attribute(model, generate, seeds=[0], quiet=True)[0]
        >>> best["block"], best["head"], best["effect"]
    """

    def __init__(self, native: _core.AttributionResult) -> None:
        super().__init__(native.table(), native.remarks)
        self._native = native
        steps = native.steps
        for row, own in zip(self, native.rows, strict=True):
            row["stream"] = own.stream.name
            row |= {"by_seed": own.by_seed, "by_step": dict(zip(steps, own.by_step, strict=True))}

    def part(self, stream: str | None = None, *, step: int | None = None) -> "AttributionRanking":
        """Ranks the heads of one stream, or by their effect at one step.

        Args:
            stream: Default: the first.
            step: Default: all together.

        Example:
            >>> ranking = hs.attribute(model, generate, seeds=[0], quiet=True)
            >>> at_first = ranking.part(step=0)[:3]
        """
        chosen = None if step is None else whole_number("step", step)
        return AttributionRanking(self._native.part(stream, chosen))

    def plot(
        self,
        *,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
        percentile: float | None = None,
    ) -> Figure:
        """Draws every head's effect as a heatmap. `part` chooses among several streams.

        Example:
            >>> hs.attribute(model, generate, seeds=[0], quiet=True).plot().save("effects.png")
        """
        style = style_of(title, colormap, cell_size, percentile)
        return Figure(_core.plot_attribution(self._native, style))

    def _report_items(self) -> list[Any]:
        heatmaps = [self.part(stream.name).plot() for stream in self._native.streams()]
        return [*self._native.remarks.notes, *heatmaps, self._table]


def attribute(
    model: object,
    generate: Callable[[int], Any],
    targets: Targets = "all",
    *,
    stream: Names = "sa",
    seeds: Iterable[int] = (0, 1, 2),
    score: str | Callable[[Any], Any] = "overall",
    probes: int = 4,
    output_axes: str | None = None,
    zone: Mask | None = None,
    threshold: float = 0.5,
    invert: bool = False,
    frame_size: Sequence[int] | None = None,
    replay: Indices | None = None,
    journal: PathLike | None = None,
    shard: bool = True,
    grid: Grid | None = None,
    extra: Sequence[int] = (0, 0),
    segments: Segments | None = None,
    quiet: bool = False,
) -> AttributionRanking:
    """Estimates what switching off each head would change, for the price of a few generations.

    It takes the gradient of a gate on every head's output. That is a screen: `sweep` confirms its
    best heads, and `sweep(screen=20)` does both.

    Args:
        model, generate: As for `sweep`.
        targets: The heads to list. More cost nothing.
        stream: One or several, or "all".
        seeds: The effect is the mean over them.
        score: One of the sweep's named changes. Or a function that takes the output and returns a
            tensor of one value; the effect is then the change in that, with its sign.
        probes: How many backward passes estimate a named change.
        output_axes, zone, threshold, invert, frame_size: As for `sweep`.
        replay: Scores the predictions of these steps, each on its own, which needs little memory.
            Default: the whole generation if `generate` leaves gradients on, and otherwise "all".
        journal, shard, grid, extra, segments, quiet: As for `sweep`. Seeds are shared and resumed.

    Example:
        >>> ranking = hs.attribute(pipeline, generate, "24:all", score="motion", seeds=[0])
        >>> best = ranking[:20]
    """
    try:
        from .._hooks.dispatcher import attending
        from .._steer.steerer import notes_on_stages
        from .._sweep.peers import Peers
        from .._sweep.trials import ProgressLine
        from ..hosts import host_for
        from .gates import Gates
        from .job import PROGRESS_WORDING, Job
        from .objective import Objective
    except ModuleNotFoundError as error:
        raise Error(f"attribute needs PyTorch: {error}") from error

    check_experiment(generate, seeds, score, zone)
    if whole_number("probes", probes) < 1:
        raise Error(f"probes={probes} is too few; give at least 1")
    options = fill(
        _core.AttributionOptions(),
        targets=targets_text("targets", targets),
        seeds=list(seeds),
        journal=None if journal is None else path_of("journal", journal),
    )
    host = host_for(model)
    warn_of([*notes_on_stream(targets, stream), *notes_on_stages(host)])

    def generate_gated(gates: Gates, seed: int) -> Any:
        with attending(host, gates):
            return generate(seed)

    mask = None if zone is None else zone_mask_of(zone, threshold, invert, True, frame_size)
    scoring = Scoring(mask, axes=names_text("output_axes", output_axes or ""))
    peers = Peers(shard)
    job = Job(
        host,
        generate_gated,
        names_text("stream", stream),
        None if replay is None else _core.IndexList(index_text("replay", replay), "replay step"),
        Objective(score, scoring, probes),
        GivenLayout.of(grid, extra, segments),
        peers,
        None if quiet or peers.rank > 0 else ProgressLine(PROGRESS_WORDING),
    )
    result = job.run(options)
    warn_of([*result.remarks.notes, *job.notes])
    return AttributionRanking(result)
