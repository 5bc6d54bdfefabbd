"""LTX-2 in ComfyUI, for one call of a sampler.

The model is shared by all its clones, so its modules are hooked only within a forward of this call.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._call import Call
from .._core import Error, Modality, Pass, Stream
from .base import Listener
from .comfyui_sampler import ComfySampler
from .hooked import Visit
from .ltx2 import MODULE_NAMES, SELF_STREAMS, Ltx2Host, call_sizes, joined_heads, split_heads

_OVERRIDE = "optimized_attention_override"
_ARGUMENTS = (
    "x",
    "timestep",
    "context",
    "attention_mask",
    "frame_rate",
    "transformer_options",
    "keyframe_idxs",
)
_RUN_FLAGS = {
    Stream.video_self: "run_vx",
    Stream.video_text: "run_vx",
    Stream.audio_self: "run_ax",
    Stream.audio_text: "run_ax",
    Stream.audio_to_video: "run_vx",
    Stream.video_to_audio: "run_ax",
}
_CROSS_FLAGS = {Stream.audio_to_video: "a2v_cross_attn", Stream.video_to_audio: "v2a_cross_attn"}


def _parts(latent: Any) -> list[Tensor]:
    """The video, [batch, channels, frames, rows, columns], and any audio."""
    return list(latent) if isinstance(latent, list | tuple) else [latent]


def _video_layout(video: Tensor, arguments: dict[str, Any]) -> _core.TokenLayout:
    """Guides are appended as frames, less the tokens that a negative denoise mask drops."""
    frames, rows, columns = video.shape[2:]
    guides = arguments.get("keyframe_idxs")
    if guides is None:
        return _core.TokenLayout(frames, rows, columns, 0, 0)
    dropped = (arguments["denoise_mask"][0] < 0).any(0).expand(frames, rows, columns).sum()
    own_frames = frames - guides.shape[2] // (rows * columns)
    return _core.TokenLayout(own_frames, rows, columns, 0, guides.shape[2] - int(dropped))


def _audio_layout(parts: list[Tensor], arguments: dict[str, Any]) -> _core.TokenLayout | None:
    if len(parts) < 2 or parts[1].numel() == 0:
        return None
    reference = arguments.get("ref_audio")
    prepended = 0 if reference is None else reference["tokens"].shape[1]
    return _core.TokenLayout(parts[1].shape[2], 1, 1, prepended, 0)


class _ForwardHost(Ltx2Host):
    """The hooks of one forward."""

    watches_sdpa = False

    def __init__(self, model: nn.Module, sampler: ComfySampler) -> None:
        super().__init__(model, model, model)
        self._comfy_sampler = sampler
        self._stg_is_on = False

    def begin_forward(self, visit: Visit) -> None:
        arguments = visit.kwargs
        options = arguments["transformer_options"]
        parts = _parts(arguments["x"])
        video, audio = _video_layout(parts[0], arguments), _audio_layout(parts, arguments)
        latents = [
            None if layout is None else torch.empty(len(parts[0]), layout.tokens, 1, device="meta")
            for layout in (video, audio)
        ]
        self.sizes = {
            stream: size
            for stream, size in call_sizes(latents, [arguments["context"]] * 2).items()
            if options.get(_RUN_FLAGS[stream], True)
        }
        dropped = [stream for stream, flag in _CROSS_FLAGS.items() if not options.get(flag, True)]
        self.left_out = {
            site for site in self.sites.values() if site[0] in dropped and site[0] in self.sizes
        }
        forward = self._comfy_sampler.begin_forward(options, video, audio)
        self.announce(forward, parts[0], self._comfy_sampler.steps)
        self._stg_is_on = Pass.perturbed in forward.passes and not self.listener.replaces_stg()

    def override(self, inner: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
        """ComfyUI calls this in place of its attention. `inner` is another pack's override."""
        run = backend if inner is None else functools.partial(inner, backend)
        if kwargs.get("skip_reshape") or kwargs.get("skip_output_reshape"):
            return run(*args, **kwargs)
        names = ("q", "k", "v", "heads", "mask")
        given = dict(zip(names, args, strict=False)) | kwargs
        others = {name: value for name, value in given.items() if name not in names}
        own = split_heads(*(given.get(name) for name in names), scale=others.get("scale"))

        def attend(call: Call) -> Any:
            if call is own:
                output = run(*args, **kwargs)
            else:
                output = run(*joined_heads(call)[:4], mask=call.mask, **others)
            return output.unflatten(-1, (call.q.shape[2], -1))

        return self.intercept(own, attend).flatten(2).contiguous()

    def end_visit(self, visit: Visit, output: Any) -> Any:
        # Guiders skip an attention by answering for it before any override is asked.
        site = self.sites.get(visit.module)
        if self._stg_is_on and site and not visit.sites and self._comfy_sampler.may_skip(site[1]):
            self.left_out.add(site)
        return super().end_visit(visit, output)

    def report_predictions(self, visit: Visit, output: Any) -> None:
        options = visit.kwargs["transformer_options"]
        parts = zip(_parts(visit.kwargs["x"]), _parts(output), strict=False)
        for modality, stream, (latent, velocity) in zip(
            Modality, SELF_STREAMS, parts, strict=False
        ):
            if stream not in self.sizes:
                continue
            layout = getattr(self.forward.layouts, modality.name)
            denoised = latent.float() - float(options["sigmas"].max()) * velocity.float()
            self.listener.prediction(modality, denoised[:, :, : layout.frames])


class ComfyHost:
    name = "comfyui"
    streams = tuple(MODULE_NAMES)
    _listener: Listener

    def __init__(self, model: nn.Module, sampler: ComfySampler) -> None:
        self.check_model(model)
        self._model = model
        self._sampler = sampler

    @staticmethod
    def check_model(model: nn.Module) -> None:
        block = next(iter(getattr(model, "transformer_blocks", [])), None)
        if not all(hasattr(getattr(block, name, None), "dim_head") for name in ("attn1", "attn2")):
            raise Error(f"these nodes are for LTX-2, and the model is a {type(model).__name__}")

    @property
    def subject(self) -> object:
        return self

    def watched(self) -> set[object]:
        return set()

    def describe_model(self) -> dict[str, Any]:
        count = sum(parameter.numel() for parameter in self._model.parameters())
        return {"name": type(self._model).__name__, "parameters": count}

    def structure(self) -> _core.StageOutline:
        return _ForwardHost(self._model, self._sampler).structure()

    @contextlib.contextmanager
    def attached(self, listener: Listener) -> Iterator[None]:
        self._listener = listener
        yield

    def run_forward(self, executor: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A DIFFUSION_MODEL wrapper."""
        arguments = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
        host = _ForwardHost(self._model, self._sampler)
        options = dict(arguments["transformer_options"])
        options[_OVERRIDE] = functools.partial(host.override, options.get(_OVERRIDE))
        arguments["transformer_options"] = options

        def forward() -> Any:
            positional = [arguments[name] for name in _ARGUMENTS[: len(args)]]
            keywords = {name: arguments[name] for name in kwargs}
            with self._sampler.own_stg(options, enabled=not self._listener.replaces_stg()):
                return executor(*positional, *args[len(positional) :], **keywords)

        with host.attached(self._listener):
            return host.visit_model(arguments, forward)
