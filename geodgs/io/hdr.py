"""HDR video signals (ITU-R BT.2100), as the sRGB picture that an ordinary screen would show."""

import numpy as np

HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # by their ITU-T H.273 codes
_WHITE_NITS = 203  # diffuse white, ITU-R BT.2408
_KNEE = 0.6  # highlights roll off above this
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return 10000 * ratio ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ _LUMINANCE)[..., None] ** 0.2


def hdr_to_srgb(rgb16: np.ndarray, transfer: str) -> np.ndarray:
    """(..., 3) uint16 with BT.2020 primaries, to uint8."""
    nits = (_pq_nits if transfer == "PQ" else _hlg_nits)(rgb16.astype(np.float32) / 65535)
    linear = np.maximum(nits / _WHITE_NITS @ _BT2020_TO_BT709.T, 0)
    # All three channels share the roll-off, so that a bright sky keeps its hue.
    peak = np.maximum(linear.max(-1, keepdims=True), _KNEE)
    over = (peak - _KNEE) / (1 - _KNEE)
    linear *= (_KNEE + (1 - _KNEE) * over / (1 + over)) / peak
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (encoded * 255).round().astype(np.uint8)
