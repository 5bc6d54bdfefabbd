"""The edits that `steer` applies, and recipes of them."""

import itertools
import os
import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from .. import _core
from .._base.call import Array, is_torch
from .._base.options import (
    Grid,
    Indices,
    Names,
    PathLike,
    Targets,
    fill,
    index_text,
    layout_of,
    names_text,
    notes_on_stream,
    real_number,
    targets_text,
    whole_number,
)
from .._core import EditKind, Error
from .._images.clips import Frames, Mask, clip_of
from .._store.run import Run, load, native_run
from .scope import Range, scope_fields, time_fields

Source: TypeAlias = Run | PathLike
SourceStep: TypeAlias = int | Literal["same"]
Factor: TypeAlias = float | Array
"""A number, or a torch tensor with one element, which then gets a gradient."""

_factor_keys = itertools.count(1)


class SteerWarning(UserWarning):
    """An edit applies, but not quite as asked, as when a step cache skips its block.

    Example:
        >>> warnings.simplefilter("error", hs.SteerWarning)  # stop at the first one
    """


def _numbers_of(factors: dict[str, Factor]) -> dict[str, float]:
    """The present value of each."""
    numbers = {}
    for name, factor in factors.items():
        value: Any = factor
        if is_torch(value):
            if value.numel() != 1:
                raise Error(
                    f"{name} is a tensor of shape {list(value.shape)}, and takes one element; "
                    "for a factor for each head, make an edit for each"
                )
            value = value.item()
        numbers[name] = real_number(name, value)
    return numbers


class Edit:
    """One change to a model's attention, which `steer` applies. `repr` says what it does.

    Example:
        >>> print(hs.Scale("24:8", vo=0))
    """

    _source: Run | None = None
    _factors: dict[str, Array]
    """The options that were given as tensors, by name."""

    def __init__(self, kind: EditKind, factors: dict[str, Factor], **fields: object) -> None:
        self._factors = {name: factor for name, factor in factors.items() if is_torch(factor)}
        self._native = fill(
            _core.Edit(),
            kind=kind,
            live_factors=next(_factor_keys) if self._factors else None,
            **_numbers_of(factors),
            **fields,
        )
        self._native.validate()

    def _refreshed(self) -> _core.Edit:
        """Since the edit was made, its tensors may have changed and its source been saved."""
        if self._source is not None and self._source.path is not None:
            self._native.source_path = self._source.path
        return fill(self._native, **_numbers_of(self._factors))

    def __repr__(self) -> str:
        return f"<{self._refreshed().describe()}>"


class _HeadEdit(Edit):
    def __init__(
        self, kind: EditKind, targets: Targets, factors: dict[str, Factor], **fields: object
    ) -> None:
        super().__init__(kind, factors, targets=targets_text("targets", targets), **fields)
        for note in notes_on_stream(targets, fields.get("stream")):
            warnings.warn(note, SteerWarning, stacklevel=3)

    def _source_fields(
        self, source: Source | None, step: SourceStep, stage: int | None
    ) -> dict[str, object]:
        if source is not None:
            self._source = load(source) if isinstance(source, str | os.PathLike) else source
        return {
            "source": None if self._source is None else native_run("source", self._source),
            "source_step": None if step == "same" else whole_number("source_step", step),
            "source_stage": stage,
        }


class Scale(_HeadEdit):
    """An edit that sharpens, blurs, strengthens or switches off heads. `steer` applies it.

    The options from `stream` on say where an edit applies. `Freeze`, `Transfer`, `Skip` and `STG`
    have them too.

    Args:
        targets: The heads: text such as "24:8,12 | 32:all", (block, head) pairs, or a `Ranking`.
        qk: Multiplies their logits. Above 1 sharpens the attention, and 0 makes it uniform.
        vo: Multiplies their output; 0 switches them off. Like `qk`, and the `blend` or `keep` of
            other edits, it may be a torch tensor with one element, which then gets a gradient.
        stream: The kind of attention, or several. "sa" is the video's self-attention.
        steps: The denoising steps: numbers, or text such as "0-3".
        stages: Likewise the sampler calls, counted from where the `steer` opens.
        passes: The guidance passes, such as "cond". Default: all, or those of the edit's source.
        rows: The rows of each forward's whole batch.
        zone: Limits the edit to the video's queries inside this mask or box.
        threshold, invert, frame_size: How the zone is read, as for `hs.zone`.
        frames: Limits it to these frames of the output: (first, last), with both included.
        seconds: Or to this time: (start, end). In either, an end of None is the video's.
        fade: Outside that range, the edit fades out over so many frames or seconds.
        fps: The video's frame rate, if the host does not tell it.

    Example:
        >>> edit = hs.Scale("24:8,12", vo=0, steps="0-3")
        >>> with hs.steer(pipeline, edit):
        ...     pipeline(prompt="a fox")
    """

    def __init__(
        self,
        targets: Targets,
        *,
        qk: Factor = 1,
        vo: Factor = 1,
        stream: Names | None = "sa",
        steps: Indices | None = "all",
        stages: Indices | None = "all",
        passes: Names | None = None,
        rows: Indices | None = "all",
        zone: Mask | None = None,
        threshold: float | None = 0.5,
        invert: bool | None = False,
        frame_size: Sequence[int] | None = None,
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        scope = scope_fields(
            stream, steps, stages, passes, rows, zone, threshold, invert, frame_size
        )
        scope |= time_fields(frames, seconds, fade, fps)
        if (
            getattr(vo, "requires_grad", False)
            and (frames or seconds)
            and not (isinstance(qk, int | float) and qk == 1)
        ):
            raise Error("with a time, qk= and a vo= that needs a gradient need an edit each")
        super().__init__(EditKind.scale, targets, {"qk": qk, "vo": vo}, **scope)


class Freeze(_HeadEdit):
    """An edit that makes heads attend as they did at another step, or in another run.

    Their attention map is replaced, and their values stay live. `Scale` describes `targets` and
    the options from `stream` on.

    Args:
        source: A run that kept the heads' q and k, or its path. Without one, the present
            generation's map of `source_step` is held for all later steps.
        source_step: The step to take the map from, or "same" for each step's own.
        source_stage: Likewise the stage. Default: the same if the source has it, or else its last.
        blend: How much of the change to apply, from 0 to 1. A number, or a tensor of one element.

    Example:
        >>> edit = hs.Freeze("24:12", source_step=2)
        >>> with hs.steer(pipeline, edit):
        ...     pipeline(prompt="a fox")
    """

    def __init__(
        self,
        targets: Targets,
        source: Source | None = None,
        *,
        source_step: SourceStep = "same",
        source_stage: int | None = None,
        blend: Factor = 1,
        stream: Names | None = "sa",
        steps: Indices | None = "all",
        stages: Indices | None = "all",
        passes: Names | None = None,
        rows: Indices | None = "all",
        zone: Mask | None = None,
        threshold: float | None = 0.5,
        invert: bool | None = False,
        frame_size: Sequence[int] | None = None,
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        fields = self._source_fields(source, source_step, source_stage)
        scope = scope_fields(
            stream, steps, stages, passes, rows, zone, threshold, invert, frame_size
        )
        scope |= time_fields(frames, seconds, fade, fps)
        super().__init__(EditKind.freeze, targets, {"blend": blend}, **scope, **fields)


class Transfer(_HeadEdit):
    """An edit that gives heads the q, k or v of another run, to carry its look or layout over.

    `Scale` describes `targets` and the options from `stream` on.

    Args:
        source: A run that kept those tensors of the heads, or its path.
        use: The tensors to take, such as "q", "kv" or "qkv".
        blend: How much of the change to apply, from 0 to 1. A number, or a tensor of one element.
        similarity: Changes only the queries whose cosine to the source's query exceeds this.
        source_step: The step to take them from, or "same" for each step's own.
        source_stage: Likewise the stage. Default: the same if the source has it, or else its last.

    Example:
        >>> with hs.capture(pipeline, keep_qkv="32:all") as source:
        ...     pipeline(prompt="a chrome robot")
        >>> with hs.steer(pipeline, hs.Transfer("32:all", source, use="kv", blend=0.7)):
        ...     pipeline(prompt="a golden robot")
    """

    def __init__(
        self,
        targets: Targets,
        source: Source,
        *,
        use: Names = "kv",
        blend: Factor = 1,
        similarity: float | None = None,
        source_step: SourceStep = "same",
        source_stage: int | None = None,
        stream: Names | None = "sa",
        steps: Indices | None = "all",
        stages: Indices | None = "all",
        passes: Names | None = None,
        rows: Indices | None = "all",
        zone: Mask | None = None,
        threshold: float | None = 0.5,
        invert: bool | None = False,
        frame_size: Sequence[int] | None = None,
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        fields = self._source_fields(source, source_step, source_stage)
        fields["use"] = names_text("use", use)
        fields["similarity"] = None if similarity is None else real_number("similarity", similarity)
        scope = scope_fields(
            stream, steps, stages, passes, rows, zone, threshold, invert, frame_size
        )
        scope |= time_fields(frames, seconds, fade, fps)
        super().__init__(EditKind.transfer, targets, {"blend": blend}, **scope, **fields)


class Patch(_HeadEdit):
    """An edit that replaces heads' outputs: by those of another generation, or by their mean.

    `Scale` describes `targets` and the options from `stream` on.

    Args:
        source: A run captured with `keep_output`, or its path. With "mean", each query gets the
            head's mean over all queries, which is a gentler ablation than switching it off.
        blend: 1 replaces the output, and 0.5 mixes the two equally.
        source_step, source_stage: As for `Freeze`.

    Example:
        >>> with hs.capture(model, keep_output="1:0", quiet=True) as source:
        ...     output = model(latents)
        >>> with hs.steer(model, hs.Patch("1:0", source), hs.Patch("2:1", "mean")):
        ...     patched = model(-latents)
    """

    def __init__(
        self,
        targets: Targets,
        source: Source | Literal["mean"],
        *,
        source_step: SourceStep = "same",
        source_stage: int | None = None,
        blend: Factor = 1,
        stream: Names | None = "sa",
        steps: Indices | None = "all",
        stages: Indices | None = "all",
        passes: Names | None = None,
        rows: Indices | None = "all",
        zone: Mask | None = None,
        threshold: float | None = 0.5,
        invert: bool | None = False,
        frame_size: Sequence[int] | None = None,
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        if source is None:
            raise Error("a patch needs a source: a run that kept outputs, or 'mean'")
        fields = self._source_fields(
            None if source == "mean" else source, source_step, source_stage
        )
        scope = scope_fields(
            stream, steps, stages, passes, rows, zone, threshold, invert, frame_size
        )
        scope |= time_fields(frames, seconds, fade, fps)
        super().__init__(EditKind.patch, targets, {"blend": blend}, **scope, **fields)


class Skip(_HeadEdit):
    """An edit that skips attention, as the passes of LTX-2's guidance do.

    In a self-attention head, each token gets its own value. Between audio and video, the whole
    module is dropped, so the targets must be all heads of a block. `Scale` describes `targets` and
    the options from `stream` on.

    Args:
        keep: The share of the attention that stays. A number, or a tensor of one element.

    Example:
        >>> edit = hs.Skip("28:all", keep=0.5)
        >>> with hs.steer(pipeline, edit):
        ...     pipeline(prompt="a fox")
    """

    def __init__(
        self,
        targets: Targets,
        *,
        keep: Factor = 0,
        stream: Names | None = "sa",
        steps: Indices | None = "all",
        stages: Indices | None = "all",
        passes: Names | None = None,
        rows: Indices | None = "all",
        zone: Mask | None = None,
        threshold: float | None = 0.5,
        invert: bool | None = False,
        frame_size: Sequence[int] | None = None,
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        scope = scope_fields(
            stream, steps, stages, passes, rows, zone, threshold, invert, frame_size
        )
        scope |= time_fields(frames, seconds, fade, fps)
        super().__init__(EditKind.skip, targets, {"keep": keep}, **scope)


class STG(_HeadEdit):
    """An edit that chooses the heads for spatio-temporal guidance (STG).

    LTX-2's perturbed pass skips these heads, in place of the whole blocks that it would. Other
    pipelines have no such pass, so `scale` adds one.
    `Scale` describes `targets` and the options from `stream` on.

    Args:
        keep: The share of the attention that stays. A number, or a tensor of one element.
        scale: Runs the model once more at each step with the heads skipped, and adds this many
            times the difference to the prediction.
        passes: Must stay None, since the pass is the perturbed one. For others, use `Skip`.

    Example:
        >>> edit = hs.STG("28:3,5,11")
        >>> with hs.steer(pipeline, edit):
        ...     pipeline(prompt="a fox", stg_scale=1.0)
    """

    def __init__(
        self,
        targets: Targets,
        *,
        keep: Factor = 0,
        stream: Names | None = "sa",
        steps: Indices | None = "all",
        stages: Indices | None = "all",
        passes: None = None,
        rows: Indices | None = "all",
        zone: Mask | None = None,
        threshold: float | None = 0.5,
        invert: bool | None = False,
        frame_size: Sequence[int] | None = None,
        scale: float | None = None,
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        if passes is not None:
            raise Error("STG acts in the perturbed pass; for other passes=, use Skip")
        scope = scope_fields(
            stream, steps, stages, passes, rows, zone, threshold, invert, frame_size
        )
        scope |= time_fields(frames, seconds, fade, fps)
        scope["scale"] = None if scale is None else real_number("scale", scale)
        super().__init__(EditKind.stg, targets, {"keep": keep}, **scope)


class Sparse(_HeadEdit):
    """An edit that speeds heads up, by computing only as much attention as an error budget needs.

    Text and other tokens outside the grid stay exact. `Scale` describes `targets` and the options
    from `stream` on. Where several name a head, the last one counts.

    Args:
        budget: For each head, the size of its output's error as a share of the size of its
            output. It is a target that is checked by sampling. 0 is exact.
        warmup: The share of a sampler's steps that stays dense at first. Default: 0.2, or 0 if
            `steps` is given.
        seed: Chooses the queries that the error is measured on.

    Example:
        >>> edit = hs.Sparse("all", budget=0.1)
        >>> with hs.steer(pipeline, edit):
        ...     pipeline(prompt="a fox")
    """

    def __init__(
        self,
        targets: Targets = "all",
        *,
        budget: float = 0.1,
        warmup: float | None = None,
        seed: int = 0,
        stream: Names | None = "sa",
        steps: Indices | None = None,
        stages: Indices | None = "all",
        passes: Names | None = None,
        rows: Indices | None = "all",
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        fields = scope_fields(stream, steps, stages, passes, rows, None, None, None, None)
        fields |= time_fields(frames, seconds, fade, fps)
        if warmup is None and fields["steps"] == "all":
            warmup = 0
        fields["budget"] = real_number("budget", budget)
        fields["warmup"] = None if warmup is None else real_number("warmup", warmup)
        if whole_number("seed", seed) < 0:
            raise Error(f"seed={seed} is negative; give a whole number from 0")
        super().__init__(EditKind.sparse, targets, {}, seed=seed or None, **fields)


class Reference(Edit):
    """An edit that sets how strongly, and where, a reference video acts on the generated one.

    A pipeline such as IC-LoRA appends the reference's tokens to the video's. The attention between
    the two is multiplied by each reference token's weight: `strength` times `mask` there. In Flux
    2, Qwen-Image and MiniMax-H3, give an edit for each reference, or one without a mask for all.

    Args:
        mask: A picture or clip of the reference, white where it counts. None is all white.
        strength: 1 leaves the attention as it is, and 0 hides the reference.
        grid: The reference's latent grid, as (frames, rows, columns). It is needed unless nothing
            else is appended and it is the video's grid or a smaller copy of that.
        stages: The sampler calls in which it applies.
        frames, seconds, fade, fps: The time in which it applies, as for `Scale`. Outside it, the
            reference has a weight of 1.

    Example:
        >>> edit = hs.Reference("face.png", strength=0.8)
        >>> with hs.steer(pipeline, edit):
        ...     pipeline(prompt="a fox")
    """

    def __init__(
        self,
        mask: Frames | None = None,
        strength: float = 1,
        *,
        grid: Grid | None = None,
        stages: Indices = "all",
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        if getattr(strength, "requires_grad", False):
            raise Error("a reference's strength gets no gradient; give a number, or use hs.hook")
        super().__init__(
            EditKind.reference,
            factors={},
            mask=None if mask is None else clip_of("mask", mask, is_mask=True),
            strength=real_number("strength", strength),
            grid=layout_of(grid, (0, 0)),
            stages=index_text("stages", stages),
            **time_fields(frames, seconds, fade, fps),
        )
