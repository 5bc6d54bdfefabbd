"""What hosts and clients tell besides attention calls. A client ignores what it has no use for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from .. import _core
from .calls import StreamBlock


class Event:
    pass


@dataclass
class Outlined(Event):
    """Told in each forward, as early as its calls are known. Only a new stage needs `make`."""

    make: Callable[[], _core.StageOutline]


@dataclass
class Skipped(Event):
    """Guidance leaves an attention out for the whole batch."""

    site: StreamBlock


@dataclass
class Hidden(Event):
    """An attention could not be seen, because of `cause`."""

    site: StreamBlock
    cause: str


@dataclass
class Predicted(Event):
    """`denoised` brings the forward's prediction to the CPU, which may run out of memory."""

    modality: _core.Modality
    denoised: Callable[[], Tensor]
    on_device: Callable[[], Tensor]
    """The same where it was made, with any gradient."""


@dataclass
class ModelReturned(Event):
    """The call that was the forward. It comes after any prediction."""

    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any


@dataclass
class ModelDescribed(Event):
    facts: Mapping[str, Any]


@dataclass
class GuidanceFault(Event):
    """Something that the host's own guidance gets wrong."""

    finding: str


@dataclass
class WordsShifted(Event):
    """The prompt does not begin where the text does."""

    caution: str


@dataclass
class Listed(Event):
    """Entries for one of the run's lists: "edits", "hooks", "backends", "engines", "labels"."""

    kind: str
    entries: Sequence[str]


@dataclass
class Routed(Event):
    """The phrases that routes weight in this forward: the words, and an index list of tokens."""

    phrases: Sequence[tuple[str, str]]


@dataclass
class Edited(Event):
    """What the edits do to a call that is about to run."""

    shape: _core.CallShape
    plan: _core.SteerPlan
