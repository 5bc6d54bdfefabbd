"""Sweeps that are killed, resumed and shared."""

import os
import signal
import subprocess
import sys

import pytest

import headscope as hs
import sweep_script
from support import Model
from sweep_script import GRID, denoise

GENERATIONS = 3 * (1 + 3 + 4) + 1
TO_CONFIRM = 2


@pytest.fixture(scope="module")
def unbroken():
    return sweep_script.sweep(None).csv()


def resume(journal):
    generations = []
    return sweep_script.sweep(journal, lambda: generations.append(1)).csv(), len(generations)


def test_a_killed_sweep_loses_no_finished_trial(unbroken, tmp_path):
    killed = subprocess.run([sys.executable, sweep_script.__file__, tmp_path, "18"])
    assert killed.returncode == -signal.SIGKILL
    journal = tmp_path / "journal.jsonl"
    with journal.open("a") as file:
        file.write('{"heads": "0:')
    # The plain videos are not kept, so those of seeds with trials left are made again.
    assert resume(journal) == (unbroken, GENERATIONS - 17 + TO_CONFIRM + 2)
    assert resume(journal) == (unbroken, TO_CONFIRM)
    journal.write_text(journal.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert resume(journal) == (unbroken, TO_CONFIRM)


def test_two_processes_give_the_result_of_one(unbroken, tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    line = [*torchrun, "--local-addr=127.0.0.1", sweep_script.__file__, tmp_path]
    subprocess.run(line, env=os.environ | loopback, check=True, timeout=300)
    for rank in (0, 1):
        count, table = (tmp_path / f"rank{rank}").read_text().split("\n", 1)
        assert table == unbroken
        assert int(count) < 0.65 * GENERATIONS
    assert [path.name for path in tmp_path.glob("journal*")] == ["journal.jsonl"]
    assert resume(tmp_path / "journal.jsonl") == (unbroken, TO_CONFIRM)


def test_one_process_takes_up_what_several_left(unbroken, tmp_path):
    journal = tmp_path / "journal.jsonl"
    resume(journal)
    header, *lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join([header, *lines[::2]]))
    (tmp_path / "journal.jsonl.process3").write_text("".join([header, *lines[1::2]]))
    assert resume(journal) == (unbroken, TO_CONFIRM)
    assert list(tmp_path.iterdir()) == [journal]


def test_a_journal_of_anything_else_is_refused_and_kept(tmp_path):
    model, journal = Model(), tmp_path / "journal.jsonl"

    def sweep(offset=0, **options):
        generate = lambda seed: denoise(model, seed + offset)  # noqa: E731
        return hs.sweep(model, generate, "0:0", journal=journal, **{"grid": GRID} | options)

    sweep()
    text = journal.read_text()
    cases = [
        (text, {"edit": "freeze"}, "another sweep"),
        (text, {"replay": 1}, "another sweep"),
        (text, {"zone": (0, 0, 0.5, 1)}, "another sweep"),
        (text, {"offset": 9}, "off what an earlier call"),
        (text, {"offset": 9, "seeds": [7, 0]}, "off what an earlier call"),
        (text, {"score": "motion", "grid": (2, 6, 6)}, "another sweep"),
        (text.replace('"headscope_sweep":1', '"headscope_sweep":2'), {}, "upgrade"),
        (text.replace('"seed"', '"seat"', 1), {}, "line 2"),
        ("my notes\n", {}, "not a sweep's journal"),
    ]
    for content, options, words in cases:
        journal.write_text(content)
        with pytest.raises(hs.Error, match=words):
            sweep(**options)
        assert sorted(journal.read_text().splitlines()) == sorted(content.splitlines())


def test_a_function_that_changed_under_the_same_name_is_noticed(tmp_path):
    model = Model()

    def sweep(score):
        return hs.sweep(
            model, lambda seed: denoise(model, seed), score=score, journal=tmp_path / "j"
        )

    sweep(lambda a, b: (a - b).max())
    with pytest.raises(hs.Error, match="the own score of"):
        sweep(lambda a, b: (a - b).min())
