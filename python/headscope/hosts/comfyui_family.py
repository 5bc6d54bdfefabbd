"""The hooks of one forward in ComfyUI, of a model that has a family."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._base.call import Call
from .._core import Error, Pass, Stream
from .._hooks.calls import Attend, CallPosition, StreamBlock
from .._hooks.events import Hidden, Skipped
from .comfyui_calls import OVERRIDE, through_override
from .comfyui_layout import UNLISTED_WINDOWS, parts_of
from .comfyui_patches import name_of, replaced_forward
from .comfyui_sampler import ComfySampler
from .declared_blocks import DeclaredBlocks, refiners_in
from .generic import GenericHost
from .hooked import Visit

_HEAD_COUNTS = ("heads", "num_heads", "n_local_heads")


def _blank_call(module: nn.Module) -> Call:
    """It has the module's heads, and nothing else of it."""
    heads = next((getattr(module, name) for name in _HEAD_COUNTS if hasattr(module, name)), None)
    if heads is None:
        raise Error(f"a {type(module).__name__} does not say how many heads it has, as .heads")
    tensor = torch.empty(1, 1, heads, 1, device="meta")
    return Call(tensor, tensor, tensor)


class FamilyForwardHost(GenericHost):
    """`seen_in_cond` outlives the forward: it has the sites that the last cond pass showed."""

    watches_sdpa = False
    _blocks: DeclaredBlocks

    def __init__(self, model: Any, sampler: ComfySampler, seen_in_cond: set[StreamBlock]) -> None:
        super().__init__(model)
        self._comfy_sampler = sampler
        self._seen_in_cond = seen_in_cond
        self._options: dict[str, Any] = {}
        self._rows = 0

    def structure(self) -> _core.StageOutline:
        sites = self._blocks.sites().items()
        calls = [CallPosition(*site).shape([_blank_call(module)]) for site, module in sites]
        return _core.StageOutline(self._blocks.count, calls, None, [])

    @contextlib.contextmanager
    def routing_calls(self, options: dict[str, Any]) -> Iterator[None]:
        """Leads each attention call here. `options` is this forward's own copy."""
        self._options = options
        options[OVERRIDE] = functools.partial(self._override, options.get(OVERRIDE))
        yield

    def _override(self, inner: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
        run = backend if inner is None else functools.partial(inner, backend)
        return through_override(self.intercept, run, args, kwargs)

    def intercept(self, call: Call, attend: Attend) -> Tensor:
        visit = self.present_visit()
        if visit is not None and (position := self._position_under_nag(visit, call)) is not None:
            with self.own_work():
                call, output = self.run_call(position, call, attend)
                self.dispatcher.watch(position, [call], None)
            return output
        # A patch may take the batch in parts, and which pass a row is of cannot then be told.
        return super().intercept(call, attend) if len(call.q) == self._rows else attend(call)

    def _position_under_nag(self, visit: Visit, call: Call) -> CallPosition | None:
        """NAG attends to the text with the first rows, with those again to its own prompt, and then
        with any other rows."""
        if not hasattr(visit.module, "nag_context") or self._lies_outside_blocks(visit):
            return None
        if self._stream_of(visit, call.q.shape[1], call.k.shape[1]) is not Stream.cross:
            return None
        site = self._site_of(visit.module, Stream.cross)
        earlier = visit.sites.count(site)
        visit.sites.append(site)
        self._owners[site] = visit.module
        first_row = self._rows - len(call.q) if earlier > 1 else 0
        position = CallPosition(
            *site, first_row=first_row, all_rows=self._rows, is_nag=earlier == 1
        )
        if earlier == 0:
            self._calls.append(position.shape([call]))
        return position

    def label_forward(self, arguments: dict[str, Any]) -> tuple[_core.Forward, str]:
        latent = parts_of(arguments["x"])[0]
        self._rows = len(latent)
        forward = self._comfy_sampler.begin_forward(self._options, _core.Stage(None, None))
        forward.input_shape = list(latent.shape[1:])
        if "context_window" in self._options and forward.window is None:
            self.dispatcher.warn(UNLISTED_WINDOWS)
        return forward, self._comfy_sampler.labelled_by

    def expected_steps(self) -> tuple[int | None, list[Pass]]:
        return self._comfy_sampler.steps, self._comfy_sampler.added_passes

    def after_forward(self, visit: Visit, output: Any) -> None:
        """Here STG's pass is added after CFG, by the sampler."""

    def end_forward(self) -> None:
        seen = self._owners.keys()
        passes = set(self.dispatcher.forward.passes)
        if Pass.cond in passes:
            self._seen_in_cond.clear()
            self._seen_in_cond.update(seen)
        self._silent.clear()
        for site, module in self._sites_that_always_run():
            if site in seen:
                continue
            if Pass.cond not in passes and site in self._seen_in_cond:
                self.dispatcher.tell(Skipped(site))
                continue
            patch = replaced_forward(module)
            cause = (
                "a cache, or a patch of its block,"
                if patch is None
                else f"the patch {name_of(patch)}"
            )
            self.dispatcher.tell(Hidden(site, cause))
            self._silent.append(site)
        super().end_forward()

    def _sites_that_always_run(self) -> Iterator[tuple[StreamBlock, nn.Module]]:
        """A refiner may have run before the sampler."""
        streams = {Stream.self, Stream.cross, *self._layouts.segments}
        refiners = refiners_in(self.block_lists)
        for (stream, block), module in self._blocks.sites().items():
            if stream in streams and block not in refiners:
                yield (stream, block), module
