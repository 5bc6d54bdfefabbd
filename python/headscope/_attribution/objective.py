"""The gradients of a score: the user's own, or a sweep's under random probes."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _core
from .._analysis.notes import warn_of
from .._core import Error
from .._engines.transfers import send
from .._sweep.outcomes import Outcome, Output, Scoring, needs_zone, video_in

OwnScore: TypeAlias = Callable[[Any], Any]


def _backward(tensor: Tensor, direction: Tensor, gates: Sequence[Tensor], is_last: bool) -> Tensor:
    """Of all gates, end to end. The direction is scaled to 1, or float16 would lose it."""
    size = direction.abs().max().clamp(min=torch.finfo(torch.float32).tiny)
    found = torch.autograd.grad(
        tensor, gates, (direction / size).to(tensor.dtype), not is_last, materialize_grads=True
    )
    return torch.cat([one.to(found[0].device) for one in found]).cpu() * float(size)


@dataclass(frozen=True)
class Objective:
    """For one seed."""

    score: str | OwnScore
    scoring: Scoring
    probes: int
    seed: int = 0

    def __post_init__(self) -> None:
        if not inspect.isfunction(self.score):
            return
        try:
            inspect.signature(self.score, follow_wrapped=False).bind(None)
        except TypeError:
            raise Error("score must take the output alone, and not two as a sweep's does") from None

    @property
    def has_zone(self) -> bool:
        return self.scoring.zone is not None and needs_zone(self.score)

    def describe_zone(self, output: Output) -> list[str]:
        return self.scoring.describe_zone(output.grid) if self.has_zone else []

    def fall_back_to_steps(self) -> _core.IndexList:
        if callable(self.score):
            warn_of(
                [
                    "what generate returns has no gradient, so score gets what the model predicts "
                    "at each step in its place, as a latent; give replay='all' if you mean that"
                ]
            )
        return _core.IndexList("all", "replay step")

    def gradients(
        self, output: Output, gates: Sequence[Tensor], number: int
    ) -> Sequence[Tensor] | None:
        """[probes, heads] for each gate, or None if the output has no gradient. `number` counts the
        outputs of a seed."""
        video = video_in(output.given)
        if not isinstance(video, Tensor) or not video.requires_grad:
            return None
        if callable(self.score):
            rows = [self._of_own_score(self.score, output.given, gates)]
        else:
            self.scoring.require_axes(Outcome([output], 0), self.score)
            rows = []
            for probe in range(self.probes):
                seed = ((self.seed << 32) + number * self.probes + probe) % 2**64
                signs = torch.from_numpy(self.scoring.probe_for(output, self.score, seed))
                direction = send(signs, video.device).reshape(video.shape)
                rows.append(_backward(video, direction, gates, probe + 1 == self.probes))
        parts = torch.stack(rows).split([len(gate) for gate in gates], 1)
        return [part.contiguous() for part in parts]

    @staticmethod
    def _of_own_score(score: OwnScore, given: Any, gates: Sequence[Tensor]) -> Tensor:
        """A copy lets the function work in place, and its gradient be scaled."""
        is_alone = isinstance(given, Tensor)
        copy = (
            given.to(torch.promote_types(given.dtype, torch.float32), copy=True)
            if is_alone
            else given
        )
        value = score(copy.clone() if is_alone else copy)
        if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
            raise Error(
                "score must return a tensor of one value that has a gradient; compute it with "
                "PyTorch, and without item(), detach() or NumPy"
            )
        if not is_alone:
            return _backward(value, torch.ones_like(value), gates, True)
        [direction] = torch.autograd.grad(value, copy, allow_unused=True)
        if direction is None:
            raise Error("score must compute its value from the output that it is given")
        return _backward(given, direction, gates, True)
