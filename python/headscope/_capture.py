"""The `capture` context."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from . import _core, _engines
from ._core import Error
from ._options import (
    Grid,
    Indices,
    Names,
    PathLike,
    Targets,
    fill,
    index_text,
    layout_of,
    names_text,
    path_of,
    plain_text,
    probes_of,
    targets_text,
)
from ._run import Run

StreamProbes = Mapping[str, Mapping[str, Indices]]


def _probes_by_stream(probes: StreamProbes) -> dict[str, dict[str, _core.IndexList]]:
    if not isinstance(probes, Mapping) or not all(isinstance(s, Mapping) for s in probes.values()):
        raise Error("probes go under their stream, such as {'video_text': {'cat': [3, 4]}}")
    return {stream: probes_of(sets) for stream, sets in probes.items()}


@contextlib.contextmanager
def capture(
    model: object,
    *,
    streams: Names = "all",
    blocks: Indices = "all",
    heads: Indices = "all",
    steps: Indices = "all",
    passes: Names = "cond",
    keep_qk: Targets | None = None,
    keep_qkv: Targets | None = None,
    keep_streams: Names = "all",
    keep_steps: Indices = "all",
    sample: int | None = None,
    seed: int = 0,
    probes: StreamProbes | None = None,
    maps: str = "mean",
    memory_budget: str | int = "4GB",
    disk_budget: str | int | None = None,
    spill_dir: PathLike | None = None,
    grid: Grid | None = None,
    extra: Sequence[int] = (0, 0),
    engine: str = "auto",
    threads: int | None = None,
    note: str = "",
    quiet: bool = False,
) -> Iterator[Run]:
    """Profiles every attention that `model` runs inside the block. Its output does not change.

    Args:
        model: LTX-2 in diffusers or ltx_core, any model that calls SDPA, or a pipeline.
        streams, blocks, heads, steps, passes: What to record, such as blocks="0,8-16".
        keep_qk, keep_qkv: Heads whose tensors are kept, such as "24:8,12 | 32:all".
        keep_streams, keep_steps: Keep them only here.
        sample: Computes only this many queries a head, and gives standard errors.
        seed: Chooses the sampled queries.
        probes: Named sets of keys by stream, such as {"video_text": {"cat": [3, 4]}}.
        maps: Key and query maps as a "mean" over each stage, for all "steps", or "none".
        memory_budget: Maps and kept tensors past this size go to disk.
        disk_budget: How much may go there; by default, the free space.
        spill_dir: Where; by default, the user's cache folder.
        grid, extra: The token layout, as in `profile`. LTX-2's is found automatically.
        engine, threads: As in `profile`.
        note: Any text, kept in the run and shown in its report.
        quiet: Does not print the expected size.

    Yields:
        The run, which grows as the model runs and keeps what it has if interrupted.
    """
    engine = _engines.engine_name(engine)
    options = fill(
        _core.CaptureOptions(),
        streams=names_text("streams", streams),
        blocks=index_text("blocks", blocks),
        heads=index_text("heads", heads),
        steps=index_text("steps", steps),
        passes=names_text("passes", passes),
        keep_qk=targets_text("keep_qk", keep_qk),
        keep_qkv=targets_text("keep_qkv", keep_qkv),
        keep_streams=names_text("keep_streams", keep_streams),
        keep_steps=index_text("keep_steps", keep_steps),
        sample=sample,
        seed=seed,
        probes=None if probes is None else _probes_by_stream(probes),
        maps=maps,
        memory_budget=str(memory_budget),
        disk_budget=None if disk_budget is None else str(disk_budget),
        spill_dir=None if spill_dir is None else path_of("spill_dir", spill_dir),
    )
    try:
        from ._audience import attending
        from ._session import Session
        from .hosts import host_for
    except ModuleNotFoundError as error:
        raise Error(f"capture needs PyTorch: {error}") from error

    host = host_for(model)
    layout = layout_of(grid, extra)
    session = Session(host, options, layout, engine, threads, plain_text(note), quiet)
    run = Run(session.recorder.run())
    with attending(host, session) as audience, run._labelling(audience.label):
        yield run
    session.finish()
