"""Leads a model's attention calls to whatever watches or wraps them."""
