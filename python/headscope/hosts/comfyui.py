"""A model in ComfyUI, for one call of a sampler.

The model is shared by all its clones, so its modules are hooked only within a forward of this call.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch import nn

from .. import _core
from .._core import Error
from .._families import family_of
from .._hooks.calls import StreamBlock
from .._hooks.dispatcher import HookDispatcher, Host
from .comfyui_family import FamilyForwardHost
from .comfyui_forward import ForwardHost
from .comfyui_sampler import ComfySampler
from .hooked import parameters_of

_LTX_ARGUMENTS = (
    "x",
    "timestep",
    "context",
    "attention_mask",
    "frame_rate",
    "transformer_options",
    "keyframe_idxs",
)


def _kind_of_host(model: nn.Module) -> type[ForwardHost] | type[FamilyForwardHost]:
    if (family := family_of(model)) is not None and family.blocks:
        return FamilyForwardHost
    block = next(iter(getattr(model, "transformer_blocks", [])), None)
    if all(hasattr(getattr(block, name, None), "dim_head") for name in ("attn1", "attn2")):
        return ForwardHost
    raise Error(
        "these nodes are for LTX-2, LTX-Video, Wan, MiniMax-H3, HunyuanVideo, CogVideoX, Flux, "
        f"Qwen-Image and Z-Image, and the model is a {type(model).__name__}; "
        "headscope.register_family can add it"
    )


class ComfyHost(Host):
    name = "comfyui"
    adds_stg = True
    _dispatcher: HookDispatcher

    def __init__(self, model: nn.Module, sampler: ComfySampler) -> None:
        self._make_host = _kind_of_host(model)
        self._model = model
        self._sampler = sampler
        self._seen_in_cond: set[StreamBlock] = set()
        self._one_at_a_time = threading.RLock()
        self._idle = idle = self._make_host(model, sampler, set())
        self.streams, self.family, self.block_lists = idle.streams, idle.family, idle.block_lists

    @property
    def subject(self) -> object:
        return self

    def watched(self) -> set[object]:
        return set()

    def describe_model(self) -> dict[str, Any]:
        count = sum(parameter.numel() for parameter in self._model.parameters())
        family = {} if self.family is None else {"family": self.family.name}
        return {"name": type(self._model).__name__, "parameters": count, **family}

    def structure(self) -> _core.StageOutline:
        return self._idle.structure()

    @contextlib.contextmanager
    def attached(self, dispatcher: HookDispatcher) -> Iterator[None]:
        self._dispatcher = dispatcher
        yield

    def run_forward(self, executor: Any, *args: Any, **kwargs: Any) -> Any:
        """A DIFFUSION_MODEL wrapper. Each of several GPUs has a thread and a model."""
        model = executor.class_obj
        names = _LTX_ARGUMENTS if self.family is None else parameters_of(type(model)._forward)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        options = arguments["transformer_options"] = dict(arguments["transformer_options"])
        host = self._make_host(model, self._sampler, self._seen_in_cond)

        def forward() -> Any:
            positional = [arguments[name] for name in names[: len(args)]]
            keywords = {name: arguments[name] for name in kwargs}
            with self._sampler.own_stg(options, enabled=not self._dispatcher.replaces_stg()):
                return executor(*positional, *args[len(positional) :], **keywords)

        with self._one_at_a_time, host.attached(self._dispatcher), host.routing_calls(options):
            if "multigpu_thread_device" in options:
                self._dispatcher.warn("the GPUs take turns, so that each forward is seen whole")
            return host.visit_model(arguments, forward)
