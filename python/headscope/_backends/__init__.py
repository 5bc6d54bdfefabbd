"""Chooses the backend that computes an attention's output, and runs it."""

from typing import Any

from .. import _core, _engines
from .._base.call import Array, Call, is_on_cpu
from .._base.options import plain_text, whole_number
from .._core import Backend, Error
from .._engines.platforms import platform_at, platform_of

ENGINES = (Backend.cpu, Backend.cuda, Backend.torch, Backend.reference)
ONLY_WINDOWS = (Backend.natten, Backend.cute_dsl, Backend.comfy_kitchen)


def backend_name(backend: str) -> str:
    return _core.parse_backend_name(plain_text(backend))


def needs_imports(call: Call, name: str) -> bool:
    """Whether the choice can depend on other packages, which take seconds to import."""
    if is_on_cpu(call.q):
        return name == "comfy_kitchen"
    return name not in ("headscope", "cuda", "torch")


def choose(call: Call, backend: str) -> _core.Choice:
    name = backend_name(backend)
    platform = platform_of(call, imports=needs_imports(call, name))
    return _core.choose_backend(name, platform, _core.CallKind(call.native()))


def attention(call: Call, backend: Backend, threads: int | None = None) -> Array:
    """[batch, queries, heads, dim]"""
    if backend in ENGINES:
        return _engines.attention(call, backend, threads)
    from . import third_party

    return third_party.attention(call, backend)


def default_device() -> Any:
    """The one that PyTorch would generate on. None without PyTorch."""
    try:
        import torch
    except ImportError:
        return None
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def named_device(name: object) -> Any:
    if name is None or name == "cpu":
        return default_device() if name is None else None
    try:
        import torch

        return torch.empty(0, device=name if isinstance(name, int) else str(name)).device
    except (ImportError, RuntimeError, AssertionError) as error:
        cause = str(error).partition(". ")[0][:200]
        raise Error(f"the device {name!r} cannot be used: {cause}") from None


def backends(
    device: object = None,
    *,
    dtype: object = "bfloat16",
    head_size: int = 128,
    masked: bool = False,
    neighborhood: bool = False,
) -> list[dict[str, Any]]:
    """Lists every backend for a kind of call, and why it would refuse that.

    Args:
        device: Such as "cuda:1" or "cpu". By default, a GPU if there is one.
        dtype, head_size, masked: The call.
        neighborhood: Whether it is one of `neighborhood_attention`.

    Returns:
        Dicts of `backend`, `usable`, `auto` (whether "auto" picks it) and `reason`.

    Example:
        >>> usable = [row["backend"] for row in hs.backends("cpu") if row["usable"]]
    """
    size = whole_number("head_size", head_size)
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    operand = (name, (1, 1, 1, size), (0, 0, 0, 1), 0)
    mask = ("bool", (1,), (1,), 0) if masked else None
    kind = _core.CallKind(_core.Call(operand, operand, operand, mask, None, None, False, None))
    if neighborhood:
        volume = (name, (1, 7, 7, 7, 1, size), (0,) * 6, 0)
        kind = _core.NeighborhoodCall(volume, volume, volume, (3, 7, 7), None).kind(True, True)
    platform = platform_at(named_device(device), imports=True)
    choice = _core.choose_backend("auto", platform, kind)
    rows = []
    for backend in Backend:
        refusal = _core.refusal(backend, platform, kind)
        is_auto = backend is choice.backend
        reason = refusal or (choice.reason if is_auto else "")
        rows.append(
            {"backend": backend.name, "usable": not refusal, "auto": is_auto, "reason": reason}
        )
    return rows
