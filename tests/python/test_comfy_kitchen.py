"""The backend `comfy_kitchen` with the real package, whose PyTorch kernel runs on a CPU."""

import dataclasses
import importlib
import itertools
import sys
from types import SimpleNamespace

import pytest
import torch

import headscope as hs
from headscope import _core
from headscope._backends import doctor
from headscope._engines import platforms
from support import assert_close, run_python
from test_neighborhood import SHAPES

kitchen = pytest.importorskip("comfy_kitchen")


def reference(q, k, v, **options):
    wide = (x.double() for x in (q, k, v))
    return hs.neighborhood_attention(*wide, backend="reference", **options)


@pytest.mark.parametrize("scale", [None, 1, -0.3])
@pytest.mark.parametrize(("grid", "kernel", "size"), [*SHAPES, ((2, 7, 9), (3, 7, 7), 128)])
def test_it_matches_the_reference(grid, kernel, size, scale):
    q, k, v = torch.randn(3, 2, 2, *grid, 2 * size)[..., ::2].movedim(2, -2)
    output = hs.neighborhood_attention(q, k, v, kernel=kernel, scale=scale, backend="comfy_kitchen")
    assert_close(output, reference(q, k, v, kernel=kernel, scale=scale))


def test_its_kernel_gets_a_shrunken_window_and_aligned_tensors(monkeypatch):
    """The CUDA kernel reads out of bounds or faults with any others."""
    eager = importlib.import_module("comfy_kitchen.backends.eager")
    na3d, calls = eager.na3d, []
    monkeypatch.setattr(eager, "na3d", lambda **given: calls.append(given) or na3d(**given))
    q, k, v = torch.randn(1 + 3 * 512, requires_grad=True)[1:].view(3, 1, 2, 4, 4, 1, 16)
    with torch.enable_grad():
        output = hs.neighborhood_attention(q, k, v, kernel=(3, 7, 3), backend="comfy_kitchen")
    [given] = calls
    assert given["kernel_size"] == [2, 4, 3]
    assert [given[name].data_ptr() % 16 for name in "qkv"] == [0, 0, 0]
    assert not output.requires_grad


def test_what_a_gpu_is_given_is_what_the_package_s_cuda_kernel_takes():
    cuda = importlib.import_module("comfy_kitchen.backends.cuda")
    constraints = dataclasses.replace(cuda._build_constraints()["na3d"], default_devices={"meta"})
    validate = importlib.import_module("comfy_kitchen.constraints").validate_function_call
    shapes = [(1, 3, 7, 7, 2, size) for size in (7, 16, 24, 48, 64, 80, 128)]
    shapes += [(1, 257, 255, 3, 1, 16), (1, 256, 256, 3, 1, 16), (256, 3, 3, 3, 256, 16)]
    dtypes = (torch.float16, torch.bfloat16, torch.float32)
    ours, theirs = set(), set()
    for case in itertools.product(shapes, dtypes, (75, 80, 120)):
        shape, dtype, capability = case
        operand = (str(dtype).removeprefix("torch."), shape, (0,) * 6, 0)
        kind = _core.NeighborhoodCall(*[operand] * 3, (3, 3, 3), None).kind(False, False)
        platform = _core.Platform("cuda", capability, {"comfy_kitchen", "comfy_kitchen.cuda"}, None)
        if _core.refusal(_core.Backend.comfy_kitchen, platform, kind) is None:
            ours.add(case)
        tensors = dict.fromkeys("qkv", torch.empty(shape, dtype=dtype, device="meta"))
        if validate(constraints, tensors, divmod(capability, 10)).success:
            theirs.add(case)
    assert len(ours) == 4 * 2 * 2
    assert ours <= theirs  # Later versions take more.


@pytest.mark.parametrize(
    ("cuda", "is_enabled", "is_found"),
    [("13.0", True, True), ("12.8", True, False), (None, True, False), ("13.0", False, False)],
)
def test_its_cuda_kernels_count_only_where_they_can_run(cuda, is_enabled, is_found, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(kitchen.registry, "is_available", lambda name: is_enabled)
    packages = platforms.platform_at(None, imports=True).packages
    assert ("comfy_kitchen.cuda" in packages) == is_found


def test_a_version_without_the_kernel_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "comfy_kitchen", SimpleNamespace())
    q = torch.zeros(1, 2, 2, 2, 1, 8)
    with pytest.raises(hs.Error, match=r"needs the package comfy-kitchen 0\.2\.31"):
        hs.neighborhood_attention(q, q, q, kernel=3, backend="comfy_kitchen")


def test_the_doctor_and_the_list_have_it():
    [row] = [row for row in doctor.examine_neighborhood(None) if row["backend"] == "comfy_kitchen"]
    assert row["status"] == "ok"
    listed = {row["backend"]: row for row in hs.backends("cpu", neighborhood=True)}
    assert (listed["comfy_kitchen"]["usable"], listed["cpu"]["auto"]) == (True, True)


def test_auto_on_the_cpu_does_not_import_it():
    code = """
import sys, numpy, headscope as hs
q = numpy.zeros((1, 2, 2, 2, 1, 8), "float32")
hs.neighborhood_attention(q, q, q, kernel=3)
hs.attention(q[0, 0], q[0, 0], q[0, 0])
print("comfy_kitchen" in sys.modules)
"""
    assert run_python(code).strip() == "False"
