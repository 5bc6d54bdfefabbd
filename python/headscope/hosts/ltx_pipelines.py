"""The pipelines of ltx_pipelines, which build a model for each stage and free it afterwards."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from .._families import is_a
from .._hooks.dispatcher import HookDispatcher, Host
from .._hooks.events import ModelDescribed
from .hooked import Hook
from .ltx2 import Ltx2Host
from .ltx_core import LtxCoreHost
from .ltx_sampler import LtxSampler

Adopt = Callable[[nn.Module], None]


def model_makers(pipeline: object) -> list[Any]:
    """Its model ledgers (1.0) or diffusion stages (1.2), or itself if it is one."""
    parts = [pipeline, *getattr(pipeline, "__dict__", {}).values()]
    makers = {id(part): part for part in parts if is_a(part, "ModelLedger", "DiffusionStage")}
    return list(makers.values())


def _reporting_class(base: Any, adopt: Adopt) -> type:
    """A subclass, not a patched instance, so that a stage's copies build their own models."""

    def transformer(self: Any, *args: Any, **kwargs: Any) -> Any:
        model = base.transformer(self, *args, **kwargs)
        adopt(model)
        return model

    @contextlib.contextmanager
    def _transformer_ctx(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with base._transformer_ctx(self, *args, **kwargs) as model:
            adopt(model)
            yield model

    method = _transformer_ctx if hasattr(base, "_transformer_ctx") else transformer
    return type(base.__name__, (base,), {method.__name__: method})


class LtxPipelineHost(Host):
    """Attaches to a model only while it runs, so as never to keep its weights alive."""

    name = "ltx_core"
    streams = Ltx2Host.streams
    _dispatcher: HookDispatcher

    def __init__(self, pipeline: object) -> None:
        self._pipeline = pipeline
        self._sampler = LtxSampler()
        self._handles: list[Any] | None = None
        self._forward = contextlib.ExitStack()

    @property
    def subject(self) -> object:
        return self._pipeline

    def watched(self) -> set[object]:
        return set(model_makers(self.subject))

    def describe_model(self) -> dict[str, Any]:
        return {"pipeline": type(self.subject).__name__}

    @contextlib.contextmanager
    def attached(self, dispatcher: HookDispatcher) -> Iterator[None]:
        self._dispatcher, self._handles = dispatcher, []
        with contextlib.ExitStack() as stack:
            stack.callback(self._detach)
            for maker in model_makers(self.subject):
                stack.callback(setattr, maker, "__class__", type(maker))
                maker.__class__ = _reporting_class(type(maker), self._adopt)
            yield

    def _detach(self) -> None:
        self._forward.close()
        for handle in self._handles or []:
            handle.remove()
        self._handles = None

    def _adopt(self, model: nn.Module) -> None:
        """`model` is the wrapper that is called in place of the transformer."""
        if self._handles is None:
            return
        self._sampler.leave_model()
        self._handles += [
            model.register_forward_pre_hook(Hook(self._enter)),
            model.register_forward_hook(Hook(lambda *_: self._forward.close()), always_call=True),
        ]

    def _enter(self, model: nn.Module, args: object) -> None:
        self._forward.close()  # KeyboardInterrupt skips even the hooks that are always called.
        host = LtxCoreHost(model, self._sampler)
        self._dispatcher.tell(ModelDescribed(host.describe_model()))
        self._forward.enter_context(host.attached(self._dispatcher))
