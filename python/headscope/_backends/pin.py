"""A backend that computes some of a model's attentions in place of the host's."""

import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from .._base.call import Call
from .._base.memory import surviving_out_of_memory
from .._base.options import Indices, Names, names_text
from .._capture.session import Session
from .._core import Backend, Error, MaskRefusal
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.clients import Layer, Wrapping
from .._hooks.dispatcher import Host
from .._hooks.events import Event, Hidden, Listed
from .._hooks.scoped import ScopedWrapper
from ..hosts.checkpointing import is_recomputing
from . import ENGINES, attention, backend_name, choose


def _bypassed(site: StreamBlock, cause: str) -> Error:
    return Error(f"the pinned backend did not run {site[0].name} in block {site[1]}: {cause}")


class Pin(ScopedWrapper):
    """It never calls the layer within it, so of overlapping pins only the last one opened wraps."""

    layer = Layer.BACKEND

    def __init__(
        self, host: Host, backend: str, masked: str | None, blocks: Indices, streams: Names
    ) -> None:
        self._unmasked = backend_name(backend)
        self._masked = self._unmasked if masked is None else backend_name(masked)
        super().__init__(host, names_text("streams", streams), blocks)

    def wrap(self, position: CallPosition, call: Call) -> Wrapping | None:
        site = position.stream, position.block
        if not self.note_call(position):
            return None
        if [pin for pin in self.dispatcher.clients_of(Pin) if pin.covers(site)][-1] is not self:
            return None
        is_whole = position.all_heads is None and position.all_queries in (None, call.q.shape[1])
        own = weakref.ref(call)

        def rewrite(given: Call, _: Attend) -> Tensor:
            backend = self._choose(given)
            if not is_recomputing():
                calls = "unmasked" if given.mask is None else "masked"
                description = f"{backend.name} for {calls} calls, {self.scope}"
                self.dispatcher.tell(Listed("backends", [description]))
            if given is own() and is_whole:
                for session in self.dispatcher.clients_of(Session):
                    with surviving_out_of_memory():
                        if (
                            fused := session.attend_and_profile(position, given, backend)
                        ) is not None:
                            return fused
            output: Tensor = given.like_q(attention(given, backend))
            return output

        return Wrapping(rewrite)

    def _choose(self, call: Call) -> Backend:
        name = self._unmasked if call.mask is None else self._masked
        try:
            backend = choose(call, name).backend
        except MaskRefusal as error:
            raise Error(f"the pinned backend {error}; name another backend as masked=") from None
        except Error as error:
            raise Error(f"the pinned backend {error}") from None
        tensors = (call.q, call.k, call.values)
        if backend in ENGINES and torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            raise Error(f"'{backend.name}' gives no gradient; run the model under torch.no_grad()")
        return backend

    def notice(self, event: Event) -> None:
        if isinstance(event, Hidden) and self.covers(event.site):
            raise _bypassed(event.site, f"{event.cause} bypasses it")

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        if missed := self.missed(expected):
            raise _bypassed(
                missed[0],
                "another backend, a cache or a replaced forward bypasses it (diffusers: leave its "
                "attention backend 'native')",
            )

    def finish(self) -> None:
        if not self.has_run:
            raise Error(f"the pinned backend never ran: no attention was seen in {self.scope}")
