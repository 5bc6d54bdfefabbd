"""The hooks of one forward of LTX-2 in ComfyUI, which find each call wherever a patch makes it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._base.call import Call
from .._core import Modality, Pass, Stream
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.events import GuidanceFault, Hidden
from .comfyui_calls import OVERRIDE, SageKernel, attend_with_sage, routing_sage, through_override
from .comfyui_layout import UNLISTED_WINDOWS, audio_layout, parts_of, video_layout
from .comfyui_patches import block_patch, name_of, replaced_forward
from .comfyui_sampler import ComfySampler
from .hooked import Hook, Visit
from .ltx2 import CROSS_MODAL_STREAMS, SELF_STREAMS, Ltx2Host, call_sizes

_CHUNKED_OVERRIDE = "chunked_attention_override"
_RUN_FLAGS = {
    Stream.video_self: "run_vx",
    Stream.video_text: "run_vx",
    Stream.audio_self: "run_ax",
    Stream.audio_text: "run_ax",
    Stream.audio_to_video: "run_vx",
    Stream.video_to_audio: "run_ax",
}
_CROSS_FLAGS = {Stream.audio_to_video: "a2v_cross_attn", Stream.video_to_audio: "v2a_cross_attn"}
_TEXT_STREAMS = (Stream.video_text, Stream.audio_text)


def _denoised(latent: Tensor, velocity: Tensor, sigma: float, frames: int) -> Tensor:
    return latent[:, :, :frames].float() - sigma * velocity[:, :, :frames].float()


class ForwardHost(Ltx2Host):
    """`seen_in_cond` outlives the forward: it has the sites that the last cond pass showed."""

    watches_sdpa = False

    def __init__(self, model: Any, sampler: ComfySampler, seen_in_cond: set[StreamBlock]) -> None:
        super().__init__(model, model, model)
        self._blocks = model.transformer_blocks
        self._comfy_sampler = sampler
        self._seen_in_cond = seen_in_cond
        self._seen: set[StreamBlock] = set()
        self._options: dict[str, Any] = {}
        self._patches: dict[StreamBlock, Any] = {}
        # These are of the attention module that is running.
        self._inlined: nn.Module | None = None
        self._watches_patch = False
        self._rows_seen = 0
        self._last_on_text: tuple[Tensor, CallPosition] | None = None

    @contextlib.contextmanager
    def routing_calls(self, options: dict[str, Any]) -> Iterator[None]:
        """Leads each attention call here. `options` is this forward's own copy."""
        self._options = options
        options[OVERRIDE] = functools.partial(self._override, options.get(OVERRIDE))
        if (chunked := options.get(_CHUNKED_OVERRIDE)) is not None:
            options[_CHUNKED_OVERRIDE] = functools.partial(self._override_chunked, chunked)
        around = [block_patch(block, index, options) for index, block in enumerate(self._blocks)]
        with contextlib.ExitStack() as stack:
            for module, site in self.sites.items():
                if patch := replaced_forward(module) or around[site[1]]:
                    self._patches[site] = patch
                if around[site[1]]:
                    stack.enter_context(self._following_projections(module))
            stack.enter_context(routing_sage(self.sites, self._override_sage))
            yield

    @contextlib.contextmanager
    def _following_projections(self, module: Any) -> Iterator[None]:
        """A block's patch may inline an attention, which then lasts from `to_q` to `to_out`."""

        def enter(*_: object) -> None:
            if (visit := self.present_visit()) is not None and visit.module is not module:
                self._inlined = module
                self._enter(module, (), {})

        def leave(_: nn.Module, args: object, output: Tensor) -> Any:
            was_inlined, self._inlined = self._inlined is module, None
            return self._leave(module, args, output) if was_inlined else None

        with (
            module.to_q.register_forward_pre_hook(Hook(enter)),
            module.to_out.register_forward_hook(Hook(leave)),
        ):
            yield

    def begin_forward(self, visit: Visit) -> None:
        arguments, options = visit.kwargs, self._options
        parts = parts_of(arguments["x"])
        video, audio = video_layout(parts[0], arguments), audio_layout(parts, arguments)
        latents = [
            None if layout is None else torch.empty(len(parts[0]), layout.tokens, 1, device="meta")
            for layout in (video, audio)
        ]
        self.sizes = {
            stream: size
            for stream, size in call_sizes(latents, [arguments["context"]] * 2).items()
            if options.get(_RUN_FLAGS[stream], True)
        }
        dropped = [stream for stream, flag in _CROSS_FLAGS.items() if not options.get(flag, True)]
        self.left_out = {
            site for site in self.sites.values() if site[0] in dropped and site[0] in self.sizes
        }
        forward = self._comfy_sampler.begin_forward(options, _core.Stage(video, audio))
        forward.fps = float(arguments.get("frame_rate", 25))
        self.announce(forward, parts[0], self._comfy_sampler)
        for sentence in self._comfy_sampler.unknown_scales(forward):
            self.dispatcher.tell(GuidanceFault(sentence))
        if "context_window" in options and forward.window is None:
            self.dispatcher.warn(UNLISTED_WINDOWS)

    def later_passes(self) -> list[Pass]:
        return super().later_passes() + self._comfy_sampler.added_passes

    def begin_visit(self, visit: Visit) -> None:
        super().begin_visit(visit)
        self._rows_seen, self._last_on_text = 0, None
        # A patch may call SDPA itself, as NAG does when the prompt has a mask.
        is_patched = self.sites.get(visit.module) in self._patches
        self._watch_patch(
            is_patched and (self._inlined is visit.module or bool(replaced_forward(visit.module)))
        )

    def end_visit(self, visit: Visit, output: Any) -> Any:
        self._watch_patch(False)
        self._last_on_text = None
        self._seen.update(visit.sites)
        return super().end_visit(visit, output)

    def _watch_patch(self, watches: bool) -> None:
        if watches != self._watches_patch:
            (self._mode.start if watches else self._mode.stop)()
        self._watches_patch = watches

    @contextlib.contextmanager
    def _past_sdpa(self) -> Iterator[None]:
        """The SDPA that computes a call which has been found is not another call."""
        watched = self._watches_patch
        self._watch_patch(False)
        yield
        self._watch_patch(watched)

    def _override(self, inner: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
        """ComfyUI calls this in place of its attention. `inner` is another pack's override."""
        run = backend if inner is None else functools.partial(inner, backend)
        with self._past_sdpa():
            return through_override(self.intercept, run, args, kwargs)

    def _override_sage(self, kernel: SageKernel, qkv: list[Tensor], dtype: torch.dtype) -> Tensor:
        visit = self.present_visit()
        if visit is None or visit.module not in self.sites:
            return kernel(qkv, dtype)
        with self._past_sdpa():
            if self.dispatcher.covers(self.sites[visit.module]) or self.dispatcher.keeps_outputs:
                attend = functools.partial(attend_with_sage, kernel, dtype)
                return self.intercept(Call(qkv[0], qkv[1], qkv[2]), attend).contiguous()
            # Recorded first, so that the kernel can still free its inputs.
            with self.own_work():
                self.attention(visit, [Call(qkv[0], qkv[1], qkv[2])])
            return kernel(qkv, dtype)

    def _override_chunked(self, inner: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Such an override never builds q, k and v. If it gives None, the model does."""
        visit = self.present_visit()
        if visit is None or (site := self.sites.get(visit.module)) is None:
            return inner(*args, **kwargs)
        if self.dispatcher.wants(site) or self.dispatcher.covers(site):
            self.dispatcher.warn(
                f"in the blocks asked for, {name_of(inner)} gets q, k and v whole and not in "
                "chunks, so its output may differ by rounding"
            )
            return None
        with self._past_sdpa():
            output = inner(*args, **kwargs)
        if output is not None:
            self.attention(
                visit, [self.blank_call(visit.module, self.sizes[site[0]], output.dtype)]
            )
        return output

    def intercept(self, call: Call, attend: Attend) -> Tensor:
        visit = self.present_visit()
        if visit is None or (position := self._position_of_rows(visit, call)) is None:
            return super().intercept(call, attend)
        with self.own_work():
            call, output = self.run_call(position, call, attend)
            self.dispatcher.watch(position, [call], None)
        return output

    def _position_of_rows(self, visit: Visit, call: Call) -> CallPosition | None:
        """For a call with all queries and heads. NAG takes a batch in halves, the first twice."""
        if (site := self.sites.get(visit.module)) is None or site[0] not in self.sizes:
            return None
        batch, queries, keys = self.sizes[site[0]]
        if call.q.shape[1:3] != (queries, visit.module.heads):
            return None
        if self._last_on_text and self._last_on_text[0].data_ptr() == call.q.data_ptr():
            is_nag = hasattr(visit.module, "nag_context")
            return dataclasses.replace(self._last_on_text[1], is_nag=True) if is_nag else None
        if call.k.shape[1] != keys or self._rows_seen + len(call.q) > batch:
            return None
        if len(call.q) < batch and site[0] in CROSS_MODAL_STREAMS:
            return None  # A skip there acts on the rows of the module's whole result.
        position = CallPosition(*site, first_row=self._rows_seen, all_rows=batch)
        self._rows_seen += len(call.q)
        visit.queries_edited = queries
        if self._rows_seen == batch:
            visit.sites.append(site)
        if site[0] in _TEXT_STREAMS:
            self._last_on_text = call.q, position
        return position

    def name_of_caller(self, site: StreamBlock) -> str:
        if site not in self._patches:
            return site[0].name
        return f"{site[0].name}, under the patch {name_of(self._patches[site])},"

    def report_predictions(self, visit: Visit, output: Any) -> None:
        parts = zip(parts_of(visit.kwargs["x"]), parts_of(output), strict=False)
        for modality, stream, tensors in zip(Modality, SELF_STREAMS, parts, strict=False):
            if stream in self.sizes:
                frames = getattr(self.forward.layouts, modality.name).frames
                denoise = functools.partial(_denoised, *tensors, self.forward.sigma, frames)
                self.dispatcher.tell_prediction(modality, denoise)

    def end_forward(self) -> None:
        if Pass.cond in self.forward.passes:
            self._seen_in_cond.clear()
            self._seen_in_cond.update(self._seen)
        for site in self.sites.values():
            if site[0] not in self.sizes or site in self._seen or site in self.left_out:
                continue
            if self._was_skipped(site):
                self.left_out.add(site)
            else:
                self.dispatcher.tell(Hidden(site, self._cause_of_hiding(site)))
        self._note_patches_that_ignore_stg()
        super().end_forward()

    def _was_skipped(self, site: StreamBlock) -> bool:
        """Guidance skips an attention by making no call. Only one that cond showed can tell so."""
        if (
            set(self.forward.passes) - {Pass.perturbed, Pass.other}
            or self.dispatcher.replaces_stg()
        ):
            return False
        is_evident = site in self._seen_in_cond or (
            site not in self._patches and "stg_self_attn_blocks" in self._options
        )
        return is_evident and self._comfy_sampler.may_skip(site[1], self._options)

    def _cause_of_hiding(self, site: StreamBlock) -> str:
        if site in self._patches:
            return f"the patch {name_of(self._patches[site])}"
        return "a cache, or a patch of ComfyUI's own attention function,"

    def _note_patches_that_ignore_stg(self) -> None:
        blocks = self._options.get("stg_self_attn_blocks", ())
        for site in sorted(self._seen & self._patches.keys(), key=lambda one: one[1]):
            if site[0] in SELF_STREAMS and site[1] in blocks:
                self.dispatcher.tell(
                    GuidanceFault(
                        f"STG does not skip {site[0].name} in block {site[1]}: the patch "
                        f"{name_of(self._patches[site])} runs it all the same."
                    )
                )
