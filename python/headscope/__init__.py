"""Profile the attention heads of LTX-2 and other transformers.

`capture` records a model's run, `load` opens a saved one, and `profile` measures plain tensors.
"""

from . import _core
from ._capture import capture
from ._core import Error
from ._kernels import Profile, attention, attention_with_profile, profile
from ._options import parse_targets
from ._run import CaptureWarning, Run, load

__version__: str = _core.VERSION
Error.__module__ = __name__  # So that a traceback shows the public name.

__all__ = [
    "CaptureWarning",
    "Error",
    "Profile",
    "Run",
    "attention",
    "attention_with_profile",
    "capture",
    "load",
    "parse_targets",
    "profile",
]
