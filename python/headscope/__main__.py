"""The `headscope` command. It is native, but for running PyTorch's backends for the doctor."""

import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from . import _core


def _check_backends(options: _core.BackendCases) -> list[dict[str, Any]]:
    from ._backends import doctor  # It imports PyTorch, which no other command needs.

    return doctor.check_backends(options)


def main(check_backends: Callable[..., Any] | None = None) -> int:
    # Python's own handlers would never get to run, and a closed pipe should end us quietly.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command([os.fsencode(word) for word in sys.argv[1:]], check_backends)


if __name__ == "__main__":
    has_torch = importlib.util.find_spec("torch") is not None
    sys.exit(main(_check_backends if has_torch else None))
