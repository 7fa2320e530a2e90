"""Panels, operators and settings."""
