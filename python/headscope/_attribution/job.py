"""Runs the seeds that the core asks for."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .. import _core
from .._base.memory import is_out_of_memory
from .._base.segments import GivenLayout
from .._core import Error
from .._hooks.dispatcher import Host
from .._sweep.peers import Peers
from .._sweep.trials import OnProgress
from .gates import Gates
from .objective import Objective

PROGRESS_WORDING = "{share:.0%} of the gradients"
_UNITS_OF_A_SEED = 100


@contextlib.contextmanager
def _frozen(host: Host) -> Iterator[None]:
    """Otherwise the graph would hold what the weights' gradients need."""
    models = (one.subject for one in host.models().values())
    weights = [
        one for model in models if isinstance(model, nn.Module) for one in model.parameters()
    ]
    with contextlib.ExitStack() as stack:
        for weight in (one for one in weights if one.requires_grad and not one.is_inference()):
            stack.callback(weight.requires_grad_(False).requires_grad_, True)
        yield


@dataclasses.dataclass
class Job:
    host: Host
    generate: Callable[[Gates, int], Any]
    """Runs a seed, with those gates on the model."""
    streams: str
    steps: _core.IndexList | None
    objective: Objective
    layout: GivenLayout
    peers: Peers
    on_progress: OnProgress | None
    notes: list[str] = dataclasses.field(default_factory=list)

    def run(self, options: _core.AttributionOptions) -> _core.AttributionResult:
        options.is_signed = callable(self.objective.score)
        options.process, options.block_lists = self.peers.rank, self.host.block_lists
        self._check(options)

        # Only a generation tells the zone's tokens and the edits, which the journal must know.
        own = self.peers.own_share(options.seeds) or options.seeds[:1]
        gates = self._differentiate(own[0], 0, len(own))
        options.setting = "; ".join([self._describe(), *gates.setting])
        book = _core.Attribution(options)
        known = book.seed_to_confirm() if own[0] in book.pending() else None
        self.peers.pool(book)
        if known is not None:
            book.add(known, self._differentiate(known, 0, len(own)).gradients)
        book.add(own[0], gates.gradients)

        self.peers.pool(book)
        rest = self.peers.own_share(book.pending())
        for done, seed in enumerate(rest, 1):
            book.add(seed, self._differentiate(seed, done, 1 + len(rest)).gradients)
        self._report(1, 1, 0)
        self.peers.pool(book)
        self.peers.tidy(book)
        result = book.result()
        if self.steps is not None:
            result.remarks.caption += "; one step at a time"
        return result

    def _describe(self) -> str:
        score = self.objective.score
        name = getattr(score, "__name__", type(score).__name__)
        words = [f"gradients of {name}" if callable(score) else f"gradients of {score} change"]
        words += [] if callable(score) else [f"{self.objective.probes} probes"]
        words += [f"stream {self.streams}"]
        if self.steps is not None:
            words += ["all steps" if self.steps.text() == "0-" else f"step {self.steps.text()}"]
        return "; ".join(words)

    def _check(self, options: _core.AttributionOptions) -> None:
        stream, *_ = _core.parse_streams(self.streams, list(self.host.streams))
        structure = self.host.structure()
        counts = None if structure is None else _core.count_heads(structure, stream)
        sweep = _core.SweepOptions()
        sweep.targets, sweep.block_lists = options.targets, options.block_lists
        sweep.seeds, sweep.journal = options.seeds, options.journal
        sweep.check(counts or None)

    def _report(self, done: int, seeds: int, share: float) -> None:
        if self.on_progress is not None:
            self.on_progress(int(_UNITS_OF_A_SEED * (done + share)), _UNITS_OF_A_SEED * seeds)

    def _differentiate(self, seed: int, done: int, seeds: int) -> Gates:
        report = functools.partial(self._report, done, seeds)
        report(0)
        objective = dataclasses.replace(self.objective, seed=seed)
        gates = Gates(self.host, self.streams, self.steps, objective, self.layout, report)
        try:
            with _frozen(self.host), torch.set_grad_enabled(self.steps is None):
                output = self.generate(gates, seed)
                if self.steps is not None:
                    self.steps.resolve(gates.last_step + 1)
                if not gates.has_run:
                    raise Error(
                        "generate ran no attention of the model in that stream and those steps"
                    )
                is_scored = gates.steps is not None or gates.score(output)
        except Exception as error:
            if gates.steps is None and is_out_of_memory(error):
                raise Error(
                    "a whole generation's gradients do not fit in memory; give replay='all'"
                ) from error
            if "no autograd formula" in str(error):
                raise Error(
                    f"a kernel of this model has no gradient; use a sweep. {error}"
                ) from error
            raise
        self.steps = gates.steps
        if not is_scored:
            self.steps = objective.fall_back_to_steps()
            del output, gates
            return self._differentiate(seed, done, seeds)
        self._take_notes(gates)
        return gates

    def _take_notes(self, gates: Gates) -> None:
        notes = []
        if gates.cut_steps:
            notes.append(
                f"no gradient comes through step {_core.format_indices(sorted(gates.cut_steps))}, "
                "so it counts for nothing; does generate detach it, or is the score flat there?"
            )
        if len(gates.experts) > 1:
            notes.append(
                "two experts ran, and their heads of one number are ranked together; choose the "
                "steps of one with replay="
            )
        if gates.meets_held_step and gates.steps is None:
            notes.append(
                "a freeze holds its step's q and k without their gradients, so the effects leave "
                "out all that passes through those; give the freeze a source run"
            )
        if self.objective.scoring.zone is not None and not self.objective.has_zone:
            notes.append("the zone plays no part in this score; choose 'inside' or 'outside'")
        self.notes += [note for note in notes if note not in self.notes]
