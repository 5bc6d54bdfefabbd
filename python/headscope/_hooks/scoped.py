"""What hooks and pinned backends share: the streams and blocks that they are for."""

import warnings
from abc import ABC
from collections.abc import Sequence

from .. import _core
from .._base.options import Indices, index_text
from .._steer.edits import SteerWarning
from .calls import CallPosition, StreamBlock
from .clients import Wrapper
from .dispatcher import Host


class ScopedWrapper(Wrapper, ABC):
    def __init__(self, host: Host, streams: str, blocks: Indices) -> None:
        self._streams = _core.parse_streams(streams, host.streams)
        self._blocks = _core.IndexList(index_text("blocks", blocks), "block")
        self._blocks = self._blocks.numbered(host.block_lists)
        self._seen: set[StreamBlock] = set()
        self._warnings: set[str] = set()
        self.scope = f"streams {streams}, blocks {self._blocks.text()}"
        self.has_run = False
        if (structure := host.structure()) is not None:
            self._blocks.resolve(structure.blocks)

    def begin_forward(self, forward: _core.Forward) -> None:
        self._seen = set()

    def covers(self, site: StreamBlock) -> bool:
        return site[0] in self._streams and self._blocks.contains(site[1])

    def note_call(self, position: CallPosition) -> bool:
        """Returns whether the call is covered."""
        site = position.stream, position.block
        self._seen.add(site)
        is_covered = self.covers(site)
        self.has_run |= is_covered
        return is_covered

    def missed(self, expected: Sequence[StreamBlock]) -> list[StreamBlock]:
        return [site for site in expected if self.covers(site) and site not in self._seen]

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            warnings.warn(warning, SteerWarning, stacklevel=1)
