"""Fitting a model to a capture."""
