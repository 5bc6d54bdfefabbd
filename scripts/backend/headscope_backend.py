"""The build backend: scikit-build-core, unless the user has a wheel, which needs no compiler."""

import os
import shutil
from pathlib import Path
from typing import Any

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def _given_wheel() -> Path | None:
    if named := os.environ.get("HEADSCOPE_WHEEL"):
        if not Path(named).is_file():
            raise SystemExit(f"HEADSCOPE_WHEEL is '{named}', which is no file; give a full path")
        return Path(named)
    wheels = {
        path: parse_wheel_filename(path.name) for path in Path().glob("wheels/headscope-*.whl")
    }
    fitting = [path for path, (*_, tags) in wheels.items() if not tags.isdisjoint(sys_tags())]
    if wheels and not fitting:
        raise SystemExit(f"no wheel in wheels/ fits this Python, which takes {next(sys_tags())}")
    return max(fitting, key=lambda path: wheels[path][1], default=None)


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [] if _given_wheel() else build.get_requires_for_build_wheel(config_settings)


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    if wheel := _given_wheel():
        return Path(shutil.copy(wheel, wheel_directory)).name
    return build.build_wheel(wheel_directory, config_settings, metadata_directory)
