"""Copies between the host and a device that do not stop the device's queue."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import _core
from .._call import Array
from .started import Started


def as_tensor(array: Array, device: torch.device | None = None) -> Tensor:
    if isinstance(array, Tensor):
        return array.detach().to(device)
    # PyTorch takes no NumPy array that is read-only, reversed or byte-swapped.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C")).to(device)


def upload(indices: Sequence[int], device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """For reading only."""
    if device.type != "cuda":
        return _uploaded(tuple(indices), device, dtype)
    on_host = torch.tensor(indices, dtype=dtype, device="cpu")
    return on_host.pin_memory().to(device, non_blocking=True)


@functools.lru_cache(64)
def _uploaded(indices: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Without pinned memory a copy waits, but a model's calls repeat the same few lists."""
    with torch.inference_mode(False):
        return torch.tensor(indices, dtype=dtype, device=device)


class Download:
    """On CUDA it starts at once, into pinned memory. Elsewhere it holds the tensors until it is
    waited for, so they must be the caller's own."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.byte_size = sum(tensor.nbytes for tensor in tensors)
        self._tensors = list(tensors)
        self._arrival = None
        if on_cuda := [tensor for tensor in tensors if tensor.is_cuda]:
            self._tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
            self._arrival = torch.cuda.current_stream(on_cuda[0].device).record_event()

    def is_ready(self) -> bool:
        if self._arrival is not None:
            return bool(self._arrival.query())
        return all(tensor.is_cpu for tensor in self._tensors)

    def wait(self) -> list[Tensor]:
        if self._arrival is not None:
            self._arrival.synchronize()
        return [tensor.cpu() for tensor in self._tensors]

    def then(self, finish: Callable[..., _core.Profile]) -> Started:
        return Started(lambda: finish(*self.wait()), self.is_ready, self.byte_size)
