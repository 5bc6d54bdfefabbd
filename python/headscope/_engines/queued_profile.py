"""A profile whose numbers may still be on a device."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from .. import _core

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class OnDevice:
    """The tensors are flat, and laid out as src/kernels/summary.h says."""

    shape: _core.ProfileShape
    summaries: "Tensor"
    maps: "Tensor"

    def probe_maps(self) -> "Tensor":
        """A view: [probes, batch * heads, queries]."""
        shape = self.shape
        heads = shape.batch * len(shape.heads)
        return self.maps[heads * (shape.keys + shape.queries) :].view(-1, heads, shape.queries)


QueuedProfile: TypeAlias = _core.Profile | OnDevice


def result_of(profile: QueuedProfile) -> _core.Profile:
    """Waits for the device, if it must."""
    if not isinstance(profile, OnDevice):
        return profile
    return profile.shape.profile(profile.summaries.cpu().numpy(), profile.maps.cpu().numpy())
