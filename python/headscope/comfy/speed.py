"""Nodes that make attention faster, and say what a fast attention costs."""

from typing import Annotated, Any

from torch import Tensor

from .._analysis.audit import audit
from .._steer.edits import Sparse
from ._inputs import TARGETS_HELP, AttnType, CellSize, MeanStep, Model, Stage, Store, image_of
from ._nodes import node, number, text, whole
from ._patch import patched
from ._stores import STORES, store_version


@node("HeadscopeSparse", "Sparse Attention", {"fast_model": "MODEL"})
def sparse_attention(
    model: Model,
    budget: Annotated[
        float,
        number(
            0.1,
            0,
            1,
            "How far each head's output may be off: 0.1 is 10%, and 0 is exact.",
            step=0.01,
        ),
    ],
    *,
    warmup: Annotated[float, number(0.2, 0, 1, "The share of the first steps that stays dense.")],
    keep_exact: Annotated[
        str,
        text(
            "",
            f"These keep the model's own attention. It takes Audit's worst_heads. {TARGETS_HELP}",
            multiline=True,
        ),
    ],
) -> Any:
    """Speeds up the video's self-attention by computing only as much as the budget needs."""
    edits = [Sparse(budget=budget, warmup=warmup)]
    if keep_exact.strip():
        edits.append(Sparse(keep_exact, budget=0))
    return patched(model, edits=lambda _: edits)


@node(
    "HeadscopeAudit",
    "Audit",
    {"heatmap": "IMAGE", "summary": "STRING", "worst_blocks": "STRING", "worst_heads": "STRING"},
    version=store_version("store_handle"),
)
def audit_run(
    store_handle: Store,
    attn_type: AttnType,
    step_idx: MeanStep,
    blocks: Annotated[int, whole(6, 1, 255, "How many worst_blocks lists, for Attention Backend.")],
    heads: Annotated[int, whole(16, 1, 4096, "How many worst_heads lists, for keep_exact.")],
    *,
    cell_size: CellSize,
    stage: Stage,
) -> tuple[Tensor, str, str, str]:
    """What SageAttention or a sparse attention costs in each head. Capture with audit above 0."""
    found = audit(
        STORES.get(store_handle).run(),
        stream=attn_type,
        stage=None if stage < 0 else stage,
        step=None if step_idx < 0 else step_idx,
    )
    heatmap = image_of(found.plot(cell_size=cell_size))
    return heatmap, str(found), found.worst_blocks(blocks), found[:heads].targets().rstrip()
