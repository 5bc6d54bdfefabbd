"""A capture that has spilled outlives the exception that ends its script."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import headscope as hs
from recorded import VIDEO, generate, record
from support import Model, tokens
from test_faults import script, small_disk

OPTIONS = {"grid": VIDEO, "keep_qkv": "all", "memory_budget": "30kB", "quiet": True}


def interrupt(folder, error=KeyboardInterrupt, steps=3):
    model = Model()

    def sample():
        for step in range(steps):
            model(tokens(72, seed=step), tokens(7))
        raise error

    with pytest.raises(error), hs.capture(model, spill_dir=folder, **OPTIONS) as run:
        sample()
    return run


def assert_same(run, expected):
    assert str(run.metrics()) == str(expected.metrics())
    for row in expected.metrics(heads=1):
        where = {"block": row["block"], "head": 1, "stream": row["stream"]}
        assert np.array_equal(run.key_map(**where), expected.key_map(**where))
        ours, theirs = (one.kept(**where, step=row["step"]) for one in (run, expected))
        assert all(np.array_equal(ours[name], theirs[name]) for name in "qkv")


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError, SystemExit])
@pytest.mark.parametrize("steps", [1, 3])
def test_an_interrupted_capture_keeps_all_its_steps_and_says_where(error, steps, tmp_path, capsys):
    interrupt(tmp_path, error, steps)
    gc.collect()
    [left] = tmp_path.glob("*.safetensors")
    assert str(left) in capsys.readouterr().err
    assert_same(hs.load(left), record(keep_qkv="all", steps=range(steps)))
    assert not hs.load(left).info["complete"]


def test_saving_or_closing_an_interrupted_run_removes_its_files(tmp_path):
    folder = tmp_path / "spill"
    run = interrupt(folder)
    with pytest.raises(hs.Error, match="does not exist"):
        run.save(tmp_path / "no" / "run")
    assert len(list(folder.iterdir())) == 2
    run.save(tmp_path / "run")
    assert not list(folder.iterdir())

    closed = interrupt(folder)
    closed.close()
    assert not list(folder.iterdir())
    assert_same(closed, hs.load(tmp_path / "run"))


def test_a_run_is_not_saved_over_a_recovery_file_which_would_be_deleted(tmp_path):
    run = interrupt(tmp_path)
    [left] = tmp_path.glob("*.safetensors")
    for either in (run, hs.load(left)):
        with pytest.raises(hs.Error, match="recovery file; save the run under another name"):
            either.save(left)
    assert_same(hs.load(left), record(keep_qkv="all"))


def test_a_run_that_was_saved_inside_the_block_leaves_nothing(tmp_path):
    model = Model()

    def sample():
        with hs.capture(model, spill_dir=tmp_path / "spill", **OPTIONS) as run:
            generate(model)
            run.save(tmp_path / "run")
            sys.exit()

    with pytest.raises(SystemExit):
        sample()
    assert not list((tmp_path / "spill").iterdir())


def test_a_full_disk_does_not_hide_the_exception(tmp_path, capsys):
    model = Model()

    def sample():
        with hs.capture(model, spill_dir=tmp_path, **OPTIONS):
            generate(model)
            disk.__enter__()
            raise KeyboardInterrupt

    disk = small_disk(1000)
    with pytest.raises(KeyboardInterrupt):
        sample()
    disk.__exit__(None, None, None)
    assert "last steps could not be kept" in capsys.readouterr().err
    [left] = tmp_path.glob("*.safetensors")
    assert_same(hs.load(left), record(keep_qkv="all", steps="0-1"))


def test_old_files_are_told_with_their_size_even_if_quiet(tmp_path, capsys):
    for _ in range(7):
        interrupt(tmp_path, steps=1)
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    capsys.readouterr()
    record(spill_dir=tmp_path)
    told = capsys.readouterr().err
    assert f"take {size / 1e3:.0f} kB" in told
    assert "and 2 more" in told


def test_an_exception_after_the_block_keeps_the_runs_that_are_not_saved(tmp_path):
    failing = script(f"""
        def capture(name):
            with hs.capture(model, spill_dir=name, **{OPTIONS}) as run:
                for step in range(3):
                    model(tokens(72, seed=step), tokens(7))
            return run
        def main():
            saved, closed, run = map(capture, ["saved", "closed", "unsaved"])
            saved.save("run")
            closed.close()
            torch.set_num_threads(1)
            if os.fork() == 0:
                run = capture("ends normally")
                return
            os.wait()
            run.save("no/such/folder")
        main()
    """)
    ended = subprocess.run(
        [sys.executable, "-c", failing], cwd=tmp_path, capture_output=True, text=True
    )
    [left] = tmp_path.glob("*/*")
    assert left.parent.name == "unsaved"
    assert str(left) in ended.stderr.splitlines()[-1]
    assert (tmp_path / "ends normally").exists()
    assert_same(hs.load(left), hs.load(tmp_path / "run"))
