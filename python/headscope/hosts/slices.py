"""Collects the calls of a module that may be slices of the queries of one self-attention."""

import dataclasses
from collections.abc import Iterator

import torch
from torch import Tensor

from .._base import memory
from .._base.call import Call, ShapeOnly, version_of


def _view_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _shape_of(call: Call) -> ShapeOnly:
    tensors = (call.q, call.k, call.values)
    q, k, v = (torch.empty(x.shape, dtype=x.dtype, device="meta") for x in tensors)
    return ShapeOnly(q, k, v, None, call.num_heads, call.scale, call.causal)


class QuerySlices:
    """A model that slices to save memory may write over its tensors, so they are copied, but only
    if their values will be read. `trusts_keys` says that it leaves k alone between the slices."""

    def __init__(self, needs_values: bool, trusts_keys: bool) -> None:
        self._needs_values = needs_values
        self._trusts_keys = trusts_keys
        self._runs: list[list[Call]] = []
        """Of consecutive calls with the same keys."""
        self._last_keys: tuple[Tensor, int | None] | None = None

    def add(self, call: Call) -> None:
        if self._needs_values:
            with memory.surviving_out_of_memory(self.release):
                self._add_copy(call)
        if self._needs_values:
            memory.register(self)
            return
        if not self._runs or self._runs[-1][-1].k.shape != call.k.shape:
            self._runs.append([])
        self._runs[-1].append(_shape_of(call))

    def holds_memory(self) -> bool:
        return self._needs_values and bool(self._runs)

    def release(self) -> None:
        self._needs_values, self._last_keys = False, None
        self._runs = [[_shape_of(call) for call in run] for run in self._runs]

    def joined(self) -> Iterator[list[Call]]:
        """Consecutive calls whose queries add up to their keys come together, others alone."""
        runs, self._runs, self._last_keys = self._runs, [], None
        for calls in runs:
            while calls:
                group = _leading_slices(calls) or calls[:1]
                del calls[: len(group)]
                yield group

    def _add_copy(self, call: Call) -> None:
        q = call.q.detach().clone()
        if self._has_last_keys(call.k):
            last = self._runs[-1][-1]
            self._runs[-1].append(dataclasses.replace(call, q=q, k=last.k, v=last.v))
        else:
            k, v = call.k.detach().clone(), call.values.detach().clone()
            self._runs.append([dataclasses.replace(call, q=q, k=k, v=v)])
        self._last_keys = call.k, version_of(call.k)  # Holding it keeps its address from reuse.

    def _has_last_keys(self, k: Tensor) -> bool:
        if self._last_keys is None or self._last_keys[0].shape != k.shape:
            return False
        last, version = self._last_keys
        if self._trusts_keys and version == version_of(k) and _view_of(last) == _view_of(k):
            return True
        # Only the values can tell now, and that waits for the device.
        return torch.equal(k.detach().nan_to_num(), self._runs[-1][-1].k.nan_to_num())


def _leading_slices(calls: list[Call]) -> list[Call] | None:
    keys = calls[0].k.shape[1]
    slices: list[Call] = []
    offset = 0
    for call in calls:
        if offset >= keys or call.causal:
            break
        slices.append(dataclasses.replace(call, query_offset=offset))
        offset += call.q.shape[1]
    return slices if offset == keys else None
