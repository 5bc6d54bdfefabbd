"""Finds the wheel that the user has put in wheels/ or named, or says how to get one."""

import os
import platform
import re
import sys
import zipfile
from pathlib import Path

try:
    from packaging import tags, utils, version
except ImportError:  # A Python with a ._pth file sees its own packages, and not the build's.
    from pip._vendor.packaging import tags, utils, version

NAME = "headscope-attention"
FOLDER = Path("wheels")


def _setting(key: str) -> str | None:
    """Of pyproject.toml. Python 3.10 has no parser for it."""
    project = Path("pyproject.toml").read_text(encoding="utf-8")
    found = re.search(rf'^{key} = "([^"]+)"', project, re.MULTILINE)
    return found and found[1]


def _objection(wheel: Path) -> str | None:
    try:
        name, its_version, _, its_tags = utils.parse_wheel_filename(wheel.name)
    except ValueError:
        return "is not named as a wheel must be"
    if name != NAME:
        return f"is of an older Headscope or another project, not of {NAME}"
    if its_version < version.Version(own := _setting("version") or "0"):
        return f"is of an older Headscope than this folder's, {own}"
    if its_tags.isdisjoint(tags.sys_tags()):
        return "is for another Python or system"
    if not zipfile.is_zipfile(wheel):
        return "is damaged"
    return None


def given_wheel() -> Path | None:
    named = os.environ.get("HEADSCOPE_WHEEL")
    if named == "none":
        return None
    if named:
        wheel = Path(named)
        objection = _objection(wheel) if wheel.is_file() else "is no file; give a full path"
        if objection:
            raise SystemExit(f"HEADSCOPE_WHEEL is '{named}', which {objection}")
        return wheel
    usable = [wheel for wheel in FOLDER.glob("*.whl") if not _objection(wheel)]
    return max(usable, key=lambda wheel: utils.parse_wheel_filename(wheel.name)[1], default=None)


def _released_wheel() -> str:
    minor = sys.version_info.minor
    python = "cp312-abi3" if minor >= 12 else f"cp3{minor}-cp3{minor}"
    system = {"win32": "win", "darwin": "macosx*"}.get(sys.platform, "manylinux*")
    return f"{NAME.replace('-', '_')}-*-{python}-{system}_{platform.machine().lower()}.whl"


def _releases() -> str:
    repository = _setting("Repository")
    return f"{repository}/releases" if repository else "Headscope's latest release"


def advice(missing_tool: str) -> str:
    """Three lines, for when there is no usable wheel and nothing to build one with."""
    found = sorted(FOLDER.glob("*.whl"))
    wheels = f"{found[0].name} {_objection(found[0])}" if found else "there is no wheel"
    return (
        f"Headscope cannot be installed: {wheels}, and {missing_tool}.\n"
        f"Download {_released_wheel()} from {_releases()}.\n"
        f"Put it in the folder {FOLDER.resolve()} and install again."
    )
