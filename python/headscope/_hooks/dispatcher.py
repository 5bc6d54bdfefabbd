"""Hands a model's attention calls to all the clients that are open on it.

They share one attachment, so the order in which they were opened hardly matters: watchers see q, k
and v as the model made them, and wrappers nest by their `Layer`.
"""

import contextlib
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _core
from .._base.call import KEEP_MASK_WARNING, Call, looks_like_keep_mask
from .._base.exact import norms_by_head
from .._base.memory import surviving_out_of_memory
from .._base.options import Names, fill, names_text
from .._core import Error
from .._families import Family
from .calls import Attend, CallPosition, StreamBlock
from .clients import Client, Layer, Rewrite, Watcher, Wrapper, Wrapping
from .events import Event, GuidanceFault, Listed, Predicted

_Kind = TypeVar("_Kind")

_dispatchers: dict[int, "HookDispatcher"] = {}
_lock = threading.RLock()


class Host(ABC):
    """Finds the forwards and attention calls of one kind of model, and labels them."""

    name: str
    streams: tuple[_core.Stream, ...]
    family: Family | None = None
    block_lists: Sequence[_core.BlockList] = ()
    adds_stg = False
    """Whether it can add a perturbed pass for an STG edit that has a scale."""

    @property
    @abstractmethod
    def subject(self) -> object:
        """Two hosts with one subject are the same host."""

    @abstractmethod
    def watched(self) -> set[object]: ...

    @abstractmethod
    def describe_model(self) -> dict[str, Any]: ...

    def structure(self) -> _core.StageOutline | None:
        """The blocks and heads, if they are known before the model runs."""
        return None

    def models(self) -> Mapping[str, "Host"]:
        """The hosts to attach, by the names that tell their stages apart."""
        return {"": self}

    @abstractmethod
    def attached(self, dispatcher: "HookDispatcher") -> contextlib.AbstractContextManager[None]:
        """Reports to the dispatcher while it is open, and leaves nothing on the model after."""


def _nested(rewrites: Sequence[Rewrite], call: Call, attend: Attend) -> Tensor:
    for rewrite in reversed(rewrites):
        attend = functools.partial(_rewritten, rewrite, attend)
    return attend(call)


def _rewritten(rewrite: Rewrite, attend: Attend, call: Call) -> Tensor:
    return rewrite(call, attend)


class HookDispatcher:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.clients: list[Client] = []
        self.attachment = contextlib.ExitStack()
        self.has_altered = False
        """Whether a hook or an edit has had a call."""
        self._watchers: list[Watcher] = []
        self._wrappers: list[Wrapper] = []
        self.forward = _core.Forward()
        """The present one, with the user's labels."""
        self._model_names: dict[Client, str] = {}
        self._label: dict[str, object] = {}
        self._warnings_at_attaching: list[str] = []

    def clients_of(self, kind: type[_Kind]) -> list[_Kind]:
        return [client for client in self.clients if isinstance(client, kind)]

    def add(self, client: Client, model_name: str = "") -> None:
        client.dispatcher = self
        self._model_names[client] = model_name
        self._set_clients([*self.clients, client])
        for warning in self._warnings_at_attaching:
            client.warn(warning)

    def remove(self, client: Client) -> None:
        del self._model_names[client]
        self._set_clients([other for other in self.clients if other is not client])

    def _set_clients(self, clients: list[Client]) -> None:
        self.clients = clients
        self._watchers = [client for client in clients if isinstance(client, Watcher)]
        wrappers = [client for client in clients if isinstance(client, Wrapper)]
        self._wrappers = sorted(wrappers, key=lambda wrapper: wrapper.layer)

    def label(self, passes: Names | None, **numbers: float | None) -> None:
        """The user's labels for the next forward, which override the host's."""
        label: dict[str, object] = {**numbers}
        if passes is not None:
            names = names_text("passes", passes).split(",")
            label |= {"passes": [_core.parse_pass(name) for name in names], "rows": []}
        # A bad value fails here, and not inside the model.
        fill(_core.Forward(), **label).check_labels()
        for one in self._partners():
            one._label |= {name: value for name, value in label.items() if value is not None}

    def _partners(self) -> list["HookDispatcher"]:
        """With those of a pipeline's other experts, any of which may run the next forward."""
        names = self._model_names.items()
        shared = [client for client, model_name in names if model_name]
        others = (one for one in _dispatchers.values() if any(map(one.clients.count, shared)))
        return [self, *others] if shared else [self]

    def begin_forward(self, forward: _core.Forward, labelled_by: str) -> None:
        """`labelled_by` says where the host found the forward's step."""
        label = self._label
        for one in self._partners():
            one._label = {}
        self.forward = fill(_core.Forward(forward), **label)
        for client in self.clients:
            client.dispatcher = self
            own = _core.Forward(self.forward)
            warning = client.layout.apply_to(own, self.host.streams)
            own.layouts.model = self._model_names[client]
            client.begin_forward(own)
            if warning:
                client.warn(warning)
        self.tell(Listed("labels", ["label()" if "step" in label else labelled_by]))

    def end_forward(self, expected: Sequence[StreamBlock]) -> None:
        for client in self.clients:
            client.end_forward(expected)

    @property
    def records(self) -> bool:
        return any(watcher.is_watching for watcher in self._watchers)

    def wants(self, site: StreamBlock) -> bool:
        return any(watcher.wants(site) for watcher in self._watchers)

    @property
    def keeps_outputs(self) -> bool:
        return any(watcher.keeps_outputs for watcher in self._watchers)

    def note_output(self, call: Call, output: Tensor) -> None:
        """At once, as the model may go on to change it in place."""
        if not any(watcher.reads_norms for watcher in self._watchers):
            return
        output = output.detach()
        with surviving_out_of_memory():
            call.result.norms = norms_by_head(output)
            call.result.output = output.clone() if self.keeps_outputs else None

    def watch(
        self, position: CallPosition, slices: Sequence[Call], skipped: _core.Pass | None
    ) -> None:
        with torch.no_grad() if torch.is_grad_enabled() else contextlib.nullcontext():
            for watcher in self._watchers:
                watcher.watch(position, slices, skipped)

    @property
    def steers(self) -> bool:
        return any(client.steers for client in self.clients)

    def covers(self, site: StreamBlock) -> bool:
        return any(wrapper.covers(site) for wrapper in self._wrappers)

    def is_pinned(self, site: StreamBlock) -> bool:
        return any(one.layer is Layer.BACKEND and one.covers(site) for one in self._wrappers)

    def alters_within(self, outer: Wrapper, site: StreamBlock) -> bool:
        """Whether a hook or an edit lies inside `outer` there."""
        inner = self._wrappers[self._wrappers.index(outer) + 1 :]
        return any(one.layer.alters and one.covers(site) for one in inner)

    def replaces_stg(self) -> bool:
        return any(wrapper.replaces_stg() for wrapper in self._wrappers)

    def added_stg(self) -> float:
        return next(filter(None, (wrapper.added_stg() for wrapper in self._wrappers)), 0)

    def wrap(self, position: CallPosition | None, call: Call) -> Wrapping | None:
        """What all wrappers together do to a call. One with no position is left alone."""
        if call.k.shape[1] > 1 and looks_like_keep_mask(call.mask):
            self.warn(KEEP_MASK_WARNING)
        if position is None:
            return None
        rewrites, recorded, after_module = [], None, None
        for wrapper in self._wrappers:
            if (wrapping := wrapper.wrap(position, call)) is not None:
                rewrites.append(wrapping.rewrite)
                recorded = wrapping.recorded or recorded
                after_module = wrapping.after_module or after_module
                self.has_altered |= wrapper.layer.alters
        if not rewrites:
            return None
        return Wrapping(functools.partial(_nested, rewrites), recorded, after_module)

    def tell(self, event: Event) -> None:
        for client in self.clients:
            client.notice(event)

    def tell_prediction(self, modality: _core.Modality, denoise: Callable[[], Tensor]) -> None:
        lack = GuidanceFault("Memory ran out, so some differences and terms are unknown.")
        event = Predicted(modality, functools.cache(lambda: denoise().detach().cpu()), denoise)
        for client in self.clients:
            # A client that steers cannot do without it, as its results would be wrong.
            surviving = surviving_out_of_memory(functools.partial(client.notice, lack))
            with contextlib.nullcontext() if client.steers else surviving:
                client.notice(event)

    def warn(self, warning: str) -> None:
        """Through the captures, which keep it in their runs, or else through every client."""
        if not self.clients:
            self._warnings_at_attaching.append(warning)
        for client in [one for one in self.clients if not one.steers] or self.clients:
            client.warn(warning)

    def warn_lone_captures(self, warning: str) -> None:
        """Those that are open on this model alone, and not on all of a pipeline's."""
        for client in self.clients:
            if not self._model_names[client] and not client.steers:
                client.warn(warning)


def open_clients(host: Host, kind: type[_Kind]) -> list[_Kind]:
    """Those of that kind that are on a model now."""
    dispatchers = (_dispatchers.get(id(one.subject)) for one in host.models().values())
    return [client for one in dispatchers if one is not None for client in one.clients_of(kind)]


def _check_apart(host: Host, client: Client) -> None:
    """Through two attachments, a capture would see another's edits as the model's own calls."""
    for other in _dispatchers.values():
        is_same = other.host.subject is host.subject
        if (
            (other.steers or client.steers)
            and not is_same
            and other.host.watched() & host.watched()
        ):
            raise Error(
                "steer and capture cannot take a model and a part of it; give both the same"
            )


def _join(host: Host, client: Client, model_name: str) -> HookDispatcher:
    key = id(host.subject)
    with _lock:
        _check_apart(host, client)
        if key not in _dispatchers:
            dispatcher = HookDispatcher(host)
            dispatcher.attachment.enter_context(host.attached(dispatcher))
            _dispatchers[key] = dispatcher
        _dispatchers[key].add(client, model_name)
        return _dispatchers[key]


def _part(dispatcher: HookDispatcher, client: Client) -> None:
    with _lock:
        dispatcher.remove(client)
        if not dispatcher.clients:
            del _dispatchers[id(dispatcher.host.subject)]
            dispatcher.attachment.close()


@contextlib.contextmanager
def attending(host: Host, client: Client) -> Iterator[HookDispatcher]:
    """Keeps a client on a model. The first one attaches the host, and the last one detaches it."""
    with contextlib.ExitStack() as joining:
        for model_name, model in host.models().items():
            dispatcher = _join(model, client, model_name)
            joining.callback(_part, dispatcher, client)
        parting = joining.pop_all()
    is_interrupted = False
    try:
        yield dispatcher
    except BaseException as error:
        is_interrupted = not isinstance(error, GeneratorExit)  # A context that was never left.
        raise
    finally:
        parting.close()
        del client.dispatcher  # A run that outlives its capture must not keep the model alive.
        client.close(is_interrupted)
