"""Named segments and their on_NAME metrics, against dense float64 attention."""

import numpy as np
import pytest
import torch

import headscope as hs
from headscope import _core, _engines
from support import GRID, ROOT, TOKENS, Model, assert_close, column, spy_on_sdpa, tokens
from test_gpu_capture import HEADS, NORM, blocks, latents, traffic_of

PARTS = [("class", 1), ("text", 7), ("grid", GRID), ("reference", 12), ("text", 3)]
COUNT = 1 + 7 + TOKENS + 12 + 3
ON_GRID = slice(8, 8 + TOKENS)
KEYS = {"class": [0], "reference": [*range(32, 44)], "text": [*range(1, 8), 44, 45, 46]}


def record(segments=PARTS, count=COUNT, mask=None, **options):
    """The run, and its dense maps as [step and block, head, query, key]."""
    model = Model(2)
    with spy_on_sdpa() as maps:
        for step in range(2):
            model(tokens(count, seed=step), attn_mask=mask)
    with hs.capture(model, segments=segments, quiet=True, **options) as run:
        for step in range(2):
            model(tokens(count, seed=step), attn_mask=mask)
    return run, torch.cat(maps)


@pytest.mark.parametrize("engine", ["cpu", "torch"])
@pytest.mark.parametrize("maps", ["mean", "steps", "none"])
def test_each_segment_has_its_share_and_extra_is_their_sum(engine, maps):
    run, dense = record(engine=engine, maps=maps)
    rows = run.metrics()
    assert run.columns == ["on_class", "on_reference", "on_text", "output_norm"]
    for name, keys in KEYS.items():
        expected = dense[:, :, ON_GRID, keys].sum(-1).mean(-1)
        assert_close(column(rows, f"on_{name}"), expected.flatten(), 1e-5)
    assert_close(
        [sum(row[name] for name in run.columns[:-1]) for row in rows], column(rows, "extra")
    )


@pytest.mark.parametrize("engine", ["cpu", "torch"])
@pytest.mark.parametrize("sample", [None, 20, 1000])
def test_dead_and_unsampled_queries_are_left_out(engine, sample):
    mask = torch.ones(COUNT, COUNT, dtype=torch.bool)
    mask[12:17] = False
    run, dense = record(mask=mask, engine=engine, sample=sample)
    taken = np.flatnonzero(~np.isnan(run.query_map(0, 0)))
    taken = taken[(taken >= ON_GRID.start) & (taken < ON_GRID.stop)]
    assert len(taken) == TOKENS - 5 if sample != 20 else 4 < len(taken) < 12
    rows = run.metrics()
    for name, keys in KEYS.items():
        masses = dense[:, :, taken][..., keys].sum(-1).flatten(0, 1)
        assert_close(column(rows, f"on_{name}"), masses.mean(-1), 1e-5)
        if sample is None:
            assert f"on_{name}_error" not in rows[0]
            continue
        variance = masses.diff().square().mean(-1) / 2
        error = (variance / len(taken) * max(0, 1 - sample / COUNT)).sqrt()
        assert_close(column(rows, f"on_{name}_error"), error, 1e-5)


@pytest.mark.parametrize("engine", ["cpu", "torch"])
def test_a_lone_segment_is_extra_and_equals_its_probe(engine):
    options = {"count": TOKENS + 7, "engine": engine, "sample": 16}
    alone, _ = record({"text": 7, "grid": GRID, "padding": 0}, **options)
    assert set(column(alone.metrics(), "on_padding")) == {0}
    assert column(alone.metrics(), "on_text") == column(alone.metrics(), "extra")

    # The last key is masked, so the probe of the text measures all of `extra`, errors too.
    mask = torch.arange(TOKENS + 8)[None] < TOKENS + 7
    options |= {"count": TOKENS + 8, "mask": mask}
    rows = record({"text": 7, "grid": GRID, "padding": 1}, **options)[0].metrics()
    assert_close(column(rows, "on_text"), column(rows, "extra"), 1e-6)
    assert_close(column(rows, "on_text_error"), column(rows, "extra_error"), 1e-6)


@pytest.mark.parametrize("engine", ["cpu", "torch"])
def test_segments_change_nothing_else(engine):
    options = {"engine": engine, "heads": 1, "probes": {"self": {"": [0], "text": [9, 10]}}}
    run, dense = record(**options)
    plain, _ = record(None, grid=GRID, extra=(8, 15), **options)
    assert plain.columns == ["output_norm"]
    for row, other in zip(run.metrics(), plain.metrics(), strict=True):
        assert str({name: row[name] for name in other}) == str(other)
    for name in ("", "text"):
        assert np.array_equal(run.probe_map(name, 1, 1), plain.probe_map(name, 1, 1))
    expected = dense[:, 1, ON_GRID, KEYS["text"]].sum(-1).mean(-1)
    assert_close(column(run.metrics(), "on_text"), expected, 1e-5)
    assert run._native.byte_size() - plain._native.byte_size() == 4 * 3 * 4  # No maps of them.


def test_without_a_grid_all_queries_count():
    run, dense = record({"text": 7, "audio": COUNT - 7})
    assert_close(column(run.metrics(), "on_text"), dense[..., :7].sum(-1).mean(-1).flatten(), 1e-5)


def test_a_run_keeps_its_segments(tmp_path):
    run, _ = record(sample=20)
    run.save(tmp_path / "run")
    parts = [record(sample=20, heads=head)[0] for head in (1, 0)]
    for other in (hs.load(tmp_path / "run"), hs.merge(parts)):
        assert other.segments == [{"self": {"queries": PARTS, "keys": PARTS}}]
        assert str(other.metrics()) == str(run.metrics())
        assert "class 1, text 7, grid 24, reference 12, text 3" in str(other)
    renamed, _ = record([*PARTS[:-1], ("padding", 3)], sample=20, heads=1)
    with pytest.raises(hs.Error, match="has the segments"):
        hs.merge(parts[1], renamed)


def test_undeclared_segments_follow_from_the_streams():
    run = hs.load(ROOT / "tests/fixtures/format1-ltx.safetensors")
    [stage] = run.segments
    assert stage["video_self"]["keys"] == stage["video_text"]["queries"] == [("grid", (2, 2, 3))]
    assert stage["video_text"]["keys"] == [("text", len(run.key_map(0, 1, stream="video_text")))]
    plain, _ = record(None, grid=GRID, extra=(8, 15))
    assert plain.segments[0]["self"]["keys"] == [("extra", 8), ("grid", GRID), ("extra", 15)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": {"text": 7, "grid": GRID}}, "have 31 tokens.* 47 keys; correct the segments"),
        ({"segments": {"text": 7}}, "have 7 tokens.*correct the segments"),
        ({"segments": {"grid": 24}}, "frames, rows, columns"),
        ({"segments": {"video": GRID}}, "only the one named 'grid'"),
        ({"segments": [("grid", GRID), ("grid", GRID)]}, "one grid"),
        ({"segments": {"text": -1}}, "'text' has -1 tokens"),
        ({"segments": {"text": 1.5}}, "whole number"),
        ({"segments": {"": 47}}, "needs a name"),
        ({"segments": {"error": 47}}, "standard error"),
        ({"segments": {}}, "is empty"),
        ({"segments": "text"}, "names and sizes"),
        ({"segments": ["text", 47]}, "a name and a size"),
        ({"grid": GRID}, "not both"),
    ],
)
def test_bad_segments_are_refused(options, message):
    with pytest.raises(hs.Error, match=message):
        record(**options)


@pytest.mark.parametrize("engine", ["cuda", "torch"])
@pytest.mark.parametrize("options", [{}, {"sample": 9}, {"maps": "none"}])
def test_on_a_device_the_shares_come_back_with_the_summaries(device, engine, options, monkeypatch):
    options = {"segments": {"text": 5, "grid": (2, 2, 4), "reference": 3}, **options}
    traffic = traffic_of(blocks(5), device, engine=engine, **options)
    assert (traffic.syncs, traffic.downloaded) == (1, 5 * HEADS * ((10 + 2) * 3 + NORM) * 4)

    def rows():
        torch.manual_seed(0)
        model = blocks(1)
        with hs.capture(model, engine=engine, quiet=True, **options) as run:
            model(latents(device, batch=2))
        return run.metrics(row=1)

    def on_cpu(slices, options, backend, threads, rows):
        calls = [call.with_rows(rows).to_cpu().native() for call in slices]
        return _core.profile(calls, options, _core.Engine.cpu, 0)

    on_device = rows()
    monkeypatch.setattr(_engines, "start_profile", on_cpu)
    for row, expected in zip(on_device, rows(), strict=True):
        assert row == pytest.approx(expected, abs=1e-4, nan_ok=True)
