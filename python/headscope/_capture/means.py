"""The running means of a capture's maps, kept on the device that makes them.

For LTX-2 at 14,080 tokens they are 440 MB, too much to fetch at every step.
"""

import dataclasses

import torch
from torch import Tensor

from .. import _core
from .._base import memory
from .._engines.queued_profile import OnDevice
from .._engines.transfers import fetch

_BYTES_BETWEEN_CHECKS = 32_000_000
"""Asking the driver for its free memory can take a millisecond."""


@dataclasses.dataclass
class _Mean:
    request: _core.Request
    shape: _core.ProfileShape
    maps: Tensor
    steps: int = 1


class DeviceMeans:
    """They never take more of a device's memory than they leave free."""

    def __init__(self, recorder: _core.Recorder) -> None:
        self._recorder = recorder
        self._means: dict[tuple[bytes, torch.device], _Mean] = {}
        self._bytes = 0
        self._bytes_at_check = 0
        self.takes_more = True

    def __bool__(self) -> bool:
        return bool(self._means)

    def add(self, request: _core.Request, profile: OnDevice) -> bool:
        """Returns whether it took the maps."""
        key = request.series, profile.maps.device
        if (mean := self._means.get(key)) is not None:
            with torch.inference_mode():  # In case the mean was made in that mode.
                mean.maps.lerp_(profile.maps, 1 / (mean.steps + 1))
            mean.steps += 1
            return True
        if not self.takes_more:
            return False
        self._means[key] = _Mean(request, profile.shape, profile.maps)
        self._bytes += profile.maps.nbytes
        if self._bytes > self._bytes_at_check + _BYTES_BETWEEN_CHECKS:
            self._bytes_at_check = self._bytes
            self.takes_more = not self.crowds_device()
        return True

    def crowds_device(self) -> bool:
        devices = {device for _, device in self._means}
        return any(memory.spare_bytes(device) < self._bytes for device in devices)

    def deliver(self) -> None:
        """Moves them into the run, which must have their records."""
        self._bytes = self._bytes_at_check = 0
        for key in list(self._means):
            mean = self._means.pop(key)
            with memory.surviving_out_of_memory(self._note_loss):
                profile = mean.shape.profile(None, fetch(mean.maps).numpy())
                self._recorder.add_means(mean.request, profile, mean.steps)

    def _note_loss(self) -> None:
        self._recorder.warn("the profiler ran out of memory, so the run lacks some maps")
