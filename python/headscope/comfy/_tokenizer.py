"""Makes a ComfyUI text encoder say where its tokens lie in a prompt."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from .._analysis.spelling import Prompt, Span

_QWEN_PADDING = 151643
_DROPPING_TEMPLATE = ("qwen25_7b", "llama")
"""These encoders cut off what their template puts before the prompt."""


def _count_shared(*prompts: Iterable[Any]) -> int:
    """The tokens that all begin with, which are their template's."""
    places = zip(*prompts, strict=False)
    return len(list(itertools.takewhile(lambda tokens: len(set(tokens)) == 1, places)))


def literal(prompt: str) -> str:
    """ComfyUI would take round brackets for weights, and drop them."""
    return prompt.replace("(", "\\(").replace(")", "\\)")


class ClipTokenizer:
    """A token ends where the prompt, cut off there, gives the whole prompt's first tokens."""

    keeps_outer_spaces = True

    def __init__(self, clip: Any, escape: Callable[[str], str] = str) -> None:
        self._clip, self._escape = clip, escape
        # Of several encoders, the last gives the text's tokens and CLIP only a pooled vector.
        *_, self._encoder = clip.tokenize("the")

    def _tokens(self, prompt: str) -> list[Any]:
        padding = _QWEN_PADDING if self._encoder.startswith("qwen") else 0
        [weighted, *_] = self._clip.tokenize(self._escape(prompt))[self._encoder]
        return [token for token, *_ in weighted if token != padding]

    def __call__(self, prompt: str, return_offsets_mapping: bool) -> dict[str, list[Span]]:
        tokens, one, other = map(self._tokens, (prompt, "the", "and"))
        leading = _count_shared(tokens, one, other)
        trailing = _count_shared(tokens[::-1], one[::-1], other[::-1])

        spans = [(0, 0)] * leading
        start = 0
        for end in Prompt(prompt).possible_ends():
            first = self._tokens(prompt[:end])
            count = len(first) - trailing
            if count > len(spans) and first[:count] == tokens[:count]:
                spans += [(start, end)] * (count - len(spans))
                start = end
        return {"offset_mapping": spans[leading:] if self._encoder in _DROPPING_TEMPLATE else spans}
