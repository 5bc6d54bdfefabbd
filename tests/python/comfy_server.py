"""A real ComfyUI server on loopback, with this pack and a tiny model."""

import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from support import ROOT

_PATIENCE = 600
_MODEL_FILES = (
    "checkpoints/ltx-2.3-22b-dev-fp8.safetensors",
    "text_encoders/gemma_3_12B_it_fp4_mixed.safetensors",
    "diffusion_models/wan2.2_t2v_high_noise_14B_fp8_scaled.safetensors",
    "diffusion_models/wan2.2_t2v_low_noise_14B_fp8_scaled.safetensors",
    "text_encoders/umt5_xxl_fp8_e4m3fn_scaled.safetensors",
    "vae/wan_2.1_vae.safetensors",
)


class Server:
    def __init__(self, folder, port):
        self.folder = folder
        self.url = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path, **query):
        with self._opener.open(f"{self.url}/{path}?{urllib.parse.urlencode(query)}") as answer:
            return answer.read()

    def queue(self, prompt):
        """Waits for it, and gives each output node's results."""
        request = {"prompt": prompt, "client_id": "tests"}  # Only a client gets cached results.
        try:
            answer = self._opener.open(f"{self.url}/prompt", json.dumps(request).encode())
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None
        with answer:
            queued = json.load(answer)
        assert not queued["node_errors"]
        path = f"history/{queued['prompt_id']}"
        [result] = _wait_for(lambda: json.loads(self.get(path))).values()
        assert result["status"]["status_str"] == "success", result["status"]["messages"][-1]
        return result["outputs"]

    def is_up(self):
        with contextlib.suppress(OSError):
            return self.get("system_stats")

    def log(self):
        return (self.folder / "log.txt").read_text()


def _wait_for(ask):
    deadline = time.monotonic() + _PATIENCE
    while not (answer := ask()):
        assert time.monotonic() < deadline, "the server does not answer"
        time.sleep(0.2)
    return answer


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(comfyui, folder):
    (folder / "custom_nodes").mkdir()
    (folder / "custom_nodes/headscope").symlink_to(ROOT)
    (folder / "custom_nodes/tiny.py").symlink_to(ROOT / "tests/python/comfy_tiny.py")
    for name in _MODEL_FILES:  # Empty, so that the front end finds nothing missing.
        (folder / "models" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "models" / name).touch()
    port = _free_port()
    line = [sys.executable, Path(comfyui) / "main.py", "--base-directory", folder]
    line += ["--listen", "127.0.0.1", "--port", str(port), "--database-url", "sqlite:///:memory:"]
    line += ["--cpu", "--use-pytorch-cross-attention", "--disable-api-nodes"]
    server = Server(folder, port)
    with (
        (folder / "log.txt").open("w") as log,
        subprocess.Popen(line, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            _wait_for(lambda: server.is_up() or process.poll() is not None)
            assert process.poll() is None, server.log()
            yield server
        finally:
            process.kill()


def open_front_end(browser, server, **options):
    page = browser.new_page(**options)
    page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
    page.goto(server.url)
    page.wait_for_function("!!window.app?.extensionManager?.workflow.activeWorkflow")
    return page
