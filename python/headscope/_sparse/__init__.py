"""Sparse attention: the public function, and the choice of its engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.call import Array, Call, is_on_cpu, is_torch
from .._base.options import fill, real_number, whole_number
from .._core import Error
from .result import SparseResult, on_cpu

_ENGINES = ("auto", "cpu", "torch")


@dataclass(frozen=True, eq=False)
class SparseReport:
    """What `sparse_attention` did in each head.

    Attributes:
        density: [batch, heads]: the share of query-key pairs that were computed exactly.
        error: [batch, heads]: the size of the output's error, as a share of the output's. It is
            measured on a sample of queries that had no part in the choice.
        reasons: For each (batch row, head) that ran dense, why.

    Example:
        >>> q = k = v = np.zeros((1, 72, 1, 8), np.float32)
        >>> hs.sparse_attention(q, k, v)[1].reasons
        {(0, 0): 'the call is too small to gain'}
    """

    density: NDArray[np.float32]
    error: NDArray[np.float32]
    reasons: dict[tuple[int, int], str]


def _report_of(result: SparseResult) -> SparseReport:
    density, error = (
        values.cpu().numpy() if is_torch(values) else values
        for values in (result.density, result.error)
    )
    no_gain = _core.describe_dense_reason(_core.DenseReason.no_gain)
    full = {(int(row), int(head)): no_gain for row, head in np.argwhere(density == 1)}
    return SparseReport(density, error, full | result.reasons)


def sparse_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    num_heads: int | None = None,
    budget: float = 0.1,
    seed: int = 0,
    extra: Sequence[int] = (0, 0),
    mask: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    query_offset: int | None = None,
    engine: str = "auto",
    threads: int | None = None,
) -> tuple[Array, SparseReport]:
    """Computes only as much of an attention as an error budget needs. It gives no gradient.

    The budget is a target that is checked by sampling, and no proof. To speed up a whole model,
    use the edit `Sparse`. The other keywords are those of `profile`.

    Args:
        q, k, v: NumPy or torch; [batch, tokens, heads, dim], or [batch, tokens, heads * dim].
        budget: For each head, the size of its output's error as a share of the size of its
            output. 0 is exact.
        seed: Chooses the queries that the error is measured on.
        extra: So many tokens at the start and at the end, such as text, are always exact.
        engine: "cpu", or "torch" for any device. "auto" takes the first for tensors on the CPU.
            Elsewhere it first tries the second against PyTorch's own attention, and stays with
            that unless it is right and faster.

    Returns:
        The output, like q, and a report.

    Example:
        >>> q, k, v = torch.randn(3, 1, 2048, 2, 16)
        >>> output, report = hs.sparse_attention(q, k, v, budget=0.05)
        >>> report.density.shape, report.error.shape
        ((1, 2), (1, 2))
    """
    if engine not in _ENGINES:
        raise Error(f"sparse attention has no engine {engine!r}; choose from {', '.join(_ENGINES)}")
    if not isinstance(extra, Sequence) or len(extra) != 2:
        raise Error(f"extra={extra!r} is not the tokens before and after the grid, such as (77, 0)")
    if whole_number("seed", seed) < 0:
        raise Error(f"seed={seed} is negative; give a whole number from 0")
    options = fill(
        _core.SparseOptions(),
        budget=real_number("budget", budget),
        seed=seed,
        extra_before=whole_number("extra", extra[0]),
        extra_after=whole_number("extra", extra[1]),
    )
    call = Call(q, k, v, mask, num_heads, scale, causal, query_offset)
    if engine == "cpu" or (engine == "auto" and is_on_cpu(q)):
        result = on_cpu(call, options, 0 if threads is None else whole_number("threads", threads))
    else:
        from .trial import for_own_tensors

        result = for_own_tensors(call, options, is_tried=engine == "auto")
    return call.like_q(result.output), _report_of(result)
