"""What the ComfyUI host asks of a GPU: few waits, and no memory that it cannot do without."""

import math
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

import comfy_others as others
import headscope as hs
from comfy_host import flat, make_model, run_node, sample

pytestmark = pytest.mark.usefixtures("comfy_folders")
PACKAGE = Path(hs.__file__).parent
HOST_FILES = {
    *PACKAGE.glob("hosts/comfyui*.py"),
    *PACKAGE.glob("comfy/_patch.py"),
    *(PACKAGE / name for name in ("hosts/ltx2.py", "_hooks/dispatcher.py", "_steer/steerer.py")),
}
WAITS = {"item", "tolist", "equal", "cpu", "nonzero", "__bool__", "__int__", "__float__"}


class OnOperationsOfTheHost(torch.overrides.TorchFunctionMode):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def __torch_function__(self, func, types, args=(), kwargs=None):
        frame = sys._getframe(1)
        while frame.f_code.co_name == "__torch_function__":
            frame = frame.f_back
        if Path(frame.f_code.co_filename) in HOST_FILES:
            self.action(func.__name__, args)
        return func(*args, **kwargs or {})


def test_a_forward_waits_for_its_sigma_and_two_predictions_and_never_in_a_block():
    patched = others.nag(others.sage(make_model()))
    patched = run_node("LTXQKVMultiplier", model=patched, targets="all", vo_mult=0.5)
    patched, _ = run_node("HeadscopeCapture", model=patched, passes="all", keep_qkv="1:2")
    waits = Counter()

    def count(name, args):
        by_list = name == "__getitem__" and "[" in str(args[1])
        waits[name] += name in WAITS or by_list

    with OnOperationsOfTheHost(count):
        sample(patched)
    assert +waits == {"tolist": 1, "__float__": 3, "cpu": 2 * 3}


def test_no_memory_for_the_predictions_costs_only_the_diagnosis():
    def refuse(name, args):
        if name in ("float", "mul", "sub"):
            raise torch.OutOfMemoryError("CUDA out of memory")

    model = make_model()
    with OnOperationsOfTheHost(refuse):
        latent = sample(run_node("HeadscopeCapture", model=model)[0])
    assert torch.equal(flat(latent), flat(sample(model)))
    diagnosis = hs.guidance.diagnose(run_node("HeadscopeCollect", latent=latent)[0].run())
    assert math.isnan(diagnosis.rows[1]["video_difference"])
    assert diagnosis.findings == ["Memory ran out, so some differences and terms are unknown."]
