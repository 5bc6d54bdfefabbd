"""Nodes that draw one run."""

import logging
from typing import Annotated, Any

from torch import Tensor

from .. import _core, plot
from .._analysis.probes import Maps, point_probe, word_maps
from .._analysis.rankings import zone
from .._analysis.selection import Heads
from .._store.run import Run
from ._inputs import (
    STREAMS,
    AttnType,
    Block,
    CellSize,
    Frames,
    GuidancePass,
    MeanStep,
    Metric,
    Stage,
    Store,
    Stream,
    among_held,
    held,
    image_of,
    masks_in,
    where,
)
from ._nodes import choice, node, number, socket, switch, text, whole
from ._stores import STORES, store_version

_VERSION = store_version("store_handle")
_UNUSED = "Not needed: the geometry comes from the capture."
_COLOURS = "The colour map."
_LIST_HELP = "all, or a list such as 8,12,16."

LastStep = Annotated[
    int, whole(-1, -1, 255, "The sampler's step, from 0. -1 is the last captured.")
]
HeadList = Annotated[str, text("all", _LIST_HELP)]
UnusedFrames = Annotated[int, whole(1, 1, 256, _UNUSED)]
UnusedSide = Annotated[int, whole(32, 1, 256, _UNUSED)]
UnusedZoneSide = Annotated[int, whole(16, 1, 256, _UNUSED)]
Aggregate = Annotated[str, choice("mean max first", "How the frames become one picture.")]
MapColours = Annotated[str, choice("inferno viridis magma plasma hot turbo gray", _COLOURS)]
PerHead = Annotated[bool, switch(True, "Give each head its own range of colours.")]
PanelSize = Annotated[int, whole(96, 16, 512, "The height of a head's map, in pixels.")]


def _of_block(run: Run, chosen: Heads, block: int, heads: str) -> Heads:
    """With no step, the last one; but a run that has only mean maps shows those."""
    has_steps = any(one["maps"] == "steps" for one in run.info["contents"])
    if chosen["step"] is None and has_steps:
        chosen["step"] = max(held(run, chosen, "steps"), default=None)
    return chosen | {"blocks": block, "heads": among_held(heads, run, chosen, "heads")}


def _panel_style(
    frame_mode: str, colormap: str, per_head: bool, size: int, frames: Tensor | None
) -> Any:
    normalize = "per_cell" if per_head else "global"
    style = {"frame_mode": frame_mode, "colormap": colormap, "normalize": normalize}
    return style | {"cell_size": size, "frames": frames}


def _pooled(maps: Maps, run: Run) -> Maps:
    factor = run.info.get("settings", {}).get("map_downsample", 1)
    return Maps(_core.pooled_maps(maps._native, factor))


@node("LTXAttentionQueryMap", "Query Map", {"query_map": "IMAGE"}, version=_VERSION)
def query_map(
    store_handle: Store,
    attn_type: AttnType,
    block_idx: Block,
    step_idx: LastStep,
    head_indices: HeadList,
    num_frames: UnusedFrames,
    latent_height: UnusedSide,
    latent_width: UnusedSide,
    key_token_idx: Annotated[
        int,
        whole(-1, -1, 65535, "Show the attention on this key, from kept q and k. -1 shows focus."),
    ],
    aggregate_frames: Aggregate,
    colormap: MapColours,
    normalize_per_head: PerHead,
    cell_size: PanelSize,
    *,
    stream: Stream,
    guidance_pass: GuidancePass,
    stage: Stage,
    frames: Frames,
) -> Tensor:
    """Where each head of a block looks sharply from, or where one key is attended."""
    run = STORES.get(store_handle).run()
    chosen = _of_block(
        run, where(attn_type, step_idx, stream, guidance_pass, stage), block_idx, head_indices
    )
    style = _panel_style(aggregate_frames, colormap, normalize_per_head, cell_size, frames)
    if key_token_idx < 0:
        return image_of(plot.query_map(run, **chosen, **style))
    maps = word_maps(run, {f"key {key_token_idx}": key_token_idx}, per_head=True, **chosen)
    return image_of(_pooled(maps, run).plot(**style))


@node("LTXAttentionKeyMap", "Key Map", {"key_map": "IMAGE"}, version=_VERSION)
def key_map(
    store_handle: Store,
    block_idx: Block,
    step_idx: LastStep,
    head_indices: HeadList,
    num_frames: UnusedFrames,
    latent_height: UnusedSide,
    latent_width: UnusedSide,
    query_token_idx: Annotated[
        int,
        whole(
            -1, -1, 65535, "Show one query's attention, from kept q and k. -1 is the mean of all."
        ),
    ],
    aggregate_frames: Aggregate,
    colormap: MapColours,
    normalize_per_head: PerHead,
    cell_size: PanelSize,
    *,
    stream: Annotated[
        str,
        choice(STREAMS, "Which attention."),
    ],
    guidance_pass: GuidancePass,
    stage: Stage,
    frames: Frames,
) -> Tensor:
    """What each head of a block looks at."""
    run = STORES.get(store_handle).run()
    chosen = _of_block(
        run, where("sa", step_idx, stream, guidance_pass, stage), block_idx, head_indices
    )
    style = _panel_style(aggregate_frames, colormap, normalize_per_head, cell_size, frames)
    if query_token_idx < 0:
        return image_of(plot.key_map(run, **chosen, **style))
    return image_of(_pooled(point_probe(run, query_token_idx, **chosen), run).plot(**style))


@node(
    "LTXAttentionMetricsViz",
    "Metrics Heatmap",
    {"heatmap_image": "IMAGE", "stats_text": "STRING"},
    version=_VERSION,
)
def metrics_heatmap(
    store_handle: Store,
    attn_type: AttnType,
    metric: Metric,
    step_idx: MeanStep,
    colormap: Annotated[str, choice("viridis inferno magma plasma hot turbo coolwarm", _COLOURS)],
    cell_size: CellSize,
    *,
    stream: Stream,
    guidance_pass: GuidancePass,
    stage: Stage,
) -> tuple[Tensor, str]:
    """One metric of every head, with blocks across and heads down."""
    chosen = where(attn_type, step_idx, stream, guidance_pass, stage)
    run = STORES.get(store_handle).run()
    figure = plot.metrics(run, metric, colormap=colormap, cell_size=cell_size, **chosen)
    return image_of(figure), f"{metric}: {figure.summary}"


@node(
    "LTXAttentionGridViz",
    "Grid Viz",
    {"grid_image": "IMAGE", "size_info": "STRING"},
    version=_VERSION,
)
def grid(
    store_handle: Store,
    attn_type: AttnType,
    view: Annotated[
        str,
        choice("key_map query_map diff", "diff is the first less the second, each over its mean."),
    ],
    target_blocks: HeadList,
    target_heads: HeadList,
    step_idx: MeanStep,
    frame_mode: Annotated[
        str, text("avg", "avg, max, all, sequence (an image each), or frames such as 3,7.")
    ],
    colormap: Annotated[str, choice("inferno viridis magma hot turbo gray", _COLOURS)],
    upsample: Annotated[int, whole(4, 1, 32, "Pixels a token.")],
    cell_padding: Annotated[int, whole(2, 0, 16, "Pixels between cells.")],
    normalize: Annotated[
        str,
        choice("global per_cell per_block per_head", "What shares a range of colours.", "per_cell"),
    ],
    draw_labels: Annotated[bool, switch(True, "Draw the title, axes and colour bar.")],
    *,
    stream: Stream,
    guidance_pass: GuidancePass,
    stage: Stage,
) -> tuple[Tensor, str]:
    """The maps of all heads at once."""
    run = STORES.get(store_handle).run()
    chosen = where(attn_type, step_idx, stream, guidance_pass, stage)
    chosen["blocks"] = among_held(target_blocks, run, chosen, "blocks")
    chosen["heads"] = among_held(target_heads, run, chosen, "heads")
    figure = plot.grid(
        run,
        view,
        frame_mode=frame_mode.strip() or "avg",
        colormap=colormap,
        upsample=upsample,
        padding=cell_padding,
        normalize=normalize,
        labels=draw_labels,
        **chosen,
    )
    image = image_of(figure)
    count, height, width, _ = image.shape
    return image, f"{count} of {width} x {height} pixels; {figure.summary}"


@node(
    "LTXAttentionTimestepEvolution",
    "Timestep Evolution",
    {"evolution_plot": "IMAGE", "stats_text": "STRING"},
    version=_VERSION,
)
def evolution(
    store_handle: Store,
    attn_type: AttnType,
    block_idx: Block,
    metric: Metric,
    head_indices: Annotated[str, text("0,4,8,16,24,31", _LIST_HELP)],
    img_width: Annotated[int, whole(512, 128, 2048, "In pixels.")],
    img_height: Annotated[int, whole(256, 64, 1024, "In pixels.")],
    colormap: Annotated[
        str, choice("turbo viridis plasma", "Where the curves' colours come from.")
    ],
    *,
    stream: Stream,
    guidance_pass: GuidancePass,
    stage: Stage,
) -> tuple[Tensor, str]:
    """A metric over the steps, with a curve for each head of a block."""
    run = STORES.get(store_handle).run()
    chosen = where(attn_type, -1, stream, guidance_pass, stage)
    chosen |= {"blocks": block_idx, "heads": among_held(head_indices, run, chosen, "heads")}
    figure = plot.evolution(
        run, metric, width=img_width, height=img_height, colormap=colormap, **chosen
    )
    return image_of(figure), figure.summary


@node(
    "LTXAttentionZoneAnalysis",
    "Zone Analysis",
    {"zone_heatmap": "IMAGE", "ranked_heads": "STRING"},
    version=_VERSION,
)
def zone_analysis(
    zone_mask: Annotated[Tensor, socket("MASK", "One mask, or one for each frame of the video.")],
    attn_type: AttnType,
    step_idx: MeanStep,
    num_frames: UnusedFrames,
    latent_height: UnusedZoneSide,
    latent_width: UnusedZoneSide,
    query_mode: Annotated[
        str,
        choice(
            "key_mass query_mass both within",
            "The zone is looked at, looks sharply, both, or looks at itself.",
        ),
    ],
    aggregate_time: Annotated[bool, switch(True, "Off counts only the first frame.")],
    mask_threshold: Annotated[float, number(0.5, 0, 1, "How much of a token the mask must cover.")],
    colormap: Annotated[str, choice("viridis inferno turbo coolwarm", _COLOURS)],
    cell_size: CellSize,
    top_k: Annotated[int, whole(10, 1, 64, "How many heads to list.")],
    *,
    store_handle: Store,
    stream: Stream,
    guidance_pass: GuidancePass,
    stage: Stage,
) -> tuple[Tensor, str]:
    """Ranks heads by their attention on a part of the video. Link the ranking to any targets."""
    chosen = where(attn_type, step_idx, stream, guidance_pass, stage)
    if chosen["stream"] == "ca" and query_mode != "query_mass":
        logging.warning("Headscope: the keys of ca are text, so its zone takes query_mass")
        query_mode = "query_mass"
    ranking = zone(
        STORES.get(store_handle).run(),
        masks_in(zone_mask),
        query_mode,
        threshold=min(mask_threshold, 0.999),  # The library wants a cover above it.
        aggregate_time=aggregate_time,
        top=top_k,
        **chosen,
    )
    return image_of(ranking.plot(colormap=colormap, cell_size=cell_size)), ranking._table.text(
        "table"
    )
