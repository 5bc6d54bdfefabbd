"""What a trial gives, and its scores."""

import copy
import dataclasses
import functools
import statistics
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._clips import as_array
from .._core import Error
from .._options import real_number

OwnScore: TypeAlias = Callable[[Any, Any], Any]


@dataclasses.dataclass
class Output:
    given: Any
    grid: _core.TokenLayout | None

    @functools.cached_property
    def native(self) -> _core.Tensor:
        video = self.given
        while isinstance(video, tuple | Mapping) and video:  # Pipelines put the video first.
            video = video[0] if isinstance(video, tuple) else next(iter(video.values()))
        return _core.copy_output(np.asarray(as_array("what generate returned", video), np.float32))


@dataclasses.dataclass
class Outcome:
    outputs: list[Output]
    """A generation's video, or the prediction of each replayed forward."""
    forwards: int

    def sketch(self) -> list[float]:
        return [number for output in self.outputs for number in _core.sketch_of(output.native)]

    def size(self) -> int:
        return sum(output.native.bytes for output in self.outputs)


@dataclasses.dataclass
class Scoring:
    zone: _core.ZoneMask | None = None
    own: OwnScore | None = None
    _zones: dict[str, _core.Zone] = dataclasses.field(default_factory=dict)

    def describe(self, plain: Outcome) -> list[str]:
        grid = plain.outputs[-1].grid
        words = [] if grid is None else [f"grid {grid.frames}x{grid.rows}x{grid.columns}"]
        if self.own is not None:
            words.append(f"scored by {getattr(self.own, '__name__', type(self.own).__name__)}")
        if (zone := self._zone_on(grid)) is not None:
            checksum = zlib.crc32(np.array(zone.tokens, "<i4").tobytes())
            words.append(f"zone {checksum:08x} of {len(zone.tokens)} tokens")
        return words

    def scores(self, plain: Outcome, edited: Outcome) -> dict[str, float]:
        each = [self._of_pair(*pair) for pair in zip(plain.outputs, edited.outputs, strict=True)]
        names = set.intersection(*map(set, each))
        return {name: statistics.mean(scores[name] for scores in each) for name in names}

    def _of_pair(self, plain: Output, edited: Output) -> dict[str, float]:
        zone = self._zone_on(plain.grid)
        scores = _core.measure_change(plain.native, edited.native, plain.grid, zone)
        if self.own is not None:
            spare = copy.deepcopy(plain.given)  # The function may work in place.
            scores["own"] = real_number("score", self.own(spare, edited.given))
        return scores

    def _zone_on(self, grid: _core.TokenLayout | None) -> _core.Zone | None:
        if self.zone is None:
            return None
        if grid is None:
            raise Error("a zone needs the model's grid; give grid=(frames, rows, columns)")
        key = f"{grid.frames} {grid.rows} {grid.columns}"
        if key not in self._zones:
            self._zones[key] = _core.Zone(self.zone, grid)
        return self._zones[key]
