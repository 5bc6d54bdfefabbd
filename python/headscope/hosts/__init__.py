"""Host adapters. Each labels one kind of model's calls, and knows nothing of metrics or edits."""

from collections.abc import Callable

from torch import nn

from .._core import Error
from .._families import is_a
from .._families.pipelines import denoisers_of
from .._hooks.dispatcher import Host
from .diffusers_ltx2 import DiffusersLtx2Host
from .experts import Experts
from .generic import GenericHost
from .ltx_core import LtxCoreHost
from .ltx_pipelines import LtxPipelineHost, model_makers

__all__ = ["host_for"]

# Models whose guidance needs an adapter of its own, which gets the whole and that part of it.
_ADAPTERS: dict[str, Callable[[nn.Module, nn.Module], Host]] = {
    "LTX2VideoTransformer3DModel": DiffusersLtx2Host,
    "LTXModel": lambda whole, _: LtxCoreHost(whole),
}


def host_for(model: object) -> Host:
    if model_makers(model):
        return LtxPipelineHost(model)
    denoisers = {"": model} if isinstance(model, nn.Module) else denoisers_of(model)
    if not denoisers:
        raise Error(
            f"cannot attach to a {type(model).__name__}; give a torch.nn.Module, a pipeline that "
            "has one as .transformer or .unet, or one of ltx_pipelines"
        )
    hosts = {name: _host_of(denoiser) for name, denoiser in denoisers.items()}
    return Experts(model, hosts) if len(hosts) > 1 else next(iter(hosts.values()))


def _host_of(whole: nn.Module) -> Host:
    adapted = [
        (adapter, part)
        for part in whole.modules()
        for name, adapter in _ADAPTERS.items()
        if is_a(part, name)
    ]
    if len(adapted) > 1:
        raise Error("the model holds several LTX-2 transformers; give one of them")
    if adapted:
        [(adapter, part)] = adapted
        return adapter(whole, part)
    return GenericHost(whole)
