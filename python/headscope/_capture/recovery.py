"""Leaves a capture that has spilled on disk if an exception would otherwise lose it."""

import atexit
import sys
import weakref
from pathlib import Path

from .. import _core
from .._core import Error

_alive: "weakref.WeakSet[Recovery]" = weakref.WeakSet()


def tell(message: str) -> None:
    """Not a warning, which a filter could hide, or raise in place of the user's exception."""
    print(f"headscope: {message}", file=sys.stderr, flush=True)


def refuse_recovery_file(path: Path) -> None:
    """A run that was saved there would be deleted with the capture's other files."""
    if path.name.startswith("capture-") and path.with_suffix(".spill").exists():
        raise Error(f"'{path}' is a capture's recovery file; save the run under another name")


class Recovery:
    """The recovery files of one capture. It lives as long as the run."""

    def __init__(self, recorder: _core.Recorder) -> None:
        self._recorder = recorder
        self._is_recording = True
        self._records_saved = 0
        self._is_kept = False
        _alive.add(self)

    def _is_at_risk(self) -> bool:
        is_saved = self._recorder.run().record_count == self._records_saved
        return self._recorder.is_recoverable() and not is_saved and not self._is_kept

    def keep(self) -> None:
        if not self._is_at_risk():
            return
        self._is_kept = True  # First, in case of a second Ctrl-C.
        if not self._is_recording:
            tell("writing a capture that was not saved to its spill folder")
        try:
            self._recorder.keep_recovery_files()
        except (Error, MemoryError) as error:
            tell(f"the capture's last steps could not be kept for recovery: {error}")
        if (path := self._recorder.recovery_file()) is not None:
            tell(
                f"the capture that was not saved is kept in {path}; open it with hs.load, save it "
                f"elsewhere, and delete {path.stem}.* there"
            )

    def end_capture(self) -> None:
        self._is_recording = False
        if not self._is_kept:
            self._recorder.close()

    def note_save(self) -> None:
        self._records_saved = self._recorder.run().record_count
        if not self._is_recording:
            self.discard()

    def discard(self) -> None:
        self._records_saved = self._recorder.run().record_count
        self._recorder.close()


@atexit.register
def _keep_after_uncaught_exception() -> None:
    # At a prompt or in a notebook, the last exception may be long past.
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        for recovery in list(_alive):
            recovery.keep()
