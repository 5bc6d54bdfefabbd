"""Chooses the engine for a call, and runs it."""

import functools
from collections.abc import Sequence
from typing import Any, cast

from .. import _core
from .._base.call import Array, Call
from .._base.options import plain_text, whole_number
from .._core import Backend
from .platforms import platform_of
from .queued_profile import QueuedProfile
from .queued_profile import result_of as result_of


def engine_name(engine: str) -> str:
    return _core.parse_engine_name(plain_text(engine))


def choose(call: Call, engine: str) -> _core.Choice:
    """Only `auto` waits for the self-check: a user who names `cuda` gets it."""
    kind, name = _core.CallKind(call.native()), engine_name(engine)
    checks_cuda = name == "auto" and _core.cuda_coverage_gap(kind) is None
    return _core.choose_engine(name, platform_of(call, checks_cuda), kind)


def describe(choice: _core.Choice) -> str:
    return choice.backend.name + (f" ({choice.reason})" if choice.reason else "")


def native_engine(backend: Backend, threads: int | None) -> tuple[_core.Engine, int]:
    return _core.Engine[backend.name], 0 if threads is None else whole_number("threads", threads)


@functools.cache
def _on_devices(backend: Backend) -> Any:
    """Imported late, as they need PyTorch."""
    from . import cuda, tiled

    return cuda if backend is Backend.cuda else tiled


def _is_native(backend: Backend) -> bool:
    return backend in (Backend.cpu, Backend.reference)


def start_profile(
    slices: Sequence[Call],
    options: _core.ProfileOptions,
    backend: Backend,
    threads: int | None,
    rows: slice | None = None,
) -> QueuedProfile:
    """`rows` chooses batch rows of torch tensors."""
    if backend is Backend.cuda:  # It spares the host a view of each tensor.
        return cast(QueuedProfile, _on_devices(backend).start_profile(slices, options, rows))
    if rows is not None:
        slices = [call.with_rows(rows) for call in slices]
    if _is_native(backend):
        calls = [call.native() for call in slices]
        return _core.profile(calls, options, *native_engine(backend, threads))
    return cast(QueuedProfile, _on_devices(backend).start_profile(slices, options))


def attention(call: Call, backend: Backend, threads: int | None) -> Array:
    if _is_native(backend):
        return _core.attention(call.native(), *native_engine(backend, threads))
    return _on_devices(backend).attention(call)


def attention_with_profile(
    call: Call, options: _core.ProfileOptions, backend: Backend, threads: int | None
) -> tuple[Array, QueuedProfile]:
    if _is_native(backend):
        return _core.attention_with_profile(
            call.native(), options, *native_engine(backend, threads)
        )
    both: tuple[Array, QueuedProfile] = _on_devices(backend).attention_with_profile(call, options)
    return both
