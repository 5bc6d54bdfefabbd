"""Headscope as others get it: a wheel, a git URL and a CMake package."""

import sys
import tempfile
from pathlib import Path

import pytest
import torch

import headscope as hs
from installing import NAME, PortablePython, install_as_manager_does, make_former_wheel, run
from support import ROOT

PROFILE_UNIFORM = """
import numpy as np, headscope as hs
q = np.zeros((1, 8, 1, 4))
print(hs.profile(q, q, grid=(2, 2, 2)).metrics["spatial"].item())
"""
LOAD_NODES = """
import runpy, sys
sys.path.append(sys.argv[1])
print("LTXAttentionCaptureSetup" in runpy.run_path("__init__.py")["NODE_CLASS_MAPPINGS"])
"""


@pytest.mark.packaging
def test_a_wheel_built_from_the_git_url_works_elsewhere(tmp_path):
    """`pip install git+...` is these two steps: build the wheel from a clone, then install it."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    url = f"git+{ROOT.as_uri()}"
    # pip clones into that folder, and ccache knows a source again by its path from there.
    cached = {"CCACHE_BASEDIR": tempfile.gettempdir()}
    run(scripts / "pip", "wheel", "--no-deps", "-Cbuild-dir=build", url, cwd=tmp_path, **cached)
    [wheel] = tmp_path.glob(f"{NAME}-*.whl")
    run(scripts / "pip", "install", wheel, cwd=tmp_path)

    assert run(scripts / "python", "-c", PROFILE_UNIFORM, cwd=tmp_path) == "0.5\n"
    fixture = ROOT / "tests/fixtures/format1.safetensors"
    assert "grid 2x3x4" in run(scripts / "headscope", "inspect", fixture, cwd=tmp_path)

    # The requirements of the node pack take that wheel, in a checkout that could not be built.
    run(scripts / "pip", "uninstall", "--yes", NAME, cwd=tmp_path)
    run("git", "clone", ROOT, "pack", cwd=tmp_path)
    pack = tmp_path / "pack"
    (pack / "CMakeLists.txt").unlink()
    (pack / "wheels").mkdir()
    wheel.rename(pack / "wheels" / wheel.name)
    run(scripts / "pip", "install", "-r", "requirements.txt", cwd=pack)
    assert run(scripts / "python", "-c", PROFILE_UNIFORM, cwd=tmp_path) == "0.5\n"

    check_portable_comfyui(PortablePython(tmp_path / "python_embeded"), pack)


def check_portable_comfyui(python, pack):
    """By ComfyUI-Manager's route over the former distribution, and then by hand."""
    python.run("-m", "pip", "install", make_former_wheel(pack / "wheels"))
    install_as_manager_does(python, pack)
    assert python.headscopes() == [NAME.replace("_", "-")]
    assert python.run("-c", PROFILE_UNIFORM) == "0.5\n"

    python.run("-m", "pip", "uninstall", "--yes", NAME)
    assert not list(python.site.glob("*headscope*"))
    python.run("-m", "pip", "install", pack)
    with_torch = Path(torch.__file__).parents[1]
    assert python.run("-c", LOAD_NODES, with_torch, cwd=pack) == "True\n"


def test_the_two_versions_agree():
    assert f'version = "{hs.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_cmake_configures_without_python(tmp_path):
    without_python = "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"
    run("cmake", "-S", ROOT, "-B", ".", "-G", "Ninja", without_python, cwd=tmp_path)
    assert "bin/headscope" in run("ninja", "-t", "targets", "all", cwd=tmp_path)


def test_cmake_installs_a_package_and_the_command(tmp_path):
    prefix = tmp_path / "prefix"
    run(
        "cmake", "--install", ROOT / "build", "--prefix", prefix, "--component", "cpp", cwd=tmp_path
    )
    assert run(prefix / "bin/headscope", "--version", cwd=tmp_path).startswith("headscope ")

    example = ROOT / "examples/cpp"
    run(
        "cmake",
        "-S",
        example,
        "-B",
        "user",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        cwd=tmp_path,
    )
    run("cmake", "--build", "user", cwd=tmp_path)
    assert "own frame: 0.25" in run(tmp_path / "user/profile_example", cwd=tmp_path)
