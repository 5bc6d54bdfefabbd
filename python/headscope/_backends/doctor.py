"""Runs PyTorch's backends against the float64 reference, for `python -m headscope doctor`.

The doctor itself is native: it has the flags, judges these measurements, and prints the report.
"""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._base.call import Call
from .._base.options import parse_targets
from .._core import Backend, Error
from .._engines import choose as choose_engine
from .._engines import cuda_check
from .._engines.platforms import platform_of
from .._engines.transfers import as_tensor
from .._kernels.neighborhood import neighborhood_attention, platform_and_kind
from .._store.run import load
from . import attention, named_device

Row = dict[str, Any]
Run = Callable[[Backend], Tensor]

_CHECKED_QUERIES = 128
_ROUNDS = 3


def _with_masks(name: str, call: Call) -> Iterator[tuple[str, Call]]:
    """Each mask hides half of the keys, so a backend that drops it is far off."""
    keys = call.k.shape[1]
    kept = (torch.arange(keys) % 2 == 0).view(1, 1, 1, keys)
    soft = torch.where(kept, 0, -3 * torch.rand(min(call.q.shape[1], 2048), keys) - 3)
    yield name, call
    yield f"{name}, boolean mask", dataclasses.replace(call, mask=kept)
    q = call.q[:, : soft.shape[2]]
    yield f"{name}, additive mask", dataclasses.replace(call, q=q, mask=soft.to(q.dtype))


def built_in_cases(tokens: int) -> Iterator[tuple[str, Call]]:
    for dtype, size in ((torch.bfloat16, 128), (torch.float16, 64), (torch.float32, 64)):
        q, k, v = torch.randn(3, 1, tokens, 4, size).to(dtype)
        yield from _with_masks(f"{str(dtype).removeprefix('torch.')} x {size}", Call(q, k, v))


def cases_of_run(path: Path, head: str, dtype: str, **where: Any) -> Iterator[tuple[str, Call]]:
    targets = parse_targets(head, 10_000, 10_000)
    if len(targets) != 1:
        raise Error("--run needs one head that has q, k and v kept, such as --head 24:8")
    kept = load(path).kept(*targets[0], **where)
    if "v" not in kept:
        raise Error(f"head {head} has no v; capture it with keep_qkv=")
    q, k, v = (as_tensor(kept[name])[None, :, None].to(getattr(torch, dtype)) for name in "qkv")
    return _with_masks(f"head {head}", Call(q, k, v))


def _timed(run: Callable[[], Tensor]) -> tuple[Tensor, float]:
    times = []
    for _ in range(1 + _ROUNDS):
        start = time.perf_counter()
        output = run()
        output[(0,) * output.ndim].item()  # Waits for the device.
        times.append(time.perf_counter() - start)
    return output.cpu(), statistics.median(times[1:])


def _try_each(
    name: str, platform: _core.Platform, kind: _core.CallKind, run: Run, expected: Tensor
) -> list[Row]:
    def measure(backend: Backend) -> _core.Measurement | str:
        try:
            output, seconds = _timed(lambda: run(backend))
        except Exception as failure:  # Whatever a backend raises is a finding.
            return str(failure)
        return _core.Measurement(float((output - expected).norm() / expected.norm()), seconds)

    return _core.examine_backends(name, platform, kind, measure)


def examine(name: str, on_cpu: Call, device: torch.device | None) -> list[Row]:
    queries = slice(None, None, math.ceil(on_cpu.q.shape[1] / _CHECKED_QUERIES))
    mask = on_cpu.mask
    some = mask if mask is None or mask.shape[2] == 1 else mask[:, :, queries]
    q, k, v = (x.double() for x in (on_cpu.q[:, queries], on_cpu.k, on_cpu.values))
    expected = torch.from_numpy(attention(Call(q, k, v, some), Backend.reference))

    q, k, v = (x.to(device) for x in (on_cpu.q, on_cpu.k, on_cpu.values))
    call = Call(q, k, v, None if mask is None else mask.to(device))
    return _try_each(
        name,
        platform_of(call, checks_cuda=True, imports=True),
        _core.CallKind(call.native()),
        lambda backend: call.like_q(attention(call, backend))[:, queries],
        expected,
    )


def examine_neighborhood(device: torch.device | None) -> list[Row]:
    """The keys are normalised, as the decoder's are."""
    tensors = torch.nn.functional.rms_norm(torch.randn(3, 1, 10, 16, 16, 4, 64), [64]).bfloat16()
    options: dict[str, Any] = {"kernel": (3, 3, 3), "key_bound": 8.1}
    expected = neighborhood_attention(*tensors.double(), backend="reference", **options)
    q, k, v = tensors.to(device)
    platform, kind = platform_and_kind(Call(q, k, v), options["kernel"], has_key_bound=True)
    return _try_each(
        "neighborhood, bfloat16 x 64",
        platform,
        kind,
        lambda backend: neighborhood_attention(q, k, v, backend=backend.name, **options),
        expected,
    )


def _examine_torch(device: torch.device | None) -> list[Row]:
    probe = torch.empty(1, 1, 1, 128, dtype=torch.bfloat16, device=device)
    engine = choose_engine(Call(probe, probe), "auto")
    notes = {
        "pytorch": f"{torch.__version__}, on {device or 'cpu'}",
        "profiles": f"auto picks {engine.backend.name}. {engine.reason}".rstrip(),
    }
    return [
        {"case": _core.MACHINE_CASE, "backend": part, "status": "ok", "note": note}
        for part, note in notes.items()
    ]


def check_backends(options: _core.BackendCases) -> list[Row]:
    """What the command calls, to add PyTorch's findings to its own."""
    device = named_device(options.device)
    cases = built_in_cases(options.tokens)
    if options.run is not None:
        where = {"step": options.step, "row": options.row}
        cases = cases_of_run(options.run, options.head, options.dtype, **where)
    if device is not None and device.type == "cuda" and cuda_check.survey().fault is None:
        cuda_check.check_anew(device.index)
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        rows = [row for name, call in cases for row in examine(name, call, device)]
        if options.run is None:
            rows += examine_neighborhood(device)
    return _examine_torch(device) + rows
