"""The error that users are meant to read."""


class Problem(Exception):
    """Bad input or an unusable set-up. The message is written for the user."""
