"""Exact attention for a sample of the queries, against which other attentions are measured."""

import torch
from torch import Tensor

from .call import Call, compact
from .error_column import BROKEN


def spread_sample(count: int, among: int, generator: torch.Generator) -> Tensor:
    """One number from each of so many equal stretches, on the CPU."""
    count = min(count, among)
    edges = torch.arange(count + 1, device="cpu") * among // count
    offsets = torch.rand(count, generator=generator, dtype=torch.float64, device="cpu")
    return edges[:-1] + (offsets * edges.diff()).long()


def exact_rows(call: Call, queries: Tensor | None = None) -> Tensor:
    """[batch, queries, heads, dim], by default for all queries."""
    q, mask = call.q, None if call.mask is None else compact(call.mask)
    if queries is not None:
        q = q[:, queries]
        mask = mask if mask is None or mask.shape[2] == 1 else mask[:, :, queries]
    if mask is not None and mask.dtype != torch.bool:
        mask = mask.to(q.dtype)
    if call.causal:
        places = torch.arange(q.shape[1], device=q.device) if queries is None else queries
        keys = torch.arange(call.k.shape[1], device=q.device)
        is_seen = keys <= places[:, None] + (call.query_offset or 0)
        if mask is None or mask.dtype == torch.bool:
            mask = is_seen if mask is None else mask & is_seen
        else:
            mask = mask.where(is_seen, -torch.inf)
    tensors = (one.transpose(1, 2) for one in (q, call.k.to(q.dtype), call.values.to(q.dtype)))
    # Not PyTorch's Python function, which some packs replace with SageAttention.
    output: Tensor = torch.ops.aten.scaled_dot_product_attention(
        *tensors, mask, scale=call.scale, enable_gqa=q.shape[2] != call.k.shape[2]
    )
    return output.transpose(1, 2)


def error_by_head(output: Tensor, exact: Tensor) -> Tensor:
    """[batch, heads]: the size of the difference, as a share of the exact output's."""
    sizes = (
        torch.linalg.vector_norm(one, dim=(1, 3), dtype=torch.float32)
        for one in (output.float() - exact.float(), exact.float())
    )
    difference, size = sizes
    difference = difference.nan_to_num(torch.inf, torch.inf)
    return torch.where(difference == 0, difference, (difference / size).clamp(max=BROKEN))


def mean_square_by_head(output: Tensor) -> Tensor:
    size: Tensor = torch.linalg.vector_norm(output.detach(), dim=(1, 3), dtype=torch.float32)
    return size.square() / output.shape[1]


def norms_by_head(output: Tensor) -> Tensor:
    """[batch, heads] in float32. A CPU would copy the output to widen it, and so goes by query."""
    norms: Tensor
    if output.is_cpu:
        norms = torch.linalg.vector_norm(output, dim=3).double().norm(dim=1)
    else:
        precise = torch.promote_types(output.dtype, torch.float32)
        norms = torch.linalg.vector_norm(output, dim=(1, 3), dtype=precise)
    return norms.float()
