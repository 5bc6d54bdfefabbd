"""Intercepts calls of scaled_dot_product_attention."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, overrides

from .._call import Call
from .base import Attend

_SDPA = torch._C._nn.scaled_dot_product_attention
_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which attention would take a tensor."""
    device = tensor.device.type
    if torch.amp.autocast_mode.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def _as_call(arguments: dict[str, Any]) -> Call:
    """From SDPA's [..., heads, tokens, dim] to [batch, tokens, heads, dim]."""
    tensors = [arguments[name].to(autocast_dtype(arguments[name])) for name in _PARAMETERS[:3]]
    rank = max(tensor.ndim for tensor in tensors)

    def with_heads(tensor: Tensor) -> Tensor:
        tensor = tensor[(None,) * (max(rank, 3) - tensor.ndim)]
        return tensor.unsqueeze(1) if rank < 4 else tensor

    tensors = [with_heads(tensor) for tensor in tensors]
    batch = [max(sizes) for sizes in zip(*(tensor.shape[:-3] for tensor in tensors), strict=True)]

    def with_one_batch_axis(tensor: Tensor) -> Tensor:
        return tensor.expand(*batch, -1, -1, -1).flatten(0, -4)

    q, k, v = (with_one_batch_axis(tensor).transpose(1, 2) for tensor in tensors)
    mask = arguments.get("attn_mask")
    if mask is not None and hasattr(mask, "_materialize"):  # A CausalBias has no values of its own.
        mask = mask._materialize(q.device)
    return Call(
        q,
        k,
        v,
        mask=None if mask is None else with_one_batch_axis(with_heads(mask)),
        scale=arguments.get("scale"),
        causal=arguments.get("is_causal", False),
    )


def _as_result(output: Tensor, arguments: dict[str, Any]) -> Tensor:
    """From [batch, queries, heads, dim] to the shape that SDPA gives."""
    shapes = [reversed(arguments[name].shape[:-2]) for name in _PARAMETERS[:3]]
    leading = [max(sizes) for sizes in itertools.zip_longest(*shapes, fillvalue=1)]
    return output.transpose(1, 2).reshape(*reversed(leading), output.shape[1], output.shape[3])


class SdpaMode(overrides.TorchFunctionMode):
    """Lets `intercept` compute each call on this thread, between `start` and `stop`."""

    def __init__(self, intercept: Callable[[Call, Attend], Tensor]) -> None:
        super().__init__()
        self._intercept = intercept

    def start(self) -> None:
        overrides._push_mode(self)

    def stop(self) -> None:
        """Takes this mode out wherever it is: an interrupt can leave others above it."""
        above = []
        while self in overrides._get_current_function_mode_stack():
            above.append(overrides._pop_mode())
        for mode in reversed(above[:-1]):
            overrides._push_mode(mode)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.multi_head_attention_forward and hasattr(overrides, "redispatch_function"):
            with self:  # A mode is off inside the function it handles, and SDPA is in there.
                return overrides.redispatch_function(func, types, args, kwargs)
        if func is not _SDPA:
            return func(*args, **kwargs)
        arguments = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        tensors = [arguments[name] for name in _PARAMETERS[:3]]
        if any(tensor.is_nested or tensor.ndim < 2 or tensor.numel() == 0 for tensor in tensors):
            return func(*args, **kwargs)
        own = _as_call(arguments)

        def attend(call: Call) -> Any:
            if call is own:
                result = func(*args, **kwargs)
                return result.reshape(len(own.q), -1, *result.shape[-2:]).transpose(1, 2)
            q, k, v = (tensor.transpose(1, 2) for tensor in (call.q, call.k, call.values))
            dropout = arguments.get("dropout_p", 0.0)
            grouped = q.shape[1] != k.shape[1]
            result = func(
                q, k, v, call.mask, dropout, call.causal, scale=call.scale, enable_gqa=grouped
            )
            return result.transpose(1, 2)

        return _as_result(self._intercept(own, attend), arguments)


def hold(call: Call, earlier: Sequence[Call]) -> Call:
    """A copy to look at later: a model that slices to save memory may write over its tensors.
    Calls with equal keys share one copy of them, which is how `join_slices` knows them."""
    if earlier and torch.equal(call.k.nan_to_num(), earlier[-1].k.nan_to_num()):
        k, v = earlier[-1].k, earlier[-1].v
    else:
        k, v = call.k.detach().clone(), call.values.detach().clone()
    return dataclasses.replace(call, q=call.q.detach().clone(), k=k, v=v)


def join_slices(calls: Sequence[Call]) -> Iterator[list[Call]]:
    """Groups the consecutive calls whose queries add up to their keys: a sliced self-attention."""
    first = 0
    while first < len(calls):
        keys = calls[first].k.shape[1]
        slices: list[Call] = []
        offset = 0
        for call in calls[first:]:
            if offset >= keys or call.k is not calls[first].k or call.causal:
                break
            slices.append(dataclasses.replace(call, query_offset=offset))
            offset += call.q.shape[1]
        group = slices if offset == keys else [calls[first]]
        first += len(group)
        yield group
