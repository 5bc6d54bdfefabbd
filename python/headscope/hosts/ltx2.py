"""What all implementations of LTX-2 share: six attentions a block, and how guidance skips them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._base.call import Call
from .._core import Modality, Pass, Stream
from .._hooks.calls import CallPosition, StreamBlock
from .._hooks.events import Outlined, Skipped
from .call_stack import SamplerState
from .hooked import HookedHost, Visit
from .sdpa import autocast_dtype
from .slices import QuerySlices

MODULE_NAMES = {
    Stream.video_self: "attn1",
    Stream.video_text: "attn2",
    Stream.audio_self: "audio_attn1",
    Stream.audio_text: "audio_attn2",
    Stream.audio_to_video: "audio_to_video_attn",
    Stream.video_to_audio: "video_to_audio_attn",
}
SELF_STREAMS = (Stream.video_self, Stream.audio_self)
CROSS_MODAL_STREAMS = (Stream.audio_to_video, Stream.video_to_audio)

Size = tuple[int, int, int]
"""Batch, queries and keys."""


def _rising_run(values: list[float]) -> int:
    return next((i for i in range(1, len(values)) if values[i] <= values[i - 1]), len(values))


def grid_from_positions(positions: Tensor) -> tuple[int, int, int]:
    """From [batch, 3, tokens, 2] patch bounds. Appended tokens break the run of frames."""
    starts, tops, lefts = positions[0, :, :, 0].tolist()
    ends = positions[0, 0, :, 1].tolist()
    columns = _rising_run(lefts)
    rows = _rising_run(tops[::columns])
    frames, size = 1, rows * columns
    while (frames + 1) * size <= len(starts):
        if not math.isclose(starts[frames * size], ends[frames * size - 1], abs_tol=1e-4):
            break
        frames += 1
    return frames, rows, columns


def with_appended(grid: Sequence[int], tokens: int) -> _core.TokenLayout:
    frames, rows, columns = grid
    return _core.TokenLayout(frames, rows, columns, 0, max(tokens - math.prod(grid), 0))


def call_sizes(latents: Sequence[Tensor | None], texts: Sequence[Any]) -> dict[Stream, Size]:
    """From the video's and the audio's [batch, tokens, width], and their texts'."""
    video, audio = latents
    sides = {
        Stream.video_self: (video, video),
        Stream.video_text: (video, texts[0]),
        Stream.audio_self: (audio, audio),
        Stream.audio_text: (audio, texts[1]),
        Stream.audio_to_video: (video, audio),
        Stream.video_to_audio: (audio, video),
    }
    return {
        stream: (queries.shape[0], queries.shape[1], keys.shape[1])
        for stream, (queries, keys) in sides.items()
        if queries is not None and keys is not None and queries.numel() * keys.numel() > 0
    }


def split_heads(*arguments: Any, scale: float | None = None) -> Call:
    """From q, k, v, heads and mask, with tensors of [batch, tokens, heads * dim]."""
    *tensors, heads, mask = arguments
    q, k, v = (x.unflatten(-1, (heads, -1)).to(autocast_dtype(x)) for x in tensors)
    if mask is not None and mask.ndim < 4:
        mask = mask[None, None] if mask.ndim == 2 else mask.unsqueeze(1)
    return Call(q, k, v, mask, scale=scale)


def joined_heads(call: Call) -> tuple[Any, ...]:
    """The other way round."""
    return (*(x.flatten(2) for x in (call.q, call.k, call.values)), call.q.shape[2], call.mask)


class Ltx2Host(HookedHost):
    """`transformer` has the blocks, and `model` is it or the wrapper that is given whole inputs."""

    streams: tuple[Stream, ...] = tuple(MODULE_NAMES)

    def __init__(self, outer: nn.Module, model: nn.Module, transformer: Any) -> None:
        self.sites: dict[nn.Module, StreamBlock] = {
            getattr(block, name): (stream, index)
            for index, block in enumerate(transformer.transformer_blocks)
            for stream, name in MODULE_NAMES.items()
            if hasattr(block, name)
        }
        super().__init__(outer, model, self.sites)
        self.blocks = len(transformer.transformer_blocks)
        self.sizes: dict[Stream, Size] = {}
        self.left_out: set[StreamBlock] = set()
        self.forward = _core.Forward()
        self._read_keep: tuple[Tensor, list[bool]] | None = None

    def announce(self, forward: _core.Forward, latents: Tensor, sampler: SamplerState) -> None:
        """Starts a forward whose `sizes` and `left_out` are set."""
        self.forward, self._read_keep = forward, None
        forward.steps = sampler.steps
        self.dispatcher.begin_forward(forward, sampler.labelled_by)
        dtype = autocast_dtype(latents)
        self.dispatcher.tell(Outlined(lambda: self._outline(self.sizes, dtype, sampler.steps)))

    def structure(self) -> _core.StageOutline:
        return self._outline(dict.fromkeys(self.streams, (1, 1, 1)), torch.float32, None)

    def _outline(
        self, sizes: dict[Stream, Size], dtype: torch.dtype, steps: int | None
    ) -> _core.StageOutline:
        calls = [
            CallPosition(*site).shape([self.blank_call(module, sizes[site[0]], dtype)])
            for module, site in self.sites.items()
            if site[0] in sizes
        ]
        return _core.StageOutline(self.blocks, calls, steps, self.later_passes())

    @staticmethod
    def blank_call(module: Any, size: Size, dtype: torch.dtype) -> Call:
        """The shapes of a module's call, with no values."""
        batch, queries, keys = size
        heads = (module.heads, getattr(module, "head_dim", None) or module.dim_head)
        q, k = (
            torch.empty(batch, tokens, *heads, dtype=dtype, device="meta")
            for tokens in (queries, keys)
        )
        return Call(q, k, k)

    def later_passes(self) -> list[Pass]:
        """Those of the step's other forwards, as far as they are known."""
        guiders = [guider for guider in self.forward.guiders if guider is not None]
        return [
            one
            for one in Pass
            if one not in self.forward.passes and any(guider.weight(one) for guider in guiders)
        ]

    def is_attention(self, module: nn.Module) -> bool:
        return module in self.sites

    def may_be_sliced(self, visit: Visit) -> bool:
        return visit.module in self.sites and self.sites[visit.module][0] in SELF_STREAMS

    def is_wanted(self, visit: Visit) -> bool:
        return visit.module in self.sites and self.dispatcher.wants(self.sites[visit.module])

    def hold_slices(self, visit: Visit) -> QuerySlices:
        return QuerySlices(self.is_wanted(visit), trusts_keys=True)

    def begin_visit(self, visit: Visit) -> None:
        if self.may_be_sliced(visit) and self.dispatcher.replaces_stg():
            for name, plain in (("perturbation_mask", None), ("all_perturbed", False)):
                if name in visit.kwargs:
                    visit.overrides[name] = plain

    def _is_own(self, visit: Visit, call: Call, queries: int) -> bool:
        """Whether a call that reaches this many queries can be the module's own attention."""
        batch, all_queries, keys = self.sizes[self.sites[visit.module][0]]
        shape = (call.q.shape[0], call.k.shape[1], call.q.shape[2])
        return shape == (batch, keys, visit.module.heads) and queries <= all_queries

    def locate(self, visit: Visit, call: Call) -> CallPosition | None:
        first, count = visit.queries_edited, call.q.shape[1]
        if visit.module not in self.sites or not self._is_own(visit, call, first + count):
            return None
        site = self.sites[visit.module]
        all_queries = self.sizes[site[0]][1]
        if count < all_queries and not self.may_be_sliced(visit):
            return None
        visit.queries_edited += count
        return CallPosition(*site, first, all_queries)

    def attention(self, visit: Visit, slices: Sequence[Call]) -> None:
        if (site := self.sites.get(visit.module)) is None:
            return
        queries = sum(call.q.shape[1] for call in slices)
        is_whole = queries == self.sizes[site[0]][1]
        if visit.sites or not is_whole or not self._is_own(visit, slices[0], queries):
            self.dispatcher.warn(
                f"{self.name_of_caller(site)} makes attention calls besides its own; "
                "those are left out"
            )
            return
        visit.sites.append(site)
        self.dispatcher.watch(CallPosition(*site), slices, self.thrown_away(visit))

    def name_of_caller(self, site: StreamBlock) -> str:
        return site[0].name

    def obeys_stg(self, module: nn.Module) -> bool:
        return True

    def pass_of_row(self, row: int) -> Pass:
        return self.forward.passes[min(row, len(self.forward.passes) - 1)]

    def thrown_away(self, visit: Visit) -> Pass | None:
        """The pass whose rows the module computes and then replaces."""
        keep = visit.kwargs.get("perturbation_mask")
        if keep is None or not self.obeys_stg(visit.module):
            return None
        if self._read_keep is None or self._read_keep[0] is not keep:  # Reading waits for a GPU.
            self._read_keep = keep, (keep != 1).reshape(len(keep), -1).any(1).tolist()
        is_replaced = self._read_keep[1]
        return self.pass_of_row(is_replaced.index(True)) if any(is_replaced) else None

    def end_visit(self, visit: Visit, output: Any) -> Any:
        if visit.module is self.model and self.dispatcher.records:
            self.report_predictions(visit, output)
        if (site := self.sites.get(visit.module)) is None:
            return None
        if self.obeys_stg(visit.module) and bool(visit.kwargs.get("all_perturbed")):
            self.left_out.add(site)
        return None

    def report_predictions(self, visit: Visit, output: Any) -> None:
        raise NotImplementedError

    def report_denoised(
        self, modality: Modality, latents: Tensor, velocity: Tensor, sigmas: Tensor
    ) -> None:
        """`sigmas` has one for each row or token. Appended tokens are not part of the video."""
        layout = getattr(self.forward.layouts, modality.name)
        if layout is None or velocity.shape != latents.shape:
            return
        sigmas = sigmas.to(latents.device).reshape(len(sigmas) if sigmas.ndim else 1, -1, 1)

        def denoise() -> Tensor:
            denoised = latents.float() - sigmas * velocity.float()
            return denoised[:, : layout.tokens - layout.extra_after]

        self.dispatcher.tell_prediction(modality, denoise)

    def end_forward(self) -> None:
        for site in self.left_out:
            self.dispatcher.tell(Skipped(site))
        running = [site for site in self.sites.values() if site[0] in self.sizes]
        self.dispatcher.end_forward([site for site in running if site not in self.left_out])
