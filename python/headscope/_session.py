"""Carries what a host sees to the engines and the core's recorder, for one capture."""

import json
import platform
import sys
import warnings
from collections.abc import Mapping, Sequence

from . import _core, _engines
from ._call import Call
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
        self._edits: list[str] = []
        self._awaits_outline = False
        self._warnings_shown = 0

    def begin_forward(self, forward: _core.Forward) -> None:
        self._awaits_outline |= self.recorder.begin_forward(forward)

    def outline(self, make: Outline) -> None:
        if not self._awaits_outline:
            return
        size = self.recorder.expect(make())
        self._awaits_outline = False
        if not self._quiet:
            print(f"headscope: {size}", file=sys.stderr)

    def attention(self, place: Place, slices: Sequence[Call], skipped: _core.Pass | None) -> None:
        for request in self.recorder.requests(place.shape(slices), skipped):
            rows = slice(request.first_row, request.first_row + request.row_count)
            chosen = [call.with_rows(rows) for call in slices]
            profile = _engines.profile(chosen, request.options, self._engine, self._threads)
            kept = [
                [call.with_heads([head]).to_cpu().native() for call in chosen]
                for head in request.qk_heads
            ]
            self.recorder.add(request, profile, kept)

    def describe(self, info: Mapping[str, object]) -> None:
        self.recorder.describe(_as_json(info))

    def name_edits(self, descriptions: Sequence[str]) -> None:
        if new := [text for text in descriptions if text not in self._edits]:
            self._edits += new
            self.describe({"edits": self._edits})

    def warn(self, warning: str) -> None:
        self.recorder.warn(warning)

    def end_forward(self, expected: Sequence[Site]) -> None:
        self.recorder.end_forward(expected)
        self._show_warnings()

    def finish(self) -> None:
        self.recorder.finish()
        self._show_warnings()

    def _show_warnings(self) -> None:
        for warning in self.recorder.run().warnings[self._warnings_shown :]:
            self._warnings_shown += 1
            warnings.warn(warning, CaptureWarning, stacklevel=1)
