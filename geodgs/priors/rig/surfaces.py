"""A depth map through sparse and partly wrong measurements, which is flat where there are none."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

_ROUNDS = 7
_BENDING, _TENSION = 0.6, 2e-4


@lru_cache(4)
def _differences(rows: int, columns: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The first and second ones over a grid."""

    def along(count: int, order: int) -> sparse.csr_array:
        return sparse.csr_array(np.diff(np.eye(count), order, axis=0))

    def both(down: int, across: int) -> sparse.csr_array:
        return sparse.kron(along(rows, down), along(columns, across))

    first = sparse.vstack([both(1, 0), both(0, 1)], "csr")
    return first, sparse.vstack([both(2, 0), both(0, 2), 2**0.5 * both(1, 1)], "csr")


def fit_surface(values: np.ndarray, weights: np.ndarray, noise: float) -> np.ndarray:
    """Inverse depth is linear over a plane, so a blank wall or floor goes on from its edges."""
    first, second = _differences(*values.shape)
    shape, values, weights = values.shape, values.ravel(), weights.ravel() + 1e-9
    trust, stiffness = np.ones(len(values)), np.ones(second.shape[0])
    tension = _TENSION * first.T @ first
    for tolerance in np.geomspace(8 * noise, noise, _ROUNDS):
        system = sparse.diags_array(weights * trust) + tension
        system += _BENDING * second.T @ sparse.diags_array(stiffness) @ second
        fitted = spsolve(system.tocsc(), weights * trust * values, "MMD_AT_PLUS_A")
        trust = 1 / (1 + ((fitted - values) / tolerance) ** 2)
        stiffness = noise / np.hypot(second @ fitted, 0.05 * noise)  # creases are allowed
    return fitted.reshape(shape).astype(np.float32)
