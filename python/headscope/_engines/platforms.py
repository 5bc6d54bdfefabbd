"""Finds out what the core's choice of an engine or a backend depends on."""

import functools
import importlib
import importlib.util
from typing import Any

from .. import _core
from .._base.call import Call, is_on_cpu
from .._core import Error

_PACKAGES = {
    "cuda": ("flash_attn_interface", "flash_attn.cute", "natten", "ltx_kernels.vae"),
    "mps": ("mps_sdpa",),
}


@functools.cache
def _imports(module: str) -> bool:
    try:
        importlib.import_module(module)
    except Exception:  # One that was built for another PyTorch or CUDA may raise anything.
        return False
    return True


@functools.cache
def _has_torch() -> bool:
    try:
        return importlib.util.find_spec("torch") is not None
    except (ImportError, ValueError):
        return False


def _comfy_kitchen_parts() -> set[str]:
    """Not cached, as ComfyUI and its users switch that package's kernels on and off."""
    package = importlib.import_module("comfy_kitchen") if _imports("comfy_kitchen") else None
    if package is None or not hasattr(package, "na3d"):
        return set()
    import torch

    # They are built with CUDA 13, and register themselves even where the driver is too old.
    is_recent = int((torch.version.cuda or "0").partition(".")[0]) >= 13
    if is_recent and package.registry.is_available("cuda"):
        return {"comfy_kitchen", "comfy_kitchen.cuda"}
    return {"comfy_kitchen"}


def device_of(call: Call) -> Any:
    """None for the CPU."""
    tensors: list[Any] = [call.q, call.k, call.v, call.mask]
    devices = {tensor.device for tensor in tensors if not is_on_cpu(tensor)}
    if len(devices) > 1 or (devices and is_on_cpu(call.q)):
        raise Error("q, k, v and the mask are on different devices; move them to one")
    return next(iter(devices), None)


def platform_at(device: Any, checks_cuda: bool = False, imports: bool = False) -> _core.Platform:
    """Importing the other backends takes seconds, and the engines need none of them."""
    kind, capability, fault = "cpu" if device is None else device.type, 0, None
    packages = {"torch"} if _has_torch() else set()
    if kind == "cuda":
        import torch

        from . import cuda_check

        major, minor = torch.cuda.get_device_capability(device)
        capability = 10 * major + minor
        if torch.version.hip is not None:
            kind = "rocm"
        elif checks_cuda and major >= 8:
            fault = cuda_check.fault_of(device.index)
        else:
            fault = cuda_check.survey().fault
        if torch.backends.cuda.is_flash_attention_available():
            packages.add("torch.flash")
        if torch.backends.cudnn.is_available():
            packages.add("torch.cudnn")
    packages |= {name for name in _PACKAGES.get(kind, ()) if imports and _imports(name)}
    if imports and kind in ("cpu", "cuda"):
        packages |= _comfy_kitchen_parts()
    return _core.Platform(kind, capability, packages, fault)


def platform_of(call: Call, checks_cuda: bool = False, imports: bool = False) -> _core.Platform:
    return platform_at(device_of(call), checks_cuda, imports)
