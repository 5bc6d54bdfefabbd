"""The torch engine's last step: from each query's columns to each head's summaries and maps.

It stays on the device. src/kernels/summary.h has the layout, and row_columns.h the meanings.
"""

import torch
from torch import Tensor

from .. import _core
from .queued_profile import OnDevice
from .transfers import upload

_ENTROPY, _SPATIAL, _TEMPORAL, _FRAME_MEAN, _DISTANCE_MEAN = 0, 2, 3, 6, 8


def _summarize(values: Tensor, weights: Tensor, live: Tensor, is_sampled: bool) -> Tensor:
    """[batch, heads, columns, rows] give [batch, heads, columns, fields]. Dead rows weigh 0."""
    values = values.where(live, 0)
    shares = weights / weights.sum(-1, keepdim=True)
    mean = (shares * values).sum(-1) / (weights.sum(-1) > 0)
    count = live.sum(-1).expand_as(mean)
    squares = torch.zeros_like(mean)
    if is_sampled:
        live_first = (~live).to(torch.int32).argsort(dim=-1, stable=True)
        influence = (shares * (values - mean[..., None])).gather(-1, live_first.expand_as(values))
        has_step = live.gather(-1, live_first)[..., 1:]
        squares = influence.diff().where(has_step, 0).square().sum(-1)
    return torch.stack([mean, squares, count.to(mean.dtype)], -1)


def _positional(values: Tensor, live: Tensor, is_sampled: bool) -> list[Tensor]:
    """Of the rows on the grid."""
    parts = [_summarize(values[:, :, _SPATIAL:_FRAME_MEAN], live.float(), live, is_sampled)]
    spatial, temporal = (values[:, :, one, None].where(live, 0) for one in (_SPATIAL, _TEMPORAL))
    for column, mass in ((_FRAME_MEAN, spatial + temporal), (_DISTANCE_MEAN, spatial)):
        means, variances = values[:, :, column, None], values[:, :, column + 1, None]
        parts.append(_summarize(means, mass, live, is_sampled))
        about_all = variances + (means - parts[-1][..., :1]).square()
        parts.append(_summarize(about_all, mass, live, is_sampled))
    return parts


def _query_maps(plan: _core.Plan, values: Tensor, has_value: Tensor) -> Tensor:
    """[the focus and each probe, batch, heads, queries]"""
    focus = (1 - values[:, :, _ENTROPY, None] * plan.per_nat).clamp(min=0)
    maps = torch.cat([focus, values[:, :, plan.first_probe_column :]], 2)
    maps = maps.where(has_value, torch.nan).movedim(2, 0)
    if plan.row_count == plan.queries:
        return maps
    queries = upload([row - plan.first_query for row in plan.rows], maps.device)
    whole = maps.new_full((*maps.shape[:3], plan.queries), torch.nan)
    whole[..., queries] = maps
    return whole


def summarize(plan: _core.Plan, values: Tensor, key_mass: Tensor) -> OnDevice:
    """`values` are [batch, heads, columns, rows], and `key_mass` [batch, heads, keys]."""
    is_sampled = plan.row_count < plan.queries
    live = ~values[:, :, _ENTROPY, None].isnan()
    parts = [_summarize(values[:, :, :_SPATIAL], live.float(), live, is_sampled)]
    if plan.layout is not None:
        on_grid = slice(*plan.rows_on_grid)
        parts += _positional(values[..., on_grid], live[..., on_grid], is_sampled)
    summaries = torch.cat(parts, 2)

    is_finite = key_mass.isfinite().all(-1)
    live_rows = summaries[:, :, _ENTROPY, -1].masked_fill_(~is_finite, torch.nan)
    key_maps = key_mass / live_rows[..., None]
    query_maps = _query_maps(plan, values, live & is_finite[..., None, None])
    return OnDevice(
        plan, summaries.flatten(), torch.cat([key_maps.flatten(), query_maps.flatten()])
    )
