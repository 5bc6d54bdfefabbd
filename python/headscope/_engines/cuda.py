"""Gives the native CUDA kernels PyTorch's stream, and memory from its allocator."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .. import _core
from .._call import Call
from .started import Started
from .transfers import Download, as_tensor, upload

_ALIGNMENT = 16


@contextlib.contextmanager
def _launching_on(device: torch.device) -> Iterator[tuple[int, int, int]]:
    """The device's number, its stream, and the launcher, where 0 is the one that is built in."""
    with torch.cuda.device(device):
        yield device.index, torch.cuda.current_stream().cuda_stream, 0


def _readable(tensor: Tensor) -> Tensor:
    steps = [tensor.data_ptr(), *(stride * tensor.itemsize for stride in tensor.stride()[:-1])]
    if tensor.stride(-1) == 1 and all(step % _ALIGNMENT == 0 for step in steps):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _prepared(call: Call, with_values: bool) -> Call:
    def place(array: Tensor) -> Tensor:
        return as_tensor(array, call.q.device).resolve_neg()

    return dataclasses.replace(
        call,
        q=_readable(place(call.q)),
        k=_readable(place(call.k)),
        v=_readable(place(call.values)) if with_values else None,
        mask=None if call.mask is None else place(call.mask),
    )


def _start(
    slices: Sequence[Call], options: _core.ProfileOptions | None, output: Tensor | None
) -> Started:
    """The memory can be freed on return, as the allocator reuses it only later in the stream."""
    calls = [_prepared(call, output is not None) for call in slices]
    device = calls[0].q.device
    job = _core.CudaJob([call.native() for call in calls], options)
    with _launching_on(device) as launching:
        indices = upload(job.indices, device, torch.int32)
        scratch, results = (
            torch.empty(count, dtype=torch.float32, device=device)
            for count in (job.scratch_floats, job.result_floats)
        )
        buffers = (indices, scratch, results, output)
        job.launch([0 if one is None else one.data_ptr() for one in buffers], *launching)
        return Download([results]).then(lambda copied: job.finish(copied.numpy()))


def _new_output(call: Call) -> Tensor:
    output: Tensor = call.q.new_empty(call.q.shape)
    return output.view(*output.shape[:2], call.native().heads, -1)


def start_profile(slices: Sequence[Call], options: _core.ProfileOptions) -> Started:
    return _start(slices, options, None)


def attention(call: Call) -> Tensor:
    output = _new_output(call)
    _start([call], None, output)
    return output


def attention_with_profile(call: Call, options: _core.ProfileOptions) -> tuple[Tensor, Started]:
    output = _new_output(call)
    return output, _start([call], options, output)
