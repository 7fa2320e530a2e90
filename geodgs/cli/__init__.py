"""The `geodgs` command."""
