"""Attention and its profile, for plain tensors."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import _backends, _core, _engines
from .._base.call import KEEP_MASK_WARNING, Array, Call, is_torch, looks_like_keep_mask
from .._base.options import Grid, Indices, fill, index_text, layout_of, probes_of

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """What `profile` measured of one attention call, as NumPy arrays.

    A value that does not apply, such as "temporal" without a grid, is NaN.

    Attributes:
        heads: The head numbers along axis 1 of every array.
        metrics: [batch, heads] for each metric, by name.
        errors: The standard errors of the metrics if `sample` was given, and otherwise None.
        key_map: [batch, heads, keys]: the mean attention that each key receives.
        query_map: [batch, heads, queries]: each query's focus, from 0 (uniform) to 1 (one key).
        probes: [batch, heads, queries] for each probe: the attention on its keys.
        non_finite: (batch row, head) wherever the input held NaN or infinity.
        engine: The one that ran, and in brackets why "auto" passed over a faster one.

    Example:
        >>> q = k = np.zeros((1, 72, 2, 8), np.float32)  # uniform attention
        >>> hs.profile(q, k).metrics["entropy_norm"].round(3)
        array([[1., 1.]], dtype=float32)
    """

    heads: list[int]
    metrics: dict[str, Floats]
    errors: dict[str, Floats] | None
    key_map: Floats
    query_map: Floats
    probes: dict[str, Floats]
    non_finite: list[tuple[int, int]]
    engine: str

    def __repr__(self) -> str:
        batch, heads, keys = self.key_map.shape
        kind = "exact" if self.errors is None else "sampled"
        queries = self.query_map.shape[2]
        return f"<Profile: {kind}, batch {batch}, {heads} heads, {queries} x {keys} tokens>"


def _by_metric(table: Floats) -> dict[str, Floats]:
    return {name: table[..., i].copy() for i, name in enumerate(_core.METRICS)}


def wrap_profile(result: _core.Profile, engine: str) -> Profile:
    errors = result.errors()
    return Profile(
        heads=result.heads,
        metrics=_by_metric(result.metrics()),
        errors=None if errors is None else _by_metric(errors),
        key_map=result.key_map(),
        query_map=result.query_map(),
        probes=result.probes(),
        non_finite=result.non_finite,
        engine=engine,
    )


def _check_mask(mask: Array | None) -> None:
    if looks_like_keep_mask(mask) and mask is not None and mask.ndim == 3:
        warnings.warn(KEEP_MASK_WARNING, stacklevel=3)


def _profile_options(
    grid: Grid | None,
    extra: Sequence[int],
    heads: Indices,
    sample: int | None,
    seed: int,
    probes: Mapping[str, Indices] | None,
) -> _core.ProfileOptions:
    return fill(
        _core.ProfileOptions(),
        layout=layout_of(grid, extra),
        heads=_core.IndexList(index_text("heads", heads), "head"),
        sample=sample,
        seed=seed,
        probes=probes_of(probes),
    )


def profile(
    q: Array,
    k: Array,
    *,
    num_heads: int | None = None,
    grid: Grid | None = None,
    extra: Sequence[int] = (0, 0),
    mask: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    query_offset: int | None = None,
    heads: Indices = "all",
    sample: int | None = None,
    seed: int = 0,
    probes: Mapping[str, Indices] | None = None,
    engine: str = "auto",
    threads: int | None = None,
) -> Profile:
    """Measures the attention of tensors of your own, head by head, without building its map.

    The attention is softmax(scale * q.k + mask). To measure a whole model, use `capture`.

    Args:
        q, k: NumPy or torch; [batch, tokens, heads, dim], or [batch, tokens, heads * dim].
        num_heads: Needed for the second shape.
        grid: (frames, rows, columns) of the tokens. Self-attention then gets positional metrics.
        extra: The numbers of tokens before and after the grid.
        mask: Boolean (true keeps) or additive; broadcasts to [batch, heads, queries, keys].
        scale: 1/sqrt(dim) by default.
        causal: Whether a query sees no key after its own position.
        query_offset: If q is a slice of a self-attention's queries, where it starts.
        heads: Computes only these, such as "0,8-15" or [3, 4].
        sample: Computes only this many queries a head, and gives standard errors.
        seed: Chooses the sampled queries.
        probes: Named sets of keys, such as {"cat": [3, 4]}.
        engine: "auto", "cpu", "cuda", "torch" (any device) or "reference" (float64, slow).
        threads: For the cpu engine; all cores by default. The result does not depend on it.

    Example:
        >>> q, k = torch.randn(2, 1, 72, 4, 8)
        >>> hs.profile(q, k, grid=(3, 4, 6)).metrics["temporal"].shape  # batch, heads
        (1, 4)
    """
    _check_mask(mask)
    call = Call(q, k, None, mask, num_heads, scale, causal, query_offset)
    options = _profile_options(grid, extra, heads, sample, seed, probes)
    choice = _engines.choose(call, engine)
    started = _engines.start_profile([call], options, choice.backend, threads)
    return wrap_profile(_engines.result_of(started), _engines.describe(choice))


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    num_heads: int | None = None,
    mask: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    query_offset: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Array:
    """Computes attention with a backend of your choice. The output carries no gradient.

    The other keywords are those of `profile`.

    Args:
        q, k, v: NumPy or torch; [batch, tokens, heads, dim], or [batch, tokens, heads * dim].
        backend: "auto", or a name from `backends`. One that is named runs or fails; it is never
            replaced by another.

    Returns:
        The output for each query, of q's kind, dtype and layout.

    Example:
        >>> q, k, v = torch.randn(3, 1, 72, 4, 8)
        >>> hs.attention(q, k, v, causal=True).shape
        torch.Size([1, 72, 4, 8])
    """
    _check_mask(mask)
    q, k, v, mask = (x.detach() if is_torch(x) else x for x in (q, k, v, mask))  # type: ignore[union-attr]
    call = Call(q, k, v, mask, num_heads, scale, causal, query_offset)
    return call.like_q(_backends.attention(call, _backends.choose(call, backend).backend, threads))


def attention_with_profile(
    q: Array,
    k: Array,
    v: Array,
    *,
    num_heads: int | None = None,
    grid: Grid | None = None,
    extra: Sequence[int] = (0, 0),
    mask: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    query_offset: int | None = None,
    heads: Indices = "all",
    sample: int | None = None,
    seed: int = 0,
    probes: Mapping[str, Indices] | None = None,
    engine: str = "auto",
    threads: int | None = None,
) -> tuple[Array, Profile]:
    """`attention` and `profile` together; the cpu and cuda engines make both in one pass.

    The keywords are those of `profile`.

    Args:
        q, k, v: NumPy or torch; [batch, tokens, heads, dim], or [batch, tokens, heads * dim].

    Returns:
        The output, like q, and the profile. `heads` and `sample` limit only the profile.

    Example:
        >>> q, k, v = torch.randn(3, 1, 72, 4, 8)
        >>> output, profile = hs.attention_with_profile(q, k, v, grid=(3, 4, 6))
    """
    _check_mask(mask)
    call = Call(q, k, v, mask, num_heads, scale, causal, query_offset)
    options = _profile_options(grid, extra, heads, sample, seed, probes)
    choice = _engines.choose(call, engine)
    output, started = _engines.attention_with_profile(call, options, choice.backend, threads)
    return call.like_q(output), wrap_profile(_engines.result_of(started), _engines.describe(choice))
