"""LTX-2's guidance: its formula, keep-masks and reference weights, and the diagnosis of a run.

At each step LTX-2 runs up to four passes and combines their predictions. "cond" has the prompt and
"uncond" the negative prompt. "perturbed" skips some self-attention, for spatio-temporal guidance
(STG), and "isolated" skips the attention between audio and video.

Example:
    >>> print(hs.guidance.diagnose(run))
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from . import _core
from ._analysis.notes import warn_of
from ._base.call import Array, is_torch
from ._base.options import Grid, Indices, fill, index_text, layout_of, whole_number
from ._core import Error
from ._figures.figure import Figure
from ._figures.style import style_of
from ._images.clips import Frames, as_array
from ._kernels.attention import Floats
from ._steer.edits import Edit, Reference
from ._steer.recipes import wrap_edit
from ._store.run import Run, native_run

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
    """LTX-2's guidance formula. Call it with the predictions of a step's passes.

    With c for the prediction of the cond pass, the guided prediction is

        g = c + (cfg - 1)(c - uncond) + stg (c - perturbed) + (modality - 1)(c - isolated)

    Attributes:
        cfg: The scale of classifier-free guidance; 1 is off.
        stg: The scale of spatio-temporal guidance; 0 is off.
        modality: The scale of the guidance between audio and video; 1 is off.
        rescale: How far g's standard deviation is moved towards c's, from 0 to 1.
        skip_step: With n, only every (n + 1)th step is computed.
        rescale_rows: Takes the deviations of each row as diffusers does, and not of the whole
            batch as ltx_core does.

    Example:
        >>> guider = hs.guidance.Guider(cfg=3)
        >>> guider(cond=np.array([1.0, 2.0]), uncond=np.array([1.0, 1.0]))
        array([1., 4.], dtype=float32)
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
        """The passes that must run for these scales.

        Example:
            >>> hs.guidance.Guider(cfg=3, stg=1).passes
            ['cond', 'uncond', 'perturbed']
        """
        return ["cond"] + [one.name for one in _core.Pass if self._native().weight(one) != 0]

    def skips(self, step: int) -> bool:
        """Whether `skip_step` makes a step reuse the result of the one before.

        Args:
            step: Counted from 0.

        Example:
            >>> [hs.guidance.Guider(skip_step=1).skips(step) for step in range(4)]
            [False, True, False, True]
        """
        return self._native().skips(whole_number("step", step))

    def __call__(
        self,
        cond: Array,
        uncond: Array | None = None,
        perturbed: Array | None = None,
        isolated: Array | None = None,
    ) -> Array:
        """Combines the denoised predictions of a step's passes, on the CPU in float32.

        Args:
            cond, uncond, perturbed, isolated: Arrays or tensors of one shape, with the batch
                first. Only those in `passes` are needed.

        Returns:
            The guided prediction: a tensor like `cond`, or else a float32 array.

        Example:
            >>> hs.guidance.Guider(stg=0.5)(np.array([3.0]), perturbed=np.array([1.0]))
            array([4.], dtype=float32)
        """
        others = {"uncond": uncond, "perturbed": perturbed, "isolated": isolated}
        given = [None if one is None else _floats(name, one) for name, one in others.items()]
        guided = self._native().combine(_floats("cond", cond), *given)
        return cond.new_tensor(guided) if is_torch(cond) else guided


class KeepMask:
    """Says which attentions each sample of a batch skips. `steer` applies it to every forward.

    It is how ltx_core describes the perturbed and isolated passes.

    Args:
        samples: A dict for each row of the batch, from a type of attention to the blocks that
            skip it. The types are "video_self", "audio_self", "audio_to_video" and
            "video_to_audio". None means all blocks, as in ltx_core, and an empty list none.
        blocks: How many blocks the model has.

    Example:
        >>> mask = hs.guidance.KeepMask([{}, {"video_self": [28]}])  # plain, and perturbed
        >>> with hs.steer(pipeline, mask):
        ...     pipeline(prompt="a fox")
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
        """[type, block, sample]: 1 keeps and 0 skips.

        Example:
            >>> hs.guidance.KeepMask([{}, {"video_self": [28]}]).values[0, 28]
            array([1., 0.], dtype=float32)
        """
        return self._native.values()

    def any_in_batch(self, kind: str, block: int) -> bool:
        """Whether some sample skips an attention.

        Args:
            kind: Its type, such as "video_self".
            block: Its block.

        Example:
            >>> hs.guidance.KeepMask([{}, {"video_self": [28]}]).any_in_batch("video_self", 28)
            True
        """
        return self._native.any_in_batch(_type_of(kind), whole_number("block", block))

    def all_in_batch(self, kind: str, block: int) -> bool:
        """Whether every sample skips an attention, so that it need not be computed at all.

        Args:
            kind: Its type, such as "video_self".
            block: Its block.

        Example:
            >>> hs.guidance.KeepMask([{}, {"video_self": [28]}]).all_in_batch("video_self", 28)
            False
        """
        return self._native.all_in_batch(_type_of(kind), whole_number("block", block))

    def plot(
        self,
        *,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
        percentile: float | None = None,
    ) -> Figure:
        """Draws which blocks each sample skips. `Figure` describes the options.

        Example:
            >>> hs.guidance.KeepMask([{}, {"video_self": [28]}]).plot().save("keep.png")
        """
        return Figure(self._native.plot(style_of(title, colormap, cell_size, percentile)))

    def __iter__(self) -> Iterator[Edit]:
        """The skips that it stands for."""
        return map(wrap_edit, self._native.edits())

    def _repr_png_(self) -> bytes:
        return self.plot().png()


def _type_of(kind: Any) -> _core.Stream:
    return _core.parse_perturbation_type(str(getattr(kind, "name", kind)))


def reference_weights(mask: Frames | None, grid: Grid, strength: float = 1) -> Floats:
    """The weights that `Reference` gives to the tokens of a reference video.

    Args:
        mask: A picture or clip of the reference, white where it counts. None is all white.
        grid: The reference's latent grid, as (frames, rows, columns).
        strength: Multiplies the mask.

    Returns:
        [frames, rows, columns].

    Example:
        >>> hs.guidance.reference_weights("face.png", grid=(3, 4, 6), strength=0.8).shape
        (3, 4, 6)
    """
    layout = layout_of(grid, (0, 0))
    if layout is None:
        raise Error("give the reference's latent grid as (frames, rows, columns)")
    weights, notes = _core.reference_weights(Reference(mask, strength)._native, layout)
    warn_of(notes)
    return weights


def _sequence(generated: int, weights: Sequence[Array], other: int) -> _core.ConditionedSequence:
    counts = whole_number("generated", generated), whole_number("other", other)
    return _core.ConditionedSequence(*counts, [_floats("weights", one) for one in weights])


def attention_mask(generated: int, *weights: Array, other: int = 0) -> Floats:
    """The weights on a self-attention over a video's tokens and those of its references.

    ltx_core takes this as a modality's `attention_mask`. The tokens are in the order `generated`,
    `other`, and then each reference.

    Args:
        generated: How many tokens are being generated.
        *weights: The `reference_weights` of each reference.
        other: How many other conditioning tokens there are, such as a keyframe's.

    Returns:
        [tokens, tokens].

    Example:
        >>> hs.guidance.attention_mask(2, np.array([0.5]))
        array([[1. , 1. , 0.5],
               [1. , 1. , 0.5],
               [0.5, 0.5, 1. ]], dtype=float32)
    """
    return _sequence(generated, weights, other).mask()


def attention_bias(generated: int, *weights: Array, other: int = 0) -> Floats:
    """The logarithm of `attention_mask`, to add to logits. It takes the same arguments.

    Returns:
        [tokens, tokens], with the lowest float32 for a weight of 0.

    Example:
        >>> hs.guidance.attention_bias(2, np.array([0.5]))[0].round(2)
        array([ 0.  ,  0.  , -0.69], dtype=float32)
    """
    return _sequence(generated, weights, other).bias()


def plot_weights(
    weights: Array,
    *,
    title: str | None = None,
    colormap: str | None = None,
    cell_size: int | None = None,
    percentile: float | None = None,
    frame_mode: Indices | None = "all",
    normalize: str | None = "per_cell",
    frames: Frames | None = None,
    opacity: float | None = 0.6,
) -> Figure:
    """Draws a reference's weights, over its `frames` if they are given.

    The keywords are the style options of `Figure`.

    Args:
        weights: [frames, rows, columns], from `reference_weights`.

    Example:
        >>> weights = hs.guidance.reference_weights("face.png", grid=(3, 4, 6))
        >>> hs.guidance.plot_weights(weights, frames=video).save("weights.png")
    """
    style = style_of(title, colormap, cell_size, percentile, frame_mode, normalize, frames, opacity)
    figure = _core.plot_reference_weights(_floats("weights", weights), style)
    warn_of(figure.notes)
    return Figure(figure)


_UNMEASURED = "All passes ran, but their effect is unknown: this run has no predictions."


class Diagnosis:
    """What `diagnose` found. `print` shows a summary.

    Attributes:
        findings: What is amiss, in sentences; empty if nothing is.
        rows: A dict for each step and pass, with the attentions that `ran` and those that were
            `skipped`, and how far its prediction lies from cond's, as `video_difference`.

    Example:
        >>> for finding in hs.guidance.diagnose(run).findings:
        ...     print(finding)
    """

    def __init__(self, run: _core.Run) -> None:
        self.findings: list[str] = _core.guidance_findings(run)
        self.rows = _core.guidance_table(run).rows()
        self._summary = _core.guidance_summary(run).text("table")

    def __repr__(self) -> str:
        added = [row["video_difference"] for row in self.rows if row["pass"] != "cond"]
        is_blind = bool(added) and all(one is None or math.isnan(one) for one in added)
        verdict = _UNMEASURED if is_blind else "Nothing is amiss."
        return self._summary + "\n".join(self.findings or [verdict])


def diagnose(run: Run) -> Diagnosis:
    """Says what each guidance pass of a run skipped, and how much its term mattered.

    Use it when a guidance scale seems to do nothing, or a video comes out as NaN.

    Args:
        run: From `capture`, which traces all passes whatever its filters.

    Example:
        >>> print(hs.guidance.diagnose(run))
    """
    diagnosis = Diagnosis(native_run("run", run))
    if not diagnosis.rows:
        raise Error("the run has no trace of its passes; only hs.capture records one")
    return diagnosis
