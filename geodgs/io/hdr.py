"""HDR video signals (ITU-R BT.2100), as the sRGB picture that an ordinary screen would show."""

import numpy as np

from geodgs.io.colour import (
    BT709,
    BT2020,
    OTHER_TRANSFERS,
    WIDE_PRIMARIES,
    Primaries,
    sdr_to_srgb,
    srgb_pixels,
    to_bt709,
)

HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # by their ITU-T H.273 codes
_WHITE_NITS = 203  # diffuse white, ITU-R BT.2408
_KNEE = 0.6  # highlights roll off above this
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return 10000 * ratio ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ _LUMINANCE)[..., None] ** 0.2


def hdr_to_srgb(rgb16: np.ndarray, transfer: str, primaries: Primaries = BT2020) -> np.ndarray:
    """(..., 3) uint16 to uint8."""
    nits = (_pq_nits if transfer == "PQ" else _hlg_nits)(rgb16.astype(np.float32) / 65535)
    linear = np.maximum(to_bt709(nits / _WHITE_NITS, primaries), 0)
    # All three channels share the roll-off, so that a bright sky keeps its hue.
    peak = np.maximum(linear.max(-1, keepdims=True), _KNEE)
    over = (peak - _KNEE) / (1 - _KNEE)
    linear *= (_KNEE + (1 - _KNEE) * over / (1 + over)) / peak
    return srgb_pixels(linear)


def needs_conversion(primaries: int, transfer: int) -> bool:
    """Whether a picture with these ITU-T H.273 codes is other than sRGB."""
    return primaries in WIDE_PRIMARIES or transfer in OTHER_TRANSFERS or transfer in HDR_TRANSFERS


def tagged_to_srgb(rgba16: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """(height, width, 4) uint16, HDR or not, to uint8."""
    if transfer in HDR_TRANSFERS:
        gamut = BT709 if primaries == 1 else WIDE_PRIMARIES.get(primaries, BT2020)
        rgb = hdr_to_srgb(rgba16[..., :3], HDR_TRANSFERS[transfer], gamut)
    else:
        rgb = sdr_to_srgb(rgba16[..., :3], primaries, transfer)
    return np.dstack([rgb, (rgba16[..., 3] >> 8).astype(np.uint8)])
