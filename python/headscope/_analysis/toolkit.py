"""Unpacks the .pt dumps of ComfyUI-LTX-Attention-Toolkit. The core converts their numbers."""

import math
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import _core
from .._base.call import is_torch
from .._base.options import PathLike, fill, path_of, plain_text
from .._core import Error
from .._store.run import Run


def _unpickle(path: Path) -> Any:
    try:
        import torch
    except ImportError:
        raise Error("reading a toolkit dump needs PyTorch; install torch") from None
    try:
        return torch.load(
            path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)
        )
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    except pickle.UnpicklingError as error:
        raise Error(
            f"'{path}' is not a PyTorch file of plain tensors and numbers, so it is not opened"
        ) from error
    except Exception as error:  # What a damaged archive raises differs between PyTorch versions.
        raise Error(f"'{path}' is damaged, or is not a PyTorch file") from error


def _sites(section: dict[str, Any]) -> Iterator[tuple[tuple[bool, int, int], dict[Any, Any]]]:
    for kind in ("sa", "ca"):
        for block, steps in section.get(kind, {}).items():
            for forward, content in steps.items():
                yield (kind == "ca", int(block), int(forward)), content


def _entries(dump: dict[str, Any]) -> list[_core.ToolkitEntry]:
    entries: dict[tuple[bool, int, int], _core.ToolkitEntry] = {}

    def entry_at(site: tuple[bool, int, int], content: dict[str, Any]) -> _core.ToolkitEntry:
        timestep = content.get("timestep")
        made = _core.ToolkitEntry(*site, math.nan if timestep is None else float(timestep))
        return entries.setdefault(site, made)

    for site, content in _sites(dump.get("attn", {})):
        entry = entry_at(site, content)
        for name, value in content.items():
            if is_torch(value):
                entry.add(name, value.detach())
            elif name == "map" and value is not None:
                for head, matrix in value.items():
                    entry.add_of_head(head, name, matrix.detach())
    for site, heads in _sites(dump.get("qkv", {}).get("data", {})):
        for head, content in heads.items():
            for name in "qkv":
                entry_at(site, content).add_of_head(head, name, content[name].detach())
    return list(entries.values())


def import_toolkit(path: PathLike, *, passes: str = "cond") -> Run:
    """Reads a dump of ComfyUI-LTX-Attention-Toolkit as a run, without running any code in it.

    Args:
        path: The .pt file. Reading it needs PyTorch.
        passes: The guidance pass that the dump is of. The toolkit records the batch's first row
            and does not say which that was. Under batched CFG it is "uncond", the negative prompt.

    Example:
        >>> hs.import_toolkit("dump.pt").save("run.safetensors")
    """
    source = path_of("path", path)
    dump = _unpickle(source)
    if not isinstance(dump, dict) or not dump.keys() & {"attn", "qkv"}:
        raise Error(f"'{source}' is not a toolkit dump: it has no 'attn' or 'qkv' section")
    try:
        settings = dump.get("attn", {}).get("cfg") or {}
        heads = settings.get("target_heads")
        native = fill(
            _core.ToolkitDump(),
            name=plain_text(source.name),
            entries=_entries(dump),
            heads=sorted(heads) if heads else None,
            map_downsample=settings.get("map_downsample"),
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:120]
        raise Error(f"'{source}' is not laid out as a toolkit dump: {cause}") from error
    return Run(_core.import_toolkit(native, str(passes)))
