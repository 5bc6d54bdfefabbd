"""Lets MkDocs build pages that are written to be read in the repository."""

import logging
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
LINK = re.compile(r"\[([^\[\]]*)\]\(([^():\s]+)\)")

log = logging.getLogger("mkdocs.hooks")


def on_files(files: Files, config: Any) -> Files:
    """The README is the home page, with its links made relative to docs/."""

    def moved(link: re.Match[str]) -> str:
        label, target = link.groups()
        if target.startswith("#"):
            return link[0]
        inside = target.startswith("docs/")
        return f"[{label}]({target.removeprefix('docs/') if inside else '../' + target})"

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=LINK.sub(moved, readme)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """The site has no source files, so a link to one is checked and then shown as its path."""

    def checked(link: re.Match[str]) -> str:
        label, target = link.groups()
        path = ((DOCS / page.file.src_uri).parent / target.partition("#")[0]).resolve()
        if path.is_relative_to(DOCS):
            return link[0]
        if not (path.is_relative_to(ROOT) and path.exists()):
            log.warning("%s links to %s, which is not in the repository", page.file.src_uri, target)
            return label
        name = path.relative_to(ROOT).as_posix()
        return f"`{name}`" if label.strip("`") in name else f"{label} (`{name}`)"

    return LINK.sub(checked, markdown)
