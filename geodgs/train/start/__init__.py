"""The first model of a dataset."""
