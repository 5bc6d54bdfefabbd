"""The edit `Route`, and prompts that are written with their routes in them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._analysis.words import span_tokens, word_tokens
from .._base.options import Indices, Names, Targets, index_text, plain_text, real_number
from .._core import EditKind, Error
from .._images.clips import Mask
from .edits import _HeadEdit
from .scope import Range, scope_fields, time_fields

_HALVES = {
    "left": (0, 0, 0.5, 1),
    "right": (0.5, 0, 1, 1),
    "top": (0, 0, 1, 0.5),
    "bottom": (0, 0.5, 1, 1),
}


def _tokens_of(words: Sequence[str], prompt: str | None, tokenizer: Any, image: Any) -> list[int]:
    if prompt is None or tokenizer is None:
        raise Error("to find words=, give prompt= and tokenizer= too; or give their tokens=")
    found = word_tokens(prompt, tokenizer, words, image=image)
    return sorted({token for tokens in found.values() for token in tokens})


class Route(_HeadEdit):
    """An edit that makes words of the prompt stronger or weaker, or keeps them to a place and time.

    The attention to them is multiplied by `weight` inside the zone and time, and by `outside`
    elsewhere. `Scale` describes `targets` and the options from `steps` on.

    Args:
        words: A word or phrase of the prompt, or several. Every occurrence counts.
        prompt, tokenizer, image: As for `word_tokens`, which finds the words.
        tokens: In their place, token numbers from the prompt's start. `words` is then a label.
        keys: Or the name of a segment, such as "reference".
        weight, outside: 1 changes nothing, and 0 hides the words.
        stream: Default: each that has those keys, so that both picture and sound follow.
        passes: Default: "cond", and the others that have its prompt.
        threshold: With None, a token counts by the share of it that the zone's mask covers.

    Example:
        >>> edit = hs.Route("fox", prompt="a fox", tokenizer=pipeline, zone="face.png", outside=0)
        >>> with hs.steer(pipeline, edit):
        ...     pipeline(prompt="a fox")
    """

    def __init__(
        self,
        words: str | Sequence[str] | None = None,
        *,
        prompt: str | None = None,
        tokenizer: Any = None,
        image: Any = None,
        tokens: Indices | None = None,
        keys: str | None = None,
        weight: float = 1,
        outside: float = 1,
        targets: Targets = "all",
        stream: Names | None = None,
        steps: Indices | None = "all",
        stages: Indices | None = "all",
        passes: Names | None = None,
        rows: Indices | None = "all",
        zone: Mask | None = None,
        threshold: float | None = 0.5,
        invert: bool | None = False,
        frame_size: Sequence[int] | None = None,
        frames: Range | None = None,
        seconds: Range | None = None,
        fade: float = 0,
        fps: float | None = None,
    ) -> None:
        phrases = [words] if isinstance(words, str) else list(words or ())
        if phrases and tokens is None and keys is None:
            tokens = _tokens_of(phrases, prompt, tokenizer, image)
        if any(getattr(factor, "requires_grad", False) for factor in (weight, outside)):
            raise Error("a route's weights get no gradient; give numbers, or use hs.hook")
        fields = scope_fields(
            stream, steps, stages, passes, rows, zone, threshold, invert, frame_size
        )
        if isinstance(mask := fields["zone"], _core.ZoneMask):
            mask.is_soft = threshold is None
        fields |= time_fields(frames, seconds, fade, fps) | {
            "words": plain_text(", ".join(map(str, phrases))),
            "tokens": None if tokens is None else index_text("tokens", tokens),
            "keys": keys,
            "weight": real_number("weight", weight),
            "outside": real_number("outside", outside),
        }
        super().__init__(EditKind.route, targets, {}, **fields)


class RoutedPrompt(NamedTuple):
    """What `route_prompt` returns: the text for the model, and the edits for `steer`.

    Example:
        >>> hs.route_prompt("a (fox:1.5)", pipeline).prompt
        'a fox'
    """

    prompt: str
    routes: list[Route]


def route_prompt(
    text: str,
    tokenizer: Any,
    regions: Mapping[str, Mask] | None = None,
    *,
    fade: float = 0,
    outside: float = 0,
    threshold: float | None = 0.5,
    image: Any = None,
    fps: float | None = None,
    targets: Targets = "all",
    stream: Names | None = None,
    steps: Indices | None = "all",
    stages: Indices | None = "all",
    passes: Names | None = None,
    rows: Indices | None = "all",
) -> RoutedPrompt:
    """Reads a prompt in which `(fox:1.5)` weights words, and `[2-5s]` or `[@left]` places them.

    Such a marker holds up to the next one or the line's end, or for just the round bracket that
    touches it, as in `[@left](a fox)`.

    Args:
        text: The prompt with its weights and markers.
        tokenizer, image: As for `word_tokens`: best the pipeline.
        regions: A mask or box for each name that the text uses. The halves "left", "right", "top"
            and "bottom" need none.
        fade: Of every time range, in that range's unit.
        outside: The weight of a phrase outside its time and region.
        threshold: How the regions are read, as for `Route`.
        fps, targets, stream, steps, stages, passes, rows: As for `Route`, for all routes.

    Returns:
        The plain prompt, and a route for each weight and marker.

    Example:
        >>> text = "[@left](a fox) in the (snow:1.3)"
        >>> prompt, routes = hs.route_prompt(text, pipeline)
        >>> with hs.steer(pipeline, routes):
        ...     pipeline(prompt=prompt)
    """
    if not isinstance(text, str):
        raise Error(f"the prompt is a {type(text).__name__}; give the text of one prompt")
    regions = {str(name): mask for name, mask in (regions or {}).items()}
    regions |= {name: box for name, box in _HALVES.items() if name not in regions}
    parsed = _core.parse_routed_prompt(plain_text(text), list(regions))
    encoded, plain = parsed.plain.encode(), parsed.plain.strip()  # Only some pipelines strip it.

    def place_of(byte: int) -> int:
        return len(encoded[:byte].decode().lstrip())

    spans = [(place_of(one.begin), place_of(one.end)) for one in parsed.phrases]
    found = span_tokens(plain, tokenizer, spans, image)
    scope: dict[str, Any] = {"targets": targets, "stream": stream, "steps": steps, "fps": fps}
    scope |= {"stages": stages, "passes": passes, "rows": rows}
    routes = []
    for phrase, (start, end), tokens in zip(parsed.phrases, spans, found, strict=True):
        own: dict[str, Any] = {"tokens": tokens, "weight": phrase.weight}
        if phrase.frames or phrase.seconds:
            own |= {"frames": phrase.frames, "seconds": phrase.seconds, "fade": fade}
        if phrase.region:
            own |= {"zone": regions[phrase.region], "threshold": threshold}
        if phrase.frames or phrase.seconds or phrase.region:
            own["outside"] = outside
        routes.append(Route(plain[start:end], **scope, **own))
    return RoutedPrompt(plain, routes)
