"""A file that changes while it is open misleads nobody, and whatever is saved can be loaded."""

import math
import os
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import headscope as hs
from recorded import record
from support import Mixer, Model, sites, tokens


def without_checksums(path):
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    tensors = {name: one for name, one in load_file(path).items() if not name.endswith(".crc")}
    save_file(tensors, path, metadata)
    os.utime(path, (0, 0))


def overwrite(path, other):
    with path.open("r+b") as file:
        file.write(other.read_bytes())


def overwrite_and_keep_time(path, other):
    before = path.stat()
    overwrite(path, other)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut(path, other):
    os.truncate(path, 0)


def readings(run):
    for block in range(3):
        yield lambda block=block: run.key_map(block, 1)
        yield lambda block=block: run.kept(block, 1, step=2)["q"]
        yield lambda block=block: [row["entropy"] for row in run.metrics(blocks=block)]


@pytest.fixture(scope="module")
def large():
    """Two runs of one shape, whose heads span several checksums."""
    with torch.no_grad():
        return [record(seed, (3, 30, 30), keep_qk="all", sample=8) for seed in (0, 1)]


@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize(
    ("change", "has_checksums"),
    [(overwrite, True), (overwrite_and_keep_time, True), (cut, True), (overwrite, False)],
)
def test_a_changed_file_gives_the_old_values_or_an_error(
    large, change, has_checksums, was_read, tmp_path
):
    paths = tmp_path / "a", tmp_path / "b"
    for run, path in zip(large, paths, strict=True):
        run.save(path)
        if not has_checksums:
            without_checksums(path)
    run = hs.load(paths[0])
    expected = [read() for read in readings(large[0])]
    earlier = [read() for read in readings(run)] if was_read else expected
    change(*paths)

    errors = []
    for read, values, held in zip(readings(run), expected, earlier, strict=True):
        assert np.array_equal(held, values)
        try:
            assert np.array_equal(read(), values)
        except hs.Error as error:
            errors.append(str(error))
    words = "fails its checksum" if change is overwrite_and_keep_time else "overwritten or cut"
    assert errors
    assert all(words in error for error in errors)
    with pytest.raises(hs.Error, match=words):
        run.save(tmp_path / "copy")


def test_touching_replacing_or_deleting_a_file_leaves_its_run_whole(large, tmp_path):
    large[0].save(path := tmp_path / "run")
    run = hs.load(path)
    os.utime(path, (0, 0))
    large[1].save(path)
    path.unlink()
    for read, expected in zip(readings(run), readings(large[0]), strict=True):
        assert np.array_equal(read(), expected())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_small_run_keeps_no_file_open(tmp_path):
    record().save(path := tmp_path / "run")
    before = os.listdir("/proc/self/fd")  # noqa: PTH208
    run = hs.load(path)
    assert len(os.listdir("/proc/self/fd")) <= len(before)  # noqa: PTH208
    path.write_bytes(b"")
    assert str(run.metrics()) == str(record().metrics())


def reloaded(run, folder):
    run.save(folder / "run")
    return hs.load(folder / "run")


def test_a_step_over_the_limit_is_refused_at_its_label(tmp_path):
    model = Mixer()
    with hs.capture(model, quiet=True) as run:
        for step in (2**31 - 1, 10**9 + 1, -1):
            with pytest.raises(hs.Error, match=str(step)):
                run.label(step=step)
        run.label(step=10**9)
        model(tokens()), model(tokens())
    run = reloaded(run, tmp_path)
    assert sites(run, "step") == [(10**9,), (10**9 + 1,)]
    run.report(tmp_path / "report.html")


@pytest.mark.parametrize("sigma", [math.inf, -math.inf, math.nan, 1e308])
def test_any_sigma_sample_and_seed_load(sigma, tmp_path):
    model = Mixer()
    with hs.capture(model, sample=sys.maxsize, seed=2**64 - 1, quiet=True) as run:
        run.label(sigma=sigma)
        model(tokens())
    loaded = reloaded(run, tmp_path)
    assert str(loaded.metrics()[0]["sigma"]) == str(sigma)
    assert loaded.info["sample"] == sys.maxsize


def test_a_run_that_was_interrupted_before_any_attention_loads(tmp_path):
    with pytest.raises(KeyError), hs.capture(Mixer()) as run:
        raise KeyError
    assert reloaded(run, tmp_path).info["contents"] == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are Unicode")
def test_names_that_are_not_utf8(tmp_path, capsys):
    odd = os.fsdecode(b"caf\xe9")
    model = Model()
    model.config = {"_name_or_path": odd, odd: 1}
    (folder := tmp_path / odd).mkdir()
    options = {"note": odd, "spill_dir": folder, "memory_budget": 0, "grid": (2, 3, 4)}
    with hs.capture(model, **options) as run:
        model(tokens())
    assert "caf\ufffd" in capsys.readouterr().err
    assert reloaded(run, folder).info["model"]["source"] == "caf?"
    with pytest.raises(hs.Error, match="lone surrogate"):
        record(probes={"self": {odd: [0]}})


def test_probes_of_any_name_load(tmp_path):
    names = ["", "a", "a.0", "a.0.owners", "a.0.crc", 'q"\\\0\n', "狐", "__metadata__"]
    run = record(probes={"self": {name: [key] for key, name in enumerate(names)}})
    loaded = reloaded(run, tmp_path)
    for name in names:
        assert np.array_equal(loaded.probe_map(name, 0, 0), run.probe_map(name, 0, 0))


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 0


@pytest.mark.parametrize(
    ("config", "options", "words"),
    [
        ({}, {"note": "\0" * 1_000_000}, "the note.* room for 4"),
        (nested(62), {}, "nested over 64"),
        ({"a": 10**400}, {}, "cannot hold the model's description"),
        ({}, {"grid": (300, 300, 300)}, "over the limit of 16000000"),
        ({}, {"probes": {"self": {str(i): [0] for i in range(25_000)}}}, "fewer steps or probes"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_by_the_first_forward(config, options, words):
    model = Mixer()
    model.config = config
    with pytest.raises(hs.Error, match=words), hs.capture(model, **options):
        model(tokens())


def test_the_deepest_description_that_is_taken_loads(tmp_path):
    model = Mixer()
    model.config = nested(61)
    with hs.capture(model, quiet=True) as run:
        model(tokens())
    assert reloaded(run, tmp_path).info["model"]["config"] == nested(61)
