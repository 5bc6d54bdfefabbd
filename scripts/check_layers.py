"""Checks that includes point one way, so that a folder of src can be read without those above."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = (
    "core",
    "kernels",
    "store",
    "backends",
    "images",
    "decoder",
    "forward",
    "capture",
    "analysis",
    "steer",
    "sweep",
    "figures",
    "report",
    "cli",
    "bindings",
)
"""From the bottom up. A folder includes only itself and those before it."""

OTHER_HEADERS = {
    "core": ("attention", "error", "execution", "version"),
    "kernels": ("gpus", "profile"),
    "images": ("clip", "pixels"),
    "analysis": ("analysis", "selection"),
    "steer": ("edits",),
    "figures": ("plots",),
    "cli": ("headscope",),
}
"""A public header NAME.h belongs to the folder NAME, or else to the one folder of the library that
has a NAME.cpp. These are the exceptions."""


def folder_of_header(name: str, root: Path) -> str:
    listed = {folder for folder, names in OTHER_HEADERS.items() if name in names}
    sources = {path.relative_to(root).parts[1] for path in root.glob(f"src/*/**/{name}.cpp")}
    folders = listed or ({name} & set(LAYERS)) or (sources - {"bindings"})
    if len(folders) != 1:
        sys.exit(f"headscope/{name}.h has no clear folder; list it in {Path(__file__).name}")
    return folders.pop()


def wrong_includes(root: Path) -> Iterator[str]:
    """Files are named as an #include names them."""
    files = {f"headscope/{path.name}": path for path in root.glob("include/headscope/*.h")}
    folders = {name: folder_of_header(path.stem, root) for name, path in files.items()}
    for path in root.glob("src/*/**/*"):
        if path.suffix in (".h", ".cpp", ".cuh", ".cu"):
            name = path.relative_to(root / "src").as_posix()
            files[name], folders[name] = path, name.partition("/")[0]
    if unknown := set(folders.values()) - set(LAYERS):
        sys.exit(f"src/{min(unknown)} is no layer; give it a place in {Path(__file__).name}")

    for name, path in sorted(files.items()):
        for sign, other in re.findall(r'^#include (["<])(.+?)[">]', path.read_text("utf-8"), re.M):
            where = f"{path.relative_to(root)} includes {other}"
            if other not in folders:
                if sign == '"':
                    yield f"{where}, which is no path from src or include"
            elif LAYERS.index(folders[other]) > LAYERS.index(folders[name]):
                yield f"{where}, but {folders[other]} lies above {folders[name]}"


if __name__ == "__main__":
    sys.exit("\n".join(wrong_includes(Path(__file__).resolve().parents[1])) or None)
