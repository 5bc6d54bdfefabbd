"""Gives the native CUDA kernels PyTorch's stream, and memory from its allocator."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .. import _core
from .._base.call import Array, Call
from .queued_profile import OnDevice
from .transfers import as_tensor, uploaded


@contextlib.contextmanager
def _launching_on(device: torch.device) -> Iterator[tuple[int, int, int]]:
    """The device's number, its stream, and the launcher, where 0 is the one that is built in."""
    with torch.cuda.device(device):
        yield device.index, torch.cuda.current_stream().cuda_stream, 0


def _is_at_hand(array: Array | None, device: torch.device) -> bool:
    if array is None:
        return True
    return isinstance(array, Tensor) and array.device == device and not array.is_neg()


def _prepared(call: Call, with_values: bool) -> Call:
    """The call itself, unless the kernels cannot read its tensors where they lie."""
    device = call.q.device
    arrays: list[Array] = [call.q, call.k, call.values if with_values else None, call.mask]
    if not all(_is_at_hand(array, device) for array in arrays):
        arrays = [None if x is None else as_tensor(x, device).resolve_neg() for x in arrays]
        call = call.with_tensors(*arrays)
    if _core.is_readable_by_cuda(call.described, with_values):
        return call
    packing = torch.contiguous_format
    q, k, v = (None if x is None else x.detach().clone(memory_format=packing) for x in arrays[:3])
    return call.with_tensors(q, k, v, call.mask)


class _Job:
    """Its memory can be freed once it is queued, as the allocator reuses that only later in the
    stream."""

    def __init__(
        self,
        slices: Sequence[Call],
        options: _core.ProfileOptions | None,
        with_output: bool,
        rows: slice | None = None,
    ) -> None:
        self._calls = [_prepared(call, with_output) for call in slices]
        self._device = self._calls[0].q.device
        first_and_count = None if rows is None else (rows.start, rows.stop - rows.start)
        described = [call.described for call in self._calls]
        self._native = _core.CudaJob(described, options, with_output, first_and_count)

    def new_profile(self) -> OnDevice:
        shape = self._native.shape
        return OnDevice(shape, self._floats(shape.summary_floats), self._floats(shape.map_floats))

    def new_output(self) -> Tensor:
        [call] = self._calls
        output: Tensor = call.q.new_empty(call.q.shape)
        return output.view(*output.shape[:2], call.described.heads, -1)

    def launch(self, profile: OnDevice | None, output: Tensor | None) -> None:
        with _launching_on(self._device) as (number, stream, launcher):
            indices = uploaded(tuple(self._native.indices), self._device, torch.int32, stream)
            scratch = self._floats(self._native.scratch_bytes // torch.float32.itemsize)
            results = (None, None) if profile is None else (profile.summaries, profile.maps)
            buffers = (indices, scratch, *results, output)
            addresses = [0 if one is None else one.data_ptr() for one in buffers]
            self._native.launch(addresses, number, stream, launcher)

    def _floats(self, count: int) -> Tensor:
        return torch.empty(count, dtype=torch.float32, device=self._device)


def start_profile(
    slices: Sequence[Call], options: _core.ProfileOptions, rows: slice | None
) -> OnDevice:
    job = _Job(slices, options, with_output=False, rows=rows)
    profile = job.new_profile()
    job.launch(profile, None)
    return profile


def attention(call: Call) -> Tensor:
    job = _Job([call], None, with_output=True)
    output = job.new_output()
    job.launch(None, output)
    return output


def attention_with_profile(call: Call, options: _core.ProfileOptions) -> tuple[Tensor, OnDevice]:
    job = _Job([call], options, with_output=True)
    output, profile = job.new_output(), job.new_profile()
    job.launch(profile, output)
    return output, profile
