"""Bakes a geodgs run into files that other programs play."""
