"""Setting up and running the trainer, in child processes."""
