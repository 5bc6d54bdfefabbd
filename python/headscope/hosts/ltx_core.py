"""Lightricks' LTXModel, from ltx_core 1.0 to 1.2, alone or in any of its wrappers."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from .. import _core
from .._base.call import Call
from .._core import Error, Modality, Pass, Stream
from .._families import is_a
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.dispatcher import HookDispatcher
from .checkpointing import RegionLog
from .hooked import Visit
from .ltx2 import (
    CROSS_MODAL_STREAMS,
    Ltx2Host,
    call_sizes,
    grid_from_positions,
    joined_heads,
    split_heads,
    with_appended,
)
from .ltx_sampler import LtxSampler, Row, stage_grid
from .sequence_parallel import Shard

_SLOTS = ("attention_function", "masked_attention_function")
_AUDIO_QUERIES = (Stream.audio_self, Stream.audio_text, Stream.video_to_audio)
_SKIP_NAMES = {
    # In the order of 1.2's keep-mask.
    Stream.video_self: "SKIP_VIDEO_SELF_ATTN",
    Stream.audio_self: "SKIP_AUDIO_SELF_ATTN",
    Stream.audio_to_video: "SKIP_A2V_CROSS_ATTN",
    Stream.video_to_audio: "SKIP_V2A_CROSS_ATTN",
}

Skips = dict[Stream, set[int]]
"""The blocks that one row skips."""


def _skips_by_row(perturbations: Any, batch: int, blocks: int) -> list[Skips]:
    if perturbations is None:
        return [{}] * batch
    if hasattr(perturbations, "block_masks"):
        on_cpu = perturbations.block_masks_cpu
        keep = perturbations.block_masks if on_cpu is None else on_cpu
        rows = [
            {
                stream: {block for block, kept in enumerate(of_type) if not kept}
                for stream, of_type in zip(_SKIP_NAMES, row, strict=True)
                if not all(of_type)
            }
            for row in keep.permute(2, 0, 1).tolist()
        ]
    else:
        streams = {name: stream for stream, name in _SKIP_NAMES.items()}
        rows = [{} for _ in perturbations.perturbations]
        for skips, config in zip(rows, perturbations.perturbations, strict=True):
            for one in config.perturbations or []:
                chosen = range(blocks) if one.blocks is None else one.blocks
                skips.setdefault(streams[one.type.name], set()).update(chosen)
    return rows * batch if len(rows) == 1 else rows


def _pass_of(skips: Skips) -> Pass | None:
    if skips.keys() & CROSS_MODAL_STREAMS:
        return Pass.isolated
    return Pass.perturbed if skips else None


def _grid_of(video: Any) -> tuple[int, int, int]:
    """By its positions, a keyframe just past the last frame looks like one more frame."""
    grid = grid_from_positions(video.positions)
    asked = stage_grid()
    return min(grid, asked) if asked is not None and asked[1:] == grid[1:] else grid


def _frame_rate(positions: Tensor) -> float | None:
    """Positions are in seconds, and may be rounded to 16 bits."""
    first_frame_end = float(positions[0, 0, 0, 1])
    return round(1 / first_frame_end, 1) if first_frame_end > 0 else None


def _layouts(video: Any, audio: Any) -> _core.Stage:
    video_tokens, audio_tokens = (
        0 if one is None else one.latent.shape[1] for one in (video, audio)
    )
    return _core.Stage(
        with_appended(_grid_of(video), video_tokens) if video_tokens else None,
        _core.TokenLayout(audio_tokens, 1, 1, 0, 0) if audio_tokens else None,
    )


class _Slot:
    """Stands in for an attention callable. A copy of the model gets the original."""

    def __init__(self, original: Any, intercept: Callable[..., Tensor]) -> None:
        self.original = original
        self.intercept: Callable[..., Tensor] | None = intercept

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None = None
    ) -> Any:
        if self.intercept is not None:
            return self.intercept(q, k, v, heads, mask)
        return self.original(q, k, v, heads, *(() if mask is None else (mask,)))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["original"], name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return next, (iter([self.original]),)


def _innermost_slots(module: nn.Module) -> list[tuple[Any, str]]:
    """Inside any all-to-all adapter, where a call has every token."""
    slots = []
    for slot in _SLOTS:
        owner, name = module, slot
        while hasattr(getattr(owner, name, None), "original_attention"):
            owner, name = getattr(owner, name), "original_attention"
        if hasattr(owner, name):
            slots.append((owner, name))
    return slots


class LtxCoreHost(Ltx2Host):
    name = "ltx_core"
    watches_sdpa = False

    def __init__(self, outer: nn.Module, sampler: LtxSampler | None = None) -> None:
        def find(name: str) -> Any:
            return next((part for part in outer.modules() if is_a(part, name)), None)

        self._transformer = find("LTXModel")
        self._parallel = find("SequenceParallelModelWrapper")
        super().__init__(outer, self._parallel or self._transformer, self._transformer)
        self._ltx_sampler = sampler or LtxSampler()
        self._skips: list[Skips] = []
        self._shard: Shard | None = None
        if is_a(self._transformer._process_transformer_blocks, "CudaGraphRunner"):
            raise Error(
                "the model replays CUDA graphs, which run no Python; compile it with capture=False"
            )

    def describe_model(self) -> dict[str, Any]:
        return super().describe_model() | {"name": type(self._transformer).__name__}

    @contextlib.contextmanager
    def attached(self, dispatcher: HookDispatcher) -> Iterator[None]:
        with super().attached(dispatcher), self._in_slots():
            yield

    @contextlib.contextmanager
    def replaying(self, log: RegionLog) -> Iterator[None]:
        is_in_slots = self in self._attached or self._replay is not None
        with super().replaying(log), contextlib.nullcontext() if is_in_slots else self._in_slots():
            yield

    @contextlib.contextmanager
    def _in_slots(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module, site in self.sites.items():
                slots = _innermost_slots(module)
                originals = [getattr(owner, name) for owner, name in slots]
                for (owner, name), original in zip(slots, originals, strict=True):
                    slot = _Slot(original, functools.partial(self._run_slot, site, originals))
                    setattr(owner, name, slot)
                    stack.callback(self._take_out, owner, name, slot)
            yield

    @staticmethod
    def _take_out(owner: Any, name: str, slot: _Slot) -> None:
        slot.intercept = None  # Someone may have wrapped it since, and so keep calling it.
        if getattr(owner, name) is slot:
            setattr(owner, name, slot.original)

    def begin_forward(self, visit: Visit) -> None:
        arguments = visit.arguments()
        modalities: list[Any] = [arguments.get("video"), arguments.get("audio")]
        video, audio = modalities
        present = [one for one in modalities if one is not None]
        latents = [None if one is None else one.latent for one in modalities]
        texts = [None if one is None else one.context for one in modalities]
        self.sizes = {
            stream: size
            for stream, size in call_sizes(latents, texts).items()
            if modalities[stream in _AUDIO_QUERIES].enabled
        }
        batch = len(present[0].latent)
        self._skips = _skips_by_row(arguments.get("perturbations"), batch, self.blocks)
        self.left_out = {
            (stream, block)
            for stream, block in self.sites.values()
            if stream in CROSS_MODAL_STREAMS
            and all(block in skips.get(stream, ()) for skips in self._skips)
        }
        self._shard = None
        if self._parallel is not None and video is not None:
            self._shard = Shard(self._parallel.attention_manager, video)

        rows = [
            Row(
                [one.latent[row] for one in present],
                [one.context[row % len(one.context)] for one in present],
                _pass_of(skips),
            )
            for row, skips in enumerate(self._skips)
        ]
        sigma = max(float(one.sigma.max()) for one in present)  # A frozen modality's is 0.
        forward = self._ltx_sampler.begin_forward(sigma, rows)
        forward.layouts = _layouts(video, audio)
        if forward.layouts.video is not None:
            forward.fps = _frame_rate(video.positions)
        self.announce(forward, present[0].latent, self._ltx_sampler)

    def thrown_away(self, visit: Visit) -> Pass | None:
        stream, block = self.sites[visit.module]
        if stream not in CROSS_MODAL_STREAMS and visit.kwargs.get("perturbation_mask") is None:
            return None
        rows = (row for row, skips in enumerate(self._skips) if block in skips.get(stream, ()))
        return next(map(self.pass_of_row, rows), None)

    def _run_slot(self, site: StreamBlock, originals: list[Any], *arguments: Any) -> Tensor:
        """`originals` are the module's callables: 1.2 has a second one, for masked calls."""

        def run(q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None) -> Any:
            if mask is None and len(originals) > 1:
                return originals[0](q, k, v, heads)
            return originals[-1](q, k, v, heads, mask)

        def attend(call: Call) -> Tensor:
            given = arguments if call is own else joined_heads(call)
            output: Tensor = run(*given).unflatten(-1, (call.q.shape[2], -1))
            return output

        own = split_heads(*arguments)
        if self._replay is not None:
            return self._replay.attend(own, attend).flatten(2)
        visit = self.present_visit()
        if visit is None or self.sites.get(visit.module) != site:
            return attend(own).flatten(2)
        return self._edit_and_report(visit, own, attend).flatten(2)

    def _edit_and_report(self, visit: Visit, call: Call, attend: Attend) -> Tensor:
        site = self.sites[visit.module]
        if self._shard is None:
            position = CallPosition(*site)
            call, output = self.run_call(position, call, attend)
        else:
            heads: Any = visit.module.heads
            position, call, output = self._shard.run(self, site, heads, call, attend)
        if call.q.shape[2] > 0:
            self.dispatcher.watch(position, [call], self.thrown_away(visit))
        return output

    def report_predictions(self, visit: Visit, output: Any) -> None:
        arguments = visit.arguments()
        for modality, velocity in zip((Modality.video, Modality.audio), output, strict=True):
            given = arguments.get(modality.name)
            if given is not None and given.enabled and given.latent.numel() > 0:
                self.report_denoised(modality, given.latent, velocity, given.timesteps)
