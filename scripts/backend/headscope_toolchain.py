"""Says whether this Python can compile Headscope, before CMake fails at length."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

_VISUAL_CPP = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"


def _answers(*command: str | Path) -> bool:
    try:
        return bool(subprocess.run(command, capture_output=True, check=True).stdout)
    except (OSError, subprocess.CalledProcessError):
        return False


def _has_compiler(config_settings: dict[str, Any] | None) -> bool:
    # A compiler that is named to CMake is CMake's to judge.
    if re.search(r"CMAKE_(CXX_COMPILER|TOOLCHAIN_FILE)\b", f"{config_settings} {os.environ}"):
        return True
    if os.name == "nt":
        installer = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio")
        query = (installer / "Installer/vswhere.exe", "-products", "*", "-requires", _VISUAL_CPP)
        on_path = any(map(shutil.which, ("cl", "clang++", "g++")))
        return "CXX" in os.environ or on_path or _answers(*query, "-nologo")
    # Being on the PATH is not enough: macOS has a `c++` that only offers to install one.
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]
    return any(_answers(*shlex.split(name), "--version") for name in names)


def missing_tool(config_settings: dict[str, Any] | None) -> str | None:
    if not _has_compiler(config_settings):
        return "there is no C++ compiler to build one"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "this Python lacks the headers to build one"
    if not importlib.util.find_spec("scikit_build_core"):
        return "this Python cannot import scikit-build-core to build one"
    return None
