"""Shows the core's notes on a result as Python warnings."""

import warnings
from collections.abc import Iterable


class AnalysisWarning(UserWarning):
    """A result took a default among several, left heads out, or needs care.

    Example:
        >>> warnings.simplefilter("error", hs.AnalysisWarning)  # stop at the first one
    """


def warn_of(notes: Iterable[str], depth: int = 1) -> None:
    """`depth` counts the calls between the user's code and this one."""
    for note in notes:
        warnings.warn(note, AnalysisWarning, stacklevel=2 + depth)
