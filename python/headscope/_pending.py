"""Profiles that a device is still computing, so that a capture need not wait at each call."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from . import _core
from ._call import Call, compact
from ._engines.started import Started
from ._engines.transfers import Download
from .hosts import Site

_MAX_BYTES = 256_000_000
"""Of pinned or device memory. Past it, the oldest profile is waited for."""


@contextlib.contextmanager
def surviving_out_of_memory(on_failure: Callable[[], object] = lambda: None) -> Iterator[None]:
    """The user's generation matters more than its profile."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # PyTorch has a class for this on CUDA, and only its words on other devices.
        words = ("out of memory", "can't allocate memory", "not enough memory")
        if not isinstance(error, MemoryError) and not any(one in str(error) for one in words):
            raise
        on_failure()


class _KeptSlice:
    """The kept heads of one slice of a call, on their way to the host."""

    def __init__(self, call: Call, heads: list[int]) -> None:
        own = call.with_heads(heads)
        tensors = [own.q, own.k, own.values]
        if own.mask is not None:  # It may be the host's own, which the host may write over.
            mask = compact(own.mask)
            tensors.append(mask if mask.is_cuda or mask.is_cpu else mask.clone())
        self.download = Download([tensor.detach() for tensor in tensors])
        self._settings = dataclasses.replace(own, q=None, k=None, v=None, mask=None)

    def on_host(self) -> Call:
        arrived = zip(("q", "k", "v", "mask"), self.download.wait(), strict=False)
        return dataclasses.replace(self._settings, **dict(arrived))  # type: ignore[arg-type]


@dataclasses.dataclass
class _Entry:
    site: Site
    request: _core.Request
    profile: Started
    kept: list[_KeptSlice]

    def is_ready(self) -> bool:
        return self.profile.is_ready() and all(one.download.is_ready() for one in self.kept)

    def byte_size(self) -> int:
        return self.profile.byte_size + sum(one.download.byte_size for one in self.kept)


class Pending:
    """It hands them to the recorder in the order of their calls."""

    def __init__(self, recorder: _core.Recorder) -> None:
        self._recorder = recorder
        self._entries: deque[_Entry] = deque()

    def add(
        self, site: Site, request: _core.Request, profile: Started, slices: Sequence[Call]
    ) -> None:
        kept = [_KeptSlice(call, request.qk_heads) for call in slices if request.qk_heads]
        self._entries.append(_Entry(site, request, profile, kept))
        while self._entries and (self._entries[0].is_ready() or self._is_too_large()):
            self._record_oldest()

    def guarding(self, request: _core.Request) -> contextlib.AbstractContextManager[None]:
        return surviving_out_of_memory(lambda: self._recorder.add_out_of_memory(request))

    def make_way_for(self, site: Site) -> None:
        """The recorder numbers a site's further evaluations by the records that it has."""
        while any(entry.site == site for entry in self._entries):
            self._record_oldest()

    def drain(self) -> None:
        while self._entries:
            self._record_oldest()

    def _is_too_large(self) -> bool:
        return sum(entry.byte_size() for entry in self._entries) > _MAX_BYTES

    def _record_oldest(self) -> None:
        entry = self._entries.popleft()
        with self.guarding(entry.request):
            slices = [one.on_host() for one in entry.kept]
            kept = [
                [call.with_heads([place]).native() for call in slices]
                for place in range(len(entry.request.qk_heads))
            ]
            self._recorder.add(entry.request, entry.profile.result(), kept)
