"""The scales of ComfyUI's guiders, and of the passes that nodes add after CFG."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

from .. import _core
from .._base.options import fill
from .._core import Pass
from .comfyui_patches import function_of, name_of

_CORE_NODES = {
    "LTXVReferenceAudio": (Pass.no_reference, "scale", 0),
    "LTXVSpatioTemporalGuidance": (Pass.perturbed, "scale", 0),
    "LTXVModalityGuidance": (Pass.isolated, "modality_scale", 1),
    "SkipLayerGuidanceDiT": (Pass.perturbed, "scale", 0),
    "PerturbedAttentionGuidance": (Pass.perturbed, "scale", 0),
}
"""Their pass, the name of their scale, and the scale at which they do nothing."""


@dataclass(frozen=True)
class AddedPass:
    """What a post-CFG function adds: `weight` times cond less the pass that it runs.

    The weight is NaN if the function is not known to do just that.
    """

    name: str
    kind: Pass | None = None
    weight: float = math.nan

    @classmethod
    def of(cls, post_cfg: Any) -> "AddedPass":
        """Core's nodes keep their scale nowhere but in the function's closure."""
        function = function_of(post_cfg)
        node = _CORE_NODES.get(function.__qualname__.partition(".")[0])
        if node is None or not inspect.isfunction(function):
            return cls(name_of(post_cfg))
        kind, name, neutral = node
        settings = inspect.getclosurevars(function).nonlocals
        scale = math.nan if settings.get("rescaling_scale") else settings.get(name, math.nan)
        return cls(name_of(post_cfg), kind, scale - neutral)


def _own_batches(options: dict[str, Any]) -> Any:
    """What runs the passes in ComfyUI's place, unless it is known to return them as they came."""
    function = options.get("sampler_calc_cond_batch_function")
    is_known = function_of(function).__qualname__.startswith("SkipLayerGuidanceDiTSimple.")
    return None if is_known else function


def unknown_formula(guider: Any) -> str | None:
    """The name of what combines the guider's passes, if that is not by LTX-2's formula."""
    options = guider.model_options
    if hasattr(guider, "parameters"):
        return None
    if hasattr(guider, "stg_scale"):
        changes = [options.get("sigma_to_params_mapping")]
    else:
        changes = [
            _own_batches(options),
            options.get("sampler_cfg_function"),
            *options.get("sampler_pre_cfg_function", []),
        ]
        is_plain = type(guider).predict_noise.__qualname__ == "CFGGuider.predict_noise"
        if not is_plain and not hasattr(guider, "audio_cfg"):
            return name_of(guider)
    return next((name_of(change) for change in changes if change is not None), None)


def scales_of(guider: Any, modality: str) -> _core.Guider:
    """`modality` is "video" or "audio". The guider's formula must be known."""
    if not hasattr(guider, "parameters"):
        cfg = getattr(guider, f"{modality}_cfg", guider.cfg)  # Core's dual CFG has one for each.
        return fill(_core.Guider(), cfg=cfg, stg=getattr(guider, "stg_scale", 0.0))
    if (own := guider.parameters.get(modality.upper())) is None:  # Lightricks' multimodal guider.
        return _core.Guider()
    scales = {"cfg": own.cfg_scale, "stg": own.stg_scale, "modality": own.modality_scale}
    return fill(_core.Guider(), **scales, skip_step=own.skip_step)
