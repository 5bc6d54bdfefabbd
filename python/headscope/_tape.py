"""Listens to a generation for a sweep, and keeps the forwards that are to be run again."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import _core
from .hosts import Outline


def _snapshot(value: Any) -> Any:
    """Samplers may go on to change their tensors in place."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    if type(value) is dict:
        return {name: _snapshot(one) for name, one in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{n: _snapshot(getattr(value, n)) for n in names})
    return value


@dataclasses.dataclass
class TapedForward:
    run_again: Callable[[], object]
    label: dict[str, Any]
    grid: _core.TokenLayout | None
    prediction: Any
    """The positive prompt's denoised video if the host knows it, or else the model's output."""


def _repeater(model: nn.Module, args: Any, kwargs: Any) -> Callable[[], object]:
    args, kwargs = _snapshot(args), _snapshot(kwargs)
    device = next(model.parameters(), torch.empty(0)).device.type
    device = device if torch.amp.is_autocast_available(device) else "cpu"
    precision = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)

    def run_again() -> object:
        with torch.autocast(device, *precision):
            return model(*_snapshot(args), **_snapshot(kwargs))

    return run_again


class Tape:
    """A member of an audience. It keeps the positive prompt's forwards at `steps`, if any."""

    def __init__(self, steps: _core.IndexList | None, layout: _core.TokenLayout | None) -> None:
        self.steps = steps
        self.layout = layout
        self.forwards = 0
        self.last_step = 0
        self.taped: list[TapedForward] = []
        self.grid: _core.TokenLayout | None = None
        self.structure: _core.StageOutline | None = None
        self.denoised: Tensor | None = None
        self._tracker = _core.StepTracker()
        self._stages: list[int] = []
        self._label: dict[str, Any] | None = None

    @property
    def is_taping(self) -> bool:
        return self._label is not None

    def begin_forward(self, forward: _core.Forward) -> None:
        self._tracker.advance(forward)
        stage, step = self._tracker.stage, self._tracker.step
        self.forwards += 1
        self.last_step = max(self.last_step, step)
        self.grid, self.denoised, self._label = forward.layouts.video, None, None
        if self.steps and self.steps.contains(step) and _core.Pass.cond in forward.passes:
            if stage not in self._stages:
                self._stages.append(stage)
            self._label = {
                "passes": [one.name for one in forward.passes],
                "stage": self._stages.index(stage),
                "step": step,
            }

    def outline(self, make: Outline) -> None:
        self.structure = self.structure or make()

    def model_returned(self, model: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if self._label is not None:
            prediction = _snapshot(output)
            if self.denoised is not None:
                passes = self._label["passes"]
                parts = zip(passes, self.denoised.chunk(len(passes)), strict=False)
                prediction = torch.cat([part for name, part in parts if name == "cond"])
            repeat = _repeater(model, args, kwargs)
            self.taped.append(TapedForward(repeat, self._label, self.grid, prediction))

    def warn(self, warning: str) -> None:
        """What matters to a sweep, its steering says."""

    def end_forward(self, expected: object) -> None:
        self._label = None
