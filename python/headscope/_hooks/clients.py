"""The two ways to take part in a model's attention: watching its calls, and wrapping them.

Captures and sweeps watch. Hooks, edits and pinned backends wrap. A new feature derives from one of
the two classes here, and neither the hosts nor the dispatcher need to know of it.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, TypeAlias

from torch import Tensor, nn

from .. import _core
from .._base.call import Call
from .._base.segments import GivenLayout
from .calls import Attend, CallPosition, StreamBlock
from .events import Event

if TYPE_CHECKING:
    from .dispatcher import HookDispatcher

Rewrite: TypeAlias = Callable[[Call, Attend], Tensor]
"""Computes a call's output, given the next layer inwards. Gradient checkpointing keeps it and runs
it again, so it changes no state and holds none of the call's tensors."""


@dataclass(frozen=True)
class Wrapping:
    """What a wrapper does to one call."""

    rewrite: Rewrite
    recorded: Call | None = None
    """What watchers see in place of the call."""
    after_module: Callable[[Tensor], Tensor] | None = None
    """Changes the result of the attention's module, after its output projection."""


class Layer(IntEnum):
    """From the model inwards. Within a layer, what was opened first lies outermost."""

    AUDIT = 0
    HOOK = 1
    EDIT = 2
    BACKEND = 3

    @property
    def alters(self) -> bool:
        """Whether it may change what the attention means."""
        return self in (Layer.HOOK, Layer.EDIT)


class Client:
    """What both kinds are told of each forward."""

    dispatcher: "HookDispatcher"
    layout = GivenLayout()
    steers = False
    """Whether hosts must take the path on which calls can be wrapped."""

    def begin_forward(self, forward: _core.Forward) -> None: ...

    def around_forward(self, model: nn.Module) -> contextlib.AbstractContextManager[None]:
        """Open while the model computes the forward that has just begun."""
        return contextlib.nullcontext()

    def notice(self, event: Event) -> None: ...

    def warn(self, warning: str) -> None: ...

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        """`expected` are the attentions that should have been seen."""

    def close(self, is_interrupted: bool) -> None:
        """It has left the dispatcher."""

    def finish(self) -> None:
        """After a block that ended well. Raises if the client never got to do its work."""


class Watcher(Client, ABC):
    """Sees calls as the model made them, and changes nothing."""

    reads_norms = False
    keeps_outputs = False

    @property
    def is_watching(self) -> bool:
        return True

    @abstractmethod
    def wants(self, site: StreamBlock) -> bool:
        """Whether `watch` will read the values of this forward's calls there."""

    @abstractmethod
    def watch(
        self, position: CallPosition, slices: Sequence[Call], skipped: _core.Pass | None
    ) -> None:
        """One attention, whole or as slices of its queries. `skipped` rows are thrown away."""


class Wrapper(Client, ABC):
    """May change how a call is computed."""

    steers = True
    layer: Layer

    @abstractmethod
    def covers(self, site: StreamBlock) -> bool:
        """Whether `wrap` needs this forward's calls there."""

    @abstractmethod
    def wrap(self, position: CallPosition, call: Call) -> Wrapping | None:
        """Offered each call once, as the model made it. None leaves it alone."""

    def replaces_stg(self) -> bool:
        """Whether the host must leave out its own STG in this forward."""
        return False

    def added_stg(self) -> float:
        """The scale of a perturbed pass that the host must add at this step, or 0."""
        return 0
