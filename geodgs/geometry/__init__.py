"""Cameras, lenses, rotations and splats."""
