"""Edits, and how they are applied to a model's attention."""
