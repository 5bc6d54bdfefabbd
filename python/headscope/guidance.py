"""LTX-2's guidance: its formula, keep-masks and reference weights, and the diagnosis of a run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from typing_extensions import Unpack

from . import _core
from ._call import Array, is_torch
from ._choice import HeatmapStyle, MapStyle, style_of, warn_of
from ._clips import Frames, as_array
from ._core import Error
from ._edits import Edit, Reference, wrap_edit
from ._figure import Figure
from ._kernels import Floats
from ._options import Grid, Indices, fill, index_text, layout_of, whole_number
from ._run import Run, native_run

__all__ = [
    "Diagnosis",
    "Guider",
    "KeepMask",
    "attention_bias",
    "attention_mask",
    "diagnose",
    "plot_weights",
    "reference_weights",
]


def _floats(name: str, value: Array) -> Floats:
    return as_array(name, value).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Guider:
    """g = c + (cfg - 1)(c - uncond) + stg (c - perturbed) + (modality - 1)(c - isolated).

    `rescale` moves g's standard deviation towards c's: over the whole batch as in ltx_core, or
    with `rescale_rows` for each row as in diffusers. With `skip_step=n`, only every (n + 1)th step
    is computed.
    """

    cfg: float = 1
    stg: float = 0
    modality: float = 1
    rescale: float = 0
    skip_step: int = 0
    rescale_rows: bool = False

    def __post_init__(self) -> None:
        self._native().validate()

    def _native(self) -> _core.Guider:
        return fill(_core.Guider(), **asdict(self))

    @property
    def passes(self) -> list[str]:
        """Those that must run."""
        return ["cond"] + [one.name for one in _core.Pass if self._native().weight(one) != 0]

    def skips(self, step: int) -> bool:
        """Whether the step reuses the result of the one before."""
        return self._native().skips(whole_number("step", step))

    def __call__(
        self,
        cond: Array,
        uncond: Array | None = None,
        perturbed: Array | None = None,
        isolated: Array | None = None,
    ) -> Array:
        """From each pass's denoised prediction. Computed in float32, returned like `cond`."""
        others = {"uncond": uncond, "perturbed": perturbed, "isolated": isolated}
        given = [None if one is None else _floats(name, one) for name, one in others.items()]
        guided = self._native().combine(_floats("cond", cond), *given)
        return cond.new_tensor(guided) if is_torch(cond) else guided


class KeepMask:
    """Which attentions each sample of a batch skips. `steer` applies it to every forward.

    A sample maps types to blocks, such as {"video_self": [28], "audio_to_video": "all"}. The types
    are video_self, audio_self, audio_to_video and video_to_audio. None means all blocks, as in
    ltx_core, and an empty list none.
    """

    def __init__(self, samples: Iterable[Mapping[str, Indices | None]], blocks: int = 48) -> None:
        samples = list(samples)
        if not all(isinstance(sample, Mapping) for sample in samples):
            raise Error("give a dict for each sample, such as [{}, {'video_self': [28]}]")
        perturbations = [
            {
                _type_of(name): "all" if chosen is None else index_text("blocks", chosen)
                for name, chosen in sample.items()
            }
            for sample in samples
        ]
        self._native = _core.KeepMask(perturbations, whole_number("blocks", blocks))

    @property
    def values(self) -> Floats:
        """[type, block, sample]: 1 keeps and 0 skips."""
        return self._native.values()

    def any_in_batch(self, kind: str, block: int) -> bool:
        return self._native.any_in_batch(_type_of(kind), whole_number("block", block))

    def all_in_batch(self, kind: str, block: int) -> bool:
        """Whether the attention need not be computed at all."""
        return self._native.all_in_batch(_type_of(kind), whole_number("block", block))

    def plot(self, **style: Unpack[HeatmapStyle]) -> Figure:
        return Figure(self._native.plot(style_of(style, HeatmapStyle)))

    def __iter__(self) -> Iterator[Edit]:
        """The skips that it stands for."""
        return map(wrap_edit, self._native.edits())

    def _repr_png_(self) -> bytes:
        return self.plot().png()


def _type_of(kind: Any) -> _core.Stream:
    return _core.parse_perturbation_type(str(getattr(kind, "name", kind)))


def reference_weights(mask: Frames | None, grid: Grid, strength: float = 1) -> Floats:
    """[frames, rows, columns]: an image or video on a reference's grid, times `strength`."""
    layout = layout_of(grid, (0, 0))
    if layout is None:
        raise Error("give the reference's latent grid as (frames, rows, columns)")
    return _core.reference_weights(Reference(mask, strength)._native, layout)


def _sequence(generated: int, weights: Sequence[Array], other: int) -> _core.ConditionedSequence:
    counts = whole_number("generated", generated), whole_number("other", other)
    return _core.ConditionedSequence(*counts, [_floats("weights", one) for one in weights])


def attention_mask(generated: int, *weights: Array, other: int = 0) -> Floats:
    """[tokens, tokens] of weights for `generated` tokens, `other` conditioning tokens, and then a
    reference for each array of `weights`. ltx_core takes this as a modality's attention_mask."""
    return _sequence(generated, weights, other).mask()


def attention_bias(generated: int, *weights: Array, other: int = 0) -> Floats:
    """The logarithm of `attention_mask`, with the lowest float32 for a weight of 0."""
    return _sequence(generated, weights, other).bias()


def plot_weights(weights: Array, **style: Unpack[MapStyle]) -> Figure:
    """Draws `reference_weights`, over the reference's `frames` if they are given."""
    options = style_of({"frame_mode": "all", **style}, MapStyle)
    figure = _core.plot_reference_weights(_floats("weights", weights), options)
    warn_of(figure.notes)
    return Figure(figure)


class Diagnosis:
    """`findings` says what is amiss, in words, and `rows` has a dict for each step and pass."""

    def __init__(self, run: _core.Run) -> None:
        self.findings: list[str] = _core.guidance_findings(run)
        self.rows = _core.guidance_table(run).rows()
        self._summary = _core.guidance_summary(run).text("table")

    def __repr__(self) -> str:
        return self._summary + "\n".join(self.findings or ["Nothing is amiss."])


def diagnose(run: Run) -> Diagnosis:
    """What each pass of a captured run skipped, and how much its guidance term mattered."""
    diagnosis = Diagnosis(native_run("run", run))
    if not diagnosis.rows:
        raise Error("the run has no trace of its passes; only hs.capture records one")
    return diagnosis
