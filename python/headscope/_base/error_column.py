"""The column in which audits and sparse edits record how far a head's output is from exact."""

ERROR = "output_error"

ERROR_WEIGHT = " output squares"
"""The mean square of the output that `ERROR` is a share of, for joining slices' errors."""

BROKEN = 100.0
"""The highest error. It also stands for an output that is not finite: a run holds no infinity."""
