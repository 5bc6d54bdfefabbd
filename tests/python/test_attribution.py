"""Effects from gradients, against finite differences of the edit `Scale`."""

import functools
import itertools
import json
import re
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
from scipy.stats import spearmanr
from torch import nn

import headscope as hs
import miniature
import tiny_families as tiny
from headscope._sweep import trials
from support import GRID, Model, assert_close, assert_untouched, column, run_python, tokens
from test_family_table import each_family, with_lora
from tiny_ltx2 import generate, make_pipeline, make_transformer

attribute = functools.partial(hs.attribute, seeds=[0], quiet=True)
HEADS = [(block, head) for block in range(3) for head in range(2)]


def denoiser(model):
    text = tokens(5, seed=9).double()

    def sample(seed):
        x = tokens(seed=seed).double()
        for step in range(3):
            x = x - 0.3 * model(x, text, timestep=1 - step / 3)
        return x

    return sample


def slope(model, measure, row, size=1e-3, **scope):
    """Of what `measure` returns, as the head is turned down."""
    ends = []
    for factor in (1 - size, 1 + size):
        edit = hs.Scale([(row["block"], row["head"])], vo=factor, **scope)
        with hs.steer(model, edit):
            ends.append(measure())
    return (ends[0] - ends[1]) / (2 * size)


def cubes(output):
    return output.pow(3).mean()


def assert_relative(found, expected, tolerance=1e-3):
    expected = torch.as_tensor(expected)
    assert_close(
        torch.as_tensor(found) / expected.abs().max(), expected / expected.abs().max(), tolerance
    )


def test_every_head_stream_and_step_equals_finite_differences():
    model = Model().double()
    sample = denoiser(model)
    ranking = attribute(model, sample, score=cubes, stream="all")
    assert len(ranking) == 12
    sizes = [abs(row["effect"]) for row in ranking]
    assert sizes == sorted(sizes, reverse=True)
    for row in ranking:
        of = functools.partial(slope, model, lambda: cubes(sample(0)), row, stream=row["stream"])
        assert row["effect"] == pytest.approx(float(of()), rel=1e-3)
        assert_relative(list(row["by_step"].values()), [of(steps=step) for step in range(3)])
    assert_untouched(model)
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("score", ["overall", "motion", "inside", "outside"])
def test_a_named_score_is_the_root_mean_square_of_its_change(score):
    model = Model().double()
    sample = denoiser(model)
    zone = (0, 0, 0.25, 1) if score.endswith("side") else None
    options = {"grid": GRID, "zone": zone, "probes": 200}
    for row in attribute(model, sample, score=score, **options):
        change = slope(model, lambda: sample(0), row).view(*GRID, -1)
        views = {"overall": change, "motion": change.diff(dim=0)}
        views |= {"inside": change[:, :, :1], "outside": change[:, :, 1:]}
        standard_error = (2 * options["probes"]) ** -0.5
        assert row["effect"] == pytest.approx(
            float(views[score].square().mean().sqrt()), rel=4 * standard_error
        )


def test_each_seed_has_the_same_say_in_a_named_score_but_not_in_ones_own():
    model = Model().double()
    sample = denoiser(model)

    def louder_at_1(seed):
        return (1 + 99 * seed) * sample(seed)

    by_seed = torch.tensor(column(attribute(model, louder_at_1, seeds=[0, 1]), "by_seed"))
    alone = [sum(column(attribute(model, louder_at_1, seeds=[seed]), "effect")) for seed in (0, 1)]
    assert_close(by_seed.sum(0), [sum(alone) / 2] * 2)
    own = attribute(model, louder_at_1, "0:0", seeds=[0, 1], score=cubes)[0]
    assert own["by_seed"][0] == attribute(model, sample, "0:0", score=cubes)[0]["effect"]


def predictions_of(model, run):
    outputs = []
    with model.register_forward_hook(lambda *call: outputs.append(call[2])):
        run()
    return outputs


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_each_step_is_scored_alone(mode):
    with mode():
        model = Model().double()
        sample = mode()(denoiser(model))
    with pytest.warns(hs.AnalysisWarning, match="score gets what the model predicts"):
        ranking = attribute(model, sample, score=cubes)
    assert "one step at a time" in ranking.caption
    for row in ranking:
        by_step = [
            slope(
                model,
                lambda at=step: cubes(predictions_of(model, lambda: sample(0))[at]),
                row,
                steps=step,
            )
            for step in range(3)
        ]
        assert_relative(list(row["by_step"].values()), by_step)
        assert row["effect"] == pytest.approx(float(sum(by_step)) / 3, rel=1e-3)
    assert not any("forward" in vars(module) for module in model.modules())


def test_an_output_without_gradient_falls_back_to_steps():
    model = Model().double()
    sample = denoiser(model)
    as_array = attribute(model, lambda seed: sample(seed).detach().numpy())
    assert column(as_array, "by_step") == column(attribute(model, sample, replay="all"), "by_step")


class InPlace(nn.Module):
    """As ComfyUI's blocks, it writes over its input, and over what an operation has saved."""

    def __init__(self, layer):
        super().__init__()
        self.first = layer.first

    def forward(self, x, text):
        bent = x.sin()
        x += self.first(bent)
        return x.mul_(0.9)


def test_blocks_that_work_in_place_and_edits_keep_their_gradients():
    model = Model().double()
    model.layers = nn.ModuleList(map(InPlace, model.layers))
    with hs.steer(model, hs.Scale("1:0", qk=3), hs.Skip("2:1", keep=0.5)):
        for row in attribute(model, lambda _: model(tokens().double()), score=cubes, replay="all"):
            assert row["effect"] == pytest.approx(
                float(slope(model, lambda: cubes(model(tokens().double())), row)), rel=1e-3
            )


def test_ltx2s_unchanged_pipeline_in_all_six_streams():
    pipeline = make_pipeline(make_transformer())
    model, inputs = pipeline.transformer, []
    sample = functools.partial(generate, pipeline, GRID, 2)
    plain, made = sample().frames, []
    ranking = attribute(
        pipeline, lambda _: made.append(sample().frames), score=cubes, stream="all", replay=1
    )
    assert_close(made[0], plain, 1e-5)

    with model.register_forward_pre_hook(
        lambda _, __, given: inputs.append(given), with_kwargs=True
    ):
        sample()
    given = [one for one in inputs if len(one["hidden_states"]) == 2][1]
    sigma = given["timestep"].max() / 1000

    def denoised():
        return cubes((given["hidden_states"] - sigma * model(**given)[0])[1:].double())

    expected = [slope(model, denoised, row, 0.05, stream=row["stream"]) for row in ranking]
    assert len(set(column(ranking, "stream"))) == 6
    assert_relative(column(ranking, "effect"), expected)


@each_family
def test_each_familys_unchanged_pipeline(case):
    """With one step and no guidance, what the model predicts is the pipeline's result."""
    pipeline = case.pipeline()
    unguided = {"true_cfg_scale": 1} if case is tiny.QWEN_IMAGE else {"guidance_scale": 1}
    if case is tiny.HUNYUAN_VIDEO:
        pipeline.guider.disable()
    if case is tiny.COGVIDEOX:
        pipeline.scheduler.register_to_config(prediction_type="v_prediction")
    options = {
        tiny.HUNYUAN_VIDEO: {},
        tiny.MINIMAX_H3: {},
        tiny.Z_IMAGE: {"guidance_scale": 0},
    }.get(case, unguided)
    sample = functools.partial(case.generate, pipeline, num_inference_steps=1, **options)
    ranking = attribute(pipeline, sample, score=cubes, replay=0)
    main = range(case.first_main, case.first_main + len(case.main_blocks))
    assert set(main) <= set(column(ranking, "block"))

    rows = [row for row in ranking if row["block"] in main][:2]
    expected = [slope(pipeline, lambda: cubes(sample().double()), row, 0.02) for row in rows]
    assert_relative(column(rows, "effect"), expected)


def test_a_loras_scale_holds_when_blocks_run_again():
    pipeline = tiny.WAN.pipeline()
    with_lora(pipeline.transformer)
    options = {"num_inference_steps": 1, "guidance_scale": 1, "attention_kwargs": {"scale": 0.3}}
    sample = functools.partial(tiny.WAN.generate, pipeline, **options)
    rows = attribute(pipeline, sample, score=cubes, replay=0)
    expected = [slope(pipeline, lambda: cubes(sample().double()), row, 0.02) for row in rows]
    assert_relative(column(rows, "effect"), expected)


def test_the_axes_of_the_video_do_not_count_for_a_prediction():
    pipeline = tiny.WAN.pipeline()
    sample = functools.partial(tiny.WAN.generate, pipeline)
    plain, with_axes = (
        attribute(pipeline, sample, score="motion", probes=1, output_axes=axes)
        for axes in (None, "fchw")
    )
    assert column(with_axes, "effect") == column(plain, "effect")


def test_a_block_that_is_random_is_refused():
    model = Model()
    model.layers[1].first.to_q.register_forward_hook(lambda *call: nn.functional.dropout(call[2]))
    with pytest.raises(hs.Error, match="another result when it runs again"):
        attribute(model, lambda _: model(tokens()), replay="all")


def test_a_sweep_takes_the_stream_of_the_rows():
    model = Model().double()
    sample = denoiser(model)
    ranking = attribute(model, sample, stream="all")
    with pytest.raises(hs.Error, match="several streams"):
        hs.sweep(model, sample, ranking)
    assert "cross" in hs.sweep(model, sample, ranking.part("ca")[:1], seeds=[0], quiet=True).caption


def test_on_the_miniature_the_best_estimates_beat_the_worst():
    model = miniature.load()
    sample = functools.partial(miniature.sample, model)
    ranking = attribute(model, sample, score="motion", seeds=[0, 1])
    groups = [ranking[:4], ranking[-4:]]
    best, worst = hs.sweep(model, sample, groups=groups, score="motion", seeds=[0, 1], quiet=True)
    assert set(hs.parse_targets(best["heads"])) == set(hs.parse_targets(groups[0].targets()))
    assert best["score"] > 3 * worst["score"]


def test_a_screen_tries_the_best_and_says_how_well_they_agree(tmp_path):
    model = Model(blocks=6).double()
    sample = denoiser(model)
    options = {"seeds": [0, 1], "quiet": True, "journal": tmp_path / "fox.jsonl"}
    result = hs.sweep(model, sample, screen=3, **options)
    assert set(hs.parse_targets(result.targets())) == set(
        hs.parse_targets(result.estimates[:3].targets())
    )
    estimates = {(row["block"], row["head"]): row["effect"] for row in result.estimates}
    tried = {}
    for row in result:
        assert row["estimate"] == estimates[row["block"], row["head"]]
        tried[row["block"], row["head"]] = row["score"]
        tried[hs.parse_targets(row["controls"])[0]] = row["control"]
    expected = spearmanr([estimates[head] for head in tried], list(tried.values())).statistic
    assert result.agreement == pytest.approx(expected)
    assert f"is {expected:.2f}" in str(result)
    assert sorted(path.name for path in tmp_path.glob("*.jsonl")) == [
        "fox.jsonl",
        "fox.screen.jsonl",
    ]

    with hs.capture(model, quiet=True) as run:
        sample(0)
    page = run.report(tmp_path / "report.html", parts={"Heads": result}).read_text()
    assert page.count("data:image/png") == 2


def test_a_journal_resumes_and_refuses_another_job(tmp_path):
    model, seeds_run = Model().double(), []
    sample = denoiser(model)

    def counted(seed):
        seeds_run.append(seed)
        return sample(seed)

    journal = tmp_path / "heads.jsonl"
    attribute(model, counted, seeds=[0, 1, 2], journal=journal)
    resumed = attribute(model, counted, seeds=range(4), journal=journal)
    assert seeds_run == [0, 1, 2, 0, 3]
    assert resumed == attribute(model, sample, seeds=range(4))
    before = journal.read_bytes()
    with pytest.raises(hs.Error, match="off what an earlier call"):
        attribute(model, lambda seed: 2 * sample(seed), seeds=range(5), journal=journal)
    with pytest.raises(hs.Error, match="of another sweep"):
        attribute(model, sample, probes=2, journal=journal)
    assert journal.read_bytes() == before


def test_a_screen_keeps_its_zone_for_a_score_in_any_case():
    model = Model().double()
    options = {"seeds": [0], "screen": 2, "zone": (0, 0, 0.5, 1), "grid": GRID, "quiet": True}
    lower, upper = (
        hs.sweep(model, denoiser(model), score=score, **options) for score in ("inside", "Inside")
    )
    assert column(upper, "estimate") == column(lower, "estimate")


def test_a_journal_refuses_another_zone_or_edit(tmp_path):
    model = Model().double()
    options = {"score": "inside", "grid": GRID, "journal": tmp_path / "heads.jsonl"}
    resume = functools.partial(attribute, model, denoiser(model), **options)
    first = resume(zone=(0, 0, 0.5, 1))
    with pytest.raises(hs.Error, match=r"of another sweep.*zone"):
        resume(zone=(0, 0, 0.75, 1))
    with hs.steer(model, hs.Scale("2:1", vo=0.99)), pytest.raises(hs.Error, match="under scale"):
        resume(zone=(0, 0, 0.5, 1))
    assert column(resume(zone=(0, 0, 0.5, 1)), "effect") == column(first, "effect")


def test_a_journal_of_other_seeds_is_checked_and_one_without_effects_is_named(tmp_path):
    model, journal = Model().double(), tmp_path / "heads.jsonl"
    sample = denoiser(model)
    attribute(model, sample, seeds=[5], journal=journal)
    with pytest.raises(hs.Error, match="off what an earlier call"):
        attribute(model, lambda seed: 2 * sample(seed), journal=journal)
    with journal.open("a") as file:
        print(json.dumps({"heads": "all", "seed": 6, "forwards": 0, "scores": {}}), file=file)
    with pytest.raises(hs.Error, match="no head's effect at seed 6"):
        attribute(model, sample, seeds=[6], journal=journal)


def test_heads_of_another_stream_are_never_taken_for_the_videos_in_silence():
    model = Model().double()
    sample = denoiser(model)
    sweep = functools.partial(hs.sweep, model, sample, seeds=[0], quiet=True)
    estimated = attribute(model, sample, stream="all").part("ca")[:2]
    swept = sweep(estimated.targets(), stream="ca")
    grouped = sweep(groups=[estimated[:1], estimated[1:]])
    assert column(grouped, "score") == column(swept, "score")

    with hs.capture(model, quiet=True) as run:
        sample(0)
    compared = hs.compare(run, run, stream="ca")[:2]
    for heads in (estimated, swept[:1], compared, run.metrics(streams="ca", sort="entropy", top=2)):
        with pytest.warns(hs.SteerWarning, match="give stream='cross'"):
            hs.Scale(heads, vo=0)
        with pytest.warns(hs.AnalysisWarning, match="give stream='cross'"):
            attribute(model, sample, heads)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            hs.Scale(heads, vo=0, stream="ca")
            hs.Scale(heads, vo=0, stream="self")
    with pytest.warns(hs.AnalysisWarning, match="give stream='cross'"):
        sweep(compared)
    with pytest.warns(hs.AnalysisWarning, match="give its edits stream='cross'"):
        sweep(estimated, edit=lambda heads: hs.Scale(heads, vo=0))


@pytest.mark.parametrize(
    ("edit", "options", "words"),
    [
        (hs.Scale("0:0", vo=0, stages=0), {}, "open that steer inside generate"),
        (hs.Freeze("1:0", source_step=0), {}, "without their gradients"),
        (hs.Scale("0:0", vo=0), {"zone": (0, 0, 0.5, 1), "grid": GRID}, "zone plays no part"),
    ],
)
def test_what_would_mislead_gets_a_warning(edit, options, words):
    model = Model().double()
    with hs.steer(model, edit), pytest.warns(hs.AnalysisWarning, match=words):
        attribute(model, denoiser(model), **options)


SHARED = """
import json, os, sys
sys.path.insert(0, sys.argv[1])
import headscope as hs
from support import Model, tokens

model, seeds = Model(), []
options = {"seeds": range(4), "quiet": True, "journal": "j.jsonl"}
generate = lambda seed: seeds.append(seed) or model(tokens(seed=seed))
ranking = hs.attribute(model, generate, **options)
with open(os.environ["RANK"] + ".json", "w") as file:
    json.dump([seeds, [row["effect"] for row in ranking]], file)
"""


def test_processes_share_the_seeds(tmp_path, request):
    (tmp_path / "job.py").write_text(SHARED)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run(
        [*command, "job.py", request.path.parent], cwd=tmp_path, check=True, capture_output=True
    )
    model = Model()
    alone = attribute(model, lambda seed: model(tokens(seed=seed)), seeds=range(4))
    for rank, own in enumerate(([0, 1], [2, 3])):
        seeds, effects = json.loads((tmp_path / f"{rank}.json").read_text())
        assert seeds == own
        assert_close(effects, column(alone, "effect"))
    assert [path.name for path in tmp_path.glob("j.jsonl*")] == ["j.jsonl"]


PEAK_BYTES = """
import sys, torch, headscope as hs
sys.path[:0] = sys.argv[1:]
from attribution import memory_of

for blocks in (2, 12):
    print(*memory_of(blocks, (2, 8, 8), 16))
"""


def test_a_further_block_costs_only_its_input(request):
    folders = [request.config.rootpath / name for name in ("benchmarks", "examples")]
    few, many = (
        [int(one) for one in line.split()] for line in run_python(PEAK_BYTES, *folders).splitlines()
    )
    (_, peak_of_few, block_input), (_, peak_of_many, _) = few, many
    assert peak_of_many - peak_of_few < 1.2 * 10 * block_input


def test_parts_and_their_heatmaps():
    model = Model().double()
    ranking = attribute(model, denoiser(model), "1-2:all", score=cubes, stream="all")
    cross = {
        (row["block"], row["head"]): row["by_step"][1]
        for row in ranking
        if row["stream"] == "cross"
    }
    assert_close(
        ranking.part("ca", step=1).plot().values.flatten(), [cross[head] for head in HEADS[2:]]
    )
    with pytest.raises(hs.Error, match="choose from 0-2"):
        ranking.part(step=3)


def test_progress_is_shown_by_step_and_seed_unless_it_is_quiet(capsys, monkeypatch):
    clock = itertools.count(step=60)  # So that no line is left out for coming too soon.
    monkeypatch.setattr(trials, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    pipeline = tiny.WAN.pipeline()
    options = {"num_inference_steps": 2, "guidance_scale": 1}

    def lines_of(**given):
        sample = functools.partial(tiny.WAN.generate, pipeline, **options)
        hs.attribute(pipeline, sample, score=cubes, replay="all", **given)
        return capsys.readouterr().err.splitlines()

    assert lines_of(seeds=[0], quiet=True) == []
    lines = lines_of(seeds=[0, 1])
    pattern = r"headscope: (\d+)% of the gradients, \d+:\d\d left"
    shares = [int(re.fullmatch(pattern, line)[1]) for line in lines]
    assert [share for share, _ in itertools.groupby(shares)] == [25, 50, 75, 100]
    assert lines[-1].endswith(" 0:00 left")


def test_a_ranking_is_a_part_of_a_report_with_a_heatmap_for_each_stream(tmp_path):
    model = Model().double()
    sample = denoiser(model)
    ranking = attribute(model, sample, score=cubes, stream="all")
    with hs.capture(model, quiet=True) as run:
        sample(0)
    by_hand = [ranking.part(stream).plot() for stream in ("sa", "ca")]
    page = run.report(tmp_path / "report.html", parts={"Effects": ranking, "By hand": by_hand})
    _, _, after = page.read_text(encoding="utf-8").partition('"parts":')
    (effects, drawn), _ = json.JSONDecoder().raw_decode(after)
    *heatmaps, table = effects["items"]
    assert (effects["title"], heatmaps) == ("Effects", drawn["items"])
    assert heatmaps[0] != heatmaps[1]
    columns = ["stream", "block", "head", "effect"]
    expected = [columns, *([row[name] for name in columns] for row in ranking)]
    assert [line[:4] for line in table["table"]] == expected


def test_a_step_that_generate_detaches_is_named():
    model = Model()
    with pytest.warns(hs.AnalysisWarning, match="no gradient comes through step 0,"):
        attribute(model, lambda _: model(model(tokens(), timestep=1).detach(), timestep=0.5))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"score": lambda output: output.mean().item()}, "tensor of one value"),
        ({"score": lambda plain, edited: (plain - edited).sum()}, "the output alone"),
        ({"score": lambda _: 2 * torch.ones((), requires_grad=True)}, "from the output"),
        ({"score": "inside"}, "needs zone="),
        ({"score": "motion"}, "cannot be measured"),
        ({"score": "speed"}, "overall"),
        ({"probes": 0}, "too few"),
        ({"seeds": 3}, "list of seeds"),
        ({"replay": "0,7"}, "step 7 is out of range"),
        ({"targets": "9:0"}, "block 9"),
    ],
)
def test_mistakes_are_named(options, words):
    model = Model().double()
    with pytest.raises(hs.Error, match=words):
        attribute(model, denoiser(model), **options)
    assert_untouched(model)


def test_a_backend_without_gradients_is_refused():
    model = Model()
    with hs.pin_backend(model, "cpu"), pytest.raises(hs.Error, match="gradient"):
        attribute(model, lambda _: model(tokens()))


@pytest.mark.parametrize(
    "distance",
    [torch.dist, nn.functional.mse_loss, lambda a, b: 1 - torch.cosine_similarity(a, b, -1).mean()],
)
def test_a_screen_refuses_a_score_without_slope(distance):
    model = Model()
    with pytest.raises(hs.Error, match="no slope"):
        hs.sweep(model, lambda _: model(tokens()), screen=2, score=distance, quiet=True)


def test_a_screen_by_a_signed_score_takes_the_highest():
    model = Model().double()
    options = {"score": lambda plain, edited: cubes(edited) - cubes(plain), "seeds": [0]}
    result = hs.sweep(model, denoiser(model), screen=2, quiet=True, **options)
    assert sorted(column(result, "estimate")) == sorted(column(result.estimates, "effect"))[-2:]
