"""Capture of any PyTorch model: its blocks, steps and passes, and leaving it as it was."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import headscope as hs
from support import (
    GRID,
    WIDTH,
    Mixer,
    Model,
    assert_close,
    assert_untouched,
    column,
    entropy_of,
    sites,
    spy_on_sdpa,
    tokens,
)


@pytest.fixture
def model():
    return Model()


def entropies(run, **where):
    return column(run.metrics(**where), "entropy")


@pytest.mark.parametrize("text_tokens", [7, 24, 30])
def test_self_and_cross_share_their_layer_s_number(model, text_tokens):
    arguments = (tokens(), tokens(text_tokens, seed=1))
    with spy_on_sdpa() as maps:
        plain = model(*arguments)
    with hs.capture(model, grid=GRID) as run:
        assert torch.equal(model(*arguments), plain)
    for index, weights in enumerate(maps):
        found = entropies(run, streams=("self", "cross")[index % 2], blocks=index // 2)
        assert_close(found, entropy_of(weights[0]))
    assert not math.isnan(run.metrics(streams="sa")[0]["tube"])
    assert math.isnan(run.metrics(streams="ca")[0]["tube"])


def test_blocks_follow_module_order_and_not_call_order(model):
    model.forward = lambda x: model.layers[0](model.layers[2](x, None), None)
    with spy_on_sdpa() as maps:
        model(tokens())
    with hs.capture(model) as run:
        model(tokens())
    assert sites(run, "block") == [(0,), (2,)]
    assert_close(entropies(run, blocks=2), entropy_of(maps[0][0]))


def test_two_self_attentions_in_a_layer_are_two_blocks(model):
    for layer in model.layers:
        layer.forward = lambda x, text, layer=layer: layer.second(layer.first(x))
    with hs.capture(model) as run:
        model(tokens())
    assert sites(run, "stream", "block", "evaluation") == [("self", block, 0) for block in range(6)]


@pytest.mark.parametrize("engine", ["cpu", "torch"])
@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"scale": 0.05},
        {"attn_mask": torch.arange(24)[None] % 3 > 0},
        {"attn_mask": torch.linspace(-3, 3, 2 * 2 * 24 * 24).sin().view(2, 2, 24, 24)},
    ],
    ids=["causal", "scale", "bool", "per-head"],
)
def test_sdpa_options_reach_the_profile_and_the_kept_head(options, engine):
    model = Model(1)
    with spy_on_sdpa() as maps:
        model(tokens(batch=2), **options)
    with hs.capture(model, keep_qk="all", engine=engine) as run:
        model(tokens(batch=2), **options)
    assert_close(entropies(run, row=1), entropy_of(maps[0][1]))
    for head in (0, 1):
        assert_close(run.attention_map(0, head, row=1), maps[0][1, head])


class Functional(nn.Module):
    def forward(self, q, k, **options):
        return F.scaled_dot_product_attention(q, k, k, **options)


@pytest.mark.parametrize(
    ("q_shape", "k_shape", "options"),
    [
        ((3, 6, 4), (3, 6, 4), {}),
        ((2, 3, 2, 6, 4), (2, 3, 2, 6, 4), {}),
        ((3, 2, 6, 4), (1, 2, 9, 4), {}),
        ((1, 4, 6, 4), (1, 2, 6, 4), {"enable_gqa": True}),
    ],
    ids=["no heads", "two batch axes", "broadcast keys", "grouped keys"],
)
def test_other_shapes_that_sdpa_takes(q_shape, k_shape, options):
    model, q, k = Functional(), torch.randn(q_shape), torch.randn(k_shape)
    with spy_on_sdpa() as maps:
        model(q, k, **options)
    with hs.capture(model, keep_qk="all") as run:
        model(q, k, **options)
    weights = maps[0][:, None] if q.ndim == 3 else maps[0].flatten(0, -4)
    assert_close(entropies(run), entropy_of(weights).mean(0))
    assert_close(run.attention_map(0, weights.shape[1] - 1), weights[:, -1].mean(0))


def test_slices_that_overwrite_their_queries_equal_one_call(model):
    with hs.capture(model, grid=GRID) as whole:
        model(tokens())

    def in_place(q, k, v):
        for part in q.split([10, 14], dim=2):
            part.copy_(F.scaled_dot_product_attention(part, k, v))
        return q

    model.layers[1].first.attend = in_place
    with hs.capture(model, grid=GRID) as sliced:
        model(tokens())
    assert_close(column(sliced.metrics(), "tube"), column(whole.metrics(), "tube"), 1e-5)


def test_pytorch_s_own_transformer_stays_bit_identical():
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 32, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), tokens()
    plain = model(x)
    _, weights = model.layers[0].self_attn(x, x, x, average_attn_weights=False)
    with hs.capture(model) as run, hs.capture(model) as inner:
        assert torch.equal(model(x), plain)
        assert torch.equal(model(x), plain)
    assert entropies(inner) == entropies(run)
    assert sites(run, "block", "step") == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert_close(entropies(run, blocks=0, steps=1), entropy_of(weights[0]))
    assert_untouched(model)


@pytest.mark.parametrize(
    ("timesteps", "expected"),
    [
        ([None] * 3, [(0, 0, 0), (0, 1, 0), (0, 2, 0)]),
        ([1, 0.7, 0.7, 0.3], [(0, 0, 0), (0, 1, 0), (0, 1, 1), (0, 2, 0)]),
        ([0.1, 0.5, 0.9], [(0, 0, 0), (0, 1, 0), (0, 2, 0)]),
        ([1, 0.5, 1, 0.5], [(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 0)]),
        ([0, 0.5, 0, 0.5], [(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 0)]),
    ],
    ids=["no timestep", "repeated", "inversion", "two generations", "two with rising time"],
)
def test_steps_around_a_bare_model(model, timesteps, expected):
    with hs.capture(model) as run:
        for timestep in timesteps:
            model(tokens(), None, timestep)
    assert sites(run, "stage", "step", "evaluation") == expected


def test_two_evaluations_a_step_are_never_averaged(model):
    with hs.capture(model) as run:
        for step in (0, 1):
            for evaluation in (0, 1):
                run.label(step=step, sigma=1 - step / 2)
                model(tokens(seed=evaluation))
    assert sites(run, "step", "evaluation", "sigma") == [
        (0, 0, 1),
        (0, 1, 1),
        (1, 0, 0.5),
        (1, 1, 0.5),
    ]
    for evaluation in (0, 1):
        with spy_on_sdpa() as maps:
            model(tokens(seed=evaluation))
        assert_close(run.key_map(0, 0, evaluation=evaluation), maps[0][0, 0].mean(0), 1e-6)


def test_a_second_order_scheduler_gives_true_steps(model):
    from diffusers import DiffusionPipeline, FlowMatchHeunDiscreteScheduler

    class HeunPipeline(DiffusionPipeline):
        def __init__(self, transformer, scheduler):
            self.register_modules(transformer=transformer, scheduler=scheduler)

        def __call__(self, x):
            self.scheduler.set_timesteps(3)
            for timestep in self.scheduler.timesteps:
                x = self.scheduler.step(self.transformer(x, None, timestep), timestep, x)[0]

    pipeline = HeunPipeline(model, FlowMatchHeunDiscreteScheduler())
    with hs.capture(pipeline) as run:
        pipeline(tokens())
    assert sites(run, "step", "evaluation") == [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]


@pytest.mark.parametrize(
    "order",
    [["uncond", "cond"], ["cond", "uncond", "perturbed", "isolated"], ["cond", "uncond", "cond"]],
)
def test_labelled_passes_of_one_batch(model, order):
    x = tokens(batch=2 * len(order))
    with spy_on_sdpa() as maps:
        model(x)
    with hs.capture(model, passes="all") as run:
        run.label(passes=order)
        model(x)
    for index, weights in enumerate(maps[0]):
        name = order[index // 2]
        row = 2 * order[: index // 2].count(name) + index % 2
        assert_close(entropies(run, blocks=0, passes=name, row=row), entropy_of(weights))


def test_bad_labels(model):
    with hs.capture(model) as run:
        with pytest.raises(hs.Error, match="choose from cond"):
            run.label(passes="negative")
        run.label(passes="uncond,cond")
        with pytest.raises(hs.Error, match="3 rows does not split into 2"):
            model(tokens(batch=3))
        model(tokens())
    with pytest.raises(hs.Error, match="only inside the capture"):
        run.label(step=0)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_an_interrupted_capture_keeps_its_records_and_leaves_nothing(model, failure, tmp_path):
    plain = model(tokens())

    def generate():
        model(tokens())
        model.layers[1].first.attend = lambda *_: (_ for _ in ()).throw(failure)
        model(tokens())

    with pytest.raises(failure), hs.capture(model, keep_qk="0:0") as run:
        generate()
    del model.layers[1].first.attend
    assert_untouched(model)
    assert torch.equal(model(tokens()), plain)

    run.save(tmp_path / "run")
    loaded = hs.load(tmp_path / "run")
    assert sites(loaded, "step", "block") == [(0, 0), (0, 1), (0, 2), (1, 0)]
    assert not loaded.info["complete"]
    assert "interrupted" in str(loaded)


def test_captures_nest_and_other_modes_still_run(model):
    class Counter(torch.overrides.TorchFunctionMode):
        calls = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            Counter.calls += func is F.scaled_dot_product_attention
            return func(*args, **kwargs or {})

    with Counter(), hs.capture(model) as outer, hs.capture(model, blocks=1) as inner, Counter():
        model(tokens(), dropout_p=0.0)
    assert Counter.calls == 6
    assert entropies(inner) == entropies(outer, blocks=1)
    assert_untouched(model)


def test_gradients_are_unchanged(model):
    def gradient():
        with torch.enable_grad():
            return torch.autograd.grad(model(tokens()).sum(), model.layers[0].first.to_q.weight)[0]

    plain = gradient()
    with hs.capture(model, keep_qkv="all"):
        assert torch.equal(gradient(), plain)


def test_a_model_compiled_and_run_before_is_recorded(model):
    with hs.capture(model) as plain:
        model(tokens())
    compiled = torch.compile(model, backend="eager")
    compiled(tokens())
    with pytest.warns(hs.CaptureWarning, match="compiled"), hs.capture(compiled) as run:
        compiled(tokens())
    assert entropies(run) == entropies(plain)


def test_compiled_code_that_the_capture_cannot_see_is_an_error_that_names_it(model):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: model(x), backend="eager")
    compiled(tokens())
    with pytest.raises(hs.Error, match="compiled"), hs.capture(model):
        compiled(tokens())
    assert_untouched(model)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_compiling_during_the_capture_still_records(model):
    torch.compiler.reset()
    with hs.capture(model) as run:
        model(tokens())
        torch.compile(lambda x: model(x), backend="eager")(tokens())
    assert entropies(run, steps=1) == entropies(run, steps=0)


def test_a_run_with_nothing_in_it_is_an_error(model):
    with pytest.raises(hs.Error, match="never called"), hs.capture(model):
        pass
    linear = nn.Linear(WIDTH, 1)
    with pytest.raises(hs.Error, match="no attention call was seen"), hs.capture(linear):
        linear(tokens())
    with pytest.raises(hs.Error, match="ran step 0, pass cond"), hs.capture(model, steps="5"):
        model(tokens())
    with pytest.raises(hs.Error, match="cannot attach to a str"), hs.capture("model"):
        pass


def test_a_bypassed_block_is_named(model):
    model.layers[1].first.attend = lambda q, k, v: v
    with pytest.warns(hs.CaptureWarning, match="missed self in block 1:"), hs.capture(model):
        model(tokens())


def test_a_grid_that_does_not_fit_names_both_numbers(model):
    with (
        pytest.raises(hs.Error, match=r"25 tokens, but .* has 24"),
        hs.capture(model, grid=(1, 5, 5)),
    ):
        model(tokens())


def test_a_non_finite_head_is_reported_by_site():
    model = Mixer()
    model.to_k.weight[-1] = math.nan
    with (
        pytest.warns(hs.CaptureWarning, match="head 1 .* self block 0, stage 0, step 0"),
        hs.capture(model) as run,
    ):
        model(tokens())
    assert [math.isnan(value) for value in entropies(run)] == [False, True]
