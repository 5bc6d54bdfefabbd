"""The `headscope` command: the native program, and the script that the package installs."""

import csv
import io
import json
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

import headscope as hs
from support import COMMANDS, assert_close, column, headscope

PROFILE = "profile a.st -o run.st --num-heads 2 --grid 2x3x4"


@pytest.fixture
def dump(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = {name: torch.randn(1, 24, 16).bfloat16() for name in "qk"}
    tensors["mask"] = torch.arange(24) != 3
    save_file(tensors, "a.st")
    return tensors


@pytest.mark.parametrize("command", COMMANDS)
def test_profile_then_metrics_in_every_format(dump, command):
    assert headscope(PROFILE, command=command).stdout == ""
    expected = hs.profile(**dump, num_heads=2, grid=(2, 3, 4), engine="reference").metrics
    as_json = json.loads(headscope("metrics run.st --format json", command=command).stdout)
    as_csv = list(csv.DictReader(io.StringIO(headscope("metrics run.st --format csv").stdout)))
    for name, values in expected.items():
        assert_close(column(as_json, name), values[0])
        assert_close([float(cell) for cell in column(as_csv, name)], values[0])
    assert (as_json[0]["sigma"], as_csv[0]["sigma"]) == (None, "")
    assert f"{expected['entropy'][0, 1]:.4f}" in headscope("metrics run.st").stdout.splitlines()[2]


def test_several_dumps_are_blocks_and_may_state_their_grid(dump):
    config = json.dumps({"grid": [1, 4, 5], "extra": [1, 3]})
    save_file({name: dump[name].view(1, 24, 2, 8) for name in "qk"}, "b.st", {"config": config})
    headscope("profile b.st a.st -o run.st --num-heads 2 --sample 8 --keep-qk 1:0")
    info = json.loads(headscope("inspect run.st --format json").stdout)
    assert info["stages"][0]["video"] == {"grid": [1, 4, 5], "extra": [1, 3]}
    assert (info["sample"], info["contents"][0]["blocks"]) == (8, "0-1")
    assert "sampled, 8 queries a head" in headscope("inspect run.st").stdout
    assert hs.load("run.st").attention_map(1, 0, keys=3).max() == 0


def test_files_in_a_shell_s_order_get_a_warning(dump):
    for name in ("b10.st", "b2.st"):
        save_file(dump, name)
    assert "10 before 2" in headscope("profile b10.st b2.st -o run.st --num-heads 2").stderr
    assert hs.load("run.st").info["model"]["blocks"] == {"self": {"0": "b10.st", "1": "b2.st"}}


def test_metrics_ranks(dump):
    headscope(PROFILE)
    [row] = json.loads(headscope("metrics run.st --sort sink --top 1 --format json").stdout)
    assert row["sink"] == pytest.approx(max(column(hs.load("run.st").metrics(), "sink")))


def test_report_is_named_after_its_run(dump, tmp_path):
    headscope(PROFILE)
    assert headscope("report run.st").stdout == "run.html\n"
    assert "spatial_dist_mean" in (tmp_path / "run.html").read_text()


@pytest.mark.parametrize(
    "name", ["", "profile", "inspect", "metrics", "zone", "merge", "plot grid", "report"]
)
def test_help(name):
    text = headscope(f"{name} --help").stdout
    assert f"headscope {name}".strip() in text
    assert "Example" in text or not name


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "a command is needed"),
        ("profil a.st", 2, "no command 'profil'"),
        ("profile a.st", 2, "--output is required"),
        ("profile a.st -o old", 2, "give --num-heads"),
        ("profile a.st -o old --num-heads 3", 2, "--num-heads 3"),
        ("profile a.st -o old --num-heads two", 2, "--num-heads"),
        (
            "profile a.st -o old --num-heads 2 --grid 2x3x5",
            2,
            "30 tokens, but the attention has 24",
        ),
        ("profile a.st -o old --num-heads 2 --grid 2x3", 2, "16x22x40"),
        ("profile a.st -o old --num-heads 2 --heads 9-3", 2, "runs backwards"),
        ("profile a.st -o old --num-heads 2 --heads 2", 2, "choose from 0-1"),
        ("profile a.st -o old --num-heads 2 --keep-qkv all", 2, "--keep-qkv needs v"),
        ("profile a.st -o a.st --num-heads 2", 2, "also an input"),
        ("profile a.st -o missing/run --num-heads 2", 2, "does not exist"),
        ("profile whole.st -o old --num-heads 2", 2, "dtype I64"),
        ("profile run.st -o old", 2, "needs tensors named q and k"),
        ("profile gone.st -o old", 1, "no file 'gone.st'"),
        ("profile cut.st -o old --num-heads 2", 1, "cut short"),
        ("inspect a.st", 1, "headscope profile"),
        ("inspect old", 1, "not a safetensors file"),
        ("inspect .", 1, "is a folder"),
        ("metrics run.st --blocks 4", 2, "choose from 0"),
        ("metrics run.st --format xml", 2, "table, csv, json"),
        ("report run.st -o run.st", 2, "also an input"),
        ("report run.st -o a.st", 2, "ending in .html"),
        ("profile a.st -o whole.st --num-heads 2", 2, "not a run"),
        ("profile a.st -o old --num-heads 2 --seed -1", 2, "--seed"),
        ("report cut.st -o old", 1, "cut short"),
    ],
)
def test_a_mistake_gets_one_line_and_damages_nothing(dump, tmp_path, line, status, words):
    headscope(PROFILE)
    (tmp_path / "old").write_text("precious")
    (tmp_path / "cut.st").write_bytes((tmp_path / "a.st").read_bytes()[:-9])
    save_file({name: dump[name].long() for name in "qk"}, "whole.st")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    done = headscope(line, status)
    [message] = done.stderr.splitlines()
    assert words in message
    assert done.stdout == ""
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("command", COMMANDS)
def test_long_work_shows_progress_and_stops_on_ctrl_c(dump, tmp_path, command):
    save_file({name: torch.randn(1, 500_000, 1, 4) for name in "qk"}, "long.st")
    line = [*COMMANDS[command], "profile", "long.st", "-o", "run.st", "--threads", "1"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        assert "s left" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stderr.read()
    assert process.returncode == 130
    assert {path.name for path in tmp_path.iterdir()} == {"a.st", "long.st"}
