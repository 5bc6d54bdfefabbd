"""What the nodes ask of ComfyUI itself: folders, progress, and the console."""

import contextlib
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import _core
from .._core import Error

FOLDERS_VARIABLE = "HEADSCOPE_FOLDERS"
_PROGRESS_STEPS = 100
_PACKAGE = Path(__file__).parents[1]
_WIDGETS = {
    "keep_qk=": "keep_qk is store_mode full_fp16 or hybrid",
    "keep_qkv=": "keep_qkv is capture_qkv with qkv_targets",
    "passes= or streams=": "steps is capture_steps",
}


def in_terms_of_widgets(message: str) -> str:
    """The library names options as Python and the Capture node do."""
    hints = [hint for option, hint in _WIDGETS.items() if option in message]
    if not hints or "Setup Capture" in message:
        return message
    return f"{message}. In Setup Capture, {' and '.join(hints)}"


def module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Error(f"this node runs only inside ComfyUI, which has the module {name}") from None


def _folder(kind: str) -> Path:
    return Path(getattr(module("folder_paths"), f"get_{kind}_directory")())


def temporary_folder() -> Path:
    return _folder("temp")


def confined(path: Path) -> Path:
    """Anyone who can queue a workflow chooses its paths, so they reach only some folders."""
    allowed = [name for name in os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep) if name]
    folders = [_folder("output"), _folder("input"), *map(Path, allowed)]
    # The first look is by name alone: on Windows, resolving a path can reach another machine.
    named = Path(os.path.normpath(path.absolute()))
    roots = [root for folder in folders for root in (folder.absolute(), folder.resolve())]
    if not any(map(named.is_relative_to, roots)) or not any(
        map(named.resolve().is_relative_to, roots)
    ):
        raise Error(
            f"'{path}' is outside ComfyUI's input and output folders; the server's owner can allow "
            f"more with the environment variable {FOLDERS_VARIABLE}"
        )
    return named.resolve()


def _typed_path(text: str) -> Path:
    name = text.strip().strip('"')
    if not name or "\0" in name:
        raise Error("the path is blank or not a name; give one such as run.safetensors")
    return Path(name)


def _with_suffix(path: Path, suffix: str) -> Path:
    stem = path.stem if path.suffix.lower() in (".pt", suffix) else path.name
    return path.parent / (stem + suffix)


def path_to_write(text: str, suffix: str) -> Path:
    """It gets the suffix, so that no other kind of file is replaced."""
    path = confined(_folder("output") / _typed_path(text))
    if path.is_dir():
        raise Error(f"'{text}' is a folder; add a file's name")
    path = confined(_with_suffix(path, suffix))
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def path_to_read(text: str, suffix: str = ".safetensors") -> Path:
    """Writers add their suffix, as in x.safetensors for x.pt, so a name means the newer of two."""
    given = _typed_path(text)
    names = [given, _with_suffix(given, suffix)]
    paths = [confined(_folder(kind) / name) for kind in ("output", "input") for name in names]
    if not (found := [path for path in paths if path.is_file()]):
        raise Error(f"there is no file '{given}' in ComfyUI's output or input folder")
    return max(found, key=lambda path: path.stat().st_mtime_ns)


def file_version(text: str | None, suffix: str = ".safetensors") -> str:
    """For IS_CHANGED. The node itself reports a bad path."""
    try:
        status = path_to_read(text or "", suffix).stat()
    except Error:
        return ""
    return f"{status.st_mtime_ns} {status.st_size}"


def executing() -> tuple[str | None, str | None]:
    """The prompt and the node that are running."""
    tools = sys.modules.get("comfy_execution.utils")
    context = tools and tools.get_executing_context()
    return (context.prompt_id, context.node_id) if context else (None, None)


@contextlib.contextmanager
def reporting(*, with_bar: bool) -> Iterator[None]:
    """Lets ComfyUI interrupt native work and show its progress, and logs every warning."""
    management, tools = (sys.modules.get(f"comfy.{name}") for name in ("model_management", "utils"))
    bar = tools.ProgressBar(_PROGRESS_STEPS) if tools and with_bar else None

    def report(share: float) -> None:
        if management:
            management.throw_exception_if_processing_interrupted()
        if bar:
            bar.update_absolute(round(share * _PROGRESS_STEPS))

    show_others = warnings.showwarning

    def show(message: Warning | str, category: Any, file: str, *more: Any) -> None:
        if category.__module__.startswith("headscope") or Path(file).is_relative_to(_PACKAGE):
            logging.warning("Headscope: %s", in_terms_of_widgets(str(message)))
        else:
            show_others(message, category, file, *more)

    outer = _core.swap_progress(report)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always", module="headscope")
            warnings.showwarning = show  # type: ignore[assignment]
            yield
    except Error as error:
        error.args = (in_terms_of_widgets(str(error)),)
        raise
    finally:
        _core.swap_progress(outer)
