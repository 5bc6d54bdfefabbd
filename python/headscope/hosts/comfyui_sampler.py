"""The step, passes and scales of a forward in ComfyUI, from its sampler and guider."""

import contextlib
import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._base.options import fill
from .._core import Pass
from .call_stack import locals_where
from .comfyui_layout import context_window
from .comfyui_scales import AddedPass, scales_of, unknown_formula

PERTURBED_OPTION = "headscope_perturbed"
"""Marks the pass that the STG node adds."""

_STG_OPTIONS = (PERTURBED_OPTION, "ptb_index", "stg_self_attn_blocks")

PostCfg = Callable[[dict[str, Any]], Any]


def _loop_index() -> int | None:
    """The step of the sampler that is running, if it is written as those of k-diffusion are."""
    loop = next(locals_where({"sigmas", "i", "extra_args"}.issubset), {})
    index = loop.get("i")
    return index if isinstance(index, int) else None


def _window_key(options: dict[str, Any]) -> tuple[int, ...]:
    return tuple(getattr(options.get("context_window"), "index_list", ()))


def _patches_in(options: dict[str, Any]) -> list[dict[str, Any]]:
    return [options.get(name) or {} for name in ("patches", "patches_replace")]


class ComfySampler:
    """Follows one sampler call. `latent_frames` counts the frames of its clip and its guides."""

    labelled_by = "ComfyUI's sigmas"

    def __init__(
        self, guider: Any, schedule: list[float], latent_frames: int, adds_stg: bool
    ) -> None:
        self.steps = len(schedule) - 1
        self.added_passes: list[Pass] = []
        self._guider = guider
        self._schedule = schedule
        self._latent_frames = latent_frames
        self._adds_stg = adds_stg
        self._has_reference_audio = False
        self._patches_of_cond: list[dict[str, Any]] = []
        self._post_cfg: AddedPass | None = None
        self._unknown_post_cfg: str | None = None
        # These are of the present evaluation.
        self._loop_index: int | None = None
        self._prompts_done: set[object] = set()
        self._latents_ids: defaultdict[object, int] = defaultdict(itertools.count().__next__)
        self._forwards_in_batch: Counter[object] = Counter()

    def run_prediction(self, executor: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A PREDICT_NOISE wrapper: one evaluation, with all its passes."""
        self._loop_index = _loop_index()  # A forward may run on another thread.
        self._prompts_done.clear()
        self._latents_ids.clear()
        return executor(*args, **kwargs)

    def run_batch(self, executor: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A CALC_COND_BATCH wrapper. A prompt that runs again within one is in another tile."""
        self._forwards_in_batch.clear()
        output = executor(*args, **kwargs)
        self._prompts_done.update(self._forwards_in_batch)
        return output

    def watching(self, functions: list[tuple[PostCfg, AddedPass]]) -> list[PostCfg]:
        """The same post-CFG functions, with the forwards that each runs taken for its pass.

        An unknown one may rescale all the guidance before it, in place too, so no term is told.
        """
        watched: list[PostCfg] = []
        for post_cfg, added in reversed(functions):
            if added.kind is not None and added.weight != 0:
                self.added_passes.append(added.kind)
            if self._unknown_post_cfg is None and math.isnan(added.weight):
                self._unknown_post_cfg = added.name
            term = added
            if self._unknown_post_cfg is not None:
                term = dataclasses.replace(added, name=self._unknown_post_cfg, weight=math.nan)
            watched.insert(0, self._watched(post_cfg, term))
        return watched

    def _watched(self, post_cfg: PostCfg, added: AddedPass) -> PostCfg:
        def run(evaluation: dict[str, Any]) -> Any:
            outer, self._post_cfg = self._post_cfg, added
            try:
                return post_cfg(evaluation)
            finally:
                self._post_cfg = outer

        return run

    def begin_forward(self, options: dict[str, Any], layouts: _core.Stage) -> _core.Forward:
        sigma = float(options["sigmas"].max())
        forward = fill(_core.Forward(), sampler_call=0, step=self._step_at(sigma), sigma=sigma)
        forward.layouts, forward.steps = layouts, self.steps
        handler = self._guider.model_options.get("context_handler")
        forward.window = context_window(options.get("context_window"), handler, self._latent_frames)
        forward.keeps_stg = self._adds_stg and PERTURBED_OPTION not in options

        indices = options.get("cond_or_uncond") or [0]
        prompts = options.get("uuids") or indices
        has_reference = layouts.audio is not None and layouts.audio.extra_before > 0
        forward.passes = [
            self._pass_of(prompt, index, options, has_reference)
            for prompt, index in zip(prompts, indices, strict=True)
        ]
        if Pass.cond in forward.passes:
            self._has_reference_audio = has_reference
            self._patches_of_cond = _patches_in(options)
        self._add_scales(forward)
        window = _window_key(options)
        tile = self._forwards_in_batch[prompts[0], window]
        forward.latents_id = self._latents_ids[window, tile]
        self._forwards_in_batch.update({(prompt, window) for prompt in prompts})
        return forward

    def _add_scales(self, forward: _core.Forward) -> None:
        guiders = []
        if unknown_formula(self._guider) is None:
            guiders = [scales_of(self._guider, modality) for modality in ("video", "audio")]
            forward.guiders = [*guiders]
        is_guider_s = any(
            one in (Pass.cond, Pass.uncond) or any(guider.weight(one) for guider in guiders)
            for one in forward.passes
        )
        if self._post_cfg is not None:
            forward.weight = self._post_cfg.weight
        elif not is_guider_s or self._unknown_post_cfg is not None:
            forward.weight = math.nan

    def unknown_scales(self, forward: _core.Forward) -> list[str]:
        """A sentence for each of a forward's passes whose term cannot be told."""
        source = self._post_cfg.name if self._post_cfg else unknown_formula(self._guider)
        source = source or self._unknown_post_cfg
        is_known = source is None if forward.weight is None else not math.isnan(forward.weight)
        return [
            f"The term of the {one.name} pass is unknown: "
            f"{source or 'another node'} weights it in its own way."
            for one in forward.passes
            if one is not Pass.cond and not is_known
        ]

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
        index = self._loop_index
        return index if index is not None and abs(index - step) <= 2 else step

    def _role_of(self, prompt: object, index: int) -> str:
        """The guider's name for a prompt."""
        for role, prompts in self._guider.conds.items():
            if any(one.get("uuid") == prompt for one in prompts or ()):
                return str(role)
        return "negative" if index == 1 else "positive"

    def _pass_of(
        self, prompt: object, index: int, options: dict[str, Any], has_reference: bool
    ) -> Pass:
        role = self._role_of(prompt, index)
        if role == "negative" and self._post_cfg is None:
            return Pass.uncond
        if role != "positive" and "positive" in self._guider.conds:
            return Pass.other
        if any(options.get(name) is not None for name in _STG_OPTIONS) or self._stg_flag_is_set():
            return Pass.perturbed
        # The positive prompt's first pass is the main one, even with cross-modal attention off.
        if self._post_cfg is None and (prompt, _window_key(options)) not in self._prompts_done:
            return Pass.cond
        if self._has_reference_audio and not has_reference:
            return Pass.no_reference
        if not (options.get("a2v_cross_attn", True) or options.get("v2a_cross_attn", True)):
            return Pass.isolated
        if _patches_in(options) != self._patches_of_cond:
            return Pass.perturbed
        is_window_again = self._post_cfg is None and "context_window" in options
        return Pass.cond if is_window_again else Pass.other

    def _stg_flag_is_set(self) -> bool:
        return bool(getattr(getattr(self._guider, "stg_flag", None), "do_skip", False))

    def may_skip(self, block: int, options: dict[str, Any]) -> bool:
        """Whether a pass that guidance adds may leave out an attention of the block."""
        if self._stg_flag_is_set():
            return block in self._guider.stg_flag.skip_layers
        return block in options.get("stg_self_attn_blocks", [block])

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
