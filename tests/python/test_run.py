"""What a run holds, in memory, spilled and on disk."""

import json
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open

import headscope as hs
from support import GRID, ROOT, Model, assert_close, column, run_python, spy_on_sdpa, tokens

STEPS = 3
MASK = torch.arange(24)[None] >= torch.arange(24)[:, None] // 8


def generate(model):
    for step in range(STEPS):
        model(tokens(batch=2, seed=step), attn_mask=MASK)


def record(**options):
    model = Model(2)
    with hs.capture(model, grid=GRID, quiet=True, **options) as run:
        generate(model)
    return run


@pytest.fixture
def dense():
    """[step, block, row, head, query, key]"""
    with spy_on_sdpa() as maps:
        generate(Model(2))
    return torch.stack(maps).unflatten(0, (STEPS, 2))


@pytest.fixture(params=["memory", "spilled", "file"])
def make_run(request, tmp_path):
    def make(**options):
        run = record(memory_budget="4GB" if request.param == "memory" else "1kB", **options)
        if request.param == "file":
            run.save(tmp_path / "run.safetensors")
            return hs.load(tmp_path / "run.safetensors")
        return run

    return make


def test_mean_maps(make_run, dense):
    run = make_run(probes={"sa": {"corner": [0, 5]}})
    head = dense[:, 1, :, 1]
    focus = 1 - torch.special.entr(head).sum(-1) / np.log(24)
    assert_close(run.key_map(1, 1), head.mean((0, 1, 2)), 1e-6)
    assert_close(run.query_map(1, 1, row=0), focus[:, 0].mean(0))
    assert_close(run.probe_map("corner", 1, 1), head[..., [0, 5]].sum(-1).mean((0, 1)))


def test_step_maps_are_right_to_half_precision(make_run, dense):
    run = make_run(maps="steps")
    assert_close(24 * run.key_map(0, 1, step=2, row=1), 24 * dense[2, 0, 1, 1].mean(0), 2**-11)
    assert_close(24 * run.key_map(0, 1), 24 * dense[:, 0, :, 1].mean((0, 1, 2)), 2**-11)


def test_kept_heads_give_rows_columns_and_maps_with_their_mask(make_run, dense):
    run = make_run(keep_qk="1:0", keep_qkv="1:1")
    where = {"step": 1, "row": 1}
    expected = dense[1, 1, 1, 0]
    assert_close(run.attention_map(1, 0, **where), expected, 1e-6)
    assert_close(run.attention_map(1, 0, queries=[20, 3], **where), expected[[20, 3]], 1e-6)
    assert_close(run.attention_map(1, 0, keys=1, **where), expected[:, 1:2], 1e-6)
    assert_close(run.attention_map(1, 1), dense[:, 1, :, 1].mean((0, 1)), 1e-6)
    assert run.kept(1, 0, **where).keys() == {"q", "k"}


def test_kept_tensors_are_the_model_s_own(make_run):
    kept = make_run(keep_qkv="0:1", keep_steps=2).kept(0, 1, row=1)
    attention, x = Model(2).layers[0].first, tokens(batch=2, seed=2)
    for name, values in {
        "q": 3 * attention.to_q(x),
        "k": attention.to_k(x),
        "v": attention.to_v(x),
    }.items():
        np.testing.assert_array_equal(kept[name], values[1, :, 8:])


def test_metrics_average_rows_and_rank(dense):
    run = record()
    entropy = torch.special.entr(dense).sum(-1).mean(-1)
    rows = run.metrics()
    assert list(rows[0])[:9] == [
        "stream",
        "block",
        "head",
        "stage",
        "step",
        "evaluation",
        "sigma",
        "pass",
        "entropy",
    ]
    assert_close(column(rows, "entropy"), entropy.mean(2).flatten())
    ranked = run.metrics(mean_steps=True, sort="entropy", top=3)
    assert_close(column(ranked, "entropy"), entropy.mean((0, 2)).flatten().topk(3).values)
    assert column(ranked, "step") == [None] * 3


def test_a_sampled_run_says_so():
    run = record(sample=6)
    assert run.metrics()[0]["entropy_error"] > 0
    assert np.isfinite(run.query_map(0, 0)).sum() == 6
    assert "sampled, 6 queries" in str(run)


def test_any_safetensors_reader_opens_it_and_the_mask_is_stored_once(tmp_path):
    record(keep_qk="all").save(tmp_path / "run")
    with safe_open(tmp_path / "run", "np") as file:
        assert file.metadata()["headscope_format"] == "1"
        assert json.loads(file.metadata()["headscope_index"])["complete"]
        shapes = {name: file.get_tensor(name).shape for name in file.keys()}  # noqa: SIM118
    assert shapes["metrics.0"] == (STEPS * 2 * 2, 2, len(hs._core.METRICS))
    assert shapes["mask_rows.0"] == (1, 3, 24)
    assert sum(not name.endswith(".crc") for name in shapes) == 18


def test_a_loaded_run_can_be_saved_over_its_own_file(tmp_path):
    path = tmp_path / "прогон 1.safetensors"
    record().save(path)
    before = path.read_bytes()
    run = hs.load(path)
    run.save(path)
    assert path.read_bytes() == before
    assert run.key_map(0, 0).sum() == pytest.approx(1)


def test_a_run_of_format_1_opens_whole():
    run = hs.load(ROOT / "tests/fixtures/format1.safetensors")
    expected = json.loads((ROOT / "tests/fixtures/format1.json").read_text())
    assert_close(column(run.metrics(), "tube"), expected["tube"])
    assert_close(run.key_map(1, 1), expected["key_map"])
    assert_close(run.probe_map("corner", 1, 1), expected["probe_map"])
    assert_close(run.attention_map(1, 1, queries=20)[0], expected["row"])


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda run: run.key_map(5, 0), "no block 5 here; choose from 0-1"),
        (lambda run: run.key_map(0, 2), "no head 2 here; choose from 0-1"),
        (lambda run: run.key_map(0, 0, step=1), "maps='steps'"),
        (lambda run: run.key_map(0, 0, step=0), "maps='steps'"),
        (lambda run: run.key_map(0, 0, passes="uncond"), "no pass uncond here; choose from cond"),
        (lambda run: run.key_map(0, 0, stream="ca"), "no stream 'ca' here; choose from self"),
        (lambda run: run.key_map(0.5, 0), "block=0.5"),
        (lambda run: run.key_map(1, None), "head=None"),
        (lambda run: run.probe_map("cat", 0, 0), "no probe 'cat'"),
        (lambda run: run.attention_map(0, 0), "keeps 1:0 at step 0-2; capture with keep_qk='0:0'"),
        (lambda run: run.attention_map(1, 0, queries=24), "query 24 is out of range"),
        (lambda run: run.attention_map(1, 0, max_size="1kB"), "takes 2.3 kB"),
        (lambda run: run.kept(1, 0), "choose one with step= and row="),
        (lambda run: run.metrics(sort="focus"), "choose from entropy"),
        (lambda run: run.metrics(steps="7-"), "no step 7- here; choose from 0-2"),
        (lambda run: run.save("no/such/folder/run"), "does not exist"),
    ],
)
def test_asking_for_what_it_lacks_lists_what_it_has(ask, words):
    with pytest.raises(hs.Error, match=words):
        ask(record(keep_qk="1:0"))


def test_without_maps_the_error_names_the_option():
    with pytest.raises(hs.Error, match="maps='mean'"):
        record(maps="none").key_map(0, 0)


def test_running_out_of_budget_keeps_the_earlier_steps():
    model = Model(2)
    capture = hs.capture(model, keep_qk="all", memory_budget="20kB", disk_budget="10kB")
    with pytest.raises(hs.Error, match=r"needs .* room for 20 kB in memory"), capture as run:
        generate(model)
    assert run.attention_map(1, 1, step=1).shape == (24, 24)
    assert len(run.metrics()) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_budget_holds(tmp_path):
    script = """
import re, sys
import torch, headscope as hs

def resident():
    return int(re.search(r"VmRSS:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024

class Attention(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

model, x = Attention(), torch.randn(1, 32, 64, 256)
with hs.capture(model, keep_qkv="all", memory_budget="20MB", spill_dir=sys.argv[1]) as run:
    model(x)
    before = resident()
    for _ in range(60):
        model(x)
run.save(sys.argv[1] + "/run")
print(resident() - before)
"""
    assert int(run_python(script, tmp_path)) < 80e6
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert (tmp_path / "run").stat().st_size > 380e6
    (tmp_path / "run").unlink()
