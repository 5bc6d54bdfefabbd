import shutil

import pytest
import torch
from playwright.sync_api import sync_playwright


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
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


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
