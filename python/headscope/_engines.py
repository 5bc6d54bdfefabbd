"""Chooses the engine for a call, and runs it."""

from collections.abc import Sequence
from typing import Any

from . import _core
from ._call import Array, Call
from ._core import Error
from ._options import whole_number

ENGINES = ("auto", "cpu", "torch", "reference")


def check_engine(engine: str, option: str = "engine") -> None:
    if engine not in ENGINES:
        raise Error(f"{option}={engine!r} is not known; choose from {', '.join(ENGINES)}")


def _native_engine(engine: str, call: Call, option: str = "engine") -> _core.Engine | None:
    """None stands for the torch engine."""
    check_engine(engine, option)
    if engine == "torch" or (engine == "auto" and not call.on_cpu):
        return None
    if not call.on_cpu:
        raise Error(f"{option}={engine!r} needs tensors on the CPU; move them, or use 'auto'")
    return _core.Engine.reference if engine == "reference" else _core.Engine.cpu


def _thread_count(threads: int | None) -> int:
    return 0 if threads is None else whole_number("threads", threads)


def _torch_engine() -> Any:
    try:
        from . import _torch_engine
    except ModuleNotFoundError as error:
        raise Error(f"the torch engine needs PyTorch: {error}") from error
    return _torch_engine


def profile(
    slices: Sequence[Call], options: _core.ProfileOptions, engine: str, threads: int | None
) -> _core.Profile:
    native = _native_engine(engine, slices[0])
    if native is None:
        result: _core.Profile = _torch_engine().profile(slices, options)
        return result
    calls = [call.native() for call in slices]
    return _core.profile(calls, options, native, _thread_count(threads))


def attention(call: Call, backend: str, threads: int | None) -> Array:
    native = _native_engine(backend, call, "backend")
    if native is None:
        return _torch_engine().attention(call)
    return _core.attention(call.native(), native, _thread_count(threads))


def attention_with_profile(
    call: Call, options: _core.ProfileOptions, engine: str, threads: int | None
) -> tuple[Array, _core.Profile]:
    native = _native_engine(engine, call)
    if native is None:
        return _torch_engine().attention(call), _torch_engine().profile([call], options)
    return _core.attention_with_profile(call.native(), options, native, _thread_count(threads))
