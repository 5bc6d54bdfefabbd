"""Shows the function modes diffusers' attention backends that do not call PyTorch's SDPA."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, overrides

from .._base.call import Call
from .._hooks.calls import Attend

_CALLING_SDPA = ("native", "_native_cudnn", "_native_efficient", "_native_flash", "_native_math")

_lock = threading.Lock()
_users = 0


class RoutedBackend:
    """Stands in for a backend. Its keywords have q, k and v as [batch, tokens, heads, dim]."""

    def __init__(self, backend: Callable[..., Any]) -> None:
        self.backend = backend

    def __call__(self, **given: Any) -> Any:
        if torch._C._is_torch_function_mode_enabled():
            return overrides.handle_torch_function(self, (given["query"],), **given)
        return self.backend(**given)

    def run(self, intercept: Callable[[Call, Attend], Tensor], given: dict[str, Any]) -> Any:
        if (own := _as_call(given)) is None:
            return self(**given)

        def attend(call: Call) -> Any:
            if call is own:
                return self(**given)
            if call.mask is own.mask and call.k.shape[:2] == own.k.shape[:2]:
                return self(**given | {"query": call.q, "key": call.k, "value": call.values})
            # Few of these backends take a mask.
            q, k, v = (tensor.transpose(1, 2) for tensor in (call.q, call.k, call.values))
            grouped = q.shape[1] != k.shape[1]
            output = F.scaled_dot_product_attention(
                q, k, v, call.mask, is_causal=call.causal, scale=call.scale, enable_gqa=grouped
            )
            return output.transpose(1, 2)

        return intercept(own, attend)


def _as_call(given: dict[str, Any]) -> Call | None:
    """None for what is no plain attention: one that is shared among GPUs, windowed or sparse."""
    mask = given.get("attn_mask")
    is_windowed = tuple(given.get("window_size", (-1, -1))) != (-1, -1)
    if given.get("_parallel_config") is not None or given.get("return_lse") or is_windowed:
        return None
    if mask is not None and not isinstance(mask, Tensor):
        return None
    q, k, v = given["query"], given["key"], given["value"]
    if mask is not None and mask.shape == k.shape[:2]:
        mask = mask[:, None, None]
    elif mask is not None:
        mask = mask[(None,) * (4 - mask.ndim)]
    return Call(q, k, v, mask, scale=given.get("scale"), causal=given.get("is_causal", False))


@contextlib.contextmanager
def routing_backends() -> Iterator[None]:
    """Meanwhile a backend that is called under an `SdpaMode` goes through that."""
    global _users
    dispatch = sys.modules.get("diffusers.models.attention_dispatch")
    backends = {} if dispatch is None else dispatch._AttentionBackendRegistry._backends
    with _lock:
        _users += 1
        for name, backend in backends.items():
            if name.value not in _CALLING_SDPA and not isinstance(backend, RoutedBackend):
                backends[name] = RoutedBackend(backend)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            for name, backend in backends.items() if _users == 0 else ():
                if isinstance(backend, RoutedBackend):
                    backends[name] = backend.backend
