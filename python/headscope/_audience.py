"""All the captures, steerings, pinned backends and tapes that are open on one model.

They share one attachment, so the order in which they were opened does not matter: captures see q,
k and v before any edit, and the edits of all steerings stack as those of one.
"""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from . import _apply, _core
from ._backends.pin import Pin
from ._call import KEEP_MASK_WARNING, Call, looks_like_keep_mask
from ._core import Error
from ._options import Names, fill, names_text
from ._pending import surviving_out_of_memory
from ._session import Session
from ._steerer import Steerer
from ._tape import Tape
from .hosts import Attend, Host, Outline, Place, Site

Member = Session | Steerer | Pin | Tape

_audiences: dict[int, "Audience"] = {}
_lock = threading.RLock()


class Audience:
    """The `Listener` of a host."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.members: list[Member] = []
        self.attachment = contextlib.ExitStack()
        self._label: dict[str, object] = {}
        self._warnings_at_attaching: list[str] = []
        self._module_actions: dict[Site, list[_core.Action]] = {}

    @property
    def _sessions(self) -> list[Session]:
        return [member for member in self.members if isinstance(member, Session)]

    @property
    def _steerers(self) -> list[Steerer]:
        return [member for member in self.members if isinstance(member, Steerer)]

    @property
    def _pins(self) -> list[Pin]:
        return [member for member in self.members if isinstance(member, Pin)]

    @property
    def _tapes(self) -> list[Tape]:
        return [one for one in self.members if isinstance(one, Tape) and one.is_taping]

    @property
    def records(self) -> bool:
        return bool(self._sessions or self._tapes)

    @property
    def steers(self) -> bool:
        return any(not isinstance(member, Session) for member in self.members)

    def admit(self, member: Member) -> None:
        self.members.append(member)
        for warning in self._warnings_at_attaching:
            member.warn(warning)

    def label(self, passes: Names | None, **numbers: float | None) -> None:
        label: dict[str, object] = {**numbers}
        if passes is not None:
            names = names_text("passes", passes).split(",")
            label |= {"passes": [_core.parse_pass(name) for name in names], "rows": []}
        fill(_core.Forward(), **label)  # A bad value fails here, and not inside the model.
        self._label |= {name: value for name, value in label.items() if value is not None}

    def begin_forward(self, forward: _core.Forward) -> None:
        label, self._label = self._label, {}
        self._module_actions = {}
        for member in self.members:
            own = fill(_core.Forward(forward), **label)
            if member.layout is not None:
                own.layouts = _core.Stage(member.layout, forward.layouts.audio)
            member.begin_forward(own)
        if sum(steerer.native.weights_references() for steerer in self._steerers) > 1:
            raise Error(
                "references lie in the order in which one steer lists them; give it them all"
            )
        for session in self._sessions:
            session.name("edits", [name for one in self._steerers for name in one.descriptions])

    def outline(self, make: Outline) -> None:
        for member in self.members:
            member.outline(make)

    def replaces_stg(self) -> bool:
        return any(steerer.native.replaces_stg() for steerer in self._steerers)

    def edit(self, place: Place | None, call: Call, attend: Attend) -> tuple[Call, Tensor]:
        if call.k.shape[1] > 1 and looks_like_keep_mask(call.mask):
            self.warn(KEEP_MASK_WARNING)
        if place is None or not self.steers:
            return call, attend(call)
        attend = self._pinned(place, call) or attend
        if not self._steerers:
            return call, attend(call)
        shape = place.shape([call])
        plan = _core.SteerPlan()
        for steerer in self._steerers:
            call = steerer.with_reference_bias(place, shape, call)
            plan.append(steerer.plan(place, shape, call))
        for session in self._sessions:
            session.recorder.add_edits(shape, plan)
        self._module_actions[place.stream, place.block] = _apply.module_actions(plan)
        is_slice = place.all_queries == call.k.shape[1] > call.q.shape[1]
        own_token = place.first_query if is_slice else call.k.shape[1] - call.q.shape[1]
        return call, _apply.apply(plan, call, own_token, attend)

    def _pinned(self, place: Place, own: Call) -> Attend | None:
        """Of the pins that cover a site, the last one opened runs."""
        site = (place.stream, place.block)
        for pin in self._pins:
            pin.note_call(site)
        if not (covering := [pin for pin in self._pins if pin.covers(site)]):
            return None
        is_whole = place.all_heads is None and place.all_queries in (None, own.q.shape[1])

        def attend(call: Call) -> Tensor:
            backend = covering[-1].choose(call)
            for session in self._sessions:
                session.name("backends", [covering[-1].describe(call, backend)])
            for session in self._sessions if call is own and is_whole else ():
                with surviving_out_of_memory():
                    if (output := session.attend_and_profile(place, call, backend)) is not None:
                        return output
            return Pin.attend(call, backend)

        return attend

    def edit_module(self, site: Site, result: Tensor) -> Tensor:
        return _apply.drop(self._module_actions.pop(site, []), result)

    def wants(self, site: Site) -> bool:
        return any(session.recorder.wants(*site) for session in self._sessions)

    def attention(self, place: Place, slices: Sequence[Call], skipped: _core.Pass | None) -> None:
        for session in self._sessions:
            session.attention(place, slices, skipped)

    def skipped(self, site: Site) -> None:
        for session in self._sessions:
            session.recorder.add_skip(*site)

    def prediction(self, modality: _core.Modality, denoised: Tensor) -> None:
        for tape in self._tapes if modality is _core.Modality.video else ():
            tape.denoised = denoised.cpu()
        with surviving_out_of_memory():
            for session in self._sessions:
                session.recorder.add_prediction(modality, denoised.cpu())

    def model_returned(self, model: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        for tape in self._tapes:
            tape.model_returned(model, args, kwargs, output)

    def describe(self, model: Mapping[str, Any]) -> None:
        for session in self._sessions:
            session.describe({"model": model})

    def warn(self, warning: str) -> None:
        if not self.members:
            self._warnings_at_attaching.append(warning)
        for member in self._sessions or self.members:
            member.warn(warning)

    def note(self, finding: str) -> None:
        for session in self._sessions:
            session.recorder.add_guidance_note(finding)

    def end_forward(self, expected: Sequence[Site]) -> None:
        for member in self.members:
            member.end_forward(expected)


def _check_apart(host: Host, member: Member) -> None:
    """Through two attachments, a capture would see another's edits as the model's own calls."""
    for other in _audiences.values():
        steers = other.steers or not isinstance(member, Session)
        is_same = other.host.subject is host.subject
        if steers and not is_same and other.host.watched() & host.watched():
            raise Error(
                "steer and capture cannot take a model and a part of it; give both the same"
            )


@contextlib.contextmanager
def attending(host: Host, member: Member) -> Iterator[Audience]:
    key = id(host.subject)
    with _lock:
        _check_apart(host, member)
        if key not in _audiences:
            audience = Audience(host)
            audience.attachment.enter_context(host.attached(audience))
            _audiences[key] = audience
        audience = _audiences[key]
        audience.admit(member)
    try:
        yield audience
    finally:
        with _lock:
            audience.members.remove(member)
            if not audience.members:
                del _audiences[key]
                audience.attachment.close()
        if isinstance(member, Session):
            member.close()
