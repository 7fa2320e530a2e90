"""Training on one camera's video: dense seeds from the pixels, moved by flow and then refined."""
