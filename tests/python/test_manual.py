"""The manual against the product: its examples, its references and the messages that it quotes."""

import re

import doc_examples
import pytest
import reference

from support import ROOT

NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the examples write. They import `examples` as a Python started in the checkout does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        yield tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="module")
def shared_names(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return doc_examples.setup_names()


def assert_reads_as(printed, shown):
    """Words and whole numbers must match. Decimals may differ by rounding, as processors do."""
    advice = f"run scripts/doc_examples.py, and reread the page; the example prints:\n{printed}"
    printed, shown = (re.sub(r"(?m)^versions .*", "", text) for text in (printed, shown))
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split(), advice
    for ours, theirs in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        decimals = len(theirs.partition(".")[2])
        rounding = 0 if theirs.lstrip("-").isdigit() else 1.5 * 10.0 ** -min(decimals or 4, 4)
        allowed = rounding and max(rounding, 1e-3 * abs(float(theirs)))
        assert abs(float(ours) - float(theirs)) <= allowed, advice


@pytest.mark.parametrize("page", doc_examples.pages(), ids=lambda page: page.stem)
def test_examples_print_what_the_page_shows(page, folder, request, monkeypatch, tmp_path):
    stands_alone = page in doc_examples.STANDALONE
    names = {} if stands_alone else dict(request.getfixturevalue("shared_names"))
    monkeypatch.chdir(tmp_path if stands_alone else folder)
    for example, printed in doc_examples.run_page(page, names):
        assert_reads_as(printed, example["output"] or "")
    if page.stem == "tutorial-python":
        [effect] = names["result"]
        pairs = zip(effect["by_seed"], effect["control_by_seed"], strict=True)
        assert effect["ratio"] > 2
        assert all(candidates > controls for candidates, controls in pairs)


def words_by_section(page):
    return [set(re.findall(r"\w+", part.lower())) - {"usage"} for part in page.split("\n#")]


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_reference_is_up_to_date(page):
    saved = (reference.FOLDER / page).read_text(encoding="utf-8")
    written = reference.text_of(page)
    if page == "command.md":  # Versions of CLI11 lay the same help out differently.
        saved, written = words_by_section(saved), words_by_section(written)
    assert saved == written, "run scripts/reference.py"


def test_every_message_in_troubleshooting_is_in_the_source():
    files = [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("src/**/*.h"), *ROOT.glob("python/**/*.py")]
    files += [*ROOT.glob("scripts/backend/*.py"), ROOT / "__init__.py"]
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    source = re.sub(r'"\s*\n\s*f?"', "", source)  # Joins a literal that goes on in the next line.

    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    messages = re.findall(r"^\| `([^`]+)` \|", page, re.MULTILINE)
    assert len(messages) == page.count("\n| ") - page.count("\n| Message") > 0
    parts = [part.strip() for message in messages for part in message.split("…")]
    assert [part for part in parts if part not in source] == []
