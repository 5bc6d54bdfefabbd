"""diffusers' LTX2VideoTransformer3DModel, alone or under any of its pipelines."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._base.call import KEEP_MASK_WARNING, looks_like_keep_mask
from .._base.options import fill
from .._core import Modality, Pass
from .._hooks.events import GuidanceFault
from .hooked import Visit
from .ltx2 import CROSS_MODAL_STREAMS, Ltx2Host, call_sizes, grid_from_positions, with_appended
from .sampler import has_twin_halves

_VIDEO, _AUDIO = "hidden_states", "audio_hidden_states"
_TEXTS = ("encoder_hidden_states", "audio_encoder_hidden_states")

_HARDEST_SOFT_WEIGHT = 0.999
"""diffusers gives this weight a bias of -10, and lower ones more: they all but vanish."""

_HARDENED_MASK = (
    "A soft attention mask acted as a hard one: diffusers turns a weight w into the bias "
    "(1 - w) * -10000, not ln w, so a weight of 0.5 acts as 0. Leave it out, and steer with "
    "hs.Reference."
)


def _guider_of(pipeline: Any, prefix: str) -> _core.Guider | None:
    names = {"cfg": "guidance_scale", "stg": "stg_scale", "modality": "modality_scale"}
    scales = {field: getattr(pipeline, f"_{prefix}{name}", None) for field, name in names.items()}
    return None if scales["cfg"] is None else fill(_core.Guider(), **scales)


class DiffusersLtx2Host(Ltx2Host):
    name = "diffusers"

    def __init__(self, outer: nn.Module, model: Any) -> None:
        super().__init__(outer, model, model)
        self._config = model.config

    def begin_forward(self, visit: Visit) -> None:
        arguments = visit.arguments()
        latents = [arguments[_VIDEO], arguments[_AUDIO]]
        self.sizes = call_sizes(latents, [arguments[name] for name in _TEXTS])
        isolated = CROSS_MODAL_STREAMS if arguments.get("isolate_modalities") else ()
        self.left_out = {site for site in self.sites.values() if site[0] in isolated}

        forward = self.sampler.begin_forward()
        audio = _core.TokenLayout(arguments[_AUDIO].shape[1], 1, 1, 0, 0)
        if (video := self._video_layout(arguments)) is not None:
            video.compression = _core.Compression(1, self._config.vae_scale_factors[0], 0, 32)
        forward.layouts = _core.Stage(video, audio)
        self._tell_time(forward, arguments)
        forward.passes = self._passes(arguments, forward.passes)
        forward.guiders = [_guider_of(self.sampler.pipeline, prefix) for prefix in ("", "audio_")]
        # With conditioning, `timestep` is per token and lower on the conditioned ones.
        timestep = arguments["timestep"] if arguments.get("sigma") is None else arguments["sigma"]
        forward.timestep = float(timestep.max())
        forward.sigma = float(timestep.max()) / self._config.timestep_scale_multiplier
        self.announce(forward, arguments[_VIDEO], self.sampler)
        self._note_faults(arguments)

    def _tell_time(self, forward: _core.Forward, arguments: dict[str, Any]) -> None:
        """A pipeline's own frame rate comes first, as it may give the model another."""
        config = self._config
        if forward.fps is None and isinstance(fps := arguments.get("fps", 24), int | float):
            forward.fps = float(fps)
        ticks_per_second = config.audio_sampling_rate / config.audio_hop_length
        forward.audio_timing = _core.AudioTiming(ticks_per_second, 1, config.audio_scale_factor, 1)

    def _video_layout(self, arguments: dict[str, Any]) -> _core.TokenLayout | None:
        sizes: list[Any] = [arguments.get(name) for name in ("num_frames", "height", "width")]
        patch = (self._config.patch_size_t, self._config.patch_size, self._config.patch_size)
        tokens = arguments[_VIDEO].shape[1]
        if all(size is not None for size in sizes):
            grid = [math.ceil(size / step) for size, step in zip(sizes, patch, strict=True)]
            return with_appended(grid, tokens)
        positions = arguments.get("video_coords")
        return None if positions is None else with_appended(grid_from_positions(positions), tokens)

    def _passes(self, arguments: dict[str, Any], named: list[Pass]) -> list[Pass]:
        if arguments.get("isolate_modalities"):
            return [Pass.isolated]
        if arguments.get("spatio_temporal_guidance_blocks"):
            if (keep := arguments.get("perturbation_mask")) is None:
                return [Pass.perturbed]
            return [named[0] if (row == 1).all() else Pass.perturbed for row in keep]
        if self.sampler.context == "uncond_stg":
            return [Pass.perturbed]
        return [Pass.uncond, Pass.cond] if self._is_guided_batch(arguments[_VIDEO]) else named

    def _is_guided_batch(self, latents: Tensor) -> bool:
        if self.sampler.pipeline is not None:
            return self.sampler.guides and self.sampler.context in ("cond_uncond", None)
        # The pipelines use this name without guidance too, and a loop copied from them may.
        return self.sampler.context == "cond_uncond" and has_twin_halves(latents)

    def obeys_stg(self, module: Any) -> bool:
        return "Perturbed" in type(module.processor).__name__

    def _note_faults(self, arguments: dict[str, Any]) -> None:
        asks_for_stg = bool(arguments.get("spatio_temporal_guidance_blocks"))
        if asks_for_stg and not self._config.perturbed_attn and not self.dispatcher.replaces_stg():
            self.dispatcher.tell(
                GuidanceFault(
                    "The model was built with perturbed_attn=False, so diffusers' own STG does "
                    "nothing. Build it with perturbed_attn=True, or steer with hs.STG."
                )
            )
        weights = arguments.get("video_self_attention_mask")
        if weights is None or not self.dispatcher.records:
            return
        if looks_like_keep_mask(weights):
            self.dispatcher.warn(KEEP_MASK_WARNING)
        # Each reference token's weight is in the row of the first generated token.
        elif torch.any((weights[:, :1] > 0) & (weights[:, :1] < _HARDEST_SOFT_WEIGHT)):
            self.dispatcher.tell(GuidanceFault(_HARDENED_MASK))

    def report_predictions(self, visit: Visit, output: Any) -> None:
        arguments = visit.arguments()
        video_timestep = arguments["timestep"]
        audio_timestep = arguments.get("audio_timestep")
        if audio_timestep is None:
            audio_timestep = video_timestep.max()
        multiplier = self._config.timestep_scale_multiplier
        self.report_denoised(
            Modality.video, arguments[_VIDEO], output[0], video_timestep / multiplier
        )
        self.report_denoised(
            Modality.audio, arguments[_AUDIO], output[1], audio_timestep / multiplier
        )
