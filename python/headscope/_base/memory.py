"""Keeps a lack of memory, in a capture or because of one, from ending the user's generation."""

import math
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar

import torch

_Result = TypeVar("_Result")

_WORDS = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "alloc_failed",  # cuBLAS and cuDNN
    "out_of_device_memory",  # Intel's GPUs
    "invalid buffer size",  # MPS, for one tensor that is too large
)


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for its own CUDA allocators; all else has only words."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, Exception) and any(word in str(error).lower() for word in _WORDS)


class surviving_out_of_memory:  # noqa: N801
    """The user's generation matters more than its profile. As a class it is quicker to enter."""

    def __init__(self, on_failure: Callable[[], object] = lambda: None) -> None:
        self._on_failure = on_failure

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or not is_out_of_memory(error):
            return False
        self._on_failure()
        return True


class Holder(Protocol):
    """It holds memory on a device from one attention call to the next."""

    def holds_memory(self) -> bool: ...

    def release(self) -> None: ...


class _Holders(threading.local):
    def __init__(self) -> None:
        self.all: weakref.WeakSet[Holder] = weakref.WeakSet()


_holders = _Holders()


def register(holder: Holder) -> None:
    """It will be asked to release its memory if this thread runs out."""
    _holders.all.add(holder)


def is_held() -> bool:
    return any(holder.holds_memory() for holder in _holders.all)


def release_all() -> None:
    for holder in list(_holders.all):
        holder.release()


def made_room(error: BaseException) -> bool:
    """Whether `error` is a lack of memory, and the captures had some to give back."""
    if not is_out_of_memory(error) or not is_held():
        return False
    release_all()
    return True


def with_room(work: Callable[[], _Result]) -> _Result:
    """Runs `work`, and once more if it lacked memory that a capture could give back."""
    try:
        return work()
    except Exception as error:
        if not made_room(error):
            raise
    return work()  # Out here, the exception no longer keeps the first try's tensors.


def spare_bytes(device: torch.device) -> float:
    """What no program has claimed. What PyTorch has cached, the model will need again."""
    if device.type == "cpu":
        return math.inf
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
    ask = getattr(sys.modules.get(f"torch.{device.type}"), "mem_get_info", None)
    return 0 if ask is None else int(ask(device)[0])
