"""diffusers' LTX2VideoTransformer3DModel, alone or under any of its pipelines."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._call import Call
from .._core import Error, Pass, Stream
from .base import Site
from .hooked import HookedHost, Visit

_VIDEO, _AUDIO = "hidden_states", "audio_hidden_states"

_ATTENTIONS = {
    # The module of a block, and the model's arguments that its queries and keys come from.
    Stream.video_self: ("attn1", _VIDEO, _VIDEO),
    Stream.video_text: ("attn2", _VIDEO, "encoder_hidden_states"),
    Stream.audio_self: ("audio_attn1", _AUDIO, _AUDIO),
    Stream.audio_text: ("audio_attn2", _AUDIO, "audio_encoder_hidden_states"),
    Stream.audio_to_video: ("audio_to_video_attn", _VIDEO, _AUDIO),
    Stream.video_to_audio: ("video_to_audio_attn", _AUDIO, _VIDEO),
}
_SELF_STREAMS = (Stream.video_self, Stream.audio_self)
_CROSS_MODAL_STREAMS = (Stream.audio_to_video, Stream.video_to_audio)


def is_ltx2_transformer(module: nn.Module) -> bool:
    return any(base.__name__ == "LTX2VideoTransformer3DModel" for base in type(module).__mro__)


def _rising_run(values: list[float]) -> int:
    return next((i for i in range(1, len(values)) if values[i] <= values[i - 1]), len(values))


def _grid_from_coords(coords: Tensor) -> tuple[int, int, int]:
    """From [batch, 3, tokens, 2] patch bounds. Appended tokens break the run of frames."""
    starts, tops, lefts = coords[0, :, :, 0].tolist()
    ends = coords[0, 0, :, 1].tolist()
    columns = _rising_run(lefts)
    rows = _rising_run(tops[::columns])
    frames, size = 1, rows * columns
    while (frames + 1) * size <= len(starts):
        if not math.isclose(starts[frames * size], ends[frames * size - 1], abs_tol=1e-4):
            break
        frames += 1
    return frames, rows, columns


def _skips_all(module: Any, arguments: dict[str, Any]) -> bool:
    """Whether STG replaces this attention for the whole batch, so that no call is made."""
    return _can_perturb(module) and bool(arguments.get("all_perturbed"))


def _can_perturb(module: Any) -> bool:
    return "Perturbed" in type(module.processor).__name__


class DiffusersLtx2Host(HookedHost):
    name = "diffusers"
    streams = tuple(_ATTENTIONS)

    def __init__(self, outer: nn.Module, model: Any, layout: _core.TokenLayout | None) -> None:
        self._sites: dict[nn.Module, Site] = {
            getattr(block, name): (stream, index)
            for index, block in enumerate(model.transformer_blocks)
            for stream, (name, _, _) in _ATTENTIONS.items()
        }
        super().__init__(outer, model, self._sites)
        self._config = model.config
        self._blocks = len(model.transformer_blocks)
        self._given_layout = layout
        self._sizes: dict[Stream, tuple[int, int, int]] = {}
        self._expected: set[Site] = set()

    def begin_forward(self, visit: Visit) -> None:
        arguments = visit.arguments()
        self._sizes = {
            stream: (*arguments[queries].shape[:2], arguments[keys].shape[1])
            for stream, (_, queries, keys) in _ATTENTIONS.items()
        }
        forward = self.sampler.begin_forward()
        audio = _core.TokenLayout(arguments[_AUDIO].shape[1], 1, 1, 0, 0)
        forward.layouts = _core.Stage(self._given_layout or self._video_layout(arguments), audio)
        forward.passes = self._passes(arguments, forward.passes)
        # With conditioning, `timestep` is per token and lower on the conditioned ones.
        timestep = arguments["timestep"] if arguments.get("sigma") is None else arguments["sigma"]
        forward.timestep = float(timestep.max())
        forward.sigma = float(timestep.max()) / self._config.timestep_scale_multiplier

        isolated = _CROSS_MODAL_STREAMS if arguments.get("isolate_modalities") else ()
        self._expected = {site for site in self._sites.values() if site[0] not in isolated}
        self.listener.begin_forward(forward)
        self.listener.outline(lambda: self._outline(arguments[_VIDEO]))

    def _video_layout(self, arguments: dict[str, Any]) -> _core.TokenLayout:
        sizes: list[Any] = [arguments.get(name) for name in ("num_frames", "height", "width")]
        patch = (self._config.patch_size_t, self._config.patch_size, self._config.patch_size)
        if all(size is not None for size in sizes):
            frames, rows, columns = (
                math.ceil(n / step) for n, step in zip(sizes, patch, strict=True)
            )
        elif arguments.get("video_coords") is not None:
            frames, rows, columns = _grid_from_coords(arguments["video_coords"])
        else:
            raise Error("the transformer got neither num_frames, height and width nor video_coords")
        appended = arguments[_VIDEO].shape[1] - frames * rows * columns
        return _core.TokenLayout(frames, rows, columns, 0, max(appended, 0))

    def _passes(self, arguments: dict[str, Any], named: list[Pass]) -> list[Pass]:
        if arguments.get("isolate_modalities"):
            return [Pass.isolated]
        if arguments.get("spatio_temporal_guidance_blocks"):
            if (keep := arguments.get("perturbation_mask")) is None:
                return [Pass.perturbed]
            return [named[0] if (row == 1).all() else Pass.perturbed for row in keep]
        return [Pass.uncond, Pass.cond] if self._is_guided_batch(arguments[_VIDEO]) else named

    def _is_guided_batch(self, latents: Tensor) -> bool:
        if self.sampler.pipeline is not None:
            return self.sampler.guides and self.sampler.context in ("cond_uncond", None)
        # The pipelines use this name without guidance too, and a loop copied from them may.
        halves = latents.tensor_split(2)
        return self.sampler.context == "cond_uncond" and torch.equal(*halves)

    def _outline(self, latents: Tensor) -> _core.StageOutline:
        device = latents.device.type
        lowered = device != "meta" and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if lowered else latents.dtype
        calls = []
        module: Any
        for module, (stream, block) in self._sites.items():
            batch, queries, keys = self._sizes[stream]
            q, k = (
                torch.empty(
                    batch, tokens, module.heads, module.head_dim, dtype=dtype, device="meta"
                )
                for tokens in (queries, keys)
            )
            calls.append(_core.CallShape(stream, block, [Call(q, k, k).native()]))
        later = {
            Pass.perturbed: "do_spatio_temporal_guidance",
            Pass.isolated: "do_modality_isolation_guidance",
        }
        passes = [
            name for name, flag in later.items() if getattr(self.sampler.pipeline, flag, False)
        ]
        return _core.StageOutline(self._blocks, calls, self.sampler.steps, passes)

    def is_attention(self, module: nn.Module) -> bool:
        return module in self._sites

    def may_be_sliced(self, visit: Visit) -> bool:
        return visit.module in self._sites and self._sites[visit.module][0] in _SELF_STREAMS

    def attention(self, visit: Visit, slices: Sequence[Call]) -> None:
        if (site := self._sites.get(visit.module)) is None:
            return
        first = slices[0]
        size = (first.q.shape[0], sum(call.q.shape[1] for call in slices), first.k.shape[1])
        if size != self._sizes[site[0]] or first.q.shape[2] != visit.module.heads or visit.sites:
            self.listener.warn(
                f"{site[0].name} makes attention calls besides its own; those are left out"
            )
            return
        visit.sites.append(site)
        perturbs = _can_perturb(visit.module) and visit.kwargs.get("perturbation_mask") is not None
        self.listener.attention(site, slices, Pass.perturbed if perturbs else None)

    def end_visit(self, visit: Visit, output: Any) -> None:
        if visit.module in self._sites and _skips_all(visit.module, visit.kwargs):
            self._expected.discard(self._sites[visit.module])

    def end_forward(self) -> None:
        self.listener.end_forward(list(self._expected))
