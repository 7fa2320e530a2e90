"""A run folder: its record, its checkpoints, and playing it back."""
