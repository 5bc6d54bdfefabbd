"""Attention and its profile, for plain tensors."""
