"""What a routed phrase's attention would have been without the routes, from the same q and k."""

from collections.abc import Mapping, Sequence

from .._base.call import Array, Call
from .._core import UNROUTED_SUFFIX
from .._engines.queued_profile import OnDevice, QueuedProfile


def without_routes(slices: Sequence[Call]) -> list[Call]:
    """Nothing if they have none."""
    if not any(term.is_route for call in slices for term in call.bias):
        return []
    return [call.with_bias(term for term in call.bias if not term.is_route) for call in slices]


def _probes_of(profile: QueuedProfile) -> Mapping[str, Array]:
    """Views of its maps."""
    if not isinstance(profile, OnDevice):
        return profile.probes()
    return dict(zip(profile.shape.probe_names, profile.probe_maps(), strict=True))


def copy_unrouted(plain: QueuedProfile, routed: QueuedProfile) -> None:
    unrouted = _probes_of(plain)
    for name, values in _probes_of(routed).items():
        if name.endswith(UNROUTED_SUFFIX):
            values[...] = unrouted[name]
