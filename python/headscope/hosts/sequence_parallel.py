"""One rank's part of an attention under ltx_core's sequence parallelism.

The video is padded to a multiple of the ranks. Where it gives the keys, a rank has some heads and
all tokens. Where it gives only the queries, a rank has all heads and some of those. Audio alone is
computed whole on every rank.
"""

import dataclasses
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._base.call import Call
from .._core import Stream
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .hooked import HookedHost

_SPLIT_BY_HEADS = (Stream.video_self, Stream.video_to_audio)
_SPLIT_BY_QUERIES = (Stream.video_text, Stream.audio_to_video)


class Shard:
    def __init__(self, manager: Any, video: Any) -> None:
        self._rank, self._ranks, self._group = manager.rank, manager.world_size, manager.group
        self._tokens: int = video.latent.shape[1]
        self._has_mask = video.attention_mask is not None

    def run(
        self, host: HookedHost, site: StreamBlock, heads: int, call: Call, attend: Attend
    ) -> tuple[CallPosition, Call, Tensor]:
        """The rank's own heads with all real tokens, for the record, and the call's output."""
        first_head = self._rank * heads // self._ranks
        own_heads = CallPosition(*site, first_head=first_head, all_heads=heads)
        if site[0] in _SPLIT_BY_HEADS:
            return own_heads, *self._edit_unpadded(host, own_heads, call, attend)

        if site[0] in _SPLIT_BY_QUERIES:
            position = CallPosition(*site, self._rank * call.q.shape[1], self._tokens)
            recorded, output = self._edit_unpadded(host, position, call, attend)
            if recorded.bias:
                host.dispatcher.warn(
                    f"the run has {site[0].name} without its routes, as its queries lie on "
                    "several GPUs"
                )
            if recorded.columns:
                host.dispatcher.warn(
                    f"a hook's columns are left out of {site[0].name}, whose queries lie on "
                    "several GPUs"
                )
            call = dataclasses.replace(
                call, q=self._all_queries(call.q, host.dispatcher.wants(site))
            )
        else:
            call, output = host.run_call(CallPosition(*site), call, attend)
        own = slice(first_head, (self._rank + 1) * heads // self._ranks)
        own_call = call.with_heads(list(range(heads))[own])
        own_call.columns.update({name: values[:, own] for name, values in call.columns.items()})
        if call.result.norms is not None:
            own_call.result.norms = call.result.norms[:, own]
        if call.result.output is not None:
            own_call.result.output = call.result.output[:, :, own]
        return own_heads, own_call, output

    def _all_queries(self, q: Tensor, are_read: bool) -> Tensor:
        if not are_read:
            return q[:, :1].expand(-1, self._tokens, -1, -1)
        parts = [
            torch.empty_like(q, memory_format=torch.contiguous_format) for _ in range(self._ranks)
        ]
        dist.all_gather(parts, q.detach().contiguous(), group=self._group)
        return torch.cat(parts, 1)[:, : self._tokens]

    def _without_padding(self, position: CallPosition, call: Call) -> Call:
        queries = call.q.shape[1] if position.stream is Stream.video_to_audio else self._tokens
        keys = self._tokens if position.stream in _SPLIT_BY_HEADS else call.k.shape[1]
        mask, v = call.mask, call.values
        if position.stream is Stream.video_self and mask is not None:
            mask = mask[..., :queries, :keys] if self._has_mask else None
        q = call.q[:, : max(queries - position.first_query, 0)]
        return Call(q, call.k[:, :keys], v[:, :keys], mask)

    def _edit_unpadded(
        self, host: HookedHost, position: CallPosition, call: Call, attend: Attend
    ) -> tuple[Call, Tensor]:
        """The host's own call still runs padded, so that heads with no edit keep their bits."""
        real = self._without_padding(position, call)
        count = real.q.shape[1]
        if count == 0:
            return real, attend(call)
        padding = call.q.new_zeros(call.q[:, count:].shape)

        def attend_real(asked: Call) -> Tensor:
            nonlocal padding
            if asked.k is not real.k or asked.mask is not real.mask:
                return attend(asked)
            q = torch.cat([asked.q, call.q[:, count:]], 1)
            output = attend(call if asked is real else dataclasses.replace(call, q=q))
            padding = output[:, count:]
            return output[:, :count]

        recorded, output = host.run_call(position, real, attend_real)
        return recorded, torch.cat([output, padding], 1) if padding.numel() > 0 else output
