"""Vectors and rotations, one row for each component. Works on tensors and in fused formulas.

A matrix is the list of its columns. A stored rotation has six rows (its first two columns, before
orthonormalisation) or four (a quaternion, wxyz, before normalisation).
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

from torch import Tensor

from geodgs.kernels.fused import Rows

Matrix = Sequence[Rows]

IDENTITY = {"6d": (1.0, 0.0, 0.0, 0.0, 1.0, 0.0), "quaternion": (1.0, 0.0, 0.0, 0.0)}


def dot(a: Rows, b: Rows) -> Tensor:
    return reduce(add, (x * y for x, y in zip(a, b, strict=True)))


def plus(a: Rows, b: Rows) -> Rows:
    return [x + y for x, y in zip(a, b, strict=True)]


def minus(a: Rows, b: Rows) -> Rows:
    return [x - y for x, y in zip(a, b, strict=True)]


def cross(a: Rows, b: Rows) -> Rows:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def normalised(a: Rows) -> Rows:
    factor = (dot(a, a) + 1e-20).rsqrt()
    return [x * factor for x in a]


def times(matrix: Matrix, vector: Rows) -> Rows:
    return [dot(row, vector) for row in zip(*matrix, strict=True)]


def rotation_matrix(rotation: Rows) -> Matrix:
    if len(rotation) == 4:
        w, x, y, z = normalised(rotation)
        first: Rows = [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)]
        second: Rows = [2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)]
    else:
        first = normalised(rotation[:3])
        along = dot(first, rotation[3:])
        second = normalised(minus(rotation[3:], [along * x for x in first]))
    return [first, second, cross(first, second)]


def first_columns(rotation: Rows) -> Matrix:
    """Two of them, which need not be orthonormal."""
    return rotation_matrix(rotation)[:2] if len(rotation) == 4 else [rotation[:3], rotation[3:]]


def rotated(matrix: Matrix, rotation: Rows) -> Rows:
    """`matrix` times the stored rotation, in six rows."""
    return [x for column in first_columns(rotation) for x in times(matrix, column)]


def quat_wxyz(matrix: Matrix) -> Rows:
    (xx, yx, zx), (xy, yy, zy), (xz, yz, zz) = matrix
    # Each is the quaternion times four times one of its components: the largest is the most exact.
    candidates = [
        [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
        [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
        [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
        [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
    ]
    best, size = candidates[0], candidates[0][0]
    for i in 1, 2, 3:
        larger = candidates[i][i] > size
        best = [new.where(larger, old) for new, old in zip(candidates[i], best, strict=True)]
        size = candidates[i][i].where(larger, size)
    return normalised(best)
