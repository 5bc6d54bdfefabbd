"""The forms in which an attention is called in ComfyUI, as a `Call` and a way to compute it."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._base.call import Call
from .._hooks.calls import Attend
from .sdpa import autocast_dtype

OVERRIDE = "optimized_attention_override"

_PARAMETERS = (
    "q",
    "k",
    "v",
    "heads",
    "mask",
    "attn_precision",
    "skip_reshape",
    "skip_output_reshape",
)
_SAGE_KERNEL = "_sageattn_int8_fp8_nhd"

SageKernel = Callable[[list[Tensor], torch.dtype], Tensor]
"""KJNodes' own. It empties its list of q, k and v to free them, and centres k in place."""


def _as_call(given: dict[str, Any]) -> Call:
    q, k, v = (given[name].to(autocast_dtype(given[name])) for name in _PARAMETERS[:3])
    if given.get("skip_reshape"):
        q, k, v = (x.transpose(1, 2).expand(len(q), -1, -1, -1) for x in (q, k, v))
    else:  # As ComfyUI does: NAG's one prompt is dealt out over the rows, and k may have few heads.
        size = q.shape[-1] // given["heads"]
        q, k, v = (x.reshape(len(q), -1, x.shape[-1] // size, size) for x in (q, k, v))
    mask = given.get("mask")
    if mask is not None and mask.ndim < 4:
        mask = mask[None, None] if mask.ndim == 2 else mask.unsqueeze(1)
    return Call(q, k, v, mask, scale=given.get("scale"))


def through_override(
    intercept: Callable[[Call, Attend], Tensor],
    run: Callable[..., Tensor],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Tensor:
    """A call of `optimized_attention`, which `run` would compute."""
    given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    others = {name: value for name, value in given.items() if name not in _PARAMETERS[:5]}
    own = _as_call(given)

    def attend(call: Call) -> Any:
        heads = call.q.shape[2]
        if call is own:
            output = run(*args, **kwargs)
        else:
            q, k, v = (
                x.transpose(1, 2) if given.get("skip_reshape") else x.flatten(2)
                for x in (call.q, call.k, call.values)
            )
            output = run(q, k, v, heads, mask=call.mask, **others)
        if given.get("skip_output_reshape"):
            return output.transpose(1, 2)
        return output.unflatten(-1, (heads, -1))

    output = intercept(own, attend)
    if given.get("skip_output_reshape"):
        return output.transpose(1, 2)
    return output.flatten(2).contiguous()


def attend_with_sage(kernel: SageKernel, dtype: torch.dtype, call: Call) -> Tensor:
    if call.mask is None:
        k = call.k.clone(memory_format=torch.contiguous_format)
        return kernel([call.q.contiguous(), k, call.values.contiguous()], dtype)
    q, k, v = (x.transpose(1, 2) for x in (call.q, call.k, call.values))
    return F.scaled_dot_product_attention(q, k, v, call.mask).transpose(1, 2)


@contextlib.contextmanager
def routing_sage(modules: Iterable[nn.Module], route: Callable[..., Tensor]) -> Iterator[None]:
    """Has `route` called, with the kernel first, where KJNodes' Sage patch calls its kernel."""
    found = (getattr(module.forward, "__globals__", {}) for module in modules)
    namespaces = {id(names): names for names in found if _SAGE_KERNEL in names}
    with contextlib.ExitStack() as stack:
        for names in namespaces.values():
            stack.callback(names.update, {_SAGE_KERNEL: names[_SAGE_KERNEL]})
            names[_SAGE_KERNEL] = functools.partial(route, names[_SAGE_KERNEL])
        yield
