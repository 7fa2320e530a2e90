"""Bringing other primaries and transfer curves to sRGB. Codes are those of ITU-T H.273."""

from collections.abc import Callable
from functools import cache

import numpy as np

# The x and y of red, green, blue and white.
Primaries = tuple[float, ...]
_D65, _ACES_WHITE = (0.3127, 0.3290), (0.32168, 0.33767)
_P3 = 0.680, 0.320, 0.265, 0.690, 0.150, 0.060
BT709 = 0.640, 0.330, 0.300, 0.600, 0.150, 0.060, *_D65
BT2020 = 0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65
DISPLAY_P3 = *_P3, *_D65
ACES_AP0 = 0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.0770, *_ACES_WHITE
ACES_AP1 = 0.713, 0.293, 0.165, 0.830, 0.128, 0.044, *_ACES_WHITE
# Standard definition's are left out: they are close to BT.709, and phones tag HD clips with them.
WIDE_PRIMARIES: dict[int, Primaries] = {9: BT2020, 11: (*_P3, 0.314, 0.351), 12: DISPLAY_P3}
# Signal to light. Ordinary video's curves are left out: screens show them as they show sRGB.
OTHER_TRANSFERS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    4: lambda signal: signal**2.2,
    5: lambda signal: signal**2.8,
    8: lambda signal: signal,
    9: lambda signal: (signal > 0) * 10 ** (2 * (signal - 1)),
    10: lambda signal: (signal > 0) * 10 ** (2.5 * (signal - 1)),
    17: lambda signal: signal**2.6 * 52.37 / 48,
}
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def _to_cones(primaries: Primaries) -> np.ndarray:
    """From linear RGB to cone responses, in which its own white is (1, 1, 1)."""
    x, y = np.reshape(primaries, (4, 2)).T
    cones = _BRADFORD @ np.stack([x, y, 1 - x - y])
    relative = cones[:, :3] / cones[:, 3:]
    return relative * np.linalg.solve(relative, np.ones(3))


def to_bt709(light: np.ndarray, primaries: Primaries) -> np.ndarray:
    """(..., 3) linear light. White stays white."""
    if primaries == BT709:
        return light
    return light @ np.linalg.solve(_to_cones(BT709), _to_cones(primaries)).T.astype(np.float32)


def srgb_pixels(light: np.ndarray) -> np.ndarray:
    """Linear light, clipped to 0..1, as uint8."""
    light = light.clip(0, 1)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (encoded * 255).round().astype(np.uint8)


@cache
def _light_table(transfer: int) -> np.ndarray:
    signal = np.linspace(0, 1, 2**16, dtype=np.float32)
    if transfer in OTHER_TRANSFERS:
        return OTHER_TRANSFERS[transfer](signal)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def sdr_to_srgb(pixels: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """(..., 3) uint16 to uint8."""
    light = _light_table(transfer)[pixels]
    return srgb_pixels(to_bt709(light, WIDE_PRIMARIES.get(primaries, BT709)))
