"""Nodes that compare two runs."""

from typing import Annotated

from torch import Tensor

from .._analysis.rankings import candidates, compare
from ._inputs import (
    MOST_HEADS,
    AttnType,
    CellSize,
    GuidancePass,
    MeanStep,
    Metric,
    Stage,
    Store,
    Stream,
    image_of,
    where,
)
from ._nodes import choice, node, number, text, whole
from ._stores import STORES, store_version

_VERSION = store_version("store_handle_a", "store_handle_b")


@node(
    "LTXAttentionCompareRuns",
    "Compare Runs",
    {"diff_heatmap": "IMAGE", "stats_text": "STRING"},
    version=_VERSION,
)
def compare_runs(
    store_handle_a: Store,
    store_handle_b: Store,
    attn_type: AttnType,
    metric: Metric,
    step_idx: MeanStep,
    colormap: Annotated[
        str, choice("diverging coolwarm viridis inferno", "diverging has black at 0.")
    ],
    cell_size: CellSize,
    top_k: Annotated[int, whole(15, 1, MOST_HEADS, "How many heads to list.")],
    norm_percentile: Annotated[float, number(0.98, 0.5, 1, "Where the colours end.", step=0.01)],
    diff_mode: Annotated[
        str,
        choice(
            "absolute relative_pct zscore",
            "A - B as it is, over the larger, or over their deviation.",
        ),
    ],
    *,
    stream: Stream,
    guidance_pass: GuidancePass,
    stage: Stage,
) -> tuple[Tensor, str]:
    """Ranks the heads by how a metric differs between two runs."""
    a, b = STORES.get(store_handle_a), STORES.get(store_handle_b)
    chosen = where(attn_type, step_idx, stream, guidance_pass, stage)
    result = compare(a.run(), b.run(), metric, mode=diff_mode, top=top_k, **chosen)
    figure = result.plot(colormap=colormap, cell_size=cell_size, percentile=norm_percentile)
    return image_of(figure), f"{metric} as {diff_mode}; A is {a} and B is {b}\n{result}"


@node(
    "LTXAttentionHeadCandidates",
    "Head Candidates",
    dict.fromkeys(("report", "candidates_csv", "control_csv"), "STRING"),
    version=_VERSION,
)
def head_candidates(
    store_handle_a: Store,
    store_handle_b: Store,
    attn_type: AttnType,
    metrics: Annotated[
        str, text("temporal,frame_dist_mean_norm,frame_dist_std_norm", "Names, split by commas.")
    ],
    step_idx: MeanStep,
    top_k: Annotated[int, whole(12, 1, MOST_HEADS, "How many candidates.")],
    control_mode: Annotated[str, choice("lowest_score random", "How the controls are chosen.")],
    control_k: Annotated[int, whole(12, 0, MOST_HEADS, "How many controls.")],
    seed: Annotated[int, whole(0, 0, 2**31 - 1, "For random controls.")],
    *,
    stream: Stream,
    guidance_pass: GuidancePass,
    stage: Stage,
) -> tuple[str, str, str]:
    """The heads that differ most over several metrics, and heads to test them against."""
    found = candidates(
        STORES.get(store_handle_a).run(),
        STORES.get(store_handle_b).run(),
        metrics,
        top=top_k,
        controls=control_k,
        control_mode=control_mode,
        seed=seed,
        **where(attn_type, step_idx, stream, guidance_pass, stage),
    )
    return str(found), found.targets().rstrip(), found.controls.targets().rstrip()
