import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch


def pytest_configure():
    # Workers share the cores, and a thread that spins for a busy one wastes both.
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks the million objects that the imports made.


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def cuobjdump():
    """The first that has nvdisasm beside it: a CUDA toolkit's, NVIDIA's package's or Triton's."""
    folders = [*os.get_exec_path(), Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")]
    for pattern in ("nvidia/*/bin", "triton/backends/nvidia/bin"):
        folders += [folder for site in sys.path for folder in Path(site).glob(pattern)]
    for folder in folders:
        if shutil.which("nvdisasm", path=folder) and (
            tool := shutil.which("cuobjdump", path=folder)
        ):
            return Path(tool)
    return pytest.fail("needs cuobjdump and nvdisasm, from a CUDA toolkit or requirements-dev.txt")


@pytest.fixture
def counters():
    """Sends the cuda engine's work to the emulated GPU."""
    import emulator

    if emulator.LIBRARY is None:
        pytest.skip("the emulated GPU is not built")
    with emulator.emulated_gpu() as counted:
        yield counted


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return "cuda"


@pytest.fixture(params=["emulated", "gpu"])
def device(request):
    """Where to put tensors for the cuda engine."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    request.getfixturevalue("counters")
    return "cpu"


@pytest.fixture
def comfy_folders(tmp_path):
    """Also empties the stores."""
    from comfy_host import folder_paths
    from headscope.comfy._stores import STORES

    STORES.__init__()
    folders = {kind: tmp_path / kind for kind in ("input", "output", "temp")}
    for kind, folder in folders.items():
        folder.mkdir()
        getattr(folder_paths, f"set_{kind}_directory")(str(folder))
    return folders
