"""Records the attention of a running model."""
