"""An attention call, as a hook gets it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from .._base.call import Array, Call, is_torch
from .._core import Error

_AS_IT_IS: Any = type("AsItIs", (), {"__repr__": lambda _: "<the call's own>"})()


@dataclasses.dataclass(frozen=True)
class CallLabels:
    stream: str
    block: int
    stage: int
    step: int
    passes: tuple[str, ...]
    grid: tuple[int, int, int] | None
    segments: list[tuple[str, range]]
    first_query: int


class AttentionCall:
    """One attention of one block, as `hook` hands it to your function.

    Do not change its tensors in place; give new ones to `attend`.

    Attributes:
        q, k, v: [batch, tokens, heads, dim], after any norm and rotary embedding. k and v may have
            fewer heads than q.
        mask: None, or [batch, heads, queries, keys] with any axis of length 1: booleans in which
            true keeps, or floats that are added to the scores.
        scale: What multiplies the scores.
        causal: Whether a query sees only the keys up to its own.
        stream, block, stage, step: Where in the generation the call lies, as in a run.
        passes: The guidance pass of each batch row, such as ("uncond", "cond").
        grid: The video's (frames, rows, columns) in tokens, or None if it is not known.
        segments: The parts of the video's sequence in order, each a name and a range of tokens.
            Where batch rows differ in their padding, they are those of the first.
        first_query: Above 0 if the model computes this attention in slices of its queries.

    Example:
        >>> def first_frame_only(call):
        ...     _, rows, columns = call.grid
        ...     keys = slice(rows * columns)
        ...     return call.attend(k=call.k[:, keys], v=call.v[:, keys])
    """

    def __init__(
        self,
        call: Call,
        labels: CallLabels,
        attend: Callable[[Call], Array],
        columns: dict[str, Array],
    ) -> None:
        self._call, self._attend, self._columns = call, attend, columns
        self._has_attended = False
        self.q, self.k, self.v, self.mask = call.q, call.k, call.values, call.mask
        self.scale: float = call.q.shape[3] ** -0.5 if call.scale is None else call.scale
        self.causal = call.causal
        self.stream, self.block = labels.stream, labels.block
        self.stage, self.step, self.passes = labels.stage, labels.step, labels.passes
        self.grid, self.segments = labels.grid, labels.segments
        self.first_query = labels.first_query

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) and not name.startswith("_"):
            raise Error(
                f"call.{name} cannot be set; return call.attend(q=..., k=..., v=...) in its place"
            )
        super().__setattr__(name, value)

    def attend(
        self,
        q: Array | None = None,
        k: Array | None = None,
        v: Array | None = None,
        *,
        mask: Array | None = _AS_IT_IS,
        scale: float | Array | None = None,
    ) -> Array:
        """The model's own attention, with any edits and inner hooks: [batch, queries, heads, dim].

        What you give replaces the call's own, and `mask=None` drops its mask.

        Example:
            >>> def sharpen(call):
            ...     return call.attend(q=call.q * 2)
        """
        given = {"q": q, "k": k, "v": v}
        changes: dict[str, Any] = {
            name: tensor for name, tensor in given.items() if tensor is not None
        }
        for name, tensor in changes.items():
            if getattr(tensor, "ndim", None) != 4:
                raise Error(f"attend takes {name} as a tensor of [batch, tokens, heads, dim]")
        queries = self.q if q is None else q
        hosts_scale = queries.shape[3] ** -0.5 if self._call.scale is None else self.scale
        if scale is not None or hosts_scale != self.scale:  # Not every host takes a scale.
            changes["q"] = queries * ((self.scale if scale is None else scale) / hosts_scale)
        self._has_attended = True
        changes = {name: tensor.to(self._call.q.dtype) for name, tensor in changes.items()}
        if mask is not _AS_IT_IS:
            changes["mask"] = None if mask is None else self._as_hosts_take_it(mask)
        return self._attend(dataclasses.replace(self._call, **changes) if changes else self._call)

    def _as_hosts_take_it(self, mask: Array) -> Array:
        mask = mask[(None,) * (4 - mask.ndim)].to(self._call.q.device)
        return mask.to(self._call.q.dtype) if mask.is_floating_point() else mask

    def record(self, name: str, values: Array) -> None:
        """Adds a column to every open capture. It then works like a built-in metric.

        Args:
            name: The column's.
            values: [batch, heads]. Over slices of the queries, their mean is kept.

        Example:
            >>> def measure(call):
            ...     call.record("v_norm", call.v.norm(dim=-1).mean(1))
        """
        batch, _, heads, _ = self._call.q.shape
        if tuple(getattr(values, "shape", ())) != (batch, heads):
            raise Error(
                f"the column {name!r} has the shape {list(getattr(values, 'shape', ()))}; give a "
                f"tensor of [batch, heads], here [{batch}, {heads}]"
            )
        self._columns[str(name)] = values.detach().clone() if is_torch(values) else values
