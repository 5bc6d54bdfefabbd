"""The self-check that `auto` waits for before it trusts the CUDA kernels, on pretended GPUs."""

import subprocess
import warnings
from types import SimpleNamespace

import pytest
import torch

import headscope as hs
from headscope import _core
from headscope._engines import cuda_check, platforms
from support import Model, headscope, tokens

PASSES = "pass"
FAILURES = {
    "crash": "import os; os.abort()",
    "killed": "import os; os.kill(os.getpid(), 9)",
    "full": "raise MemoryError",
    "in other words": "import sys; print('CUDA failed: unknown error', file=sys.stderr); exit(3)",
}


class Machine:
    """Its GPUs are names. What the self-check's child does is set by `child`."""

    def __init__(self, monkeypatch):
        self.gpus = [("A GPU", (8, 9))]
        self.survey = SimpleNamespace(fault=None, driver="13.0", built_with="13.0")
        self.events = []
        self._patch = monkeypatch.setattr
        self._run = subprocess.run
        self._patch(subprocess, "run", self._start_child)
        self._patch(cuda_check, "survey", lambda: self.survey)
        self._patch(torch.cuda, "is_available", lambda: bool(self.gpus))
        self._patch(torch.cuda, "device_count", lambda: len(self.gpus))
        self._patch(torch.cuda, "current_device", lambda: 0)
        self._patch(torch.cuda, "get_device_name", lambda device: self.gpus[device][0])
        self._patch(torch.cuda, "get_device_capability", self._capability)
        self.restart()

    def _capability(self, device):
        return self.gpus[device if isinstance(device, int) else device.index][1]

    def _start_child(self, line, **options):
        self.events.append(f"child on {line[3]}")
        return self._run(line, **options)

    def child(self, code):
        self._patch(cuda_check, "_CHILD", code)

    def restart(self):
        """Forgets all that a process knows."""
        self._patch(cuda_check, "_passed", set())
        self._patch(cuda_check, "_failed", {})
        for cached in (cuda_check._build, cuda_check._pass_file, cuda_check._warn_once):
            cached.cache_clear()

    def verdict_of_a_new_process(self):
        self.restart()
        return cuda_check.fault_of(0)

    def capture(self, **options):
        """Its forward asks for the last GPU's verdict, as an attention call there would."""

        def ask(*_):
            self.events.append("forward")
            platforms.platform_at(torch.device("cuda", len(self.gpus) - 1), checks_cuda=True)

        model = Model(1)
        model.register_forward_pre_hook(ask)
        with hs.capture(model, quiet=True, **options):
            model(tokens())


@pytest.fixture
def machine(monkeypatch):
    machine = Machine(monkeypatch)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield machine
    machine.restart()


def test_a_pass_holds_for_one_gpu_driver_and_build(machine, monkeypatch, tmp_path):
    def children_of_two_processes():
        machine.events.clear()
        assert [machine.verdict_of_a_new_process() for _ in range(2)] == [None, None]
        return len(machine.events)

    machine.child(PASSES)
    assert children_of_two_processes() == 1
    machine.survey.driver = "13.1"
    assert children_of_two_processes() == 1
    machine.gpus = [("Another GPU", (9, 0))]
    assert children_of_two_processes() == 1
    monkeypatch.setattr(_core, "__file__", str(tmp_path / "module"))
    for build in (b"one build", b"its twin!"):  # Of one version, name and size.
        (tmp_path / "module").write_bytes(build)
        assert children_of_two_processes() == 1


@pytest.mark.parametrize("failure", FAILURES)
def test_no_failure_outlasts_the_process(machine, failure):
    machine.child(FAILURES[failure])
    with pytest.warns(RuntimeWarning, match="torch engine stands in.*self-check failed"):
        assert "self-check failed" in cuda_check.fault_of(0)
    assert cuda_check.fault_of(0) is not None
    assert len(machine.events) == 1
    machine.child(PASSES)
    assert machine.verdict_of_a_new_process() is None


def test_a_later_capture_tries_a_failure_again_before_its_forward(machine, monkeypatch):
    machine.child(FAILURES["full"])
    with pytest.warns(RuntimeWarning, match="MemoryError"):
        machine.capture()
    machine.capture()
    monkeypatch.setattr(cuda_check, "_RETRY_AFTER", 0)
    machine.capture()
    machine.child(PASSES)
    machine.capture()
    assert cuda_check.fault_of(0) is None
    assert machine.events == ["child on 0", "forward", "forward", *["child on 0", "forward"] * 2]


def test_the_doctor_s_check_replaces_the_verdict(machine):
    machine.child(PASSES)
    assert cuda_check.fault_of(0) is None
    machine.child(FAILURES["crash"])
    cuda_check.check_anew(0)
    for verdict in (lambda: cuda_check.fault_of(0), machine.verdict_of_a_new_process):
        with pytest.warns(RuntimeWarning):
            assert "exit status" in verdict()


def test_each_model_of_gpu_is_checked_as_the_capture_opens(machine):
    machine.gpus = [("A GPU", (8, 9)), ("A GPU", (8, 9)), ("Too old", (7, 5)), ("New", (12, 0))]
    machine.child(PASSES)
    machine.capture()
    assert machine.events == ["child on 0", "child on 3", "forward"]


def test_a_named_engine_or_backend_starts_no_child(machine):
    model = Model(1)
    with hs.pin_backend(model, "headscope"), hs.capture(model, engine="cpu", quiet=True):
        model(tokens())
    assert machine.events == []


def test_without_a_cache_folder_it_is_checked_once_a_process(machine, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(_core, "cache_folder", lambda: tmp_path / "file" / "cache")
    machine.child(PASSES)
    assert [cuda_check.fault_of(0), cuda_check.fault_of(0)] == [None, None]
    assert len(machine.events) == 1


def test_a_build_without_cuda_says_so_once_and_only_beside_a_gpu(machine):
    machine.survey = SimpleNamespace(fault="it was built without CUDA", driver="", built_with="")
    gpus, machine.gpus = machine.gpus, []
    cuda_check.check_ahead()
    machine.gpus = gpus
    with pytest.warns(RuntimeWarning, match="without CUDA.*times slower.*install a wheel") as given:
        machine.capture()
    machine.capture()
    assert len(given) == 1
    assert machine.events == ["forward", "forward"]


def test_the_doctor_gives_that_advice_only_without_cuda():
    is_advised = _core.WITHOUT_CUDA_ADVICE in headscope("doctor").stdout
    assert is_advised == (not _core.GpuSurvey().built_with)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_driver_the_real_child_fails_and_says_why(machine):
    with pytest.warns(RuntimeWarning):
        assert "CUDA" in cuda_check.fault_of(0)
