"""Helpers for the tests of installing: a Python like ComfyUI portable's, and small wheels."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pip
import pytest

from headscope import __version__
from support import ROOT

NAME = "headscope_attention"


def attempt(*line, cwd, **variables):
    """Runs a command, and gives its status and all that it printed."""
    unset = ("PYTHONPATH", "HEADSCOPE_WHEEL")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment["PIP_COMPILE"] = "0"
    done = subprocess.run(
        line,
        cwd=cwd,
        env=environment | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # Away from the terminal, if there is one.
    )
    return done.returncode, done.stdout


def run(*line, cwd, **variables):
    status, printed = attempt(*line, cwd=cwd, **variables)
    assert status == 0, printed
    return printed


class PortablePython:
    """It has pip, no headers, and a ._pth file, so it ignores PYTHONPATH."""

    def __init__(self, folder):
        if sys.platform != "linux" or sys.version_info < (3, 11):
            pytest.skip("makes its portable Python on Linux, from 3.11 on")
        folder.mkdir()
        self.executable = Path(shutil.copy(Path(sys.executable).resolve(), folder / "python"))
        library = Path(sysconfig.get_path("stdlib"))
        self.paths = folder / "python._pth"
        self.paths.write_text(f"{library}\n{library / 'lib-dynload'}\nimport site\n")
        asked = self.run("-c", "import site; print(site.getsitepackages()[0])")
        self.site = Path(asked.strip())
        assert self.site.is_relative_to(folder)
        shutil.copytree(Path(pip.__file__).parent, self.site / "pip")

    def attempt(self, *words, cwd=None, **variables):
        """With nothing on the PATH, and so with no compiler."""
        home = self.executable.parent
        return attempt(self.executable, "-s", *words, cwd=cwd or home, PATH=home, **variables)

    def run(self, *words, **options):
        status, printed = self.attempt(*words, **options)
        assert status == 0, printed
        return printed

    def headscopes(self):
        listed = self.run("-m", "pip", "freeze").splitlines()
        return [line.split()[0].split("=")[0] for line in listed if line.startswith("headscope")]


def copy_pack(folder):
    """What installing reads of the node pack, short of compiling it."""
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    for name in ("__init__.py", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, folder)
    return folder


def install_as_manager_does(python, pack):
    """ComfyUI-Manager gives pip each line of requirements.txt alone, in the pack's folder."""
    for line in (pack / "requirements.txt").read_text().splitlines():
        if requirement := line.split("#")[0].strip():
            python.run("-m", "pip", "install", requirement, cwd=pack)


def make_wheel(folder, files, name=NAME, version=__version__, tag="py3-none-any", summary=""):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: {summary}\n"
    files = files | {
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": "[console_scripts]\nheadscope = headscope:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    wheel = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel


def make_former_wheel(folder):
    """Laid out as commit 5e8a975's, with a module that has gone since."""
    files = {"headscope/__init__.py": "age = 'old'", "headscope/gone/__init__.py": ""}
    summary = (
        "Profile, draw and steer the attention heads of LTX-2 and other transformers, "
        "exactly and cheaply"
    )
    return make_wheel(folder, files, name="headscope", summary=summary)


def add_program(folder, name, script):
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / name
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"
