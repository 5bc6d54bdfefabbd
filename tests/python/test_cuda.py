"""The cuda engine's way through Python: on a GPU if there is one, and on the emulated one."""

import contextlib
import ctypes
import subprocess
from importlib.metadata import files
from types import SimpleNamespace

import pytest
import torch

import headscope as hs
import tiny_ltx2
from headscope import _backends, _core, _engines, _pending
from headscope._engines import cuda, cuda_check, transfers
from support import ROOT, assert_close
from test_engines import CASES, OUTPUT_TOLERANCE, assert_same_profile, make_problem

SOME_CASES = [
    case
    for case in CASES
    if case["name"]
    in ("heads_first", "every_other", "bool_mask_bk", "sampled_slice", "probes", "head_subset")
]


@pytest.fixture(params=["emulated", "gpu"])
def device(request, monkeypatch):
    if request.param == "gpu":
        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
        return "cuda"
    library = next(ROOT.glob("build/tests/gpu/*headscope_emulated_gpu.*"), None)
    if library is None:
        pytest.skip("the emulated GPU is not built")
    launcher = ctypes.cast(ctypes.CDLL(str(library)).headscope_launch_kernels, ctypes.c_void_p)
    monkeypatch.setattr(
        cuda, "_launching_on", lambda _: contextlib.nullcontext((0, 0, launcher.value))
    )
    for module in (_engines, _backends):
        monkeypatch.setattr(module, "platform_of", on_an_h100)
    return "cpu"


def on_an_h100(call, checks_cuda=False, imports=False):
    return _core.Platform("cuda", 90, {"torch"}, None)


@pytest.mark.parametrize("case", SOME_CASES, ids=lambda case: case["name"])
def test_cases_through_python(case, device):
    tensors, options = make_problem(case | {"dim": 64, "dtype": "bfloat16"})
    moved = {name: tensor.to(device) for name, tensor in tensors.items()}
    output, result = hs.attention_with_profile(**moved, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_engines, "platform_of", _engines.platforms.platform_of)
        expected_output, expected = hs.attention_with_profile(
            **tensors, **options, engine="reference"
        )
    assert result.engine == "cuda"
    assert_close(output.cpu(), expected_output, OUTPUT_TOLERANCE[output.dtype])
    assert_same_profile(result, expected)


def test_heads_side_by_side_and_unaligned(device):
    q, k, v = torch.randn(3, 1, 20, 129, dtype=torch.float16, device=device)[..., 1:]
    expected = hs.attention(q, k, v, num_heads=2, backend="torch")
    assert_close(hs.attention(q, k, v, num_heads=2, backend="cuda").cpu(), expected.cpu(), 2**-10)


def test_what_it_does_not_cover_goes_to_torch_with_the_reason(device):
    q = torch.randn(1, 9, 2, 64, device=device)
    assert hs.profile(q, q).engine == "torch ('cuda' takes float16 or bfloat16, not float32)"
    with pytest.raises(hs.Error, match="not float32"):
        hs.profile(q, q, engine="cuda")


class Attention(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)


def test_a_pinned_capture_is_one_pass_on_the_gpu(device):
    model = torch.nn.Sequential(Attention(), Attention())
    x = torch.randn(1, 2, 30, 64, dtype=torch.bfloat16, device=device)
    with hs.pin_backend(model, "headscope"), hs.capture(model, keep_qk="1:1", quiet=True) as run:
        model(x)
    assert run.info["engines"] == ["cuda, in one pass with the attention"]
    q = x.transpose(1, 2)
    assert_close(run.key_map(0, 1), hs.profile(q, q, engine="torch").key_map[0, 1], 1e-6)


@pytest.fixture
def slow_device(monkeypatch):
    """No copy is ever ready before it is waited for."""
    events = []
    start, wait = _engines.start_profile, transfers.Download.wait
    monkeypatch.setattr(transfers.Download, "is_ready", lambda _: False)
    monkeypatch.setattr(
        transfers.Download, "wait", lambda self: events.append("wait") or wait(self)
    )
    monkeypatch.setattr(_engines, "start_profile", lambda *a: events.append("start") or start(*a))
    return events


def test_a_capture_waits_once_a_forward_and_records_the_same(slow_device):
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())
    runs = []
    for engine in ("cpu", "torch"):
        slow_device.clear()
        with hs.capture(pipeline, engine=engine, keep_qkv="1:0", quiet=True) as run:
            tiny_ltx2.generate(pipeline, (2, 3, 4), 2)
        runs.append(run)
    calls = 6 * len(pipeline.transformer.transformer_blocks)
    assert slow_device[: calls + 1] == ["start"] * calls + ["wait"]
    for early, late in zip(runs[0].metrics(), runs[1].metrics(), strict=True):
        assert late == pytest.approx(early, abs=1e-4, nan_ok=True)
    assert_close(runs[1].attention_map(1, 0, step=1), runs[0].attention_map(1, 0, step=1), 0)


def test_pending_profiles_are_bounded_and_survive_an_exception(slow_device, monkeypatch):
    model = torch.nn.Sequential(Attention(), Attention(), Attention(), torch.nn.Linear(1, 1))
    x = torch.randn(1, 1, 30, 8)
    monkeypatch.setattr(_pending, "_MAX_BYTES", 400)  # One profile has 360.
    with pytest.raises(RuntimeError), hs.capture(model, engine="torch", quiet=True) as run:
        model(x)
    assert slow_device == ["start", "start", "wait", "start", "wait", "wait"]
    assert [row["block"] for row in run.metrics()] == [0, 1, 2]


@pytest.fixture
def child(monkeypatch):
    """Sets what the self-check's child process does, and counts its runs."""
    state = SimpleNamespace(runs=0, driver="13.0")
    run = subprocess.run

    def counted(*arguments, **options):
        state.runs += 1
        return run(*arguments, **options)

    def verdict(code=None):
        if code is not None:
            monkeypatch.setattr(cuda_check, "_CHILD", code)
        cuda_check.fault_of.cache_clear()
        return cuda_check.fault_of(0)

    monkeypatch.setattr(subprocess, "run", counted)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A GPU")
    monkeypatch.setattr(
        cuda_check,
        "survey",
        lambda: SimpleNamespace(fault=None, driver=state.driver, built_with=""),
    )
    state.verdict = verdict
    yield state
    cuda_check.fault_of.cache_clear()


def test_a_verdict_is_cached_by_driver(child):
    assert [child.verdict("pass"), child.verdict("pass"), child.runs] == [None, None, 1]
    child.driver = "13.1"
    assert [child.verdict("pass"), child.runs] == [None, 2]


def test_a_crash_in_the_child_is_a_warning_here(child):
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="torch engine stands in.*self-check failed"):
            assert "exit status" in child.verdict("import os; os.abort()")
    assert child.runs == 1


@pytest.mark.parametrize("code", ["raise MemoryError", "import os; os.kill(os.getpid(), 9)"])
def test_a_full_gpu_or_a_killed_child_is_no_verdict(child, code):
    with pytest.warns(RuntimeWarning, match="self-check failed"):
        child.verdict(code)
    assert child.verdict("pass") is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_driver_the_real_child_fails_and_says_why(child):
    with pytest.warns(RuntimeWarning):
        assert "CUDA" in child.verdict()


def test_the_compiled_kernels_use_tensor_cores_and_do_not_spill():
    if not _core.GpuSurvey().built_with:
        pytest.skip("built without CUDA")
    [compiled] = ROOT.glob("build/**/launch.cu.o")
    tool = next(one for one in files("nvidia-cuda-cuobjdump") if one.name == "cuobjdump").locate()
    checked = subprocess.run(
        [ROOT / "scripts/check-kernels.sh", compiled, tool], capture_output=True
    )
    assert checked.returncode == 0, checked
