"""A subject that its masks show is never left behind the static layer."""

import numpy as np
import pytest

from geodgs.priors.grids import Grid
from geodgs.priors.layers import Layer
from geodgs.train.footage.start import in_front_of
from reference import look_at


@pytest.mark.parametrize(("wall", "least", "most"), [(3, 2.8, 3), (6, 4, 4)])
def test_it_comes_before_a_wall_that_would_hide_it_and_otherwise_stays(wall, least, most):
    camera, mask = look_at((0, -4, 0), 64, 48), np.zeros((48, 64), np.uint8)
    mask[10:40, 20:40] = 255
    pixels = camera.pixel_centres().reshape(-1, 2)
    depths = np.where(pixels[:, 1] > 38, 2.0, wall)  # with grass at its feet
    subject = Layer([], [Grid(np.full((48, 64), 4, np.float32))] * 3)
    moved = in_front_of(camera.unproject(pixels, depths), subject, [camera] * 3, [mask] * 3)
    assert all(least <= grid.values.min() <= grid.values.max() <= most for grid in moved.depths)
