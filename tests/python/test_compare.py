"""`compare` and `candidates`, against NumPy on dense maps."""

import numpy as np
import pytest

import headscope as hs
from recorded import ALL_HEADS, by_head, dense, pairs, ranked, record, row_entropy
from support import assert_close


def entropy(seed):
    """[step, block, head]"""
    return row_entropy(dense(seed=seed)).mean(-1)


def sink(seed):
    return dense(seed=seed)[..., [0, -1]].sum(-1).mean(-1)


def zscore(a, b):
    return (a - b) / np.std([a, b])


@pytest.mark.parametrize("step", [None, 1])
@pytest.mark.parametrize(
    ("mode", "formula"),
    [
        ("absolute", lambda a, b: a - b),
        ("relative_pct", lambda a, b: 100 * (a - b) / np.maximum(abs(a), abs(b))),
        ("zscore", zscore),
    ],
)
def test_differences_their_order_and_the_ranges(mode, formula, step):
    a, b = (entropy(seed).mean(0) if step is None else entropy(seed)[step] for seed in (0, 1))
    result = hs.compare(record(0), record(1), "entropy", mode=mode, step=step)
    assert_close(by_head(result, "difference"), formula(a, b))
    assert_close(by_head(result, "b"), b)
    assert pairs(result) == ranked(abs(formula(a, b)))
    expected = {"min": a.min(), "max": a.max(), "mean": a.mean(), "std": a.std()}
    assert result.ranges["a"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("mode", ["absolute", "relative_pct", "zscore"])
def test_a_run_against_itself_is_zero_even_where_the_metric_is(mode):
    result = hs.compare(record(), record(), "extra", mode=mode)
    assert [row["difference"] for row in result] == [0] * 6
    assert pairs(result) == ALL_HEADS


def test_runs_are_aligned_by_real_numbers():
    with pytest.warns(hs.AnalysisWarning, match="the 1 heads that the runs share"):
        [row] = hs.compare(record(0, blocks="0-1"), record(1, blocks="1-2", heads=1))
    assert (row["block"], row["head"]) == (1, 1)
    assert_close(row["difference"], (entropy(0) - entropy(1)).mean(0)[1, 1])


def test_different_grids_compare_with_a_hint():
    a, b = record(), record(grid=(2, 4, 4))
    with pytest.warns(hs.AnalysisWarning, match="grids differ .3x4x6 and 2x4x4.*_norm"):
        assert len(hs.compare(a, b, "entropy")) == 6
    assert len(hs.compare(a, b, "entropy_norm")) == 6


def test_candidates_and_controls():
    parts = [zscore(metric(0).mean(0), metric(1).mean(0)) for metric in (entropy, sink)]
    score = np.abs(parts).mean(0)
    found = hs.candidates(record(0), record(1), ["entropy", "sink"], top=2, controls=3)
    assert pairs(found) == ranked(score)[:2]
    assert pairs(found.controls) == ranked(-score)[:3]
    for row in found + found.controls:
        head = row["block"], row["head"]
        expected = [score[head], parts[0][head], parts[1][head]]
        assert_close([row["score"], row["entropy"], row["sink"]], expected)


def test_random_controls_follow_their_seed_and_are_never_candidates():
    a, b = record(0), record(1)

    def draw(seed):
        return hs.candidates(a, b, top=2, controls=2, control_mode="random", seed=seed)

    assert draw(3).controls == draw(3).controls
    drawn = {pair for seed in range(30) for pair in pairs(draw(seed).controls)}
    assert drawn == set(ALL_HEADS) - set(pairs(draw(0)))


def test_too_few_heads_for_the_controls_get_a_warning():
    with pytest.warns(hs.AnalysisWarning, match="only 2 heads are left for the 12 controls"):
        assert len(hs.candidates(record(0), record(1), top=4).controls) == 2


def test_a_ranking_pastes_into_target_fields():
    found = hs.candidates(record(0), record(1), top=3, controls=0)
    for form in (found, found.csv(), found.targets(), found.csv().replace(",", "\t")):
        assert hs.parse_targets(form) == sorted(pairs(found))
    kept = record(keep_qk=found[:1])
    assert pairs(hs.point_probe(kept, 0).labels) == pairs(found[:1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "entrpy"}, "entrpy.*entropy"),
        ({"mode": "ratio"}, "absolute, relative_pct"),
        ({"stream": "cross"}, "run B.*self.*streams="),
        ({"step": 2}, "run B.*0-1.*steps="),
        ({"passes": "uncond"}, "run A.*cond.*passes="),
        ({"top": 0, "step": 0}, "at least 1"),
    ],
)
def test_what_a_run_lacks_is_named_with_the_option_that_records_it(options, words):
    with pytest.raises(hs.Error, match=words):
        hs.compare(record(), record(streams="self", steps="0-1"), **options)


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(hs.Error, match="share no head: A has 0:0-1, and B has 2:0-1"):
        hs.compare(record(blocks=0), record(blocks=2))
    with pytest.raises(hs.Error, match="positional metrics need self-attention"):
        hs.compare(record(), record(), "tube", stream="cross")


def test_heads_that_lack_a_step_get_a_warning():
    ragged = hs.merge(record(steps="0-1"), record(steps=2, blocks=0))
    with pytest.warns(hs.AnalysisWarning, match="run B: 4 of the 6 heads .* fewer steps"):
        hs.compare(record(), ragged)
