"""Values between the times at which they are known."""

import math

import numpy as np

_UNEVEN = 4


def cubic_weights(knots: np.ndarray, t: float) -> tuple[list[float], list[float]]:
    """The sorted `knots` around t, and their weights in the Lagrange polynomial through them."""
    after = int(np.searchsorted(knots, t))
    if not 0 < after < len(knots) or knots[after] == t:
        return [t], [1.0]
    near = knots[max(after - 2, 0) : after + 2].tolist()
    if np.diff(near).max() > _UNEVEN * np.diff(near).min():  # a cubic would overshoot in the gap
        near = knots[after - 1 : after + 1].tolist()
    return near, [math.prod((t - b) / (a - b) for b in near if b != a) for a in near]
