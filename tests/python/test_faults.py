"""Kills, full disks, lack of memory, forks, threads and long use."""

import concurrent.futures
import contextlib
import os
import resource
import signal
import subprocess
import sys
import textwrap
import time

import pytest
import torch

import headscope as hs
from headscope import _engines
from recorded import VIDEO, generate, record
from support import ROOT, Model, assert_untouched, run_python, sites, tokens

PRELUDE = f"""
import os, resource, signal, sys, warnings
sys.path.insert(0, {str(ROOT / "tests/python")!r})
import torch, headscope as hs
from support import Model, tokens
torch.set_grad_enabled(False)
model = Model()
"""


def script(text):
    return PRELUDE + textwrap.dedent(text)


@contextlib.contextmanager
def small_disk(size=60_000):
    """Files cannot grow past a size, which fails a write as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_kill_during_a_save_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "run.safetensors"
    record().save(path)
    old = path.read_bytes()
    saver = script("""
        with hs.capture(model, keep_qkv="all") as run:
            model(tokens(900))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # It kills in the middle of the writing.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        run.save(sys.argv[1])
    """)
    assert subprocess.run([sys.executable, "-c", saver, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old


def test_a_killed_capture_that_spilled_leaves_its_finished_steps(tmp_path, capsys):
    options = {"keep_qkv": "all", "memory_budget": "30kB", "spill_dir": str(tmp_path / "spill")}
    capturer = script(f"""
        with hs.capture(model, grid={VIDEO}, **{options}):
            for step in range(3):
                if step == 2:
                    model.layers[2].register_forward_pre_hook(lambda *_: os.kill(os.getpid(), 9))
                model(tokens(72, seed=step), tokens(7))
    """)
    assert subprocess.run([sys.executable, "-c", capturer]).returncode == -signal.SIGKILL
    [left] = (tmp_path / "spill").glob("capture-*.safetensors")
    hs.load(left).save(tmp_path / "recovered.safetensors")

    model = Model()
    with hs.capture(model, grid=VIDEO, steps="0-1", **options) as expected:
        generate(model)
    assert "captures that were killed" in capsys.readouterr().err
    assert len(list((tmp_path / "spill").iterdir())) == 2
    spill = left.with_suffix(".spill")
    spill.write_bytes(bytes(spill.stat().st_size))  # As a power cut may leave it.
    with pytest.raises(hs.Error, match="spill' is damaged"):
        hs.load(left).kept(0, 1, step=1)
    for path in (tmp_path / "spill").iterdir():
        path.unlink()

    run = hs.load(tmp_path / "recovered.safetensors")
    assert not run.info["complete"]
    assert str(run.metrics()) == str(expected.metrics())
    for block in range(3):
        assert (run.key_map(block, 1) == expected.key_map(block, 1)).all()
        for step in (0, 1):
            ours, theirs = (one.kept(block, 1, step=step) for one in (run, expected))
            assert all((ours[name] == theirs[name]).all() for name in "qkv")


def test_a_full_disk_fails_a_save_and_loses_nothing(tmp_path):
    path, run = tmp_path / "run.safetensors", record(keep_qkv="all")
    path.write_text("old")
    with small_disk(), pytest.raises(hs.Error, match=r"cannot write .*run\.safetensors"):
        run.save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    run.save(path)
    assert str(hs.load(path).metrics()) == str(run.metrics())


def test_a_disk_that_fills_during_a_capture_costs_only_tensors(tmp_path):
    with pytest.warns(hs.CaptureWarning), small_disk():
        run = record(keep_qkv="all", memory_budget=0, spill_dir=tmp_path)
    assert str(run.metrics()) == str(record().metrics())
    assert any(
        "only the metrics of self block 0-2 at step 2" in one for one in run.info["warnings"]
    )
    assert run.kept(0, 0, step=0)["q"].any()
    run.save(tmp_path / "run.safetensors")


def test_out_of_memory_on_a_device_spares_the_generation(monkeypatch):
    model, start = Model(), _engines.start_profile
    failures = iter([False] * 4 + [True] * 2)

    def sometimes(*arguments):
        if next(failures, False):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return start(*arguments)

    expected = model(tokens())
    monkeypatch.setattr(_engines, "start_profile", sometimes)
    lack = "out of memory, so the run lacks self block 1-2 at step 1"
    with pytest.warns(hs.CaptureWarning, match=lack), hs.capture(model) as run:
        outputs = [model(tokens()) for _ in range(3)]
    assert all(torch.equal(output, expected) for output in outputs)
    assert len(sites(run, "step", "block")) == 7
    assert lack in str(run)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_real_lack_of_memory_spares_the_generation():
    printed = run_python(
        script("""
        torch.set_num_threads(1)
        x = tokens(3000)
        expected = model(x)
        size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (size + 150_000_000, -1))
        probes = {"self": {str(i): [i % 3000] for i in range(20_000)}}
        with hs.capture(model, probes=probes, threads=1, memory_budget="9GB") as run:
            output = model(x)
        print(torch.equal(output, expected), run.info["warnings"])
    """)
    )
    assert printed.startswith("True")
    assert "ran out of memory, so the run lacks self block 0-2 at step 0" in printed


def test_writers_to_one_name_and_a_reader_only_ever_meet_whole_files(tmp_path):
    path = tmp_path / "run.safetensors"
    runs = [record(seed, keep_qk="all") for seed in (0, 1)]
    maps = [run.attention_map(2, 1).tolist() for run in runs]
    runs[0].save(path)
    writers = []
    for run in runs:
        if (pid := os.fork()) == 0:
            try:
                for _ in range(40):
                    run.save(path)
            finally:
                os._exit(int(sys.exc_info()[0] is not None))
        writers.append(pid)
    for _ in range(100):
        assert hs.load(path).attention_map(2, 1).tolist() in maps
        time.sleep(0.001)
    assert [os.waitpid(pid, 0)[1] for pid in writers] == [0, 0]
    assert list(tmp_path.iterdir()) == [path]


def test_a_forked_child_works_and_leaves_its_parent_s_spilled_run_alone(tmp_path):
    run = record(keep_qk="all", memory_budget=0, spill_dir=tmp_path)
    q = tokens(600).numpy()

    def results():
        profile = hs.profile(q, q, num_heads=2, threads=2)
        return profile.key_map.tolist(), [run.kept(b, 1, step=1)["k"].tolist() for b in range(3)]

    expected = results()
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(int(any(results() != expected for _ in range(40))))
        finally:
            os._exit(2)
    in_parent = [results() == expected for _ in range(40)]
    assert (os.waitpid(pid, 0)[1], all(in_parent)) == (0, True)


def test_a_child_forked_during_a_capture_leaves_its_files_alone(tmp_path):
    capturer = script("""
        torch.set_num_threads(1)
        def key_map(forks):
            with hs.capture(model, memory_budget=0, spill_dir=sys.argv[1], quiet=True) as run:
                model(tokens(72)), model(tokens(72, seed=1))
                if forks and os.fork() == 0:
                    model(tokens(72, seed=2)), model(tokens(72, seed=3))
                    sys.exit()
                assert not forks or os.wait()[1] == 0
                assert len(os.listdir(sys.argv[1])) == 2
            return run.key_map(0, 0).tolist()
        assert key_map(forks=True) == key_map(forks=False)
    """)
    subprocess.run([sys.executable, "-c", capturer, tmp_path], check=True)


def test_threads_capture_and_steer_models_of_their_own():
    models = [Model() for _ in range(4)]

    def work(model):
        edit = hs.Scale("0:1", vo=0)
        with torch.no_grad(), hs.capture(model, grid=VIDEO) as run, hs.steer(model, edit):
            generate(model)
        return str(run.metrics()), hs.zone(run, (0, 0, 0.5, 1)).plot().png()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, models)) == [work(models[0])] * 4
    for model in models:
        assert_untouched(model)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_200_cycles(tmp_path):
    cycles = script("""
        torch.set_num_threads(1)
        x = tokens(500)
        def held():
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd"))
        for cycle in range(220):
            if cycle == 20:
                before = held()
            options = {"memory_budget": "200kB", "spill_dir": sys.argv[1], "quiet": True}
            with hs.capture(model, keep_qkv="all", **options) as run:
                model(x)
            with hs.steer(model, hs.Transfer("1:0", run), hs.Freeze("2:1", run)):
                model(x)
        print(*(now - then for now, then in zip(held(), before)))
    """)
    grown, files = map(int, run_python(cycles, tmp_path).split())
    assert grown < 5_000_000  # Runs that stayed would take 40 MB.
    assert files == 0
