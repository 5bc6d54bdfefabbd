"""Runs the trials that the core asks for."""

import dataclasses
import sys
import time
from collections.abc import Callable
from typing import Protocol, TypeAlias

from .. import _core
from .._steer.recipes import Edits, native_edits
from .outcomes import Outcome, Scoring
from .peers import Peers

MakeEdit: TypeAlias = Callable[[str], Edits]
OnProgress: TypeAlias = Callable[[int, int], None]

_KEPT_BYTES = 1_000_000_000
"""Plain outputs past this size are generated again when a later round needs them."""


class Subject(Protocol):
    def head_counts(self) -> dict[int, int] | None:
        """By block. It is known once the model has run, if not before."""

    def plain(self, seed: int) -> Outcome: ...

    def edited(self, seed: int, edits: Edits) -> Outcome: ...


class ProgressLine:
    """On stderr: in place on a terminal, and otherwise a line now and then."""

    def __init__(self, wording: str = "trial {done} of {total}") -> None:
        self._wording = wording
        self._on_terminal = sys.stderr.isatty()
        self._start = self._last_shown = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 0:
            self._start = now
            return
        if done < total and now - self._last_shown < (0.1 if self._on_terminal else 10):
            return
        self._last_shown = now
        minutes, seconds = divmod(round((now - self._start) * (total - done) / done), 60)
        progress = self._wording.format(done=done, total=total, share=done / total)
        line = f"headscope: {progress}, {minutes}:{seconds:02} left"
        is_rewritten = self._on_terminal and done < total
        print(
            f"{line:50}" if self._on_terminal else line,
            end="\r" if is_rewritten else "\n",
            file=sys.stderr,
        )


@dataclasses.dataclass
class Experiment:
    subject: Subject
    make_edit: MakeEdit
    scoring: Scoring
    peers: Peers
    on_progress: OnProgress | None
    _plains: dict[int, Outcome] = dataclasses.field(default_factory=dict)

    def run(self, options: _core.SweepOptions, remarks: list[str]) -> _core.SweepResult:
        """`remarks` say what, besides the edit and the scoring, decides a score."""
        options.check(self.subject.head_counts())
        example = native_edits(self.make_edit("0:0"))
        edit = " and ".join(one.describe().replace(" 0:0", "", 1) for one in example)

        # Every process runs this one, so that they can tell whether they make the same videos.
        seed = options.seeds[0]
        plain = self._plains[seed] = self.subject.plain(seed)
        self.scoring.require_axes(plain, options.score)
        options.setting = "; ".join([edit, *remarks, *self.scoring.describe(plain)])
        options.process = self.peers.rank
        book = _core.Sweep(options, self.subject.head_counts() or {})
        if (known := book.trial_to_confirm()) is not None:
            book.confirm(known, self._try(book, known)[0])
        book.add_plain(seed, plain.sketch(), plain.forwards)

        self.peers.pool(book)
        while pending := book.pending():
            self._run_round(book, list(self.peers.own_share(pending)))
            self.peers.pool(book)
        self.peers.tidy(book)
        return book.result()

    def _run_round(self, book: _core.Sweep, trials: list[_core.Trial]) -> None:
        report = self.on_progress or (lambda *_: None)
        report(0, len(trials))
        for done, trial in enumerate(trials, 1):
            book.add(trial, *self._try(book, trial))
            report(done, len(trials))

    def _try(self, book: _core.Sweep, trial: _core.Trial) -> tuple[dict[str, float], int]:
        """Its scores and its forwards."""
        plain = self._plain(book, trial.seed)
        edited = self.subject.edited(trial.seed, self.make_edit(trial.heads) if trial.heads else [])
        return self.scoring.scores(plain, edited), edited.forwards

    def _plain(self, book: _core.Sweep, seed: int) -> Outcome:
        if seed not in self._plains:
            if sum(plain.size() for plain in self._plains.values()) > _KEPT_BYTES:
                self._plains.clear()
            plain = self._plains[seed] = self.subject.plain(seed)
            book.add_plain(seed, plain.sketch(), plain.forwards)
        return self._plains[seed]
