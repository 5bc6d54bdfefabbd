"""Profile and draw the attention heads of LTX-2 and other transformers.

`capture` records a model's run and `load` opens a saved one. `zone`, `compare`, `word_maps` and
`plot` look into runs, and `profile` measures plain tensors.
"""

from . import _core, plot
from ._capture import capture
from ._choice import AnalysisWarning
from ._core import Error
from ._figure import Figure
from ._kernels import Profile, attention, attention_with_profile, profile
from ._options import parse_targets
from ._probes import Maps, point_probe, region_probe, word_maps
from ._rankings import Ranking, candidates, compare, zone
from ._run import CaptureWarning, Run, load, merge
from ._toolkit import import_toolkit
from ._words import word_tokens

__version__: str = _core.VERSION
Error.__module__ = __name__  # So that a traceback shows the public name.

__all__ = [
    "AnalysisWarning",
    "CaptureWarning",
    "Error",
    "Figure",
    "Maps",
    "Profile",
    "Ranking",
    "Run",
    "attention",
    "attention_with_profile",
    "candidates",
    "capture",
    "compare",
    "import_toolkit",
    "load",
    "merge",
    "parse_targets",
    "plot",
    "point_probe",
    "profile",
    "region_probe",
    "word_maps",
    "word_tokens",
    "zone",
]
