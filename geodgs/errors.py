"""The error that users are meant to read."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class GeodgsError(Exception):
    """Bad input or an unusable set-up. The message is one line and names the cause."""


def first_problem(error: "ValidationError") -> str:
    """The first fault that pydantic found, as `where: what`."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
