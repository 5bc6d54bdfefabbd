"""Any PyTorch model that calls scaled_dot_product_attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._call import Call
from .._core import Stream
from .base import Place, Site
from .blocks import CONTEXT_NAMES, Blocks
from .hooked import HookedHost, Visit
from .sampler import has_twin_halves

_TIMESTEP_NAMES = ("timestep", "timesteps", "t", "time", "sigma", "sigmas")

_HAVE_FUSED_PATHS = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)


def _highest(value: object) -> float | None:
    if isinstance(value, Tensor):
        return float(value.detach().max()) if value.numel() > 0 else None
    return float(value) if isinstance(value, int | float) else None


def _has_context(visit: Visit, keys: int) -> bool:
    """Whether the keys come from a second sequence that the module was given."""
    arguments = visit.arguments()
    own = next(iter(arguments.values()), None)
    if isinstance(visit.module, nn.MultiheadAttention):
        return arguments["key"] is not arguments["query"]
    contexts = (arguments.get(name) for name in CONTEXT_NAMES)
    return any(
        isinstance(context, Tensor) and context is not own and context.shape[1:2] == (keys,)
        for context in contexts
    )


def _has_cache(visit: Visit) -> bool:
    """A decoder's self-attention has more keys than queries once it caches them."""
    given = (name for name, value in visit.arguments().items() if value is not None)
    return any("cache" in name or "past" in name for name in given)


def _is_too_wide(call: Call) -> bool:
    return bool(max(call.q.shape[3], call.values.shape[3]) > _core.MAX_HEAD_SIZE)


class GenericHost(HookedHost):
    name = "pytorch"
    streams: tuple[Stream, ...] = (Stream.self, Stream.cross)

    def __init__(self, outer: nn.Module) -> None:
        model = outer._modules.get("_orig_mod") or outer
        watched = [part for part in model.modules() if not isinstance(part, torch.jit.ScriptModule)]
        super().__init__(outer, model, watched)
        self._blocks = Blocks(model)
        self._owners: dict[Site, nn.Module] = {}
        self._calls: list[_core.CallShape] = []
        self._silent: list[Site] = []
        fused = [part for part in model.modules() if isinstance(part, _HAVE_FUSED_PATHS)]
        inner = {part for whole in fused for part in whole.modules() if part is not whole}
        self._fused = set(fused) - inner

    def begin_forward(self, visit: Visit) -> None:
        arguments = visit.arguments()
        forward = self.sampler.begin_forward()
        inputs = [value for value in arguments.values() if isinstance(value, Tensor)]
        forward.input_shape = list(inputs[0].shape[1:]) if inputs else []
        timesteps = (_highest(arguments.get(name)) for name in _TIMESTEP_NAMES)
        forward.timestep = next((value for value in timesteps if value is not None), None)
        if math.isnan(forward.sigma) and (sigma := _highest(arguments.get("sigma"))) is not None:
            forward.sigma = sigma
        self._warn_of_pipeline(inputs)
        self._calls, self._silent = [], []
        self.listener.begin_forward(forward)

    def _warn_of_pipeline(self, inputs: list[Tensor]) -> None:
        pipeline = self.sampler.pipeline
        if pipeline is None:
            return
        guides = self.sampler.guides or (bool(inputs) and has_twin_halves(inputs[0]))
        if guides and self.sampler.context in (None, "cond_uncond"):
            self.listener.warn(
                "the pipeline uses guidance but does not say which rows are which, so all are "
                "labelled cond; choose one with row=, or name them with run.label(passes=...)"
            )
        if getattr(pipeline, "transformer_2", None) not in (None, self.model):
            self.listener.warn(
                "the pipeline runs some steps on transformer_2, which needs a capture of its own"
            )

    def is_attention(self, module: nn.Module) -> bool:
        return self._blocks.known_number(module) is not None

    def _stream_of(self, visit: Visit, queries: int, keys: int) -> Stream:
        if self._blocks.is_cross(visit.module) or _has_context(visit, keys):
            return Stream.cross
        return Stream.self if queries == keys or _has_cache(visit) else Stream.cross

    def may_be_sliced(self, visit: Visit) -> bool:
        return not self._blocks.is_cross(visit.module)

    def _site_of(self, module: nn.Module, stream: Stream) -> Site:
        site = (stream, self._blocks.number(module))
        if self._owners.get(site, module) is not module:
            site = (stream, self._blocks.separate(module))
        return site

    def locate(self, visit: Visit, call: Call) -> Place | None:
        if _is_too_wide(call):
            return None
        queries, keys = call.q.shape[1], call.k.shape[1]
        # Slices are known for certain only once all have come; the module's input hints at them.
        own = next(iter(visit.arguments().values()), None)
        is_slice = queries < keys and isinstance(own, Tensor) and own.shape[1:2] == (keys,)
        stream = self._stream_of(visit, keys if is_slice else queries, keys)
        site = self._site_of(visit.module, stream)
        if not is_slice or stream is Stream.cross:
            return Place(*site)
        first = visit.queries_edited % keys
        visit.queries_edited += queries
        return Place(*site, first, keys)

    def attention(self, visit: Visit, slices: Sequence[Call]) -> None:
        module = visit.module
        first = slices[0]
        stream = self._stream_of(visit, sum(call.q.shape[1] for call in slices), first.k.shape[1])
        site = self._site_of(module, stream)
        if self._owners.setdefault(site, module) is not module or site in visit.sites:
            self.listener.warn(
                f"{stream.name} block {site[1]} ({self._blocks.path(module)}) has several "
                "attention calls; the later ones are recorded as further evaluations"
            )
        visit.sites.append(site)

        if _is_too_wide(first):
            self.listener.warn(
                f"block {site[1]} is left out: its head size is over {_core.MAX_HEAD_SIZE}"
            )
            return
        self._calls.append(Place(*site).shape(slices))
        self.listener.attention(Place(*site), slices, None)

    def end_visit(self, visit: Visit, output: Any) -> Any:
        module = visit.module
        if not visit.sites and (block := self._blocks.known_number(module)) is not None:
            self._silent.append(
                (Stream.cross if self._blocks.is_cross(module) else Stream.self, block)
            )
        if module not in self._fused or any(part.training for part in module.modules()):
            return None
        if self.listener.steers:
            return None
        # Unwatched, these take a fused path that calls no SDPA and rounds differently. Running
        # them again is the only way to keep the model's output the same to the bit.
        return self.run_unobserved(visit)

    def _outline(self) -> _core.StageOutline:
        paths: dict[str, dict[int, str]] = {}
        for (stream, block), module in self._owners.items():
            paths.setdefault(stream.name, {})[block] = self._blocks.path(module)
        self.listener.describe({"blocks": paths})
        return _core.StageOutline(self._blocks.count, self._calls, self.sampler.steps, [])

    def end_forward(self) -> None:
        if self._calls:
            self.listener.outline(self._outline)
        self.listener.end_forward(self._silent)
