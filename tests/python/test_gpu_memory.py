"""A device that runs out of memory, at each allocation in turn, never ends a generation that it
could have run without the capture."""

import contextlib
import itertools
import sys
import warnings
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right
from torch.utils._python_dispatch import TorchDispatchMode

import headscope as hs
from headscope import _engines
from headscope._base.call import Call
from headscope._capture import pending as _pending
from headscope.hosts.generic import GenericHost
from support import Calls, assert_close
from test_gpu_capture import GRID, Attention, blocks, latents, record

FAILURES = [
    torch.OutOfMemoryError("Allocation on device 0 would exceed allowed memory"),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("MPS backend out of memory (MPS allocated: 17.03 GB)"),
    hs.Error("the cuda engine cannot start: out of memory"),
]


@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: str(failure)[:20])
def test_each_way_of_saying_it_is_known(monkeypatch, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr(_engines, "start_profile", fail)
    with pytest.warns(hs.CaptureWarning, match="out of memory, so the run lacks self block 0-1"):
        record(blocks(2), "cpu", steps=1)


def test_other_errors_are_not_hidden(monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(_engines, "start_profile", fail)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        record(blocks(2), "cpu", steps=1)


class Allocations(TorchDispatchMode):
    """Fails each operation that allocates and for whose number `fails` is true."""

    def __init__(self, fails):
        super().__init__()
        self._fails = fails
        self.count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        returns_new = any(one.alias_info is None for one in func._schema.returns)
        if returns_new and str((kwargs or {}).get("device")) != "meta":
            self.count += 1
            if self._fails(self.count):
                raise FAILURES[0]
        return func(*args, **(kwargs or {}))


def is_the_capture_s():
    """Whether Headscope is allocating for itself, and not computing the model's result."""
    frame = sys._getframe()
    while not frame.f_globals["__name__"].startswith("headscope"):
        if frame.f_code.co_name == "forward" or (frame := frame.f_back) is None:
            return False
    for_the_model = ("headscope._steer.apply", "headscope._backends.third_party")
    runs_the_model = frame.f_code.co_name in ("__torch_function__", "attend")
    return not runs_the_model and frame.f_globals["__name__"] not in for_the_model


@pytest.mark.parametrize("engine", ["cuda", "torch"])
@pytest.mark.parametrize("recovers", [False, True])
def test_any_allocation_of_the_capture_may_fail(counters, engine, recovers):
    model = torch.nn.Sequential(Attention(), Attention(cuts=(10, 14)))
    x = latents("cpu")
    expected = model(x)
    options = {"engine": engine, "grid": GRID, "keep_qkv": "1:0", "heads": 0, "quiet": True}
    with hs.capture(model, **options) as whole, Allocations(lambda _: False) as counted:
        model(x)
    losses = 0
    for first in range(1, counted.count + 1, 1 if engine == "cuda" else 13):

        def fails(number, first=first):
            return (number == first if recovers else number >= first) and is_the_capture_s()

        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            with hs.capture(model, **options) as run, Allocations(fails):
                output = model(x)
        assert torch.equal(output, expected)
        assert all("ran out of memory" in str(one.message) for one in warned)
        rows = run.metrics() if run._native.record_count else []
        assert bool(warned) == (len(rows) < 2)
        for row in rows:
            assert_close(run.key_map(row["block"], 0), whole.key_map(row["block"], 0), 0)
        losses += bool(warned)
    assert losses > 0


def test_a_call_that_there_is_no_room_to_describe_runs_unseen():
    x = torch.randn(1, 1, 8, 4)
    bias = causal_lower_right(8, 8)
    model = Calls(lambda x: F.scaled_dot_product_attention(x, x, x, bias))
    expected = model(x)
    with hs.capture(model, quiet=True):
        model(x)
        with (
            mock.patch.object(type(bias), "_materialize", side_effect=FAILURES[0]),
            pytest.warns(hs.CaptureWarning, match="out of memory for a call's mask|missed self"),
        ):
            assert torch.equal(model(x), expected)


def test_autocast_makes_no_second_copies_under_a_capture():
    x = torch.randn(1, 1, 8, 4)
    model = Calls(lambda x: F.scaled_dot_product_attention(x, x, x))

    def count(context, given):
        with context, torch.autocast("cpu"), Allocations(lambda _: False) as allocations:
            model(given)
        return allocations.count

    contexts = contextlib.nullcontext, lambda: hs.capture(model, quiet=True)
    counts = [count(make(), x) - count(make(), x.bfloat16()) for make in contexts]
    assert counts[0] == counts[1]


@pytest.mark.parametrize("setting", ["sdpa", "hook", "edited", "pinned"])
def test_the_model_gets_the_memory_that_the_capture_holds(counters, monkeypatch, setting):
    """Each operation of the model in turn fails for as long as means are held."""
    model, x = blocks(2), latents("cpu")
    beside = {
        "edited": lambda: hs.steer(model, hs.Scale("1:1", qk=2, vo=0.5)),
        "pinned": lambda: hs.pin_backend(model, "sdpa"),
    }.get(setting, contextlib.nullcontext)
    expected, whole = model(x), record(model, "cpu", steps=2)
    holders = []
    init = _pending.Pending.__init__
    monkeypatch.setattr(
        _pending.Pending, "__init__", lambda self, *a: holders.append(self) or init(self, *a)
    )
    if setting == "hook":
        model = found_by_hook(model, monkeypatch)
    for first in itertools.count(1):
        failures = []

        def fails(number, first=first, failures=failures):
            if number >= first and holders[-1]._means and not is_the_capture_s():
                failures.append(number)
                return True
            return False

        with beside(), hs.capture(model, quiet=True) as run:
            model(latents("cpu", 0, batch=2))
            second = latents("cpu", 1, batch=2)
            with Allocations(fails):
                model(second)
        if not failures:
            break
        assert_close(run.key_map(1, 1), whole.key_map(1, 1), 1e-7)
    assert first > 6
    assert torch.equal(model(x), expected)


def found_by_hook(model, monkeypatch):
    """Makes the model's host one that is handed its calls, as ComfyUI's and ltx_core's are."""
    monkeypatch.setattr(GenericHost, "watches_sdpa", False)
    attention = torch.nn.functional.scaled_dot_product_attention

    def attend(call):
        return attention(*(x.transpose(1, 2) for x in (call.q, call.k, call.v))).transpose(1, 2)

    def forward(self, x):
        heads = x.unflatten(2, (2, -1))
        call = Call(heads, heads, heads)
        hosts = GenericHost._attached
        return x + (hosts[0].intercept(call, attend) if hosts else attend(call)).flatten(2).roll(
            1, 1
        )

    monkeypatch.setattr(Attention, "forward", forward)
    return model
