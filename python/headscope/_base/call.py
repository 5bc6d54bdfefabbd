"""An attention call's tensors, and their way to the core and back without a copy."""

import dataclasses
import functools
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import Error
from .options import real_number, whole_number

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


def version_of(tensor: Array) -> int | None:
    """It rises with most changes of a torch tensor in place. Inference mode counts none."""
    return None if tensor.is_inference() else tensor._version


def compact(mask: Array) -> Array:
    """A torch mask with four axes, those that only repeat cut to length 1."""
    if mask.ndim < 4:
        mask = mask[(None,) * (4 - mask.ndim)]
    if 0 not in mask.stride():
        return mask
    return mask[tuple(slice(1) if stride == 0 else slice(None) for stride in mask.stride())]


def looks_like_keep_mask(mask: Array | None) -> bool:
    """Whether it has one value for each batch row, as [batch, 1, 1] has."""
    shape = tuple(getattr(mask, "shape", ()))
    return len(shape) >= 3 and set(shape[1:]) == {1}


def for_core(name: str, array: Array, with_values: bool = True) -> object:
    """The array itself if the core can and must read it, and otherwise a description of it."""
    if array is None:
        return None
    if is_torch(array):
        if array.is_nested or array.layout is not sys.modules["torch"].strided:
            raise Error(f"{name} is sparse or nested; make it a dense tensor")
        if array.is_cpu and with_values:
            return array.detach().resolve_neg()
        address = array.data_ptr() if array.is_cuda or array.is_cpu else 0
        return str(array.dtype).removeprefix("torch."), tuple(array.shape), array.stride(), address
    if not isinstance(array, np.ndarray):
        raise Error(f"{name} is a {type(array).__name__}; give a NumPy array or a torch tensor")
    readable = array.dtype.isnative and array.flags.aligned
    return array if readable else array.astype(array.dtype.newbyteorder("="))


@dataclasses.dataclass(frozen=True, eq=False)
class BiasTerm:
    """Adds queries[q] * keys[k] to the scores of some heads of a row; see attention.h."""

    row: int
    heads: list[int]
    queries: NDArray[np.float32]
    keys: NDArray[np.float32]
    is_route: bool

    @classmethod
    def of(cls, native: _core.BiasTerm, is_route: bool) -> "BiasTerm":
        return cls(native.row, native.heads, native.queries(), native.keys(), is_route)


@dataclasses.dataclass
class CallResult:
    """What a host notes of a call's output for the captures."""

    norms: Array | None = None
    """[batch, heads]: of all of each head's output together."""
    output: Array | None = None
    """Only if one of them keeps outputs."""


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
    columns: dict[str, Array] = dataclasses.field(default_factory=dict, compare=False)
    """What hooks record of the call, each [batch, heads]."""
    bias: tuple[BiasTerm, ...] = ()
    """What routes and references add to the mask. A host's attention never gets any."""
    result: CallResult = dataclasses.field(default_factory=CallResult, compare=False)

    @property
    def values(self) -> Array:
        if self.v is None:
            raise Error("the attention output needs v")
        return self.v

    def with_tensors(self, q: Array, k: Array, v: Array | None, mask: Array | None) -> "Call":
        settings = self.num_heads, self.scale, self.causal, self.query_offset
        return Call(q, k, v, mask, *settings, bias=self.bias)

    def with_bias(self, terms: Iterable[BiasTerm]) -> "Call":
        bias = tuple(terms)
        return dataclasses.replace(self, bias=bias) if bias or self.bias else self

    def with_rows(self, rows: slice) -> "Call":
        """Some batch rows of a call of torch tensors with four axes."""
        mask = None if self.mask is None else compact(self.mask)
        q, k, v, mask = (
            tensor if tensor is None or tensor.shape[0] == 1 else tensor[rows]
            for tensor in (self.q, self.k, self.v, mask)
        )
        kept = range(len(self.q))[rows]
        return self.with_tensors(q, k, v, mask).with_bias(
            dataclasses.replace(term, row=kept.index(term.row))
            for term in self.bias
            if term.row in kept
        )

    def with_heads(self, heads: list[int]) -> "Call":
        """Likewise some heads, each with its own k and v."""
        mask = None if self.mask is None else self._pick(compact(self.mask), 1, heads)
        q, k, v = (self._pick(tensor, 2, heads) for tensor in (self.q, self.k, self.v))
        return self.with_tensors(q, k, v, mask).with_bias(
            dataclasses.replace(term, heads=places)
            for term in self.bias
            if (places := [place for place, head in enumerate(heads) if head in term.heads])
        )

    def head_values(self, heads: list[int]) -> Array:
        return self._pick(self.values, 2, heads)

    def _pick(self, tensor: Array, axis: int, heads: list[int]) -> Array:
        if tensor is None or (axis == 1 and tensor.shape[1] == 1):
            return tensor
        own = [head * tensor.shape[axis] // self.q.shape[2] for head in heads]
        # Indexing by a list would copy it to the device, and wait for that.
        parts = [tensor.narrow(axis, head, 1) for head in own] or [tensor.narrow(axis, 0, 0)]
        return sys.modules["torch"].cat(parts, axis)

    def to_cpu(self) -> "Call":
        q, k, v, mask = (
            None if tensor is None else tensor.cpu()
            for tensor in (self.q, self.k, self.v, self.mask)
        )
        return self.with_tensors(q, k, v, mask)

    def native(self) -> _core.Call:
        """The core's view of the call. Making it checks all shapes and dtypes."""
        return self._for_core(with_values=True)

    @functools.cached_property
    def described(self) -> _core.Call:
        """A quicker one, for the core's plans and for kernels that take only addresses."""
        return self._for_core(with_values=False)

    def _for_core(self, with_values: bool) -> _core.Call:
        if self.q is None or self.k is None:
            raise Error("q and k cannot be None")
        scale = None if self.scale is None else real_number("scale", self.scale)
        heads, offset = self.num_heads, self.query_offset
        terms = self.bias if with_values else ()
        return _core.Call(
            for_core("q", self.q, with_values),
            for_core("k", self.k, with_values),
            for_core("v", self.v, with_values),
            for_core("mask", self.mask, with_values),
            None if heads is None else whole_number("num_heads", heads),
            scale,
            bool(self.causal),
            None if offset is None else whole_number("query_offset", offset),
            [_core.BiasTerm(one.row, one.heads, one.queries, one.keys) for one in terms],
        )

    def like_q(self, output: Array) -> Array:
        """Gives a [batch, queries, heads, dim] output the kind and rank of q."""
        if is_torch(self.q) and not is_torch(output):
            output = sys.modules["torch"].from_numpy(output).view(self.q.dtype)
        elif is_torch(output) and not is_torch(self.q):
            output = output.cpu().numpy()
        return output.reshape(*output.shape[:2], -1) if self.q.ndim == 3 else output


class ShapeOnly(Call):
    """Stands for a call whose values were not kept, as none were wanted or there was no room."""
