"""The error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class GeodgsError(Exception):
    """Bad input or an unusable set-up. The message is one line and names the cause."""


@contextmanager
def memory_errors() -> Iterator[None]:
    """torch reports a failed allocation as a RuntimeError, on the CPU and on a GPU."""
    try:
        yield
    except RuntimeError as error:
        if any(words in str(error) for words in ("out of memory", "DefaultCPUAllocator")):
            raise MemoryError from error
        raise


def first_problem(error: "ValidationError") -> str:
    """The first fault that pydantic found, as `where: what`."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
