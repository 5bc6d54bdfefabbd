"""Runs a model for a sweep: whole generations, or some of their forwards again."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._audience import attending
from .._core import Error
from .._edits import Edits
from .._steer import steering
from .._tape import Tape, TapedForward
from ..hosts import Host
from ..hosts.ltx_pipelines import LtxPipelineHost
from .outcomes import Outcome, Output


class Generations:
    steps: _core.IndexList | None = None

    def __init__(
        self,
        host: Host,
        generate: Callable[[int], Any],
        stream: _core.Stream,
        layout: _core.TokenLayout | None,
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
        with steering(self._host, edits, self._layout):
            return self._listen(seed)[1]

    def _listen(self, seed: int) -> tuple[Tape, Outcome]:
        tape = Tape(self.steps, self._layout)
        with attending(self._host, tape), torch.no_grad():
            video = self._generate(seed)
        if tape.structure is None:
            raise Error("generate ran no attention of the model; it must call the model itself")
        self._structure = self._structure or tape.structure
        return tape, Outcome([Output(video, tape.grid)], tape.forwards)


def _predictions(taped: list[TapedForward], forwards: int) -> Outcome:
    return Outcome([Output(one.prediction, one.grid) for one in taped], forwards)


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
        self._tapes: dict[int, list[TapedForward]] = {}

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
        tape, _ = self._listen(seed)
        steps = self.steps.resolve(tape.last_step + 1)
        self._listed = steps
        steps = self._steps_of(seed)
        self._tapes[seed] = [one for one in tape.taped if one.label["step"] in steps]
        if not self._tapes[seed]:
            raise Error(f"replay= names none of the steps, which are 0 to {tape.last_step}")
        return _predictions(self._tapes[seed], tape.forwards)

    def edited(self, seed: int, edits: Edits) -> Outcome:
        tape = Tape(self.steps, self._layout)
        with steering(self._host, edits, self._layout) as handle, attending(self._host, tape):
            for forward in self._tapes[seed]:
                handle.label(**forward.label)
                with torch.no_grad():
                    forward.run_again()
        return _predictions(tape.taped, tape.forwards)
