"""The entry point of the ComfyUI node pack. The nodes are in python/headscope/comfy."""

import logging
import sys
from pathlib import Path

_FOLDER = Path(__file__).resolve().parent

try:
    from headscope.comfy import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS, start
except ImportError as error:
    NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS = {}, {}
    logging.error(
        'Headscope is not installed (%s), so its nodes are missing. Run: "%s" -m pip install "%s"',
        error,
        sys.executable,
        _FOLDER,
    )
else:
    start(_FOLDER, Path(__file__).parent.parent)

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]
