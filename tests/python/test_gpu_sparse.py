"""Both engines of sparse attention against float64, and the trial that guards a device's."""

import sys
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import headscope as hs
from clustered import COUNT, clustered, errors_of, exact
from headscope import _core
from headscope._base.call import Call
from headscope._sparse import flex, trial
from support import assert_close, run_python

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


@pytest.fixture(params=["cpu", "torch", "gpu"])
def sparse(request):
    """`sparse_attention` on one engine, with its output on the CPU."""
    device = request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"

    def run(q, k, v, mask=None, **options):
        q, k, v, mask = (None if one is None else one.to(device) for one in (q, k, v, mask))
        engine = "cpu" if request.param == "cpu" else "torch"
        output, report = hs.sparse_attention(q, k, v, mask=mask, engine=engine, **options)
        return output.cpu(), report

    return run


def assert_in_budget(output, report, expected, budget=0.1):
    """The worst head may be 40% over, as the budget is checked by sampling."""
    errors = errors_of(output, expected).numpy()
    assert (errors < 1.4 * budget).all()
    assert (report.density < 0.8).all()
    np.testing.assert_allclose(report.error, errors, rtol=0.3, atol=0.01)
    assert not report.reasons


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_keeps_to_the_budget_and_knows_its_error(sparse, dtype):
    tensors = [one.to(dtype) for one in clustered(batch=2, key_heads=1)]
    output, report = sparse(*tensors)
    assert output.dtype == dtype
    assert_in_budget(output, report, exact(*tensors))


def test_a_smaller_budget_costs_more_and_errs_less(sparse):
    tensors = clustered()
    (loose, cheap), (tight, dear) = (sparse(*tensors, budget=one) for one in (0.2, 0.02))
    assert_in_budget(tight, dear, exact(*tensors), 0.02)
    assert (cheap.density < dear.density).all()
    assert not torch.equal(loose, tight)


@pytest.mark.parametrize("kind", ["bool", "bias"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_masked_key_has_no_effect(sparse, kind, dtype):
    q, k, v = (one.to(dtype) for one in clustered(keys=2600))
    is_kept = torch.arange(2600) % 7 > 0
    bias = torch.randn(2600).masked_fill(~is_kept, torch.finfo().min)
    mask = (is_kept if kind == "bool" else bias)[None, None, None]
    v[:, ~is_kept] = 1000
    assert_in_budget(*sparse(q, k, v, mask), exact(q, k, v, mask))


def test_a_mask_of_only_the_lowest_value_attends_evenly_as_in_dense_attention(sparse):
    q, k, v = clustered(batch=2)
    mask = torch.zeros(2, 1, 1, COUNT)
    mask[1] = torch.finfo().min
    output, _ = sparse(q, k, v, mask)
    assert (errors_of(output, exact(q, k, v, mask)) < 0.14).all()


def test_extra_tokens_are_exact_in_a_slice_too(sparse):
    q, k, v = clustered(2300, 2300)
    v[:, :40] += 5  # No summary could stand in for these.
    expected = exact(q, k, v)
    output, report = sparse(q, k, v, extra=(40, 30))
    assert_in_budget(output, report, expected)
    for ends in (slice(40), slice(-30, None)):
        assert_close(output[:, ends], expected[:, ends])
    output, _ = sparse(q[:, 1000:], k, v, extra=(40, 30), query_offset=1000)
    assert_close(output[:, -30:], expected[:, -30:])
    assert (output[:, :40] - expected[:, 1000:1040]).abs().max() > 1e-4


def with_needle(length):
    """Eight queries find one key, whose large value is much of the head's output."""
    q, k, v = clustered(4096, 4096, heads=1)
    needle = F.normalize(torch.randn(16), dim=0) * length
    q[0, torch.randperm(4096)[:8], 0] = k[0, 7, 0] = needle
    v[0, 7] *= 10
    return q, k, v


def test_a_few_long_tokens_do_not_escape_the_budget(sparse):
    tensors = with_needle(12)
    assert_in_budget(*sparse(*tensors), exact(*tensors))
    q, k, v = torch.randn(3, 1, 4096, 1, 16)
    q[:, ::100] = 6 * k[:, ::100]
    output, _ = sparse(q, k, v + 0.5, budget=0.05)
    assert errors_of(output, exact(q, k, v + 0.5)) < 1.4 * 0.05


def test_a_head_that_misses_its_budget_twice_runs_dense():
    q, k, v = (one.bfloat16() for one in clustered(heads=1))
    output, report = hs.sparse_attention(q, k, v, budget=1e-3)  # Less than the output's rounding.
    assert report.reasons == {(0, 0): "two tries missed the budget"}
    assert torch.equal(output, hs.attention(q, k, v))


def test_where_nothing_can_be_left_out_it_is_exact_and_says_so(sparse):
    q, k, v = torch.randn(3, 1, COUNT, 1, 16)
    output, report = sparse(q, k, v, budget=0.02)
    assert_close(output, exact(q, k, v))
    assert report.reasons == {(0, 0): "the budget lets too little be left out"}
    assert (report.density, report.error) == (1, 0)


@pytest.mark.parametrize(
    ("count", "options", "words"),
    [
        (500, {}, "too small"),
        (COUNT, {"budget": 0}, "budget is 0"),
        (COUNT, {"causal": True}, "mask"),
    ],
)
def test_a_call_that_cannot_gain_is_dense_and_says_why(sparse, count, options, words):
    q, k, v = clustered(count, count, heads=1)
    output, report = sparse(q, k, v, **options)
    causal = torch.ones(count, count, dtype=torch.bool).tril() if options.get("causal") else None
    assert_close(output, exact(q, k, v, causal))
    assert words in report.reasons[0, 0]


def test_padding_that_is_masked_on_both_sides_is_a_key_mask():
    q, k, v = clustered(2300, 2300, heads=1)
    is_real = torch.arange(2300) < COUNT
    mask = is_real & is_real[:, None]
    output, report = hs.sparse_attention(q, k, v, mask=mask)
    assert_in_budget(output, report, exact(q, k, v, mask))
    assert not output[:, COUNT:].any()
    mask[5, 7] = False
    output, report = hs.sparse_attention(q, k, v, mask=mask)
    assert_close(output, exact(q, k, v, mask))
    assert "mask differs" in report.reasons[0, 0]


@pytest.mark.parametrize("tensor", range(3))
@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e30])
def test_a_head_with_wild_values_is_dense_and_spares_the_others(tensor, value):
    tensors = clustered()
    clean, _ = hs.sparse_attention(*tensors)
    tensors[tensor][0, 9, 1, 3] = value
    output, report = hs.sparse_attention(*tensors)
    assert list(report.reasons) == [(0, 1)]
    assert torch.equal(output[:, :, 0], clean[:, :, 0])
    assert_close(output[:, :, 1], hs.attention(*tensors, backend="cpu")[:, :, 1])


def test_equal_tokens_need_no_exact_key():
    q, k, v = (np.ones((1, COUNT, 6), np.float64) for _ in range(3))
    output, report = hs.sparse_attention(q, k, v, num_heads=2)
    assert_close(output, v)
    assert (report.density == 0).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": 10}, "give 0.1"),
        ({"budget": float("nan")}, "not a share"),
        ({"extra": (5, 5)}, "more than the 8 keys"),
        ({"extra": 3}, "before and after"),
        ({"engine": "cuda"}, "choose from auto, cpu, torch"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(hs.Error, match=words):
        hs.sparse_attention(*clustered(8, 8), **options)


def failing(call, options):
    raise RuntimeError("Cannot find a working triton installation\nand more")


@pytest.mark.parametrize(
    ("kernel", "dense_seconds", "words"),
    [
        (None, 1.0, None),
        (None, 0.0, "no faster"),
        (failing, 1.0, "Cannot find a working triton installation)"),
        (lambda call, _: trial.SparseResult.dense(call.v, ""), 1.0, "was off by"),
    ],
)
def test_a_device_runs_it_only_if_it_proves_right_and_faster(
    kernel, dense_seconds, words, monkeypatch
):
    call = Call(*clustered(heads=1))
    expected = exact(call.q, call.k, call.v).float()
    clock = iter([0, 0.5, 0, dense_seconds])
    monkeypatch.setattr(trial, "time", type(time)("time"))
    trial.time.perf_counter = lambda: next(clock)
    monkeypatch.setattr(trial, "_verdicts", {})
    monkeypatch.setattr(flex, "on_device", kernel or flex.on_device)
    for _ in range(2):  # The second time there is no trial, or the clock would run out.
        result = trial.if_it_gains(call, _core.SparseOptions(), lambda: expected)
        assert (result.output is expected) == (words is not None)
        assert words in result.reasons[0, 0] if words else not result.reasons


PEAK_MEMORY = """
import re, numpy as np, headscope as hs

def status(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024

for count in (8_000, 80_000):
    places = np.linspace(0, 50, count, dtype=np.float32)[None, :, None, None]
    q = 2 * np.sin(places * np.linspace(0.1, 1, 64, dtype=np.float32))
    open("/proc/self/clear_refs", "w").write("5")
    before = status("VmRSS")
    # A second thread takes its buffers only if it gets a task.
    assert not hs.sparse_attention(q, q, q, threads=1)[1].reasons
    print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_linear_in_tokens():
    small, large = map(int, run_python(PEAK_MEMORY).split())
    assert large < 12 * small
