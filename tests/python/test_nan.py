"""A head whose attention is NaN is named, with its place, and is never ranked."""

import math

import numpy as np
import pytest
import torch

import headscope as hs
from recorded import ALL_HEADS, VIDEO, generate, pairs, record
from support import Model, headscope, tokens
from test_report import drag, listed, show  # noqa: F401

BOX = (0, 0, 0.5, 0.5)
ONE_HEAD = "head 1 is NaN in self block 2 at step 0-2 of stage 0"
ALL_AT_THE_END = "heads are NaN in self block 0-2 at step 2 of stage 0"

RANKINGS = {
    "metrics": lambda run, **at: run.metrics(streams="self", mean_steps=True, sort="tube", **at),
    "ascending": lambda run: run.metrics(
        streams="self", mean_steps=True, sort="sink", ascending=True
    ),
    **{
        mode: lambda run, mode=mode: hs.zone(run, BOX, mode)
        for mode in ("key_mass", "query_mass", "both", "within")
    },
    "compare as A": lambda run: hs.compare(run, record(1)),
    "compare as B": lambda run: hs.compare(record(1), run),
}


@pytest.fixture(scope="module")
def one_head():
    """The last block's second head, which feeds no other self-attention."""
    model = Model()
    with torch.no_grad():
        model.layers[2].first.to_k.weight[-1] = math.nan
        options = {"grid": VIDEO, "keep_qk": "all", "streams": "self", "quiet": True}
        with pytest.warns(hs.CaptureWarning), hs.capture(model, **options) as run:
            generate(model)
    return run


@pytest.fixture(scope="module")
def last_step():
    model = Model()
    options = {"grid": VIDEO, "keep_qk": "all", "maps": "steps", "streams": "self", "quiet": True}
    with torch.no_grad(), pytest.warns(hs.CaptureWarning), hs.capture(model, **options) as run:
        [model(tokens(72, seed=step) * size) for step, size in enumerate((1, 1, math.inf))]
    return run


@pytest.mark.parametrize("name", RANKINGS)
def test_the_other_heads_are_ranked_as_if_it_were_not_there(name, one_head):
    with pytest.warns(hs.AnalysisWarning) as caught:
        ranking = RANKINGS[name](one_head)
    assert [ONE_HEAD in str(one.message) for one in caught] == [True]
    sound = pairs(RANKINGS[name](record(keep_qk="all")))
    assert pairs(ranking) == [pair for pair in sound if pair != (2, 1)]


def test_it_is_neither_a_candidate_nor_a_control(one_head):
    with pytest.warns(hs.AnalysisWarning, match=ONE_HEAD):
        found = hs.candidates(one_head, record(1), top=2, controls=3)
    assert sorted(pairs(found) + pairs(found.controls)) == ALL_HEADS[:-1]


@pytest.mark.parametrize(
    "analyse", [*RANKINGS.values(), hs.roles, lambda run: hs.candidates(run, record(1))]
)
def test_with_no_head_left_the_error_names_the_step(analyse, last_step):
    with pytest.raises(hs.Error, match=ALL_AT_THE_END):
        analyse(last_step)


def test_the_steps_before_are_ranked_without_a_word(last_step):
    assert len(hs.zone(last_step, BOX, step=1)) == len(hs.roles(last_step, step=1)) == 6
    assert len(last_step.metrics(steps="0-1", sort="tube")) == 12
    with pytest.warns(hs.AnalysisWarning, match=ALL_AT_THE_END):
        assert {row["step"] for row in last_step.metrics(sort="tube")} == {0, 1}
    with pytest.raises(hs.Error, match=ALL_AT_THE_END):
        hs.plot.metrics(last_step, step=2)


@pytest.mark.parametrize(
    "look",
    [
        hs.roles,
        hs.plot.metrics,
        hs.plot.evolution,
        hs.plot.grid,
        lambda run: run.key_map(2, 1),
        lambda run: run.query_map(2, 1),
        lambda run: run.attention_map(2, 1, queries=0),
    ],
)
def test_pictures_and_maps_name_it(look, one_head):
    with pytest.warns(hs.AnalysisWarning, match=ONE_HEAD):
        look(one_head)


def test_a_metric_that_does_not_apply_is_not_taken_for_it():
    run = record(sample=4)
    assert "NaN" not in str(run)
    assert "nan" not in run.info
    assert np.isnan(run.query_map(0, 0)).any()
    assert len(run.metrics(sort="tube", mean_steps=True)) == 12
    with pytest.raises(hs.Error, match="positional metrics need self-attention"):
        run.metrics(streams="cross", sort="tube")


def test_the_run_and_the_command_name_it(one_head, tmp_path):
    assert ONE_HEAD in str(one_head)
    assert ONE_HEAD in one_head.info["nan"]
    one_head.save(path := tmp_path / "run")
    assert ONE_HEAD in headscope(f"inspect {path}").stdout
    assert ONE_HEAD in headscope(f"metrics {path}").stderr
    for line in (f"metrics {path} --sort tube", f"zone {path} --box 0,0,0.5,0.5"):
        done = headscope(f"{line} --format targets")
        assert ONE_HEAD in done.stderr
        assert sorted(done.stdout.split()) == ["0,0", "0,1", "1,0", "1,1", "2,0"]
    done = headscope(f"point {path} --at 0 --format targets")
    assert ONE_HEAD in done.stderr
    assert "2,1" not in done.stdout


def test_the_report_names_it(one_head, last_step, show):  # noqa: F811
    page = show(one_head)
    assert ONE_HEAD in page.inner_text("#warnings")
    assert sorted(listed(page, "ranking")[0]) == ALL_HEADS[:-1]
    page = show(last_step)
    assert ALL_AT_THE_END in page.inner_text("#heatmap-caption")
    drag(page, (0, 0), (1, 2))
    assert ALL_AT_THE_END in page.inner_text("#zone-caption")
    assert listed(page, "zone-ranking")[0] == []
