"""Runs the core's plan on a host's tensors, on their device and through the host's attention.

src/steer/apply.cpp does the same for C++, and include/headscope/steer_plan.h defines each action.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _core
from .._base.call import Array, BiasTerm, Call
from .._core import Action, ActionKind, Error
from .._engines.bias import with_dense_bias
from .._engines.transfers import send, upload
from .._hooks.calls import Attend
from .biased import attend_biased
from .plain_attention import PlainAttention

_MAP_ELEMENTS = 2**24
"""Weights of an imported map that are held in fp32 at once."""


_BLENDING = (ActionKind.transfer, ActionKind.freeze, ActionKind.skip, ActionKind.patch)
_FACTOR_NAMES = {
    ActionKind.patch: "blend",
    ActionKind.scale_queries: "qk",
    ActionKind.scale_output: "vo",
    ActionKind.transfer: "blend",
    ActionKind.freeze: "blend",
    ActionKind.skip: "keep",
    ActionKind.drop_module: "keep",
}


def on_device(tensor: _core.Tensor, device: torch.device) -> Tensor:
    array, dtype = tensor.array()
    return send(torch.from_numpy(array).view(getattr(torch, dtype)), device)


def _place(action: Action, like: Tensor) -> tuple[int, slice, Tensor]:
    """Of its heads in [batch, queries, heads, dim]. Indexing by a list would wait for a GPU."""
    return action.row, slice(None), upload(action.heads, like.device)


def _gate(action: Action, like: Tensor) -> Tensor:
    """[queries or 1, 1, 1]"""
    if action.gate is None:
        return torch.ones(1, 1, 1, device=like.device)
    return on_device(action.gate, like.device)[:, None, None]


def _with(live: Tensor, borrowed: _core.Borrowed | None) -> Tensor:
    if borrowed is None:
        return live
    values = on_device(borrowed.values, live.device).to(live.dtype).transpose(0, 1)[None]
    if borrowed.first is None:
        return values
    return live.slice_scatter(values, 1, borrowed.first, borrowed.first + values.shape[1])


def _nearest(resampling: _core.Resampling, like: Tensor) -> Tensor:
    return on_device(resampling.index, like.device)[0].long()


def _resample(tokens: Tensor, resampling: _core.Resampling | None) -> Tensor:
    if resampling is None:
        return tokens
    index = on_device(resampling.index, tokens.device).long()
    weight = on_device(resampling.weight, tokens.device)[..., None, None]
    taps = (tokens[:, index[tap]] * weight[tap] for tap in range(len(index)))
    return sum(taps, torch.zeros((), device=tokens.device)).to(tokens.dtype)


def _mask_on_source(action: Action, mask: Tensor | None) -> Tensor | None:
    for axis, resampling in ((2, action.queries_to_source), (3, action.keys_to_source)):
        if mask is not None and resampling is not None and mask.shape[axis] > 1:
            mask = mask.index_select(axis, _nearest(resampling, mask))
    return mask


def _term_on_source(action: Action, term: BiasTerm) -> BiasTerm:
    def nearest(values: Array, resampling: _core.Resampling | None) -> Array:
        return values if resampling is None else values[resampling.index.array()[0][0]]

    queries = nearest(term.queries, action.queries_to_source)
    return dataclasses.replace(
        term, queries=queries, keys=nearest(term.keys, action.keys_to_source)
    )


def _map_times_values(weights: Tensor, live: Call) -> Tensor:
    """For one head, whose map is [1, queries, keys]. Of `live`, only v and the biases count."""
    v = live.values
    rows = max(1, _MAP_ELEMENTS // weights.shape[2])
    shaped = dataclasses.replace(
        live, q=v.new_zeros(1, weights.shape[1], 1, 1).float(), k=v, causal=False
    )
    parts = []
    for first in range(0, weights.shape[1], rows):
        logits = weights[:, first : first + rows].float().log()
        if live.mask is not None or live.bias:
            logits = (
                logits + cast(Tensor, with_dense_bias(shaped, slice(first, first + rows)).mask)[0]
            )
        parts.append(logits.softmax(-1).nan_to_num() @ v[:, :, 0].float())
    return torch.cat(parts, 1)[:, :, None].to(v.dtype)


def _frozen(action: Action, live: Call, attend: Attend) -> Tensor:
    v = _resample(live.values, action.keys_to_source)
    bias = tuple(_term_on_source(action, term) for term in live.bias)
    moved = dataclasses.replace(live, v=v, mask=_mask_on_source(action, live.mask), bias=bias)
    if action.map is not None:
        result = _map_times_values(on_device(action.map, v.device), moved)
    else:
        q, k = _with(live.q, action.q), _with(live.k, action.k)
        result = attend(dataclasses.replace(moved, q=q, k=k))
    return _resample(result, action.queries_from_source)


def _transferred(action: Action, live: Call, sharpness: Tensor | None, attend: Attend) -> Tensor:
    q, k, v = _with(live.q, action.q), _with(live.k, action.k), _with(live.values, action.v)
    if live.mask is not None and live.mask.shape[-1] not in (1, k.shape[1]):
        raise Error(
            f"a transfer's source has {k.shape[1]} keys, and the live mask {live.mask.shape[-1]}; "
            "pad both prompts to one length"
        )
    if sharpness is not None:
        q = (q * sharpness[_place(action, sharpness)]).to(q.dtype)
    return attend(dataclasses.replace(live, q=q, k=k, v=v))


def _patch_of(action: Action, output: Tensor) -> Tensor:
    if action.output is not None:
        return on_device(action.output, output.device).transpose(0, 1)[None]
    shares = on_device(cast(_core.Tensor, action.shares), output.device)[:, None, None]
    return (output[_place(action, output)] * shares).sum(0)[None, None]


class PlannedEdits:
    """`factors` has, by each edit's handle, those of its options that were given as tensors.
    `own_token` is the place of the first query among the keys, in self-attention."""

    def __init__(
        self, plain: PlainAttention, factors: Mapping[int, Mapping[str, Tensor]], own_token: int
    ) -> None:
        self.actions = plain.plan.actions
        self._scalings = [one for one in self.actions if one.kind is ActionKind.scale_queries]
        self._soft = [one for one in self._scalings if one.is_soft]
        self._plain = plain
        self._factors = factors
        self._own_token = own_token

    def _amount(self, action: Action, like: Tensor) -> Tensor | float:
        name = _FACTOR_NAMES[action.kind]
        if action.live_factors is None or name not in self._factors[action.live_factors]:
            return action.amount
        factor = self._factors[action.live_factors][name].reshape(()).to(like.device, torch.float32)
        return 1 - factor if name == "keep" else factor

    def _factor(self, action: Action, like: Tensor) -> Tensor:
        gate = _gate(action, like)
        return torch.lerp(
            torch.ones_like(gate), self._amount(action, like) * torch.ones_like(gate), gate
        )

    def _blend(self, action: Action, row: Call, output: Tensor, target: Tensor) -> None:
        place, amount = _place(action, output), self._amount(action, output)
        is_everywhere = action.gate is None and action.compared_q is None
        if is_everywhere and not isinstance(amount, Tensor) and amount == 1:
            output[place] = target[0].to(output.dtype)
            return
        weight = amount * _gate(action, output)
        if action.compared_q is not None:
            live = row.with_heads(action.heads)
            theirs = _with(live.q, action.compared_q)
            cosine = F.cosine_similarity(live.q[0].float(), theirs[0].float(), dim=-1)
            weight = weight * (cosine > action.similarity)[..., None]
        blended = torch.lerp(output[place].float(), target[0].float(), weight)
        output[place] = blended.to(output.dtype)

    def _sharpen(self, call: Call) -> tuple[Call, Tensor | None]:
        """The call with its queries scaled, and their factors."""
        actions = [action for action in self._scalings if action not in self._soft]
        if not actions:
            return call, None
        sharpness = torch.ones(*call.q.shape[:3], 1, device=call.q.device)
        for action in actions:
            place = _place(action, sharpness)
            sharpness[place] = sharpness[place] * self._factor(action, sharpness)
        heads = upload(sorted({head for action in actions for head in action.heads}), call.q.device)
        q = call.q.clone()
        q[:, :, heads] = (q[:, :, heads] * sharpness[:, :, heads]).to(q.dtype)
        return dataclasses.replace(call, q=q), sharpness

    def _mixed(self, soft: list[Action], call: Call, attend: Attend, plain: Tensor) -> Tensor:
        """Mixes the results with and without each scaling of q. `plain` is that without any."""
        if not soft:
            return plain
        first, *others = soft
        q = (call.q * self._amount(first, plain)).to(call.q.dtype)
        sharp = dataclasses.replace(call, q=q)
        without = self._mixed(others, call, attend, plain).float()
        scaled = self._mixed(others, sharp, attend, attend(sharp)).float()
        return torch.lerp(without, scaled, _gate(first, plain)).to(plain.dtype)

    def _softened(
        self, row: int, heads: list[int], call: Call, attend: Attend, plain: Tensor
    ) -> Tensor:
        """Applies the scalings of q that fade to a result for those heads of the row."""
        groups: dict[tuple[Action, ...], list[int]] = {}
        for place, head in enumerate(heads):
            if soft := tuple(one for one in self._soft if one.row == row and head in one.heads):
                groups.setdefault(soft, []).append(place)
        for soft, places in groups.items():
            numbers = upload(places, plain.device)
            mixed = self._mixed(list(soft), call.with_heads(places), attend, plain[:, :, numbers])
            plain = plain.index_copy(2, numbers, mixed)
        return plain

    def _attend_softly(self, action: Action, attend: Attend, call: Call) -> Tensor:
        return self._softened(action.row, action.heads, call, attend, attend(call))

    def apply(self, call: Call, attend: Attend) -> Tensor:
        attend = functools.partial(attend_biased, attend, self._plain.is_pinned)
        sharpened, sharpness = self._sharpen(call)
        _, queries, heads, _ = call.q.shape
        output = self._plain(sharpened, attend)
        if self.actions and output.requires_grad:
            output = output.clone()
        for row in sorted({action.row for action in self._soft}):
            rows = slice(row, row + 1)
            own = sharpened.with_rows(rows)
            output[rows] = self._softened(row, list(range(heads)), own, attend, output[rows])

        for action in self.actions:
            if action.kind is ActionKind.scale_output:
                place = _place(action, output)
                output[place] = (output[place] * self._factor(action, output)).to(output.dtype)
            if action.kind not in _BLENDING:
                continue
            own = call.with_rows(slice(action.row, action.row + 1))
            if action.kind is ActionKind.transfer:
                softly = functools.partial(self._attend_softly, action, attend)
                target = _transferred(action, own.with_heads(action.heads), sharpness, softly)
            elif action.kind is ActionKind.freeze:
                target = _frozen(action, own.with_heads(action.heads), attend)
            elif action.kind is ActionKind.patch:
                target = _patch_of(action, output)
            else:
                target = own.head_values(action.heads)[:, self._own_token :][:, :queries]
            self._blend(action, own, output, target)
        return output

    def drop(self, result: Tensor) -> Tensor:
        """Takes a share from a module's [batch, tokens, width]. Tokens past a gate are padding."""
        result = result.clone()
        for action in self.actions:
            if action.kind is ActionKind.drop_module:
                kept = 1 - self._amount(action, result) * _gate(action, result)[:, 0]
                part = action.row, slice(None if action.gate is None else len(kept))
                result[part] = (result[part].clone() * kept).to(result.dtype)
        return result
