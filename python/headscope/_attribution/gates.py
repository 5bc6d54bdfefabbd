"""Puts a gate of 1 on every head's output, and takes the gradients of the gates."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._base.call import Call
from .._base.segments import GivenLayout
from .._core import Error
from .._hooks import events
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.clients import Layer, Watcher, Wrapping
from .._hooks.dispatcher import Host
from .._hooks.scoped import ScopedWrapper
from .._steer.steerer import Steerer
from .._sweep.outcomes import Output, video_in
from .objective import Objective
from .recomputed import Recomputation


@dataclass(frozen=True)
class _Gate:
    position: CallPosition
    step: int
    values: Tensor


def _gated(gate: Tensor, call: Call, attend: Attend) -> Tensor:
    """A kernel that autograd does not know would cut the gradients off in silence."""
    needs = [one.requires_grad for one in (call.q, call.k, call.values)]
    output = attend(call)
    if needs[1] != needs[2] or (any(needs) and output.is_leaf and bool(output.any())):
        raise Error(
            "a kernel in the model's attention gives no gradient; pin the backend 'sdpa', or in "
            "ComfyUI add Attention Backend, and leave out other attention patches"
        )
    return (output * gate[:, None]).to(output.dtype)


def _video_part(given: Any) -> Any:
    """Z-Image lists its rows, and ComfyUI the video and the audio."""
    if not isinstance(given, list | tuple):
        return given
    are_rows = len({part.shape for part in given}) == 1 and given[0].ndim < 5
    return torch.stack(list(given)) if are_rows else given[0]


class Gates(ScopedWrapper, Watcher):
    """For one generation. With `steps`, or if the model is run without gradients, each forward of
    the positive prompt is differentiated on its own as soon as it ends."""

    layer = Layer.HOOK

    def __init__(
        self,
        host: Host,
        streams: str,
        steps: _core.IndexList | None,
        objective: Objective,
        layout: GivenLayout,
        on_step: Callable[[float], None],
    ) -> None:
        super().__init__(host, streams, "all")
        self.layout, self.steps = layout, steps
        self.gradients: list[_core.GateGradients] = []
        self.cut_steps: set[int] = set()
        """Those through which no gradient came."""
        self.experts: set[str] = set()
        self.setting: dict[str, None] = {}
        """The edits that are in force and the zone, in words and in order."""
        self.meets_held_step = False
        self.last_step = 0
        self._family, self._objective, self._on_step = host.family, objective, on_step
        self._tracker = _core.StepTracker()
        self._forward = _core.Forward()
        self._gates: list[_Gate] = []
        self._is_open = False
        self._recomputation: Recomputation | None = None
        self._denoised: Callable[[], Tensor] | None = None
        self._scored = 0

    def begin_forward(self, forward: _core.Forward) -> None:
        super().begin_forward(forward)
        self._tracker.advance(forward)
        self._forward, self._denoised = forward, None
        self.last_step = max(self.last_step, self._tracker.step)
        for steerer in self.dispatcher.clients_of(Steerer):
            self.setting |= dict.fromkeys(f"under {edit}" for edit in steerer.descriptions)
            self.meets_held_step |= steerer.holds_a_step
        if forward.steps:
            self._on_step(self._tracker.step / forward.steps)

    def around_forward(self, model: nn.Module) -> contextlib.AbstractContextManager[None]:
        if self.steps is None and not self._gates and not torch.is_grad_enabled():
            self.steps = self._objective.fall_back_to_steps()
        if self.steps is None:
            self._is_open = torch.is_grad_enabled()
            return contextlib.nullcontext()
        is_cond = _core.Pass.cond in self._forward.passes
        self._is_open = is_cond and self.steps.contains(self._tracker.step)
        self._recomputation = Recomputation(model) if self._is_open else None
        return self._recomputation.forward() if self._recomputation else contextlib.nullcontext()

    def covers(self, site: StreamBlock) -> bool:
        return self._is_open and super().covers(site)

    def wrap(self, position: CallPosition, call: Call) -> Wrapping | None:
        if not self.note_call(position):
            return None
        gate = torch.ones(call.q.shape[2], device=call.q.device, requires_grad=True)
        self._gates.append(_Gate(position, self._tracker.step, gate))
        self.experts.add(self._forward.layouts.model)
        return Wrapping(functools.partial(_gated, gate))

    def wants(self, site: StreamBlock) -> bool:
        return False

    def watch(
        self, position: CallPosition, slices: Sequence[Call], skipped: _core.Pass | None
    ) -> None:
        return

    def notice(self, event: events.Event) -> None:
        match event:
            case events.Hidden(site, cause) if self.covers(site):
                raise Error(f"{site[0].name} in block {site[1]} has no gate: {cause} bypasses it")
            case events.Predicted(_core.Modality.video):
                self._denoised = event.on_device
            case events.ModelReturned() if self._recomputation is not None:
                recomputation, self._recomputation = self._recomputation, None
                with recomputation.with_gradients():
                    self._score_prediction(self._prediction_of(event))
                recomputation.release()

    def _prediction_of(self, call: events.ModelReturned) -> Any:
        """The clean latent, as far as the host or the family can tell it."""
        if self._denoised is not None:
            return self._denoised()
        output = _video_part(video_in(call.output))
        if self._family is None or self._family.denoised is None or math.isnan(self._forward.sigma):
            return output
        latent = _video_part(
            call.args[0] if call.args else call.kwargs.get("hidden_states", call.kwargs.get("x"))
        )
        own = latent[tuple(map(slice, output.shape))]  # Conditions follow its own channels.
        return self._family.denoised(own.float(), output.float(), self._forward.sigma)

    def _score_prediction(self, prediction: Any) -> None:
        passes = self._forward.passes
        if len(passes) > 1:
            parts = zip(passes, prediction.chunk(len(passes)), strict=False)
            prediction = torch.cat([part for one, part in parts if one is _core.Pass.cond])
        if self._forward.window is not None and self._objective.has_zone:
            raise Error("a zone cannot be scored in context windows; sample a shorter clip whole")
        if self._gates and not self.score(prediction):
            raise Error("the model's output has no gradient; does it turn them off itself?")
        self._denoised = None

    def score(self, given: Any) -> bool:
        """Takes the gradients of the gates so far. False if the output has none."""
        axes = self._family.latent_axes if self._family else ""
        size = tuple(self._forward.input_shape[-2:])
        output = Output(
            given, self._forward.layouts.video, axes, size, is_prediction=self.steps is not None
        )
        gates, self._gates = self._gates, []
        found = self._objective.gradients(output, [gate.values for gate in gates], self._scored)
        if found is None:
            return False
        self.setting |= dict.fromkeys(self._objective.describe_zone(output))
        reached = {gate.step for gate, values in zip(gates, found, strict=True) if values.any()}
        self.cut_steps |= {gate.step for gate in gates} - reached
        for gate, values in zip(gates, found, strict=True):
            place = gate.position
            numbers = place.stream, place.block, place.first_head, gate.step, self._scored
            self.gradients.append(_core.GateGradients(*numbers, values.numpy()))
        self._scored += 1
        return True

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        if self.missed(expected):
            self.warn("some attentions were not seen, as under a step cache, and count for nothing")
