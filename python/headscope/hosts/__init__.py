"""Host adapters. Each turns one kind of model's calls into sites, and knows nothing of metrics."""

from torch import nn

from .._core import Error
from .base import Attend, Host, Outline, Place, Site
from .diffusers_ltx2 import DiffusersLtx2Host
from .generic import GenericHost
from .hooked import is_a
from .ltx_core import LtxCoreHost
from .ltx_pipelines import LtxPipelineHost, model_makers

__all__ = ["Attend", "Host", "Outline", "Place", "Site", "host_for"]


def _denoiser_of(model: object) -> nn.Module:
    for candidate in (model, getattr(model, "transformer", None), getattr(model, "unet", None)):
        if isinstance(candidate, nn.Module):
            return candidate
    raise Error(
        f"cannot attach to a {type(model).__name__}; give a torch.nn.Module, a pipeline that has "
        "one as .transformer or .unet, or one of ltx_pipelines"
    )


def host_for(model: object) -> Host:
    if model_makers(model):
        return LtxPipelineHost(model)
    module = _denoiser_of(model)
    transformers = [
        part for part in module.modules() if is_a(part, "LTX2VideoTransformer3DModel", "LTXModel")
    ]
    if not transformers:
        return GenericHost(module)
    if len(transformers) > 1:
        raise Error("the model holds several LTX-2 transformers; give one of them")
    if is_a(transformers[0], "LTXModel"):
        return LtxCoreHost(module)
    return DiffusersLtx2Host(module, transformers[0])
