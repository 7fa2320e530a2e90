import cv2
import numpy as np
import pytest

from reference import look_at


def test_projection_is_opencvs_and_unprojection_undoes_it():
    camera = look_at((3, 1, 1), 64, 48).replace(fx=70, fy=90, cx=30, cy=20)
    points = np.random.default_rng(0).uniform(-1, 1, (50, 3))
    pose, matrix = camera.world_to_camera, np.array([[70.0, 0, 30], [0, 90, 20], [0, 0, 1]])
    turn = cv2.Rodrigues(pose[:3, :3])[0]
    expected = cv2.projectPoints(points, turn, pose[:3, 3].copy(), matrix, None)[0][:, 0]
    pixels, depths = camera.project(points)
    assert pixels == pytest.approx(expected, abs=1e-4)
    assert camera.unproject(pixels, depths) == pytest.approx(points)


def test_a_camera_sees_its_own_pixels_and_nothing_behind_it():
    camera = look_at((3, 1, 1), 4, 3)
    pixels = camera.pixel_centres()
    assert pixels[2, 1].tolist() == [1.5, 2.5]
    for shift, depth, seen in (0, 1, 12), (1, 1, 6), (0, -1, 0):
        points = camera.unproject(pixels + shift, np.full((3, 4), depth))
        assert camera.sees(*camera.project(points)).sum() == seen
