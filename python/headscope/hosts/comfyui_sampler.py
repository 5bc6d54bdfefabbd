"""The step, passes and scales of a forward in ComfyUI, from its sampler and guider."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .. import _core
from .._core import Pass
from .._options import fill

PERTURBED_OPTION = "headscope_perturbed"
"""Marks the pass that the STG node adds."""

_STG_OPTIONS = (PERTURBED_OPTION, "ptb_index", "stg_self_attn_blocks")


def _loop_index() -> int | None:
    """The step of the sampler that is running, if it is written as those of k-diffusion are."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if {"sigmas", "i", "extra_args"} <= {*code.co_varnames, *code.co_cellvars}:
            index = frame.f_locals.get("i")
            return index if isinstance(index, int) else None
        frame = frame.f_back
    return None


class ComfySampler:
    def __init__(self, guider: Any, schedule: list[float], added_stg: float) -> None:
        self.steps = len(schedule) - 1
        self._guider = guider
        self._schedule = schedule
        self._added_stg = added_stg
        self._prompts_seen: set[object] = set()
        self._audio: _core.TokenLayout | None = None

    def run_prediction(self, executor: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A PREDICT_NOISE wrapper: one evaluation, with all its passes."""
        self._prompts_seen.clear()
        return executor(*args, **kwargs)

    def begin_forward(
        self, options: dict[str, Any], video: _core.TokenLayout, audio: _core.TokenLayout | None
    ) -> _core.Forward:
        sigma = float(options["sigmas"].max())
        forward = fill(_core.Forward(), sampler_call=0, step=self._step_at(sigma), sigma=sigma)
        # A pass that leaves out the reference audio is not another stage.
        self._audio = self._audio or audio
        forward.layouts = _core.Stage(video, self._audio)
        forward.guiders = [self._guider_of(modality) for modality in ("VIDEO", "AUDIO")]
        indices = options.get("cond_or_uncond") or [0]
        prompts = options.get("uuids") or indices
        forward.passes = [
            self._pass_of(prompt, index, options)
            for prompt, index in zip(prompts, indices, strict=True)
        ]
        return forward

    def _step_at(self, sigma: float) -> int:
        """The last step whose sigma has been reached. Inversion's schedule rises."""
        sign = 1 if self._schedule[0] >= self._schedule[-1] else -1
        reached = [
            step
            for step, start in enumerate(self._schedule[:-1])
            if sign * start >= sign * sigma or math.isclose(start, sigma, rel_tol=1e-5)
        ]
        step = max(reached, default=0)
        # Heun's correctors have later steps' sigmas, and added noise lifts one to the step before.
        index = _loop_index()
        return index if index is not None and abs(index - step) <= 2 else step

    def _pass_of(self, prompt: object, index: int, options: dict[str, Any]) -> Pass:
        negatives = self._guider.conds.get("negative")
        if negatives and "uuids" in options:
            if any(one.get("uuid") == prompt for one in negatives):
                return Pass.uncond
        elif index == 1:
            return Pass.uncond
        if any(options.get(name) is not None for name in _STG_OPTIONS) or self._stg_flag_is_set():
            return Pass.perturbed
        # The positive prompt's first pass is the main one, even with cross-modal attention off.
        is_repeat = prompt in self._prompts_seen and "context_window" not in options
        self._prompts_seen.add(prompt)
        if not is_repeat:
            return Pass.cond
        crosses = options.get("a2v_cross_attn", True) or options.get("v2a_cross_attn", True)
        return Pass.perturbed if crosses else Pass.isolated

    def _guider_of(self, modality: str) -> _core.Guider | None:
        """Lightricks' multimodal guider has scales for each modality."""
        if hasattr(self._guider, "parameters"):
            if (own := self._guider.parameters.get(modality)) is None:
                return _core.Guider()
            scales = {"cfg": own.cfg_scale, "stg": own.stg_scale, "modality": own.modality_scale}
            scales["skip_step"] = own.skip_step
        else:
            scales = {"cfg": self._guider.cfg, "stg": getattr(self._guider, "stg_scale", 0.0)}
        scales["stg"] = scales["stg"] or self._added_stg
        return fill(_core.Guider(), **scales)

    def _stg_flag_is_set(self) -> bool:
        return bool(getattr(getattr(self._guider, "stg_flag", None), "do_skip", False))

    def may_skip(self, block: int) -> bool:
        flag = getattr(self._guider, "stg_flag", None)
        return flag is None or block in flag.skip_layers

    @contextlib.contextmanager
    def own_stg(self, options: dict[str, Any], enabled: bool) -> Iterator[None]:
        """Switches the guider's own STG off for a forward, unless it is enabled."""
        lowers_flag = not enabled and self._stg_flag_is_set()
        if not enabled:
            options.pop("stg_self_attn_blocks", None)
        if lowers_flag:
            self._guider.stg_flag.do_skip = False
        try:
            yield
        finally:
            if lowers_flag:
                self._guider.stg_flag.do_skip = True
