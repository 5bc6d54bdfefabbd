"""Joins what hooks, edits and audits have recorded of an attention's slices of queries."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._base.call import Call
from .._base.error_column import BROKEN, ERROR, ERROR_WEIGHT


def _stacked(slices: Sequence[Call], name: str) -> Tensor:
    return torch.stack([torch.as_tensor(call.columns[name]).float().cpu() for call in slices])


def _joined(slices: Sequence[Call], name: str) -> Tensor:
    values = _stacked(slices, name)
    if len(slices) == 1:
        return values[0]
    queries = values.new_tensor([call.q.shape[1] for call in slices])[:, None, None]
    if name != ERROR or any(ERROR_WEIGHT not in call.columns for call in slices):
        return (values * (queries / queries.sum())).sum(0)
    weights = (queries * _stacked(slices, ERROR_WEIGHT)).clamp(min=torch.finfo().tiny)
    joined = (values.square() * (weights / weights.sum(0))).sum(0).sqrt()
    return joined.masked_fill((values == BROKEN).any(0), BROKEN)


def joined_columns(slices: Sequence[Call]) -> dict[str, Tensor]:
    """Each is a mean over the queries of the slices that have it; the error is the whole call's."""
    names = dict.fromkeys(name for call in slices for name in call.columns)
    return {
        name: _joined([call for call in slices if name in call.columns], name)
        for name in names
        if name != ERROR_WEIGHT
    }
