"""Any PyTorch model that calls scaled_dot_product_attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._base import memory
from .._base.call import Call
from .._core import Stream
from .._families import family_of
from .._hooks.calls import CallPosition, StreamBlock
from .._hooks.events import Hidden, ModelDescribed, Outlined
from .added_stg import AddedStg
from .blocks import CONTEXT_NAMES, Blocks
from .declared_blocks import DeclaredBlocks
from .family_layouts import lay_out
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


def _holds_tokens(value: object, tokens: int) -> bool:
    """In one axis after the batch, or in several between the batch and the channels."""
    shape = value.shape if isinstance(value, Tensor) else ()
    return len(shape) > 1 and tokens in (shape[1], math.prod(shape[1:-1]))


def _has_cache(visit: Visit) -> bool:
    """A decoder's self-attention has more keys than queries once it caches them."""
    given = (name for name, value in visit.arguments().items() if value is not None)
    return any("cache" in name or "past" in name for name in given)


def _is_too_wide(call: Call) -> bool:
    return bool(max(call.q.shape[3], call.values.shape[3]) > _core.MAX_HEAD_SIZE)


class GenericHost(HookedHost):
    name = "pytorch"
    streams: tuple[Stream, ...] = (Stream.self, Stream.cross)
    adds_stg = True

    def __init__(self, outer: nn.Module) -> None:
        model = outer._modules.get("_orig_mod") or outer
        self.family = family_of(model)
        self._blocks: Blocks | DeclaredBlocks
        if self.family is not None and self.family.blocks:
            self._blocks = DeclaredBlocks(model, self.family)
            watched = self._blocks.modules()
            named = map(Stream.named, self.family.attentions)
            self.streams = tuple(dict.fromkeys([*self.streams, *named]))
        else:
            self._blocks = Blocks(model)
            watched = [
                one for one in model.modules() if not isinstance(one, torch.jit.ScriptModule)
            ]
        super().__init__(outer, model, watched)
        self._is_declared = isinstance(self._blocks, DeclaredBlocks)
        self._owners: dict[StreamBlock, nn.Module] = {}
        if self.family is not None:  # An unknown model's numbers may yet change.
            self.block_lists = self._blocks.lists()
        self._added_stg = AddedStg()
        self._layouts = _core.Stage(None, None)
        self._calls: list[_core.CallShape] = []
        self._silent: list[StreamBlock] = []
        fused = [part for part in model.modules() if isinstance(part, _HAVE_FUSED_PATHS)]
        inner = {part for whole in fused for part in whole.modules() if part is not whole}
        self._fused = set(fused) - inner

    def begin_forward(self, visit: Visit) -> None:
        arguments = visit.arguments()
        forward, labelled_by = self.label_forward(arguments)
        if self.family is not None:
            lay_out(forward, self.family, self.model, arguments, self.dispatcher)
        self._layouts = forward.layouts
        self._calls, self._silent = [], []
        if isinstance(self._blocks, DeclaredBlocks):
            self._blocks.begin_forward()
            if lacking := self._blocks.without_attention:
                self.dispatcher.warn(
                    f"block {_core.format_indices(lacking)} has none of its family's attentions"
                )
        self.dispatcher.begin_forward(forward, labelled_by)

    def label_forward(self, arguments: dict[str, Any]) -> tuple[_core.Forward, str]:
        """A forward with its step, sigma and passes, and where the step was found."""
        forward = self.sampler.begin_forward()
        inputs = [value for value in arguments.values() if isinstance(value, Tensor)]
        forward.input_shape = list(inputs[0].shape[1:]) if inputs else []
        timesteps = (_highest(arguments.get(name)) for name in _TIMESTEP_NAMES)
        forward.timestep = next((value for value in timesteps if value is not None), None)
        if (sigma := self._familys_sigma(arguments)) is not None:
            forward.timestep = sigma
        elif self.family is not None:
            sigma = self.sampler.noise_level(forward.timestep)
        else:
            sigma = _highest(arguments.get("sigma"))
        if math.isnan(forward.sigma) and sigma is not None:
            forward.sigma = sigma
        self._label_guided_batch(forward, inputs)
        if self._shares_steps():
            self.dispatcher.warn_lone_captures(
                "the pipeline runs some steps on transformer_2; give the pipeline to have both"
            )
        return forward, self.sampler.labelled_by

    def _familys_sigma(self, arguments: dict[str, Any]) -> float | None:
        if self.family is None or self.family.sigma is None:
            return None
        try:
            return self.family.sigma(arguments)
        except (AttributeError, LookupError):  # A subclass may take other arguments.
            return None

    def _label_guided_batch(self, forward: _core.Forward, inputs: list[Tensor]) -> None:
        sampler = self.sampler
        if sampler.pipeline is None or sampler.context not in (None, "cond_uncond"):
            return
        if self.family is not None and (own := sampler.pass_of_prompt(inputs)) is not None:
            forward.passes = [own]
        elif self.family is not None and self.family.guided_batch is not None:
            if sampler.guides:
                forward.passes = [_core.parse_pass(name) for name in self.family.guided_batch]
        elif sampler.guides or (bool(inputs) and has_twin_halves(inputs[0])):
            self.dispatcher.warn(
                "the pipeline uses guidance but does not say which rows are which, so all are "
                "labelled cond; choose one with row=, or name them with run.label(passes=...)"
            )

    def _shares_steps(self) -> bool:
        return getattr(self.sampler.pipeline, "transformer_2", None) not in (None, self.model)

    def begin_visit(self, visit: Visit) -> None:
        if isinstance(self._blocks, DeclaredBlocks):
            self._blocks.begin_visit(visit.module)

    def after_forward(self, visit: Visit, output: Any) -> Any:
        def run_again() -> Any:
            with self.sampler.apart_from_caches("perturbed"):
                return self.model(*visit.args, **visit.kwargs)

        return self._added_stg.guided(self.dispatcher, output, run_again)

    def describe_model(self) -> dict[str, Any]:
        family = {} if self.family is None else {"family": self.family.name}
        return super().describe_model() | family

    def expected_steps(self) -> tuple[int | None, list[_core.Pass]]:
        """With the passes of a step's other forwards, as far as they are known."""
        return self.sampler.last_steps(), []

    def is_attention(self, module: nn.Module) -> bool:
        return self._blocks.known_number(module) is not None

    def _lies_outside_blocks(self, visit: Visit) -> bool:
        return self._is_declared and not self.is_attention(visit.module)

    def _stream_of(self, visit: Visit, queries: int, keys: int) -> Stream:
        if isinstance(self._blocks, DeclaredBlocks):
            *optional, last = self._blocks.streams_of(visit.module)
            running = [stream for stream in optional if stream in self._layouts.segments]
            return running[len(visit.sites)] if len(visit.sites) < len(running) else last
        if (stated := self._blocks.stream_of(visit.module)) is not Stream.self:
            return stated
        if _has_context(visit, keys):
            return Stream.cross
        return Stream.self if queries == keys or _has_cache(visit) else Stream.cross

    def may_be_sliced(self, visit: Visit) -> bool:
        is_located_as_slice = visit.queries_edited > 0
        may_be = self.dispatcher.records or is_located_as_slice
        return may_be and self._blocks.stream_of(visit.module) is Stream.self

    def is_wanted(self, visit: Visit) -> bool:
        """Until a module has been seen as a self-attention, only its values can tell."""
        sites = [site for site, owner in self._owners.items() if owner is visit.module]
        is_known = [stream for stream, _ in sites] == [Stream.self]
        if not is_known:
            return self.dispatcher.records
        _, block = sites[0]
        return any(self.dispatcher.wants((stream, block)) for stream in self.streams)

    def _site_of(self, module: nn.Module, stream: Stream) -> StreamBlock:
        site = (stream, self._blocks.number(module))
        if self._owners.get(site, module) is not module:
            site = (stream, self._blocks.separate(module))
        return site

    def _is_declared_self(self, visit: Visit, keys: int) -> bool:
        """Whether the family says that the module attends among just so many tokens."""
        is_self = self._is_declared and self._blocks.stream_of(visit.module) is Stream.self
        grid = self._layouts.video
        return is_self and grid is not None and grid.tokens == keys

    def locate(self, visit: Visit, call: Call) -> CallPosition | None:
        if _is_too_wide(call) or self._lies_outside_blocks(visit):
            return None
        queries, keys = call.q.shape[1], call.k.shape[1]
        # Slices are known for certain only once all have come; the module's input hints at them.
        own = next(iter(visit.arguments().values()), None)
        is_whole_known = _holds_tokens(own, keys) or self._is_declared_self(visit, keys)
        is_slice = queries < keys and is_whole_known
        stream = self._stream_of(visit, keys if is_slice else queries, keys)
        site = self._site_of(visit.module, stream)
        if not is_slice or stream is not Stream.self:
            return CallPosition(*site)
        first = visit.queries_edited % keys
        visit.queries_edited += queries
        return CallPosition(*site, first, keys)

    def attention(self, visit: Visit, slices: Sequence[Call]) -> None:
        if self._lies_outside_blocks(visit):
            return
        module = visit.module
        first = slices[0]
        stream = self._stream_of(visit, sum(call.q.shape[1] for call in slices), first.k.shape[1])
        site = self._site_of(module, stream)
        if self._owners.setdefault(site, module) is not module or site in visit.sites:
            self.dispatcher.warn(
                f"{stream.name} block {site[1]} ({self._blocks.path(module)}) has several "
                "attention calls; the later ones are recorded as further evaluations"
            )
        visit.sites.append(site)

        if _is_too_wide(first):
            self.dispatcher.warn(
                f"block {site[1]} is left out: its head size is over {_core.MAX_HEAD_SIZE}"
            )
            return
        self._calls.append(CallPosition(*site).shape(slices))
        self.dispatcher.watch(CallPosition(*site), slices, None)

    def end_visit(self, visit: Visit, output: Any) -> Any:
        module = visit.module
        if not visit.sites and (block := self._blocks.known_number(module)) is not None:
            self._silent.append((self._blocks.stream_of(module), block))
            if visit.has_lost_call:
                self.dispatcher.tell(Hidden(self._silent[-1], "lack of memory"))
        if module not in self._fused or any(part.training for part in module.modules()):
            return None
        results = output if isinstance(output, tuple) else (output,)
        if self.dispatcher.steers or getattr(results[0], "requires_grad", False):
            return None
        # Unwatched, these take a fused path that calls no SDPA and rounds differently. Running
        # them again is the only way to keep the model's output the same to the bit.
        return self.run_unobserved(visit)

    def _outline(self) -> _core.StageOutline:
        paths: dict[str, dict[int, str]] = {}
        for (stream, block), module in self._owners.items():
            paths.setdefault(stream.name, {})[block] = self._blocks.path(module)
        self.dispatcher.tell(ModelDescribed({"blocks": paths}))
        return _core.StageOutline(self._blocks.count, self._calls, *self.expected_steps())

    def end_forward(self) -> None:
        if self._calls:
            self.dispatcher.tell(Outlined(self._outline))
        self.dispatcher.end_forward(self._silent)
        if self._shares_steps():  # Any forward may be the last before the other model's.
            memory.release_all()
