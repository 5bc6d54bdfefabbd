"""What a trial gives, and its scores."""

import copy
import dataclasses
import functools
import statistics
import zlib
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._analysis.notes import warn_of
from .._base.options import real_number
from .._core import Error
from .._images.clips import as_array, is_pil_image

OwnScore: TypeAlias = Callable[[Any, Any], Any]

_NEEDING_AXES = ("motion", "inside", "outside")


def needs_zone(score: object) -> bool:
    return isinstance(score, str) and score.strip().lower() in ("inside", "outside")


def check_experiment(generate: object, seeds: object, score: object, zone: object) -> None:
    if not callable(generate):
        raise Error("generate must be a function that takes a seed and returns the video")
    if not isinstance(seeds, Iterable):
        raise Error(f"seeds={seeds} is not a list of seeds; give one such as range({seeds})")
    if needs_zone(score) and zone is None:
        raise Error(f"score={score!r} needs zone=")


def _are_frames(values: tuple[Any, ...]) -> bool:
    """As against a pipeline's (video, audio)."""
    shapes = {tuple(getattr(one, "shape", ())) for one in values}
    return is_pil_image(values[0]) or (len(values) > 2 and len(shapes) == 1 and () not in shapes)


def video_in(output: Any) -> Any:
    """Pipelines call the video `frames`, or put it first."""
    while True:
        if isinstance(output, Mapping) and output:
            output = output.get("frames", next(iter(output.values())))
        elif isinstance(output, tuple) and output and not _are_frames(output):
            output = output[0]
        elif hasattr(output, "frames"):
            output = output.frames
        elif is_pil_image(output) and not output.mode.startswith(("I", "F")):
            return output.convert("RGBA")  # A journal's sketch of a lone image counts its alpha.
        else:
            return output


def _stacked(video: Any) -> NDArray[Any]:
    """Of an array, tensor or image, or of lists of those."""
    if is_pil_image(video):
        is_plain = video.mode in ("RGB", "RGBA", "L", "F") or video.mode.startswith("I")
        return np.atleast_3d(video if is_plain else video.convert("RGB"))
    if not isinstance(video, list | tuple) or not video or isinstance(video[0], Real):
        return as_array("what generate returned", video)
    parts = [_stacked(part) for part in video]
    if len({part.shape for part in parts}) > 1:
        raise Error("generate returned a list whose parts differ in shape; return the video alone")
    return np.stack(parts)


@dataclasses.dataclass
class Output:
    given: Any
    grid: _core.TokenLayout | None
    latent_axes: str = ""
    """They apply if its last two axes have the `latent_size`."""
    latent_size: tuple[int, ...] = ()
    is_prediction: bool = False
    """If so, axes that the user gave are likely those of the video, and count last."""

    @functools.cached_property
    def native(self) -> _core.Tensor:
        return _core.copy_output(np.asarray(_stacked(video_in(self.given)), np.float32))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.native.shape)

    @property
    def is_still(self) -> bool:
        """A batch of an image model's results could pass for the frames of a video."""
        return bool(self.latent_axes) and "f" not in self.latent_axes

    def find_axes(self) -> str:
        """A letter for each, such as "bcfhw". Empty if they cannot be told."""
        first, depth = video_in(self.given), 0
        while isinstance(first, list | tuple) and first:
            first, depth = first[0], depth + 1
        if is_pil_image(first) and depth <= 2:
            return "bfhwc"[2 - depth :]
        if (
            len(self.shape) == len(self.latent_axes)
            and self.shape[-2:] == self.latent_size
            and not self.is_still
        ):
            return self.latent_axes
        return _core.find_output_axes(self.native, self.grid)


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
    axes: str = ""
    _found_axes: dict[tuple[int, ...], str] = dataclasses.field(default_factory=dict)
    _zones: dict[str, _core.Zone] = dataclasses.field(default_factory=dict)

    def require_axes(self, plain: Outcome, score: str) -> None:
        """Only `overall` and the user's own score can do without them."""
        for output in plain.outputs:
            if output.is_still and score.strip().lower() == "motion":
                raise Error("score='motion' needs a video, and this model makes images")
            if self.axes:  # Fails if they do not fit.
                axes = self._axes_of(output)
                _core.measure_change(output.native, output.native, output.grid, None, axes)
            elif not self._axes_of(output) and score.strip().lower() in _NEEDING_AXES:
                shape = list(output.shape)
                raise Error(
                    f"score={score!r} cannot be measured: the output's shape {shape} does not tell "
                    "which axis is the frames. Give output_axes=, such as 'bcfhw', 'fchw' or "
                    "'fhwc' (batch, channels, frames, height, width), or for tokens give grid="
                )

    def describe(self, plain: Outcome) -> list[str]:
        grid = plain.outputs[-1].grid
        words = [] if grid is None else [f"grid {grid.frames}x{grid.rows}x{grid.columns}"]
        if self.own is not None:
            words.append(f"scored by {getattr(self.own, '__name__', type(self.own).__name__)}")
        return words + self.describe_zone(grid)

    def describe_zone(self, grid: _core.TokenLayout | None) -> list[str]:
        if (zone := self._zone_on(grid)) is None:
            return []
        checksum = zlib.crc32(np.array(zone.tokens, "<i4").tobytes())
        return [f"zone {checksum:08x} of {len(zone.tokens)} tokens"]

    def scores(self, plain: Outcome, edited: Outcome) -> dict[str, float]:
        each = [self._of_pair(*pair) for pair in zip(plain.outputs, edited.outputs, strict=True)]
        names = set.intersection(*map(set, each))
        return {name: statistics.mean(scores[name] for scores in each) for name in names}

    def probe_for(self, output: Output, score: str, seed: int) -> NDArray[np.float32]:
        zone, axes = self._zone_on(output.grid), self._axes_of(output)
        return _core.probe_for(output.native, score, seed, output.grid, zone, axes)

    def _of_pair(self, plain: Output, edited: Output) -> dict[str, float]:
        zone = self._zone_on(plain.grid)
        axes = self._axes_of(plain)
        scores = _core.measure_change(plain.native, edited.native, plain.grid, zone, axes)
        if plain.is_still:
            scores.pop("motion", None)
        if self.own is not None:
            spare = copy.deepcopy(plain.given)  # The function may work in place.
            scores["own"] = real_number("score", self.own(spare, edited.given))
        return scores

    def _axes_of(self, output: Output) -> str:
        """Found once for a shape, so that all seeds are read alike."""
        if output.shape not in self._found_axes:
            given = "" if output.is_prediction else self.axes
            self._found_axes[output.shape] = given or output.find_axes() or self.axes
        return self._found_axes[output.shape]

    def _zone_on(self, grid: _core.TokenLayout | None) -> _core.Zone | None:
        if self.zone is None:
            return None
        if grid is None:
            raise Error("a zone needs the model's grid; give grid=(frames, rows, columns)")
        key = f"{grid.frames} {grid.rows} {grid.columns}"
        if key not in self._zones:
            self._zones[key] = _core.Zone(self.zone, grid)
            warn_of(self._zones[key].notes)  # Now, and not after hours of trials.
        return self._zones[key]
