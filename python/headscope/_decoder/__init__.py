"""LTX-2's diffusion video decoder."""
