"""What the build and the release do on systems that are not here, as far as Linux can show it."""

import json
import os
import shutil
import sys
import zipfile

import pytest
import yaml

from installing import add_program, attempt, make_wheel, run
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its stand-ins are for Linux")

WITH_A_GPU = "echo 'GPU 0: NVIDIA GeForce RTX 4090 (UUID: GPU-0)'"


@pytest.mark.skipif(
    not (shutil.which("apt-get") and shutil.which("clang-tidy")), reason="needs apt and clang-tidy"
)
def test_lint_refuses_what_only_macos_would(tmp_path):
    source = tmp_path / "planted.cpp"
    source.write_text(
        "#include <algorithm>\n#include <cstddef>\n#include <cstdint>\n"
        "auto least(int64_t a, std::ptrdiff_t b) { return std::min(a, b); }\n"
    )
    line = ["c++", "-std=c++20", "-c", str(source)]
    run(*line, cwd=tmp_path)
    commands = [{"directory": str(tmp_path), "arguments": line, "file": str(source)}]
    (tmp_path / "compile_commands.json").write_text(json.dumps(commands, indent=2))
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    status, printed = attempt(ROOT / "scripts/clang-tidy.sh", "planted", tmp_path, cwd=ROOT)
    assert status != 0
    assert "no matching function for call to 'min'" in printed


def test_msvc_compiles_everything_with_the_mutex_of_older_runtimes(tmp_path):
    run("cmake", "-S", ROOT, "-G", "Ninja", "-DMSVC=ON", "-DHEADSCOPE_CUDA=OFF", cwd=tmp_path)
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    assert commands
    assert all("-D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR" in one["command"] for one in commands)


@pytest.mark.parametrize(
    ("generator", "given", "expected"),
    [
        ("Visual Studio 17 2022", "", "cuda={toolkit}"),
        ("Visual Studio 17 2022", "ClangCL", "ClangCL"),
        ("Ninja", "", ""),
    ],
)
def test_visual_studio_is_pointed_at_the_cuda_toolkit(tmp_path, generator, given, expected):
    toolkit = tmp_path / "NVIDIA GPU Computing Toolkit/CUDA/v12.8"
    add_program(toolkit / "bin", "nvcc", "")
    (toolkit / "extras/visual_studio_integration/MSBuildExtensions").mkdir(parents=True)
    script = tmp_path / "project.cmake"
    script.write_text(
        f'cmake_minimum_required(VERSION 3.25)\ninclude("{ROOT}/cmake/CudaToolset.cmake")\n'
        'message("${CMAKE_GENERATOR_TOOLSET}")'
    )
    settings = [f"-DCMAKE_GENERATOR={generator}", f"-DCMAKE_GENERATOR_TOOLSET={given}"]
    printed = run("cmake", *settings, "-P", script, cwd=tmp_path, CUDA_PATH=toolkit)
    assert printed.strip() == expected.format(toolkit=toolkit)


@pytest.mark.parametrize("nvidia_smi", [WITH_A_GPU, "echo 'No devices found.'; exit 6"])
def test_a_build_without_nvcc_warns_if_there_is_a_gpu(tmp_path, nvidia_smi):
    path = add_program(tmp_path / "programs", "nvidia-smi", nvidia_smi)
    without_nvcc = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    printed = run("cmake", "-S", ROOT, "-G", "Ninja", without_nvcc, cwd=tmp_path, PATH=path)
    words = " ".join(printed.split())
    for said in ("WITHOUT its cuda engine", "GeForce RTX 4090", "Install the CUDA toolkit"):
        assert (said in words) == (nvidia_smi == WITH_A_GPU)


@pytest.mark.parametrize("on_a_terminal", [False, True])
def test_pip_does_not_hide_that_warning(tmp_path, on_a_terminal):
    """The real backend and CMake code, in a project that has nothing to compile."""
    for folder in ("cmake", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "python/headscope").mkdir(parents=True)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(empty NONE)\ninclude(cmake/UnusedGpu.cmake)"
    )
    path = add_program(tmp_path / "programs", "nvidia-smi", WITH_A_GPU)
    line = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-build-isolation", "--no-deps"]
    if on_a_terminal:
        line = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *line]
    assert run(*line, ".", cwd=tmp_path, PATH=path).count("WITHOUT its cuda engine") == 1


def test_one_failed_system_does_not_hold_back_the_release(tmp_path):
    jobs = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]
    assert jobs["wheels"]["strategy"]["fail-fast"] is False
    assert "!cancelled()" in jobs["release"]["if"]

    run("git", "init", "--quiet", cwd=tmp_path)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    run("git", "add", ".", cwd=tmp_path)
    run(ROOT / "scripts/name-repository.sh", "https://example.org/headscope", cwd=tmp_path)
    path = add_program(tmp_path / "programs", "gh", 'echo "$@"')
    line = (ROOT / "scripts/draft-release.sh", "v1", "failure")
    assert attempt(*line, cwd=tmp_path, PATH=path) == (1, "No system built a wheel.\n")

    wheel = f"wheels{os.sep}{make_wheel(tmp_path / 'wheels', {}).name}"
    printed = run(*line, cwd=tmp_path, PATH=path)
    assert printed.startswith(f"release create v1 {wheel} headscope-comfyui.zip --draft")
    assert "wheels are missing" in printed
    with zipfile.ZipFile(tmp_path / "headscope-comfyui.zip") as pack:
        assert f"headscope/{wheel}" in pack.namelist()
        project = pack.read("headscope/pyproject.toml").decode()
    assert '[project.urls]\nRepository = "https://example.org/headscope"' in project
    assert "\nlicense = { text = " in project
