"""The build backend: scikit-build-core, unless the user has a wheel, which needs no compiler.

Nothing that `build-system.requires` lists is imported until it is needed. A Python with a `._pth`
file, as in ComfyUI portable, ignores PYTHONPATH, and so never sees what pip installs for a build.
"""

import contextlib
import importlib
import os
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from headscope_prebuilt import advice, given_wheel
from headscope_toolchain import missing_tool

Settings = dict[str, Any] | None


def _scikit_build() -> ModuleType:
    return importlib.import_module("scikit_build_core.build")


def _compiling(config_settings: Settings) -> ModuleType:
    if missing := missing_tool(config_settings):
        raise SystemExit(advice(missing))
    return _scikit_build()


def _show(notice: str) -> None:
    """pip hides a build's output, and only recent versions pass on a backend's warnings."""
    pips_errors = Path(f"/proc/{os.getppid()}/fd/2")
    terminal = "CONOUT$" if os.name == "nt" else "/dev/tty"
    try:
        shown = os.open(pips_errors if pips_errors.is_fifo() else terminal, os.O_WRONLY)
    except OSError:
        warnings.warn(notice, stacklevel=1)
        return
    os.write(shown, f"\nWARNING: {notice}\n".encode())
    os.close(shown)


@contextlib.contextmanager
def _showing_cmake_notice() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        notice = Path(folder) / "notice.txt"
        os.environ["HEADSCOPE_BUILD_NOTICE"] = str(notice)
        yield
        if notice.exists():
            _show(notice.read_text(encoding="utf-8"))


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    if given_wheel():
        return []
    return _compiling(config_settings).get_requires_for_build_wheel(config_settings)


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    if wheel := given_wheel():
        with zipfile.ZipFile(wheel) as archive:
            members = [name for name in archive.namelist() if ".dist-info/" in name]
            archive.extractall(metadata_directory, members)
        return members[0].split("/")[0]
    builder = _compiling(config_settings)
    return builder.prepare_metadata_for_build_wheel(metadata_directory, config_settings)


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    if wheel := given_wheel():
        return Path(shutil.copy(wheel, wheel_directory)).name
    builder = _compiling(config_settings)
    with _showing_cmake_notice():
        return builder.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with _showing_cmake_notice():
        return _scikit_build().build_editable(wheel_directory, config_settings, metadata_directory)


def __getattr__(hook: str) -> Any:
    if hook.endswith(("_sdist", "_editable")):
        return getattr(_scikit_build(), hook)
    raise AttributeError(hook)
