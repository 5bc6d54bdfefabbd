"""Text that the built-in font lacks, against FreeType's drawing of it."""
# ruff: noqa: RUF001

import sys
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTCollection
from PIL import Image, ImageDraw, ImageFont

import headscope as hs
from recorded import record
from support import headscope

WENQUANYI = Path("/usr/share/fonts/truetype/wqy/wqy-microhei.ttc")
SCALE = 4
TITLE_SIZE, MARGIN, BASELINE = 16 * SCALE, 16 * SCALE, round(SCALE * (16 + 8 + 0.36 * 16))


@pytest.fixture(scope="module")
def run():
    return record()


@pytest.fixture
def fonts(tmp_path, monkeypatch):
    """The only font folder."""
    (tmp_path / "字体").mkdir()
    monkeypatch.setenv("HEADSCOPE_FONTS", str(tmp_path / "字体"))
    return tmp_path / "字体"


@pytest.fixture
def real_font():
    if not WENQUANYI.exists():
        pytest.skip("needs fonts-wqy-microhei")
    return WENQUANYI


def title_ink(run, title):
    """From 0 to 1, in the title's first line."""
    red = hs.plot.metrics(run, title=title).array(scale=SCALE)[: BASELINE + 5 * SCALE, :, 0]
    return (255 - red) / (255 - 27)


def assert_drawn_with(ink, title, path, index=0):
    image = Image.new("L", ink.shape[::-1])
    font = ImageFont.truetype(path, TITLE_SIZE, index, layout_engine=ImageFont.Layout.BASIC)
    ImageDraw.Draw(image).text((MARGIN, BASELINE), title, 255, font, anchor="ls")
    expected = np.asarray(image) / 255
    # FreeType moves edges to whole pixels. Another glyph would overlap by less than half.
    assert np.minimum(ink, expected).sum() / np.maximum(ink, expected).sum() > 0.7


def bar_font(characters, height, family="Bars", cff=False, weight=400):
    """Each character is a bar of that height, in thousandths of its size."""

    def outline(pen):
        pen.moveTo((100, 0))
        for corner in [(100, height), (900, height), (900, 0)]:
            pen.lineTo(corner)
        pen.closePath()
        return pen

    names = [".notdef", "bar"]
    builder = FontBuilder(1000, isTTF=not cff)
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "bar"))
    if cff:
        glyphs = {name: outline(T2CharStringPen(1000, None)).getCharString() for name in names}
        builder.setupCFF("Bars", {}, glyphs, {})
    else:
        builder.setupGlyf({name: outline(TTGlyphPen(None)).glyph() for name in names})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 100)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": "Regular"})
    builder.setupOS2(usWeightClass=weight)
    builder.setupPost()
    return builder.font


@pytest.mark.parametrize("title", ["雪中的狐狸", "ガラスのきつね", "붉은여우"])
def test_a_title_is_drawn_as_freetype_draws_it(run, real_font, monkeypatch, title):
    monkeypatch.setenv("HEADSCOPE_FONTS", str(real_font))
    ink = title_ink(run, title)
    assert_drawn_with(ink, title, real_font)
    assert np.array_equal(title_ink(run, unicodedata.normalize("NFD", title)), ink)


def test_a_collection_of_cff_fonts_gives_each_language_its_own(run, fonts):
    collection = TTCollection()
    collection.fonts = [
        bar_font("狐の𠀀", 800, "Bars Sans CJK SC", cff=True, weight=700),
        bar_font("狐の𠀀", 200, "Bars Sans CJK JP", cff=True),
        bar_font("狐の𠀀", 500, "Bars Sans CJK SC", cff=True),
    ]
    collection.save(fonts / "bars.TTC")
    assert_drawn_with(title_ink(run, "狐𠀀"), "狐𠀀", fonts / "bars.TTC", 2)
    assert_drawn_with(title_ink(run, "狐の"), "狐の", fonts / "bars.TTC", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is Linux's")
def test_the_user_s_own_folder_is_searched(run, tmp_path, monkeypatch):
    monkeypatch.delenv("HEADSCOPE_FONTS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / ".local/share/fonts/mine"
    folder.mkdir(parents=True)
    (folder / "loop").symlink_to(folder.parent)
    bar_font("\U0003fff0", 500).save(folder / "bars.ttf")
    assert_drawn_with(title_ink(run, "\U0003fff0"), "\U0003fff0", folder / "bars.ttf")


@pytest.mark.parametrize("cff", [False, True])
def test_damaged_and_blank_fonts_are_passed_over(run, fonts, cff):
    bar_font("狐", 500, cff=cff).save(fonts / "z.otf")
    blank = bar_font("狐", 500)
    blank["glyf"]["bar"] = TTGlyphPen(None).glyph()
    blank.save(fonts / "blank.ttf")
    whole = (fonts / "z.otf").read_bytes()
    for place in range(0, len(whole), 3):
        (fonts / f"cut {place}.ttf").write_bytes(whole[:place])
        (fonts / f"hit {place}.ttf").write_bytes(whole[:place] + b"\xff" * 4 + whole[place + 4 :])
    assert_drawn_with(title_ink(run, "狐"), "狐", fonts / "z.otf")


def test_without_a_font_every_way_to_pixels_says_so(run, fonts, tmp_path):
    figure = hs.plot.metrics(run, title="雪中的fox\u3000雪")
    for draw in (
        figure.array,
        figure.png,
        lambda: figure.save(tmp_path / "a.PNG"),
        lambda: run.report(tmp_path / "a.html", parts={"Mine": figure}),
    ):
        with pytest.warns(hs.AnalysisWarning, match="font has outlines for '雪中的'.*svg") as said:
            draw()
        assert [one.filename for one in said] == [__file__]
    figure.save(tmp_path / "a.svg")
    hs.plot.metrics(run, title="Ünï, кот, λ ≤ 1 ❤\ufe0f").array()

    run.save(tmp_path / "run.st")
    plot = f"plot metrics {tmp_path}/run.st --title 狐狸 -o {tmp_path}/b"
    assert "font has outlines for '狐狸'" in headscope(f"{plot}.png").stderr
    assert "font" not in headscope(f"{plot}.svg").stderr


@pytest.mark.parametrize("title", ["ثعلب", "שועל", "लोमड़ी", "น้ำ"])
def test_scripts_that_need_shaping_are_sent_to_svg(run, title):
    figure = hs.plot.metrics(run, title=title)
    with pytest.warns(hs.AnalysisWarning) as said:
        figure.array()
    assert f"'{title}' is drawn wrongly" in str(said[-1].message)
    assert title in figure.svg()


def test_a_title_without_spaces_is_wrapped_and_keeps_inside_the_picture(run, fonts):
    title = "一只狐狸，在雪地里奔跑。" * 10
    bar_font(title, 700).save(fonts / "bars.ttf")
    figure = hs.plot.metrics(run, title=title)
    texts = ElementTree.fromstring(figure.svg()).iterfind("{*}text[@font-size='16']")
    lines = [text.text for text in texts]
    assert "".join(lines) == title
    assert not any(line.startswith(("，", "。")) for line in lines)
    assert 16 * max(map(len, lines)) <= figure.array().shape[1] - 32 < 16 * (len(lines[0]) + 2)
