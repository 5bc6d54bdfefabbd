"""Reads a sampler's state from its local variables, where it tells the model nothing.

Only the call stack says which sampler is running now: several may share a model, and a scheduler
keeps its state while a hand-written loop uses the model. If a library renames a variable, nothing
is found here, steps are told apart by their timesteps, and the run's `labels` say so.
"""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Protocol

BY_TIMESTEPS = "changes of the timestep"


class SamplerState(Protocol):
    """What each framework's reader knows of the forward that it has just labelled."""

    labelled_by: str

    @property
    def steps(self) -> int | None: ...


def locals_where(has_names: Callable[[tuple[str, ...]], bool]) -> Iterator[dict[str, Any]]:
    """Of the calls whose variables' names pass the test, innermost first. Reading a frame's locals
    keeps them alive, so no other is read: a pipeline holds a model that it means to free."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if has_names(frame.f_code.co_varnames + frame.f_code.co_cellvars):
            yield frame.f_locals
        frame = frame.f_back


def locals_with(*names: str) -> Iterator[dict[str, Any]]:
    """Of the calls that have any of these variables."""
    return locals_where(lambda own: any(name in own for name in names))
