"""Laws that hold for any input, tried on seeded random ones. Formats: export/test_other_readers."""

import random
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from export.staged_run import make_splats, storable_splats
from geodgs import Camera, GeodgsError, render_splats
from geodgs.capture import Distortion
from geodgs.geometry import rotations
from geodgs.io.frame_range import select_frames

seeds = pytest.mark.parametrize("seed", range(5))


def matrices(rows):
    return (
        torch.stack([torch.stack(list(c)) for c in rotations.rotation_matrix(list(rows))]).numpy().T
    )


def random_camera(rng):
    """It looks at the origin from 4 away, with any roll, and any lens."""
    pose, (width, height) = np.eye(4), rng.integers(40, 90, 2).tolist()
    pose[:3, :3] = Rotation.random(random_state=rng).as_matrix()
    pose[:3, 3] = -4 * pose[:3, 2]
    (fx, fy), (cx, cy) = rng.uniform(50, 90, 2), rng.uniform(0.4, 0.6, 2) * (width, height)
    return Camera(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, camera_to_world=pose)


@seeds
@pytest.mark.parametrize("rows", [4, 6])
def test_rotations_compose_ignore_their_length_and_survive_becoming_quaternions(seed, rows):
    rng = np.random.default_rng(seed)
    first, second = torch.tensor(rng.normal(size=(2, rows, 200)))
    composed = rotations.rotated(rotations.rotation_matrix(list(first)), list(second))
    np.testing.assert_allclose(matrices(composed), matrices(first) @ matrices(second), atol=1e-9)
    longer = first * torch.tensor(10 ** rng.uniform(-3, 3, 200))
    np.testing.assert_allclose(matrices(longer), matrices(first), atol=1e-9)
    wxyz = torch.stack(list(rotations.quat_wxyz(rotations.rotation_matrix(list(first)))))
    by_scipy = Rotation.from_quat(wxyz.roll(-1, 0).T).as_matrix()
    np.testing.assert_allclose(by_scipy, matrices(first), atol=1e-9)


@seeds
def test_a_splat_is_drawn_where_opencv_projects_its_centre(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        camera, point = random_camera(rng), rng.uniform(-0.25, 0.25, (1, 3))
        alpha = render_splats(make_splats(point, sigma=0.1, opacity=0.8), camera).alpha[0].numpy()
        drawn = [np.average(axis + 0.5, weights=alpha) for axis in np.indices(alpha.shape)[::-1]]
        lens = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        turn, shift = camera.world_to_camera[:3, :3], camera.world_to_camera[:3, 3].copy()
        expected = cv2.projectPoints(
            point, Rotation.from_matrix(turn).as_rotvec(), shift, lens, None
        )
        assert drawn == pytest.approx(expected[0].ravel(), abs=0.02)


@seeds
def test_turning_and_scaling_the_world_with_its_camera_changes_no_pixel(seed):
    rng = np.random.default_rng(seed)
    camera, splats = random_camera(rng), storable_splats(200, 0, seed)
    turn, scale = Rotation.random(random_state=rng).as_matrix(), 10 ** rng.uniform(-1, 2)
    matrix = torch.tensor(turn).float()
    moved = replace(
        splats,
        position=scale * matrix @ splats.position,
        rotation=(matrix @ splats.rotation.view(2, 3, -1)).flatten(0, 1),
        log_scale=splats.log_scale + np.log(scale),
    )
    pose = np.array(camera.turned(turn).camera_to_world)
    pose[:3, 3] *= scale
    before = render_splats(splats, camera).blended
    after = render_splats(moved, camera.replace(camera_to_world=pose)).blended
    assert before[-1].mean() > 0.03 and (before - after).abs().mean() < 1e-5


@seeds
def test_a_lens_projects_as_opencvs_does(seed):
    rng = np.random.default_rng(seed)
    grid = {"width": 640, "height": 480, "fx": 500, "fy": 520, "cx": 300, "cy": 250}
    matrix, zero = np.array([[500.0, 0, 300], [0, 520, 250], [0, 0, 1]]), np.zeros(3)
    rays, terms = rng.uniform((-1, -1, 2), (1, 1, 4), (99, 1, 3)), rng.normal(0, 0.05, 8)
    names = "k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"
    lens = Distortion(**grid, **dict(zip(names, terms, strict=True)))
    np.testing.assert_allclose(
        lens.project(rays), cv2.projectPoints(rays, zero, zero, matrix, terms)[0]
    )
    lens = Distortion(**grid, model="fisheye", **{f"k{i + 1}": terms[i] for i in range(4)})
    expected = cv2.fisheye.projectPoints(rays, zero, zero, matrix, terms[:4])[0]
    np.testing.assert_allclose(lens.project(rays), expected)


@seeds
def test_a_frame_range_is_what_python_makes_of_the_same_slice(seed):
    rng, accepted = random.Random(seed), 0
    words = ["", "", "", " ", "x", "1.5", "--1", str(10**30), *map(str, range(-12, 13))]
    for _ in range(500):
        count, parts = rng.randint(1, 12), rng.choices(words, k=rng.choice([1, 2, 2, 3, 3, 4]))
        text, expected = ":".join(parts), None
        if len(parts) in (2, 3) and not {"x", "1.5", "--1"} & {*parts}:
            is_forward = len(parts) == 2 or int(parts[2].strip() or 1) > 0
            expected = is_forward and eval(f"list(range({count}))[{text}]")
        if expected:
            accepted += 1
            assert list(select_frames(text, count)) == expected
        else:
            with pytest.raises(GeodgsError, match="--frames"):
                select_frames(text, count)
    assert accepted > 30
