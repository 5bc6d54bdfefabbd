"""The report, used with a real mouse in Chromium."""

import re

import numpy as np
import pytest

import headscope as hs
import sweep_script
import test_roles
import tiny_ltx2
from recorded import VIDEO, pairs, record
from support import assert_close, column


@pytest.fixture
def show(browser, tmp_path):
    """Opens a run's report offline. A script error or a request fails the test."""
    context = browser.new_context(
        viewport={"width": 1400, "height": 1200}, offline=True, permissions=["clipboard-read"]
    )
    page = context.new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda asked: asked.url.startswith("file:") or faults.append(asked.url))

    def open_report(run, **options):
        page.goto(run.report(tmp_path / "report.html", **options).as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_report
    context.close()
    assert faults == []


def cell(page, across, down):
    """The middle of a heatmap's cell."""
    size = page.evaluate("heatmapLayout.size")
    return {"x": 42 + (across + 0.5) * size, "y": 4 + (down + 0.5) * size}


def tooltip(page, across, down):
    page.hover("#heatmap", position=cell(page, across, down))
    names, values = (page.locator(f"#tooltip {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return page.inner_text("#tooltip strong"), dict(zip(names, values, strict=True))


def listed(page, ranking):
    """The heads of a ranking, and their values."""
    texts = page.locator(f"#{ranking} span").all_inner_texts()
    heads = [tuple(map(int, name.split(":"))) for name in texts[::2]]
    return heads, [float(value) for value in texts[1::2]]


def drag(page, *places, release=True):
    """Through the middles of tokens, each (row, column)."""
    box = page.locator("#zone-canvas").bounding_box()
    for index, (row, token) in enumerate(places):
        x = box["x"] + (token + 0.5) / VIDEO[2] * box["width"]
        page.mouse.move(x, box["y"] + (row + 0.5) / VIDEO[1] * box["height"])
        if index == 0:
            page.mouse.down()
    if release:
        page.mouse.up()


def assert_ranks_as_the_library(page, run, mask, mode="key_mass"):
    expected = hs.zone(run, mask, mode)
    heads, ratios = listed(page, "zone-ranking")
    assert heads == pairs(expected)
    assert_close(ratios, column(expected, "ratio"), 1e-3)


def test_hovering_shows_a_head_s_numbers_at_the_chosen_step(show):
    run = record(blocks="1-2")
    page = show(run)
    page.select_option("#step", "1")
    for row in run.metrics(streams="self", steps=1):
        title, numbers = tooltip(page, row["block"] - 1, row["head"])
        assert title == f"block {row['block']}, head {row['head']}"
        assert list(numbers) == [*hs._core.METRICS, "output_norm"]
        for name, text in numbers.items():
            assert float(text) == pytest.approx(row[name], rel=1e-3)


def test_every_stream_and_pass_of_ltx2(show):
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())
    with hs.capture(pipeline, passes="cond,uncond", quiet=True) as run:
        tiny_ltx2.generate(pipeline, grid=VIDEO, steps=2)
    page = show(run)
    assert len(run.info["contents"]) == 12
    for held in run.info["contents"]:
        page.select_option("#stream", held["stream"])
        page.select_option("#pass", held["pass"])
        page.select_option("#metric", "sink")
        rows = run.metrics(
            streams=held["stream"], passes=held["pass"], mean_steps=True, sort="sink"
        )
        heads, values = listed(page, "ranking")
        assert heads == pairs(rows)
        assert_close(values, column(rows, "sink"), 1e-3)


def test_clicking_a_head_shows_its_curve_and_its_maps_across_frames(show):
    run = record()
    page = show(run)
    page.click("#heatmap", position=cell(page, 2, 1))
    assert page.inner_text("#head-title") == "Block 2, head 1"
    curve = page.get_attribute("#curve", "aria-label").split(": ")[1].split(", ")
    expected = column(run.metrics(streams="self", blocks=2, heads=1), "entropy")
    assert_close([float(value) for value in curve], expected, 1e-3)

    brightness = """canvases => canvases.map(canvas => Array.from({length: 24}, (_, i) => {
        const x = (i % 6 + 0.5) / 6 * canvas.width;
        const y = (Math.floor(i / 6) + 0.5) / 4 * canvas.height;
        const [red, green, blue] = canvas.getContext("2d").getImageData(x, y, 1, 1).data;
        return 0.3 * red + 0.6 * green + 0.1 * blue;
    }))"""
    for name, values in (("key_map", run.key_map(2, 1)), ("query_map", run.query_map(2, 1))):
        drawn = page.locator(f".{name} canvas").evaluate_all(brightness)
        assert np.corrcoef(np.ravel(drawn), values)[0, 1] > 0.98


@pytest.mark.parametrize("capture", [{}, {"extra": (1, 2), "maps": "steps"}, {"sample": 40}])
@pytest.mark.parametrize("mode", ["key_mass", "query_mass", "both"])
def test_a_painted_box_ranks_heads_as_the_library_does(show, mode, capture):
    run = record(**capture)
    page = show(run)
    page.select_option("#tool", "box")
    page.select_option("#zone-mode", mode)
    drag(page, (1, 2), (2, 4))
    assert_ranks_as_the_library(page, run, (64, 32, 160, 96), mode)


def test_the_ranking_follows_the_brush_and_the_eraser(show):
    run = record()
    page = show(run, frames=np.random.default_rng(0).random((17, 40, 60, 3)))
    mask = np.zeros(VIDEO[1:])
    mask[1] = 1
    drag(page, (1, 0), (1, 5), release=False)
    assert_ranks_as_the_library(page, run, mask)
    page.mouse.up()
    page.select_option("#tool", "eraser")
    drag(page, (1, 0))
    mask[1, 0] = 0
    assert_ranks_as_the_library(page, run, mask)
    page.click("#clear-zone")
    assert listed(page, "zone-ranking") == ([], [])


@pytest.mark.parametrize("mode", ["absolute", "relative_pct", "zscore"])
def test_two_runs_compare_as_in_the_library(show, mode):
    a, b = record(0), record(1, blocks="1-2")
    page = show(a, against=b)
    page.select_option("#metric", "tube")
    page.select_option("#show", mode)
    expected = hs.compare(a, b, "tube", mode=mode, blocks="1-2")
    heads, values = listed(page, "ranking")
    assert heads == pairs(expected)
    assert values == pytest.approx(column(expected, "difference"), rel=6e-3)


def test_selected_heads_are_copied_as_targets(show):
    page = show(record())
    for place in [(2, 1), (0, 0), (2, 0), (1, 1), (1, 1)]:
        page.click("#heatmap", position=cell(page, *place), modifiers=["Shift"])
    page.get_by_label("Select 0:1").check()
    page.click("#copy")
    page.wait_for_selector("#copy:text('Copied')")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert hs.parse_targets(copied) == [(0, 0), (0, 1), (2, 0), (2, 1)]


def test_choices_outlast_a_stream_that_lacks_them(show):
    page = show(record())
    page.select_option("#metric", "tube")
    for stream in ("cross", "self"):
        page.select_option("#stream", stream)
    assert page.inner_text("#heatmap-title") == "tube"


def test_a_report_can_hold_one_stream(show):
    assert show(record(), streams="ca").locator("#stream option").all_inner_texts() == ["cross"]


def test_the_guidance_diagnosis_is_shown(show):
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer(perturbed_attn=False))
    with hs.capture(pipeline, quiet=True) as run:
        tiny_ltx2.generate(pipeline, grid=VIDEO, steps=2)
    page, diagnosis = show(run), hs.guidance.diagnose(run)
    assert page.locator("#findings li").all_inner_texts() == diagnosis.findings
    page.click("text=Each step")
    assert f"{diagnosis.rows[1]['video_term']:#.3g}" in page.inner_text("#guidance-steps")


def test_a_sampled_run_says_so(show):
    page = show(record(sample=6))
    assert page.inner_text("#heatmap-title") == "entropy (sampled)"
    assert "±" in tooltip(page, 0, 0)[1]["entropy"]


def test_a_run_without_maps_says_how_to_get_them(show):
    assert "maps=" in show(record(maps="none")).inner_text("#zone-caption")


def test_text_stays_text(show):
    text = '</script><b>bold</b> <!-- /*DATA*/ & "quotes"'
    page = show(record(note=text), title=text)
    assert page.inner_text("h1") == text
    assert text in page.locator("#facts dd").all_text_contents()
    assert page.locator("b").count() == 0


def test_chosen_heads_keep_their_frames_when_room_is_short(show, tmp_path):
    run = record(grid=(24, 8, 8), streams="self", heads="all")
    limit = run.report(tmp_path / "whole.html").stat().st_size - 8000
    page = show(run, targets="1:0", max_size=limit)
    assert (tmp_path / "report.html").stat().st_size <= limit
    count = int(re.search(r"(\d) of 6 heads", page.inner_text("#coverage"))[1])
    detailed = hs.parse_targets(page.text_content("#coverage details").removeprefix("Which heads"))
    assert (1, 0) in detailed
    assert len(detailed) == count < 6
    for head in np.ndindex(3, 2):
        page.click("#heatmap", position=cell(page, *head))
        assert page.locator(".key_map canvas").count() == (24 if head in detailed else 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_size": "10kB"}, "raise max_size"),
        ({"targets": "7:0"}, "no head '7:0'; choose from 0:0-1"),
        ({"against": "b.safetensors"}, "hs.load"),
        ({"frames": "gone"}, "no file 'gone'"),
    ],
)
def test_mistakes_write_nothing(tmp_path, options, words):
    with pytest.raises(hs.Error, match=words):
        record(blocks=0).report(tmp_path / "report.html", **options)
    assert list(tmp_path.iterdir()) == []


def test_roles_show_and_select_their_heads(show):
    heads = test_roles.patterns()
    steps = [[heads["sink"], heads[role], heads["sink"]] for role in ["diffuse"] + ["temporal"] * 3]
    page = show(test_roles.capture(steps))
    page.click('#role-grid [data-head="0:1"]')
    assert page.inner_text("#head-role") == "temporal at 75% of steps"
    page.click("#role-keys >> text=2 sink")
    assert hs.parse_targets(page.input_value("#targets")) == [(0, 0), (0, 2)]


def test_parts_hold_a_sweep_text_and_clips_that_play(show):
    result = sweep_script.sweep(None)
    video = np.random.default_rng(0).random((3, 8, 12, 3))
    parts = {"<b>Sweep</b>": ["<i>why</i>", result], "Clips": {"plain": video, "dark": video / 2}}
    page = show(record(), parts=parts)
    assert page.locator("#parts h2").all_inner_texts() == list(parts)
    assert page.inner_text("#parts p") == "<i>why</i>"
    first = page.locator("#parts tr").nth(1).locator("td").all_inner_texts()
    assert_close(list(map(float, first[:3])), [*pairs(result)[0], result[0]["score"]], 5e-3)
    assert page.locator("#parts figcaption").all_inner_texts() == ["plain", "dark"]
    page.wait_for_function("[...document.images].every((one) => one.naturalWidth > 0)")
    last = page.locator(".strip img").nth(2).get_attribute("src")
    page.wait_for_function("last => document.querySelector('.clip > img').src === last", arg=last)
    with pytest.raises(hs.Error, match="cannot hold a int"):
        show(record(), parts={"Count": 3})


@pytest.mark.parametrize("width", [1399, 1440])
def test_a_long_clip_s_maps_fill_their_rows(show, width):
    page = show(record(grid=(32, 2, 2)))
    page.set_viewport_size({"width": width, "height": 1200})
    page.evaluate("render()")
    tops = page.eval_on_selector_all(".key_map figure", "all => all.map((one) => one.offsetTop)")
    assert [tops.count(top) for top in sorted(set(tops))] == [6, 6, 6, 6, 6, 2]
