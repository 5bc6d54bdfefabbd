"""The `headscope` command. All of it is native, but for the doctor of PyTorch's backends."""

import importlib.util
import os
import signal
import sys

from . import _core


def main() -> int:
    # Python's own handlers would never get to run, and a closed pipe should end us quietly.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    if sys.argv[1:2] == ["doctor"] and importlib.util.find_spec("torch") is not None:
        from ._backends import doctor

        sys.exit(doctor.main(sys.argv[2:]))
    sys.exit(main())
