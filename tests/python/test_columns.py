"""A column that a user records goes wherever a built-in metric does."""

import csv
import json

import numpy as np
import pytest

import headscope as hs
from headscope import _core
from headscope._base.options import fill
from support import assert_close, column, headscope
from test_report import show, tooltip  # noqa: F401

STEPS, BLOCKS, BATCH, HEADS = 3, 2, 2, 3
VALUES = np.random.default_rng(0).normal(size=(STEPS, BLOCKS, BATCH, HEADS)).astype(np.float32)
ODD_NAME = "=q <b>Norm</b> 范数"


def call_of(seed):
    q, k = np.random.default_rng(seed).normal(size=(2, BATCH, 12, HEADS, 8)).astype(np.float32)
    return _core.Call(q, k, None, None, None, None, False, None), q, k


class Host:
    """Drives the recorder as a host on a GPU does: it adds the profiles after the last call."""

    def __init__(self, forward_passes=("cond",), **options):
        options = fill(_core.CaptureOptions(), **options)
        self.recorder = _core.Recorder(options, [_core.Stream.self], "{}")
        self.passes = [_core.Pass[name] for name in forward_passes]

    def begin(self, step):
        self.recorder.begin_forward(fill(_core.Forward(), step=step, passes=self.passes))

    def forward(self, step, columns, blocks=range(BLOCKS)):
        self.begin(step)
        waiting = []
        for block in blocks:
            call, q, k = call_of(10 * step + block)
            shape = _core.CallShape(_core.Stream.self, block, [call])
            for name, values in columns(step, block).items():
                self.recorder.add_column(shape, name, values)
            for request in self.recorder.requests(shape, None):
                rows = slice(request.first_row, request.first_row + request.row_count)
                own = _core.Call(q[rows], k[rows], None, None, None, None, False, None)
                self.recorder.reserve(request)
                waiting.append(
                    (request, _core.profile([own], request.options, _core.Engine.cpu, 1))
                )
        for request, profile in waiting:
            self.recorder.add(request, profile, [])

    @property
    def run(self):
        return hs.Run(self.recorder.run())


def everywhere(step, block):
    return {"norm": VALUES[step, block]}


def late_in_block_1(step, block):
    return everywhere(step, block) if step > 0 and block == 1 else {}


def record(columns=everywhere, **options):
    host = Host(**options)
    for step in range(STEPS):
        host.forward(step, columns)
    host.recorder.finish()
    return host.run


def test_a_column_is_listed_averaged_and_ranked():
    run = record()
    assert run.columns == ["norm"]
    assert list(run.metrics()[0]) == [*record(lambda *_: {}).metrics()[0], "norm"]
    assert column(run.metrics(row=1), "norm") == VALUES[:, :, 1].ravel().tolist()
    mean = VALUES.mean((0, 2)).ravel()
    assert_close(column(run.metrics(mean_steps=True), "norm"), mean, 1e-6)
    ranked = run.metrics(mean_steps=True, sort="Norm ", top=4)
    assert_close(column(ranked, "norm"), np.sort(mean)[::-1][:4].copy(), 1e-6)
    with pytest.raises(hs.Error, match=r"no metric 'nrom'; choose from entropy, .*, norm$"):
        run.metrics(sort="nrom")


def test_records_take_only_their_rows_and_heads():
    run = record(forward_passes=("uncond", "cond"), heads="0,2", sample=6)
    assert column(run.metrics(), "norm") == VALUES[:, :, 1, ::2].ravel().tolist()
    assert "norm_error" not in run.metrics()[0]


def test_values_belong_to_one_call():
    host = Host()
    host.begin(0)
    shape = _core.CallShape(_core.Stream.self, 0, [call_of(0)[0]])
    host.recorder.add_column(shape, "dropped", VALUES[0, 0])

    values = np.ones((BATCH, HEADS), np.float32)
    host.begin(1)
    host.recorder.add_column(shape, "norm", 5 * values)
    host.recorder.add_column(shape, "norm", values)
    values[:] = 7
    for _ in range(2):  # The module runs twice, and only its first call has the column.
        [request] = host.recorder.requests(shape, None)
        profile = _core.profile([call_of(0)[0]], request.options, _core.Engine.cpu, 1)
        host.recorder.add(request, profile, [])
    assert host.run.columns == ["norm"]
    assert_close(column(host.run.metrics(), "norm"), [1] * HEADS + [np.nan] * HEADS)


@pytest.mark.filterwarnings("error")
def test_records_without_it_hold_nan_that_is_not_the_models():
    run = record(late_in_block_1)
    assert np.isnan(column(run.metrics(steps=0), "norm")).all()
    expected = np.stack([np.full(HEADS, np.nan), VALUES[1:, 1].mean((0, 1))])
    assert_close(column(run.metrics(mean_steps=True), "norm"), expected.ravel(), 1e-6)
    assert run.metrics(sort="norm")[0]["norm"] == pytest.approx(VALUES[1:, 1].mean(1).max())
    assert "NaN" not in str(run)
    figure = hs.plot.metrics(run, "norm")
    assert_close(figure.values, expected, 1e-6)
    assert "mean of steps 1-2" in figure.svg()
    assert_close(hs.plot.evolution(run, "norm", blocks=1).values, VALUES[1:, 1].mean(1).T, 1e-6)
    with pytest.raises(hs.Error, match="no head here has a value for norm; choose"):
        hs.plot.metrics(run, "norm", blocks=0)


def test_runs_are_compared_by_a_column():
    a = record(lambda step, block: {"score": VALUES[step, block]})
    b = record(lambda step, block: {"score": 3 * VALUES[step, block], "other": VALUES[0, 0]})
    mean = VALUES.mean((0, 2))
    result = hs.compare(a, b, "score")
    for row in result:
        assert row["difference"] == pytest.approx(-2 * mean[row["block"], row["head"]], abs=1e-6)
    assert "score: run A against run B" in result.plot().svg()
    [best] = hs.candidates(a, b, metrics=["entropy", "score"], top=1, controls=0)
    z = -2 * mean / np.std([mean, 3 * mean])
    assert best["score, z-score"] == pytest.approx(z.flat[np.abs(z).argmax()], abs=1e-5)
    assert best["score"] == pytest.approx(np.abs(z).max() / 2, abs=1e-5)
    with pytest.raises(hs.Error, match="run A: there is no metric 'other'"):
        hs.compare(a, b, "other")


def test_merging_joins_columns():
    merged = hs.merge(record(heads="1"), record(lambda *_: {}, heads="0,2"))
    expected = np.where(np.arange(HEADS) == 1, VALUES.mean(2), np.nan)
    assert_close(column(merged.metrics(), "norm"), expected.ravel(), 1e-6)

    twice = record(lambda step, block: {"twice": 2 * VALUES[step, block]})
    rows = hs.merge(record(), twice, record()).metrics()
    assert_close(column(rows, "twice"), 2 * np.array(column(rows, "norm")))
    with pytest.raises(hs.Error, match=r"different values of 'column\.norm'"):
        hs.merge(record(), record(lambda *_: {"norm": VALUES[0, 0]}))


def test_a_capture_that_did_not_end_keeps_its_columns(tmp_path):
    host = Host(memory_budget="0", spill_dir=tmp_path)
    for step in range(STEPS):
        host.forward(step, everywhere)
    host.recorder.keep_recovery_files()
    assert str(hs.load(host.recorder.recovery_file()).metrics()) == str(record().metrics())


def test_the_command_reads_a_saved_column(tmp_path):
    run = record(lambda step, block: {"norm": VALUES[step, block], ODD_NAME: VALUES[0, 0]})
    path = tmp_path / "run"
    run.save(path)
    assert str(hs.load(path).metrics()) == str(run.metrics())
    listing = headscope(f"metrics {path} --sort norm --row 0 --format csv").stdout
    rows = list(csv.DictReader(listing.splitlines()))
    assert_close([float(row["norm"]) for row in rows], np.sort(VALUES[:, :, 0], None)[::-1].copy())
    assert "'" + ODD_NAME in rows[0]
    assert json.loads(headscope(f"inspect {path} --format json").stdout)["columns"] == run.columns
    assert "norm, A - B" in headscope(f"compare {path} {path} --metric norm").stdout
    for plot in ("metrics", "evolution"):
        headscope(f"plot {plot} {path} --metric norm -o {tmp_path}/{plot}.svg")
        assert "The recorded column norm" in (tmp_path / f"{plot}.svg").read_text()


def test_the_report_shows_a_column_against_the_same_one(show):  # noqa: F811
    a = record(lambda step, block: {ODD_NAME: VALUES[step, block]}, sample=6)
    b = record(lambda step, block: {"0": VALUES[0, 0], ODD_NAME: -VALUES[step, block]}, sample=6)
    page = show(a, against=b)
    page.select_option("#metric", label=ODD_NAME)
    ours, theirs = tooltip(page, 1, 2)[1][ODD_NAME].strip(")").split(" (B ")
    mean = VALUES[:, 1, :, 2].mean()
    assert_close([float(ours), float(theirs)], [mean, -mean], 1e-3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "needs a name"),
        ("x" * 65, "too long"),
        ("entropy", "built-in"),
        ("Head", "built-in"),
        ("fit_error", "standard errors"),
        ("on_text", "segments"),
        ("a,b", "comma"),
    ],
)
def test_bad_names_are_refused(name, message):
    with pytest.raises(hs.Error, match=message):
        record(lambda *_: {name: VALUES[0, 0]})


def test_bad_values_are_refused_or_named():
    with pytest.raises(hs.Error, match=r"'norm' has the shape .*3, 2.*2, 3"):
        record(lambda *_: {"norm": VALUES[0, 0].T})
    with pytest.raises(hs.Error, match="room for 256 columns"):
        record(lambda *_: {f"c{i}": VALUES[0, 0] for i in range(257)})
    run = record(lambda *_: {"norm": np.full((BATCH, HEADS), np.inf, np.float32)})
    assert np.isnan(column(run.metrics(), "norm")).all()
    assert "infinite values" in run.info["warnings"][0]
