"""Asks the diffusers pipeline that is calling a model, if one is, for the stage, step and pass."""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._families import is_a
from .call_stack import BY_TIMESTEPS, locals_where, locals_with

_PIPELINE_CLASSES = ("DiffusionPipeline", "ModularPipeline")
_PASS_OF_CONTEXT = {
    "uncond": _core.Pass.uncond,
    "pred_uncond": _core.Pass.uncond,
    "pred_cond_skip": _core.Pass.perturbed,
    "pred_cond_seg": _core.Pass.perturbed,
}
_GUIDANCE_SWITCHES = ("apply_cfg", "do_classifier_free_guidance")


def _calling_pipeline() -> dict[str, Any]:
    """The variables of its method, with the pipeline as `self`."""
    if "diffusers" not in sys.modules:
        return {}
    methods = locals_where(lambda own: own[:1] == ("self",))
    return next((names for names in methods if is_a(names.get("self"), *_PIPELINE_CLASSES)), {})


def _guiders_context() -> str | None:
    """A modular pipeline's guider names the pass in the inputs that it prepares."""
    batches = (names.get("guider_state_batch") for names in locals_with("guider_state_batch"))
    return getattr(next(batches, None), "__guidance_identifier__", None)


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
        self.options: dict[str, Any] = {}

    @contextlib.contextmanager
    def __call__(self, name: str, *args: Any, **kwargs: Any) -> Iterator[None]:
        outer, self.name, self.options = self.name, name, kwargs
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
        self._spy: _ContextSpy | None = None
        self._prompts: tuple[Any, Any] = (None, None)
        self._steps_to_run: int | None = None
        self._fps: float | None = None
        self.pipeline: Any = None
        self.guides = False
        """Whether the calling pipeline uses classifier-free guidance at this step."""
        self.context: str | None = None
        """What the caller names the forward, such as "cond_uncond"."""
        self.steps: int | None = None
        self.labelled_by = BY_TIMESTEPS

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

    def apart_from_caches(self, name: str) -> contextlib.AbstractContextManager[None]:
        """For an added forward, which must not reuse or replace the others' cached results."""
        if self._spy is None or self._spy.name is None:
            return contextlib.nullcontext()
        return self._spy(name, **self._spy.options)

    def _read_caller(self) -> None:
        names = _calling_pipeline()
        self.pipeline = names.get("self")
        self._prompts = names.get("prompt_embeds"), names.get("negative_prompt_embeds")
        rate = names.get("frame_rate")
        self._fps = float(rate) if isinstance(rate, int | float) else None
        own = names.get("timesteps")
        self._steps_to_run = len(own) if isinstance(own, Tensor) and own.ndim == 1 else None
        switches = (names[name] for name in _GUIDANCE_SWITCHES if name in names)
        stated = getattr(self.pipeline, "do_classifier_free_guidance", False)
        self.guides = bool(next(switches, stated))
        self.context = None if self._spy is None else self._spy.name
        if self.context is None and is_a(self.pipeline, "ModularPipeline"):
            self.context = _guiders_context()

    def pass_of_prompt(self, inputs: list[Tensor]) -> _core.Pass | None:
        """For a pipeline that gives each prompt a forward, and names neither."""
        positive, negative = self._prompts
        if self.context is not None or not isinstance(negative, Tensor):
            return None
        if any(one is negative for one in inputs):
            return _core.Pass.cond if negative is positive else _core.Pass.uncond
        is_alone = any(one is positive for one in inputs) and len(positive) == len(negative)
        return _core.Pass.cond if is_alone else None

    def noise_level(self, timestep: float | None) -> float:
        """For a scheduler that has no sigmas: the noise's factor in the latent, or NaN."""
        kept = getattr(getattr(self.pipeline, "scheduler", None), "alphas_cumprod", None)
        if kept is None or timestep is None or not 0 <= timestep < len(kept):
            return math.nan
        return math.sqrt(1 - float(kept[int(timestep)]))

    def last_steps(self) -> int | None:
        """The steps up to this model's last. Wan 2.2's first expert stops at a boundary."""
        config = getattr(self.pipeline, "config", None)
        boundary = getattr(config, "boundary_ratio", None)
        if boundary is None or self.steps is None or self.pipeline.transformer is not self._model:
            return self.steps
        scheduler = self.pipeline.scheduler
        later = scheduler.timesteps < boundary * scheduler.config.num_train_timesteps
        return self.steps - int(later.sum()) // int(getattr(scheduler, "order", 1))

    def begin_forward(self) -> _core.Forward:
        """A forward, with all filled in that the caller reveals."""
        forward = _core.Forward()
        self._read_caller()
        forward.fps = self._fps
        forward.passes = [_PASS_OF_CONTEXT.get(self.context or "", _core.Pass.cond)]
        scheduler: Any = getattr(self.pipeline, "scheduler", None)
        timesteps: Any = getattr(scheduler, "timesteps", None)
        self.steps = None
        self.labelled_by = "the scheduler" if hasattr(scheduler, "step_index") else BY_TIMESTEPS
        if timesteps is None:
            return forward

        # Each sampler call makes its own. Holding them keeps the next call's from their address.
        self._timesteps = timesteps
        forward.sampler_call = id(timesteps)
        order = getattr(scheduler, "order", 1)
        begin = getattr(scheduler, "begin_index", 0)
        if (
            begin is None
        ):  # Video-to-video may leave out the first steps, and not tell its scheduler.
            begin = max(0, len(timesteps) - (self._steps_to_run or len(timesteps)))
        self.steps = math.ceil((len(timesteps) - begin) / order)
        forward.steps = self.steps
        index = getattr(scheduler, "step_index", None)
        if index is not None:
            forward.step = (index - begin) // order
        if hasattr(scheduler, "step_index") and hasattr(scheduler, "sigmas"):
            forward.sigma = float(scheduler.sigmas[begin if index is None else index])
        return forward
