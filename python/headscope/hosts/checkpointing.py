"""Has gradient checkpointing recompute attention just as it was first computed.

A checkpointed region runs again in the backward pass, which may come after further forwards or
after the `with` block has ended. By then the step is another, and the edits may be gone. So each
region logs what was done to its calls, and its recomputation repeats the log and records nothing.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch.utils.checkpoint
from torch import Tensor, nn

from .._hooks.clients import Rewrite


@dataclass(frozen=True)
class LoggedCall:
    shapes: tuple[torch.Size, torch.Size]
    """Of q and k, by which a recomputation that goes astray is noticed."""
    rewrite: Rewrite | None


@dataclass(frozen=True)
class LoggedModule:
    module: nn.Module
    overrides: dict[str, Any]
    after_module: Callable[[Tensor], Tensor] | None


@dataclass
class RegionLog:
    """What one host did within one checkpointed region, in order."""

    calls: list[LoggedCall] = field(default_factory=list)
    modules: list[LoggedModule] = field(default_factory=list)
    encloses_model: bool = False
    """Whether the region holds whole forwards, rather than a part of one."""

    def changes_modules(self) -> bool:
        return any(one.overrides or one.after_module for one in self.modules)

    def changes_anything(self) -> bool:
        return self.changes_modules() or any(call.rewrite for call in self.calls)


class Replayer(Protocol):
    def replaying(self, log: RegionLog) -> contextlib.AbstractContextManager[None]: ...


Region = dict[Replayer, RegionLog]


class _Regions(threading.local):
    def __init__(self) -> None:
        self.open: list[Region] = []
        self.is_recomputing = False


_regions = _Regions()
_lock = threading.Lock()
_users = 0
_patches = contextlib.ExitStack()


def is_recomputing() -> bool:
    return _regions.is_recomputing


def open_logs(host: Replayer) -> list[RegionLog]:
    """The host's log in each region that this thread is in."""
    return [region.setdefault(host, RegionLog()) for region in _regions.open]


@contextlib.contextmanager
def logging_region() -> Iterator[Region]:
    region: Region = {}
    _regions.open.append(region)
    try:
        yield region
    finally:
        _regions.open.pop()


def recompute(region: Region, function: Callable[..., Any], *args: Any) -> Any:
    outer = _regions.open, _regions.is_recomputing
    _regions.open, _regions.is_recomputing = [], True
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(following_checkpoints())  # For regions within this one.
            for host, log in region.items():
                if log.changes_anything():
                    stack.enter_context(host.replaying(log))
            return function(*args)
    finally:
        _regions.open, _regions.is_recomputing = outer


def _patch_torch(stack: contextlib.ExitStack) -> None:
    """PyTorch has no hook for either of its two ways to checkpoint, so each gets a wrapper."""
    module: Any = torch.utils.checkpoint
    forward, saving = module.CheckpointFunction.forward, module._checkpoint_hook

    def reentrant_forward(context: Any, *args: Any) -> Any:
        with logging_region() as region:
            output = forward(context, *args)
        context.run_function = functools.partial(recompute, region, context.run_function)
        return output

    @contextlib.contextmanager
    def saving_lazily(frame: Any) -> Iterator[None]:
        with logging_region() as region, saving(frame):
            frame.recompute_fn = functools.partial(recompute, region, frame.recompute_fn)
            yield

    stack.callback(setattr, module.CheckpointFunction, "forward", staticmethod(forward))
    module.CheckpointFunction.forward = staticmethod(reentrant_forward)
    stack.callback(setattr, module, "_checkpoint_hook", saving)
    module._checkpoint_hook = saving_lazily


@contextlib.contextmanager
def following_checkpoints() -> Iterator[None]:
    """While any thread is in here, checkpointed regions keep logs."""
    global _users
    with _lock:
        if _users == 0:
            _patch_torch(_patches)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _patches.close()
