"""Intercepts calls of scaled_dot_product_attention."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, overrides

from .._base.call import Call
from .._base.memory import is_out_of_memory, made_room, with_room
from .._hooks.calls import Attend
from .diffusers_backends import RoutedBackend

_SDPA = torch._C._nn.scaled_dot_product_attention
_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which attention would take a tensor."""
    return _autocast_dtype_on(tensor.device.type) or tensor.dtype


def autocast_settings(model: nn.Module) -> tuple[str, torch.dtype, bool]:
    """The arguments with which `torch.autocast` later restores the present state for a model."""
    device = next(model.parameters(), torch.empty(0)).device.type
    device = device if torch.amp.is_autocast_available(device) else "cpu"
    return device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)


def _autocast_dtype_on(device: str) -> torch.dtype | None:
    if torch.amp.autocast_mode.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return None


def _has_four_axes(tensors: list[Tensor]) -> bool:
    """And one batch, as nearly all calls have."""
    batch = tensors[0].shape[0]
    return all(tensor.ndim == 4 and tensor.shape[0] == batch for tensor in tensors)


def _with_four_axes(tensors: list[Tensor], mask: Tensor | None) -> tuple[list[Tensor], Any]:
    """SDPA broadcasts any number of batch axes, and needs none for the heads."""
    rank = max(tensor.ndim for tensor in tensors)

    def with_heads(tensor: Tensor) -> Tensor:
        tensor = tensor[(None,) * (max(rank, 3) - tensor.ndim)]
        return tensor.unsqueeze(1) if rank < 4 else tensor

    tensors = [with_heads(tensor) for tensor in tensors]
    batch = [max(sizes) for sizes in zip(*(tensor.shape[:-3] for tensor in tensors), strict=True)]

    def with_one_batch_axis(tensor: Tensor) -> Tensor:
        return tensor.expand(*batch, -1, -1, -1).flatten(0, -4)

    mask = None if mask is None else with_one_batch_axis(with_heads(mask))
    return [with_one_batch_axis(tensor) for tensor in tensors], mask


def _autocast(arguments: dict[str, Any]) -> dict[str, Any]:
    """Casts q, k and v as SDPA would, so that it need not make copies of its own."""
    if (dtype := _autocast_dtype_on(arguments["query"].device.type)) is None:
        return arguments
    names = (name for name in _PARAMETERS[:3] if arguments[name].dtype != torch.float64)
    return arguments | {name: arguments[name].to(dtype) for name in names}


def _as_call(arguments: dict[str, Any]) -> Call:
    """From SDPA's [..., heads, tokens, dim] to [batch, tokens, heads, dim]."""
    tensors = [arguments[name] for name in _PARAMETERS[:3]]
    mask = arguments.get("attn_mask")
    if mask is not None and hasattr(mask, "_materialize"):  # A CausalBias has no values of its own.
        mask = mask._materialize(tensors[0].device)
    if not _has_four_axes(tensors if mask is None else [*tensors, mask]):
        tensors, mask = _with_four_axes(tensors, mask)
    q, k, v = (tensor.transpose(1, 2) for tensor in tensors)
    return Call(
        q, k, v, mask, scale=arguments.get("scale"), causal=arguments.get("is_causal", False)
    )


def _as_result(output: Tensor, arguments: dict[str, Any]) -> Tensor:
    """From [batch, queries, heads, dim] to the shape that SDPA gives."""
    if arguments["query"].ndim == arguments["key"].ndim == arguments["value"].ndim == 4:
        return output.transpose(1, 2)
    shapes = [reversed(arguments[name].shape[:-2]) for name in _PARAMETERS[:3]]
    leading = [max(sizes) for sizes in itertools.zip_longest(*shapes, fillvalue=1)]
    return output.transpose(1, 2).reshape(*reversed(leading), output.shape[1], output.shape[3])


class RetryMode(overrides.TorchFunctionMode):
    """Between `start` and `stop`, an operation of this thread that lacks memory is given what the
    captures hold, and runs again."""

    def start(self) -> None:
        if self not in overrides._get_current_function_mode_stack():
            overrides._push_mode(self)

    def stop(self) -> bool:
        """Takes this mode out wherever it is, as an interrupt can leave others above it. Returns
        whether it was on."""
        above = []
        while self in overrides._get_current_function_mode_stack():
            above.append(overrides._pop_mode())
        for mode in reversed(above[:-1]):
            overrides._push_mode(mode)
        return bool(above)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        try:  # As in `with_room`, but this runs for every operation of the model.
            return func(*args, **kwargs)
        except Exception as error:
            if not made_room(error):
                raise
        return func(*args, **kwargs)


class SdpaMode(RetryMode):
    """Also lets `intercept` compute each call of SDPA. If there is no room to describe one,
    `on_loss` says whether it may run unseen."""

    def __init__(
        self, intercept: Callable[[Call, Attend], Tensor], on_loss: Callable[[], bool]
    ) -> None:
        super().__init__()
        self._intercept = intercept
        self._on_loss = on_loss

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
        if isinstance(func, RoutedBackend):
            return func.run(self._intercept, kwargs)
        if func is not _SDPA:
            return RetryMode.__torch_function__(self, func, types, args, kwargs)
        arguments = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        tensors = [arguments[name] for name in _PARAMETERS[:3]]
        if any(tensor.is_nested or tensor.ndim < 2 or tensor.numel() == 0 for tensor in tensors):
            return func(*args, **kwargs)
        cast = with_room(lambda: _autocast(arguments))
        if (own := self._described(cast)) is None:
            return func(**cast)

        def attend(call: Call) -> Any:
            if call is own:
                result = func(*args, **kwargs) if cast is arguments else func(**cast)
                if result.ndim != 4:
                    result = result.reshape(len(own.q), -1, *result.shape[-2:])
                return result.transpose(1, 2)
            q, k, v = (tensor.transpose(1, 2) for tensor in (call.q, call.k, call.values))
            dropout = arguments.get("dropout_p", 0.0)
            grouped = q.shape[1] != k.shape[1]
            result = func(
                q, k, v, call.mask, dropout, call.causal, scale=call.scale, enable_gqa=grouped
            )
            return result.transpose(1, 2)

        return _as_result(self._intercept(own, attend), arguments)

    def _described(self, arguments: dict[str, Any]) -> Call | None:
        try:
            return with_room(lambda: _as_call(arguments))
        except Exception as error:
            if not (is_out_of_memory(error) and self._on_loss()):
                raise
        return None
