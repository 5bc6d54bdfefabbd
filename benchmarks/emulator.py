"""Runs the cuda engine on CPU tensors, through the emulated GPU of tests/gpu."""

import contextlib
import ctypes
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from headscope import _backends, _core, _engines
from headscope._engines import cuda

LIBRARY = next(Path(__file__).parents[1].glob("build/tests/gpu/*headscope_emulated_gpu.*"), None)


class Counters(ctypes.Structure):
    """As in tests/gpu/emulator.h."""

    _fields_ = (
        ("launches", ctypes.c_int64),
        ("products", ctypes.c_int64),
        ("unpacked", ctypes.c_int64),
        ("is_dry", ctypes.c_bool),
    )


def _on_an_h100(*_: object, **__: object) -> _core.Platform:
    return _core.Platform("cuda", 90, {"torch"}, None)


@contextlib.contextmanager
def emulated_gpu(is_dry: bool = False) -> Iterator[Counters]:
    """If it is dry, kernels are counted and not run."""
    if LIBRARY is None:
        raise SystemExit("the emulated GPU is not built; run `make build`")
    library = ctypes.CDLL(str(LIBRARY))
    counters = Counters.in_dll(library, "headscope_counters")
    Counters.__init__(counters, 0, 0, 0, is_dry)
    launcher = ctypes.cast(library.headscope_launch_kernels, ctypes.c_void_p).value

    def launching_on(_: object) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext((0, 0, launcher))

    with (
        mock.patch.object(cuda, "_launching_on", launching_on),
        mock.patch.object(_engines, "platform_of", _on_an_h100),
        mock.patch.object(_backends, "platform_of", _on_an_h100),
    ):
        yield counters
