"""The most that geodgs takes on. Larger input is refused before memory is set aside for it."""

from typing import Literal

from geodgs.errors import GeodgsError

Quantity = Literal["frames", "pixels", "Gaussians", "points", "steps", "weights"]
LIMITS: dict[Quantity, int] = {
    "frames": 50_000,
    "pixels": 120_000_000,  # in one picture
    "Gaussians": 50_000_000,
    "points": 50_000_000,
    "steps": 10_000_000,
    "weights": 200_000_000,
}


def require_within(count: float, quantity: Quantity, owner: object) -> None:
    if count > (limit := LIMITS[quantity]):
        said = f"{round(count):,}" if count < 10**18 else "too many"
        raise GeodgsError(f"{owner} has {said} {quantity}, and the limit is {limit:,}")
