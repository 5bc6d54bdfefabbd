"""What a pipeline makes of a prompt before it tokenises it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Template:
    """The text that is tokenised is `before`, the prompt as the pipeline cleans it, and `after`."""

    tokenizer: Any
    prompt: str
    before: str = ""
    after: str = ""
    dropped: int = 0
    """So many tokens at the start never reach the model."""
    adds_special_tokens: bool = True
    padded_to: int = 0
    """If the model is given the padding too, which some tokenizers put first."""

    @property
    def text(self) -> str:
        return self.before + self.prompt + self.after


FindTemplate: TypeAlias = Callable[[Any, str, Sequence[Any]], Template]
"""Takes the pipeline, the prompt, and the images that its text encoder is shown with it."""

_MARK = "\N{OBJECT REPLACEMENT CHARACTER}"


def plain(pipeline: Any, prompt: str, images: Sequence[Any]) -> Template:
    return Template(pipeline.tokenizer, prompt)


def around(render: Callable[[str], str], tokenizer: Any, prompt: str, **others: Any) -> Template:
    """`render` puts a prompt into its template, and may trim it."""
    before, _, after = render(_MARK).partition(_MARK)
    kept = render(prompt).removeprefix(before).removesuffix(after)
    return Template(tokenizer, kept, before, after, **others)


def qwen3_chat(tokenizer: Any, prompt: str, thinks: bool, padded_to: int = 0) -> Template:
    def render(text: str) -> Any:
        messages = [{"role": "user", "content": text}]
        return tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=thinks
        )

    return around(render, tokenizer, prompt, padded_to=padded_to)
