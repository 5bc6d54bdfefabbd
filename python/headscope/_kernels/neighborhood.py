"""3-D neighborhood attention, for plain tensors and inside a host's decoder."""

import contextlib
import functools
import importlib
from collections.abc import Sequence
from typing import Any

from .. import _backends, _core, _engines
from .._base.call import Array, Call, for_core, is_torch
from .._base.options import real_number, whole_number
from .._core import Backend, Error
from .._engines.platforms import platform_of
from .attention import Profile, wrap_profile


def _native(call: Call, kernel: Sequence[int] | int) -> tuple[_core.NeighborhoodCall, list[int]]:
    """And the window, which is the kernel shrunk to the grid."""
    given = list(kernel) if isinstance(kernel, Sequence) else [kernel] * 3
    if len(given) != 3 or call.q is None or call.k is None or call.v is None:
        raise Error("give q, k, v and a kernel of (frames, rows, columns), such as (3, 7, 7)")
    sizes = [whole_number("kernel", size) for size in given]
    scale = None if call.scale is None else real_number("scale", call.scale)
    tensors = (for_core("q", call.q), for_core("k", call.k), for_core("v", call.v))
    native = _core.NeighborhoodCall(*tensors, sizes, scale)
    return native, [min(pair) for pair in zip(sizes, call.q.shape[1:4], strict=True)]


def _fits_cute_dsl(platform: _core.Platform, call: Call, window: list[int]) -> bool:
    if "ltx_kernels.vae" not in platform.packages:
        return False
    kernels = importlib.import_module("ltx_kernels.vae")
    _, frames, rows, columns, heads, size = call.q.shape
    shape = {"T": frames, "H": rows, "W": columns, "num_heads": heads, "head_dim": size}
    return bool(
        kernels.na_attn_available(call.q.device.index or 0)
        and kernels.na_supported(kernel_size=tuple(window), **shape)
    )


def platform_and_kind(
    call: Call, kernel: Sequence[int] | int, has_key_bound: bool, imports: bool = True
) -> tuple[_core.Platform, _core.CallKind]:
    native, window = _native(call, kernel)
    platform = platform_of(call, imports=imports)
    return platform, native.kind(has_key_bound, _fits_cute_dsl(platform, call, window))


def neighborhood_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    kernel: Sequence[int] | int,
    scale: float | None = None,
    backend: str = "auto",
    key_bound: Any = None,
    threads: int | None = None,
) -> Array:
    """Computes the attention of each token of a video on a window about it.

    It is the attention of LTX-2's diffusion decoder.

    Args:
        q, k, v: NumPy or torch; [batch, frames, rows, columns, heads, dim].
        kernel: The window's frames, rows and columns. Near an edge it slides inward, and on a
            shorter axis it shrinks.
        scale: 1/sqrt(dim) by default.
        backend: "auto", "cpu", "natten", "cute_dsl", "comfy_kitchen", "torch" (any device) or
            "reference".
        key_bound: A tight bound on the keys' length, which only "cute_dsl" needs.
        threads: For "cpu"; all cores by default. The result does not depend on it.

    Returns:
        The output, like q, with no gradient.

    Example:
        >>> q, k, v = torch.randn(3, 1, 4, 8, 8, 2, 16)
        >>> hs.neighborhood_attention(q, k, v, kernel=(3, 7, 7)).shape
        torch.Size([1, 4, 8, 8, 2, 16])
    """
    call = Call(q, k, v, scale=scale)
    native, window = _native(call, kernel)
    name = _backends.backend_name(backend)
    imports = _backends.needs_imports(call, name)
    platform, kind = platform_and_kind(call, kernel, key_bound is not None, imports)
    chosen = _core.choose_backend(name, platform, kind).backend
    if chosen in (Backend.cpu, Backend.reference):
        return call.like_q(native.attention(*_engines.native_engine(chosen, threads)))
    from .._backends import neighborhood

    return call.like_q(neighborhood.attention(chosen, call, window, native.scale, key_bound))


def neighborhood_attention_with_profile(
    q: Array,
    k: Array,
    v: Array,
    *,
    kernel: Sequence[int] | int,
    scale: float | None = None,
    threads: int | None = None,
) -> tuple[Array, Profile]:
    """`neighborhood_attention`, whose arguments it takes, together with its `Profile`.

    Both are computed on the CPU, wherever the tensors are.

    Returns:
        The output, like q, and the profile of a self-attention on the grid with the windows as
        its mask.

    Example:
        >>> q, k, v = torch.randn(3, 1, 4, 8, 8, 2, 16)
        >>> output, profile = hs.neighborhood_attention_with_profile(q, k, v, kernel=3)
        >>> profile.key_map.shape  # batch, heads, tokens
        (1, 2, 256)
    """
    own_q, own_k, own_v = (x.cpu() if is_torch(x) else x for x in (q, k, v))
    call = Call(own_q, own_k, own_v, scale=scale)
    native, _ = _native(call, kernel)
    output, result = native.attention_with_profile(_engines.native_engine(Backend.cpu, threads)[1])
    output = call.like_q(output)
    return output.to(q.device) if is_torch(q) else output, wrap_profile(result, "cpu")


def _attend_for(module: Any, q: Array, k: Array, v: Array, *, backend: str) -> Array:
    """Both hosts have normalised k, and scaled q."""
    norm = module.k_norm if hasattr(module, "k_norm") else module.norm_k
    bound = norm.weight.detach().abs().amax().float() * module.head_dim**0.5
    options = {"kernel": module.kernel_size, "scale": 1, "backend": backend, "key_bound": bound}
    return neighborhood_attention(q.to(v.dtype), k.to(v.dtype), v, **options)


class _DiffusersProcessor:
    def __init__(self, backend: str) -> None:
        self._backend = backend

    def __call__(self, attn: Any, hidden_states: Array, block_mask: object = None) -> Array:
        output = _attend_for(attn, *attn.project_qkv(hidden_states), backend=self._backend)
        return attn.to_out[0](output.flatten(-2))


def patch_decoder(decoder: Any, backend: str = "auto") -> contextlib.ExitStack:
    """Makes the diffusion decoder of ltx_core or diffusers use `neighborhood_attention`.

    Args:
        decoder: That PyTorch module, or a pipeline that has it as `diffusion_decoder`.
        backend: As for `neighborhood_attention`.

    Returns:
        The patch, which lasts until its `close()` or the end of its `with` block.

    Example:
        >>> with hs.patch_decoder(decoder):
        ...     video = decoder.decode(latent).sample
    """
    name = _backends.backend_name(backend)
    stand_ins = {
        "NeighborhoodAttention3D": (
            "attention_function",
            functools.partial(_attend_for, backend=name),
        ),
        "LTX2VideoVaeNeighborhoodAttention": ("processor", _DiffusersProcessor(name)),
    }
    model = getattr(decoder, "diffusion_decoder", decoder)
    modules = model.modules() if hasattr(model, "modules") else []
    if not (found := [module for module in modules if type(module).__name__ in stand_ins]):
        raise Error(
            f"the {type(decoder).__name__} has no neighborhood attention; give the diffusion "
            "decoder, not the convolutional one"
        )
    if not all(hasattr(module, stand_ins[type(module).__name__][0]) for module in found):
        raise Error(
            f"the attention of this {type(decoder).__name__} cannot be replaced; give the decoder "
            "of ltx_core or diffusers. ComfyUI's own already runs on comfy-kitchen"
        )
    undo = contextlib.ExitStack()
    for module in found:
        slot, stand_in = stand_ins[type(module).__name__]
        undo.callback(setattr, module, slot, getattr(module, slot))
        setattr(module, slot, stand_in)
    return undo
