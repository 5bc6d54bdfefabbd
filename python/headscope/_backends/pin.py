"""A backend that computes some of a model's attentions in place of the host's."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _core
from .._call import Call
from .._core import Backend, Error
from .._edits import SteerWarning
from .._options import Indices, Names, index_text, names_text
from ..hosts import Outline, Site
from . import ENGINES, attention, backend_name, choose


class Pin:
    layout = None

    def __init__(
        self,
        model_streams: Sequence[_core.Stream],
        model_blocks: int | None,
        backend: str,
        masked: str | None,
        blocks: Indices,
        streams: Names,
    ) -> None:
        self._unmasked = backend_name(backend)
        self._masked = self._unmasked if masked is None else backend_name(masked)
        self._blocks = _core.IndexList(index_text("blocks", blocks), "block")
        self._streams = _core.parse_streams(names_text("streams", streams), model_streams)
        self._scope = f"streams {names_text('streams', streams)}, blocks {self._blocks.text()}"
        self._has_run = False
        self._seen: set[Site] = set()
        self._warnings: set[str] = set()
        if model_blocks is not None:
            self._blocks.resolve(model_blocks)

    def covers(self, site: Site) -> bool:
        return site[0] in self._streams and self._blocks.contains(site[1])

    def note_call(self, site: Site) -> None:
        self._seen.add(site)
        self._has_run |= self.covers(site)

    def choose(self, call: Call) -> Backend:
        name = self._unmasked if call.mask is None else self._masked
        try:
            backend = choose(call, name).backend
        except Error as error:
            advice = "; name another backend as masked=" if "no mask" in str(error) else ""
            raise Error(f"the pinned backend {error}{advice}") from None
        tensors = (call.q, call.k, call.values)
        if backend in ENGINES and torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            raise Error(f"'{backend.name}' gives no gradient; run the model under torch.no_grad()")
        return backend

    def describe(self, call: Call, backend: Backend) -> str:
        calls = "unmasked" if call.mask is None else "masked"
        return f"{backend.name} for {calls} calls, {self._scope}"

    @staticmethod
    def attend(call: Call, backend: Backend) -> Tensor:
        output: Tensor = call.like_q(attention(call, backend))
        return output

    def begin_forward(self, forward: _core.Forward) -> None:
        self._seen = set()

    def outline(self, make: Outline) -> None:
        return

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            warnings.warn(warning, SteerWarning, stacklevel=1)

    def end_forward(self, expected: Sequence[Site]) -> None:
        for stream, block in expected:
            if self.covers((stream, block)) and (stream, block) not in self._seen:
                raise Error(
                    f"the pinned backend did not run {stream.name} in block {block}: another "
                    "backend, a cache or a replaced forward bypasses it (diffusers: leave its "
                    "attention backend 'native')"
                )

    def finish(self) -> None:
        if not self._has_run:
            raise Error(f"the pinned backend never ran: no attention was seen in {self._scope}")
