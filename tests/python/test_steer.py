"""`steer` on a whole model: where edits land, how contexts nest, recipes, and mistakes."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import headscope as hs
from support import GRID, Model, assert_close, assert_untouched, tokens


def generate(model, steps=3, seed=0):
    return torch.stack([model(tokens(seed=seed + step), tokens(7)) for step in range(steps)])


def source(**options):
    model = Model()
    with hs.capture(model, grid=GRID, quiet=True, **{"keep_qkv": "1:all"} | options) as run:
        generate(model, seed=5)
    return run


def steered(*edits):
    model = Model()
    with hs.steer(model, *edits, grid=GRID):
        return generate(model)


def changed_steps(output):
    return [not torch.equal(a, b) for a, b in zip(output, generate(Model()), strict=True)]


@pytest.mark.parametrize(
    ("steps", "expected"), [("1-9", [0, 1, 1]), ("0-1", [1, 1, 0]), ([0, 2], [1, 0, 1])]
)
def test_step_ranges_include_both_ends(steps, expected):
    assert changed_steps(steered(hs.Scale("1:0", vo=0, steps=steps, stream="ca"))) == expected


def test_labels_choose_passes_for_steering_and_capture_alike():
    model = Model()
    batch = tokens(batch=2)
    with hs.steer(model, hs.Skip("0:0", passes="uncond")) as steering:
        with hs.capture(model, passes="all", quiet=True) as run:
            steering.label(step=4, passes=["uncond", "cond"])
            output = model(batch)
        steering.label(passes="cond")
        assert torch.equal(model(batch)[1], output[1])
    assert not torch.equal(model(batch)[0], output[0])
    assert {(row["step"], row["pass"]) for row in run.metrics()} == {(4, "uncond"), (4, "cond")}


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_contexts_nest_in_any_order(order):
    late, early = (
        hs.Scale("1:0", vo=2),
        [hs.Scale("1:all", qk=3), hs.Freeze("1:0", source(), blend=0.5)],
    )
    model = Model()
    contexts = [
        hs.capture(model, keep_qk="1:0", streams="self", quiet=True),
        hs.steer(model, late),
        hs.steer(model, early),
    ]
    first, second, third = (contexts[i] for i in order)
    with first as a, second as b, third as c:
        output = generate(model)
    assert torch.equal(output, steered(late, early))
    assert_untouched(model)

    run = (a, b, c)[order.index(0)]
    with hs.capture(model, keep_qk="1:0", streams="self", quiet=True) as plain:
        generate(model)
    unedited = [
        [row | {"output_norm": None} for row in one.metrics(blocks=1)] for one in (run, plain)
    ]
    assert str(unedited[0]) == str(unedited[1])
    assert_close(run.kept(1, 0, step=1)["q"], plain.kept(1, 0, step=1)["q"], 0)
    assert run.metrics(blocks=2)[0]["entropy"] != plain.metrics(blocks=2)[0]["entropy"]
    assert "scale 1:0 (vo=2)" in str(run)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_nothing_stays_after_an_exception(error):
    model = Model()
    plain = generate(model)

    def fail(*_):
        raise error

    handle = model.layers[1].second.register_forward_hook(fail)
    with pytest.raises(error), hs.steer(model, hs.Skip("all")):
        generate(model)
    handle.remove()
    assert_untouched(model)
    assert torch.equal(generate(model), plain)


def test_pytorch_s_own_encoder_is_steered_despite_its_fused_path():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    with hs.steer(layer, hs.Scale("0:1", vo=0)):
        output = layer(tokens())
    layer.self_attn.out_proj.weight[:, 8:] = 0
    assert_close(output, layer(tokens()), 1e-5)


def test_a_compiled_model_is_steered_with_a_warning():
    model = torch.compile(Model(), backend="eager")
    generate(model)
    with pytest.warns(hs.SteerWarning, match="compiled"), hs.steer(model, hs.Skip("1:0")):
        assert torch.equal(generate(model), steered(hs.Skip("1:0")))


def test_a_recipe_moves_with_its_files_and_steers_alike(tmp_path):
    folder = tmp_path / "here"
    (folder / "runs").mkdir(parents=True)
    run = source()
    mask = np.tri(24, 32, dtype=bool)
    Image.fromarray(mask).save(folder / "mask.png")
    edits = [
        hs.Scale([(0, 1), (2, 0)], qk=0.3, steps="1-", zone=(0, 0, 60, 40), frame_size=(80, 60)),
        hs.Transfer("1:all", run, use="qv", blend=0.7, similarity=-0.1, zone=folder / "mask.png"),
        hs.Freeze(
            "1:0", run, source_step=2, passes="all", zone=np.stack([mask, ~mask]), invert=True
        ),
        hs.Freeze("2:1", source_step=0, stream="ca"),
        hs.Skip("0:0", keep=0.25, zone=mask * 0.4, threshold=0.3),
    ]
    with pytest.raises(hs.Error, match="save that run first"):
        hs.save_recipe(edits, folder / "recipe.json")
    run.save(folder / "runs/source.safetensors")
    hs.save_recipe(edits, folder / "recipe.json")
    expected = steered(edits)

    moved = shutil.move(folder, tmp_path / "there") / "recipe.json"
    assert moved.stat().st_size < 2000
    assert repr(hs.load_recipe(moved)) == repr(edits)
    assert torch.equal(steered(moved), expected)


def test_the_first_recipe_format_opens(tmp_path):
    (tmp_path / "recipe.json").write_text(
        """\ufeff{"headscope_recipe": 1, "edits": [
          {"edit": "Scale", "targets": [[0, 1], "1:all"], "vo": 0, "steps": [0, 2]},
          {"edit": "freeze", "targets": "2,0", "source_step": 1, "zone": {"box": [0, 0, 0.5, 1]}},
          {"edit": "stg", "targets": "2:1", "steps": 3},
          {"edit": "reference", "strength": 0.5, "grid": [2, 3, 4]}]}""",
        encoding="utf-8",
    )
    assert list(map(repr, hs.load_recipe(tmp_path / "recipe.json"))) == [
        "<scale 0,1 | 1:all (steps=0,2, vo=0)>",
        "<freeze 2,0 (source_step=1, in a zone)>",
        "<stg 2:1 (steps=3)>",
        "<reference (strength=0.5)>",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "not JSON.*line 1"),
        ("[]", "not a recipe"),
        ('{"headscope_recipe": 2, "steps": []}', "version 2.*upgrade"),
        ('{"headscope_recipe": 0, "edits": []}', "not a recipe"),
        ({"edit": "scale", "targets": "0:0", "v0": 0}, "edit 1 of .*'v0' is unknown.*vo"),
        ({"edit": "scale", "targets": "0:0", "vo": "half"}, "'vo' cannot be \"half\""),
        ({"edit": "boost"}, "scale, transfer"),
        ({"edit": "skip"}, "blank"),
        ({"edit": "freeze", "targets": "0:0", "source_step": 1.5}, "source_step.*whole number"),
        ({"edit": "transfer", "targets": "0:0", "source": "gone"}, "in 'source'.*no file"),
        ({"edit": "skip", "targets": "0:0", "zone": {}}, "'box' or a 'mask'"),
    ],
)
def test_a_bad_recipe(tmp_path, content, words):
    if isinstance(content, dict):
        content = json.dumps({"headscope_recipe": 1, "edits": [content]})
    (tmp_path / "recipe.json").write_text(content)
    with pytest.raises(hs.Error, match=words):
        hs.load_recipe(tmp_path / "recipe.json")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: hs.Scale(""), "blank"),
        (lambda: hs.Scale("24"), "block,head"),
        (lambda: hs.Scale("0:0", qk=float("nan")), "finite"),
        (lambda: hs.Scale("3:0", vo=0), "scale 3:0.*0-2"),
        (lambda: hs.Scale("0:2", vo=0), "0-1"),
        (lambda: hs.Scale("0:0", stream="audio_self"), "self, cross"),
        (lambda: hs.Scale("0:0", vo=0, steps="5-"), "never applied.*step 0-2"),
        (lambda: hs.Scale("0:0", vo=0, passes="uncond"), "never applied.*pass cond"),
        (lambda: hs.Skip("0:0", stream="ca"), r"Scale\(vo=0\)"),
        (lambda: hs.Skip("0:0", zone=(0, 0, 0.01, 0.01)), "zone is empty"),
        (lambda: hs.Freeze("0:0"), "source run, or a source_step"),
        (lambda: hs.Freeze("0:0", source_step=2, steps="1-"), "step 1 comes before"),
        (lambda: hs.Freeze("0:0", source()), "lacks q and k of 0:0.*holds 1:0-1.*keep_qk="),
        (lambda: hs.Freeze("1:0", source(), source_step=3), "at step 3.*step 0-2"),
        (lambda: hs.Freeze("1:0", source(keep_steps=0)), "at step 1.*source_step="),
        (lambda: hs.Transfer("1:0", source(keep_qkv=None, keep_qk="1:0")), "keep_qkv="),
        (lambda: hs.Transfer("1:0", source(), use="x"), "q, k and v"),
        (lambda: hs.Transfer("1:0", 3), "give a run"),
        (lambda: hs.Reference(strength=0.5), "none of its stages had tokens appended"),
        (lambda: 3, "not an edit"),
    ],
)
def test_mistakes(make, words):
    with pytest.raises(hs.Error, match=words):
        steered(make())


def test_a_model_and_its_part_are_not_steered_and_captured_at_once():
    model = Model()
    with (
        pytest.raises(hs.Error, match="a part of it"),
        hs.capture(model),
        hs.steer(model.layers[0]),
    ):
        pass
    assert_untouched(model)
