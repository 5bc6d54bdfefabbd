"""The node that sweeps a list of heads."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

from torch import Tensor

from .. import _core
from .._analysis.notes import warn_of
from .._base.options import fill
from .._base.segments import GivenLayout
from .._core import Error
from .._families.layout import comfy_grid
from .._steer.recipes import Edits, flat_edits
from .._sweep import SweepRanking, edit_maker
from .._sweep.forward_log import ForwardLog
from .._sweep.outcomes import Outcome, Output
from .._sweep.peers import Peers
from .._sweep.trials import Experiment, MakeEdit, ProgressLine
from ._comfyui import path_to_write
from ._experiments import (
    Cfg,
    FirstSeed,
    Latent,
    Negative,
    Positive,
    Sampler,
    Score,
    ScoredZone,
    Sigmas,
    sampling_of,
    scoring_of,
    showing_progress,
)
from ._inputs import MOST_HEADS, TARGETS_HELP, AttnType, Model, NodeId, Store, image_of
from ._model import head_counts, idle_host, transformer_of
from ._nodes import choice, node, switch, text, whole
from ._patch import check_edits, patched, without_captures
from ._stores import source_version
from .steer import source_of


@dataclasses.dataclass
class _Samplings:
    model: Any
    sample: Callable[[Any, int], Any]
    steps: int

    def head_counts(self) -> dict[int, int]:
        return head_counts(self.model)

    def plain(self, seed: int) -> Outcome:
        return self.edited(seed, [])

    def edited(self, seed: int, edits: Edits) -> Outcome:
        listed = list(flat_edits(edits))
        log = ForwardLog(None, GivenLayout())
        model = patched(self.model, edits=lambda _: listed, wrapper=lambda _: log)
        samples = self.sample(model, seed)
        video = samples.unbind()[0] if samples.is_nested else samples
        # A forward's own grid may be that of a context window, or lack the guides.
        grid = _core.TokenLayout(*comfy_grid(transformer_of(model), video.shape), 0, 0)
        if log.grid is not None:
            grid.compression = log.grid.compression
        return Outcome([Output(video if video.ndim == 5 else video[:, :, None], grid)], self.steps)


def _check_trials(samplings: _Samplings, options: _core.SweepOptions, make_edit: MakeEdit) -> None:
    """Before any sampling, since a source must hold the controls as well as the candidates."""
    trials = _core.Sweep(options, samplings.head_counts()).pending()
    heads = dict.fromkeys(trial.heads for trial in trials if trial.heads)
    try:
        check_edits(samplings.model, make_edit(" | ".join(heads)))
    except Error as error:
        raise Error(f"for the candidates and their controls, {error}") from None


@node(
    "HeadscopeSweep",
    "Sweep Heads",
    {"heatmap": "IMAGE", "table": "STRING", "best_targets": "STRING"},
    version=source_version("store_handle"),
)
def sweep_heads(
    model: Model,
    positive: Positive,
    negative: Negative,
    sampler: Sampler,
    sigmas: Sigmas,
    latent: Latent,
    cfg: Cfg,
    targets: Annotated[str, text("24:8,12", f"The candidates. {TARGETS_HELP}", multiline=True)],
    attn_type: AttnType,
    edit: Annotated[
        str,
        choice(
            "ablate freeze transfer mean patch",
            "What is done to each in turn. mean and patch are as in Patch Heads.",
        ),
    ],
    score: Score,
    first_seed: FirstSeed,
    seeds: Annotated[int, whole(3, 1, 64, "Every head and its control is sampled this often.")],
    top_k: Annotated[int, whole(4, 1, MOST_HEADS, "How many heads best_targets lists.")],
    *,
    together: Annotated[bool, switch(False, "Edit all the candidates at once, as one group.")],
    zone: ScoredZone,
    source_step: Annotated[int, whole(0, 0, 255, "The step that a freeze holds.")],
    store_handle: Store,
    journal: Annotated[str, text("", "A file that keeps finished trials, to resume from.")],
    node_id: NodeId,
) -> tuple[Tensor, str, str]:
    """Samples with each candidate edited in turn, and ranks them against control heads."""
    scoring = scoring_of(score, zone, "bcfhw")
    options = fill(
        _core.SweepOptions(),
        targets=None if together else targets,
        groups=[targets] if together else None,
        seeds=list(range(first_seed, first_seed + seeds)),
        score=score,
        block_lists=idle_host(model).block_lists,
    )
    edit_options: dict[str, Any] = {"stream": attn_type}
    if edit == "freeze":
        if source_step >= len(sigmas) - 2:
            raise Error(
                f"source_step={source_step} leaves no step to freeze; the last is {len(sigmas) - 2}"
            )
        edit_options["source_step"] = source_step
    if edit in ("transfer", "patch"):
        edit_options["source"] = source_of(store_handle).run()

    sample = sampling_of(positive, negative, sampler, sigmas, latent, cfg)
    samplings = _Samplings(without_captures(model), sample, len(sigmas) - 1)
    make_edit = edit_maker("patch" if edit == "mean" else edit, edit_options)
    _check_trials(samplings, options, make_edit)
    options.journal = path_to_write(journal, ".jsonl") if journal.strip() else None
    progress = showing_progress(ProgressLine())
    experiment = Experiment(samplings, make_edit, scoring, Peers(shard=False), progress)
    result = experiment.run(options, [])
    warn_of(result.remarks.notes)
    ranking = SweepRanking(result)
    return image_of(ranking.plot()), str(ranking), ranking[:top_k].targets().rstrip()
