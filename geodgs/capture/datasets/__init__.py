"""Readers of pictures that come with their cameras."""
