"""The node that sweeps a list of heads."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

from torch import Tensor

from .. import _core
from .._choice import warn_of
from .._clips import zone_mask_of
from .._core import Error
from .._edits import Edits, native_edits, wrap_edit
from .._options import fill
from .._sweep import SweepRanking, edit_maker
from .._sweep.outcomes import Outcome, Output, Scoring
from .._sweep.peers import Peers
from .._sweep.trials import Experiment, ProgressLine
from ._comfyui import module, path_to_write
from ._inputs import TARGETS_HELP, AttnType, Model, NodeId, Store, image_of
from ._nodes import choice, node, number, socket, switch, text, whole
from ._patch import model_size, patched, without_captures
from ._stores import STORES, source_version


@dataclasses.dataclass
class _Samplings:
    model: Any
    sample: Callable[[Any, int], Any]
    steps: int

    def head_counts(self) -> dict[int, int]:
        blocks, heads = model_size(self.model)
        return dict.fromkeys(range(blocks), heads)

    def plain(self, seed: int) -> Outcome:
        return self.edited(seed, [])

    def edited(self, seed: int, edits: Edits) -> Outcome:
        listed = [wrap_edit(native) for native in native_edits(edits)]
        samples = self.sample(patched(self.model, edits=lambda _: listed), seed)
        video = samples.unbind()[0] if samples.is_nested else samples
        frames, rows, columns = video.shape[2:]
        return Outcome([Output(video, _core.TokenLayout(frames, rows, columns, 0, 0))], self.steps)


@node(
    "HeadscopeSweep",
    "Sweep Heads",
    {"heatmap": "IMAGE", "table": "STRING", "best_targets": "STRING"},
    version=source_version("store_handle"),
)
def sweep_heads(
    model: Model,
    positive: Annotated[Any, socket("CONDITIONING", "The prompt.")],
    negative: Annotated[Any, socket("CONDITIONING", "The negative prompt.")],
    sampler: Annotated[Any, socket("SAMPLER", "From KSamplerSelect.")],
    sigmas: Annotated[Tensor, socket("SIGMAS", "From a scheduler. Fewer steps sweep faster.")],
    latent: Annotated[dict[str, Any], socket("LATENT", "The latent to denoise.")],
    cfg: Annotated[float, number(3, 0, 100, "The guidance scale.", step=0.1)],
    targets: Annotated[str, text("24:8,12", f"The candidates. {TARGETS_HELP}", multiline=True)],
    attn_type: AttnType,
    edit: Annotated[str, choice("ablate freeze transfer", "What is done to each in turn.")],
    score: Annotated[str, choice("overall motion inside outside", "Which change ranks them.")],
    first_seed: Annotated[int, whole(0, 0, 2**62, "The others follow it.")],
    seeds: Annotated[int, whole(3, 1, 64, "Every head and its control is sampled this often.")],
    top_k: Annotated[int, whole(4, 1, 1536, "How many heads best_targets lists.")],
    *,
    together: Annotated[bool, switch(False, "Edit all the candidates at once, as one group.")],
    zone: Annotated[Tensor | None, socket("MASK", "For the scores inside and outside.")],
    source_step: Annotated[int, whole(0, 0, 255, "The step that a freeze holds.")],
    store_handle: Store,
    journal: Annotated[str, text("", "A file that keeps finished trials, to resume from.")],
    node_id: NodeId,
) -> tuple[Tensor, str, str]:
    """Samples with each candidate edited in turn, and ranks them against control heads."""
    if score in ("inside", "outside") and zone is None:
        raise Error(f"the score {score} needs a zone")
    options = fill(
        _core.SweepOptions(),
        targets=None if together else targets,
        groups=[targets] if together else None,
        seeds=list(range(first_seed, first_seed + seeds)),
        score=score,
        journal=path_to_write(journal, ".jsonl") if journal.strip() else None,
    )
    edit_options: dict[str, Any] = {"stream": attn_type}
    if edit == "freeze":
        edit_options["source_step"] = source_step
    if edit == "transfer":
        edit_options["source"] = STORES.get(STORES.source(store_handle)).run()

    def sample(edited: Any, seed: int) -> Any:
        sampling = module("comfy.sample")
        noise = sampling.prepare_noise(latent["samples"], seed)
        return sampling.sample_custom(
            edited,
            noise,
            cfg,
            sampler,
            sigmas,
            positive,
            negative,
            latent["samples"],
            noise_mask=latent.get("noise_mask"),
            seed=seed,
        )

    bar, line = module("comfy.utils").ProgressBar(100), ProgressLine()

    def show_progress(done: int, total: int) -> None:
        module("comfy.model_management").throw_exception_if_processing_interrupted()
        bar.update_absolute(100 * done // max(total, 1))
        line(done, total)

    masks = None if zone is None else list(zone.reshape(-1, *zone.shape[-2:]))
    experiment = Experiment(
        _Samplings(without_captures(model), sample, len(sigmas) - 1),
        edit_maker(edit, edit_options),
        Scoring(None if masks is None else zone_mask_of(masks, 0.5, False, True, None)),
        Peers(shard=False),
        show_progress,
    )
    result = experiment.run(options, [])
    warn_of(result.remarks.notes)
    ranking = SweepRanking(result)
    return image_of(ranking.plot()), str(ranking), ranking[:top_k].targets().rstrip()
