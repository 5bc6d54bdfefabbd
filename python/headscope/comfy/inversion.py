"""Rectified-flow inversion, by the controlled ODEs of Rout et al. (arXiv:2410.10792).

With v the model's velocity, and u that of the straight line to a target, x moves by
d sigma * (v + eta * (u - v)). The target is seeded noise going up, and the source going down.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from .._core import Error
from ._comfyui import module
from ._inputs import Model
from ._nodes import Input, choice, node, number, socket, whole

_SOURCE = "headscope_inverted_from"
_TRENDS = "constant linear_decrease linear_increase"
_TREND_HELP = "How eta changes over the steps."
_SCHEDULERS = (
    "simple sgm_uniform karras exponential ddim_uniform beta normal linear_quadratic kl_optimal"
)


def _schedulers() -> list[str]:
    samplers = sys.modules.get("comfy.samplers")
    return list(samplers.KSampler.SCHEDULERS) if samplers else _SCHEDULERS.split()


Latent = dict[str, Any]
Positive = Annotated[Any, socket("CONDITIONING", "The prompt.")]
Negative = Annotated[Any, socket("CONDITIONING", "The negative prompt.")]
Steps = Annotated[int, whole(30, 1, 200, "More steps invert more closely.")]
StartStep = Annotated[int, whole(0, 0, 200, "The first step that eta acts on.")]
Scheduler = Annotated[
    str, Input(_schedulers, {"default": "simple", "tooltip": "Use the same one both ways."})
]
Seed = Annotated[int, whole(0, 0, 2**64 - 1, "Of the noise that inversion is drawn towards.")]


def _etas(eta: float, trend: str, start: int, end: int, steps: int) -> list[float]:
    rising = [step / max(steps - 1, 1) for step in range(steps)]
    falling = [1 - share for share in rising]
    shares = {"constant": [1.0] * steps, "linear_increase": rising, "linear_decrease": falling}
    return [eta * share * (start <= step < end) for step, share in enumerate(shares[trend])]


@dataclass(frozen=True)
class _ControlledFlow:
    """A ComfyUI sampler. It takes the latent as it is, and its target in the place of noise."""

    etas: list[float]
    inverts: bool

    def sample(
        self,
        guider: Any,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Callable[..., None] | None,
        noise: Tensor,
        latent_image: Tensor,
        denoise_mask: Tensor | None = None,
        disable_pbar: bool = False,
    ) -> Tensor:
        target = noise if self.inverts else guider.inner_model.process_latent_in(noise)
        x = latent_image
        for i, eta in enumerate(self.etas):
            # At sigma 0 the model predicts its input, which tells no velocity.
            asked = sigmas[i] if sigmas[i] > 0 else sigmas[i + 1]
            denoised = guider(x, asked.expand(len(x)), **extra_args)
            velocity = (x - denoised) / asked
            if eta > 0:
                straight = (target - x) / (float(self.inverts) - sigmas[i])
                velocity = velocity + eta * (straight - velocity)
            x = x + (sigmas[i + 1] - sigmas[i]) * velocity
            if denoise_mask is not None:
                x = torch.lerp(latent_image, x, denoise_mask.clamp(0, 1))
            if callback is not None:
                callback(i, denoised, x, len(self.etas))
        return x


def _flow(
    flow: Callable[[int], _ControlledFlow],
    model: Any,
    latent: Latent,
    target: Any,
    prompts: tuple[Any, Any],
    schedule: tuple[str, int],
    cfg: float,
    seed: int,
) -> Latent:
    sigmas = module("comfy.samplers").calculate_sigmas(
        model.get_model_object("model_sampling"), *schedule
    )
    if sigmas.max() > 1 + 1e-4:
        raise Error("rectified-flow inversion needs a flow model, such as LTX-2")
    sampler = flow(len(sigmas) - 1)
    samples = module("comfy.sample").sample_custom(
        model,
        target,
        cfg,
        sampler,
        sigmas.flip(0) if sampler.inverts else sigmas,
        *prompts,
        latent["samples"],
        noise_mask=latent.get("noise_mask"),
        callback=module("latent_preview").prepare_callback(model, len(sigmas) - 1),
        seed=seed,
    )
    return {name: value for name, value in latent.items() if name != _SOURCE} | {"samples": samples}


@node(
    "LTXRFForwardSampler",
    "RF-Inv Forward (x0→xT)",
    dict.fromkeys(("inverted_latents", "source_latents"), "LATENT"),
)
def forward(
    model: Model,
    latents: Annotated[Latent, socket("LATENT", "The video to invert, with or without audio.")],
    positive: Positive,
    negative: Negative,
    steps: Steps,
    cfg: Annotated[float, number(1, 0, 10, "1 inverts most closely.", step=0.1)],
    eta: Annotated[
        float, number(0.8, 0, 1.5, "0 is the model's own inverse, and 1 is plain noise.", step=0.01)
    ],
    eta_trend: Annotated[str, choice(_TRENDS, _TREND_HELP)],
    start_step: StartStep,
    end_step: Annotated[int, whole(30, 0, 200, "eta stops before this step.")],
    scheduler: Scheduler,
    seed: Seed,
) -> tuple[Latent, Latent]:
    """Runs the flow backwards, from a video to noise that leads back to it."""
    noise = module("comfy.sample").prepare_noise(latents["samples"], seed)

    def flow(count: int) -> _ControlledFlow:
        return _ControlledFlow(_etas(eta, eta_trend, start_step, end_step, count), inverts=True)

    inverted = _flow(
        flow, model, latents, noise, (positive, negative), (scheduler, steps), cfg, seed
    )
    return inverted | {_SOURCE: latents["samples"]}, latents


def _shapes(samples: Any) -> list[tuple[int, ...]]:
    return [tuple(part.shape) for part in (samples.unbind() if samples.is_nested else [samples])]


@node("LTXRFReverseSampler", "RF-Inv Reverse (xT→x0)", {"samples": "LATENT"})
def reverse(
    model: Model,
    latents: Annotated[Latent, socket("LATENT", "The noise to start from: inverted_latents.")],
    positive: Positive,
    negative: Negative,
    steps: Steps,
    cfg: Annotated[float, number(3.5, 0, 10, "The guidance scale.", step=0.1)],
    scheduler: Scheduler,
    seed: Seed,
    *,
    inverted_latents: Annotated[
        Latent | None,
        socket(
            "LATENT", "Either output of RF-Inv Forward. The result is drawn towards its source."
        ),
    ],
    eta: Annotated[
        float, number(0.4, 0, 1.5, "0 follows the prompt alone, and 1 gives the source.", step=0.01)
    ],
    eta_trend: Annotated[str, choice(_TRENDS, _TREND_HELP, "linear_decrease")],
    start_step: StartStep,
    end_step: Annotated[int, whole(15, 0, 200, "eta stops before this step.")],
) -> Latent:
    """Samples from inverted noise, held as close to the source video as eta says."""
    guide = inverted_latents or latents
    source = guide.get(_SOURCE, guide["samples"])
    if _shapes(source) != _shapes(latents["samples"]):
        raise Error(
            f"inverted_latents is {_shapes(source)}, and latents {_shapes(latents['samples'])}"
        )
    strength = 0 if inverted_latents is None else eta

    def flow(count: int) -> _ControlledFlow:
        return _ControlledFlow(
            _etas(strength, eta_trend, start_step, end_step, count), inverts=False
        )

    return _flow(flow, model, latents, source, (positive, negative), (scheduler, steps), cfg, seed)
