"""Tries the CUDA kernels in a child process before `auto` trusts them.

A kernel that faults takes the process's CUDA context with it, and so the user's loaded model.
Only a pass is kept on disk. A failure may come from a full or busy GPU, which its message does not
reliably tell, so every failure is tried again later.
"""

import contextlib
import functools
import hashlib
import json
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

from .. import _core

_TIME_LIMIT = 300
"""Seconds. On a chip that is newer than the build, the driver first compiles the kernels."""
_RETRY_AFTER = 300
"""Seconds for which a failure stands, so that a series of captures is not held up by each."""
_CHILD = """
import sys
sys.path[:] = sys.argv[2:]
from headscope import _core
try:
    _core.check_cuda(int(sys.argv[1]))
except _core.Error as error:
    sys.exit(str(error))
"""

survey = functools.cache(_core.GpuSurvey)


@dataclass(frozen=True)
class _Failure:
    cause: str
    time: float


_passed: set[Path] = set()
_failed: dict[Path, _Failure] = {}
"""Both by `_pass_file`, which GPUs of one model share."""


@functools.cache
def _build() -> str:
    """Two builds of one version may have different kernels."""
    return hashlib.sha256(Path(_core.__file__).read_bytes()).hexdigest()


@functools.cache
def _pass_file(device: int) -> Path:
    """It exists once this build has passed on this model of GPU, with this driver."""
    import torch

    driver = survey().driver
    with contextlib.suppress(OSError):  # Only Linux tells the driver's own version.
        driver += Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    identity = json.dumps([torch.cuda.get_device_name(device), driver, _build()])
    key = hashlib.sha256(identity.encode()).hexdigest()[:16]
    return _core.cache_folder() / f"cuda-check-{key}.passed"


def _has_passed(device: int) -> bool:
    path = _pass_file(device)
    with contextlib.suppress(OSError):
        if path not in _passed and path.exists():
            _passed.add(path)
    return path in _passed


def _run_child(device: int) -> str | None:
    """The cause of its failure."""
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
        return f"its self-check did not finish ({type(error).__name__})"
    if child.returncode == 0:
        return None
    cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
    return f"its self-check failed ({cause})"


def check_anew(device: int) -> None:
    import torch

    torch.cuda.empty_cache()  # The child needs some of the GPU's memory.
    path, cause = _pass_file(device), _run_child(device)
    with contextlib.suppress(OSError):  # Without a cache, it is checked once a process.
        if cause is None:
            _passed.add(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        else:
            _passed.discard(path)
            _failed[path] = _Failure(cause, time.monotonic())
            path.unlink(missing_ok=True)


@functools.cache
def _warn_once(warning: str) -> None:
    warnings.warn(warning, RuntimeWarning, stacklevel=1)


def fault_of(device: int) -> str | None:
    """Why the kernels must not run on a GPU, of which it warns once. The child starts only if this
    process has no verdict yet, so never after `check_ahead`."""
    if not survey().built_with:
        _warn_once(_core.WITHOUT_CUDA_ADVICE)
        return survey().fault
    fault = survey().fault
    if fault is None:
        if not _has_passed(device) and _pass_file(device) not in _failed:
            check_anew(device)
        if _has_passed(device):
            return None
        fault = _failed[_pass_file(device)].cause
    _warn_once(
        f"the slower torch engine stands in for the cuda engine, as {fault}. "
        "`python -m headscope doctor` checks it again"
    )
    return fault


def _capable_gpus() -> list[int]:
    """Those that the cuda engine is for, the current one first."""
    import torch

    if not torch.cuda.is_available() or torch.version.hip is not None:
        return []
    devices = dict.fromkeys([torch.cuda.current_device(), *range(torch.cuda.device_count())])
    return [device for device in devices if torch.cuda.get_device_capability(device)[0] >= 8]


def check_ahead() -> None:
    """Settles every GPU's verdict as a capture opens. In the middle of a forward, the child would
    stall the generation and compete with its activations for memory. An offloaded model does not
    yet show which GPU it will run on."""
    for device in _capable_gpus():
        if survey().fault is None and not _has_passed(device):
            failure = _failed.get(_pass_file(device))
            if failure is None or time.monotonic() - failure.time >= _RETRY_AFTER:
                check_anew(device)
        fault_of(device)
