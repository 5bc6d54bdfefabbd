"""The attention on each segment, averaged on the device so that its maps need not be fetched.

`SegmentRequest` in recorder.h says what the recorder takes.
"""

import dataclasses

import torch
from torch import Tensor

from .. import _core
from .._engines.queued_profile import OnDevice


def _summaries_of(masses: Tensor, shape: _core.ProfileShape) -> Tensor:
    """[segments, heads, queries] give [segments, heads, fields]. NaN marks a query left out."""
    mean = masses.nanmean(-1)
    if shape.row_count == shape.queries:
        unused = torch.zeros_like(mean)
        return torch.stack([mean, unused, unused], -1)
    is_left_out = masses[:1].isnan()
    live_first = is_left_out.to(torch.int32).argsort(dim=-1, stable=True)[..., : shape.row_count]
    sampled = masses.gather(-1, live_first.expand(len(masses), -1, -1))
    count = (~sampled.isnan()).sum(-1).to(mean.dtype)
    return torch.stack([mean, sampled.diff().square().nansum(-1), count], -1)


def with_segment_summaries(request: _core.Request, profile: OnDevice) -> OnDevice:
    """Appends them to the profile's own summaries, so that one download brings both."""
    first, end = request.segment_probes
    if first == end:
        return profile
    masses = profile.probe_maps()[first:end, :, slice(*request.segment_queries)]
    summaries = _summaries_of(masses, profile.shape)
    joined = torch.cat([profile.summaries, summaries.flatten()])
    return dataclasses.replace(profile, summaries=joined)
