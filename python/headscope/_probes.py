"""Maps that answer one question: where a word is attended, or what a point or region looks at."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from typing_extensions import Unpack

from . import _core
from ._choice import Heads, PanelStyle, selection_of, style_of, warn_of
from ._clips import Mask, zone_mask_of
from ._core import Error
from ._figure import Figure
from ._kernels import Floats
from ._options import Indices, index_text, plain_text, whole_number
from ._run import Run, native_run
from ._words import token_labels, word_tokens

Words = str | int | Iterable[str | int] | Mapping[str, Indices]


class Maps:
    """Several maps over the same tokens. A notebook shows their picture."""

    def __init__(self, native: _core.Maps) -> None:
        self._native = native

    @property
    def labels(self) -> list[dict[str, Any]]:
        """The word, block and head of each map; None where it has none."""
        return [
            {"word": label.name or None, "block": label.block, "head": label.head}
            for label in self._native.labels
        ]

    @property
    def values(self) -> Floats:
        """[maps, frames, rows, columns] for a video, and otherwise [maps, tokens]."""
        values, grid = self.token_values, self._native.layout
        if grid is None:
            return values
        on_grid = values[:, grid.extra_before : grid.tokens - grid.extra_after]
        return on_grid.reshape(-1, grid.frames, grid.rows, grid.columns)

    @property
    def token_values(self) -> Floats:
        """[maps, tokens], with any tokens outside the grid."""
        return self._native.values()

    def peaks(self, top: int = 5) -> list[dict[str, Any]]:
        """The highest tokens of each map, with their frame, row and column."""
        return self._native.peaks(whole_number("top", top)).rows()

    def plot(self, **style: Unpack[PanelStyle]) -> Figure:
        native = _core.plot_maps(self._native, style_of(style, PanelStyle))
        warn_of(note for note in native.notes if note not in self._native.remarks.notes)
        return Figure(native)

    def _repr_png_(self) -> bytes:
        return self.plot().png()

    def __str__(self) -> str:
        table = self._native.peaks(1).text("table").rstrip()
        return f"{self._native.title}\n{self._native.remarks.caption}\n\n{table}"

    def __repr__(self) -> str:
        return f"<Maps of shape {self.values.shape}: {self._native.title}>"


def _has_prompt(prompt: str | None, tokenizer: Any) -> bool:
    if (prompt is None) != (tokenizer is None):
        raise Error("give prompt= and tokenizer= together")
    return prompt is not None


def _finish(native: _core.Maps, mean_heads: bool, names: Sequence[str] = ()) -> Maps:
    warn_of(native.remarks.notes, depth=2)
    if names and native.token_kind in ("text token", "token"):
        native.token_names = [plain_text(name) for name in names]
    return Maps(native.mean_over_heads() if mean_heads else native)


def _token_names(prompt: str | None, tokenizer: Any) -> list[str]:
    return token_labels(str(prompt), tokenizer) if _has_prompt(prompt, tokenizer) else []


def _native_words(words: Words | None, prompt: str | None, tokenizer: Any) -> list[_core.Word]:
    if isinstance(words, Mapping):
        return [_core.Word(plain_text(name), index_text("words", words[name])) for name in words]
    if words is not None:
        words = [words] if isinstance(words, str) or not isinstance(words, Iterable) else words
    if not _has_prompt(prompt, tokenizer):
        return [_core.parse_word(plain_text(index_text("words", word))) for word in words or []]
    if words is None:
        return _native_words(word_tokens(str(prompt), tokenizer), None, None)

    names = _token_names(prompt, tokenizer)
    found = []
    for word in words:
        if isinstance(word, str):
            found += _native_words(word_tokens(str(prompt), tokenizer, word), None, None)
            continue
        token = whole_number("words", word)
        label = f"{names[token]} ({token})" if 0 <= token < len(names) else str(token)
        found.append(_core.Word(plain_text(label), str(token)))
    return found


def word_maps(
    run: Run,
    words: Words | None = None,
    *,
    prompt: str | None = None,
    tokenizer: Any = None,
    per_head: bool = False,
    **heads: Unpack[Heads],
) -> Maps:
    """Where in the video each word is attended, from the run's probes or its kept q and k.

    `words` are probes' names, token numbers, or a mapping from names to tokens; the default is all
    probes. With `prompt` and `tokenizer` they are words or phrases of the prompt, by default all.
    The heads are averaged unless `per_head` is set.
    """
    chosen = _native_words(words, prompt, tokenizer)
    native = _core.word_maps(native_run("run", run), chosen, selection_of(heads))
    return _finish(native, not per_head)


def point_probe(
    run: Run,
    at: Sequence[int] | int,
    *,
    mean_heads: bool = False,
    prompt: str | None = None,
    tokenizer: Any = None,
    **heads: Unpack[Heads],
) -> Maps:
    """What the query `at` (frame, row, column), or a token number, looks at in each kept head.

    `prompt` and `tokenizer` label the keys of a text stream.
    """
    names = _token_names(prompt, tokenizer)
    native = _core.point_probe(native_run("run", run), index_text("at", at), selection_of(heads))
    return _finish(native, mean_heads, names)


def region_probe(
    run: Run,
    mask: Mask,
    *,
    mean_heads: bool = False,
    threshold: float = 0.5,
    invert: bool = False,
    aggregate_time: bool = True,
    frame_size: Sequence[int] | None = None,
    prompt: str | None = None,
    tokenizer: Any = None,
    **heads: Unpack[Heads],
) -> Maps:
    """Which audio moments a region listens to, or with another `stream`, what else it looks at.

    The mask and its options are as for `zone`. Without kept q and k, the result has a column for
    each of the stream's probes. `prompt` and `tokenizer` label the keys of a text stream.
    """
    names = _token_names(prompt, tokenizer)
    region = zone_mask_of(mask, threshold, invert, aggregate_time, frame_size)
    native = _core.region_probe(native_run("run", run), region, selection_of(heads))
    return _finish(native, mean_heads, names)
