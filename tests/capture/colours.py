"""Known colours, and the standards' own matrices that take linear sRGB to other primaries."""

import numpy as np

COLOURS = np.array([[200, 40, 40], [60, 180, 60], [50, 70, 200], [220, 170, 140], [250, 250, 250]])
P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
REC2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
ACESCG = np.array([[0.6131, 0.3395, 0.0474], [0.0702, 0.9164, 0.0134], [0.0206, 0.1096, 0.8698]])


def light(levels):
    return ((levels / 255 + 0.055) / 1.055) ** 2.4


def srgb(linear):
    return 1.055 * linear ** (1 / 2.4) - 0.055


def patches(colours, size=(160, 48)):
    """Upright stripes of equal width."""
    return colours[np.arange(size[0]) * len(colours) // size[0]][None].repeat(size[1], 0)
