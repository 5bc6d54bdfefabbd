"""Merged parts against one capture of the whole."""

import pytest
import torch

import headscope as hs
from recorded import ALL_HEADS, STEPS, record
from support import assert_close

MASK = torch.arange(72)[None] >= torch.arange(72)[:, None] // 8
SPLITS = {
    "blocks": [{"blocks": 2}, {"blocks": "0-1"}],
    "heads": [{"heads": 1}, {"heads": 0}],
    "steps": [{"steps": "0,2"}, {"steps": 1}],
    "streams": [{"streams": "cross", "probes": None}, {"streams": "self"}],
    "ragged": [{"heads": 0}, {"heads": 1, "steps": 0}, {"heads": 1, "steps": "1-"}],
}


def part(**options):
    settings = {"attn_mask": MASK, "keep_qkv": "all", "probes": {"self": {"corner": [0, 70]}}}
    return record(**settings | options)


@pytest.mark.parametrize("maps", ["mean", "steps"])
@pytest.mark.parametrize("split", SPLITS)
def test_parts_make_the_whole(tmp_path, split, maps):
    whole = part(maps=maps)
    hs.merge(part(maps=maps, **options) for options in SPLITS[split]).save(tmp_path / "run")
    merged = hs.load(tmp_path / "run")
    assert str(merged.metrics()) == str(whole.metrics())
    for head in ALL_HEADS:
        assert_close(merged.key_map(*head), whole.key_map(*head), 1e-7)
        assert_close(merged.query_map(*head), whole.query_map(*head), 1e-6)
        assert_close(merged.probe_map("corner", *head), whole.probe_map("corner", *head), 1e-7)
        assert_close(merged.attention_map(*head), whole.attention_map(*head), 0)
        for step in range(STEPS):
            assert_close(merged.kept(*head, step=step)["v"], whole.kept(*head, step=step)["v"], 0)


def test_what_two_parts_hold_alike_counts_once():
    merged = hs.merge(part(blocks="0-1"), part(blocks="1-2"))
    assert str(merged.metrics()) == str(part().metrics())


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"seed": 1}, "block 0.*different records of head 0"),
        ({"heads": 1, "grid": (2, 6, 6)}, "grids 3x4x6 and 2x6x6"),
        ({"heads": 1, "sample": 8}, "exact and another sampled at 8"),
        ({"heads": 1, "maps": "none"}, "maps="),
        ({"heads": 1, "probes": {"self": {"corner": 1}}}, "probe of one name"),
    ],
)
def test_a_conflict_is_refused(other, words):
    with pytest.raises(hs.Error, match=f"conflict.*{words}"):
        hs.merge(part(heads=0), part(**other))


def test_only_runs_merge():
    with pytest.raises(hs.Error, match="no runs"):
        hs.merge()
    with pytest.raises(hs.Error, match="give a run"):
        hs.merge("a.safetensors")
