"""Finds a word in a text, however either is spelled and with or without spaces between words."""

import dataclasses
import re
import unicodedata
from collections.abc import Collection

Span = tuple[int, int]

_WITHOUT_SPACES = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u2e80-\u312f\u31a0-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"  # Chinese and Japanese
)
_WITH_PARTICLES = re.compile(
    "[\u0590-\u06ff\u1100-\u11ff\uac00-\ud7af]"  # Hebrew, Arabic and Korean join them to words.
)
_CONTINUES_LETTER = re.compile("[\u1160-\u11ff\uff9e\uff9f]")  # Parts of hangul and half-width kana
_IGNORED = re.compile("[\u00ad\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("`\u00b4\u02bc\u2018\u2019\u201a\u201b\u2032\uff40", "'")
    | dict.fromkeys("\u00ab\u00bb\u201c\u201d\u201e\u2033\u300c\u300d\u300e\u300f\uff62\uff63", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u0130\u0131", "i")  # Turkish has a dotted and a dotless one.
    | {"\u200b": " "}
)
_JOINERS = "'-_"


@dataclasses.dataclass(frozen=True)
class Letter:
    """A character with its accents."""

    start: int
    end: int
    folded: str
    """Without its case, width and typography."""
    is_in_word: bool

    @property
    def is_unspaced(self) -> bool:
        return bool(_WITHOUT_SPACES.match(self.folded))

    @property
    def needs_gap(self) -> bool:
        """Whether it is of one word with a neighbour that needs one too."""
        return self.is_in_word and not self.is_unspaced and not _WITH_PARTICLES.match(self.folded)


def _letter(text: str, start: int, end: int) -> Letter:
    plain = unicodedata.normalize("NFC", _IGNORED.sub("", text[start:end])).translate(_PLAIN_FORMS)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", plain).casefold())
    is_in_word = plain[:1].isalpha() or plain[:1].isdecimal() or plain[:1] == "\u3007"
    return Letter(start, end, " " if folded.isspace() else folded, is_in_word)


def letters_of(text: str) -> list[Letter]:
    """A run of white space is one letter."""

    def continues(index: int) -> bool:
        character = text[index]
        if character.isspace():
            return text[index - 1].isspace()
        is_mark = unicodedata.category(character).startswith("M")
        return is_mark or bool(_CONTINUES_LETTER.match(character) or _IGNORED.match(character))

    bounds = [0, *(index for index in range(1, len(text)) if not continues(index)), len(text)]
    letters = [_letter(text, bounds[i], bounds[i + 1]) for i in range(len(bounds) - 1)]
    return [letter for letter in letters if letter.folded]


def folded(text: str) -> str:
    return "".join(letter.folded for letter in letters_of(text)).strip()


class Prompt:
    def __init__(self, text: str) -> None:
        self._letters = letters_of(text)
        self._folded = "".join(letter.folded for letter in self._letters)
        # Where in the folded text a word may start or end, and the number of the letter there.
        self._edges = {len(self._folded): len(self._letters)}
        offset = 0
        for index, letter in enumerate(self._letters):
            if index == 0 or not (letter.needs_gap and self._letters[index - 1].needs_gap):
                self._edges[offset] = index
            offset += len(letter.folded)

    def places_of(self, word: str) -> list[Span]:
        wanted = folded(word)
        places = []
        for match in re.finditer(f"(?={re.escape(wanted)})", self._folded) if wanted else ():
            first = self._edges.get(match.start())
            after = self._edges.get(match.start() + len(wanted))
            if first is not None and after is not None:
                places.append((self._letters[first].start, self._letters[after - 1].end))
        return places

    def possible_ends(self) -> list[int]:
        """The places in the text where a word that is looked for can end."""
        before = [self._letters[index - 1] for index in sorted(self._edges.values()) if index > 0]
        return [letter.end for letter in before if letter.folded != " "]

    def words(self, cuts: Collection[int]) -> list[Span]:
        """Text without spaces is split at `cuts`."""
        spans: list[Span] = []
        last: Letter | None = None  # Of the word that may go on.
        joiners = 0
        for letter in self._letters:
            if not letter.is_in_word:
                joiners += 1
                if letter.folded not in _JOINERS or joiners > 1:
                    last = None
                continue
            if last is None or last.is_unspaced != letter.is_unspaced:
                goes_on = False
            elif letter.is_unspaced:
                goes_on = joiners == 0 and letter.start not in cuts
            else:
                goes_on = last.needs_gap == letter.needs_gap
            spans.append((spans.pop()[0] if goes_on else letter.start, letter.end))
            last, joiners = letter, 0
        return spans
