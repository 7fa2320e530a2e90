"""Several cameras that filmed one event."""
