"""Works out the stage, step and passes of an LTXModel's forward, which is told only its sigma."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._base.options import fill
from .._core import Pass
from .call_stack import BY_TIMESTEPS, locals_with

_STEP_NAMES = ("step_index", "step_idx")


@dataclass(frozen=True)
class Row:
    """One batch row: a tensor for each modality, and the pass that its perturbations imply."""

    latents: list[Tensor]
    texts: list[Tensor]
    perturbed_as: Pass | None


def _equal(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    pairs = zip(first, second, strict=False)
    return all(torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in pairs)


def stage_grid() -> tuple[int, int, int] | None:
    """The grid that the calling pipeline's stage generates, if there is one."""
    for names in locals_with("video_tools"):
        if (shape := getattr(names.get("video_tools"), "target_shape", None)) is not None:
            return shape.frames, shape.height, shape.width
    return None


def _guider_of(guider: Any) -> _core.Guider | None:
    if (given := getattr(guider, "params", None)) is None:
        return None
    scales = {name: float(getattr(given, f"{name}_scale")) for name in ("cfg", "stg", "modality")}
    return fill(_core.Guider(), skip_step=given.skip_step, **scales)


class _Caller:
    """What the sampling loop and the denoiser on the call stack reveal."""

    def __init__(self) -> None:
        frames = list(locals_with(*_STEP_NAMES))
        loops = [names for names in frames if isinstance(names.get("sigmas"), Tensor)]
        self.schedule: list[float] = loops[-1]["sigmas"].tolist() if loops else []
        # At a midpoint, res2s gives its denoiser a schedule of its own, and step 0.
        loops = [names for names in loops if names["sigmas"] is loops[-1]["sigmas"]]
        steps = (names.get(name) for names in loops for name in _STEP_NAMES)
        self.step = next((step for step in steps if isinstance(step, int)), None)

        denoiser = next((names for names in frames if "video_guider" in names), {})
        self.guiders = [_guider_of(denoiser.get(f"{name}_guider")) for name in ("video", "audio")]
        states = [names.get(f"{name}_state") for names in frames for name in ("video", "audio")]
        self.videos = next((len(getattr(state, "latent", ())) for state in states if state), 0)

    def runs(self, one: Pass) -> bool:
        return any(guider is not None and guider.weight(one) != 0 for guider in self.guiders)


class LtxSampler:
    """Passes come in the order cond, uncond, perturbed, isolated, in one batch or over several.
    Each repeats cond's latents, and only the last two can be told by their perturbations."""

    def __init__(self) -> None:
        self.steps: int | None = None
        self.labelled_by = BY_TIMESTEPS
        self._calls = 0
        self._schedule: list[float] = []
        self._step = 0
        self._moment: object = None
        self._conds: list[Row] = []
        self._counts: Counter[Pass] = Counter()

    def begin_forward(self, sigma: float, rows: Sequence[Row]) -> _core.Forward:
        caller = _Caller()
        forward = fill(_core.Forward(), sigma=sigma, timestep=sigma, step=caller.step)
        forward.guiders = caller.guiders
        self.steps = len(caller.schedule) - 1 if caller.schedule else None
        self.labelled_by = BY_TIMESTEPS if caller.step is None else "the sampling loop"
        if caller.step is not None:
            if caller.schedule != self._schedule or caller.step < self._step:
                self._calls += 1
            self._schedule, self._step = caller.schedule, caller.step
            forward.sampler_call = self._calls

        moment = (self._calls, caller.step, sigma)
        if moment != self._moment or self._starts_anew(rows[0], caller):
            self._moment, self._conds, self._counts = moment, [], Counter()
        passes, numbers = [], []
        for row in rows:
            passes.append(one := self._pass_of(row, caller))
            numbers.append(self._counts[one])
            self._counts[one] += 1
            if one is Pass.cond:  # Copied, since a loop may change its latents in place.
                self._conds.append(Row([x.detach().clone() for x in row.latents], row.texts, None))
        forward.passes, forward.rows = passes, numbers
        return forward

    def leave_model(self) -> None:
        """Another model means another sampler call."""
        self._schedule, self._moment, self._conds = [], None, []

    def _starts_anew(self, first: Row, caller: _Caller) -> bool:
        """Whether a forward at the same step and sigma is a further evaluation."""
        one = self._pass_of(first, caller)
        if one is Pass.cond:
            return len(self._conds) >= caller.videos
        return self._counts[one] >= max(len(self._conds), 1)

    def _pass_of(self, row: Row, caller: _Caller) -> Pass:
        if row.perturbed_as is not None:
            return row.perturbed_as
        twins = [cond for cond in self._conds if _equal(cond.latents, row.latents)]
        if not twins or len(self._conds) < caller.videos:
            return Pass.cond
        if not any(_equal(twin.texts, row.texts) for twin in twins):
            return Pass.uncond
        # A plain repeat of cond is a pass that has no effect, if the guiders call for one.
        for one in (Pass.uncond, Pass.perturbed):
            if caller.runs(one) and self._counts[one] < len(self._conds):
                return one
        return Pass.cond
