"""Patch attacks on callables, which audit the certificates."""
