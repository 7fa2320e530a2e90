"""The first model: seeds, and for video the fit to tracks."""
