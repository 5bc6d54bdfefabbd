"""A long list of metrics makes its dicts as they are read, and acts as the plain list does."""

import copy
import csv
import io
import json
import operator
import pickle
import random
import sys

import pytest
from large_run import write_large_run

import headscope as hs
from headscope._store import rows as _rows
from recorded import record
from support import run_python


@pytest.fixture
def both(monkeypatch):
    """NaN is unequal to itself, so these rows have none."""
    run = record(streams="self")
    plain = run.metrics()
    monkeypatch.setattr(_rows, "MOST_PLAIN_ROWS", 0)
    lazy = run.metrics()
    assert (type(plain), type(lazy)) == (list, _rows.LazyRows)
    return plain, lazy


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0].keys())
    writer.writerows(rows)
    return text.getvalue()


def change_each(rows):
    for number, row in enumerate(rows):
        row["number"] = number
        del row["sink"]


def extend_in_place(rows):
    first = same = []
    first += rows
    return same


def pickled(rows):
    loaded = pickle.loads(pickle.dumps(rows))
    return type(loaded), type(loaded[0]), loaded


USES = [
    len,
    list,
    repr,
    json.dumps,
    as_csv,
    copy.copy,
    copy.deepcopy,
    change_each,
    extend_in_place,
    lambda rows: json.dumps({"rows": rows}, indent=1),
    lambda rows: (rows[0], rows[-1], rows[3:9:2], rows[::-1], list(reversed(rows))),
    lambda rows: (rows[2] is rows[2], rows[2] in rows, rows.index(rows[2]), rows.count(rows[2])),
    lambda rows: (rows == list(rows), list(rows) == rows, rows != rows[1:], rows == 3),
    lambda rows: (rows + rows, 2 * rows),
    lambda rows: operator.add([{}], rows),
    lambda rows: (isinstance(rows, list), isinstance(rows[0], dict), {**rows[0]}),
    pickled,
    lambda rows: sorted(rows, key=operator.itemgetter("tube")),
    lambda rows: (rows[4].update(tube=9), rows.sort(key=operator.itemgetter("tube"))),
    lambda rows: (rows[1:3][0].pop("tube"), rows.pop(0), rows.append({}), rows[0].clear()),
    lambda rows: random.Random(0).shuffle(rows),
    hs.parse_targets,
]


@pytest.mark.parametrize("use", USES)
def test_each_use_gives_and_leaves_the_same(use, both):
    plain, lazy = both
    assert repr(use(lazy)) == repr(use(plain))
    assert repr(list(lazy)) == repr(plain)


def test_errors_are_those_of_a_list(both):
    with pytest.raises(IndexError):
        both[1][18]
    with pytest.raises(TypeError, match="list indices"):
        both[1]["tube"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_rows_of_a_whole_generation_take_under_100_mb(tmp_path):
    write_large_run(tmp_path / "run", "none", steps=40, streams=6)
    listing = """
import sys, headscope as hs
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before = peak()
rows = hs.load(sys.argv[1]).metrics()
print(sum(1 for row in rows), peak() - before)
"""
    count, added = map(int, run_python(listing, tmp_path / "run").split())
    assert count == 48 * 32 * 6 * 40
    assert added < 100e6
