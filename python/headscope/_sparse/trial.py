"""Lets sparse attention run on a device only where it has proved right, and faster."""

import dataclasses
import time
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from .. import _core
from .._base.call import Call
from .._base.exact import error_by_head, exact_rows
from .._core import DenseReason
from .._engines.transfers import as_tensor
from . import flex
from .result import SparseResult, refusal_of

_Result = TypeVar("_Result")

_LEAST_GAIN = 1.05
_ROUNDING = 0.03
"""What the host's own attention may be off by, if it is quantised."""

_verdicts: dict[object, str] = {}
"""For each kind of call that was tried, why it stays dense; or nothing."""


def _timed(work: Callable[[], _Result], device: torch.device) -> tuple[_Result, float]:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    result = work()
    wait()
    return result, time.perf_counter() - start


def _try(call: Call, options: _core.SparseOptions, dense: Callable[[], Tensor]) -> str:
    exact = dense()
    try:
        result = flex.on_device(call, options)  # The first call compiles.
    except Exception as error:  # Such as for lack of Triton, or of memory.
        cause = str(error).strip().partition("\n")[0][:200]
        return f"FlexAttention failed ({type(error).__name__}: {cause})"
    error_found = float(error_by_head(result.output, exact).mean())
    if not error_found <= 1.5 * options.budget + _ROUNDING:
        return f"its first result was off by {error_found:.2f}, which is over the budget"
    _, own = _timed(lambda: flex.on_device(call, options), call.q.device)
    _, theirs = _timed(dense, call.q.device)
    if own * _LEAST_GAIN > theirs:
        return "it was no faster than the host's own attention on this device"
    return ""


def _device_refusal(call: Call, options: _core.SparseOptions) -> str:
    if not flex.has_key_mask(call):
        return _core.describe_dense_reason(DenseReason.mask)
    if not flex.has_room(call, options):
        return _core.describe_dense_reason(DenseReason.too_small)
    return ""


def if_it_gains(
    call: Call, options: _core.SparseOptions, dense: Callable[[], Tensor], site: object = None
) -> SparseResult:
    """Blocks differ in how sparse they are, so each `site` has its own trial."""
    reason = refusal_of(call, options) or _device_refusal(call, options)
    if not reason:
        shapes = call.q.shape, call.k.shape[1], call.mask is None
        kind = site, call.q.device, call.q.dtype, shapes, options.budget
        if kind not in _verdicts:
            _verdicts[kind] = _try(call, options, dense)
        reason = _verdicts[kind]
    return SparseResult.dense(dense(), reason) if reason else flex.on_device(call, options)


def for_own_tensors(given: Call, options: _core.SparseOptions, is_tried: bool) -> SparseResult:
    """Of any kind and shape that `sparse_attention` takes."""
    heads = given.native().heads
    q, k, v = (as_tensor(one) for one in (given.q, given.k, given.values))
    q, k, v = (one if one.ndim == 4 else one.unflatten(2, (heads, -1)) for one in (q, k, v))
    mask = None if given.mask is None else as_tensor(given.mask, q.device)
    call = dataclasses.replace(given, q=q, k=k, v=v, mask=mask, num_heads=None)
    if is_tried:
        return if_it_gains(call, options, lambda: exact_rows(call))
    if reason := refusal_of(call, options) or _device_refusal(call, options):
        return SparseResult.dense(exact_rows(call), reason)
    return flex.on_device(call, options)
