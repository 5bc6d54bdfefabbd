"""Copies between the host and a device that do not stop the device's queue."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._base.call import Array

_MOST_PINNED_BYTES = 16 * 2**20
"""Of one upload. PyTorch never gives pinned memory back, and Windows allows little of it."""


def as_tensor(array: Array, device: torch.device | None = None) -> Tensor:
    if isinstance(array, Tensor):
        return array.detach().to(device)
    # PyTorch takes no NumPy array that is read-only, reversed or byte-swapped.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C")).to(device)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host. A copy from memory that is not pinned would wait for the GPU."""
    if device.type != "cuda" or tensor.nbytes > _MOST_PINNED_BYTES:
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def upload(indices: Sequence[int], device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """For reading only, as a model's calls repeat the same few lists and so share their copies."""
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    return uploaded(tuple(indices), device, dtype, stream)


@functools.lru_cache(256)
def uploaded(
    indices: tuple[int, ...], device: torch.device, dtype: torch.dtype, stream: int
) -> Tensor:
    """`stream` is the present one. Another could read the copy before it has arrived."""
    with torch.inference_mode(False):
        return send(torch.tensor(indices, dtype=dtype, device="cpu"), device)


def fetch(tensor: Tensor) -> Tensor:
    """Waits for the device, and takes no pinned memory, which PyTorch would never give back."""
    return tensor.cpu()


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

    def wait(self) -> list[Tensor]:
        if self._arrival is not None:
            self._arrival.synchronize()
        return [tensor.cpu() for tensor in self._tensors]
