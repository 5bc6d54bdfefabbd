"""Tries the CUDA kernels in a child process before `auto` trusts them.

A kernel that faults takes the process's CUDA context with it, and so the user's loaded model.
"""

import contextlib
import functools
import hashlib
import json
import subprocess
import sys
import warnings
from pathlib import Path

from .. import _core

_TIME_LIMIT = 300
"""Seconds. On a chip that is newer than the build, the driver first compiles the kernels."""
_WRONG = 3
_PASSING_STATUSES = (1, -2, -9, -15)
"""Any other Python exception, and being stopped from outside."""
_CHILD = f"""
import sys
sys.path[:] = sys.argv[2:]
from headscope import _core
try:
    _core.check_cuda(int(sys.argv[1]))
except _core.Error as error:
    print(error, file=sys.stderr)
    sys.exit({_WRONG})
"""

survey = functools.cache(_core.GpuSurvey)


def _identity(device: int) -> list[object]:
    import torch

    driver = survey().driver
    with contextlib.suppress(OSError):  # Only Linux tells the driver's own version.
        driver += Path("/proc/driver/nvidia/version").read_text().splitlines()[0]
    return [torch.cuda.get_device_name(device), driver, _core.VERSION, survey().built_with]


def _verdict_file(device: int) -> Path:
    key = hashlib.sha256(json.dumps(_identity(device)).encode()).hexdigest()[:16]
    return _core.cache_folder() / f"cuda-check-{key}.json"


def _run_child(device: int) -> tuple[str | None, bool]:
    """The fault, and whether the verdict will hold next time. A full or busy GPU gives none."""
    try:
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, str(device), *map(str, sys.path)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIME_LIMIT,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"its self-check did not finish ({type(error).__name__})", False
    if child.returncode == 0:
        return None, True
    cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
    is_passing = child.returncode in _PASSING_STATUSES or "busy" in cause or "of memory" in cause
    return f"its self-check failed ({cause})", not is_passing


def check_anew(device: int) -> str | None:
    import torch

    torch.cuda.empty_cache()  # The child needs some of the GPU's memory.
    fault, holds = _run_child(device)
    if holds:
        with contextlib.suppress(OSError):  # Without a cache, it is checked once a process.
            path = _verdict_file(device)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"fault": fault}))
    return fault


@functools.cache
def fault_of(device: int) -> str | None:
    """Why the kernels must not run on a GPU, of which it warns once."""
    fault: str | None = survey().fault
    if fault is None:
        try:
            fault = json.loads(_verdict_file(device).read_text())["fault"]
        except (OSError, ValueError, KeyError, TypeError):
            fault = check_anew(device)
    if fault is not None:
        warnings.warn(
            f"the slower torch engine stands in for the cuda engine, as {fault}. "
            "`python -m headscope doctor` checks it again",
            RuntimeWarning,
            stacklevel=1,
        )
    return fault
