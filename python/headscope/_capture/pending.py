"""Profiles that a device is still computing, so that a capture need not wait at each call.

Their metrics come back together, at the end of the forward. Kept tensors, and maps that do not stay
on the device, start their way at once.
"""

import dataclasses
import itertools
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _core
from .._base import memory
from .._base.call import Call, compact
from .._base.memory import surviving_out_of_memory
from .._engines.queued_profile import OnDevice, QueuedProfile
from .._engines.transfers import Download, fetch
from .._kernels.attention import Floats
from .means import DeviceMeans
from .outputs import give_norms, give_outputs, norms_of
from .segment_shares import with_segment_summaries

_MAX_BYTES = 256_000_000
"""Of pinned or device memory. Past it, the oldest profile is waited for."""


class _KeptSlice:
    """The kept heads of one slice of a call, on their way to the host."""

    def __init__(self, call: Call, request: _core.Request, may_wait: bool) -> None:
        self._request = request
        own = dataclasses.replace(call, v=None).with_heads(request.qk_heads)
        tensors = {"q": own.q, "k": own.k}
        if request.v_heads:
            tensors["v"] = call.head_values(request.v_heads)
        if own.mask is not None:  # It may be the host's own, which the host may write over.
            mask = compact(own.mask)
            tensors["mask"] = mask.clone() if may_wait and not mask.is_cuda else mask
        self._names = list(tensors)
        self.download = Download([tensor.detach() for tensor in tensors.values()])
        self._settings = dataclasses.replace(own, q=None, k=None, mask=None)

    def heads_on_host(self) -> list[_core.Call]:
        arrived = dict(zip(self._names, self.download.wait(), strict=True))
        values = arrived.pop("v").split(1, 2) if "v" in arrived else ()
        by_head = dict(zip(self._request.v_heads, values, strict=True))
        call = dataclasses.replace(self._settings, **arrived)  # type: ignore[arg-type]
        return [
            dataclasses.replace(call.with_heads([place]), v=by_head.get(head)).native()
            for place, head in enumerate(self._request.qk_heads)
        ]


@dataclasses.dataclass
class _Entry:
    request: _core.Request
    shape: _core.ProfileShape
    kept: list[_KeptSlice]
    summaries: Tensor
    results: Download | None
    """The summaries and the maps, if they do not wait for the end of the forward."""
    byte_size: int
    norms: list[Tensor]
    """Of the outputs, if the host gave them."""


class Pending:
    """It hands them to the recorder in the order of their calls."""

    def __init__(self, recorder: _core.Recorder) -> None:
        self._recorder = recorder
        self._entries: deque[_Entry] = deque()
        self._bytes = 0
        self._means = DeviceMeans(recorder)

    def guarding(self, request: _core.Request) -> surviving_out_of_memory:
        return surviving_out_of_memory(lambda: self._recorder.add_out_of_memory(request))

    def add(
        self, request: _core.Request, profile: QueuedProfile, slices: Sequence[Call], rows: slice
    ) -> None:
        may_wait = isinstance(profile, OnDevice)
        keeping = slices if request.qk_heads else ()
        kept = [_KeptSlice(call.with_rows(rows), request, may_wait) for call in keeping]
        give_outputs(request, slices, rows)
        norms = norms_of(slices)
        if not isinstance(profile, OnDevice):
            if norms is not None:
                give_norms(request, fetch(norms).numpy())
            self._record(request, profile, kept)
            return
        memory.register(self)
        profile = with_segment_summaries(request, profile)
        beside = [] if norms is None else [norms]
        results = None
        if request.needs_maps and not (request.averages_maps and self._means.add(request, profile)):
            results = Download([profile.summaries, profile.maps, *beside])
        size = 0 if results is None else results.byte_size
        for one in kept:
            size += one.download.byte_size
        self._recorder.reserve(request)
        self._entries.append(
            _Entry(request, profile.shape, kept, profile.summaries, results, size, beside)
        )
        self._bytes += size
        while self._bytes > _MAX_BYTES and self._entries[0].results is not None:
            self._record_oldest([])
        if self._bytes > _MAX_BYTES:
            self.drain()

    def drain(self) -> None:
        """Waits for the device, and records all but the means of the maps."""
        waiting: dict[torch.device, list[Tensor]] = {}
        for entry in self._entries:
            if entry.results is None:
                parts = waiting.setdefault(entry.summaries.device, [])
                parts += [entry.summaries, *(one.flatten() for one in entry.norms)]
        arrived = {device: iter(_fetch_together(parts)) for device, parts in waiting.items()}
        while self._entries:
            entry = self._entries[0]
            count = 1 + len(entry.norms) if entry.results is None else 0
            self._record_oldest(
                list(itertools.islice(arrived.get(entry.summaries.device, ()), count))
            )

    def end_forward(self) -> None:
        self.drain()
        if self._means and self._means.crowds_device():
            self.release()
        elif self._recorder.wants_means():
            self._means.deliver()

    def flush(self) -> None:
        """Makes the run whole."""
        self.drain()
        self._means.deliver()

    def begin_stage(self) -> None:
        self.flush()
        self._means.takes_more = True

    def holds_memory(self) -> bool:
        """A CUDA download holds only pinned memory, and summaries are too small to matter."""
        is_downloading = self._bytes > 0 and not self._entries[-1].summaries.is_cuda
        return is_downloading or bool(self._means)

    def release(self) -> None:
        """For the rest of the stage, maps then come back call by call."""
        self._means.takes_more = False
        self.flush()

    def _record_oldest(self, arrived: list[Floats]) -> None:
        """`arrived` has its summaries and norms, if they have been fetched."""
        entry = self._entries.popleft()
        self._bytes -= entry.byte_size
        with self.guarding(entry.request):
            maps = None
            if entry.results is not None:
                summaries, maps, *norms = (one.numpy() for one in entry.results.wait())
            else:
                own_tensors = entry.summaries, *entry.norms
                summaries, *norms = arrived or (fetch(one).numpy() for one in own_tensors)
            if norms:
                give_norms(entry.request, norms[0].reshape(entry.norms[0].shape))
            own = entry.shape.summary_floats
            if len(summaries) > own:
                entry.request.set_segment_summaries(summaries[own:])
            profile = entry.shape.profile(summaries[:own], maps)
            self._record(entry.request, profile, entry.kept)

    def _record(
        self, request: _core.Request, profile: _core.Profile, kept: list[_KeptSlice]
    ) -> None:
        by_slice = [one.heads_on_host() for one in kept]
        self._recorder.add(request, profile, list(zip(*by_slice, strict=True)))


def _fetch_together(parts: list[Tensor]) -> list[Floats]:
    """With no room to join them, they are left to be fetched one by one."""
    with surviving_out_of_memory():
        joined = fetch(torch.cat(parts)).numpy()
        ends = itertools.accumulate((part.numel() for part in parts), initial=0)
        return [joined[begin:end] for begin, end in itertools.pairwise(ends)]
    return []
