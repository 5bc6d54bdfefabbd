"""What was released keeps working, and what it wrote keeps opening. Never regenerate a fixture."""

import json
import shutil

import pytest

import headscope as hs
import interface
import tiny_ltx2
from support import ROOT, assert_close, column

FIXTURES = ROOT / "tests/fixtures"


def test_public_names_flags_and_nodes_stay():
    present = interface.present_facts()
    assert interface.broken_promises(present) == {}
    assert present == json.loads(interface.PINNED.read_text()), "run tests/python/interface.py"


def test_a_run_of_format_1_with_checksums_and_guidance_opens_whole():
    run = hs.load(FIXTURES / "format1-ltx.safetensors")
    assert len(run.metrics()) == 3 * 2 * 2 * 2
    assert "perturbed" in str(run)
    assert hs.word_maps(run).values.shape == (1, 2, 2, 3)
    kept = run.kept(0, 1, step=1)
    profile = hs.profile(kept["q"][None, :, None], kept["k"][None, :, None], grid=(2, 2, 3))
    [row] = run.metrics(streams="video_self", blocks=0, heads=1, steps=1)
    stored = list(profile.metrics)[:15]  # That release had no more, and later ones come after them.
    assert_close([row[name] for name in stored], [profile.metrics[name].item() for name in stored])
    assert_close(run.key_map(0, 1), run.attention_map(0, 1).mean(0))


def test_a_recipe_of_format_1_opens_whole(tmp_path):
    for name in ("format1-recipe.json", "format1-ltx.safetensors"):
        shutil.copy(FIXTURES / name, tmp_path)
    path = tmp_path / "format1-recipe.json"
    edits = hs.load_recipe(path)
    assert [type(edit) for edit in edits] == [hs.Scale, hs.Freeze, hs.Transfer, hs.Skip]
    hs.save_recipe(edits, tmp_path / "again.json")
    again, original = (json.loads(one.read_text()) for one in (tmp_path / "again.json", path))
    for recipe in (again, original):  # A PNG's bytes depend on the version of zlib.
        assert len(recipe["edits"][2]["zone"].pop("mask")) == 1
    assert again["edits"] == original["edits"]

    path.write_text(json.dumps(original | {"headscope_recipe": 2}))
    with pytest.raises(hs.Error, match="upgrade"):
        hs.load_recipe(path)


def test_a_journal_of_format_1_opens_whole_and_resumes(tmp_path):
    released = FIXTURES / "format1-journal.jsonl"
    journal = tmp_path / "journal.jsonl"
    shutil.copyfile(released, journal)
    pipeline, generations = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer()), []

    def generate(seed):
        generations.append(seed)
        return tiny_ltx2.generate(pipeline, (2, 2, 3), steps=2)

    result = hs.sweep(pipeline, generate, seeds=[0], best_blocks=1, journal=journal, quiet=True)
    assert len(generations) == 2  # The plain video, and the one trial that confirms the journal.
    _, *entries = map(json.loads, released.read_text().splitlines())
    scores = {entry["heads"]: entry["scores"] for entry in entries if "heads" in entry}
    assert [(row["block"], row["head"]) for row in result] == [(1, 0), (1, 1)]
    assert column(result, "score") == [scores[heads]["overall"] for heads in ("1:0", "1:1")]
    assert column(result, "motion") == [scores[heads]["motion"] for heads in ("1:0", "1:1")]
    of_blocks = [scores[heads]["overall"] for heads in ("1:0-1", "0:0-1")]
    assert column(result.blocks, "score") == of_blocks

    # It is written anew, in another order and with the grid in its setting.
    _, *kept = map(json.loads, journal.read_text().splitlines())
    assert sorted(kept, key=entries.index) == entries
