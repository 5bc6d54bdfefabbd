"""Profile, draw and steer the attention heads of LTX-2 and other transformers.

`capture` records a model's run and `load` opens a saved one. `zone`, `compare`, `word_maps` and
`plot` look into runs, `steer` edits heads, and `sweep` ranks them by what an edit changes.
`profile` measures plain tensors.
"""

from . import _core, guidance, plot
from ._backends import backends
from ._capture import capture
from ._choice import AnalysisWarning
from ._core import Error
from ._decoder import Decoder
from ._edits import (
    STG,
    Freeze,
    Reference,
    Scale,
    Skip,
    SteerWarning,
    Transfer,
    load_recipe,
    save_recipe,
)
from ._figure import Figure
from ._kernels import Profile, attention, attention_with_profile, profile
from ._neighborhood import (
    neighborhood_attention,
    neighborhood_attention_with_profile,
    patch_decoder,
)
from ._options import parse_targets
from ._probes import Maps, point_probe, region_probe, word_maps
from ._rankings import Ranking, candidates, compare, zone
from ._roles import roles
from ._run import CaptureWarning, Run, load, merge
from ._steer import pin_backend, steer
from ._sweep import sweep
from ._toolkit import import_toolkit
from ._words import word_tokens

__version__: str = _core.VERSION
Error.__module__ = __name__  # So that a traceback shows the public name.

__all__ = [
    "STG",
    "AnalysisWarning",
    "CaptureWarning",
    "Decoder",
    "Error",
    "Figure",
    "Freeze",
    "Maps",
    "Profile",
    "Ranking",
    "Reference",
    "Run",
    "Scale",
    "Skip",
    "SteerWarning",
    "Transfer",
    "attention",
    "attention_with_profile",
    "backends",
    "candidates",
    "capture",
    "compare",
    "guidance",
    "import_toolkit",
    "load",
    "load_recipe",
    "merge",
    "neighborhood_attention",
    "neighborhood_attention_with_profile",
    "parse_targets",
    "patch_decoder",
    "pin_backend",
    "plot",
    "point_probe",
    "profile",
    "region_probe",
    "roles",
    "save_recipe",
    "steer",
    "sweep",
    "word_maps",
    "word_tokens",
    "zone",
]
