"""The runs that a ComfyUI server holds: by name, and by the latent that each sampler call made."""

import contextlib
import hashlib
import itertools
import os
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._core import Error
from .._store.run import Run
from ._comfyui import temporary_folder
from ._ordering import needs_no_store

BUDGET_VARIABLE = "HEADSCOPE_MEMORY_BUDGET"
_CALLS_REMEMBERED = 8


def memory_budget() -> int:
    return _core.parse_size(os.environ.get(BUDGET_VARIABLE) or "4GB")


class Handle(str):
    """A store's name that also holds its runs, so that ComfyUI's cache of it keeps them."""

    parts: tuple[Run, ...]
    revision: int
    _revisions = itertools.count()

    @classmethod
    def of(cls, name: str, parts: Iterable[Run]) -> "Handle":
        handle = cls(name)
        handle.parts, handle.revision = tuple(parts), next(cls._revisions)
        return handle

    def run(self) -> Run:
        """The parts are its stages."""
        if len(self.parts) == 1:
            return self.parts[0]
        return Run(_core.chain_runs([part._native for part in self.parts]))


@dataclass(frozen=True, eq=False)
class SamplerCall:
    name: str
    run: Run
    prompt_id: str | None
    node_id: str | None
    digest: str | None
    """Of the video that it made. None if it was interrupted."""
    resets: bool
    fault: str | None
    """Why nothing was recorded."""


def digest_of(latent: Tensor) -> str:
    """In half precision, in which ComfyUI may hand the latent on."""
    values = latent.detach().cpu().flatten().to(torch.float16).numpy()
    return hashlib.sha256(values.tobytes()).hexdigest()


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows keeps a mapped file; ComfyUI clears the folder.
        path.unlink()


class Stores:
    def __init__(self) -> None:
        self.calls: deque[SamplerCall] = deque(maxlen=_CALLS_REMEMBERED)
        self._named: dict[str, Handle] = {}
        self._origins: dict[str, str | None] = {}
        self._departures: Counter[tuple[str, str | None]] = Counter()
        self._newest_unsteered: Handle | None = None
        self._collected: weakref.WeakValueDictionary[str, Handle] = weakref.WeakValueDictionary()
        self._in_memory: weakref.WeakKeyDictionary[Run, int] = weakref.WeakKeyDictionary()

    def find(self, name: str) -> Handle | None:
        if isinstance(name, Handle):
            return name
        if not (name := name.strip()):
            return next(reversed(self._named.values()), None)
        return self._named.get(name) or self._collected.get(name)

    def get(self, name: str) -> Handle:
        if (handle := self.find(name)) is not None:
            return handle
        held = ", ".join(f"'{one}'" for one in self._named) or "none"
        raise Error(
            f"there is no run in the store '{name.strip()}' (stores: {held}). A store is filled "
            "when its sampler runs: to view it in the same queue, link the sampler's latent to "
            "Collect Run, and that node's handle here"
        )

    def source(self, name: str) -> str:
        """For edits, blank passes over steered runs, or an edit would feed on its own result."""
        return name if name.strip() else self._newest_unsteered or name

    def put(self, name: str, parts: Iterable[Run], origin: str | None = None) -> Handle:
        """`origin` tells the file that it was loaded from."""
        self._take_out(name, origin)
        handle = self._named[name] = Handle.of(name, parts)
        if origin or not handle.parts[-1].info.get("edits"):
            self._newest_unsteered = handle
        return handle

    def departures(self, name: str, origin: str) -> int:
        """How often a store has lost that file's run, which a cached Store Load must put back."""
        return self._departures[name, origin]

    def _take_out(self, name: str, next_origin: str | None) -> None:
        self._named.pop(name, None)
        if self._origins.get(name) != next_origin:
            self._departures[name, self._origins.get(name)] += 1
        self._origins[name] = next_origin

    def publish(self, name: str, parts: Iterable[Run]) -> Handle:
        """Its name can be typed for as long as ComfyUI caches it."""
        handle = self._collected[name] = Handle.of(name, parts)
        return handle

    def add_call(self, call: SamplerCall) -> None:
        """The calls of one queue are the stages of one run."""
        store = self._named.get(call.name)
        last = next((one for one in reversed(self.calls) if one.name == call.name), None)
        continues = last is not None and last.prompt_id == call.prompt_id is not None
        earlier = store.parts if store is not None and (continues or not call.resets) else ()
        self.calls.append(call)
        if not call.fault:
            self.put(call.name, [*earlier, call.run])
        self.count_in(call.run)

    def count_in(self, run: Run) -> None:
        """Moves the oldest runs to files until the rest fit the budget."""
        self._in_memory[run] = run._native.byte_size()
        while sum(self._in_memory.values()) > memory_budget():
            oldest = next(iter(self._in_memory))
            folder = temporary_folder()
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"headscope_{uuid.uuid4().hex}.safetensors"
            oldest._native.save(path)
            oldest._native = _core.load_run(path)
            weakref.finalize(oldest, _remove, path)
            del self._in_memory[oldest]

    def free(self, name: str) -> list[str]:
        """`all` is every store. Returns the names freed."""
        names = list(self._named)
        if name.strip() != "all":
            handle = self.get(name)
            names = [handle if handle in self._named else handle.rpartition("@")[0]]
        for one in names:
            self._take_out(one, None)
        if self._newest_unsteered in names:
            self._newest_unsteered = None
        self.calls = deque(
            (call for call in self.calls if call.name not in names), _CALLS_REMEMBERED
        )
        return names


STORES = Stores()


def store_version(*inputs: str) -> Callable[[dict[str, Any]], str]:
    """A node that reads a typed name runs again once that store has changed."""

    def version(widgets: dict[str, Any]) -> str:
        typed = [widgets.get(name) for name in inputs]
        handles = [None if name is None else STORES.find(name) for name in typed]
        return str([handle and handle.revision for handle in handles])

    return version


def source_version(name: str) -> Callable[[dict[str, Any]], str]:
    def version(widgets: dict[str, Any]) -> str:
        typed = widgets.get(name)
        if typed is None or needs_no_store(widgets):
            return ""
        return store_version(name)({name: STORES.source(typed)})

    return version
