"""Carries what a host sees to the engines and the core's recorder, for one capture."""

import json
import platform
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from .. import _core, _engines
from .._base.call import Call, ShapeOnly
from .._base.memory import with_room
from .._base.options import plain_text
from .._base.segments import GivenLayout
from .._core import Backend
from .._engines import cuda_check
from .._engines.bias import MOST_MASK_ELEMENTS, mask_elements, with_dense_bias
from .._engines.queued_profile import QueuedProfile
from .._hooks import events
from .._hooks.calls import CallPosition, StreamBlock
from .._hooks.clients import Watcher
from .._hooks.dispatcher import Host
from .._store.run import CaptureWarning
from .columns import joined_columns
from .pending import Pending
from .recovery import Recovery, tell
from .unrouted import copy_unrouted, without_routes

_TOO_LARGE_FOR_CUDA = "torch (cuda takes routes and references only as a mask, which is too large)"


def _as_json(info: Mapping[str, object]) -> str:
    """A model's configuration may hold any object, and infinities and paths that JSON lacks."""
    loose = json.dumps(info, default=str, skipkeys=True)
    return plain_text(json.dumps(json.loads(loose, parse_constant=str), ensure_ascii=False))


def _describe(host: Host, engine: str, note: str) -> str:
    libraries = [name for name in ("torch", "diffusers", "transformers") if name in sys.modules]
    versions: dict[str, str] = {name: sys.modules[name].__version__ for name in libraries}
    info: dict[str, object] = {
        "host": host.name,
        "model": host.describe_model(),
        "note": note,
        "settings": {"engine": engine},
        "versions": {"python": platform.python_version(), **versions},
    }
    return _as_json(info)


def _rows_of(request: _core.Request) -> slice:
    return slice(request.first_row, request.first_row + request.row_count)


class Session(Watcher):
    reads_norms = True

    def __init__(
        self,
        host: Host,
        options: _core.CaptureOptions,
        layout: GivenLayout,
        engine: str,
        threads: int | None,
        note: str,
        quiet: bool,
    ) -> None:
        described = _describe(host, engine, note)
        self.recorder = _core.Recorder(options, host.streams, described, host.block_lists)
        self.recovery: Recovery | None = None
        """For a run that no store takes over if it is interrupted."""
        self.layout = layout
        self.keeps_outputs = bool(options.keep_output)
        self._engine = engine
        self._engines: dict[tuple[object, ...], Backend] = {}
        self._threads = threads
        self._quiet = quiet
        self._can_map_words = bool(options.probes or options.keep_qk or options.keep_qkv)
        self._pending = Pending(self.recorder)
        self._fused: tuple[Call, slice, QueuedProfile] | None = None
        self._phrases: list[tuple[str, str]] = []
        self._named: dict[str, list[str]] = {}
        self._awaits_outline = False
        self._warnings_shown = 0
        if engine == "auto":
            cuda_check.check_ahead()

    def begin_forward(self, forward: _core.Forward) -> None:
        self._fused = None
        self._pending.drain()  # Of a forward that failed.
        if self.recorder.begin_forward(forward):
            self._awaits_outline = True
            self._pending.begin_stage()

    def notice(self, event: events.Event) -> None:
        match event:
            case events.Outlined(make):
                self._expect(make)
            case events.Skipped(site):
                self.recorder.add_skip(*site)
            case events.Hidden(site, cause):
                self.recorder.add_hidden(*site, cause)
            case events.Predicted(modality, denoised):
                self.recorder.add_prediction(modality, denoised().numpy())
            case events.ModelDescribed(facts):
                self.describe({"model": facts})
            case events.GuidanceFault(finding):
                self.recorder.add_guidance_note(finding)
            case events.WordsShifted(caution) if self._can_map_words:
                self.warn(caution)
            case events.Listed(kind, entries):
                self._add_to_list(kind, entries)
            case events.Routed(phrases):
                for words, tokens in phrases:
                    self._add_phrase(words, tokens)
            case events.Edited(shape, plan):
                self.recorder.add_edits(shape, plan)

    def _add_phrase(self, words: str, tokens: str) -> None:
        """The same words in another place get a number."""
        if (words, tokens) in self._phrases:
            return
        self._phrases.append((words, tokens))
        count = sum(known == words for known, _ in self._phrases)
        name = words if count == 1 else f"{words} ({count})"
        self.recorder.add_phrase(name, _core.IndexList(tokens, "key"))

    def wants(self, site: StreamBlock) -> bool:
        return self.recorder.wants(*site)

    def _expect(self, make: Callable[[], _core.StageOutline]) -> None:
        if not self._awaits_outline:
            return
        if leftovers := self.recorder.take_leftovers():
            tell(leftovers)
        size = self.recorder.expect(make())
        self._awaits_outline = False
        if not self._quiet:
            tell(size)

    def attend_and_profile(
        self, position: CallPosition, call: Call, backend: Backend
    ) -> Tensor | None:
        """The output, if the pinned backend can make the profile in the same pass."""
        if backend not in (Backend.cpu, Backend.cuda) or self._engine not in ("auto", backend.name):
            return None
        if not (requests := self.recorder.preview(position.shape([call]), None)):
            return None
        rows = _rows_of(requests[0])
        own, profile = _engines.attention_with_profile(
            call.with_rows(rows), requests[0].options, backend, self._threads
        )
        self._fused = call, rows, profile
        self._add_to_list("engines", [f"{backend.name}, in one pass with the attention"])
        parts = [call.like_q(own)]
        for place_in_parts, others in ((0, slice(rows.start)), (2, slice(rows.stop, None))):
            if len(call.q[others]) > 0:
                output = _engines.attention(call.with_rows(others), backend, self._threads)
                parts.insert(place_in_parts, call.like_q(output))
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def watch(
        self, position: CallPosition, slices: Sequence[Call], skipped: _core.Pass | None
    ) -> None:
        fused, self._fused = self._fused, None
        shape = position.shape(slices)
        if any(call.columns for call in slices) and self.wants((position.stream, position.block)):
            for name, mean in joined_columns(slices).items():
                self.recorder.add_column(shape, plain_text(name), mean.numpy())
        for request in self.recorder.requests(shape, skipped):
            if isinstance(slices[0], ShapeOnly):
                self.recorder.add_out_of_memory(request)
                continue
            with self._pending.guarding(request):
                rows = _rows_of(request)
                is_made = fused is not None and fused[0] is slices[0] and fused[1] == rows
                profile = fused[2] if fused and is_made else self._start(slices, request, rows)
                if self._phrases and (plain := without_routes(slices)):
                    copy_unrouted(self._start(plain, request, rows), profile)
                self._pending.add(request, profile, slices, rows)

    def _start(self, slices: Sequence[Call], request: _core.Request, rows: slice) -> QueuedProfile:
        engine = self._engine_for(slices[0])
        if engine is Backend.cuda and any(call.bias for call in slices):
            if sum(map(mask_elements, slices)) <= MOST_MASK_ELEMENTS:
                slices = with_room(lambda: [with_dense_bias(call) for call in slices])
            else:
                engine = Backend.torch
                self._add_to_list("engines", [_TOO_LARGE_FOR_CUDA])
        arguments = slices, request.options, engine, self._threads, rows
        return with_room(lambda: _engines.start_profile(*arguments))

    def _engine_for(self, call: Call) -> Backend:
        """A model's calls are of few kinds, and choosing takes longer than queueing the kernels."""
        kind = call.q.device, call.q.shape, call.k.shape, call.values.shape, call.described.dtypes
        if kind not in self._engines:
            choice = _engines.choose(call, self._engine)
            self._add_to_list("engines", [_engines.describe(choice)])
            self._engines[kind] = choice.backend
        return self._engines[kind]

    def close(self, is_interrupted: bool) -> None:
        self._fused = None
        try:
            self.flush()
        except BaseException:
            is_interrupted = True
            raise
        finally:
            self._close_files(is_interrupted)

    def _close_files(self, is_interrupted: bool) -> None:
        if self.recovery is None:
            self.recorder.close()
            return
        if is_interrupted:
            self.recovery.keep()
        self.recovery.end_capture()

    def flush(self) -> None:
        """Brings all that a device still has into the run."""
        self._pending.flush()

    def describe(self, info: Mapping[str, object]) -> None:
        self.recorder.describe(_as_json(info))

    def _add_to_list(self, kind: str, descriptions: Sequence[str]) -> None:
        named = self._named.setdefault(kind, [])
        if new := [text for text in descriptions if text not in named]:
            named += new
            self.describe({kind: named})

    def warn(self, warning: str) -> None:
        self.recorder.warn(plain_text(warning))

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        self._fused = None
        self._pending.end_forward()
        self.recorder.end_forward(expected)
        self._show_warnings()

    def finish(self) -> None:
        self.recorder.finish()
        self._show_warnings()

    def _show_warnings(self) -> None:
        for warning in self.recorder.run().warnings[self._warnings_shown :]:
            self._warnings_shown += 1
            warnings.warn(warning, CaptureWarning, stacklevel=1)
