"""The tensor functions as users call them: kinds of input, errors, memory and Ctrl-C."""

import sys

import numpy as np
import pytest
import torch

import headscope as hs
from support import assert_close, run_python

Q = np.random.default_rng(0).standard_normal((1, 12, 2, 8), dtype=np.float32)
FLAT = Q.reshape(1, 12, 16)


def test_flat_and_split_heads_agree():
    output = hs.attention(FLAT, FLAT, FLAT, num_heads=2)
    assert isinstance(output, np.ndarray)
    np.testing.assert_array_equal(output, hs.attention(Q, Q, Q).reshape(FLAT.shape))


def test_torch_input_may_require_grad():
    q = torch.tensor(Q, requires_grad=True)
    heads_first = q.transpose(1, 2)
    expected = torch.nn.functional.scaled_dot_product_attention(*[heads_first] * 3)
    assert_close(hs.attention(q, q, q), expected.transpose(1, 2))


@pytest.mark.parametrize("engine", ["cpu", "torch"])
@pytest.mark.parametrize(
    "view",
    [Q[:, ::-1], np.broadcast_to(Q[:, :1], Q.shape), np.asfortranarray(Q), Q.astype(">f4")],
    ids=["reversed", "broadcast", "fortran", "big-endian"],
)
def test_numpy_views_equal_their_copies(view, engine):
    copy = np.ascontiguousarray(view, dtype=np.float32)
    assert_close(hs.profile(view, Q, engine=engine).query_map, hs.profile(copy, Q).query_map)


def test_probes_take_numbers_or_text():
    found = hs.profile(
        Q, Q, probes={"list": [3, 4], "text": "3-4", "array": np.arange(3, 5)}
    ).probes
    np.testing.assert_array_equal(found["list"], found["text"])
    np.testing.assert_array_equal(found["list"], found["array"])


def test_metrics_that_do_not_apply_are_nan():
    result = hs.profile(Q, Q)
    assert np.isnan(result.metrics["spatial"]).all()
    assert result.errors is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"q": FLAT, "k": FLAT}, "give num_heads"),
        ({"q": FLAT, "k": FLAT, "num_heads": 3}, "16 wide"),
        ({"num_heads": 12}, "2 heads"),
        ({"q": Q[0, 0]}, r"\[2, 8\]"),
        ({"q": Q[:, :0]}, "empty"),
        ({"k": Q[..., :4]}, "must agree"),
        ({"q": Q.tolist()}, "is a list"),
        ({"q": Q.astype(np.int64)}, "dtype int64"),
        ({"q": torch.zeros(Q.shape, dtype=torch.complex64)}, "complex64"),
        ({"q": np.zeros((1, 2, 1, 300)), "k": np.zeros((1, 2, 1, 300))}, "limit of 256"),
        ({"mask": np.ones(12, dtype=np.int64)}, "mask has dtype int64"),
        ({"mask": np.ones((5, 12), dtype=bool)}, "does not broadcast"),
        ({"grid": (2, 2, 2)}, "8 tokens, but the attention has 12"),
        ({"grid": (3, 4)}, "an image has 1 frame"),
        ({"grid": (1, 3, 4.0)}, "whole number"),
        ({"extra": (1, 0)}, "give grid"),
        ({"heads": "2"}, "choose from 0-1"),
        ({"heads": [0.5]}, "whole numbers"),
        ({"sample": 0}, "at least 1"),
        ({"sample": "many"}, "sample='many'"),
        ({"seed": -1}, "seed=-1"),
        ({"scale": float("nan")}, "finite"),
        ({"query_offset": 1}, "do not lie within"),
        ({"probes": {"cat": [12]}}, "probe 'cat': key 12 is out of range"),
        ({"probes": {"cat": np.ones(5, dtype=bool)}}, "flatnonzero"),
        ({"q": torch.zeros(Q.shape).to_sparse()}, "sparse"),
        ({"engine": "gpu"}, "choose from auto"),
        ({"threads": -1}, "thread count"),
    ],
)
def test_bad_input_names_its_cause(arguments, words):
    with pytest.raises(hs.Error, match=words) as caught:
        hs.profile(**{"q": Q, "k": Q} | arguments)
    assert isinstance(caught.value, ValueError)
    assert "\n" not in str(caught.value)


def test_parse_targets():
    assert hs.parse_targets("2:1,0 | 0,1", num_blocks=3, num_heads=2) == [(0, 1), (2, 0), (2, 1)]
    with pytest.raises(hs.Error, match="0-47"):
        hs.parse_targets("48,0")


def test_works_without_torch():
    script = """
import sys
sys.modules["torch"] = None
import numpy as np, headscope as hs
q = np.zeros((1, 4, 1, 2))
print(hs.profile(q, q).metrics["entropy_norm"].round(4).item())
try:
    hs.capture(object()).__enter__()
except hs.Error as error:
    print(error)
"""
    assert run_python(script).startswith("1.0\ncapture needs PyTorch")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_the_kernel():
    # Left alone, this would compute for many minutes.
    script = """
import os, signal, threading
import numpy as np, headscope as hs
q = np.broadcast_to(np.ones(64, np.float32), (1, 200_000, 50, 64))
signal.alarm(60)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    hs.profile(q, q)
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_python(script) == "stopped\n"


PEAK_MEMORY = """
import re, sys
import torch, headscope as hs

def status(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024

class Attention(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

def capture(frames):
    model = Attention()
    with hs.capture(model, grid=(frames, 20, 25), keep_qk="0:0", engine=sys.argv[2], threads=2):
        model(torch.randn(1, 2, frames * 500, 32))

capture(1)
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
capture(int(sys.argv[1]))
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("engine", ["cpu", "torch"])
def test_memory_is_linear_in_tokens(engine):
    small, large = (int(run_python(PEAK_MEMORY, frames, engine)) for frames in (16, 32))
    one_map = 16_000**2 * 4
    assert large < 2.5 * small
    assert large < one_map / (20 if engine == "cpu" else 2)
