"""The `headscope` command, as the package installs it. All of it is native."""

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
    sys.exit(main())
