"""What the nodes that sample by themselves share: Sweep Heads and Attribute Heads."""

from collections.abc import Callable
from typing import Annotated, Any

from torch import Tensor

from .._core import Error
from .._images.clips import zone_mask_of
from .._sweep.outcomes import Scoring, needs_zone
from .._sweep.trials import OnProgress
from ._comfyui import module
from ._inputs import masks_in
from ._nodes import choice, number, socket, whole

Positive = Annotated[Any, socket("CONDITIONING", "The prompt.")]
Negative = Annotated[Any, socket("CONDITIONING", "The negative prompt.")]
Sampler = Annotated[Any, socket("SAMPLER", "From KSamplerSelect.")]
Sigmas = Annotated[Tensor, socket("SIGMAS", "From a scheduler. Fewer steps are faster.")]
Latent = Annotated[dict[str, Any], socket("LATENT", "The latent to denoise.")]
Cfg = Annotated[float, number(3, 0, 100, "The guidance scale.", step=0.1)]
Score = Annotated[str, choice("overall motion inside outside", "Which change ranks them.")]
FirstSeed = Annotated[int, whole(0, 0, 2**62, "The others follow it.")]
ScoredZone = Annotated[Tensor | None, socket("MASK", "For the scores inside and outside.")]


def scoring_of(score: str, zone: Tensor | None, axes: str) -> Scoring:
    if needs_zone(score) and zone is None:
        raise Error(f"the score {score} needs a zone")
    mask = None if zone is None else zone_mask_of(masks_in(zone), 0.5, False, True, None)
    return Scoring(mask, axes=axes)


def sampling_of(
    positive: Any, negative: Any, sampler: Any, sigmas: Tensor, latent: dict[str, Any], cfg: float
) -> Callable[[Any, int], Any]:
    """A function of a model and a seed."""

    def sample(model: Any, seed: int) -> Any:
        sampling = module("comfy.sample")
        noise = sampling.prepare_noise(latent["samples"], seed)
        arguments = model, noise, cfg, sampler, sigmas, positive, negative, latent["samples"]
        return sampling.sample_custom(*arguments, noise_mask=latent.get("noise_mask"), seed=seed)

    return sample


def showing_progress(line: OnProgress) -> OnProgress:
    """In the console, and on the node."""
    bar = module("comfy.utils").ProgressBar(100)

    def show(done: int, total: int) -> None:
        module("comfy.model_management").throw_exception_if_processing_interrupted()
        bar.update_absolute(100 * done // max(total, 1))
        line(done, total)

    return show
