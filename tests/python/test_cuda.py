"""The cuda engine's way through Python: on a GPU if there is one, and on the emulated one."""

import machine_code
import pytest
import torch

import headscope as hs
from headscope import _core, _engines
from support import ROOT, assert_close
from test_engines import CASES, OUTPUT_TOLERANCE, assert_same_profile, make_problem

SOME_CASES = [
    case
    for case in CASES
    if case["name"]
    in ("heads_first", "every_other", "bool_mask_bk", "sampled_slice", "probes", "head_subset")
]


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


@pytest.mark.parametrize("engine", ["cuda", "torch"])
def test_standard_errors_are_the_cpu_engine_s(device, engine):
    q, k = torch.randn(2, 1, 243, 2, 64).bfloat16()
    mask = (torch.arange(243) % 50 > 15)[:, None].expand(243, 243)  # Runs of dead queries.
    options = {"grid": (4, 6, 10), "extra": (2, 1), "sample": 150}
    result = hs.profile(
        *(x.to(device) for x in (q, k)), mask=mask.to(device), engine=engine, **options
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_engines, "platform_of", _engines.platforms.platform_of)
        expected = hs.profile(q, k, mask=mask, engine="cpu", **options)
    for name, errors in expected.errors.items():
        assert (errors > 0).all()
        assert_close(result.errors[name] / errors, errors / errors, 1e-3)


def test_the_machine_code_has_no_spills_and_cheap_masks(cuobjdump):
    if not _core.GpuSurvey().built_with:
        pytest.skip("built without CUDA")
    [compiled] = ROOT.glob("build/**/launch.cu.o")
    kernels = machine_code.read_kernels(compiled, cuobjdump)
    assert machine_code.find_faults(kernels, machine_code.mask_costs(kernels)) == []
