"""What the nodes put on a model's clone, and how it acts for the length of one sampler call."""

import contextlib
import dataclasses
import functools
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._base.options import fill
from .._base.segments import GivenLayout
from .._capture.auditor import Auditor
from .._capture.session import Session
from .._core import Error
from .._families.layout import comfy_grid
from .._hooks.clients import Client
from .._hooks.dispatcher import Host, attending
from .._hooks.user_hook import UserHook
from .._steer.edits import Edit
from .._steer.recipes import Edits, native_edits
from .._steer.steerer import Steerer
from .._store.run import Run
from ..hosts.comfyui import ComfyHost
from ..hosts.comfyui_sampler import PERTURBED_OPTION, ComfySampler
from ..hosts.comfyui_scales import AddedPass
from ._comfyui import executing, module, reporting, temporary_folder
from ._model import idle_host, transformer_of
from ._stores import STORES, SamplerCall, digest_of, memory_budget

_KEY = "headscope"
_OUTER_SAMPLE = "outer_sample"
_POST_CFG = "sampler_post_cfg_function"


@dataclass(frozen=True, eq=False)
class Capture:
    name: str
    options: Mapping[str, Any]
    """The fields of the core's CaptureOptions."""
    resets: bool = True
    map_downsample: int = 1
    audit: int = 0

    def native_options(self) -> _core.CaptureOptions:
        limits = {"memory_budget": str(memory_budget()), "spill_dir": temporary_folder()}
        return fill(_core.CaptureOptions(), **limits, **self.options)


@dataclass(frozen=True)
class SamplerStart:
    """What tells a source's stages apart."""

    rows: int
    columns: int
    sigma: float


MakeEdits = Callable[[SamplerStart | None], Sequence[Edit]]
MakeWrapper = Callable[[Host], Client]


@dataclass(frozen=True)
class Patch:
    """It never changes, so clones can share it."""

    captures: tuple[Capture, ...] = ()
    edits: tuple[MakeEdits, ...] = ()
    added_stg: float = 0
    wrappers: tuple[MakeWrapper, ...] = ()
    """Pinned backends and hooks."""

    def __call__(self, executor: Any, *args: Any, **kwargs: Any) -> Any:
        """An OUTER_SAMPLE wrapper."""
        given = (
            dict(zip(("noise", "latent_image", "sampler", "sigmas"), args, strict=False)) | kwargs
        )
        if len(given["sigmas"]) < 2:
            return executor(*args, **kwargs)
        video_shape = (given.get("latent_shapes") or [given["latent_image"].shape])[0]
        with reporting(with_bar=False):
            sampling = _Sampling(self, executor.class_obj, given["sigmas"].tolist(), video_shape)
            return sampling.run(functools.partial(executor, *args, **kwargs))


def _add_perturbed_pass(scale: float, step: dict[str, Any]) -> Any:
    """A post-CFG function. `step` is what ComfyUI knows of the evaluation."""
    options = dict(step["model_options"])
    options["transformer_options"] = options["transformer_options"] | {PERTURBED_OPTION: True}
    calculate = module("comfy.samplers").calc_cond_batch
    [perturbed] = calculate(step["model"], [step["cond"]], step["input"], step["sigma"], options)
    return step["denoised"] + scale * (step["cond_denoised"] - perturbed)


class _Sampling:
    def __init__(self, patch: Patch, guider: Any, schedule: list[float], video_shape: Any) -> None:
        self._video_shape = video_shape
        sampler = ComfySampler(guider, schedule, video_shape[2], bool(patch.added_stg))
        transformer = transformer_of(guider.model_patcher)
        self._host = ComfyHost(transformer, sampler)
        self._sessions = {capture: self._session_of(capture) for capture in patch.captures}
        _, rows, columns = comfy_grid(transformer, video_shape)
        start = SamplerStart(rows, columns, schedule[0])
        edits = [edit for make in patch.edits for edit in make(start)]
        self._clients: list[Client] = [*self._sessions.values()]
        audited = (pair for pair in self._sessions.items() if pair[0].audit)
        self._clients += [Auditor(session, capture.audit, 0) for capture, session in audited]
        self._clients += [make(self._host) for make in patch.wrappers]
        if edits:
            self._clients.append(Steerer(self._host, edits, GivenLayout()))
        self._faults: dict[Client, str] = {}

        # The guider's options are its own copy for this call.
        options = guider.model_options
        wrappers = options.setdefault("transformer_options", {}).setdefault("wrappers", {})
        wrappers.setdefault("predict_noise", {})[_KEY] = [sampler.run_prediction]
        wrappers.setdefault("calc_cond_batch", {})[_KEY] = [sampler.run_batch]
        if self._clients:
            wrappers.setdefault("diffusion_model", {})[_KEY] = [self._host.run_forward]
        self._is_compiled = "torch.compile" in wrappers.get("apply_model", {})
        after_cfg = [(one, AddedPass.of(one)) for one in options.get(_POST_CFG, [])]
        if patch.added_stg:
            added = AddedPass("STG by Head", _core.Pass.perturbed, patch.added_stg)
            after_cfg.insert(0, (functools.partial(_add_perturbed_pass, patch.added_stg), added))
        options[_POST_CFG] = sampler.watching(after_cfg)

    def _session_of(self, capture: Capture) -> Session:
        options = capture.native_options()
        session = Session(self._host, options, GivenLayout(), "auto", None, "", quiet=False)
        if capture.map_downsample > 1:
            session.describe({"settings": {"map_downsample": capture.map_downsample}})
        return session

    def run(self, sample: Callable[[], Tensor]) -> Tensor:
        output = None
        try:
            with contextlib.ExitStack() as stack:
                for client in self._clients:
                    stack.enter_context(attending(self._host, client))
                if self._is_compiled:
                    stack.enter_context(torch.compiler.set_stance("force_eager"))
                    logging.warning("Headscope: the compiled model runs uncompiled, to be seen")
                output = sample()
            self._finish()
        finally:
            self._store(output)
        return output

    def _finish(self) -> None:
        """A short stage may lack the steps that were asked for; its video must not be lost."""
        for client in self._clients:
            try:
                client.finish()
            except Error as error:
                self._faults[client] = str(error)
                warnings.warn(str(error), stacklevel=1)

    def _store(self, output: Tensor | None) -> None:
        digest = None
        if output is not None:  # The video comes first in a packed latent.
            digest = digest_of(output.flatten(1)[:, : math.prod(self._video_shape[1:])])
        for capture, session in self._sessions.items():
            run = Run(session.recorder.run())
            if output is not None or run._native.record_count > 0:
                fault = self._faults.get(session)
                STORES.add_call(
                    SamplerCall(capture.name, run, *executing(), digest, capture.resets, fault)
                )


def patch_of(model: Any) -> Patch:
    return model.get_attachment(_KEY) or Patch()


def without_patch(model: Any) -> Any:
    clone = model.clone()
    _set_patch(clone, None)
    return clone


def check_edits(model: Any, edits: Edits) -> None:
    """Fails now, and not in the sampler, if the model or a source lacks what an edit names."""
    host = idle_host(model)
    natives = list(native_edits(edits))
    try:
        _core.Steering(natives, host.streams, host.block_lists).check_targets(host.structure())
    except Error as error:
        if len(natives) > 1:
            raise
        # ComfyUI shows which node failed, so the message need not repeat its targets.
        raise Error(str(error).removeprefix(f"{natives[0].describe()}: ")) from None


def patched(
    model: Any,
    capture: Capture | None = None,
    edits: MakeEdits | None = None,
    added_stg: float = 0,
    wrapper: MakeWrapper | None = None,
) -> Any:
    """A clone that also does this. The model and its other clones stay as they are."""
    patch = patch_of(model)
    if capture is not None:
        others = tuple(one for one in patch.captures if one.name != capture.name)
        patch = dataclasses.replace(patch, captures=(*others, capture))
    if edits is not None:
        listed = edits(None)
        check_edits(model, listed)
        scales = (edit.scale for edit in native_edits(listed))
        added_stg = added_stg or next(filter(None, scales), 0)
        patch = dataclasses.replace(patch, edits=(*patch.edits, edits))
    if wrapper is not None:
        wrapper(idle_host(model))  # Checks its options now, and not in the sampler.
        patch = dataclasses.replace(patch, wrappers=(*patch.wrappers, wrapper))
    return _carrying(model, dataclasses.replace(patch, added_stg=added_stg or patch.added_stg))


def without_captures(model: Any) -> Any:
    return _carrying(model, dataclasses.replace(patch_of(model), captures=()))


def _carrying(model: Any, patch: Patch) -> Any:
    clone = model.clone()
    _set_patch(clone, patch)
    return clone


def _set_patch(model: Any, patch: Patch | None) -> None:
    model.remove_attachments(_KEY)
    model.remove_wrappers_with_key(_OUTER_SAMPLE, _KEY)
    if patch is not None:
        model.set_attachments(_KEY, patch)
        model.add_wrapper_with_key(_OUTER_SAMPLE, _KEY, patch)


@contextlib.contextmanager
def hooking(model: Any, make: Callable[[Host], UserHook]) -> Iterator[None]:
    """Has the model carry a hook meanwhile. Clones that are made meanwhile keep it."""
    hooks: list[UserHook] = []

    def make_and_keep(host: Host) -> UserHook:
        hooks[:] = [make(host)]
        return hooks[0]

    before = model.get_attachment(_KEY)
    _set_patch(model, patch_of(patched(model, wrapper=make_and_keep)))
    [idle] = hooks
    try:
        yield
    finally:
        _set_patch(model, before)
    if hooks == [idle]:
        idle.warn("no sampler used the model inside the block, so the hook has not run")
