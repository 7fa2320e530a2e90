"""Canonical Gaussians and the geometry-aware deformation field."""
