"""An attention call's tensors, and their way to the core and back without a copy."""

import dataclasses
import sys
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._core import Error
from ._options import real_number, whole_number

Array: TypeAlias = Any
"""A NumPy array or a torch tensor. It cannot be spelled out, because torch is optional."""

KEEP_MASK_WARNING = (
    "an attention mask has one value for each batch row, as a keep-mask has; as a mask it masks "
    "logits and skips nothing. To skip attention, steer with hs.Skip or a hs.guidance.KeepMask"
)


def is_torch(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_on_cpu(array: Array) -> bool:
    return not is_torch(array) or array.device.type == "cpu"


def compact(mask: Array) -> Array:
    """A torch mask with four axes, those that only repeat cut to length 1."""
    mask = mask[(None,) * (4 - mask.ndim)]
    return mask[tuple(slice(1) if stride == 0 else slice(None) for stride in mask.stride())]


def looks_like_keep_mask(mask: Array | None) -> bool:
    """Whether it has one value for each batch row, as [batch, 1, 1] has."""
    shape = tuple(getattr(mask, "shape", ()))
    return len(shape) >= 3 and set(shape[1:]) == {1}


def for_core(name: str, array: Array) -> object:
    """The array itself if the core can read it, and otherwise a description of it."""
    if array is None:
        return None
    if is_torch(array):
        if array.is_nested or str(array.layout) != "torch.strided":
            raise Error(f"{name} is sparse or nested; make it a dense tensor")
        if is_on_cpu(array):
            return array.detach().resolve_neg()
        dtype = str(array.dtype).removeprefix("torch.")
        return dtype, tuple(array.shape), array.stride(), array.data_ptr() if array.is_cuda else 0
    if not isinstance(array, np.ndarray):
        raise Error(f"{name} is a {type(array).__name__}; give a NumPy array or a torch tensor")
    readable = array.dtype.isnative and array.flags.aligned
    return array if readable else array.astype(array.dtype.newbyteorder("="))


@dataclasses.dataclass(frozen=True)
class Call:
    """q, k and v are [batch, tokens, heads, dim], or [batch, tokens, heads * dim]."""

    q: Array
    k: Array
    v: Array | None = None
    mask: Array | None = None
    num_heads: int | None = None
    scale: float | None = None
    causal: bool = False
    query_offset: int | None = None

    @property
    def values(self) -> Array:
        if self.v is None:
            raise Error("the attention output needs v")
        return self.v

    def with_rows(self, rows: slice) -> "Call":
        """Some batch rows of a call of torch tensors with four axes."""
        mask = None if self.mask is None else compact(self.mask)
        q, k, v, mask = (
            tensor if tensor is None or len(tensor) == 1 else tensor[rows]
            for tensor in (self.q, self.k, self.v, mask)
        )
        return dataclasses.replace(self, q=q, k=k, v=v, mask=mask)

    def with_heads(self, heads: list[int]) -> "Call":
        """Likewise some heads, each with its own k and v."""

        def pick(tensor: Array, axis: int) -> Array:
            if tensor is None or (axis == 1 and tensor.shape[1] == 1):
                return tensor
            own = [head * tensor.shape[axis] // self.q.shape[2] for head in heads]
            # Indexing by a list would copy it to the device, and wait for that.
            parts = [tensor.narrow(axis, head, 1) for head in own] or [tensor.narrow(axis, 0, 0)]
            return sys.modules["torch"].cat(parts, axis)

        mask = None if self.mask is None else pick(compact(self.mask), 1)
        q, k, v = (pick(tensor, 2) for tensor in (self.q, self.k, self.v))
        return dataclasses.replace(self, q=q, k=k, v=v, mask=mask)

    def to_cpu(self) -> "Call":
        q, k, v, mask = (
            None if tensor is None else tensor.cpu()
            for tensor in (self.q, self.k, self.v, self.mask)
        )
        return dataclasses.replace(self, q=q, k=k, v=v, mask=mask)

    def native(self) -> _core.Call:
        """The core's view of the call. Making it checks all shapes and dtypes."""
        if self.q is None or self.k is None:
            raise Error("q and k cannot be None")
        scale = None if self.scale is None else real_number("scale", self.scale)
        heads, offset = self.num_heads, self.query_offset
        return _core.Call(
            for_core("q", self.q),
            for_core("k", self.k),
            for_core("v", self.v),
            for_core("mask", self.mask),
            None if heads is None else whole_number("num_heads", heads),
            scale,
            bool(self.causal),
            None if offset is None else whole_number("query_offset", offset),
        )

    def like_q(self, output: Array) -> Array:
        """Gives a [batch, queries, heads, dim] output the kind and rank of q."""
        if is_torch(self.q) and not is_torch(output):
            output = sys.modules["torch"].from_numpy(output).view(self.q.dtype)
        elif is_torch(output) and not is_torch(self.q):
            output = output.cpu().numpy()
        return output.reshape(*output.shape[:2], -1) if self.q.ndim == 3 else output
