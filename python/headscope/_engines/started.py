"""A profile whose numbers may still be on a device."""

from collections.abc import Callable
from dataclasses import dataclass

from .. import _core


@dataclass(frozen=True)
class Started:
    result: Callable[[], _core.Profile]
    """Waits for the device, if it must."""
    is_ready: Callable[[], bool]
    byte_size: int

    @staticmethod
    def done(profile: _core.Profile) -> "Started":
        return Started(lambda: profile, lambda: True, 0)
