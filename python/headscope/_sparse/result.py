"""What either engine of sparse attention gives, and the call of the core's."""

import itertools
from dataclasses import dataclass

import numpy as np

from .. import _core
from .._base.call import Array, Call


@dataclass(frozen=True)
class SparseResult:
    output: Array
    density: Array
    error: Array
    """Both are [batch, heads]. They stay on the device, so that nothing waits for it."""
    reasons: dict[tuple[int, int], str]
    """For the rows and heads that are known to be dense."""

    @classmethod
    def dense(cls, output: Array, reason: str) -> "SparseResult":
        batch, _, heads, _ = output.shape
        reasons = dict.fromkeys(itertools.product(range(batch), range(heads)), reason)
        ones = np.ones((batch, heads), np.float32)
        return cls(output, ones, 0 * ones, reasons)


def refusal_of(call: Call, options: _core.SparseOptions) -> str:
    """Why the whole call must be dense, as far as its shapes tell; or nothing."""
    return _core.describe_dense_reason(_core.sparse_refusal(call.described, options))


def on_cpu(call: Call, options: _core.SparseOptions, threads: int = 0) -> SparseResult:
    output, density, error, reasons = _core.sparse_attention(call.native(), options, threads)
    described = zip(
        np.ndindex(density.shape), map(_core.describe_dense_reason, reasons), strict=True
    )
    dense = {(place[0], place[1]): reason for place, reason in described if reason}
    return SparseResult(output, density, error, dense)
