"""A capture on a device: what stays there, when it comes back, and that the run is the same."""

import forward
import pytest
import torch
import torch.nn.functional as F
from traffic import Traffic

import headscope as hs
from headscope import _core, _engines
from headscope._base import memory as _memory
from headscope._capture import means as _means
from headscope._capture import pending as _pending
from support import assert_close

HEADS, TOKENS = 2, 24
GRID = (2, 3, 4)
NORM = 1
"""The number that each head has for `output_norm`."""


class Attention(torch.nn.Module):
    def __init__(self, cuts=(TOKENS,)):
        super().__init__()
        self.cuts = cuts

    def forward(self, x):
        heads = x.unflatten(2, (HEADS, -1)).transpose(1, 2)
        parts = [F.scaled_dot_product_attention(q, heads, heads) for q in heads.split(self.cuts, 2)]
        return x + torch.cat(parts, 2).transpose(1, 2).flatten(2).roll(1, 1)


def blocks(count, **options):
    return torch.nn.Sequential(*(Attention(**options) for _ in range(count)))


def latents(device, step=0, batch=1):
    noise = torch.randn(batch, TOKENS, HEADS * 64, generator=torch.Generator().manual_seed(step))
    return (noise / 2).to(device, torch.bfloat16)


def record(model, device, steps=3, between=lambda run: None, **options):
    options = {"grid": GRID, "probes": {"self": {"some": [3, 4]}}, "quiet": True} | options
    with hs.capture(model, **options) as run:
        for step in range(steps):
            model(latents(device, step, batch=2))
            between(run)
    return run


def assert_same_run(actual, expected, tolerance=1e-4, **where):
    for row, other in zip(actual.metrics(), expected.metrics(), strict=True):
        assert row == pytest.approx(other, abs=1e-4, nan_ok=True)
        head = row["block"], row["head"]
        assert_close(actual.key_map(*head, **where), expected.key_map(*head, **where), tolerance)
        assert_close(
            actual.query_map(*head, **where), expected.query_map(*head, **where), tolerance
        )
        assert_close(
            *(run.probe_map("some", *head, **where) for run in (actual, expected)), tolerance
        )


@pytest.fixture
def on_host(monkeypatch):
    """Records with the cpu engine what a model computes on any device."""

    def run(*arguments, **options):
        def on_cpu(slices, options, backend, threads, rows):
            calls = [call.with_rows(rows).to_cpu().native() for call in slices]
            return _core.profile(calls, options, _core.Engine.cpu, 0)

        with monkeypatch.context() as patch:
            patch.setattr(_engines, "start_profile", on_cpu)
            return record(*arguments, **options)

    return run


@pytest.mark.parametrize("engine", ["cuda", "torch"])
@pytest.mark.parametrize("sample", [None, 9])
def test_the_run_is_the_cpu_engine_s(device, on_host, engine, sample, tmp_path):
    model = torch.nn.Sequential(Attention(), Attention(cuts=(1, 9, 14)))
    record(model, device, engine=engine, sample=sample).save(tmp_path / "run.safetensors")
    expected = on_host(model, device, sample=sample)
    assert_same_run(hs.load(tmp_path / "run.safetensors"), expected, row=1)


def test_maps_of_each_step_come_back(device, on_host):
    runs = (make(blocks(2), device, maps="steps") for make in (record, on_host))
    assert_same_run(*runs, tolerance=2**-10, step=1)  # They are stored in float16.


def test_a_run_that_is_read_while_open_is_whole(device, on_host):
    seen, expected = [], []
    record(blocks(2), device, between=lambda run: seen.append(run.key_map(1, 1)))
    on_host(blocks(2), device, between=lambda run: expected.append(run.key_map(1, 1)))
    assert_close(torch.tensor([*map(list, seen)]), [*map(list, expected)], 1e-6)


def test_an_exception_loses_nothing(device):
    model = torch.nn.Sequential(*blocks(3), torch.nn.Linear(1, 1))
    with pytest.raises(RuntimeError), hs.capture(model, quiet=True) as run:
        model(latents(device))
    assert [row["block"] for row in run.metrics(heads=0)] == [0, 1, 2]
    assert run.key_map(2, 0).sum() == pytest.approx(1)


def traffic_of(model, device, **options):
    """Of a capture's second forward."""
    with hs.capture(model, quiet=True, **options):
        model(latents(device))
        x = latents(device)
        with Traffic(device) as traffic:
            model(x)
    return traffic


@pytest.mark.parametrize("engine", ["cuda", "torch"])
@pytest.mark.parametrize("options", [{}, {"sample": 9}, {"maps": "none"}])
def test_only_summaries_come_back_and_only_once_a_forward(device, engine, options):
    traffic = traffic_of(blocks(5), device, engine=engine, grid=GRID, **options)
    assert (traffic.syncs, traffic.downloaded) == (1, 5 * HEADS * (10 * 3 + NORM) * 4)


@pytest.mark.filterwarnings("ignore:.*several attention calls")
def test_a_module_that_runs_again_waits_for_nothing(device):
    model = torch.nn.Sequential(*[Attention()] * 3)
    assert traffic_of(model, device).syncs == 1
    assert {row["evaluation"] for row in record(model, device, steps=1).metrics()} == {0, 1, 2}


@pytest.mark.parametrize(("streams", "copies"), [("all", 2 * 2 * 4), ("video_text", 0)])
def test_ltx2_s_slices_are_never_compared_and_copied_only_to_be_recorded(
    counters, monkeypatch, streams, copies
):
    def in_slices(self):
        q, k, v, mask = self._arguments
        for part in q.tensor_split(2, 2) if q.shape == k.shape else [q]:
            forward.idle_attention(part, k, v, mask)

    monkeypatch.setattr(forward.Attention, "forward", in_slices)
    model = forward.LTX2VideoTransformer3DModel(2, GRID, "cpu")
    with (
        forward.without_a_gpu(),
        hs.capture(model, streams=streams, quiet=True),
        torch.inference_mode(),
        torch.profiler.profile() as profiler,
    ):
        model(**model.inputs)
    names = [event.name for event in profiler.events() if event.cpu_parent is None]
    assert (names.count("aten::clone"), names.count("aten::equal")) == (copies, 0)


def test_means_come_back_with_the_last_step_that_is_captured(device):
    summaries, maps = (2 * HEADS * count * 4 for count in (2 * 3 + NORM, 2 * TOKENS))
    assert traffic_of(blocks(2), device, steps="0-2").downloaded == summaries
    assert traffic_of(blocks(2), device, steps="0-1").downloaded == summaries + maps


def test_v_comes_back_only_where_it_is_kept(device):
    plain, with_qk, with_v = (
        traffic_of(blocks(1), device, **keep).downloaded
        for keep in ({}, {"keep_qk": "0:all"}, {"keep_qk": "0:0", "keep_qkv": "0:1"})
    )
    one_head = TOKENS * 64 * 2
    assert (with_qk - plain, with_v - plain) == (4 * one_head, 5 * one_head)
    run = record(blocks(1), device, steps=1, keep_qk="0:0", keep_qkv="0:1")
    assert_close(run.kept(0, 1, row=1)["v"], latents("cpu", batch=2)[1, :, 64:], 0)


def test_edits_wait_for_nothing_and_copy_no_slice(device):
    model = blocks(2, cuts=(10, 14))
    source = record(blocks(2), device, steps=1, keep_qkv="all")
    edits = [hs.Scale("0:1", qk=2, vo=0.5), hs.Transfer("1:0", source=source), hs.Skip("1:1")]
    x = latents(device, batch=2)
    with hs.steer(model, *edits), Traffic(device) as traffic:
        model(x)
    assert traffic.syncs == 0


def test_kept_tensors_on_their_way_are_bounded(device, monkeypatch):
    monkeypatch.setattr(_pending, "_MAX_BYTES", 2 * 2 * TOKENS * 64 * 2)  # Those of two calls.
    model, recorded = blocks(5), []
    with hs.capture(model, keep_qk="all:0", quiet=True) as run:
        for block in model:
            block.register_forward_hook(lambda *_: recorded.append(run._own.record_count))
        model(latents(device))
    assert recorded == [0, 0, 3, 3, 3]


def test_means_leave_a_device_that_is_nearly_full(device, on_host, monkeypatch):
    one_mean = 2 * HEADS * 3 * TOKENS * 4
    monkeypatch.setattr(_memory, "spare_bytes", lambda _: 1.5 * one_mean)
    monkeypatch.setattr(_means, "_BYTES_BETWEEN_CHECKS", 0)
    held = []
    deliver = _means.DeviceMeans.deliver
    monkeypatch.setattr(
        _means.DeviceMeans, "deliver", lambda self: held.append(len(self._means)) or deliver(self)
    )
    run = record(blocks(4), device)
    assert [count for count in held if count] == [2]
    assert_same_run(run, on_host(blocks(4), device))


def test_means_come_back_each_forward_once_the_run_spills(device, on_host, tmp_path):
    run = record(blocks(2), device, memory_budget=0, spill_dir=tmp_path)
    assert_same_run(run, on_host(blocks(2), device))
    traffic = traffic_of(blocks(2), device, memory_budget=0, spill_dir=tmp_path)
    assert traffic.downloaded == 2 * HEADS * (2 * 3 + NORM + 2 * TOKENS) * 4


def test_a_forward_of_ltx2_takes_few_launches_syncs_and_bytes(counters):
    model = forward.LTX2VideoTransformer3DModel(3, GRID, "cpu")
    with forward.without_a_gpu(), hs.capture(model, quiet=True) as run, Traffic("cpu") as traffic:
        run.label(passes=["uncond", "cond"])
        model(**model.inputs)
    assert counters.launches == 3 * (6 * 5 + 2 * 4)
    summaries = 3 * forward.HEADS * ((2 * 10 + 4 * 2) * 3 + 6 * 2 * NORM) * 4
    predictions = 2 * (TOKENS + forward.AUDIO_TOKENS) * forward.CHANNELS * 4
    assert traffic.downloaded == summaries + predictions
    assert traffic.syncs <= 5
