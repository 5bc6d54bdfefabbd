"""Counts what passes between the host and a device, from the calls that PyTorch gets."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_READS = ("item", "tolist", "__bool__", "__float__", "__int__", "equal", "nonzero", "cpu")


class Traffic(torch.overrides.TorchFunctionMode):
    """With "cpu" for the device, every tensor counts as being on it, until it is downloaded."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self.downloaded = 0
        """Bytes."""
        self.syncs = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not args or not isinstance(args[0], Tensor) or args[0].device.type != self._device:
            return result
        name = func.__name__
        is_copy = name == "cpu" or (name == "to" and result.device != args[0].device)
        # A download that does not block is waited for later, through an event.
        self.syncs += name in _READS or is_copy or _indexes_by_list(name, args)
        self.downloaded += result.nbytes if is_copy else 0
        return result


def _indexes_by_list(name: str, args: Sequence[Any]) -> bool:
    """The list is copied from memory that is not pinned, which waits for the device."""
    if name not in ("__getitem__", "__setitem__"):
        return False
    indices = args[1] if isinstance(args[1], tuple) else (args[1],)
    return any(isinstance(index, list) for index in indices)
