"""Asks the diffusers pipeline that is calling a model, if one is, for the stage, step and pass."""

import contextlib
import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import nn

from .. import _core


def _calling_pipeline() -> Any:
    """Found on the call stack, because only that says which pipeline is running now: several may
    share a model, and one's scheduler keeps its state while a hand-written loop uses the model."""
    module = sys.modules.get("diffusers.pipelines.pipeline_utils")
    frame: FrameType | None = sys._getframe()
    while module is not None and frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, module.DiffusionPipeline):
                return owner
        frame = frame.f_back
    return None


class Sampler:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._timesteps: Any = None
        self._calls = 0
        self.context: str | None = None
        """The name that the caller gave the model's `cache_context`, such as "cond_uncond"."""
        self.pipeline: Any = None
        self.steps: int | None = None

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        original = getattr(self._model, "cache_context", None)
        if original is None:
            yield
            return

        @contextlib.contextmanager
        def cache_context(name: str, *args: Any, **kwargs: Any) -> Iterator[None]:
            outer, self.context = self.context, name
            try:
                with original(name, *args, **kwargs):
                    yield
            finally:
                self.context = outer

        attributes = vars(self._model)
        was_overridden = "cache_context" in attributes
        attributes["cache_context"] = cache_context
        try:
            yield
        finally:
            del attributes["cache_context"]
            if was_overridden:
                attributes["cache_context"] = original

    @property
    def guides(self) -> bool:
        """Whether the calling pipeline uses classifier-free guidance."""
        return bool(getattr(self.pipeline, "do_classifier_free_guidance", False))

    def begin_forward(self) -> _core.Forward:
        """A forward, with all filled in that the caller reveals."""
        forward = _core.Forward()
        if self.context in ("uncond", "pred_uncond"):
            forward.passes = [_core.Pass.uncond]
        self.pipeline = _calling_pipeline()
        scheduler: Any = getattr(self.pipeline, "scheduler", None)
        timesteps: Any = getattr(scheduler, "timesteps", None)
        self.steps = None
        if timesteps is None:
            return forward

        if timesteps is not self._timesteps:  # Each sampler call makes its own.
            self._timesteps = timesteps
            self._calls += 1
        forward.sampler_call = self._calls
        order = getattr(scheduler, "order", 1)
        begin = getattr(scheduler, "begin_index", None) or 0
        self.steps = math.ceil((len(timesteps) - begin) / order)
        index = getattr(scheduler, "step_index", None)
        if index is not None:
            forward.step = (index - begin) // order
        if hasattr(scheduler, "step_index") and hasattr(scheduler, "sigmas"):
            forward.sigma = float(scheduler.sigmas[begin if index is None else index])
        return forward
