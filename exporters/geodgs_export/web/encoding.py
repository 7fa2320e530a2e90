"""Tracks as few bytes, which decoding.js reads.

As in a video codec, each channel goes through a cosine transform over time, and is rounded as
coarsely as its splat's size and opacity allow. One coefficient of all the tracks is a plane.

    block   deflate(3 planes of levels, then a plane for each channel and frequency)
    plane   a byte: 0 if all are zero, 1 if numbers follow, 2 if their differences follow
    numbers a zigzag byte each; then, for each byte that is 255, its number in four bytes

A number counts steps of 2^level, times its channel's factor.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from scipy.fft import dct
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera
from geodgs.io.sampling import at_most
from geodgs.render.looks import LOOKS
from geodgs_export.web.tracks import ROWS

# Brightness and two kinds of tint, in which colours are less alike than in red, green and blue.
_COLOUR_AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_DEAD_ZONE = 0.3  # of a step: changes over time are rounded towards zero, which costs fewer bits
_VIEWS = 8


def channels(terms: int, depth_factor: float) -> list[tuple[int, float]]:
    """The level and factor of each channel, with so many terms of harmonics.

    Longitude, latitude and log distance from an eye (3); the rotation's modified Rodrigues
    parameters (3); log scale (3); the opacity's root; then each term on the colour axes (3).
    """
    pose = [(0, 1), (0, 1), (0, depth_factor), *3 * [(1, 1)], *3 * [(2, 1)]]
    return [*pose, (2, 0.25), *3 * terms * [(2, 0.45)]]


def _spherical(offsets: np.ndarray) -> np.ndarray:
    x, y, z = offsets.transpose(1, 0, 2)
    level = np.hypot(x, z)
    angles = np.unwrap(np.arctan2(x, z), axis=0), np.arctan2(y, level)
    return np.stack([*angles, np.log(np.hypot(level, y) + 1e-9)], 1)


def _rodrigues(wxyz: np.ndarray) -> np.ndarray:
    """q and -q are one rotation. The sign is chosen for a smooth track, away from the pole."""
    middle = wxyz[len(wxyz) // 2]
    wxyz = wxyz * np.copysign(1, (wxyz * middle).sum(1, keepdims=True) * np.copysign(1, middle[0]))
    wxyz *= np.where(wxyz[:, :1] < -0.5, -1, 1)
    return wxyz[:, 1:] / (1 + wxyz[:, :1])


def _levels(
    values: np.ndarray, distance: np.ndarray, cameras: Sequence[Camera], error: np.ndarray
) -> np.ndarray:
    """(3, N), so that rounding any channel of any splat does about the same harm to a picture."""
    position, _, log_scale, opacity, _ = np.split(values, np.cumsum(ROWS)[:-1], 1)
    views, middle = at_most(cameras, _VIEWS), position[len(values) // 2].T
    pixel = np.min([np.linalg.norm(middle - c.position, axis=1) / c.fx for c in views], 0) + 1e-9
    sigmas = np.exp(np.sort(log_scale, 1).max(0)) / pixel
    thin, wide, long = np.sqrt(sigmas**2 + LOOKS["viewer"].screen_filter.variance)
    size = np.sqrt(wide * long)
    detail = np.minimum(error / (size * np.sqrt((opacity[:, 0] ** 2).mean(0))), 1)
    turn = np.minimum(0.7 * detail / (long / thin - thin / long + 0.1), 0.5)
    shift = np.minimum(detail * size * pixel / distance, 0.1)
    return np.log2([shift, turn, detail]).round().clip(min=-20)


def _bits(numbers: np.ndarray) -> float:
    """Roughly, once they are deflated."""
    counts = np.bincount(numbers.clip(-128, 128).astype(int) + 128, minlength=257)
    entropy = -(counts * np.log2(counts.clip(min=1) / len(numbers))).sum()
    return float(entropy + 20 * (counts[0] + counts[-1]))


def _plane(numbers: np.ndarray, steps: np.ndarray) -> bytes:
    if not numbers.any():
        return b"\0"
    differences = numbers - np.floor(np.append(0, numbers[:-1] * steps[:-1]) / steps + 0.5)
    are_alike = _bits(differences) < _bits(numbers)
    chosen = (differences if are_alike else numbers).astype(np.int64)
    zigzag = np.where(chosen < 0, -2 * chosen - 1, 2 * chosen)
    small, large = zigzag.clip(max=255).astype("u1"), zigzag[zigzag >= 255].astype("<u4")
    return bytes([1 + are_alike]) + small.tobytes() + large.tobytes()


def encode(
    values: np.ndarray,
    sh_rest: np.ndarray,
    cameras: Sequence[Camera],
    error: np.ndarray,
    depth_factor: float,
) -> tuple[dict[str, object], bytes]:
    """A block, and what its reader must know. `error` is what each track may have."""
    frames, count, eye = len(values), values.shape[2], cameras[len(cameras) // 2].position
    order = KDTree(values[frames // 2, :3].T, leafsize=2).indices  # neighbours are alike
    values, error = values[..., order].astype(float), error[order]
    position, wxyz, log_scale, opacity, base = np.split(values, np.cumsum(ROWS)[:-1], 1)
    place = _spherical(position - eye[:, None])
    rows = [place, _rodrigues(wxyz), log_scale, np.sqrt(opacity), _COLOUR_AXES @ base]
    spectra = list(dct(np.concatenate(rows, 1), axis=0, norm="ortho").transpose(1, 0, 2))
    if sh_rest.any():  # these are constant, so they have only the first frequency
        terms = sh_rest[:, order].reshape(3, -1, count).transpose(1, 0, 2)
        spectra += list(np.sqrt(frames) * (_COLOUR_AXES @ terms).reshape(-1, 1, count))
    levels = _levels(values, np.exp(place[:, 2].max(0)), cameras, error)
    layout = channels((len(spectra) - 10) // 3, depth_factor)

    planes = [_plane(row, np.ones(count)) for row in levels]
    for spectrum, (level, factor) in zip(spectra, layout, strict=True):
        steps = 2 ** levels[level]
        for frequency, plane in enumerate(spectrum / (factor * steps)):
            numbers = np.floor(np.abs(plane) + 0.5 - _DEAD_ZONE * (frequency > 0))
            planes.append(_plane(np.copysign(numbers, plane), steps))
    packer = zlib.compressobj(9, strategy=zlib.Z_RLE, memLevel=9)
    # Each plane that is long enough to pay for one gets a Huffman table of its own.
    pieces = [
        packer.compress(p) + (packer.flush(zlib.Z_BLOCK) if len(p) > 200 else b"") for p in planes
    ]
    header = {"frames": frames, "count": count, "eye": eye.tolist(), "channels": layout}
    return header, b"".join([*pieces, packer.flush()])
