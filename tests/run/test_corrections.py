"""Pose and exposure corrections, for frames that were not trained on."""

import numpy as np
import torch

from geodgs.capture import Frame
from geodgs.model.corrections import Corrections, FrameCorrections
from geodgs.render import View
from reference import look_at

CAMERA = look_at((3, 1, 1), 40, 30)


def frame(time, camera_id=0, source_index=0):
    return Frame(source_index=source_index, time=time, camera=CAMERA, camera_id=camera_id)


def learnt():
    """The third picture's are the mean of the others'."""
    corrections = Corrections(3)
    corrections.turn.data[1] = torch.tensor([0.01, 0.03, 0.02])
    corrections.shift.data[0] = torch.tensor([0.1, 0.3, 0.2])
    corrections.log_gain.data[:] = torch.tensor([0.5, 0.9, 0.6])
    return corrections


def assert_poses(found, frames, views):
    """As training has these pictures; None is the camera as it was given."""
    pose = View.of(CAMERA, torch.device("cpu")).world_to_camera
    for camera, view in zip(found.cameras(frames, 1), views, strict=True):
        expected = pose if view is None else learnt().pose(view, pose).detach()
        np.testing.assert_allclose(camera.world_to_camera[:3], expected, atol=1e-6)


def test_a_held_out_frame_takes_its_neighbours_corrections_and_the_median_is_the_exposure():
    found = FrameCorrections(learnt(), [frame(0), frame(2), frame(3)])
    assert_poses(found, [frame(1), frame(2), frame(9)], [2, 1, 2])
    np.testing.assert_allclose(found.gain(frame(1)), np.exp(0.1), rtol=1e-6)
    assert learnt().gain(2).tolist() == [1, 1, 1]


def test_corrections_stay_with_their_camera():
    found = FrameCorrections(learnt(), [frame(0), frame(1, camera_id=1), frame(2)])
    assert_poses(found, [frame(0, camera_id=1), frame(0, camera_id=2)], [1, None])
    gains = [found.gain(frame(1, camera_id))[0] for camera_id in range(3)]
    np.testing.assert_allclose(gains, np.exp([-0.05, 0.3, 0]), rtol=1e-6)


def test_each_picture_of_a_still_scene_has_its_own():
    views = [frame(0, source_index=i) for i in range(4)]
    assert_poses(FrameCorrections(learnt(), views[:3]), views, [0, 1, 2, None])
