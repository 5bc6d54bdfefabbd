"""Runs a model for a sweep: whole generations, or some of their forwards again."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._base.options import fill
from .._base.segments import GivenLayout
from .._core import Error
from .._hooks.dispatcher import Host, attending
from .._steer.context import steering
from .._steer.recipes import Edits, native_edits
from ..hosts.ltx_pipelines import LtxPipelineHost
from .forward_log import ForwardLog, LoggedForward
from .outcomes import Outcome, Output


class Generations:
    steps: _core.IndexList | None = None

    def __init__(
        self,
        host: Host,
        generate: Callable[[int], Any],
        stream: _core.Stream,
        layout: GivenLayout,
    ) -> None:
        self._host = host
        self._generate = generate
        self._stream = stream
        self._layout = layout
        self._structure = host.structure()

    def describe(self) -> list[str]:
        return []

    def cautions(self, seeds: list[int]) -> list[str]:
        return []

    def head_counts(self) -> dict[int, int] | None:
        return None if self._structure is None else _core.count_heads(self._structure, self._stream)

    def plain(self, seed: int) -> Outcome:
        return self._listen(seed)[1]

    def edited(self, seed: int, edits: Edits) -> Outcome:
        with steering(self._host, edits, self._layout, warns_of_refiners=False):
            return self._listen(seed)[1]

    def _listen(self, seed: int) -> tuple[ForwardLog, Outcome]:
        log = ForwardLog(self.steps, self._layout)
        with attending(self._host, log), torch.no_grad():
            video = self._generate(seed)
        if log.structure is None:
            raise Error("generate ran no attention of the model; it must call the model itself")
        self._structure = self._structure or log.structure
        return log, Outcome([self._output(video, log.grid, log)], log.forwards)

    def _output(self, given: Any, grid: _core.TokenLayout | None, log: ForwardLog) -> Output:
        family = self._host.family
        axes = family.latent_axes if family else ""
        return Output(given, grid, axes, log.latent_size, is_prediction=self.steps is not None)

    def _predictions(self, logged: list[LoggedForward], log: ForwardLog, forwards: int) -> Outcome:
        return Outcome([self._output(one.prediction, one.grid, log) for one in logged], forwards)


class Replays(Generations):
    """Each chosen step starts from the plain run's latent, so a change does not carry over."""

    steps: _core.IndexList

    def __init__(
        self, steps: _core.IndexList, steps_per_seed: int | None, host: Host, *others: Any
    ) -> None:
        if isinstance(host, LtxPipelineHost):
            raise Error("this pipeline frees its model after each stage, so leave out replay=")
        super().__init__(host, *others)
        self.steps = steps
        self._steps_per_seed = steps_per_seed
        self._listed: list[int] = []
        self._logs: dict[int, list[LoggedForward]] = {}

    def describe(self) -> list[str]:
        each = f", {self._steps_per_seed} a seed" if self._steps_per_seed else ""
        return [f"step {self.steps.text()} replayed{each}"]

    def cautions(self, seeds: list[int]) -> list[str]:
        left_out = sorted(set(self._listed).difference(*map(self._steps_of, seeds)))
        advice = "give more seeds, and consecutive ones"
        return [f"no seed replayed the steps {left_out}; {advice}"] if left_out else []

    def _steps_of(self, seed: int) -> list[int]:
        """By the seed itself and not by its place, so that a journal can take more seeds."""
        if not (count := self._steps_per_seed) or not self._listed:
            return self._listed
        return [self._listed[(seed * count + i) % len(self._listed)] for i in range(count)]

    def plain(self, seed: int) -> Outcome:
        log, _ = self._listen(seed)
        steps = self.steps.resolve(log.last_step + 1)
        self._listed = steps
        steps = self._steps_of(seed)
        self._logs[seed] = [one for one in log.logged if one.label["step"] in steps]
        if not self._logs[seed]:
            raise Error(f"replay= names none of the steps, which are 0 to {log.last_step}")
        return self._predictions(self._logs[seed], log, log.forwards)

    def edited(self, seed: int, edits: Edits) -> Outcome:
        if any(edit.scale is not None for edit in native_edits(edits)):
            raise Error("STG adds a forward, which a replay would not count; leave out replay=")
        log = ForwardLog(self.steps, self._layout)
        with (
            steering(self._host, edits, self._layout, warns_of_refiners=False) as handle,
            attending(self._host, log) as dispatcher,
        ):
            next_stage = 0
            for forward in self._logs[seed]:
                # Stages count up without gaps, so one that lacks the step is begun and left empty.
                for stage in range(next_stage, forward.label["stage"]):
                    empty = fill(_core.Forward(), stage=stage, step=forward.label["step"])
                    dispatcher.begin_forward(empty, "a replay")
                next_stage = forward.label["stage"] + 1
                handle.label(**forward.label)
                with torch.no_grad():
                    forward.run_again()
        return self._predictions(log.logged, log, len(self._logs[seed]))
