"""Carries what a host sees to the core's steering, for one `steer` context."""

import dataclasses
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from . import _core
from ._apply import on_device
from ._call import Call
from ._edits import SteerWarning
from .hosts import Host, Outline, Place, Site

_VIDEO_SELF = (_core.Stream.video_self, _core.Stream.self)


class Steerer:
    def __init__(
        self, host: Host, edits: Sequence[_core.Edit], layout: _core.TokenLayout | None
    ) -> None:
        self.native = _core.Steering(edits, list(host.streams))
        self.layout = layout
        self.descriptions = [edit.describe() for edit in edits]
        self._awaits_outline = False
        self._bias: Tensor | None = None
        self._warnings: list[str] = []
        self._warnings_shown = 0
        if (structure := host.structure()) is not None:
            self.native.check_targets(structure)

    def begin_forward(self, forward: _core.Forward) -> None:
        if self.native.begin_forward(forward):
            self._awaits_outline, self._bias = True, None

    def outline(self, make: Outline) -> None:
        if self._awaits_outline:
            self.native.expect(make())
            self._awaits_outline = False

    def with_reference_bias(self, place: Place, shape: _core.CallShape, call: Call) -> Call:
        if place.stream not in _VIDEO_SELF or not self.native.weights_references():
            return call
        if self._bias is None or len(self._bias) != call.k.shape[1]:
            self._bias = on_device(self.native.reference_bias(shape), call.q.device)
        bias = self._bias[None, None, place.first_query : place.first_query + call.q.shape[1]]
        if call.mask is not None and call.mask.dtype == torch.bool:
            bias = bias.masked_fill(~call.mask, -torch.inf)
        elif call.mask is not None:
            bias = (bias + call.mask.to(bias.dtype)).clamp(min=torch.finfo(bias.dtype).min)
        return dataclasses.replace(call, mask=bias)

    def plan(self, place: Place, shape: _core.CallShape, call: Call) -> _core.SteerPlan:
        queries = _core.QuerySlice(place.first_query, call.q.shape[1])
        if heads := self.native.heads_to_hold(shape):
            held = Call(call.q, call.k).with_heads(heads).to_cpu()
            self.native.hold(shape, queries, held.native())
        return self.native.plan(shape, queries)

    def finish(self) -> None:
        self.native.finish()

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)

    def end_forward(self, expected: Sequence[Site]) -> None:
        self.native.end_forward(expected)
        for warning in self.native.warnings():
            self.warn(warning)
        for warning in self._warnings[self._warnings_shown :]:
            self._warnings_shown += 1
            warnings.warn(warning, SteerWarning, stacklevel=1)
