"""Runs the manual's examples, and writes what they print into the pages.

An example is a `python` or `sh` block after the line `<!-- run -->`. Its output is the `text` block
straight after it. The README and the tutorial stand alone; other pages go on from docs/examples.md.

Usage: python scripts/doc_examples.py [PAGE...]
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SETUP = ROOT / "docs/examples.md"
STANDALONE = (ROOT / "README.md", ROOT / "docs/tutorial-python.md")
EXAMPLE = re.compile(
    r"<!-- run -->\n```(?P<language>python|sh)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)


def pages() -> list[Path]:
    """Those with examples, but for the setup."""
    candidates = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {SETUP})]
    return [page for page in candidates if EXAMPLE.search(page.read_text(encoding="utf-8"))]


def output_of(example: re.Match[str], names: dict[str, Any]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if example["language"] == "python":
            exec(example["code"], names)
        else:
            for line in example["code"].splitlines():
                words = [sys.executable, "-m", *shlex.split(line, comments=True)]
                done = subprocess.run(words, stdout=subprocess.PIPE, encoding="utf-8", check=True)
                print(done.stdout, end="")
    return "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())


def run_page(page: Path, names: dict[str, Any]) -> Iterator[tuple[re.Match[str], str]]:
    """Each example with what it prints. They share `names`, and write to the current folder."""
    for example in EXAMPLE.finditer(page.read_text(encoding="utf-8")):
        yield example, output_of(example, names)


def setup_names() -> dict[str, Any]:
    names: dict[str, Any] = {}
    list(run_page(SETUP, names))
    return names


def rewrite(page: Path, names: dict[str, Any]) -> None:
    text = page.read_text(encoding="utf-8")
    for example, output in reversed(list(run_page(page, names))):
        if example["output"] is not None:
            text = text[: example.start("output")] + output + text[example.end("output") :]
    page.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    chosen = [Path(name).resolve() for name in sys.argv[1:]] or pages()
    sys.path.append(str(ROOT))  # As for a Python that was started there.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        shared = setup_names()
        for page in chosen:
            rewrite(page, {} if page in STANDALONE else dict(shared))
        os.chdir(ROOT)
