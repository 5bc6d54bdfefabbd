"""The `capture` context."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from .. import _core, _engines
from .._analysis.words import WordTokens
from .._base.options import (
    Grid,
    Indices,
    Names,
    PathLike,
    Targets,
    fill,
    index_text,
    names_text,
    path_of,
    plain_text,
    probes_of,
    targets_text,
)
from .._base.segments import GivenLayout, Segments
from .._core import Error
from .._store.run import Run
from .recovery import Recovery

StreamProbes = Mapping[str, Mapping[str, Indices]]


def _probes_by_stream(probes: StreamProbes) -> dict[str, dict[str, _core.IndexList]]:
    if not isinstance(probes, Mapping) or not all(isinstance(s, Mapping) for s in probes.values()):
        raise Error("probes go under their stream, such as {'video_text': {'cat': [3, 4]}}")
    for name in (name for sets in probes.values() for name in sets):
        if plain_text(name) != str(name):
            raise Error(f"the probe's name {name!a} holds a lone surrogate, which a run cannot")
    return {stream: probes_of(sets) for stream, sets in probes.items()}


def _with_words_on_text(probes: StreamProbes) -> StreamProbes:
    """In a joint sequence, what `word_tokens` found lies in the text, wherever it was put."""
    moved: dict[str, dict[str, Indices]] = {}
    for stream, sets in probes.items():
        for name, keys in sets.items():
            is_word = isinstance(keys, WordTokens) and stream in ("sa", "self")
            moved.setdefault("text" if is_word else stream, {})[name] = keys
    return moved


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
    segments: Segments | None = None,
    engine: str = "auto",
    threads: int | None = None,
    note: str = "",
    quiet: bool = False,
    audit: int | None = None,
    keep_output: Targets | None = None,
) -> Iterator[Run]:
    """Profiles every attention that `model` runs inside the block. Its output does not change.

    Args:
        model: A pipeline or its model: of a known family, or any that calls SDPA.
        streams, blocks, heads, steps, passes: What to record, such as blocks="0,8-16".
        keep_qk, keep_qkv: Heads whose tensors are kept, such as "24:8,12 | 32:all".
        keep_streams, keep_steps: Keep them only here.
        sample: Computes only this many queries a head, and gives standard errors.
        seed: Chooses the sampled queries.
        probes: Named sets of keys by stream, such as {"ca": {"cat": [3, 4]}}. Those under "text"
            count the prompt's tokens, in whichever attention has them.
        maps: Key and query maps as a "mean" over each stage, for all "steps", or "none".
        memory_budget: Maps and kept tensors past this size go to disk.
        disk_budget: How much may go there; by default, the free space.
        spill_dir: Where; by default, the user's cache folder.
        grid, extra: The token layout, as in `profile`. It is found for every known family.
        segments: In place of those, the named parts of the self-attention's sequence in order, such
            as {"text": 77, "grid": (3, 8, 12)}. Each but the grid gets a metric, such as on_text.
        engine, threads: As in `profile`.
        note: Any text, kept in the run and shown in its report.
        quiet: Does not print the expected size.
        audit: Checks so many queries of each head against exact attention, such as 64. That gives
            the column `output_error`, which `hs.audit` ranks.
        keep_output: Heads whose output is kept, for `Patch` and `Run.output`.

    Yields:
        The run, which grows as the model runs and keeps what it has if interrupted. If it has
        spilled by then, it stays in `spill_dir` until it is saved or closed.

    Example:
        >>> with hs.capture(model, grid=(3, 4, 6), quiet=True) as run:
        ...     output = model(latents)
        >>> rows = run.metrics(sort="entropy", top=3)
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
        keep_output=targets_text("keep_output", keep_output),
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
        from .._hooks.dispatcher import attending
        from ..hosts import host_for
        from .auditor import Auditor
        from .session import Session
    except ModuleNotFoundError as error:
        raise Error(f"capture needs PyTorch: {error}") from error

    host = host_for(model)
    if probes and host.family is not None and host.family._is_joint:
        options.probes = _probes_by_stream(_with_words_on_text(probes))
    layout = GivenLayout.of(grid, extra, segments)
    session = Session(host, options, layout, engine, threads, plain_text(note), quiet)
    auditor = None if audit is None else Auditor(session, audit, seed)
    run = Run(session.recorder.run())
    run._recovery = session.recovery = Recovery(session.recorder)
    with (
        attending(host, session) as dispatcher,
        contextlib.nullcontext() if auditor is None else attending(host, auditor),
        run._labelling(dispatcher.label),
        run._flushing(session.flush),
    ):
        yield run
    session.finish()
