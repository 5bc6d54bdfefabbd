"""Lets one forward have gradients, inside a sampler that has turned them off.

Each block keeps only its inputs, and runs again in the backward pass. PyTorch's own checkpointing
would not do: ComfyUI's blocks work in place, which it takes for no harm.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from .._core import Error
from ..hosts.checkpointing import Region, logging_region, recompute
from ..hosts.sdpa import autocast_settings


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if type(value) in (Tensor, nn.Parameter):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_mapped(one, change) for one in value)
    return value


def _normal(tensor: Tensor) -> Tensor:
    if not tensor.is_inference():
        return tensor
    place = tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(*place)


class _NormalTensors(torch.overrides.TorchFunctionMode):
    """Autograd refuses tensors from inference mode, but takes new ones on the same memory."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        keywords = {name: _mapped(one, _normal) for name, one in (kwargs or {}).items()}
        return func(*_mapped(args, _normal), **keywords)


def _blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """The members of its outermost lists."""
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _blocks_of(child)


def _samples_of(output: Any) -> list[Tensor]:
    """The last vector of each tensor in it."""
    samples: list[Tensor] = []

    def sample(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point() and tensor.numel() > 0:
            samples.append(tensor.detach()[(-1,) * (tensor.ndim - 1)].clone())
        return tensor

    _mapped(output, sample)
    return samples


def _are_alike(first: Tensor, second: Tensor) -> bool:
    tolerance = max(torch.finfo(first.dtype).eps, 1e-5)
    return not (first - second).float().norm() > tolerance * first.float().norm()


@dataclass
class _BlockRun:
    region: Region
    run: Callable[[], Any]
    scales: list[dict[str, float]]
    saved: int = 0
    """How many tensors autograd asked it to keep."""
    samples: Sequence[Tensor] = ()


class Recomputation:
    """For one forward of a model, and its backward passes."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._was_inference = torch.is_inference_mode_enabled()
        self._autocast = autocast_settings(model)
        scales = (vars(module).get("scaling") for module in model.modules())
        self._lora_scales = [one for one in scales if isinstance(one, dict)]
        self._runs: list[_BlockRun] = []
        self._recomputed: tuple[int, list[Tensor]] | None = None
        self._overwritten: set[int] = set()
        """The places, among a block's saved tensors, of those that are later changed in place."""

    @contextlib.contextmanager
    def with_gradients(self) -> Iterator[None]:
        normal = _NormalTensors() if self._was_inference else contextlib.nullcontext()
        with torch.inference_mode(False), torch.enable_grad(), normal:
            yield

    @contextlib.contextmanager
    def forward(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for block in dict.fromkeys(_blocks_of(self._model)):
                own = vars(block)
                restore = (
                    functools.partial(own.update, forward=own["forward"])
                    if "forward" in own
                    else functools.partial(own.pop, "forward")
                )
                own["forward"] = functools.partial(self._run_block, block.forward)
                stack.callback(restore)
            with self.with_gradients():
                yield

    def release(self) -> None:
        """The sampler may hold the output, and so this object, through the next forward."""
        self._runs, self._recomputed = [], None

    def _run_block(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def run() -> Any:
            copies: dict[int, Tensor] = {}

            def copy(tensor: Tensor) -> Tensor:
                is_state = (
                    tensor.requires_grad or tensor.ndim == 3 or tensor is next(iter(args), None)
                )
                if is_state and id(tensor) not in copies:
                    copies[id(tensor)] = tensor.clone()
                return copies.get(id(tensor), tensor)

            keywords = {name: _mapped(one, copy) for name, one in kwargs.items()}
            return forward(*_mapped(args, copy), **keywords)

        number = len(self._runs)

        def pack(_: Tensor) -> tuple[int, int]:
            block.saved += 1
            return number, block.saved - 1

        with logging_region() as region, saved_tensors_hooks(pack, self._unpack):
            block = _BlockRun(region, run, self._present_scales())
            self._runs.append(block)
            output = run()
        block.samples = _samples_of(output)
        return output

    def _present_scales(self) -> list[dict[str, float]]:
        """diffusers scales a LoRA for just the length of the forward. Its blocks share the list."""
        return self._runs[0].scales if self._runs else [dict(one) for one in self._lora_scales]

    def _unpack(self, packed: tuple[int, int]) -> Tensor:
        number, place = packed
        if self._recomputed is None or self._recomputed[0] != number:
            self._recomputed = None
            self._recomputed = number, self._saved_by(self._runs[number])
        return self._recomputed[1][place]

    def _saved_by(self, block: _BlockRun) -> list[Tensor]:
        saved: list[Tensor] = []
        versions: list[int] = []

        def pack(tensor: Tensor) -> None:
            is_overwritten = len(saved) in self._overwritten
            saved.append(tensor.detach().clone() if is_overwritten else tensor.detach())
            versions.append(saved[-1]._version)

        hooks = saved_tensors_hooks(pack, lambda _: torch.empty(0))
        with contextlib.ExitStack() as stack:
            for present, earlier in zip(self._lora_scales, block.scales, strict=True):
                if present != earlier:
                    stack.callback(present.update, dict(present))
                    present.update(earlier)
            with self.with_gradients(), torch.autocast(*self._autocast), hooks:
                samples = _samples_of(recompute(block.region, block.run))
        if len(saved) != block.saved or not all(map(_are_alike, samples, block.samples)):
            raise Error(
                "a block gives another result when it runs again; turn off any step cache, and "
                "call model.eval() so that nothing is dropped at random"
            )
        changed = {place for place, one in enumerate(saved) if one._version != versions[place]}
        if not changed:
            return saved
        self._overwritten |= changed
        saved.clear()
        return self._saved_by(block)
