"""Finds the text tokens of a prompt's words, with the model's tokenizer."""

import re
from collections.abc import Iterable
from typing import Any

from ._core import Error

_WORD = re.compile(r"\w+(?:['\u2019-]\w+)*")


def _character_spans(prompt: str, tokenizer: Any) -> list[tuple[int, int]]:
    """Of each token; a special token has an empty one."""
    try:
        # LTX-2's pipelines strip the prompt too.
        spans = tokenizer(prompt.strip(), return_offsets_mapping=True)["offset_mapping"]
    except (NotImplementedError, KeyError, TypeError) as error:
        raise Error(
            "the tokenizer does not say where its tokens lie in the text; give a fast tokenizer "
            "from transformers"
        ) from error
    return [(start, end) for start, end in spans]


def _places_of(pattern: str, text: str) -> list[tuple[int, int]]:
    return [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]


def token_labels(prompt: str, tokenizer: Any) -> list[str]:
    return [tokenizer.decode([token]).strip() for token in tokenizer(prompt.strip())["input_ids"]]


def word_tokens(
    prompt: str, tokenizer: Any, words: str | Iterable[str] | None = None
) -> dict[str, list[int]]:
    """The token numbers of each word or phrase, or of all the prompt's words.

    Case is ignored, and a word that occurs twice has the tokens of both. The numbers count from the
    prompt's first token, where LTX-2's connectors put it. The result suits capture's `probes` and
    `word_maps`.
    """
    if not isinstance(prompt, str):
        raise Error(f"prompt is a {type(prompt).__name__}; give the text of one prompt")
    spans = _character_spans(prompt, tokenizer)
    text = prompt.strip()
    if words is None:
        first_spellings = {word.lower(): word for word in reversed(_WORD.findall(text))}
        words = dict.fromkeys(first_spellings[word.lower()] for word in _WORD.findall(text))
    found = {}
    for word in [words] if isinstance(words, str) else words:
        phrase = r"\s+".join(map(re.escape, str(word).split()))
        places = _places_of(rf"(?<!\w){phrase}(?!\w)", text)
        if not places and not phrase.isascii():  # Some scripts put no spaces between words.
            places = _places_of(phrase, text)
        found[word] = [
            token
            for token, (start, end) in enumerate(spans)
            if any(max(start, first) < min(end, last) for first, last in places)
        ]
        if not found[word]:
            raise Error(f"the prompt has no word {word!r}; it is {text[:200]!r}")
    return found
