"""`python -m headscope doctor`: runs every backend against the float64 reference."""

import argparse
import csv
import dataclasses
import functools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._call import Call
from .._core import Backend, Error
from .._engines import choose as choose_engine
from .._engines import cuda_check
from .._engines.platforms import platform_of
from .._engines.transfers import as_tensor
from .._neighborhood import circumstances, neighborhood_attention
from .._options import parse_targets
from .._run import load
from . import attention, named_device

Row = dict[str, Any]
Run = Callable[[Backend], Tensor]

_TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 3e-3}
"""Of the error's norm over the output's: a few roundings. TF32 is allowed for in wider dtypes."""
_WIDE_TOLERANCE = 1e-3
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


def cases_of_run(path: str, head: str, dtype: str, **where: Any) -> Iterator[tuple[str, Call]]:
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
) -> Iterator[Row]:
    """A row for each backend that has this kind of attention, but the reference."""
    auto = _core.choose_backend("auto", platform, kind)
    for backend in Backend:
        refusal = _core.refusal(backend, platform, kind)
        if backend is Backend.reference or "neighborhood" in (refusal or ""):
            continue
        row: Row = {"case": name, "backend": backend.name, "status": "refused"}
        row |= {"error": None, "ms": None, "note": refusal}
        if backend is auto.backend:
            row["note"] = "auto picks it" + (f", as {auto.reason}" if auto.reason else "")
        if refusal is None:
            try:
                output, seconds = _timed(functools.partial(run, backend))
            except Exception as failure:  # Whatever a backend raises is a finding.
                row |= {"status": "FAILED", "note": str(failure).partition("\n")[0]}
            else:
                error = float((output - expected).norm() / expected.norm())
                is_right = error <= _TOLERANCES.get(output.dtype, _WIDE_TOLERANCE)
                row |= {
                    "status": "ok" if is_right else "WRONG",
                    "error": error,
                    "ms": 1e3 * seconds,
                }
        yield row


def examine(name: str, on_cpu: Call, device: torch.device | None) -> Iterator[Row]:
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


def examine_neighborhood(device: torch.device | None) -> Iterator[Row]:
    """The keys are normalised, as the decoder's are."""
    tensors = torch.nn.functional.rms_norm(torch.randn(3, 1, 10, 16, 16, 4, 64), [64]).bfloat16()
    options: dict[str, Any] = {"kernel": (3, 3, 3), "key_bound": 8.1}
    expected = neighborhood_attention(*tensors.double(), backend="reference", **options)
    q, k, v = tensors.to(device)
    platform, kind = circumstances(Call(q, k, v), options["kernel"], has_key_bound=True)
    return _try_each(
        "neighborhood, bfloat16 x 64",
        platform,
        kind,
        lambda backend: neighborhood_attention(q, k, v, backend=backend.name, **options),
        expected,
    )


def _print_for_people(rows: Sequence[Row]) -> None:
    for case in dict.fromkeys(row["case"] for row in rows):
        print(f"\n{case}")
        for row in (one for one in rows if one["case"] == case and one["status"] != "refused"):
            measured = "" if row["ms"] is None else f"error {row['error']:.1e}{row['ms']:9.2f} ms"
            print(f"  {row['backend']:16}{row['status']:8}{measured}  {row['note'] or ''}".rstrip())
    refusals = [f"  {row['backend']:16}{row['note']}" for row in rows if row["status"] == "refused"]
    print("\nRefused, for some cases or all", *sorted(set(refusals)), sep="\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m headscope doctor",
        description="Check the native engines, and each backend against the float64 reference.",
    )
    add = parser.add_argument
    add("--device", help="such as cuda:1; by default a GPU if there is one")
    add("--tokens", type=int, default=1024, help="of the built-in cases (default: 1024)")
    add("--run", help="check on a head that this run file has kept, in place of built-in cases")
    add("--head", default="", help="that head, such as 24:8")
    add("--step", type=int, help="its step, if several are kept")
    add("--row", type=int, help="its row of the batch, if several are kept")
    add("--dtype", default="bfloat16", choices=("bfloat16", "float16", "float32"), help="its dtype")
    add("--format", default="table", choices=("table", "csv", "json"))
    return parser


def _report(options: argparse.Namespace) -> bool:
    """Whether all is well."""
    device = named_device(options.device)
    if options.tokens < 2:
        raise Error("--tokens must be at least 2")
    cases = built_in_cases(options.tokens)
    if options.run is None and options.head:
        raise Error("--head needs the --run that has kept it")
    if options.run is not None:
        cases = cases_of_run(
            options.run, options.head, options.dtype, step=options.step, row=options.row
        )
    if device is not None and device.type == "cuda" and cuda_check.survey().fault is None:
        cuda_check.check_anew(device.index)
    rows = [row for name, call in cases for row in examine(name, call, device)]
    if options.run is None:
        rows += examine_neighborhood(device)
    probe = torch.empty(1, 1, 1, 128, dtype=torch.bfloat16, device=device)
    engine = choose_engine(Call(probe, probe), "auto")
    native = _core.examine_machine()  # Last, as a faulty kernel would spoil the CUDA context.

    if options.format == "table":
        for part in native:
            print(f"{part['part']:18}{part['status']:8}{part['detail']}")
        print(f"{'torch':18}{'ok':8}{torch.__version__}, on {device or 'cpu'}")
        print(f"{'profiles':26}auto picks {engine.backend.name}. {engine.reason}".rstrip())
        _print_for_people(rows)
    else:
        blank = dict.fromkeys(rows[0]) | {"case": "machine"}
        machine = [
            blank | {"backend": part["part"], "status": part["status"], "note": part["detail"]}
            for part in native
        ]
        _print_for_programs(machine + rows, options.format)
    return not any(row["status"] in ("FAILED", "WRONG") for row in [*native, *rows])


def _print_for_programs(rows: Sequence[Row], kind: str) -> None:
    if kind == "json":
        print(json.dumps(json.loads(json.dumps(rows), parse_constant=lambda _: None), indent=1))
    else:
        writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.manual_seed(0)
            return 0 if _report(options) else 1
    except Error as error:
        print(f"headscope: {error}", file=sys.stderr)
        return 2
