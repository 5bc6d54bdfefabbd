"""Maps that answer one question: where a word is attended, or what a point or region looks at."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import _core
from .._base.options import Indices, Targets, fill, index_text, plain_text, whole_number
from .._core import Error
from .._figures.figure import Figure
from .._figures.style import style_of
from .._images.clips import Frames, Mask, zone_mask_of
from .._kernels.attention import Floats
from .._store.run import Run, native_run
from .notes import warn_of
from .selection import selection_of
from .words import token_labels, word_tokens

Words = str | int | Iterable[str | int] | Mapping[str, Indices]


class Maps:
    """Several maps over the same tokens, from `word_maps`, `point_probe` or `region_probe`.

    A notebook shows their picture, and `print` the highest token of each.

    Example:
        >>> maps = hs.word_maps(run)
        >>> first = maps.labels[0]["word"], maps.values[0]
    """

    def __init__(self, native: _core.Maps) -> None:
        self._native = native

    @property
    def labels(self) -> list[dict[str, Any]]:
        """The word, block and head of each map; None where it has none.

        Example:
            >>> hs.word_maps(run, "fox").labels
            [{'word': 'fox', 'block': None, 'head': None}]
        """
        return [
            {"word": label.name or None, "block": label.block, "head": label.head}
            for label in self._native.labels
        ]

    @property
    def values(self) -> Floats:
        """[maps, frames, rows, columns] for a video, and [maps, tokens] for text and audio.

        Example:
            >>> hs.word_maps(run, "fox").values.shape
            (1, 3, 4, 6)
        """
        values, grid = self.token_values, self._native.layout
        if grid is None:
            return values
        on_grid = values[:, grid.extra_before : grid.tokens - grid.extra_after]
        return on_grid.reshape(-1, grid.frames, grid.rows, grid.columns)

    @property
    def token_values(self) -> Floats:
        """[maps, tokens] in the model's order, with any tokens outside the video's grid.

        Example:
            >>> hs.word_maps(run, "fox").token_values.shape
            (1, 72)
        """
        return self._native.values()

    def peaks(self, top: int = 5) -> list[dict[str, Any]]:
        """Lists the highest tokens of each map, with their frame, row and column in a video.

        Args:
            top: How many for each map.

        Example:
            >>> [peak] = hs.word_maps(run, "fox").peaks(top=1)
            >>> place = peak["frame"], peak["row"], peak["column"]
        """
        return self._native.peaks(whole_number("top", top)).rows()

    def plot(
        self,
        *,
        title: str | None = None,
        colormap: str | None = None,
        cell_size: int | None = None,
        percentile: float | None = None,
        frame_mode: Indices | None = "mean",
        normalize: str | None = "per_cell",
        frames: Frames | None = None,
        opacity: float | None = 0.6,
        width: int | None = None,
        height: int | None = None,
    ) -> Figure:
        """Draws a panel for each map. `Figure` describes the options.

        Example:
            >>> hs.word_maps(run).plot(frames=video, frame_mode="all").save("words.png")
        """
        style = style_of(
            title, colormap, cell_size, percentile, frame_mode, normalize, frames, opacity
        )
        native = _core.plot_maps(self._native, fill(style, width=width, height=height))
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
    if names and native.token_kind in ("text token", "token") and native.layout is None:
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
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
) -> Maps:
    """Shows where in the video each word of the prompt is attended.

    The words must have been declared in `capture`'s `probes`, or else the heads' q and k kept.
    The other keywords are the head and record options of `Run`.

    Args:
        run: A run with the attention from the video to the text.
        words: Names of probes, token numbers, or a dict from names to token numbers. Default: all
            probes. With `prompt`, they are its words or phrases, by default all.
        prompt, tokenizer: The prompt and the pipeline or its tokenizer, as for `word_tokens`.
        per_head: Gives a map for each word and head, in place of the mean of the heads.

    Returns:
        A map for each word. Their `values` are [maps, frames, rows, columns].

    Example:
        >>> hs.word_maps(run, {"fox": [2], "snow": [5]}).values.shape
        (2, 3, 4, 6)
    """
    chosen = _native_words(words, prompt, tokenizer)
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.word_maps(native_run("run", run), chosen, selection)
    return _finish(native, not per_head)


def point_probe(
    run: Run,
    at: Sequence[int] | int,
    *,
    mean_heads: bool = False,
    prompt: str | None = None,
    tokenizer: Any = None,
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
) -> Maps:
    """Shows what one point of the video looks at, in each head whose q and k were kept.

    The other keywords are the head and record options of `Run`.

    Args:
        run: A run captured with `keep_qk` or `keep_qkv`.
        at: The query: its (frame, row, column) on the latent grid, or its token number.
        mean_heads: Gives one map, the mean of the heads.
        prompt, tokenizer: Label the keys of a text stream with their words. In a model that has
            text and video in one sequence, stream="text" leaves just those keys.

    Returns:
        A map over the keys for each head.

    Example:
        >>> hs.point_probe(run, (1, 2, 3), targets="1:0-1").values.shape
        (2, 3, 4, 6)
    """
    names = _token_names(prompt, tokenizer)
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.point_probe(native_run("run", run), index_text("at", at), selection)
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
    targets: Targets | None = "all",
    blocks: Indices | None = "all",
    heads: Indices | None = "all",
    stream: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    evaluation: int | None = None,
    passes: str | None = None,
    row: int | None = None,
) -> Maps:
    """Shows which audio moments a region of the video listens to, or what else it looks at.

    The other keywords are the head and record options of `Run`. `stream` chooses what the region
    looks at: audio, text or the video itself.

    Args:
        run: A run captured with `keep_qk` or `keep_qkv`. Without kept q and k, a map has a value
            for each of the stream's probes, and not for each key.
        mask, threshold, invert, aggregate_time, frame_size: The region, as for `zone`.
        mean_heads: Gives one map, the mean of the heads.
        prompt, tokenizer: Label the keys of a text stream with their words. In a model that has
            text and video in one sequence, stream="text" leaves just those keys.

    Returns:
        A map over the keys for each head.

    Example:
        >>> hs.region_probe(run, "face.png", stream="ca", mean_heads=True).values.shape
        (1, 7)
    """
    names = _token_names(prompt, tokenizer)
    region = zone_mask_of(mask, threshold, invert, aggregate_time, frame_size)
    selection = selection_of(targets, blocks, heads, stream, stage, step, evaluation, passes, row)
    native = _core.region_probe(native_run("run", run), region, selection)
    return _finish(native, mean_heads, names)
