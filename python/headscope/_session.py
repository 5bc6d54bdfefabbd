"""Carries what a host sees to the engines and the core's recorder, for one capture."""

import contextlib
import dataclasses
import json
import platform
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from . import _core, _engines
from ._call import Call
from ._options import Names, fill, names_text
from ._run import CaptureWarning, Run
from ._torch_engine import compact
from .hosts import Host, Outline, Site


def _select(call: Call, rows: slice, head: int | None = None) -> Call:
    """Some batch rows of a call. With a head, that head alone, and on the CPU."""

    def pick(tensor: Tensor, head_axis: int) -> Tensor:
        if tensor.shape[0] > 1:
            tensor = tensor[rows]
        if head is None:
            return tensor
        own_head = head * tensor.shape[head_axis] // call.q.shape[2]
        return tensor.narrow(head_axis, own_head, 1).cpu()

    return dataclasses.replace(
        call,
        q=pick(call.q, 2),
        k=pick(call.k, 2),
        v=None if call.v is None else pick(call.v, 2),
        mask=None if call.mask is None else pick(compact(call.mask), 1),
    )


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
    # A model's configuration may hold any object, and infinities, which JSON lacks.
    loose = json.dumps(info, default=str, skipkeys=True)
    return json.dumps(json.loads(loose, parse_constant=str))


class Session:
    """The `Listener` of a capture."""

    def __init__(
        self,
        host: Host,
        options: _core.CaptureOptions,
        engine: str,
        threads: int | None,
        note: str,
        quiet: bool,
    ) -> None:
        self._host = host
        self._recorder = _core.Recorder(options, list(host.streams), _describe(host, engine, note))
        self._engine = engine
        self._threads = threads
        self._quiet = quiet
        self._label: dict[str, object] = {}
        self._awaits_outline = False
        self._warnings_shown = 0

    @contextlib.contextmanager
    def recording(self) -> Iterator[Run]:
        run = Run(self._recorder.run())
        run._labeller = self._label_next_forward
        try:
            with self._host.attached(self):
                yield run
        finally:
            run._labeller = None
        self._recorder.finish()
        self._show_warnings()

    def _label_next_forward(self, passes: Names | None, **numbers: float | None) -> None:
        label: dict[str, object] = {**numbers}
        if passes is not None:
            names = names_text("passes", passes).split(",")
            label["passes"] = [_core.parse_pass(name) for name in names]
        fill(_core.Forward(), **label)  # A bad value fails here, and not inside the model.
        self._label |= {name: value for name, value in label.items() if value is not None}

    def begin_forward(self, forward: _core.Forward) -> None:
        label, self._label = self._label, {}
        self._awaits_outline |= self._recorder.begin_forward(fill(forward, **label))

    def outline(self, make: Outline) -> None:
        if not self._awaits_outline:
            return
        size = self._recorder.expect(make())
        self._awaits_outline = False
        if not self._quiet:
            print(f"headscope: {size}", file=sys.stderr)

    def attention(self, site: Site, slices: Sequence[Call], skipped: _core.Pass | None) -> None:
        shape = _core.CallShape(*site, [call.native() for call in slices])
        for request in self._recorder.requests(shape, skipped):
            rows = slice(request.first_row, request.first_row + request.row_count)
            chosen = [_select(call, rows) for call in slices]
            profile = _engines.profile(chosen, request.options, self._engine, self._threads)
            kept = [
                [_select(call, rows, head).native() for call in slices] for head in request.qk_heads
            ]
            self._recorder.add(request, profile, kept)

    def name_blocks(self, modules: Mapping[Site, str]) -> None:
        blocks: dict[str, dict[int, str]] = {}
        for (stream, block), path in modules.items():
            blocks.setdefault(stream.name, {})[block] = path
        self._recorder.describe(json.dumps({"model": {"blocks": blocks}}))

    def warn(self, warning: str) -> None:
        self._recorder.warn(warning)

    def end_forward(self, expected: Sequence[Site]) -> None:
        self._recorder.end_forward(expected)
        self._show_warnings()

    def _show_warnings(self) -> None:
        for warning in self._recorder.run().warnings[self._warnings_shown :]:
            self._warnings_shown += 1
            warnings.warn(warning, CaptureWarning, stacklevel=1)
