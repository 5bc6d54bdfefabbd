"""Narrows a sweep to the heads that their gradients favour."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._attribution import AttributionRanking, attribute
from .._base.options import targets_text, whole_number
from .._core import Error
from .outcomes import OwnScore

_NO_SLOPE = (
    "the score has no slope at the plain output, as a distance from it has none; for screen=, give "
    "a named score such as 'overall'"
)


def _has_slope(score: OwnScore, plain: Tensor) -> bool:
    """Rounding leaves a distance a little, so that is set against its slope a step away."""
    noise = torch.randn(plain.shape, generator=torch.Generator().manual_seed(0)).to(plain)
    slopes = []
    for step in (0, 0.1):
        edited = (plain + step * plain.std() * noise).requires_grad_()
        value = score(plain.clone(), edited.clone())
        if not getattr(value, "requires_grad", False):
            return True  # `attribute` says what is wrong with it.
        slopes.append(torch.autograd.grad(value.sum(), edited)[0].norm())
    return bool(slopes[0] > 1e-2 * slopes[1])


def _against_itself(score: OwnScore) -> Callable[[Any], Any]:
    """A sweep's function takes the plain and the edited output."""

    @functools.wraps(score)
    def of_one(output: Any) -> Any:
        if not isinstance(output, Tensor):
            raise Error("for screen= with a score of your own, generate must return a tensor")
        if not _has_slope(score, output.detach()):
            raise Error(_NO_SLOPE)
        return score(output.detach().clone(), output)

    return of_one


def screen_heads(
    model: object,
    generate: Callable[[int], Any],
    count: int,
    score: str | OwnScore,
    options: _core.SweepOptions,
    shared: dict[str, Any],
) -> AttributionRanking:
    """Puts the best heads in the targets of the options. `shared` goes to `attribute`."""
    if whole_number("screen", count) < 1:
        raise Error(f"screen={count} would leave no head to try; give at least 1")
    journal = options.journal and options.journal.with_suffix(f".screen{options.journal.suffix}")
    own = _against_itself(score) if callable(score) else score
    estimates = attribute(
        model, generate, options.targets, seeds=options.seeds, score=own, journal=journal, **shared
    )
    rows = [row for row in estimates if not math.isnan(row["effect"])]
    best = sorted(rows, key=lambda row: -row["effect"])[:count]
    options.targets = targets_text("targets", best)
    return estimates
