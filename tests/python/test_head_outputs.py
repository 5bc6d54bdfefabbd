"""`output_norm`, kept outputs, and the edit `Patch`, against float64."""

from unittest import mock

import pytest
import torch

import headscope as hs
from headscope._hooks import dispatcher
from support import GRID, assert_close, column
from test_edits import IN_ZONE, ZONE, Bare, attend, captured, in_cpp, in_torch, on_heads, tensors
from test_family_table import each_family, prepared
from tiny_ltx2 import generate, make_pipeline, make_transformer

both_hosts = pytest.mark.parametrize("steered", [in_torch, in_cpp])


def with_outputs(*steps, **options):
    return captured(*steps, **{"keep_qkv": None, "keep_output": "all"} | options)


@pytest.mark.parametrize("engine", ["cpu", "torch"])
@pytest.mark.parametrize("cuts", [(), (7, 16)])
def test_norms_and_kept_outputs_are_those_of_float64(engine, cuts, tmp_path):
    live = tensors(0)
    with_outputs((*live, None, cuts), keep_output="0:1,3", engine=engine).save(tmp_path / "run")
    run, expected = hs.load(tmp_path / "run"), attend(*live)
    for row in range(2):
        norms = expected[row].square().sum(-1).mean(0).sqrt()
        assert_close(column(run.metrics(row=row), "output_norm"), norms)
        assert_close(run.output(0, 3, row=row), expected[row, :, 3])
    assert column(run.info["contents"], "kept_heads") == [2]
    with pytest.raises(hs.Error, match="keep_output='0:2'"):
        run.output(0, 2, row=0)


def test_outputs_are_what_the_model_got_after_edits():
    model, live = Bare(), tensors(0, batch=1)
    with (
        hs.steer(model, hs.Scale("0:1", vo=0)),
        hs.capture(model, keep_output="all", quiet=True) as run,
    ):
        model(*live).add_(1)
    assert run.metrics(sort="output_norm")[-1]["head"] == 1
    assert run.metrics()[1]["output_norm"] == 0 == abs(run.output(0, 1)).max()


def test_outputs_are_read_only_where_a_capture_wants_them():
    pipeline = make_pipeline(make_transformer())
    with (
        mock.patch.object(dispatcher, "norms_by_head", wraps=dispatcher.norms_by_head) as norms,
        hs.capture(pipeline, streams="sa", blocks=1, steps=1, quiet=True) as run,
    ):
        generate(pipeline, (2, 2, 3), steps=2)
    assert norms.call_count == 1
    assert all(row["output_norm"] > 0 for row in run.metrics())


def test_runs_of_different_heads_merge_their_outputs():
    live = tensors(0, batch=1)
    merged = hs.merge([with_outputs(live, heads=heads) for heads in ("2-3", "0-1")])
    for head in range(4):
        assert_close(merged.output(0, head), attend(*live)[0, :, head])


@both_hosts
@pytest.mark.parametrize("cuts", [(), (7, 16)])
def test_a_patch_blends_in_the_sources_output(steered, cuts):
    live, source = tensors(0), tensors(1)
    edits = [hs.Scale("0:1", vo=2), hs.Patch("0:1-2", with_outputs(source), blend=0.75, zone=ZONE)]
    plain = attend(*live)
    patched = torch.where(IN_ZONE[..., None], plain.lerp(attend(*source), 0.75), plain)
    expected = on_heads([1], 2 * patched, on_heads([2], patched, plain))
    assert_close(steered(edits, [live], cuts=cuts), expected)


@both_hosts
def test_a_patch_with_the_mean(steered):
    live = tensors(0)
    plain = attend(*live)
    output = steered(hs.Patch("0:1", "mean"), [live])
    assert_close(output, on_heads([1], plain.mean(1, keepdim=True), plain))
    with pytest.raises(hs.Error, match="in several calls"):
        steered(hs.Patch("0:1", "mean"), [live], cuts=(7,))


def test_the_mean_leaves_padding_out():
    model, live = Bare(), tensors(0, 29)
    with hs.steer(model, hs.Patch("all", "mean"), segments={"text": 2, "padding": 3, "grid": GRID}):
        assert_close(model(*live)[:, 0], attend(*live)[:, [0, 1, *range(5, 29)]].mean(1))


@both_hosts
def test_a_patch_from_another_grid_is_resampled(steered):
    source = tensors(1, 6)
    run = with_outputs(source, grid=(2, 1, 3))
    on_grid = attend(*source).flatten(2).mT.unflatten(2, (2, 1, 3))
    expected = torch.nn.functional.interpolate(on_grid, GRID, mode="trilinear").flatten(2).mT
    assert_close(steered(hs.Patch("all", run), [tensors(0)]).flatten(2), expected)


def outputs_of(pipeline, run, *edits):
    outputs = []

    def keep(call):
        outputs.append(call.attend())
        return outputs[-1]

    with hs.hook(pipeline, keep, stream="all"), hs.steer(pipeline, edits):
        run()
    return outputs


def assert_patching_reproduces(pipeline, first, second):
    with hs.capture(pipeline, keep_output="all", passes="all", quiet=True) as run:
        expected = outputs_of(pipeline, first, hs.Scale("0:0", vo=0.5, stream="all"))
    patched = outputs_of(pipeline, second, hs.Patch("all", run, stream="all"))
    assert len(patched) == len(expected) > 0
    assert all(map(torch.equal, patched, expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_patching_every_head_of_ltx2_reproduces_the_runs_outputs(dtype):
    pipeline = make_pipeline(make_transformer())
    pipeline.transformer.to(dtype)

    def sampling(prompt):
        unperturbed = {
            "spatio_temporal_guidance_blocks": None,
            "stg_scale": 0,
            "audio_stg_scale": 0,
        }
        return lambda: torch.autocast("cpu", dtype, dtype != torch.float32)(generate)(
            pipeline, GRID, 2, prompt=prompt, **unperturbed
        )

    assert_patching_reproduces(pipeline, sampling(1), sampling(2))


@each_family
@pytest.mark.filterwarnings("ignore:.*refiner")
def test_patching_every_head_of_a_family_reproduces_the_runs_outputs(case):
    pipeline = prepared(case).pipeline
    assert_patching_reproduces(
        pipeline, lambda: case.generate(pipeline), lambda: case.generate(pipeline, 1)
    )


def test_recipes_and_sweeps_take_patches(tmp_path):
    live, model = tensors(0), Bare()
    source = with_outputs(tensors(1))
    source.save(tmp_path / "source.safetensors")
    edits = [hs.Patch("0:0", source, blend=0.5), hs.Patch("0:1", "mean")]
    hs.save_recipe(edits, tmp_path / "recipe.json")
    assert torch.equal(in_torch(tmp_path / "recipe.json", [live]), in_torch(edits, [live]))

    plain = attend(*live)
    for given, target in ((None, plain.mean(1, keepdim=True)), (source, attend(*tensors(1)))):
        options = {"edit": "patch", "source": given, "seeds": [0], "quiet": True}
        [row] = hs.sweep(model, lambda _: model(*live), "0:2", **options)
        assert_close(row["score"], (target - plain)[:, :, 2].abs().mean() / 4)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(hs.Error, match=r"lacks the output.*keep_output="):
        in_torch(hs.Patch("0:1", captured(tensors(1))), [tensors(0)])
    with pytest.raises(hs.Error, match="need a source run"):
        hs.Patch("0:1", "mean", source_step=2)
    (tmp_path / "r.json").write_text(
        '{"headscope_recipe": 1, "edits": [{"edit": "patch", "targets": "0:0"}]}'
    )
    with pytest.raises(hs.Error, match='needs a "source"'):
        hs.load_recipe(tmp_path / "r.json")
