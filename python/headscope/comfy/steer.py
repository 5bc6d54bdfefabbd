"""Nodes that edit heads."""

from collections.abc import Callable
from typing import Annotated, Any

from torch import Tensor

from .. import _core
from .._core import Error
from .._steer.edits import STG, Edit, Freeze, Patch, Scale, Skip, Transfer
from .._store.run import Run
from ..guidance import KeepMask
from ._inputs import (
    PASSES_HELP,
    STREAMS,
    TARGETS_HELP,
    AttnType,
    Model,
    NodeId,
    Store,
    Stream,
    image_of,
    in_any_model,
    masks_in,
)
from ._model import has_cross_attention, head_counts, heads_named, idle_host
from ._nodes import choice, node, number, socket, switch, text, whole
from ._patch import SamplerStart, patched
from ._stores import STORES, Handle, source_version

_STEERED = {"steered_model": "MODEL"}
_OFF_HELP = f"{TARGETS_HELP} Blank changes nothing."
_SKIPPED_STREAMS = "video_self audio_self video_self,audio_self audio_to_video video_to_audio"

Targets = Annotated[str, text("24:8", _OFF_HELP, multiline=True)]
Blend = Annotated[float, number(1, 0, 1, "1 replaces the head's attention, and 0.5 mixes equally.")]
FromStep = Annotated[int, whole(0, 0, 999, "The first step to edit, from 0.")]
ToStep = Annotated[int, whole(999, 0, 999, "The last step to edit.")]
Zone = Annotated[
    Tensor | None, socket("MASK", "Edit only the queries inside this part of the video.")
]
Passes = Annotated[str, text("all", PASSES_HELP)]
SkippedBlocks = Annotated[str, text("", "The blocks that skip it, such as 28 or all.")]


def _scope(stream: str, first: int, last: int | str, zone: Tensor | None, passes: str) -> Any:
    mask = None if zone is None else masks_in(zone)
    stream = in_any_model(stream)
    return {"stream": stream, "steps": f"{first}-{last}", "zone": mask, "passes": passes or "all"}


def _is_blank(model: Any, targets: str) -> bool:
    return not heads_named(model, targets)


def _with_edits(model: Any, *edits: Edit, added_stg: float = 0) -> Any:
    return patched(model, edits=lambda _: edits, added_stg=added_stg)


def matching_stage(source: Run, start: SamplerStart | None, step: int | None) -> int | None:
    """Each sampler call is on its own, so it takes the source's stage that began most like it."""
    stages = source.info["stages"]
    if start is None or len(stages) == 1:
        return None
    rows = _core.guidance_table(source._native).rows()
    first_sigmas = {row["stage"]: row["sigma"] for row in reversed(rows)}
    fitting = [
        row["stage"]
        for row in reversed(rows)
        if step in (None, row["step"])
        and stages[row["stage"]]["video"]["grid"][1:] == [start.rows, start.columns]
    ]
    return min(fitting, key=lambda stage: abs(first_sigmas[stage] - start.sigma), default=None)


def source_of(store: str) -> Handle:
    if (handle := STORES.find(STORES.source(store))) is not None:
        return handle
    where = f"the store '{store.strip()}' is empty" if store.strip() else "no run has been captured"
    raise Error(
        f"this edit needs a source run, and {where}. Link the handle of an earlier sampler's "
        "Collect Run here, or that of a Store Load"
    )


def _with_source(
    model: Any, store: str, step: int | None, make: Callable[[Run, int | None], Edit]
) -> Any:
    handle = source_of(store)

    def edits(start: SamplerStart | None) -> list[Edit]:
        source = handle.run()
        return [make(source, matching_stage(source, start, step))]

    return patched(model, edits=edits)


@node("LTXAttentionHeadFreeze", "Head Freeze", _STEERED, version=source_version("store_handle"))
def head_freeze(
    model: Model,
    targets: Targets,
    freeze_from_step: Annotated[int, whole(3, 0, 255, "The first step to freeze, from 0.")],
    freeze_step_source: Annotated[int, whole(3, 0, 255, "The step whose attention is held.")],
    attn_type: Annotated[str, choice("sa", "The video's self-attention; stream has the others.")],
    blend_weight: Blend,
    store_handle: Store,
    *,
    source: Annotated[str, choice(["store", "this run"], "this run needs no earlier capture.")],
    stream: Stream,
    passes: Passes,
    zone: Zone,
    node_id: NodeId,
) -> Any:
    """Makes heads attend as they did at one step, of a captured run or of this one."""
    if _is_blank(model, targets):
        return model.clone()
    scope = _scope(
        attn_type if stream == "attn_type" else stream, freeze_from_step, "", zone, passes
    )
    options = {"source_step": freeze_step_source, "blend": blend_weight, **scope}
    if source == "this run":
        return _with_edits(model, Freeze(targets, **options))
    return _with_source(
        model,
        store_handle,
        freeze_step_source,
        lambda run, stage: Freeze(targets, run, source_stage=stage, **options),
    )


@node(
    "LTXQKVTransfer", "QKV Transfer", {"transfer_model": "MODEL"}, version=source_version("handle")
)
def qkv_transfer(
    model: Model,
    attn_type: AttnType,
    targets: Annotated[str, text("24:8,12,16", _OFF_HELP, multiline=True)],
    source_step: Annotated[int, whole(0, 0, 255, "The source's step, from 0.")],
    transfer_from_step: FromStep,
    transfer_to_step: ToStep,
    blend: Blend,
    use_map: Annotated[
        bool, switch(False, "Take the source's map with live values, as a freeze does.")
    ],
    use_q: Annotated[bool, switch(False, "Take the source's queries.")],
    use_k: Annotated[bool, switch(True, "Take the source's keys.")],
    use_v: Annotated[bool, switch(True, "Take the source's values.")],
    sim_filter: Annotated[bool, switch(False, "Change only queries that are like the source's.")],
    sim_threshold: Annotated[float, number(0.3, -1, 1, "The cosine above which they are alike.")],
    handle: Store,
    *,
    same_step: Annotated[bool, switch(False, "Take each step from the source's same step.")],
    stream: Stream,
    passes: Passes,
    zone: Zone,
    node_id: NodeId,
) -> Any:
    """Gives heads the queries, keys or values of a captured run."""
    use = "map" if use_map else "q" * use_q + "k" * use_k + "v" * use_v
    if not use or _is_blank(model, targets):
        return model.clone()
    name = attn_type if stream == "attn_type" else stream
    options = _scope(name, transfer_from_step, transfer_to_step, zone, passes) | {
        "use": use,
        "blend": blend,
        "similarity": sim_threshold if sim_filter and not use_map else None,
        "source_step": "same" if same_step else source_step,
    }
    return _with_source(
        model,
        handle,
        None if same_step else source_step,
        lambda run, stage: Transfer(targets, run, source_stage=stage, **options),
    )


@node("LTXQKVMultiplier", "QKV Multiplier", _STEERED)
def qkv_multiplier(
    model: Model,
    targets: Targets,
    apply_sa: Annotated[bool, switch(True, "Edit the video's self-attention.")],
    apply_ca: Annotated[bool, switch(True, "Edit the video's attention on the text.")],
    qk_mult: Annotated[float, number(1, -10, 10, "Sharpness. 0 is uniform attention, not off.")],
    vo_mult: Annotated[float, number(1, -10, 10, "Strength. 0 switches the head off.")],
    from_step: FromStep,
    to_step: ToStep,
    *,
    other_stream: Annotated[str, choice(f"none {STREAMS}", "Edit this stream too.")],
    passes: Passes,
    zone: Zone,
    node_id: NodeId,
) -> Any:
    """Sharpens, flattens, amplifies or switches off heads."""
    if apply_sa and not has_cross_attention(model):  # The text lies in the self-attention.
        apply_ca = False
    chosen = {"sa": apply_sa, "ca": apply_ca}
    if other_stream != "none":
        chosen[in_any_model(other_stream)] = True
    streams = ",".join(name for name, wanted in chosen.items() if wanted)
    if not streams or _is_blank(model, targets):
        return model.clone()
    scope = _scope(streams, from_step, to_step, zone, passes)
    return _with_edits(model, Scale(targets, qk=qk_mult, vo=vo_mult, **scope))


@node("HeadscopePatch", "Patch Heads", _STEERED, version=source_version("store_handle"))
def patch_heads(
    model: Model,
    targets: Targets,
    source: Annotated[
        str,
        choice("mean store", "Each head's mean output, or its output in a run with keep_output."),
    ],
    stream: Annotated[str, choice(STREAMS, "Whose heads these are.")],
    blend: Blend,
    from_step: FromStep,
    to_step: ToStep,
    store_handle: Store,
    *,
    zone: Zone,
    node_id: NodeId,
) -> Any:
    """Replaces heads' outputs by their mean, or by those of a captured run."""
    if _is_blank(model, targets):
        return model.clone()
    # A source's passes are those that it recorded.
    options = _scope(stream, from_step, to_step, zone, "all") | {"passes": None, "blend": blend}
    if source == "mean":
        return _with_edits(model, Patch(targets, "mean", **options))
    return _with_source(
        model,
        store_handle,
        None,
        lambda run, stage: Patch(targets, run, source_stage=stage, **options),
    )


@node("HeadscopeSkip", "Skip Heads", _STEERED)
def skip_heads(
    model: Model,
    targets: Targets,
    stream: Annotated[
        str, choice(_SKIPPED_STREAMS, "A cross-modal skip takes all heads of a block.")
    ],
    keep: Annotated[float, number(0, 0, 1, "The share of the attention that stays.")],
    from_step: FromStep,
    to_step: ToStep,
    passes: Passes,
    *,
    zone: Zone,
) -> Any:
    """Lets each token's own value pass through heads, or drops a cross-modal attention."""
    if _is_blank(model, targets):
        return model.clone()
    return _with_edits(
        model, Skip(targets, keep=keep, **_scope(stream, from_step, to_step, zone, passes))
    )


@node("HeadscopeSTG", "STG by Head", _STEERED)
def stg_by_head(
    model: Model,
    targets: Annotated[str, text("28:all", _OFF_HELP, multiline=True)],
    stream: Annotated[str, choice(_SKIPPED_STREAMS.split()[:3], "The self-attention to perturb.")],
    scale: Annotated[
        float,
        number(
            1, 0, 10, "Adds a pass with this scale. 0 takes over the STG that the workflow has."
        ),
    ],
) -> Any:
    """Guides away from a pass that skips only these heads."""
    if _is_blank(model, targets):
        return model.clone()
    # A saved recipe keeps the scale, unless it is for LTX-2, whose pipelines have their own.
    kept_scale = scale if scale and idle_host(model).family is not None else None
    edit = STG(targets, stream=in_any_model(stream), scale=kept_scale)
    return _with_edits(model, edit, added_stg=scale)


@node("HeadscopeKeepMask", "Keep-Mask", {**_STEERED, "keep_mask": "IMAGE"})
def keep_mask(
    model: Model,
    video_self: SkippedBlocks,
    audio_self: SkippedBlocks,
    audio_to_video: SkippedBlocks,
    video_to_audio: SkippedBlocks,
    passes: Passes,
) -> tuple[Any, Tensor]:
    """Skips whole attentions by block, as LTX-2's perturbations do, and draws which."""
    skipped = {
        "video_self": video_self,
        "audio_self": audio_self,
        "audio_to_video": audio_to_video,
        "video_to_audio": video_to_audio,
    }
    picture = KeepMask([skipped], len(head_counts(model))).plot()
    edits: list[Edit] = [
        Skip(f"{blocks}:all", stream=in_any_model(stream), passes=passes or "all")
        for stream, blocks in skipped.items()
        if blocks.strip()
    ]
    return _with_edits(model, *edits), image_of(picture)
