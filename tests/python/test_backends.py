"""Every backend behind the one selector, pinned in each host, and the doctor."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import headscope as hs
import tiny_ltx2
from clustered import Attention, exact
from headscope import _backends, _core, _engines
from headscope._backends import doctor, third_party
from headscope._base.call import Call
from support import ROOT, assert_close
from test_engines import CASES, make_problem

MASKED = ("bool_mask_bhqk", "bool_mask_q", "additive_mask_k", "dead_queries", "causal_with_mask")
OTHERS = ("plain", "grouped_keys", "causal", "causal_slice", "negative_scale", "every_other")
SOME_CASES = [case for case in CASES if case["name"] in MASKED + OTHERS]


def problem_of(case):
    tensors, options = make_problem(case | {"dtype": "float32"})
    names = ("scale", "causal", "query_offset")
    return tensors | {name: options[name] for name in names if name in options}


@pytest.mark.parametrize("backend", ["sdpa", "sdpa_flash", "sdpa_math", "torch", "headscope"])
@pytest.mark.parametrize("case", SOME_CASES, ids=lambda case: case["name"])
def test_backends_match_the_reference(case, backend):
    problem = problem_of(case)
    expected = hs.attention(**problem, backend="reference")
    assert_close(hs.attention(**problem, backend=backend), expected)


@pytest.mark.parametrize("limit", [30_000, 12_000, 2_000])
@pytest.mark.parametrize("case", SOME_CASES, ids=lambda case: case["name"])
def test_a_call_cut_into_pieces_as_for_mps_gives_the_same(case, limit, monkeypatch):
    sizes, sdpa = [], F.scaled_dot_product_attention

    def measured(q, k, v, **options):
        sizes.append(q.shape[:3].numel() * k.shape[2])
        return sdpa(q, k, v, **options)

    monkeypatch.setitem(third_party.MAX_SCORES, "cpu", limit)
    monkeypatch.setattr(F, "scaled_dot_product_attention", measured)
    problem = problem_of(case)
    assert_close(hs.attention(**problem, backend="sdpa"), hs.attention(**problem))
    assert max(sizes) <= limit


@pytest.fixture
def packages(monkeypatch):
    """Stand-ins with the first parameters and the results of the real functions."""
    called = []

    def plain(name, q, k, v, **options):
        called.append(name)
        return F.scaled_dot_product_attention(q, k, v, **options)

    def flash(name, tensors, scale, causal):
        heads_first = (x.transpose(1, 2) for x in tensors)
        return plain(name, *heads_first, scale=scale, is_causal=causal).transpose(1, 2)

    def flash3(q, k, v, softmax_scale=None, causal=False, qv=None):
        return flash("flash3", (q, k, v), softmax_scale, causal)

    def flash4(q, k, v, qv=None, gather_kv_indices=None, softmax_scale=None, causal=False):
        return flash("flash4", (q, k, v), softmax_scale, causal), None

    def sdpa_opt(query, key, value, *, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
        return plain(
            "mps", query, key, value, attn_mask=attn_mask, is_causal=is_causal, scale=scale
        )

    modules = {
        "flash_attn_interface": SimpleNamespace(flash_attn_func=flash3),
        "flash_attn.cute": SimpleNamespace(flash_attn_func=flash4),
        "mps_sdpa": SimpleNamespace(sdpa_opt=sdpa_opt),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)

    def pretend(device, capability):
        platform = _core.Platform(device, capability, {"torch", *modules}, None)
        monkeypatch.setattr(_backends, "platform_of", lambda *_, **__: platform)
        return called

    return pretend


@pytest.mark.parametrize(
    ("device", "capability", "masked", "expected"),
    [
        ("cuda", 90, False, ["flash3"]),
        ("cuda", 100, False, ["flash4"]),
        ("cuda", 90, True, []),
        ("cuda", 120, False, []),
        ("mps", 0, True, ["mps"]),
    ],
)
def test_auto_calls_the_package_and_drops_no_mask(packages, device, capability, masked, expected):
    q, k, v = torch.randn(3, 2, 12, 32, dtype=torch.float16)
    options = {"num_heads": 2, "scale": 0.1, "causal": True}
    options["mask"] = torch.arange(12) % 3 != 1 if masked else None
    right = hs.attention(q, k, v, **options, backend="reference")
    called = packages(device, capability)
    assert_close(hs.attention(q, k, v, **options), right, 2**-9)
    assert called == expected


def test_a_named_backend_is_never_replaced():
    q = torch.randn(1, 4, 1, 8)
    with pytest.raises(hs.Error, match="'flash3' needs tensors on an NVIDIA GPU, not on cpu"):
        hs.attention(q, q, q, backend="flash3")
    rows = {row["backend"]: row for row in hs.backends("cpu", masked=True)}
    assert [name for name, row in rows.items() if row["auto"]] == ["cpu"]
    assert all(row["usable"] != bool(row["reason"]) for row in rows.values())
    assert not rows["mps_sdpa"]["usable"]


@pytest.fixture(scope="module")
def pipeline():
    return tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())


def video_of(pipeline):
    return tiny_ltx2.generate(pipeline, (2, 3, 4), 2).frames


def test_a_pin_runs_in_its_blocks_and_is_named_in_the_run(pipeline, monkeypatch):
    plain, calls, attention = video_of(pipeline), [], third_party.attention
    monkeypatch.setattr(
        third_party, "attention", lambda *a: calls.append(a[1].name) or attention(*a)
    )
    with (
        hs.capture(pipeline, passes="all", streams="sa", blocks=1, heads=0, quiet=True) as run,
        hs.pin_backend(pipeline, "sdpa_math", blocks=1, streams="sa"),
    ):
        assert_close(video_of(pipeline), plain)
    forwards = {(row["step"], row["pass"]) for row in run.metrics() if row["pass"] != "uncond"}
    assert calls == ["sdpa_math"] * len(forwards)
    assert "backend   sdpa_math for unmasked calls, streams sa, blocks 1" in str(run)
    assert torch.equal(video_of(pipeline), plain)


def test_masked_calls_choose_separately(pipeline):
    with (
        hs.pin_backend(pipeline, "sdpa_flash", masked="reference"),
        hs.capture(pipeline, quiet=True) as run,
    ):
        video_of(pipeline)
    named = [line.partition(",")[0] for line in run.info["backends"]]
    assert named == ["sdpa_flash for unmasked calls", "reference for masked calls"]


def test_pinning_headscope_under_capture_takes_one_pass(pipeline, monkeypatch):
    with hs.capture(pipeline, quiet=True) as apart:
        plain = video_of(pipeline)
    monkeypatch.setattr(_engines, "start_profile", None)
    with hs.capture(pipeline, quiet=True) as fused, hs.pin_backend(pipeline, "headscope"):
        assert_close(video_of(pipeline), plain)
    for one, other in zip(apart.metrics(), fused.metrics(), strict=True):
        assert one == pytest.approx(other, abs=1e-4, nan_ok=True)


def test_edits_run_through_the_pin(pipeline):
    edits = hs.Scale("0:1", qk=2), hs.Freeze("1:0", source_step=0, steps="1-")
    with hs.steer(pipeline, edits):
        expected = video_of(pipeline)
    with (
        hs.pin_backend(pipeline, "headscope"),
        hs.steer(pipeline, edits),
        hs.capture(pipeline, quiet=True),
    ):
        assert_close(video_of(pipeline), expected)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for one in result if isinstance(result, tuple | list) else [result]:
            if isinstance(one, torch.Tensor):
                held = one.untyped_storage().nbytes() // one.element_size()
                self.elements = max(self.elements, held)
        return result


@pytest.mark.parametrize("backend", ["sdpa", "cpu"])
@pytest.mark.parametrize("kind", ["route", "reference"])
def test_a_bias_under_a_pin_has_no_array_of_all_pairs_of_tokens(kind, backend):
    model, (q, k, v) = Attention(), torch.randn(3, 1, 5120, 1, 8)
    sampled = torch.arange(0, 5120, 37)
    on_grid = (sampled < 4096)[:, None]
    is_reference = torch.arange(5120) >= 4096
    if kind == "route":
        edit = hs.Route(keys="reference", zone=(0, 0, 0.5, 1), weight=3, outside=0)
        is_outside = on_grid & (sampled % 32 >= 16)[:, None]
        factors = torch.where(is_reference, torch.where(is_outside, 0, 3), 1)
    else:
        edit = hs.Reference(strength=0.25, grid=(1, 32, 32))
        factors = torch.where(on_grid == is_reference, 0.25, 1)  # It counts both ways.
    with (
        hs.pin_backend(model, backend),
        hs.steer(model, edit, grid=(4, 32, 32), extra=(0, 1024)),
        LargestTensor() as largest,
    ):
        output = model(q, k, v)
    assert q.numel() <= largest.elements <= 2**24 < 5120**2
    assert_close(output[:, sampled], exact(q[:, sampled], k, v, factors.double().log()))


def test_a_pin_that_cannot_run_fails(pipeline):
    with pytest.raises(hs.Error, match="pinned backend 'flash3' needs"):  # noqa: SIM117
        with hs.pin_backend(pipeline, "flash3"):
            video_of(pipeline)
    with pytest.raises(hs.Error, match="never ran"), hs.pin_backend(pipeline, "sdpa"):
        pass
    with pytest.raises(hs.Error, match="block 99"), hs.pin_backend(pipeline, "sdpa", blocks=99):
        pass


def test_a_pin_that_is_bypassed_fails(pipeline, monkeypatch):
    attention = pipeline.transformer.transformer_blocks[1].attn1
    monkeypatch.setattr(attention, "forward", lambda hidden_states, **_: hidden_states)
    with pytest.raises(hs.Error, match="video_self in block 1"), hs.pin_backend(pipeline, "sdpa"):
        video_of(pipeline)


def test_gradients_flow_through_sdpa_and_are_never_dropped():
    model = torch.nn.TransformerEncoderLayer(8, 2, dropout=0, batch_first=True)
    x = torch.randn(1, 5, 8)
    with torch.enable_grad():
        with hs.pin_backend(model, "sdpa_math"):
            model(x).square().sum().backward()
        with pytest.raises(hs.Error, match="no gradient"), hs.pin_backend(model, "cpu"):
            model(x)
    assert model.self_attn.in_proj_weight.grad.abs().sum() > 0


def run_doctor(*arguments):
    words = ["doctor", "--device", "cpu", *arguments]
    return _core.run_command([word.encode() for word in words], doctor.check_backends)


def examined(capfd, *arguments):
    status = run_doctor("--tokens", "64", "--format", "json", *arguments)
    return status, json.loads(capfd.readouterr().out)


def test_the_doctor_catches_a_backend_that_drops_its_mask(monkeypatch, capfd):
    status, rows = examined(capfd)
    assert status == 0
    assert {row["backend"] for row in rows if row["note"] == "auto picks it"} == {"cpu"}

    whole = third_party._whole

    def careless(call, backend):
        drops = backend is _core.Backend.sdpa_flash
        return whole(type(call)(call.q, call.k, call.v) if drops else call, backend)

    monkeypatch.setattr(third_party, "_whole", careless)
    status, rows = examined(capfd)
    wrong = [(row["backend"], "mask" in row["case"]) for row in rows if row["status"] == "WRONG"]
    assert (status, wrong) == (1, [("sdpa_flash", True)] * 6)


def test_the_doctor_takes_a_kept_head(pipeline, tmp_path, capfd):
    with hs.capture(pipeline, keep_qkv="1:0", keep_steps=1, quiet=True) as run:
        video_of(pipeline)
    run.save(tmp_path / "run")
    status, rows = examined(capfd, "--run", str(tmp_path / "run"), "--head", "1:0")
    assert (status, rows[-1]["case"]) == (0, "head 1:0, additive mask")
    assert run_doctor("--run", str(tmp_path / "run")) == 2
    assert "--run needs one head" in capfd.readouterr().err


def test_the_doctor_reports_a_backend_that_raises_or_gives_nan(monkeypatch, capfd):
    whole = third_party._whole

    def faulty(call, backend):
        if backend is _core.Backend.sdpa_flash:
            raise KeyError(7)
        return whole(call, backend) * (torch.nan if backend is _core.Backend.sdpa_math else 1)

    monkeypatch.setattr(third_party, "_whole", faulty)
    assert run_doctor("--tokens", "8") == 1
    out, err = capfd.readouterr()
    lines = [line.split() for line in out.splitlines()]
    assert lines.count(["sdpa_flash", "FAILED", "7"]) == 9
    assert [line[:2] for line in lines].count(["sdpa_math", "WRONG"]) == 9
    assert out.count("  flash3 ") == 1  # Each refusal is listed once.
    assert err == "headscope: the backend 'sdpa_flash' failed on bfloat16 x 128\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tokens", "1"], "at least 2"),
        (["--head", "1:0"], "needs the --run"),
        (["--dtype", "int8"], "bfloat16"),
        (["--format", "targets"], "lists no heads"),
        (["--run", "absent", "--head", "1:0"], "absent"),
    ],
)
def test_a_wrong_call_of_the_doctor_names_its_cause(arguments, cause, capfd):
    assert run_doctor(*arguments) == 2
    assert cause in capfd.readouterr().err


def test_without_pytorch_the_doctor_refuses_to_pick_a_device(capfd):
    assert _core.run_command([b"doctor", b"--device", b"cpu"]) == 2
    assert "python -m headscope doctor" in capfd.readouterr().err


def test_a_refusal_of_a_mask_has_its_own_type():
    q = torch.zeros(1, 4, 1, 64, dtype=torch.bfloat16)
    masked = _core.CallKind(Call(q, q, q, torch.ones(1, 1, 1, 4, dtype=torch.bool)).native())
    for packages, expected in (({"flash_attn_interface"}, _core.MaskRefusal), (set(), hs.Error)):
        with pytest.raises(hs.Error) as raised:
            _core.choose_backend("flash3", _core.Platform("cuda", 90, packages, None), masked)
        assert raised.type is expected


def test_the_command_checks_the_native_engines():
    line = [ROOT / "build/bin/headscope", "doctor", "--format", "json"]
    rows = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    assert (rows[1]["part"], rows[1]["status"]) == ("cpu engine", "ok")
