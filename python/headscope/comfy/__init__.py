"""The ComfyUI nodes. They need PyTorch to be imported, and ComfyUI only to run."""

import logging
import re
import sys
from pathlib import Path

from .. import __version__
from . import (  # noqa: F401
    attribution,
    backend,
    capture,
    compare,
    files,
    inversion,
    probes,
    routing,
    speed,
    steer,
    sweep,
    viewers,
)
from ._nodes import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS
from ._ordering import link_stores_of_each_queue

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS", "start"]

_TOOLKIT_FOLDER = re.compile(r"ltx.attention.(toolkit|profiler)(?!.*\.disabled$)", re.IGNORECASE)


def start(checkout: Path, custom_nodes: Path) -> None:
    _check_installation(checkout, custom_nodes)
    link_stores_of_each_queue()


def _check_installation(checkout: Path, custom_nodes: Path) -> None:
    """Says if the checkout is newer than the package, or if the toolkit is installed too."""
    if f'version = "{__version__}"' not in (checkout / "pyproject.toml").read_text(
        encoding="utf-8"
    ):
        logging.warning(
            'Headscope %s is installed, and its folder has another. Run: "%s" -m pip install "%s"',
            __version__,
            sys.executable,
            checkout,
        )
    loaded = getattr(sys.modules.get("nodes"), "NODE_CLASS_MAPPINGS", {})
    ours = NODE_CLASS_MAPPINGS["LTXAttentionCaptureSetup"]
    has_folder = any(_TOOLKIT_FOLDER.search(path.name) for path in custom_nodes.iterdir())
    if has_folder or loaded.get(ours.__name__, ours) is not ours:
        logging.warning(
            "Headscope: ComfyUI-LTX-Attention-Toolkit is installed too. Both have nodes of the "
            "same names, and the pack that loads last wins; remove or disable one."
        )
