"""Finds the text tokens of a prompt's words, with the model's tokenizer."""

import difflib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from .._core import Error
from .._families import family_of
from .._families.pipelines import denoisers_of
from .._families.prompts import Template
from .spelling import Prompt, Span, folded


class WordTokens(list[int]):
    """They count from the start of the text, wherever a sequence has that."""


def _template_of(prompt: str, source: Any, images: Sequence[Any] = ()) -> Template:
    """`source` is a pipeline or a bare tokenizer."""
    denoisers = denoisers_of(source).values()
    if getattr(source, "keeps_outer_spaces", False):
        return Template(source, prompt)
    if not denoisers:
        source = source if callable(source) else getattr(source, "tokenizer", source)  # ltx_core's.
        return Template(source, prompt.strip())  # LTX-2's pipelines strip the prompt too.
    model = next(iter(denoisers))
    family = family_of(getattr(model, "_orig_mod", model))
    if family is not None and family.template is not None:
        return family.template(source, prompt, images)
    if type(source).__name__.startswith("LTX2"):
        return Template(source.tokenizer, prompt.strip())
    raise Error(
        f"what a {type(source).__name__} puts around its prompt is not known; if nothing, give "
        "pipeline.tokenizer"
    )


def _tokenized(template: Template, **options: Any) -> Any:
    if not template.adds_special_tokens:
        options["add_special_tokens"] = False
    return template.tokenizer(template.text, **options)


def _as_the_model_has_them(template: Template, tokens: Sequence[Any], padding: Any) -> list[Any]:
    pads_first = getattr(template.tokenizer, "padding_side", None) == "left"
    pads = template.padded_to - len(tokens) if pads_first else 0
    return [*[padding] * pads, *tokens[template.dropped :]]


def _character_spans(template: Template) -> list[Span]:
    """Of each token, within the prompt. A special token, or one of the template, has none of it."""
    try:
        spans = _tokenized(template, return_offsets_mapping=True)["offset_mapping"]
    except (NotImplementedError, KeyError, TypeError) as error:
        raise Error(
            "the tokenizer does not say where its tokens lie in the text; give a fast tokenizer "
            "from transformers"
        ) from error

    def within(place: int) -> int:
        return min(max(place - len(template.before), 0), len(template.prompt))

    own = [(within(start), within(end)) for start, end in spans]
    return _as_the_model_has_them(template, own, (0, 0))


def token_labels(prompt: str, tokenizer: Any) -> list[str]:
    """A token that is only some bytes of a character is labelled with that character."""
    template = _template_of(prompt, tokenizer)
    labels = [template.tokenizer.decode([one]).strip() for one in _tokenized(template)["input_ids"]]
    labels = _as_the_model_has_them(template, labels, "")
    if not any("\ufffd" in label for label in labels):
        return labels
    return [
        template.prompt[start:end].strip() if "\ufffd" in label else label
        for label, (start, end) in zip(labels, _character_spans(template), strict=True)
    ]


def _all_words(text: str, spans: list[Span]) -> list[str]:
    """Each in its first spelling."""
    inside = {place for start, end in spans for place in range(start + 1, end)}
    spellings: dict[str, str] = {}
    for start, end in Prompt(text).words(cuts=set(range(len(text))) - inside):
        spellings.setdefault(folded(text[start:end]), text[start:end])
    return list(spellings.values())


def _images_in(image: Any) -> Sequence[Any]:
    return [] if image is None else image if isinstance(image, list | tuple) else [image]


def _tokens_by_place(spans: list[Span]) -> dict[int, list[int]]:
    tokens_at: dict[int, list[int]] = {}
    for token, (start, end) in enumerate(spans):
        for place in range(start, end):
            tokens_at.setdefault(place, []).append(token)
    return tokens_at


def _tokens_at(tokens_at: dict[int, list[int]], places: Iterable[int], word: str) -> list[int]:
    if tokens := {token for place in places for token in tokens_at.get(place, [])}:
        return WordTokens(sorted(tokens))
    raise Error(f"the tokenizer makes no token of {word!r}; it may cut the prompt short")


def _cleaned_places(prompt: str, cleaned: str) -> list[range]:
    """Where each character of a prompt lies in the text that a pipeline makes of it."""
    if (shift := prompt.find(cleaned)) >= 0:
        return [range(place - shift, place - shift + 1) for place in range(len(prompt))]
    places = []
    matcher = difflib.SequenceMatcher(None, prompt, cleaned, autojunk=False)
    for _, start, end, first, last in matcher.get_opcodes():
        if end - start == last - first:
            places += [range(place, place + 1) for place in range(first, last)]
        else:
            places += [range(first, last)] * (end - start)
    return places


def span_tokens(prompt: str, tokenizer: Any, spans: list[Span], image: Any) -> list[list[int]]:
    """The tokens of each stretch of the prompt's characters."""
    template = _template_of(prompt, tokenizer, _images_in(image))
    tokens_at = _tokens_by_place(_character_spans(template))
    cleaned = _cleaned_places(prompt, template.prompt)
    return [
        _tokens_at(tokens_at, itertools.chain(*cleaned[start:end]), prompt[start:end])
        for start, end in spans
    ]


def word_tokens(
    prompt: str, tokenizer: Any, words: str | Iterable[str] | None = None, *, image: Any = None
) -> dict[str, list[int]]:
    """Finds the text tokens of a prompt's words, for `capture`'s `probes` and for `word_maps`.

    A word that occurs twice has the tokens of both. Case, Unicode form and the style of quotes and
    hyphens are ignored. In scripts without spaces, such as Chinese, any run of characters is a
    word, and "all words" are the tokenizer's own pieces.

    Args:
        prompt: The text of one prompt.
        tokenizer: The pipeline, whose template for prompts is then allowed for. Or a fast tokenizer
            from transformers, for a model that is given the bare prompt, as LTX-2 is.
        words: The words or phrases to find. Default: all words of the prompt.
        image: For Qwen-Image-Edit, the PIL image or images that the pipeline is given.

    Returns:
        The token numbers of each. They count from the start of the text as the model gets it.

    Example:
        >>> words = hs.word_tokens("a fox in the snow", pipeline, ["fox", "snow"])
        >>> with hs.capture(pipeline, probes={"text": words}) as run:
        ...     pipeline(prompt="a fox in the snow")
    """
    if not isinstance(prompt, str):
        raise Error(f"prompt is a {type(prompt).__name__}; give the text of one prompt")
    template = _template_of(prompt, tokenizer, _images_in(image))
    text, spans = template.prompt, _character_spans(template)
    tokens_at = _tokens_by_place(spans)

    if words is None:
        words = _all_words(text, spans)
    searched = Prompt(text)
    found: dict[str, list[int]] = {}
    for word in [words] if isinstance(words, str) else words:
        if not (matches := searched.places_of(str(word))):
            raise Error(f"the prompt has no word {word!r}; it is {text[:200]!r}")
        places = [place for start, end in matches for place in range(start, end)]
        found[word] = _tokens_at(tokens_at, places, word)
    return found
