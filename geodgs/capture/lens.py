"""Lens distortion, and the pinhole picture that is left without it."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from geodgs.files import Record


class Distortion(Record):
    """The original lens, in OpenCV's model, on the upright source's pixel grid.

    A ray of a shot's pinhole camera, put through this lens, gives its pixel in the source.
    """

    width: PositiveInt
    height: PositiveInt
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    model: Literal["opencv", "fisheye"] = "opencv"
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0
    p1: float = 0
    p2: float = 0
