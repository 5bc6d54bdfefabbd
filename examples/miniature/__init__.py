"""A miniature of LTX-2, trained on moving shapes. It shows nothing about the real one."""

from .clips import GRID, Prompt
from .model import STEPS, load, prompt_of, sample

__all__ = ["GRID", "STEPS", "Prompt", "load", "prompt_of", "sample"]
