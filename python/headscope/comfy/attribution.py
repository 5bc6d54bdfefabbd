"""The node that estimates every head's effect from gradients."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

from torch import Tensor

from .. import _core
from .._analysis.notes import warn_of
from .._attribution import AttributionRanking
from .._attribution.gates import Gates
from .._attribution.job import PROGRESS_WORDING, Job
from .._attribution.objective import Objective
from .._base.options import fill
from .._base.segments import GivenLayout
from .._sweep.peers import Peers
from .._sweep.trials import ProgressLine
from ._comfyui import module, path_to_write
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
from ._inputs import MOST_HEADS, STREAMS, Model, image_of, in_any_model
from ._model import idle_host
from ._nodes import choice, node, text, whole
from ._patch import patched, without_captures


@contextlib.contextmanager
def _as_in_training() -> Iterator[None]:
    """ComfyUI then leaves out its fused kernels, which have no gradients."""
    management = module("comfy.model_management")
    before = getattr(management, "in_training", False)
    management.in_training = True
    try:
        yield
    finally:
        management.in_training = before


@node(
    "HeadscopeAttribute",
    "Attribute Heads",
    {"heatmap": "IMAGE", "table": "STRING", "best_targets": "STRING"},
)
def attribute_heads(
    model: Model,
    positive: Positive,
    negative: Negative,
    sampler: Sampler,
    sigmas: Sigmas,
    latent: Latent,
    cfg: Cfg,
    stream: Annotated[str, choice(STREAMS, "Whose heads are ranked.")],
    score: Score,
    first_seed: FirstSeed,
    seeds: Annotated[int, whole(3, 1, 64, "How many videos are sampled.")],
    top_k: Annotated[int, whole(20, 1, MOST_HEADS, "How many heads best_targets lists.")],
    *,
    steps: Annotated[
        str, text("all", "The steps that are scored, such as 0,4,8. Fewer are faster.")
    ],
    probes: Annotated[int, whole(4, 1, 64, "The backward passes of each step.")],
    zone: ScoredZone,
    journal: Annotated[str, text("", "A file that keeps finished seeds, to resume from.")],
) -> tuple[Tensor, str, str]:
    """Estimates from gradients what every head does. Link best_targets to Sweep Heads for proof."""
    sample = sampling_of(positive, negative, sampler, sigmas, latent, cfg)

    def generate(gates: Gates, seed: int) -> Any:
        return sample(patched(without_captures(model), wrapper=lambda _: gates), seed)

    job = Job(
        idle_host(model),
        generate,
        in_any_model(stream),
        _core.IndexList(steps.strip() or "all", "step"),
        Objective(score, scoring_of(score, zone, ""), probes),
        GivenLayout(),
        Peers(shard=False),
        showing_progress(ProgressLine(PROGRESS_WORDING)),
    )
    options = fill(
        _core.AttributionOptions(),
        seeds=list(range(first_seed, first_seed + seeds)),
        journal=path_to_write(journal, ".jsonl") if journal.strip() else None,
    )
    with _as_in_training():
        result = job.run(options)
    warn_of([*result.remarks.notes, *job.notes])
    ranking = AttributionRanking(result)
    return image_of(ranking.plot()), str(ranking), ranking[:top_k].targets().rstrip()
