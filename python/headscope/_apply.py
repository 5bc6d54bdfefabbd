"""Runs the core's plan on a host's tensors, on their device and through the host's attention.

src/steer/apply.cpp does the same for C++, and include/headscope/steering.h defines each action.
"""

import dataclasses
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _core
from ._call import Call
from ._core import Action, ActionKind, Error
from .hosts import Attend

_MAP_ELEMENTS = 2**24
"""Weights of an imported map that are held in fp32 at once."""


def on_device(tensor: _core.Tensor, device: torch.device) -> Tensor:
    array, dtype = tensor.array()
    return torch.from_numpy(array).view(getattr(torch, dtype)).to(device)


def _gate(action: Action, like: Tensor) -> Tensor:
    """[queries or 1, 1, 1]"""
    if action.gate is None:
        return torch.ones(1, 1, 1, device=like.device)
    return on_device(action.gate, like.device)[:, None, None]


def _factor(action: Action, like: Tensor) -> Tensor:
    return torch.where(_gate(action, like) > 0, action.amount, 1.0)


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


def _map_times_values(weights: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    """For one head: [1, queries, keys] and [1, keys, 1, dim] give [1, queries, 1, dim]."""
    rows = max(1, _MAP_ELEMENTS // weights.shape[2])
    if mask is not None:
        mask = mask[0].expand(weights.shape)
    parts = []
    for first in range(0, weights.shape[1], rows):
        logits = weights[:, first : first + rows].float().log()
        if mask is not None:
            bias = mask[:, first : first + rows]
            logits += bias.float().log() if bias.dtype == torch.bool else bias
        parts.append(logits.softmax(-1).nan_to_num() @ v[:, :, 0].float())
    return torch.cat(parts, 1)[:, :, None].to(v.dtype)


def _frozen(action: Action, live: Call, attend: Attend) -> Tensor:
    v = _resample(live.values, action.keys_to_source)
    mask = _mask_on_source(action, live.mask)
    if action.map is not None:
        result = _map_times_values(on_device(action.map, v.device), v, mask)
    else:
        q, k = _with(live.q, action.q), _with(live.k, action.k)
        result = attend(dataclasses.replace(live, q=q, k=k, v=v, mask=mask))
    return _resample(result, action.queries_from_source)


def _transferred(action: Action, live: Call, sharpness: Tensor | None, attend: Attend) -> Tensor:
    q, k, v = _with(live.q, action.q), _with(live.k, action.k), _with(live.values, action.v)
    if live.mask is not None and live.mask.shape[-1] not in (1, k.shape[1]):
        raise Error(
            f"a transfer's source has {k.shape[1]} keys, and the live mask {live.mask.shape[-1]}; "
            "pad both prompts to one length"
        )
    if sharpness is not None:
        q = (q * sharpness[action.row, :, action.heads]).to(q.dtype)
    return attend(dataclasses.replace(live, q=q, k=k, v=v))


def _blend(action: Action, live: Call, output: Tensor, target: Tensor) -> None:
    weight = action.amount * _gate(action, output)
    if action.compared_q is not None:
        theirs = _with(live.q, action.compared_q)
        cosine = F.cosine_similarity(live.q[0].float(), theirs[0].float(), dim=-1)
        weight = weight * (cosine > action.similarity)[..., None]
    place = (action.row, slice(None), action.heads)
    output[place] = torch.lerp(output[place].float(), target[0].float(), weight).to(output.dtype)


def _sharpen(actions: Sequence[Action], call: Call) -> tuple[Call, Tensor | None]:
    """The call with its queries scaled, and their factors."""
    if not actions:
        return call, None
    sharpness = torch.ones(*call.q.shape[:3], 1, device=call.q.device)
    for action in actions:
        sharpness[action.row, :, action.heads] *= _factor(action, sharpness)
    heads = sorted({head for action in actions for head in action.heads})
    q = call.q.clone()
    q[:, :, heads] = (q[:, :, heads] * sharpness[:, :, heads]).to(q.dtype)
    return dataclasses.replace(call, q=q), sharpness


def apply(plan: _core.SteerPlan, call: Call, own_token: int, attend: Attend) -> Tensor:
    """`own_token` is the place of the first query among the keys, in self-attention."""
    actions = plan.actions
    scalings = [action for action in actions if action.kind is ActionKind.scale_queries]
    sharpened, sharpness = _sharpen(scalings, call)
    batch, queries, heads, _ = call.q.shape
    output: Tensor
    if plan.skips_attention(batch, heads):
        output = call.values.new_zeros(batch, queries, heads, call.values.shape[3])
    else:
        output = attend(sharpened)
    if actions and output.requires_grad:
        output = output.clone()

    for action in actions:
        if action.kind is ActionKind.scale_output:
            place = (action.row, slice(None), action.heads)
            output[place] = (output[place] * _factor(action, output)).to(output.dtype)
        if action.kind not in (ActionKind.transfer, ActionKind.freeze, ActionKind.skip):
            continue
        live = call.with_rows(slice(action.row, action.row + 1)).with_heads(action.heads)
        if action.kind is ActionKind.transfer:
            target = _transferred(action, live, sharpness, attend)
        elif action.kind is ActionKind.freeze:
            target = _frozen(action, live, attend)
        else:
            target = live.values[:, own_token : own_token + queries]
        _blend(action, live, output, target)
    return output


def module_actions(plan: _core.SteerPlan) -> list[Action]:
    return [action for action in plan.actions if action.kind is ActionKind.drop_module]


def drop(actions: Sequence[Action], result: Tensor) -> Tensor:
    """Takes a share from a module's [batch, tokens, width]. Tokens past a gate are padding."""
    if actions:
        result = result.clone()
    for action in actions:
        kept = 1 - action.amount * _gate(action, result)[:, 0]
        tokens = slice(None if action.gate is None else len(kept))
        result[action.row, tokens] = (result[action.row, tokens] * kept).to(result.dtype)
    return result
