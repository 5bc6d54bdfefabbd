"""Carries what a host sees to the engines and the core's recorder, for one capture."""

import json
import platform
import sys
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from . import _core, _engines
from ._call import Call
from ._core import Backend
from ._engines.started import Started
from ._pending import Pending
from ._run import CaptureWarning
from .hosts import Host, Outline, Place, Site


def _as_json(info: Mapping[str, object]) -> str:
    """A model's configuration may hold any object, and infinities, which JSON lacks."""
    loose = json.dumps(info, default=str, skipkeys=True)
    return json.dumps(json.loads(loose, parse_constant=str))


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


class Session:
    def __init__(
        self,
        host: Host,
        options: _core.CaptureOptions,
        layout: _core.TokenLayout | None,
        engine: str,
        threads: int | None,
        note: str,
        quiet: bool,
    ) -> None:
        self.recorder = _core.Recorder(options, list(host.streams), _describe(host, engine, note))
        self.layout = layout
        self._engine = engine
        self._threads = threads
        self._quiet = quiet
        self._pending = Pending(self.recorder)
        self._fused: tuple[Call, slice, Started] | None = None
        self._named: dict[str, list[str]] = {}
        self._awaits_outline = False
        self._warnings_shown = 0

    def begin_forward(self, forward: _core.Forward) -> None:
        self.settle()
        self._awaits_outline |= self.recorder.begin_forward(forward)

    def outline(self, make: Outline) -> None:
        if not self._awaits_outline:
            return
        size = self.recorder.expect(make())
        self._awaits_outline = False
        if not self._quiet:
            print(f"headscope: {size}", file=sys.stderr)

    def attend_and_profile(self, place: Place, call: Call, backend: Backend) -> Tensor | None:
        """The output, if the pinned backend can make the profile in the same pass."""
        if backend not in (Backend.cpu, Backend.cuda) or self._engine not in ("auto", backend.name):
            return None
        if not (requests := self.recorder.preview(place.shape([call]), None)):
            return None
        rows = _rows_of(requests[0])
        own, profile = _engines.attention_with_profile(
            call.with_rows(rows), requests[0].options, backend, self._threads
        )
        self._fused = call, rows, profile
        self.name("engines", [f"{backend.name}, in one pass with the attention"])
        parts = [call.like_q(own)]
        for place_in_parts, others in ((0, slice(rows.start)), (2, slice(rows.stop, None))):
            if len(call.q[others]) > 0:
                output = _engines.attention(call.with_rows(others), backend, self._threads)
                parts.insert(place_in_parts, call.like_q(output))
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def attention(self, place: Place, slices: Sequence[Call], skipped: _core.Pass | None) -> None:
        site = (place.stream, place.block)
        self._pending.make_way_for(site)
        fused, self._fused = self._fused, None
        for request in self.recorder.requests(place.shape(slices), skipped):
            with self._pending.guarding(request):
                rows = _rows_of(request)
                chosen = [call.with_rows(rows) for call in slices]
                is_made = fused is not None and fused[0] is slices[0] and fused[1] == rows
                profile = fused[2] if fused and is_made else self._start_profile(chosen, request)
                self._pending.add(site, request, profile, chosen)

    def _start_profile(self, slices: list[Call], request: _core.Request) -> Started:
        choice = _engines.choose(slices[0], self._engine)
        self.name("engines", [_engines.describe(choice)])
        return _engines.start_profile(slices, request.options, choice.backend, self._threads)

    def close(self) -> None:
        try:
            self.settle()
        finally:
            self.recorder.close()

    def settle(self) -> None:
        """Waits for the profiles that a device still has, and records them."""
        self._fused = None
        self._pending.drain()

    def describe(self, info: Mapping[str, object]) -> None:
        self.recorder.describe(_as_json(info))

    def name(self, kind: str, descriptions: Sequence[str]) -> None:
        """Adds to the run's list of "edits", "engines" or "backends"."""
        named = self._named.setdefault(kind, [])
        if new := [text for text in descriptions if text not in named]:
            named += new
            self.describe({kind: named})

    def warn(self, warning: str) -> None:
        self.recorder.warn(warning)

    def end_forward(self, expected: Sequence[Site]) -> None:
        self.settle()
        self.recorder.end_forward(expected)
        self._show_warnings()

    def finish(self) -> None:
        self.recorder.finish()
        self._show_warnings()

    def _show_warnings(self) -> None:
        for warning in self.recorder.run().warnings[self._warnings_shown :]:
            self._warnings_shown += 1
            warnings.warn(warning, CaptureWarning, stacklevel=1)
