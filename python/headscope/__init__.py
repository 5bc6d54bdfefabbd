"""See, explain, steer and speed up the attention heads of video and image models.

`capture` records a model's run and `load` opens a saved one. `zone`, `compare`, `word_maps` and
`plot` look into runs, `steer` edits heads, and `sweep` ranks them by what an edit changes.
`attribute` estimates that for all heads at once, `track` follows points, and `Route` keeps words to
places and times. `Sparse` speeds a model up, and `audit` says what a fast attention costs.
`hook` runs your own function on any attention call, and `profile` measures plain tensors.
"""

from . import _core, guidance, plot
from ._analysis.audit import audit
from ._analysis.notes import AnalysisWarning
from ._analysis.probes import Maps, point_probe, region_probe, word_maps
from ._analysis.rankings import Ranking, candidates, compare, zone
from ._analysis.roles import roles
from ._analysis.toolkit import import_toolkit
from ._analysis.tracks import track
from ._analysis.words import word_tokens
from ._attribution import attribute
from ._backends import backends
from ._base.options import parse_targets
from ._capture.context import capture
from ._core import Error
from ._decoder.decoder import Decoder
from ._families import Compression, Family, Layout, register_family
from ._figures.figure import Figure
from ._hooks.attention_call import AttentionCall
from ._hooks.hook import hook
from ._kernels.attention import Profile, attention, attention_with_profile, profile
from ._kernels.neighborhood import (
    neighborhood_attention,
    neighborhood_attention_with_profile,
    patch_decoder,
)
from ._sparse import sparse_attention
from ._steer.context import pin_backend, steer
from ._steer.edits import STG, Freeze, Patch, Reference, Scale, Skip, Sparse, SteerWarning, Transfer
from ._steer.recipes import load_recipe, save_recipe
from ._steer.routes import Route, route_prompt
from ._store.run import CaptureWarning, Run, load, merge
from ._sweep import sweep

__version__: str = _core.VERSION
Error.__module__ = __name__  # So that a traceback shows the public name.

__all__ = [
    "STG",
    "AnalysisWarning",
    "AttentionCall",
    "CaptureWarning",
    "Compression",
    "Decoder",
    "Error",
    "Family",
    "Figure",
    "Freeze",
    "Layout",
    "Maps",
    "Patch",
    "Profile",
    "Ranking",
    "Reference",
    "Route",
    "Run",
    "Scale",
    "Skip",
    "Sparse",
    "SteerWarning",
    "Transfer",
    "attention",
    "attention_with_profile",
    "attribute",
    "audit",
    "backends",
    "candidates",
    "capture",
    "compare",
    "guidance",
    "hook",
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
    "register_family",
    "roles",
    "route_prompt",
    "save_recipe",
    "sparse_attention",
    "steer",
    "sweep",
    "track",
    "word_maps",
    "word_tokens",
    "zone",
]
