"""Meshes that stand in for splats."""
