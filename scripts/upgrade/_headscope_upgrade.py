"""Removes what is left of Headscope under its former distribution name, `headscope`.

pip does not know that `headscope-attention` replaces it, and would keep both records over one set
of files, so that uninstalling either breaks the other. A wheel cannot run anything when it is
installed, so a .pth file calls this at Python's next start.
"""

import contextlib
import csv
import shutil
from pathlib import Path

# The project of the same name on PyPI has another summary, and is left alone.
_OURS = b"Summary: Profile, draw and steer the attention heads"


def _files(record: Path) -> set[Path]:
    site = record.parents[1]
    with record.open(encoding="utf-8", newline="") as lines:
        return {site / row[0] for row in csv.reader(lines) if row}


def _remove(former: Path, kept: set[Path]) -> None:
    site = former.parent
    for file in _files(former / "RECORD") - kept:
        if former in file.parents or ".." in file.parts:  # The command outside is the new one's.
            continue
        file.unlink(missing_ok=True)
        for folder in file.parents:
            if folder == site or not folder.exists() or any(folder.iterdir()):
                break
            folder.rmdir()
    shutil.rmtree(former)


def run_once() -> None:
    site = Path(__file__).parent
    current = next(site.glob("headscope_attention-*.dist-info/RECORD"), None)
    if current is None:  # It is still being installed.
        return
    # Where a file is in use or read-only, the next start tries again.
    with contextlib.suppress(OSError):
        for metadata in list(site.glob("headscope-*.dist-info/METADATA")):
            if _OURS in metadata.read_bytes():
                _remove(metadata.parent, _files(current))
        (site / "0_headscope_upgrade.pth").unlink()
