"""What the nodes put on a model's clone, and how it acts for the length of one sampler call."""

import contextlib
import dataclasses
import functools
import logging
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._audience import Member, attending
from .._backends.pin import Pin
from .._core import Error
from .._edits import Edit, native_edits
from .._options import fill
from .._run import Run
from .._session import Session
from .._steerer import Steerer
from ..hosts.comfyui import ComfyHost
from ..hosts.comfyui_sampler import PERTURBED_OPTION, ComfySampler
from ._comfyui import executing, module, reporting, temporary_folder
from ._stores import STORES, SamplerCall, digest_of, memory_budget

_KEY = "headscope"
_OUTER_SAMPLE = "outer_sample"


@dataclass(frozen=True, eq=False)
class Capture:
    name: str
    options: Mapping[str, Any]
    """The fields of the core's CaptureOptions."""
    resets: bool = True
    map_downsample: int = 1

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
MakePin = Callable[[], Pin]


@dataclass(frozen=True)
class Patch:
    """It never changes, so clones can share it."""

    captures: tuple[Capture, ...] = ()
    edits: tuple[MakeEdits, ...] = ()
    added_stg: float = 0
    pins: tuple[MakePin, ...] = ()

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
        sampler = ComfySampler(guider, schedule, patch.added_stg)
        self._host = ComfyHost(guider.model_patcher.get_model_object("diffusion_model"), sampler)
        self._sessions = {capture: self._session_of(capture) for capture in patch.captures}
        rows, columns = video_shape[-2:]
        start = SamplerStart(rows, columns, schedule[0])
        edits = list(native_edits([make(start) for make in patch.edits]))
        self._members: list[Session | Steerer | Pin] = [*self._sessions.values()]
        self._members += [make() for make in patch.pins]
        if edits:
            self._members.append(Steerer(self._host, edits, None))
        self._faults: dict[Member, str] = {}

        # The guider's options are its own copy for this call.
        options = guider.model_options
        wrappers = options.setdefault("transformer_options", {}).setdefault("wrappers", {})
        wrappers.setdefault("predict_noise", {})[_KEY] = [sampler.run_prediction]
        if self._members:
            wrappers.setdefault("diffusion_model", {})[_KEY] = [self._host.run_forward]
        self._is_compiled = "torch.compile" in wrappers.get("apply_model", {})
        if patch.added_stg:
            added = functools.partial(_add_perturbed_pass, patch.added_stg)
            options["sampler_post_cfg_function"] = [
                added,
                *options.get("sampler_post_cfg_function", []),
            ]

    def _session_of(self, capture: Capture) -> Session:
        session = Session(self._host, capture.native_options(), None, "auto", None, "", quiet=False)
        if capture.map_downsample > 1:
            session.describe({"settings": {"map_downsample": capture.map_downsample}})
        return session

    def run(self, sample: Callable[[], Tensor]) -> Tensor:
        output = None
        try:
            with contextlib.ExitStack() as stack:
                for member in self._members:
                    stack.enter_context(attending(self._host, member))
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
        for member in self._members:
            try:
                member.finish()
            except Error as error:
                self._faults[member] = str(error)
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
    clone.remove_attachments(_KEY)
    clone.remove_wrappers_with_key(_OUTER_SAMPLE, _KEY)
    return clone


def patched(
    model: Any,
    capture: Capture | None = None,
    edits: MakeEdits | None = None,
    added_stg: float = 0,
    pin: MakePin | None = None,
) -> Any:
    """A clone that also does this. The model and its other clones stay as they are."""
    patch = patch_of(model)
    if capture is not None:
        others = tuple(one for one in patch.captures if one.name != capture.name)
        patch = dataclasses.replace(patch, captures=(*others, capture))
    if edits is not None:
        patch = dataclasses.replace(patch, edits=(*patch.edits, edits))
    if pin is not None:
        patch = dataclasses.replace(patch, pins=(*patch.pins, pin))
    return _carrying(model, dataclasses.replace(patch, added_stg=added_stg or patch.added_stg))


def without_captures(model: Any) -> Any:
    return _carrying(model, dataclasses.replace(patch_of(model), captures=()))


def _carrying(model: Any, patch: Patch) -> Any:
    clone = without_patch(model)
    clone.set_attachments(_KEY, patch)
    clone.add_wrapper_with_key(_OUTER_SAMPLE, _KEY, patch)
    return clone


def model_size(model: Any) -> tuple[int, int]:
    """Its blocks, and the heads of each."""
    transformer = model.get_model_object("diffusion_model")
    ComfyHost.check_model(transformer)
    return len(transformer.transformer_blocks), transformer.transformer_blocks[0].attn1.heads
