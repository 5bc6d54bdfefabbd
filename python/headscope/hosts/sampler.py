"""Asks the diffusers pipeline that is calling a model, if one is, for the stage, step and pass."""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core

_PIPELINE_CLASSES = ("DiffusionPipeline", "ModularPipeline")


def _calling_pipeline() -> Any:
    """Found on the call stack, because only that says which pipeline is running now: several may
    share a model, and one's scheduler keeps its state while a hand-written loop uses the model."""
    frame: FrameType | None = sys._getframe()
    while "diffusers" in sys.modules and frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if any(base.__name__ in _PIPELINE_CLASSES for base in type(owner).__mro__):
                return owner
        frame = frame.f_back
    return None


def has_twin_halves(batch: Tensor) -> bool:
    """As the latents of a classifier-free guidance batch have."""
    return batch.ndim > 0 and torch.equal(*batch.tensor_split(2))


class _ContextSpy:
    """Stands in for a model's `cache_context`, for all the captures that are open on the model."""

    def __init__(self, model: Any) -> None:
        self.original = model.cache_context
        self.was_overridden = "cache_context" in vars(model)
        self.users = 0
        self.name: str | None = None

    @contextlib.contextmanager
    def __call__(self, name: str, *args: Any, **kwargs: Any) -> Iterator[None]:
        outer, self.name = self.name, name
        try:
            with self.original(name, *args, **kwargs):
                yield
        finally:
            self.name = outer

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A copy of the model gets the plain method."""
        if self.was_overridden:
            return functools.partial, (self.original,)
        return functools.partial, (self.original.__func__, self.original.__self__)


class Sampler:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._timesteps: Any = None
        self._calls = 0
        self._spy: _ContextSpy | None = None
        self.pipeline: Any = None
        self.steps: int | None = None

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        present = getattr(self._model, "cache_context", None)
        if present is None:
            yield
            return
        spy = self._spy = present if isinstance(present, _ContextSpy) else _ContextSpy(self._model)
        attributes = vars(self._model)
        attributes["cache_context"] = spy
        spy.users += 1
        try:
            yield
        finally:
            spy.users -= 1
            if spy.users == 0 and spy.was_overridden:
                attributes["cache_context"] = spy.original
            elif spy.users == 0:
                del attributes["cache_context"]

    @property
    def context(self) -> str | None:
        """The name that the caller gave the model's `cache_context`, such as "cond_uncond"."""
        return None if self._spy is None else self._spy.name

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
