"""What the nodes ask of a MODEL: its blocks and heads, before it has run."""

from typing import Any

from .. import _core
from .._base.options import index_text
from ..hosts.comfyui import ComfyHost
from ..hosts.comfyui_sampler import ComfySampler
from ..hosts.declared_blocks import refiners_in

_LTX2_BLOCKS = 48


def transformer_of(model: Any) -> Any:
    return model.get_model_object("diffusion_model")


def idle_host(model: Any) -> ComfyHost:
    no_sampler = ComfySampler(guider=None, schedule=[], latent_frames=0, adds_stg=False)
    return ComfyHost(transformer_of(model), no_sampler)


def head_counts(model: Any) -> dict[int, int]:
    """Of each block's self-attention on the video."""
    host = idle_host(model)
    [stream] = _core.parse_streams("sa", list(host.streams))
    return _core.count_heads(host.structure(), stream)


def heads_named(model: Any, targets: str) -> list[tuple[int, int]]:
    counts = head_counts(model)
    lists = idle_host(model).block_lists
    return _core.parse_targets(targets, len(counts), max(counts.values()), lists)


def has_cross_attention(model: Any) -> bool:
    family = idle_host(model).family
    return family is None or "cross" in family.attentions


def spread_over(model: Any, blocks: str) -> str:
    """A widget's default names blocks of LTX-2. These lie as deep in the model's main blocks."""
    main = sorted(head_counts(model).keys() - refiners_in(idle_host(model).block_lists))
    depths = (block / (_LTX2_BLOCKS - 1) for block in _core.indices_below(blocks, _LTX2_BLOCKS))
    return index_text("blocks", sorted({main[round(depth * (len(main) - 1))] for depth in depths}))
