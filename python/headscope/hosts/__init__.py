"""Host adapters. Each turns one kind of model's calls into sites, and knows nothing of metrics."""

from torch import nn

from .. import _core
from .._core import Error
from .base import Host, Outline, Site
from .diffusers_ltx2 import DiffusersLtx2Host, is_ltx2_transformer
from .generic import GenericHost

__all__ = ["Host", "Outline", "Site", "host_for"]


def _denoiser_of(model: object) -> nn.Module:
    for candidate in (model, getattr(model, "transformer", None), getattr(model, "unet", None)):
        if isinstance(candidate, nn.Module):
            return candidate
    raise Error(
        f"cannot capture a {type(model).__name__}; give a torch.nn.Module, "
        "or a pipeline that has one as .transformer or .unet"
    )


def host_for(model: object, layout: _core.TokenLayout | None) -> Host:
    module = _denoiser_of(model)
    transformers = [part for part in module.modules() if is_ltx2_transformer(part)]
    if not transformers:
        return GenericHost(module, layout)
    if len(transformers) > 1:
        raise Error("the model holds several LTX-2 transformers; capture one of them")
    return DiffusersLtx2Host(module, transformers[0], layout)
