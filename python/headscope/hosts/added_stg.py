"""Spatio-temporal guidance for a pipeline that has none: one more forward, with heads skipped."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from .._core import Pass
from .._hooks.dispatcher import HookDispatcher


def _is_batch(value: object) -> bool:
    """Some models give a list of rows in place of a tensor."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], Tensor)


def _predictions_in(output: Any) -> list[Tensor | None]:
    leaves = _pytree.tree_leaves(output, is_leaf=_is_batch)
    tensors = (torch.stack(leaf) if _is_batch(leaf) else leaf for leaf in leaves)
    return [one if isinstance(one, Tensor) and one.is_floating_point() else None for one in tensors]


class AddedStg:
    """Every pass of a step is shifted alike, so whatever the pipeline's own guidance makes of them
    is shifted by just as much."""

    def __init__(self) -> None:
        self.is_running = False
        self._shifts: list[Tensor | None] = []
        self._timestep: float | None = None

    def guided(self, dispatcher: HookDispatcher, output: Any, run_again: Callable[[], Any]) -> Any:
        """The output of the forward that has just ended, with the guidance; or None."""
        if self.is_running or not (scale := dispatcher.added_stg()):
            return None
        forward = dispatcher.forward
        passes = forward.passes
        if Pass.cond in passes:
            names = ["perturbed" if one is Pass.cond else "other" for one in passes]
            dispatcher.label(names, sigma=forward.sigma)
            self.is_running = True
            try:
                perturbed = _predictions_in(run_again())
            finally:
                self.is_running = False
            self._timestep = forward.timestep
            self._shifts = [
                None if own is None or other is None else _of_cond(scale * (own - other), passes)
                for own, other in zip(_predictions_in(output), perturbed, strict=True)
            ]
        elif not self._shifts or forward.timestep != self._timestep:
            dispatcher.warn("a pass that runs before its step's cond gets no STG; run cond first")
            return None
        return self._shifted(output, len(passes))

    def _shifted(self, output: Any, parts: int) -> Any:
        leaves, structure = _pytree.tree_flatten(output, is_leaf=_is_batch)
        for place, (own, shift) in enumerate(
            zip(_predictions_in(output), self._shifts, strict=True)
        ):
            if own is not None and shift is not None:
                shifted = own + torch.cat([shift] * parts)
                leaves[place] = list(shifted) if _is_batch(leaves[place]) else shifted
        return _pytree.tree_unflatten(leaves, structure)


def _of_cond(batch: Tensor, passes: list[Pass]) -> Tensor:
    return batch.chunk(len(passes))[passes.index(Pass.cond)]
