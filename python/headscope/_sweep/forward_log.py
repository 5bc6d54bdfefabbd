"""Listens to a generation for a sweep, and keeps the forwards that are to be run again."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._base.call import Call
from .._base.segments import GivenLayout
from .._hooks import events
from .._hooks.calls import CallPosition, StreamBlock
from .._hooks.clients import Watcher
from ..hosts.sdpa import autocast_settings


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
class LoggedForward:
    run_again: Callable[[], object]
    label: dict[str, Any]
    grid: _core.TokenLayout | None
    prediction: Any
    """The positive prompt's denoised video if the host knows it, or else the model's output."""


def _repeater(model: nn.Module, args: Any, kwargs: Any) -> Callable[[], object]:
    args, kwargs = _snapshot(args), _snapshot(kwargs)
    autocast = autocast_settings(model)

    def run_again() -> object:
        with torch.autocast(*autocast):
            return model(*_snapshot(args), **_snapshot(kwargs))

    return run_again


class ForwardLog(Watcher):
    """Keeps the positive prompt's forwards at `steps`, if any. It reads no attention call."""

    steers = True  # So that a plain generation takes the same path as an edited one.

    def __init__(self, steps: _core.IndexList | None, layout: GivenLayout) -> None:
        self.steps = steps
        self.layout = layout
        self.forwards = 0
        self.last_step = 0
        self.logged: list[LoggedForward] = []
        self.grid: _core.TokenLayout | None = None
        self.latent_size: tuple[int, ...] = ()
        """The last two axes of the model's input."""
        self.structure: _core.StageOutline | None = None
        self.denoised: Tensor | None = None
        self._tracker = _core.StepTracker()
        self._label: dict[str, Any] | None = None

    @property
    def is_watching(self) -> bool:
        return self._label is not None

    def begin_forward(self, forward: _core.Forward) -> None:
        self._tracker.advance(forward)
        stage, step = self._tracker.stage, self._tracker.step
        self.forwards += 1
        self.latent_size = tuple(forward.input_shape[-2:])
        self.last_step = max(self.last_step, step)
        self.grid, self.denoised, self._label = forward.layouts.video, None, None
        if self.steps and self.steps.contains(step) and _core.Pass.cond in forward.passes:
            self._label = {
                "passes": [one.name for one in forward.passes],
                "stage": stage,
                "step": step,
            }

    def wants(self, site: StreamBlock) -> bool:
        return False

    def watch(
        self, position: CallPosition, slices: Sequence[Call], skipped: _core.Pass | None
    ) -> None:
        return

    def notice(self, event: events.Event) -> None:
        match event:
            case events.Outlined(make):
                self.structure = self.structure or make()
            case events.Predicted(_core.Modality.video, denoised) if self.is_watching:
                self.denoised = denoised()
            case events.ModelReturned() if self._label is not None:
                self._keep(event, self._label)

    def _keep(self, forward: events.ModelReturned, label: dict[str, Any]) -> None:
        prediction = _snapshot(forward.output)
        if self.denoised is not None:
            passes = label["passes"]
            parts = zip(passes, self.denoised.chunk(len(passes)), strict=False)
            prediction = torch.cat([part for name, part in parts if name == "cond"])
        repeat = _repeater(forward.model, forward.args, forward.kwargs)
        self.logged.append(LoggedForward(repeat, label, self.grid, prediction))

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        self._label = None
