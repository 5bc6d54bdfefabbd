"""The options that analyses, pictures and edits share reach the core, each under its own name."""

import functools
import inspect
import json

import numpy as np
import pytest
import torch

import headscope as hs
import recorded
from headscope._steer.recipes import flat_edits, native_edits

RECORDS = "stream stage step evaluation passes row"
STYLE = "colormap cell_size percentile frame_mode normalize frames opacity width height"
GRID = "upsample padding labels"
SHARED = {*f"targets blocks heads {RECORDS} {STYLE} {GRID}".split()}
BOX = (0, 0, 0.5, 1)

CALLS = {
    "plot.metrics": lambda run: (hs.plot.metrics, run),
    "plot.evolution": lambda run: (hs.plot.evolution, run),
    "plot.key_map": lambda run: (hs.plot.key_map, run),
    "plot.query_map": lambda run: (hs.plot.query_map, run),
    "plot.grid": lambda run: (hs.plot.grid, run),
    "plot.maps": lambda run: (hs.plot.maps, np.eye(3)),
    "compare": lambda run: (hs.compare, run, run),
    "candidates": lambda run: (functools.partial(hs.candidates, top=2, controls=2), run, run),
    "zone": lambda run: (hs.zone, run, BOX),
    "roles": lambda run: (hs.roles, run),
    "word_maps": lambda run: (hs.word_maps, run),
    "point_probe": lambda run: (hs.point_probe, run, 3),
    "region_probe": lambda run: (hs.region_probe, run, BOX),
    "Run.key_map": lambda run: (run.key_map, 0, 0),
    "Run.query_map": lambda run: (run.query_map, 0, 0),
    "Run.probe_map": lambda run: (run.probe_map, "fox", 0, 0),
    "Run.kept": lambda run: (run.kept, 0, 0),
    "Run.attention_map": lambda run: (run.attention_map, 0, 0),
    "Comparison.plot": lambda run: (hs.compare(run, run).plot,),
    "ZoneRanking.plot": lambda run: (hs.zone(run, BOX).plot,),
    "Roles.plot": lambda run: (hs.roles(run).plot,),
    "Maps.plot": lambda run: (hs.word_maps(run).plot,),
    "KeepMask.plot": lambda run: (hs.guidance.KeepMask([{}], 2).plot,),
    "plot_weights": lambda run: (hs.guidance.plot_weights, np.ones((2, 2, 2))),
}


@pytest.fixture(scope="module")
def run():
    with torch.no_grad():
        probes = {"self": {"fox": [2]}, "cross": {"fox": [2]}}
        return recorded.record(keep_qkv="all", keep_steps=0, probes=probes)


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_option_is_refused_by_its_own_name(name, run):
    function, *arguments = CALLS[name](run)
    options = SHARED & inspect.signature(function).parameters.keys()
    assert options
    for option in options:
        with pytest.raises(hs.Error, match=rf"^{option}\b"):
            function(*arguments, **{option: object()})


def contents(result):
    if isinstance(result, hs.Figure):
        return result.svg()
    return result.token_values if isinstance(result, hs.Maps) else result


@pytest.mark.parametrize("name", CALLS)
def test_none_and_the_default_that_a_signature_shows_agree(name, run):
    function, *arguments = CALLS[name](run)
    nones = dict.fromkeys(SHARED & inspect.signature(function).parameters.keys())
    if name == "plot_weights":
        del nones["frame_mode"]  # It shows all frames, and None is the mean, as in other pictures.
    if name == "region_probe":
        function = functools.partial(function, stream="cross")
        del nones["stream"]
    np.testing.assert_equal(contents(function(*arguments, **nones)), contents(function(*arguments)))


def written(edit, tmp_path):
    hs.save_recipe(edit, tmp_path / "recipe.json")
    [entry] = json.loads((tmp_path / "recipe.json").read_text())["edits"]
    return entry


@pytest.fixture(
    params=["Scale qk", "Scale vo", "Freeze blend", "Transfer blend", "Skip keep", "STG keep"]
)
def maker(request, run, tmp_path):
    """A function from options to an edit, and the name of one of its factors."""
    kind, factor = request.param.split()
    run.save(tmp_path / "source.safetensors")
    source = [run] if factor == "blend" else []
    return functools.partial(getattr(hs, kind), "1:0", *source), factor


def test_an_edit_applies_where_its_options_say(maker, tmp_path):
    make, _ = maker
    where = {"stream": "self", "steps": "1", "stages": "2", "rows": "3"}
    where |= {} if make.func is hs.STG else {"passes": "uncond"}
    entry = written(make(**where, zone=BOX, threshold=0.25, invert=True), tmp_path)
    assert where.items() <= entry.items()
    assert (entry["zone"]["threshold"], entry["zone"]["invert"]) == (0.25, True)

    nones = dict.fromkeys([*where, "passes", "zone", "threshold", "invert", "frame_size"])
    assert written(make(**nones), tmp_path) == written(make(), tmp_path)
    for option in ({"threshold": 0}, {"invert": True}, {"frame_size": (64, 64)}):
        with pytest.raises(hs.Error, match="give zone= too"):
            make(**option)


def test_a_factor_may_be_a_tensor_that_changes(maker, tmp_path):
    make, factor = maker
    tensor = torch.tensor([0.25], requires_grad=True)
    edit = make(**{factor: tensor})
    assert list(edit._factors) == [factor]
    assert edit._factors[factor] is tensor
    assert getattr(edit._native, factor) == 0.25
    assert edit._native.live_factors != make(**{factor: tensor})._native.live_factors

    tensor += 0.5
    [native] = native_edits([[edit]])
    assert getattr(native, factor) == 0.75
    assert written(edit, tmp_path) == written(make(**{factor: 0.75}), tmp_path)
    with pytest.raises(hs.Error, match=rf"{factor} is a tensor of shape \[2\]"):
        make(**{factor: torch.ones(2)})


def test_flat_edits_opens_lists_recipes_and_keep_masks(tmp_path):
    scale = hs.Scale("1:0", vo=0.5)
    hs.save_recipe(hs.STG("2:1"), tmp_path / "recipe.json")
    mask = hs.guidance.KeepMask([{"video_self": [1]}], 2)
    edits = list(flat_edits([[scale], tmp_path / "recipe.json", mask]))
    assert edits[0] is scale
    assert [type(edit) for edit in edits] == [hs.Scale, hs.STG, hs.Skip]
    assert all(edit._factors == {} and edit._native.live_factors is None for edit in edits)
