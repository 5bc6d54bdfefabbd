"""Masks and frames, from files, arrays and images."""
