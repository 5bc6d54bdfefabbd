"""The backends of neighborhood attention that run in PyTorch."""

import contextlib
import importlib
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._base.call import Call
from .._core import Backend
from .._engines.tiled import in_own_precision
from .._engines.transfers import as_tensor

CHUNK_ELEMENTS = {"cpu": 2**22, "other": 2**26}
"""Of the gathered keys and the scores of the tiles that are computed at once."""


class _Axis:
    """Its tiles' queries and keys, and which of those see each other."""

    def __init__(self, length: int, window: int, device: torch.device) -> None:
        tile = min(length, 2 if window <= 3 else 4)
        span = min(length, tile + window - 1)
        places = torch.arange(math.ceil(length / tile) * tile, device=device)
        self.queries = places.clamp(max=length - 1).view(-1, tile)
        starts = (self.queries - window // 2).clamp(0, length - window)
        self.keys = starts[:, :1].clamp(max=length - span) + torch.arange(span, device=device)
        ahead = self.keys[:, None, :] - starts[:, :, None]
        self.sees = (ahead >= 0) & (ahead < window)


def _tokens(parts: Sequence[Tensor], grid: Sequence[int]) -> Tensor:
    """[tiles, tokens] from each axis's [tiles, places]."""
    frames, rows, columns = parts
    lines = frames[:, :, None] * grid[1] + rows[:, None, :]
    return (lines[..., None] * grid[2] + columns[:, None, None, :]).flatten(1)


def _mask(parts: Sequence[Tensor]) -> Tensor:
    """[tiles, 1, queries, keys] from each axis's [tiles, queries, keys]."""
    mask = parts[0]
    for part in parts[1:]:
        mask = (mask[:, :, None, :, None] & part[:, None, :, None, :]).flatten(3).flatten(1, 2)
    return mask[:, None]


def _in_tiles(q: Tensor, k: Tensor, v: Tensor, window: Sequence[int], scale: float) -> Tensor:
    """Small boxes of queries, each with the keys that they reach, as a batch of masked SDPA."""
    grid, (heads, size) = q.shape[1:4], q.shape[4:]
    axes = [_Axis(length, own, q.device) for length, own in zip(grid, window, strict=True)]
    queries_each = math.prod(axis.queries.shape[1] for axis in axes)
    keys_each = math.prod(axis.keys.shape[1] for axis in axes)
    budget = CHUNK_ELEMENTS.get(q.device.type, CHUNK_ELEMENTS["other"])
    at_once = max(1, budget // (keys_each * heads * (2 * size + queries_each)))
    tiles = torch.cartesian_prod(*(torch.arange(len(x.keys), device=q.device) for x in axes))

    output = q.new_empty(q.shape)
    q, k, v = (x.flatten(1, 3) for x in (q, k, v))
    for chunk in tiles.split(at_once):
        places = list(zip(axes, chunk.unbind(1), strict=True))
        queries = _tokens([axis.queries[tile] for axis, tile in places], grid)
        keys = _tokens([axis.keys[tile] for axis, tile in places], grid)
        mask = _mask([axis.sees[tile] for axis, tile in places])
        for row in range(len(q)):
            gathered = (q[row][queries], k[row][keys], v[row][keys])
            tile_q, tile_k, tile_v = (x.to(q.dtype).transpose(1, 2) for x in gathered)
            result = F.scaled_dot_product_attention(tile_q, tile_k, tile_v, mask, scale=scale)
            output[row].flatten(0, 2)[queries] = result.transpose(1, 2)
    return output


def _natten(q: Tensor, k: Tensor, v: Tensor, window: Sequence[int], scale: float) -> Tensor:
    tensors = (x.contiguous() for x in (q, k, v))  # Its kernels misread other strides.
    natten = importlib.import_module("natten")
    output: Tensor = natten.na3d(*tensors, kernel_size=tuple(window), scale=scale)
    return output


def _aligned(tensor: Tensor) -> Tensor:
    """For a kernel that loads 16 bytes at a time."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _comfy_kitchen(q: Tensor, k: Tensor, v: Tensor, window: Sequence[int], scale: float) -> Tensor:
    """Asks for the kernel by name: the package's own `na3d` would fall back to a slow one."""
    arguments = {"q": _aligned(q), "k": _aligned(k), "v": _aligned(v)}
    options = {"kernel_size": list(window), "is_causal": [False] * 3, "scale": scale}
    registry = importlib.import_module("comfy_kitchen").registry
    na3d = registry.get_implementation(
        "na3d", backend="cuda" if q.is_cuda else "eager", kwargs=arguments | options
    )
    # It launches on the current device, wherever the tensors are.
    with torch.cuda.device(q.device) if q.is_cuda else contextlib.nullcontext():
        output: Tensor = na3d(**arguments, **options)
    return output


def _cute_dsl(q: Tensor, k: Tensor, v: Tensor, window: Sequence[int], key_bound: Any) -> Tensor:
    """It takes one batch row, with q scaled."""
    run = importlib.import_module("ltx_kernels.vae").run_na_attention_bound
    bound = torch.as_tensor(key_bound, dtype=torch.float32, device=q.device)
    rows = zip(q.split(1), k.split(1), v.split(1), strict=True)
    outputs = [run(*row, kernel_size=tuple(window), k_bound=bound) for row in rows]
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).view(q.shape)


def attention(
    backend: Backend, call: Call, window: Sequence[int], scale: float, key_bound: Any
) -> Tensor:
    q = as_tensor(call.q)
    k, v = (as_tensor(x, q.device) for x in (call.k, call.v))
    with in_own_precision(q.device):
        if backend is Backend.cute_dsl:
            return _cute_dsl(q if scale == 1 else q * scale, k, v, window, key_bound)
        others = {Backend.natten: _natten, Backend.comfy_kitchen: _comfy_kitchen}
        return others.get(backend, _in_tiles)(q, k, v, window, scale)
