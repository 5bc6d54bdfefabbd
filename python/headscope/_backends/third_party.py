"""Other people's attention kernels. The core has already ruled out the calls that they refuse."""

import dataclasses
import importlib
import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .. import _core
from .._base.call import Call, compact
from .._core import Backend, Error
from .._engines.tiled import in_own_precision
from .._engines.transfers import as_tensor

_SDPA_KERNELS = {
    # In the order of priority.
    Backend.sdpa_cudnn: SDPBackend.CUDNN_ATTENTION,
    Backend.sdpa_flash: SDPBackend.FLASH_ATTENTION,
    Backend.sdpa_efficient: SDPBackend.EFFICIENT_ATTENTION,
    Backend.sdpa_math: SDPBackend.MATH,
}
MAX_SCORES = {"mps": _core.MAX_MPS_SCORES}
"""By device, for those that need large calls cut."""


def _as_tensors(call: Call) -> Call:
    """With heads split, the scale stated, and a mask that has four axes."""
    native = call.native()
    device = as_tensor(call.q).device if not isinstance(call.q, Tensor) else call.q.device

    def placed(array: Tensor) -> Tensor:
        return array.to(device) if isinstance(array, Tensor) else as_tensor(array, device)

    q, k, v = (
        x.unflatten(2, (native.heads, -1)) if x.ndim == 3 else x
        for x in map(placed, (call.q, call.k, call.values))
    )
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    mask = None if call.mask is None else compact(placed(call.mask))
    return Call(q, k, v, mask, None, native.scale, call.causal, call.query_offset)


def _mask_for_sdpa(call: Call) -> tuple[Tensor | None, bool]:
    """SDPA takes a mask or causality from the first query on, and a bias only in q's dtype."""
    mask = call.mask
    if mask is not None and mask.dtype not in (torch.bool, call.q.dtype):
        limits = torch.finfo(call.q.dtype)
        wide = mask.to(torch.promote_types(mask.dtype, call.q.dtype))
        wide = wide - wide.amax(-1, keepdim=True).nan_to_num(0, 0, 0)  # It changes no weight.
        mask = wide.clamp(limits.min, limits.max).where(wide.isfinite(), wide).to(call.q.dtype)
    if call.causal and (mask is not None or call.query_offset):
        shape = (call.q.shape[1], call.k.shape[1])
        seen = torch.ones(shape, dtype=torch.bool, device=call.q.device).tril(
            call.query_offset or 0
        )
        if mask is None or mask.dtype == torch.bool:
            return seen if mask is None else mask & seen, False
        return mask.where(seen, -torch.inf), False
    if mask is not None and mask.shape[-1] == 1:  # Fused kernels read along the keys.
        mask = mask.expand(-1, -1, -1, call.k.shape[1]).contiguous()
    return mask, call.causal


def _like_sdpa(function: Callable[..., Tensor], call: Call) -> Tensor:
    group = call.q.shape[2] // call.k.shape[2]
    q, k, v = (x.transpose(1, 2) for x in (call.q, call.k, call.values))
    if group > 1:
        k, v = (x.repeat_interleave(group, 1) for x in (k, v))
    mask, causal = _mask_for_sdpa(call)
    return function(q, k, v, attn_mask=mask, is_causal=causal, scale=call.scale).transpose(1, 2)


def _sdpa(call: Call, backend: Backend) -> Tensor:
    kernels = [kernel for name, kernel in _SDPA_KERNELS.items() if backend in (name, Backend.sdpa)]
    with sdpa_kernel(kernels, set_priority=True):
        return _like_sdpa(F.scaled_dot_product_attention, call)


def _flash(module: str, call: Call) -> Tensor:
    function = importlib.import_module(module).flash_attn_func
    result = function(call.q, call.k, call.v, softmax_scale=call.scale, causal=call.causal)
    output: Tensor = result[0] if isinstance(result, tuple) else result  # Version 4 adds the sums.
    return output


def _whole(call: Call, backend: Backend) -> Tensor:
    if backend is Backend.flash3:
        return _flash("flash_attn_interface", call)
    if backend is Backend.flash4:
        return _flash("flash_attn.cute", call)
    if backend is Backend.mps_sdpa:
        return _like_sdpa(importlib.import_module("mps_sdpa").sdpa_opt, call)
    return _sdpa(call, backend)


def _in_pieces(call: Call, backend: Backend, max_scores: int) -> Tensor:
    batch, queries, heads, _ = call.q.shape
    whole = [batch, heads, queries]
    piece = _core.largest_piece(whole, call.k.shape[1], max_scores)
    if piece == whole:
        return _whole(call, backend)
    output: Tensor = call.q.new_empty(batch, queries, heads, call.values.shape[3])
    parts = [
        [slice(first, first + size) for first in range(0, count, size)]
        for count, size in zip(whole, piece, strict=True)
    ]
    for rows, some_heads, tokens in itertools.product(*parts):
        part = call.with_rows(rows).with_heads(list(range(heads))[some_heads])
        mask = (
            part.mask if part.mask is None or part.mask.shape[2] == 1 else part.mask[:, :, tokens]
        )
        offset = (call.query_offset or 0) + tokens.start
        part = dataclasses.replace(part, q=part.q[:, tokens], mask=mask, query_offset=offset)
        output[rows, tokens, some_heads] = _whole(part, backend)
    return output


def attention(call: Call, backend: Backend) -> Tensor:
    call = _as_tensors(call)
    limit = MAX_SCORES.get(call.q.device.type)
    try:
        with in_own_precision(call.q.device):
            return _whole(call, backend) if limit is None else _in_pieces(call, backend, limit)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError) as error:
        raise Error(f"the backend '{backend.name}' failed: {error}") from error
