"""Structural equation models on data that may not be pooled."""
