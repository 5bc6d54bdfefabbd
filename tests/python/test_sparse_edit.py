"""The edit `Sparse`, the work that other edits spare, and the audit."""

import dataclasses
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import headscope as hs
import tiny_families as tiny
from clustered import Attention, clustered, errors_of, exact
from headscope._sparse import flex
from support import Model, assert_close, column, sites, tokens

MODEL = Attention()
TENSORS = clustered(batch=2, heads=3)
PLAIN = MODEL(*TENSORS)
SPARSE, REPORT = hs.sparse_attention(*TENSORS)


def steered(*edits, tensors=TENSORS, **options):
    with hs.steer(MODEL, *edits):
        return MODEL(*tensors, **options)


def test_it_changes_only_its_heads_and_rows_and_a_capture_records_it():
    with hs.capture(MODEL, sample=4, quiet=True) as run:
        output = steered(hs.Sparse("0:0,2", rows=1))
    expected = PLAIN.clone()
    expected[1, :, ::2] = SPARSE[1, :, ::2]
    assert torch.equal(output, expected)
    rows = run.metrics(row=1)
    assert_close(column(rows, "density"), [REPORT.density[1, 0], 1, REPORT.density[1, 2]])
    assert_close(column(rows, "output_error"), [REPORT.error[1, 0], 0, REPORT.error[1, 2]])


def test_other_edits_stack_on_it_and_the_last_budget_counts():
    output = steered(hs.Sparse(), hs.Sparse("0:2", budget=0), hs.Scale("0:0", qk=2, vo=3))
    q, k, v = TENSORS
    assert torch.equal(output[:, :, 0], 3 * hs.sparse_attention(2 * q, k, v)[0][:, :, 0])
    assert torch.equal(output[:, :, 1], SPARSE[:, :, 1])
    assert torch.equal(output[:, :, 2], PLAIN[:, :, 2])


def test_slices_of_a_joint_sequence_keep_their_text_exact():
    tensors = clustered(2240, 2240, heads=1)
    expected = exact(*tensors)
    with hs.steer(MODEL, hs.Sparse(), segments={"grid": (22, 10, 10), "text": 40}):
        output = MODEL(*tensors, slices=2)
    assert_close(output[:, -40:], expected[:, -40:])
    assert 1e-3 < errors_of(output, expected) < 0.14


def test_a_recipe_keeps_it(tmp_path):
    edit = hs.Sparse("0:1", budget=0.05, seed=3, warmup=0.5)
    hs.save_recipe([edit], tmp_path / "fast.json")
    assert (
        repr(hs.load_recipe(tmp_path / "fast.json"))
        == "[<sparse 0:1 (budget=0.05, seed=3, warmup=0.5)>]"
    )
    assert torch.equal(steered(tmp_path / "fast.json"), steered(edit))


@pytest.mark.parametrize(
    ("options", "first"),
    [({}, 1), ({"steps": "all"}, 0), ({"steps": "3-"}, 3), ({"warmup": 0.4}, 2)],
)
def test_the_first_fifth_of_the_steps_stays_dense(options, first):
    case = dataclasses.replace(tiny.WAN, grid=(3, 28, 25))
    pipeline = case.pipeline()
    edit = hs.Sparse("0:0", budget=0.5, passes="cond", **options)
    with (
        hs.steer(pipeline, edit),
        hs.capture(pipeline, streams="sa", blocks=0, sample=2, quiet=True) as run,
    ):
        pipeline(
            latents=case.latent()[:1],
            prompt_embeds=case.prompt()[:1],
            guidance_scale=1,
            num_inference_steps=5,
            output_type="latent",
        )
    assert [row["step"] for row in run.metrics() if row["density"] < 1] == list(range(first, 5))


def test_a_model_that_cannot_gain_keeps_its_bits_and_is_told_why():
    model = Model()
    told = pytest.warns(hs.SteerWarning, match="no attention ran sparse: the call is too small")
    with told, hs.steer(model, hs.Sparse()), hs.capture(model, quiet=True) as run:
        output = model(tokens())
    assert torch.equal(output, model(tokens()))
    assert "some heads stayed dense: the call is too small to gain" in run.info["edits"]


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("engine", ["cpu", "torch"])
def test_float16_keeps_to_the_budget_though_its_squares_would_overflow(engine):
    q, k, v = (one.half() for one in clustered())
    v[:, :, 1] *= 1000
    output, report = hs.sparse_attention(q, k, v, engine=engine)
    errors = errors_of(output, exact(q, k, v))
    assert output.dtype == torch.float16
    assert errors.max() < 0.14
    assert report.density.max() < 0.8
    assert report.error == pytest.approx(errors.numpy(), rel=0.3)
    if engine == "cpu":
        assert torch.equal(steered(hs.Sparse(), tensors=(q, k, v)), output)


def waits_in(work):
    """The operations that would wait for a GPU, as the host needs their values or their shape."""
    waits = []
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

    class Fetches(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("cpu", "numpy", "tolist", "__array__"):
                waits.append(function.__name__)
            return function(*args, **kwargs or {})

    class Reads(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            by_numbers = func is torch.ops.aten.index.Tensor and not any(
                index is not None and index.dtype == torch.bool for index in args[1]
            )
            if waiting & set(func.tags) and not by_numbers:
                waits.append(str(func))
            return func(*args, **kwargs or {})

    with Fetches(), Reads():
        work()
    return waits


def test_the_torch_engine_waits_no_more_often_for_many_heads_than_for_one(monkeypatch):
    x = torch.ones(2)
    assert len(waits_in(lambda: (x[0].item(), bool(x[0]), x[x > 0], x.tolist(), x.cpu()))) == 5

    kernel = mock.Mock(side_effect=lambda q, *_: q)  # PyTorch's own, which no mode can run under.
    monkeypatch.setattr(flex, "_kernel_for", lambda _: kernel)
    monkeypatch.setattr(flex, "_TOKENS_AT_ONCE", 2 * TENSORS[0].shape[1])
    one, many = (
        lambda tensors=tensors: hs.sparse_attention(*tensors, engine="torch")
        for tensors in (clustered(heads=1), TENSORS)
    )
    one()  # The first call of a length also plans its groups, on the host.
    assert waits_in(many) == waits_in(one)
    assert kernel.call_count == 1 + 2 * 2 + 1  # Each of two rows has its three heads in two parts.


def test_it_stays_dense_for_a_gradient():
    q = TENSORS[0].clone().requires_grad_()
    with torch.enable_grad(), pytest.warns(hs.SteerWarning, match="a gradient is needed"):
        output = steered(hs.Sparse(), tensors=(q, *TENSORS[1:]))
    assert output.requires_grad
    assert torch.equal(output, PLAIN)


@pytest.mark.parametrize(
    ("edit", "heads_computed"),
    [
        (lambda _: hs.Skip("0:1"), [(2, 2)]),
        (lambda _: hs.Scale("0:0-1", vo=0, rows=1), [(1, 3), (1, 1)]),
        (lambda source: hs.Freeze("0:1", source), [(2, 2), (1, 1), (1, 1)]),
        (lambda _: hs.Skip("0:1", keep=0.5), [(2, 3)]),
    ],
)
def test_a_head_that_an_edit_replaces_is_not_computed(edit, heads_computed):
    with hs.capture(MODEL, keep_qk="0:1", sample=1, quiet=True) as source:
        MODEL(*TENSORS)
    shapes = []

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if function is F.scaled_dot_product_attention:
                shapes.append(tuple(result.shape[:2]))
            return result

    with Counting():
        output = steered(edit(source))
    assert shapes == heads_computed
    with mock.patch.dict(hs._steer.plain_attention._LEAST_SPARED_KEYS, cpu=10**9):
        assert torch.equal(output, steered(edit(source)))


class Blocks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList(Attention() for _ in range(3))

    def forward(self, *tensors):
        return [block(*tensors) for block in self.blocks]


def quantised(call):
    """A planted backend: k has 3 bits in block 1's head 0, and 6 elsewhere."""
    levels = torch.tensor([4.0 if call.block == 1 else 32.0, 32.0])[:, None] / call.k.abs().max()
    return call.attend(k=(call.k * levels).round() / levels)


def test_the_audit_finds_a_quantised_backends_error_and_its_worst_block(tmp_path):
    model, tensors = Blocks(), clustered(600, 600)
    with hs.hook(model, quantised):
        unaudited = model(*tensors)
        with hs.capture(model, audit=200, sample=2, quiet=True) as run:
            outputs = model(*tensors)
    assert all(map(torch.equal, outputs, unaudited))
    true = torch.cat([errors_of(output, exact(*tensors))[0] for output in outputs])
    assert column(run.metrics(), "output_error") == pytest.approx(true.tolist(), rel=0.15)

    found = hs.audit(run)
    assert (found[0]["block"], found[0]["head"], found.worst_blocks()) == (1, 0, "1")
    assert "in the worst, 1:0" in str(found)
    assert hs.parse_targets(found[:1].targets()) == [(1, 0)]
    run.report(tmp_path / "report.html", parts={"The audit": found})


@pytest.mark.parametrize("causal", [False, True])
def test_exact_attention_passes_the_audit_under_any_mask(causal):
    model = Model(1)
    options = {"is_causal": True} if causal else {"attn_mask": torch.rand(24, 24) > 0.3}
    with hs.capture(model, audit=8, blocks=0, quiet=True) as run:
        output = model(tokens(), **options)
    assert torch.equal(output, model(tokens(), **options))
    assert max(column(run.metrics(), "output_error")) < 1e-6
    assert sites(run, "head") == [(0,), (1,)]


def test_the_audit_measures_our_own_sparse_attention():
    with hs.capture(MODEL, audit=400, sample=2, quiet=True) as run:
        steered(hs.Sparse())
    true = errors_of(SPARSE, exact(*TENSORS))[0]
    assert column(run.metrics(row=0), "output_error") == pytest.approx(true.tolist(), rel=0.15)


def test_the_audit_measures_sol_attn():
    sol = pytest.importorskip("comfy_kitchen.backends.eager.sol_attn").sol_attn
    tensors = clustered(640, 640)
    with (
        hs.hook(MODEL, lambda call: sol(call.q, call.k, call.v)),
        hs.capture(MODEL, audit=200, sample=2, quiet=True) as run,
    ):
        output = MODEL(*tensors)
    true = errors_of(output, exact(*tensors))[0]
    assert true.min() > 0.05
    assert column(run.metrics(), "output_error") == pytest.approx(true.tolist(), rel=0.15)


def test_an_audit_needs_its_column():
    with hs.capture(MODEL, sample=1, quiet=True) as run:
        MODEL(*TENSORS)
    with pytest.raises(hs.Error, match="capture with audit=64"):
        hs.audit(run)


def test_a_pinned_block_stays_with_its_backend():
    model = Blocks()
    with hs.steer(model, hs.Sparse()), hs.pin_backend(model, "sdpa", blocks=1):
        outputs = model(*TENSORS)
    assert torch.equal(outputs[0], SPARSE)
    assert_close(outputs[1], PLAIN)


def test_a_block_that_is_switched_off_has_a_gradient_of_zero():
    q = TENSORS[0].clone().requires_grad_()
    with torch.enable_grad():
        steered(hs.Scale("0:all", vo=0), tensors=(q, *TENSORS[1:])).sum().backward()
    assert not q.grad.any()


def test_a_dense_slice_counts_in_the_density_and_the_error():
    tensors = clustered(2200, heads=1)
    with hs.capture(MODEL, sample=2, quiet=True) as run:
        output = steered(hs.Sparse(), tensors=tensors, slices=[1200])  # The rest is too small.
    (row,) = run.metrics()
    assert 0.5 < row["density"] < 0.9
    assert row["output_error"] == pytest.approx(errors_of(output, exact(*tensors)), rel=0.15)


def test_an_audit_weighs_slices_by_their_outputs_and_the_larger_sample_counts():
    q, k, v = clustered(300, 300)
    q[:, 150:] = 0
    with (
        hs.hook(MODEL, lambda call: call.attend() + 0.1),
        hs.capture(MODEL, audit=1, sample=2, quiet=True),
        hs.capture(MODEL, audit=150, sample=2, quiet=True) as run,
    ):
        output = MODEL(q, k, v, slices=2)
    assert_close(column(run.metrics(), "output_error"), errors_of(output, exact(q, k, v))[0])


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_the_audit_names_a_head_that_overflows(fault, tmp_path):
    model = Blocks()
    spoiling = hs.hook(model, lambda call: call.attend() * torch.tensor([[fault], [1]]), blocks=2)
    with spoiling, hs.capture(model, audit=8, sample=2, quiet=True) as run:
        model(*clustered(60, 60))
    found = hs.audit(run)
    assert str(found).startswith("The output is NaN, infinite or huge in these heads: 2:0. ")
    assert (found[0]["output_error"], found.worst_blocks()) == (100, "2")
    run.report(tmp_path / "report.html", parts={"The audit": found})


def test_the_audit_gives_the_worst_step_beside_the_means():
    errors = iter([0.0, 0.5])
    erring = hs.hook(MODEL, lambda call: call.attend() * (1 + next(errors)))
    with erring, hs.capture(MODEL, audit=8, sample=2, quiet=True) as run:
        for _ in range(2):
            MODEL(*clustered(60, 60))
    assert "25.00% on average" in str(hs.audit(run))
    assert "one step reached 50.00%" in str(hs.audit(run))
